"""Agreement with both papers: the authors' package, the left-digit figures, and BMAB-SPAR on real bids."""

import markets
import pandas as pd
from common import main, scores, show, studies, with_errors
from scipy import stats

from priceprobe import envs

STATIONARY = ["ts", "mossa", "ucb1", "ucb2", "ucb-v", "ocucb", "kl-ucb"]


def authors(options):
    """Each cell may be at most 1 point + 2 standard errors below the authors' package."""
    theirs = pd.read_csv(markets.DATA.parent / "reference" / "authors_package.csv")
    theirs["market"] = "b" + theirs["wtp"].str.replace(r"\D", "", regex=True) + "-" + theirs["arms"].astype(str)
    cases = {name: case for name, case in markets.posted().items() if name in set(theirs["market"])}
    mean, error = scores(studies(options, cases, theirs["policy"].unique(), 100), "pct_optimal")
    reference, their_error = (
        theirs.pivot(index="market", columns="policy", values=f"pct_2500_{each}").loc[mean.index, mean.columns]
        for each in ("mean", "se")
    )
    show(with_errors(mean, error) + reference.map(" ({:.1f})".format))
    beyond = ((mean - reference) / (1 + 2 * their_error)).stack()
    print("Below the tolerance:", list(beyond[beyond < -1].index), "\nAbove it:", list(beyond[beyond > 1].index))


def left_digit(options):
    published = {(10, 10): 96.9, (10, 100): 96.3, (30, 10): 96.8, (30, 100): 94.1}
    rows = {}
    for grid, offset in {"k/A": 0, "k/A − 0.001": 0.001}.items():
        cases = {
            f"ζ = {zeta}, {count} prices, {offset}": markets.Case(
                envs.PostedPrice(markets.grid(count) - offset, stats.beta(2, 2), left_digit=zeta)
            )
            for zeta, count in published
        }
        rows[grid] = with_errors(*scores(studies(options, cases, ["gp-ts-m"], 100), "pct_optimal")).iloc[:, 0].values
    show(pd.DataFrame(rows | {"published": published.values()}, [f"ζ = {z}, {n} prices" for z, n in published]))


def reserves(options):
    names = ["rpzb", "bmab-spar", "mossa"]
    found = studies(options, markets.auctions(), names, 100, horizons=[1000])
    show(with_errors(*scores(found, at=1000)) + " / " + with_errors(*scores(found)))
    print("After 1,000 rounds, with the policies tuned to a horizon of 1,000:\n")
    cases = {f"{name} 1000": markets.Case(case.market, 1000, 1) for name, case in markets.auctions().items()}
    spar = ["bmab-spar", "bmab-spar-alt1", "bmab-spar-alt2"]
    show(with_errors(*scores(studies(options, cases, spar + STATIONARY, 200))).T)


if __name__ == "__main__":
    main(__doc__, {each.__name__: each for each in (authors, left_digit, reserves)})

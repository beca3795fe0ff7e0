"""The default policy against the papers' policies and A/B tests, and its model's calibration."""

import markets
import numpy as np
import pandas as pd
from calibration import calibration
from common import main, scores, show, studies, with_errors

from priceprobe import envs, policies

DRIFT = ["rpzb", "bmab-spar", "bmab-spar-ns", "exp3-s", "exp3-p", "exp3-bgz", "shiftband", "m-ucb"]

RIVALS = {"uniform": "uniform", "a/b": policies.ABTest(0.2), "ts": "ts", "gp-ts-m": "gp-ts-m"}


def against_the_papers(mean: pd.DataFrame) -> pd.DataFrame:
    regret = (100 - mean).clip(lower=0.01)
    lead = mean["auto"] - mean[["ts", "gp-ts-m"]].max(axis=1)
    return pd.DataFrame({"regret ratio": regret["auto"] / regret["gp-ts-m"], "lead": lead})


def overall(mean: pd.DataFrame) -> pd.DataFrame:
    spread = {"median": mean.median(), "5th percentile": mean.quantile(0.05), "worst": mean.min()}
    return pd.DataFrame({"mean": mean.mean(), "± se": mean.sem(), **spread})


def posted(options):
    entrants = RIVALS | {name: name for name in ("gp-ts-m-h", "gp-ucb-m", "auto")}
    mean, error = scores(studies(options, markets.posted(), entrants, 100))
    versus = against_the_papers(mean)
    show(with_errors(mean, error).join(versus.round(2)))
    relative = (error / (100 - mean))[["auto", "gp-ts-m"]].to_numpy()
    ratio = np.exp(np.log(versus["regret ratio"]).mean())
    print(f"Geometric mean regret ratio: {ratio:.3f} ± {ratio * np.linalg.norm(relative) / len(mean):.3f}")


def generated(options):
    cases = {f"generated {index}": envs.random_market(markets.REPORTING_SEED, index) for index in range(200)}
    mean, error = scores(studies(options, cases, RIVALS | {"auto": "auto"}, 8))
    versus = against_the_papers(mean)
    noise = np.hypot(error["auto"], error["ts"].where(mean["ts"] > mean["gp-ts-m"], error["gp-ts-m"]))
    show(overall(mean).round(1))
    logs = np.log(versus["regret ratio"])
    print(f"Regret ratio: geometric mean {np.exp(logs.mean()):.3f} ± {np.exp(logs.mean()) * logs.sem():.3f}", end="")
    print(f", median {np.exp(logs.median()):.3f}. Median lead {versus['lead'].median():.1f}.")
    print(f"Behind by more than 0.3 + 2 standard errors on {(versus['lead'] < -0.3 - 2 * noise).sum()}. The worst:\n")
    about = pd.DataFrame({name: {"shape": c.shape, "prices": len(c.market.prices)} for name, c in cases.items()}).T
    show(about.join(with_errors(mean, error)).loc[mean["auto"].nsmallest(5).index])


def shops(options):
    entrants = {"ts": policies.make("ts", split=True), "auto": "auto"}
    show(with_errors(*scores(studies(options, markets.shops(), entrants, 100))))
    entrants = {"gp-ts-m": "gp-ts-m", "gp-ts-m, reset": policies.Reset("gp-ts-m", 500), "auto": "auto"}
    show(with_errors(*scores(studies(options, markets.seasons(), entrants, 250))))


def auctions(options):
    found = studies(options, markets.auctions(), ["auto"], 100, horizons=[1000])
    show(with_errors(*scores(found, at=1000)) + " / " + with_errors(*scores(found), digits=2))
    print(f"Mean after 40,000: {scores(found)[0]['auto'].mean():.2f}\n")
    found = studies(options, {"regimes": markets.regimes()}, [*DRIFT, "auto"], 50)
    show(with_errors(*scores(found, "mean_revenue"), digits=4).T)


def generated_auctions(options):
    """Rounds come ten at a time."""
    found = [envs.random_auction(markets.REPORTING_SEED, index) for index in range(40)]
    cases = {f"{each.shape} {index}": markets.Case(each.market, 40_000, 10) for index, each in enumerate(found)}
    runs = studies(options, cases, ["uniform", "bmab-spar", "auto"], 16, horizons=[1000])
    for at in (1000, 40_000):
        mean, error = scores(runs, at=at)
        worst = mean["auto"].idxmin()
        print(f"After {at:,} rounds; the worst for auto is {worst}, ± {error['auto'][worst]:.2f}:\n")
        show(overall(mean).map("{:.2f}".format))


def stalling(options):
    """Regret, in % of the best listed price's profit, at each decade of a run of a million customers."""
    names, marks = ["step-20", "bimodal-20", "left30-100"], [1000, 10_000, 100_000, 1_000_000]
    cases = {f"{name} long": markets.Case(markets.posted()[name].market, marks[-1], 100) for name in names}
    found = studies(options, cases, ["auto"], 10, horizons=marks)
    show(pd.DataFrame({f"{n:,}": with_errors(100 - (s := scores(found, at=n))[0], s[1], 3)["auto"] for n in marks}))


if __name__ == "__main__":
    tables = posted, generated, shops, auctions, generated_auctions, stalling, calibration
    main(__doc__, {each.__name__: each for each in tables})

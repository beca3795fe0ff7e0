"""Sales with a value, limited stock and first-price floors. All the markets are synthetic."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from common import main, scores, show, studies, with_errors
from markets import Case
from scipy import stats

import priceprobe as pp

#: Nothing was tuned on it.
SEED = 2030
DAYS, DAILY, COST = pd.date_range("2026-03-01", periods=60), 1000, 8
SHELF = np.arange(19.0, 100, 10)


def shop(middle):
    return 0.06 / (1 + np.exp((SHELF - middle) / 15))


def valued(demand, mean, sigma):
    orders = [stats.lognorm(sigma, scale=each * np.exp(-(sigma**2) / 2)) for each in mean]
    return Case(pp.envs.PostedPrice(SHELF, demand=demand, cost=COST, value=orders), len(DAYS) * DAILY, DAILY)


#: Demand, the mean value of a sale, and the sigma of its lognormal.
SHOPS = {
    "baskets": (shop(69), (SHELF - COST) * (1 + 5 * np.exp(-(SHELF - 19) / 18)), 0.8),
    "churn": (shop(75) * 5 / 6, (SHELF - COST) / (0.04 + 0.16 / (1 + np.exp((58 - SHELF) / 8))), 0.9),
    "plain": (shop(49), SHELF - COST, 0.6),
}


def generated(rng):
    """A shop with baskets, churn, a fixed extra per order, one value at every price, or just the margin."""
    margin, turn = SHELF - COST, 1 / (1 + np.exp((rng.uniform(30, 80) - SHELF) / rng.uniform(5, 20)))
    means = [
        margin * (1 + rng.uniform(1, 6) * np.exp(-(SHELF - 19) / rng.uniform(10, 40))),
        margin / (0.05 + rng.uniform(0.03, 0.2) * turn),
        margin + rng.uniform(10, 80),
        np.full_like(margin, rng.uniform(20, 100)),
        margin,
    ]
    return shop(rng.uniform(35, 85)), means[rng.integers(len(means))], rng.uniform(0.3, 1.2)


def _day(rng, shown, demand, mean, sigma):
    sales = rng.binomial(shown, demand)
    return sales, mean * np.array([rng.lognormal(-(sigma**2) / 2, sigma, each).sum() for each in sales])


@contextmanager
def scratch(**options):
    with (
        tempfile.TemporaryDirectory() as folder,
        pp.Experiment.create(Path(folder) / "t.db", SHELF, COST, **options) as test,
    ):
        yield test


def drive(name, run):
    """One test through daily records. Returns its % of the best price's profit."""
    (demand, mean, sigma), rng, earned = SHOPS[name], np.random.default_rng([SEED, run]), 0.0
    with scratch(seed=run, horizon=len(DAYS) * DAILY) as test:
        for day in DAYS:
            shown = rng.multinomial(DAILY, test.allocation() / test.allocation().sum())
            sales, value = _day(rng, shown, demand, mean, sigma)
            test.record(day, shown, sales, as_of=day, value=value)
            earned += shown @ (demand * mean)
    return 100 * earned / (len(DAYS) * DAILY * (demand * mean).max())


def values(options):
    cases = {name: valued(*each) for name, each in SHOPS.items()}
    entrants = {"auto": "auto", "A/B test": pp.policies.ABTest()}
    show(with_errors(*scores(studies(options, cases, entrants, 1000, seed=SEED)), 2))
    rng = np.random.default_rng(SEED)
    mean = scores(studies(options, {each: valued(*generated(rng)) for each in range(40)}, entrants, 20, seed=SEED))[0]
    show(mean.agg(["mean", "min"]).round(1))


def records(options):
    runs, work = options.runs or 200, joblib.Parallel(options.workers)
    found = pd.DataFrame({name: work(joblib.delayed(drive)(name, run) for run in range(runs)) for name in SHOPS})
    show(with_errors(found.mean().to_frame("daily records"), found.sem().to_frame("daily records"), 2))


def covered(sigma, run):
    """The share of prices whose band holds the true profit, from rows and from daily totals."""
    rng = np.random.default_rng([SEED, run])
    (demand, mean, _), days = generated(rng), (14, 60)[run % 2]
    arm = rng.integers(len(SHELF), size=days * DAILY)
    bought = rng.random(len(arm)) < demand[arm]
    net = bought * mean[arm] * rng.lognormal(-(sigma**2) / 2, sigma, len(arm))
    rows = pd.DataFrame({"price": SHELF[arm], "bought": bought, "net": net})
    totals = rows.assign(day=np.arange(len(arm)) // DAILY, n=1).groupby(["day", "price"], as_index=False).sum()
    fits = pp.fit(rows, value="net", cost=COST), pp.fit(totals, "price", "bought", "n", COST, value="net")
    return [pd.Series(demand * mean).between(each.curve.profit_low, each.curve.profit_high).mean() for each in fits]


def coverage(options):
    runs, work, rows = options.runs or 300, joblib.Parallel(options.workers), {}
    for sigma in (0.3, 0.6, 0.9, 1.2, 1.5):
        found = 100 * pd.DataFrame(work(joblib.delayed(covered)(sigma, run) for run in range(runs)))
        rows[f"σ = {sigma}"] = with_errors(found.mean(), found.sem()).tolist()
    show(pd.DataFrame(rows, ["rows", "daily totals"]))


def stock(options):
    def limited(prices, demand, units, customers, batch):
        return Case(pp.envs.PostedPrice(prices, demand=demand, stock=units), customers, batch)

    four, seats = ([29.9, 34.9, 39.9, 44.9], [0.8, 0.6, 0.3, 0.1]), np.array([40, 50, 60, 70, 80, 90, 100, 120])
    cases = {"quarter": limited(*four, 250, 1000, 1), "half": limited(*four, 500, 1000, 1)}
    cases["tickets"] = limited(seats, 0.4 * np.exp(-seats / 40), 500, 12_000, 400)
    found = studies(options, cases, ["auto", "ts"], 1000, seed=SEED)
    # Realised revenue, which varies less than the expected revenue of the prices played until the stock ran out.
    shares = {
        key: 100 * each.raw(key[1])["revenue"][:, -1] / each.raw(key[1])["best"][:, -1] for key, each in found.items()
    }
    table = pd.DataFrame(shares)
    show(with_errors(*(each.unstack(sort=False) for each in (table.mean(), table.sem())), 2))


def floors(options):
    market = pp.envs.FirstPriceAuction(np.linspace(0, 1, 11), pp.envs.Bidders(stats.uniform(), 2))
    cases = {f"batches of {batch}": Case(market, 40_000, batch) for batch in (1, 1000)}
    show(with_errors(*scores(studies(options, cases, ["auto", "mossa", "rpzb"], 100, seed=SEED)), 2))


if __name__ == "__main__":
    main(__doc__, {each.__name__: each for each in (values, records, coverage, stock, floors)})

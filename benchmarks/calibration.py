"""Whether the default model's bands and chances mean what they say, on synthetic markets of every family."""

import joblib
import markets
import numpy as np
import pandas as pd
from common import show

import priceprobe as pp
from priceprobe import envs

BINS = [0, 0.05, 0.2, 0.4, 0.6, 0.8, 1]


def rising(family: str, demand: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A charm price sells 1.2 to 2.5 times the price below it. Where price signals quality, cheap prices sell less."""
    demand = demand.copy()
    if family == "charm price":
        at = rng.integers(1, len(demand))
        demand[at] = demand[at - 1] * rng.uniform(1.2, 2.5)
    else:
        place = np.linspace(0, 1, len(demand))
        demand = np.sqrt(demand * demand[0]) * (1 - rng.uniform(0.4, 0.9) * np.exp(-place / rng.uniform(0.15, 0.6)))
    return demand.clip(max=0.98)


def fitted(seed: int, index: int, model=None) -> pd.DataFrame:
    """An even split of 20,000 visitors at 1% conversion or of 2,000 at 40%, or of ten times as many."""
    rng = np.random.default_rng([seed, index, 1])
    conversion, visitors = [(0.01, 20_000), (0.4, 2000)][index % 2]
    found = envs.random_market(seed, index, conversion)
    market, family = found.market, rng.choice([found.shape, "charm price", "quality signal"], p=[0.8, 0.1, 0.1])
    demand = market.demand[0] if family == found.shape else rising(family, market.demand[0], rng)
    each = rng.choice([1, 10]) * visitors // len(market.prices)
    data = pd.DataFrame({"price": market.prices, "n": each, "bought": rng.binomial(each, demand)})
    fit, profit = pp.fit(data, visitors="n", cost=market.cost, model=model), demand * market.margin
    covered = (fit.curve["low"] <= demand) & (demand <= fit.curve["high"])
    return fit.curve.assign(market=index, family=family, truth=demand, covered=covered, best=profit == profit.max())


def fits(options, seed: int = markets.REPORTING_SEED, model=None) -> pd.DataFrame:
    work = (joblib.delayed(fitted)(seed, index, model) for index in range(options.runs or 1600))
    return pd.concat(joblib.Parallel(options.workers)(work))


def tables(found: pd.DataFrame) -> None:
    coverage = found.groupby(["family", "market"])["covered"].mean().mul(100).groupby("family")
    show(pd.DataFrame({"markets": coverage.size(), "coverage, %": coverage.mean(), "± se": coverage.sem()}).round(1))
    bins = found.groupby(pd.cut(found["p_best"], BINS, include_lowest=True), observed=True)["p_best"]
    claimed, seen = bins.mean(), found.groupby(bins.ngroup().to_numpy())["best"].mean().to_numpy()
    noise = np.sqrt(bins.apply(lambda chance: (chance * (1 - chance)).sum())) / bins.size()
    show(pd.DataFrame({"prices": bins.size(), "p_best": claimed, "was best": seen, "± se": noise}))


def calibration(options):
    tables(fits(options))

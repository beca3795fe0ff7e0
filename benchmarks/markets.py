"""The benchmark markets. Those on real data need the folder that PRICEPROBE_DATA names (default ../shared/data)."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from priceprobe import envs

DATA = Path(os.environ.get("PRICEPROBE_DATA", Path(__file__).parents[2] / "shared" / "data"))
#: The default policy and model were tuned on seed 0 of the generators, and never on this one.
TUNING_SEED, REPORTING_SEED = 0, 2028
SHELF = np.arange(19.0, 100, 10)
RESERVES = np.linspace(0, 1, 30)


@dataclass
class Case:
    market: envs.Market
    horizon: int = 2500
    batch_size: int = 10


def grid(count: int) -> np.ndarray:
    return np.arange(1, count + 1) / count


def posted() -> dict[str, Case]:
    cases = {
        f"b{a}{b}-{count}": Case(envs.PostedPrice(grid(count), stats.beta(a, b)))
        for a, b in [(2, 9), (2, 2), (9, 2)]
        for count in (5, 10, 100)
    }
    p, x = grid(20), SHELF / 99
    segments = stats.Mixture([stats.Normal(mu=0.25, sigma=0.05), stats.Normal(mu=0.8, sigma=0.05)], weights=[0.6, 0.4])
    cases["bimodal-20"] = Case(envs.PostedPrice(p, segments))
    cases["step-20"] = Case(envs.PostedPrice(p, demand=0.8 * (p < 0.42) + 0.1 * (p < 0.9)))
    cases["left30-100"] = Case(envs.PostedPrice(grid(100), stats.beta(2, 2), left_digit=30))
    if DATA.exists():
        cases["stove-20"] = Case(envs.PostedPrice(p, pd.read_csv(DATA / "cookstove_wtp.csv")["wtp"] / 50))
        cases["ads-30"] = Case(envs.PostedPrice(grid(30), pd.read_csv(DATA / "ad_prices.csv")["market_price"] / 300))
    cases["low3-9"] = Case(envs.PostedPrice(SHELF, demand=0.05 * stats.lognorm.sf(x, 0.6, scale=0.45)), 50_000, 200)
    cases["low1-9"] = Case(envs.PostedPrice(SHELF, demand=0.012 * np.exp(-x / 2)), 50_000, 200)
    return cases


def shop_demand(middle: float) -> np.ndarray:
    return 0.06 * special.expit((middle - SHELF) / 15)


def shops() -> dict[str, Case]:
    def case(days: int, **market: object) -> Case:
        return Case(envs.PostedPrice(SHELF, cost=8, **market), 1000 * days, 1000)

    day, usual = np.arange(60), shop_demand(49)
    lift = np.where(day < 7, 2, 1) * np.where(day % 7 >= 5, 1.4, 1)
    return {
        "shop": case(60, demand=usual),
        "late": case(60, demand=usual, delay=[*stats.geom.pmf(np.arange(1, 15), 1 / 6), stats.geom.sf(14, 1 / 6)]),
        "promo": case(60, demand=lift[:, None] * usual, period=1000),
        "drop": case(120, demand=[shop_demand(69), shop_demand(29)], period=60_000),
        "rise": case(120, demand=[shop_demand(29), shop_demand(69)], period=60_000),
    }


def seasons() -> dict[str, Case]:
    shifts = [(2, 9, 0.1), (2, 2, 0.1), (9, 2, 0.1), (2, 2, 0.2)]
    return {
        f"b{a}{b}-10, ρ = {rho}": Case(envs.PostedPrice(grid(10), stats.beta(a, b), season=rho, period=500))
        for a, b, rho in shifts
    }


def bids() -> dict[str, object]:
    uniform = {"uniform2": envs.Bidders(stats.uniform(), 2)}
    if not DATA.exists():
        return uniform
    cards, timber = (
        envs.trim_and_scale(pd.read_csv(DATA / name)[["top_bid", "second_bid"]])
        for name in ("ebay_cards.csv", "timber.csv")
    )
    top, second = cards.T
    gap = cards[(top >= 0.15) & (second <= 0.6 * top)]
    ads = envs.Bidders(pd.read_csv(DATA / "ad_prices.csv")["market_price"] / 300, 2)
    uniform |= {"ads2": ads}
    return {"cards": cards, "cards-high": cards[top >= 0.4], "cards-gap": gap, "timber": timber} | uniform


def auctions() -> dict[str, Case]:
    return {name: Case(envs.SecondPriceAuction(RESERVES, each), 40_000, 1) for name, each in bids().items()}


def regimes() -> Case:
    order = [bids()[name] for name in ("cards-high", "cards", "uniform2", "cards-gap")]
    return Case(envs.SecondPriceAuction(RESERVES, order, period=25_000), 100_000, 1)

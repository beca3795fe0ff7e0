"""The simulations of Weaver, Kumar and Jain: 2,500 customers in batches of 10, 1,000 runs."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe.core.checks import Array
from priceprobe.envs import PostedPrice
from priceprobe.papers.context import Context, Output
from priceprobe.papers.figures import curves, panels
from priceprobe.policies import Reset

BETAS = {f"Beta({a},{b})": stats.beta(a, b) for a, b in [(2, 9), (2, 2), (9, 2)]}
_POLICIES = ["ucb", "ts", "gp-ucb", "gp-ts", "gp-ucb-m", "gp-ts-m", "auto"]
_COUNTS = (5, 10, 100)


def grid(count: int) -> Array:
    return np.arange(1, count + 1) / count


def _study(
    context: Context, heading: str, markets: dict[str, PostedPrice], policies: Any, source: str = "synthetic"
) -> Output:
    horizon = context.size(2500, 150)
    studies = {
        name: context.simulate(market, policies, horizon, 10, 1000, horizons=[horizon // 5])
        for name, market in markets.items()
    }
    rows = pd.concat({name: study.over_time() for name, study in studies.items()}, names=["market"])
    table = rows[rows["customers"].isin([horizon // 5, horizon])].filter(regex="policy|customers|pct_")
    table = table.reset_index("market").assign(runs=context.runs(1000), data=source)
    return table, curves(studies, f"{heading} ({source})", "pct_optimal", 3)


def _main_markets() -> dict[str, PostedPrice]:
    return {
        f"{name}, {count} prices": PostedPrice(grid(count), wtp) for count in _COUNTS for name, wtp in BETAS.items()
    }


def main_grid(context: Context) -> Output:
    """Three distributions of valuations by three sets of prices."""
    return _study(context, "The main grid", _main_markets(), _POLICIES)


def field(context: Context) -> Output:
    """Valuations from the field, divided by their 99th percentile (Figure EC.4)."""
    values = context.valuations.values / (np.percentile(context.valuations.values, 99) or 1)
    markets = {f"{count} prices": PostedPrice(grid(count), values) for count in _COUNTS}
    return _study(context, "Field valuations", markets, _POLICIES, context.valuations.source)


def left_digit_demand(context: Context) -> Output:
    """Demand curves with left-digit bias (Figure EC.5)."""
    figure, axes = panels(list(BETAS), 3, "Demand with left-digit bias")
    table = {"price": np.arange(1001) / 1000}
    for ax, (name, wtp) in zip(axes, BETAS.items(), strict=True):
        for zeta in (1, 10, 30):
            demand = table[f"{name}, zeta {zeta}"] = PostedPrice(table["price"], wtp, left_digit=zeta).demand[0]
            ax.plot(table["price"], demand, label=f"ζ = {zeta}")
        ax.set(xlabel="Price", ylabel="Demand")
    axes[0].legend()
    return pd.DataFrame(table), figure


def left_digit(context: Context) -> Output:
    """Left-digit bias (Figure EC.6). Ten prices end in 99, which the published scores need."""
    markets = {
        f"{name}, ζ = {zeta}, {count} prices": PostedPrice(grid(count) - 0.001 * (count == 10), wtp, left_digit=zeta)
        for zeta in (10, 30)
        for count in (10, 100)
        for name, wtp in BETAS.items()
    }
    return _study(context, "Left-digit bias", markets, _POLICIES)


def seasons(context: Context) -> Output:
    """Seasonal shifts, with and without a reset (Figure EC.7). The value ρ = 0.1 is ours."""
    period, names = context.size(500, 50), ["ts", "gp-ts", "gp-ts-m"]
    markets = {
        f"{name}, ρ = {rho}": PostedPrice(grid(10), wtp, season=rho, period=period)
        for rho in (0, 0.1, 0.2)
        for name, wtp in BETAS.items()
    }
    resets = {f"{name}, reset": Reset(name, period) for name in names}
    return _study(context, "Seasons", markets, {name: name for name in [*names, "auto"]} | resets)


def heteroscedastic(context: Context) -> Output:
    """Noise that depends on demand (Figure EC.8)."""
    return _study(
        context, "Heteroscedastic noise", _main_markets(), ["gp-ts", "gp-ts-h", "gp-ts-m", "gp-ts-m-h", "auto"]
    )

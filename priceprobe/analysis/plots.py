"""Curves with their bands, over what was observed."""

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from priceprobe.analysis.bands import band
from priceprobe.core.checks import Array
from priceprobe.core.mechanisms import Mechanism
from priceprobe.plotting import new_axes

#: A rate from fewer visitors than this must not squash the curve.
_FEW = 30
#: Prices go on a log scale if the dearest is this many times the median.
_WIDE = 20
_DRAWS_SHOWN = 8


def side_by_side() -> tuple[Axes, Axes]:
    return tuple(plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")[1])


def plot_curve(ax: Axes | None, prices: Array, draws: Array, visitors: Array, observed: Array) -> Axes:
    """``(draws, prices)`` at ascending prices."""
    ax, (low, high) = new_axes(ax), band(draws)
    ax.fill_between(prices, low, high, alpha=0.25, label="90% band")
    ax.plot(prices, draws.mean(0), marker="_" if len(prices) == 1 else "", label="estimate")
    size = 6 + 60 * visitors / max(visitors.max(), 1)
    ax.scatter(prices, observed, s=size, color="0.3", alpha=0.6, lw=0, zorder=3, label="observed")
    top = np.nanmax([high.max(), *observed[visitors >= min(_FEW, visitors.max())]])
    bottom = min(0, ax.get_ylim()[0] if draws.min() < 0 else 0)
    if top > bottom:
        ax.set_ylim(bottom - 0.02 * (top - bottom), top + 0.1 * (top - bottom))
    if prices[0] > 0 and prices[-1] > _WIDE * np.median(prices):
        ax.set_xscale("log")
    return ax


def plot_model(
    ax: Axes | None, mechanism: Mechanism, prices: Array, draws: Array, visitors: Array, observed: Array
) -> Axes:
    """`plot_curve` for prices in any order, with some of the draws."""
    order = prices.argsort()
    ax = plot_curve(ax, prices[order], draws[:, order], visitors[order], observed[order])
    ax.plot(prices[order], draws[:_DRAWS_SHOWN, order].T, color="C0", lw=0.6, alpha=0.4)
    what = f"revenue per {mechanism.customer}" if mechanism.sees_revenue else mechanism.rate_name
    ax.set(xlabel=mechanism.price_name.capitalize(), ylabel=what.capitalize())
    ax.legend(fontsize="small")
    return ax

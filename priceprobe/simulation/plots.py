"""A study's figures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from priceprobe.analysis.plots import side_by_side
from priceprobe.core.checks import Array, unknown
from priceprobe.core.mechanisms import Mechanism
from priceprobe.plotting import line_style, literal, new_axes

_LABELS = {
    "pct_optimal": "Cumulative % of optimal profit",
    "pct_best_arm": "Cumulative % of the best listed price's profit",
    "mean_revenue": "Average cumulative return",
    "revenue_rate": "Revenue rate",
}


def plot_over_time(
    means: dict[str, pd.DataFrame], metric: str, ceiling: Array, mechanism: Mechanism, ax: Axes | None
) -> Axes:
    """``means`` has each policy's rows of `Study.over_time`, and ``ceiling`` the best listed price's percentage."""
    if metric not in _LABELS:
        raise unknown("metric", metric, _LABELS)
    ax, customers = new_axes(ax), next(iter(means.values()))["customers"].to_numpy()
    for index, (policy, rows) in enumerate(means.items()):
        style, mean, error = line_style(index), rows[metric], 1.96 * rows[f"{metric}_se"]
        ax.plot(customers, mean, label=literal(policy), **style)
        ax.fill_between(customers, mean - error, mean + error, color=style["color"], alpha=0.2, lw=0)
    if metric.startswith("pct"):
        ax.plot(customers, ceiling, color="black", lw=1, label="best listed price")
    ax.set(xlabel=f"{mechanism.customer}s".capitalize(), ylabel=_LABELS[metric], xlim=(0, customers[-1]))
    ax.legend(loc="lower right", fontsize="small", ncols=1 + len(means) // 7)
    return ax


def plot_plays(prices: Array, shares: dict[str, Array], mechanism: Mechanism, ax: Axes | None) -> Axes:
    ax, order = new_axes(ax), np.argsort(prices)
    for index, (policy, share) in enumerate(shares.items()):
        ax.plot(prices[order], 100 * share[order], marker="o", ms=3, label=literal(policy), **line_style(index))
    ax.set(xlabel=mechanism.price_name.capitalize(), ylabel="% of traffic", ylim=(0, None))
    ax.legend(fontsize="small")
    return ax


def plot_offers(
    history: pd.DataFrame, customers: int, prices: Array, mechanism: Mechanism, axes: tuple[Axes, Axes] | None
) -> tuple[Axes, Axes]:
    """On the left axes, a dot for each price in each step, sized by its share of that step."""
    left, right = axes if axes is not None else side_by_side()
    share = history["visitors"] / history.groupby("step")["visitors"].transform("sum")
    new_axes(left).scatter(history["customers"], history["price"], s=2 + 28 * share, alpha=0.6, lw=0)
    left.update_datalim([(0, prices.min()), (customers, prices.max())])
    left.autoscale_view()
    left.set(xlabel=f"{mechanism.customer}s".capitalize(), ylabel=f"{mechanism.price_name} offered".capitalize())
    return left, right

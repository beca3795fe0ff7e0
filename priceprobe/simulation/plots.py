"""A study's figures."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from priceprobe.core.checks import unknown
from priceprobe.plotting import line_style, literal, new_axes
from priceprobe.simulation.study import percent

if TYPE_CHECKING:
    from priceprobe.simulation.study import Study

_LABELS = {
    "pct_optimal": "Cumulative % of optimal profit",
    "pct_best_arm": "Cumulative % of the best listed price's profit",
    "mean_revenue": "Average cumulative return",
    "revenue_rate": "Revenue rate",
}


def plot_over_time(study: "Study", metric: str, ax: Axes | None) -> Axes:
    if metric not in _LABELS:
        raise unknown("metric", metric, _LABELS)
    ax = new_axes(ax)
    rows = study.over_time()
    for index, policy in enumerate(study.policies):
        mine, style = rows[rows["policy"] == policy], line_style(index)
        mean, error = mine[metric], 1.96 * mine[f"{metric}_se"]
        ax.plot(study.checkpoints, mean, label=literal(policy), **style)
        ax.fill_between(study.checkpoints, mean - error, mean + error, color=style["color"], alpha=0.2, lw=0)
    if metric.startswith("pct"):
        totals = study.raw(study.policies[0])
        ceiling = percent(totals["best"], totals["optimum" if metric == "pct_optimal" else "best"]).mean(0)
        ax.plot(study.checkpoints, ceiling, color="black", lw=1, label="best listed price")
    ax.set(xlabel="Customers" if study.kind == "posted" else "Auctions", ylabel=_LABELS[metric])
    ax.set_xlim(0, study.horizon)
    ax.legend(loc="lower right", fontsize="small", ncols=1 + len(study.policies) // 7)
    return ax


def plot_plays(study: "Study", ax: Axes | None) -> Axes:
    ax = new_axes(ax)
    order = np.argsort(study.prices)
    for index, policy in enumerate(study.policies):
        shares = 100 * study.plays(policy).mean(0)[order] / study.horizon
        ax.plot(study.prices[order], shares, marker="o", ms=3, label=literal(policy), **line_style(index))
    ax.set(xlabel="Price" if study.kind == "posted" else "Reserve", ylabel="% of traffic", ylim=(0, None))
    ax.legend(fontsize="small")
    return ax

"""A fit's figure."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from priceprobe.analysis.text import amount
from priceprobe.plotting import new_axes

if TYPE_CHECKING:
    from priceprobe.fitting.result import Fit


def plot_fit(fit: "Fit", axes: tuple[Axes, Axes] | None) -> tuple[Axes, Axes]:
    left, right = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")[1] if axes is None else axes
    shown = fit.counts.visitors.sum(0)
    earned = f"{fit.earnings.capitalize()} per {fit.customer}"
    panels = zip((left, right), (fit.draws, fit.profit), fit.raw(), (fit.band_name.capitalize(), earned), strict=True)
    for ax, draws, raw, label in panels:
        new_axes(ax).fill_between(fit.prices, *np.quantile(draws, [0.05, 0.95], axis=0), alpha=0.25, label="90% band")
        ax.plot(fit.prices, draws.mean(0), marker="_" if len(fit.prices) == 1 else "", label="estimate")
        size = 6 + 60 * shown / max(shown.max(), 1)
        ax.scatter(fit.prices, raw, s=size, color="0.3", alpha=0.6, lw=0, zorder=3, label="observed")
        ax.axvline(fit.best_price, color="C1", ls="--", lw=1, label=f"best: {amount(fit.best_price)}")
        ax.set(xlabel=fit.price_name.capitalize(), ylabel=label)
        # A rate from a handful of visitors must not squash the curve.
        top = np.nanmax([np.quantile(draws, 0.95, axis=0).max(), *raw[shown >= min(30, shown.max())]])
        bottom = min(0, ax.get_ylim()[0] if draws.min() < 0 else 0)
        if top > bottom:
            ax.set_ylim(bottom - 0.02 * (top - bottom), top + 0.1 * (top - bottom))
        if fit.prices[0] > 0 and fit.prices[-1] > 20 * np.median(fit.prices):
            ax.set_xscale("log")
    left.legend(fontsize="small")
    return left, right

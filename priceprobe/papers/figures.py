"""The layout that the studies' figures share."""

from collections.abc import Mapping

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priceprobe.plotting import literal, new_axes
from priceprobe.simulation.study import Study


def panels(titles: list[str], columns: int, heading: str) -> tuple[Figure, list[Axes]]:
    """A titled grid of axes."""
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = plt.figure(figsize=(max(4.6 * columns, 6.5), 3.5 * rows + 0.8), layout="constrained")
    figure.suptitle(literal(heading))
    return figure, [new_axes(figure.add_subplot(rows, columns, i, title=title)) for i, title in enumerate(titles, 1)]


def share_legend(figure: Figure, axes: list[Axes]) -> None:
    """One legend below all the panels, in place of their own."""
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=int(figure.get_figwidth() / 1.6)
    )
    for ax in axes:
        ax.legend().remove()


def curves(studies: Mapping[str, Study], heading: str, metric: str, columns: int) -> Figure:
    """A panel per market, with each policy's ``metric`` over time."""
    figure, axes = panels(list(studies), columns, heading)
    for ax, study in zip(axes, studies.values(), strict=True):
        lines = np.array([line.get_ydata() for line in study.plot(metric, ax).lines])
        ax.locator_params("x", nbins=5)
        # The first rounds swing widely, and would squeeze the rest together.
        settled = lines[:, study.checkpoints >= study.horizon / 25]
        if np.ptp(settled) > 0:
            ax.set_ylim(settled.min() - 0.05 * np.ptp(settled), settled.max() + 0.05 * np.ptp(settled))
    share_legend(figure, axes)
    return figure

"""The studies of both papers, each as a table and a figure."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib import pyplot as plt

from priceprobe.core.checks import unknown
from priceprobe.papers import pricing, reserves, theory
from priceprobe.papers.context import Context, Output

STUDIES: dict[str, Callable[[Context], Output]] = {
    study.__name__.replace("_", "-"): study
    for study in (
        theory.draws,
        theory.basis,
        theory.decay,
        pricing.main_grid,
        pricing.field,
        pricing.left_digit_demand,
        pricing.left_digit,
        pricing.seasons,
        pricing.heteroscedastic,
        reserves.stationary,
        reserves.alternatives,
        reserves.warm_start,
        reserves.clustering,
        reserves.drifting,
        reserves.sensitivity,
    )
}


def run(name: str, context: Context) -> tuple[pd.DataFrame, list[Path]]:
    """Run one study. Returns its table, and the files that hold the table and the figure."""
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    context.folder.mkdir(parents=True, exist_ok=True)
    table, figure = STUDIES[name](context)
    paths = [context.folder / f"{name}.csv", context.folder / f"{name}.png"]
    table.to_csv(paths[0], index=False, float_format="%.5g")
    figure.savefig(paths[1], dpi=100)
    plt.close(figure)
    return table, paths

"""The studies of both papers, each as a table and a figure."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from matplotlib import pyplot as plt

from priceprobe.checks import unknown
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
        reserves.alternatives,
        reserves.warm_start,
        reserves.clustering,
        reserves.stationary,
        reserves.sensitivity,
        reserves.drifting,
    )
}


def run(
    name: str | None, folder: Path, quick: bool, runs: int | None, data: list[Path], workers: int | None
) -> Iterator[tuple[str, float, list[Path]]]:
    """Run one study, or all. Yields each one's name, its seconds and the files it wrote."""
    if name is not None and name not in STUDIES:
        raise unknown("study", name, STUDIES)
    context = Context.reading(data, folder / "chunks", quick, runs, workers)
    folder.mkdir(parents=True, exist_ok=True)
    for each in STUDIES if name is None else [name]:
        start = time.perf_counter()
        table, figure = STUDIES[each](context)
        paths = [folder / f"{each}.csv", folder / f"{each}.png"]
        table.to_csv(paths[0], index=False, float_format="%.6g")
        figure.savefig(paths[1], dpi=110)
        plt.close(figure)
        yield each, time.perf_counter() - start, paths

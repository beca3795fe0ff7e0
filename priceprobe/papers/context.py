"""What every study is given: its size, the user's data or a stand-in, and a place for finished chunks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priceprobe.checks import Array, as_count
from priceprobe.data.files import MissingColumn
from priceprobe.data.samples import read_pairs, read_valuations
from priceprobe.envs import Market
from priceprobe.plotting import literal, new_axes
from priceprobe.simulation.driver import simulate
from priceprobe.simulation.study import Study

Output = tuple[pd.DataFrame, Figure]
STAND_IN = "synthetic stand-in"


@dataclass
class Sample:
    """Valuations or bid pairs, and where they came from."""

    values: Array
    source: str


@dataclass
class Context:
    valuations: Sample
    bids: Sample
    chunks: Path
    quick: bool
    fixed_runs: int | None
    workers: int | None

    @classmethod
    def reading(cls, files: list[Path], chunks: Path, quick: bool, runs: int | None, workers: int | None) -> "Context":
        rng = np.random.default_rng(0)
        top = rng.lognormal(2.5, 0.9, 10_000)
        valuations = Sample(rng.lognormal(2.3, 0.6, 1000), STAND_IN)
        bids = Sample(np.column_stack([top, top * rng.beta(1.2, 0.55, len(top))]), STAND_IN)
        for file in files:
            try:
                valuations = Sample(read_valuations(file, "wtp"), file.name)
            except MissingColumn as error:
                try:
                    bids = Sample(read_pairs(file, "top_bid", "second_bid"), file.name)
                except MissingColumn:
                    raise ValueError(f"{file} needs a column wtp, or top_bid and second_bid. {error}") from None
        return cls(valuations, bids, chunks, quick, None if runs is None else as_count(runs, "runs"), workers)

    def runs(self, published: int) -> int:
        return self.fixed_runs or (4 if self.quick else published)

    def size(self, published: int, quick: int) -> int:
        return quick if self.quick else published

    def simulate(self, market: Market, policies: Any, horizon: int, batch: int, runs: int, **options: Any) -> Study:
        return simulate(
            market, policies, horizon, batch, self.runs(runs), workers=self.workers, resume=self.chunks, **options
        )


def panels(titles: list[str], columns: int, heading: str) -> tuple[Figure, list[Axes]]:
    """A titled grid of axes."""
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = plt.figure(figsize=(max(4.6 * columns, 6.5), 3.5 * rows + 0.4), layout="constrained")
    figure.suptitle(literal(heading))
    return figure, [new_axes(figure.add_subplot(rows, columns, i, title=title)) for i, title in enumerate(titles, 1)]


def gather(studies: Mapping[str, Study], heading: str, metric: str, columns: int, source: str = "synthetic") -> Output:
    """A row per market, policy and horizon, with means, standard errors and sds over runs; a panel per market."""
    figure, axes = panels(list(studies), columns, f"{heading} ({source})")
    frames = []
    for ax, (name, study) in zip(axes, studies.items(), strict=True):
        study.plot(metric, ax).set_ylabel("% of optimal profit" if metric == "pct_optimal" else "Revenue rate")
        rows, runs = study.over_time(), len(study.plays(study.policies[0]))
        rows = rows[rows["customers"].isin(study.horizons)]
        spread = {f"{each}_sd": rows[f"{each}_se"] * runs**0.5 for each in ("mean_revenue", "revenue_rate")}
        frames.append(rows.assign(**spread, market=name, runs=runs, data=source))
    # One legend serves all the panels.
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(3 * columns, 6))
    for ax in axes:
        ax.legend().remove()
    table = pd.concat(frames)
    return table[["market", *table.columns.drop("market")]], figure

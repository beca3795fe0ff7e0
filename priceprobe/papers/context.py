"""What every study is given: its size, the user's data or a stand-in, and a place for finished chunks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError, MissingColumn
from priceprobe.data.samples import read_pairs, read_valuations
from priceprobe.envs import Market
from priceprobe.simulation.driver import simulate
from priceprobe.simulation.study import Study

Output = tuple[pd.DataFrame, Figure]


@dataclass
class Sample:
    """Valuations or bid pairs, and where they came from."""

    values: Array
    source: str = "synthetic stand-in"


def read_samples(
    files: Iterable[Path],
    wtp: str = "wtp",
    top: str = "top_bid",
    second: str = "second_bid",
    decimal: str | None = None,
) -> tuple[Sample, Sample]:
    """Valuations and bid pairs: each from the file that has its columns, or else a stand-in."""
    readers = {"valuations": partial(read_valuations, wtp=wtp), "bids": partial(read_pairs, top=top, second=second)}
    found: dict[str, Sample] = {}
    for file in files:
        lacking = []
        for kind, read in readers.items():
            try:
                values = read(file, decimal=decimal)
            except MissingColumn as error:
                lacking.append(error)
                continue
            if kind in found:
                raise InputError(f"{file} holds {kind}, but those came {found[kind].source}; give one file of each.")
            # The word in front keeps a spreadsheet from taking a file's name for a formula.
            found[kind] = Sample(values, f"from {file.name}")
        if len(lacking) == len(readers):
            raise InputError(
                f"{file} needs a column {wtp}, or {top} and {second}; name others with --wtp, or --top and --second. "
                f"{lacking[0]}"
            )
    rng = np.random.default_rng(0)
    highest = rng.lognormal(2.5, 0.9, 10_000)
    valuations = Sample(rng.lognormal(2.3, 0.6, 1000))
    bids = Sample(np.column_stack([highest, highest * rng.beta(1.2, 0.55, len(highest))]))
    return found.get("valuations", valuations), found.get("bids", bids)


@dataclass
class Context:
    """``folder`` takes the results. ``fixed_runs`` replaces the papers' run counts."""

    valuations: Sample
    bids: Sample
    folder: Path
    quick: bool = False
    fixed_runs: int | None = None
    workers: int | None = None

    def runs(self, published: int) -> int:
        return self.size(published, 4) if self.fixed_runs is None else self.fixed_runs

    def size(self, published: int, quick: int) -> int:
        return quick if self.quick else published

    def simulate(self, market: Market, policies: Any, horizon: int, batch: int, runs: int, **options: Any) -> Study:
        options |= {"workers": self.workers, "resume": self.folder / "chunks"}
        return simulate(market, policies, horizon, batch, self.runs(runs), **options)

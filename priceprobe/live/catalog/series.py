"""What `Experiment.record` is given for a catalog as Series."""

from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import as_array
from priceprobe.core.errors import InputError
from priceprobe.data.table import Table
from priceprobe.live.catalog.recorded import WORTH
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.counted import Counted, amounts, each_once, wanted


def from_series(shelf: Shelf, day: Any, given: dict[str, Any]) -> list[Counted]:
    """Each is indexed like the allocation, where a price that is left out counts as 0, or is a list in its order."""
    names, listed = [*shelf.by, "price"], shelf.index()[~np.take(shelf.closed, shelf.group)]
    parts = []
    for name, each in given.items():
        series = pd.Series(each) if isinstance(each, dict) else each
        if not isinstance(series, pd.Series) or (
            series.index.nlevels == 1 and series.index.equals(pd.RangeIndex(len(series)))
        ):
            if (values := as_array(each, name)).shape != listed.shape:
                raise InputError(
                    f"{name} has shape {values.shape}; give a Series indexed by {names}, as allocation() is."
                )
            series = pd.Series(values, listed)
        if series.index.nlevels != len(names):
            raise InputError(
                f"{name} is indexed by {list(series.index.names)}; index it by {names}, as allocation() is."
            )
        series = series.reorder_levels(names) if set(series.index.names) == set(names) else series.rename_axis(names)
        table = Table(series.rename(name).reset_index(), wanted(shelf, [name]))
        parts.append(
            (name, each_once(shelf, table, np.zeros(len(series), int))[1], amounts(table, name))
            if len(series)
            else (name, np.zeros(0, int), np.zeros(0))
        )
    # The counts name the groups. The shares may well be those of the whole catalog.
    group = np.array(shelf.group)
    named = group[np.concatenate([own for name, own, _ in parts if name != "shares"])]
    parts = [(name, own[np.isin(group[own], named)], values[np.isin(group[own], named)]) for name, own, values in parts]
    rows = np.unique(np.concatenate([own for _, own, _ in parts]))
    columns = {
        name: np.bincount(rows.searchsorted(own), values, len(rows)).astype(float) for name, own, values in parts
    }
    for name, own, _ in parts:
        if name in WORTH and (missing := ~np.isin(rows, own) & (columns["sales"] > 0)).any():
            raise InputError(
                f"{name} has nothing for {shelf.place(rows[missing][0])}, which has sales; give its total."
            )
    return [Counted(day, rows, columns)]

"""What `Experiment.record` is given for a catalog as Series."""

from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, Positions, as_array
from priceprobe.core.errors import InputError
from priceprobe.data.table import Table
from priceprobe.live.calls import Recording
from priceprobe.live.catalog.recorded import WORTH
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.counted import Counted, amounts, each_once, wanted


def from_series(shelf: Shelf, recording: Recording) -> Counted:
    """Each is indexed like the allocation, where a price that is left out counts as 0, or is a list in its order."""
    given = {"visitors": recording.visitors, "sales": recording.sales} | recording.given.named()
    given |= {} if recording.shares is None else {"shares": recording.shares}
    parts = _located(shelf, given)
    # The counts name the groups. The shares may well be those of the whole catalog.
    group = np.array(shelf.group)
    named = group[np.concatenate([own for name, (own, _) in parts.items() if name != "shares"])]
    for name, (own, values) in parts.items():
        kept = np.isin(group[own], named)
        parts[name] = own[kept], values[kept]
    rows = np.unique(np.concatenate([own for own, _ in parts.values()]))
    columns = {
        name: np.bincount(rows.searchsorted(own), values, len(rows)).astype(float)
        for name, (own, values) in parts.items()
    }
    for name, (own, _) in parts.items():
        if name in WORTH and (missing := ~np.isin(rows, own) & (columns["sales"] > 0)).any():
            raise InputError(
                f"{name} has nothing for {shelf.place(rows[missing][0])}, which has sales; give its total."
            )
    return Counted(recording.day, rows, columns, recording.as_of)


def _located(shelf: Shelf, given: dict[str, Any]) -> dict[str, tuple[Positions, Array]]:
    """For each argument, the rows of the shelf that it is about, and its amounts there."""
    listed, found = shelf.index()[~np.take(shelf.closed, shelf.group)], {}
    # Most often they all have one index, which is then looked up once.
    index, rows = listed[:0], np.zeros(0, np.intp)
    for name, each in given.items():
        series = _indexed_like(listed, each, name)
        if series.empty:
            found[name] = np.zeros(0, np.intp), np.zeros(0)
            continue
        table = Table(series.rename(name).reset_index(), wanted(shelf, [name]))
        if not series.index.equals(index):
            index, rows = series.index, each_once(shelf, table, np.zeros(len(series), int))[1]
        found[name] = rows, amounts(table, name)
    return found


def _indexed_like(listed: pd.MultiIndex, given: Any, name: str) -> pd.Series:
    """With the levels of ``listed``, in its order of them."""
    names, series = list(listed.names), pd.Series(given) if isinstance(given, dict) else given
    if not isinstance(series, pd.Series) or (
        series.index.nlevels == 1 and series.index.equals(pd.RangeIndex(len(series)))
    ):
        if (values := as_array(given, name)).shape != listed.shape:
            raise InputError(f"{name} has shape {values.shape}; give a Series indexed by {names}, as allocation() is.")
        series = pd.Series(values, listed)
    if series.index.nlevels != len(names):
        raise InputError(f"{name} is indexed by {list(series.index.names)}; index it by {names}, as allocation() is.")
    return series.reorder_levels(names) if set(series.index.names) == set(names) else series.rename_axis(names)

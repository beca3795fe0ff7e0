"""What `Experiment.record` is given for a catalog, as Series or as a table."""

import os
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array, Positions, as_array
from priceprobe.core.errors import DataError, InputError
from priceprobe.data.cells import read_numbers, read_signed
from priceprobe.data.dates import read_dates
from priceprobe.data.files import read_table
from priceprobe.data.groups import read_groups
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Columns, Table
from priceprobe.live import times
from priceprobe.live.catalog.recorded import WORTH
from priceprobe.live.catalog.shelf import Shelf


@dataclass(frozen=True)
class Counted:
    """One day's ``columns``, for some ``rows`` of the shelf."""

    day: Any
    rows: Positions
    columns: dict[str, Array]
    as_of: Any = None


def is_table(given: Any) -> bool:
    return isinstance(given, pd.DataFrame | str | os.PathLike)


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
        table = Table(series.rename(name).reset_index(), _columns(shelf, [name]))
        parts.append(
            (name, _rows(table, shelf, np.zeros(len(series), int)), _amounts(table, name))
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
                f"{name} has nothing for {place(shelf, rows[missing][0])}, which has sales; give its total."
            )
    return [Counted(day, rows, columns)]


def from_table(shelf: Shelf, day: Any, source: Any, shares: Any) -> list[Counted]:
    """A row for each group and price, and unless the ``day`` is given, for each day."""
    table = read_table(source, _columns(shelf, ["visitors", "sales"])).warn()
    dated = next(filter(table.has, ("day", "date")), None)
    if dated is None and day is None:
        raise DataError("The table has no column 'day' or 'date'; add one, or give the day first: record(day, table).")
    code, days = (np.zeros(len(table.rows), int), [day]) if dated is None else read_dates(table, dated)
    if dated and day is not None and times.as_days([day], ZoneInfo("UTC")) != [each.toordinal() for each in days]:
        raise DataError(f"The column {dated!r} has other days than {day}; give the table alone: record(table).")
    rows = _rows(table, shelf, code)
    if table.has("as_of"):
        # The rows of a group are one record, which is as late as the latest of them.
        table.rows = _with_latest_times(table, code * len(shelf.labels) + np.take(shelf.group, rows))
    names = ["visitors", "sales", *filter(table.has, WORTH)]
    columns = {name: _amounts(table, name) for name in names}
    columns |= {} if shares is None else {"shares": read_numbers(table, shares)}
    taken, times_taken = read_labels(table, "as_of") if table.has("as_of") else (0 * code, [None])
    return [
        Counted(days[at], rows[own], {name: values[own] for name, values in columns.items()}, times_taken[when])
        for (at, when), own in pd.DataFrame({"day": code, "taken": taken}).groupby(["day", "taken"]).indices.items()
    ]


def _with_latest_times(table: Table, record: Positions) -> pd.DataFrame:
    codes, cells = read_labels(table, "as_of")
    order = np.argsort([times.parse(each, ZoneInfo("UTC")).seconds for each in cells])
    latest = order[pd.Series(order.argsort()[codes]).groupby(record).transform("max")]
    return table.rows.assign(**{str(table.column("as_of").name): np.array(cells, object)[latest]})


def _columns(shelf: Shelf, names: list[str]) -> Columns:
    return Columns("price", tuple(name for name in names if name in ("visitors", "sales")), labels=tuple(shelf.by))


def _amounts(table: Table, name: str) -> Array:
    if name not in WORTH:
        return read_numbers(table, name)
    return read_signed(table, name, read_numbers(table, "sales") == 0 if table.has("sales") else None)


def _rows(table: Table, shelf: Shelf, day: Positions) -> Positions:
    """Each row's place on the shelf."""
    (code, labels), price, held = read_groups(table, [*shelf.by]), read_numbers(table, "price"), shelf.groups()
    group = np.array(shelf.positions(labels))
    group, same = group[code], np.isclose(held.prices[group[code]], price[:, None], rtol=TIE, atol=0)
    if not same.any(1).all():
        row = same.any(1).argmin()
        shelf.row(group[row], price[row])
    rows = held.laid_out(np.arange(len(shelf.price)))[group, same.argmax(1)]
    if (repeated := pd.Series(day * len(shelf.price) + rows).duplicated().to_numpy()).any():
        raise table.fault(
            "price", repeated, f"{place(shelf, rows[repeated][0])} is a duplicate; add up the day's rows for it."
        )
    return rows


def place(shelf: Shelf, row: int) -> str:
    return f"group {shelf.name(shelf.group[row])!r} at price {shelf.price[row]:g}"

"""A table of daily counts, as `Experiment.record` takes it for one product or for a catalog."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import DataError, InputError
from priceprobe.data.cells import read_numbers, read_signed
from priceprobe.data.dates import read_dates
from priceprobe.data.files import read_table
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Columns, Table
from priceprobe.live import times
from priceprobe.live.calls import Recording

COUNTS = "visitors", "sales"


class Listing(Protocol):
    """A test's list of prices, with a row for each price of each group."""

    @property
    def by(self) -> Sequence[str]: ...

    def find(self, table: Table) -> tuple[Positions, Positions]:
        """The group and the row that each of the table's lines is about."""

    def place(self, row: int) -> str:
        """A row in words."""


@dataclass(frozen=True)
class Counted:
    """One day's ``columns``, for some ``rows`` of the list."""

    day: Any
    rows: Positions
    columns: dict[str, Array]
    as_of: Any


def from_table(listing: Listing, recording: Recording, worth: Sequence[str]) -> list[Counted]:
    """From the arguments of ``record(table)`` or ``record(day, table)``. ``worth`` names the columns it may have."""
    day: Any
    day, source = (None, recording.day) if recording.visitors is None else (recording.day, recording.visitors)
    shares = recording.shares
    alone = recording.sales is None and not recording.given.named() and isinstance(shares, str | None)
    if not alone or not isinstance(source, pd.DataFrame | str | os.PathLike) or times.is_date(source):
        raise InputError(
            "Give record a day with its visitors and sales, listed or indexed like allocation(); or a table alone, "
            f"with the columns {['day', *listing.by, 'price', *COUNTS]} and any {' or '.join(map(repr, worth))}. "
            "With a table, shares= names a column."
        )
    table = read_table(source, wanted(listing, COUNTS)).warn()
    dated = next(filter(table.has, ("day", "date")), None)
    if dated is None and day is None:
        raise DataError("The table has no column 'day' or 'date'; add one, or give the day first: record(day, table).")
    code, days = (np.zeros(len(table.rows), int), [day]) if dated is None else read_dates(table, dated)
    if dated and day is not None and times.as_days([day], ZoneInfo("UTC")) != [each.toordinal() for each in days]:
        raise DataError(f"The column {dated!r} has other days than {day}; give the table alone: record(table).")
    group, rows = each_once(listing, table, code)
    if table.has("as_of"):
        # The rows of a group are one record, which is as late as the latest of them.
        table.rows = _with_latest_times(table, code * (group.max() + 1) + group)
    columns = {name: amounts(table, name) for name in (*COUNTS, *filter(table.has, worth))}
    columns |= {} if shares is None else {"shares": read_numbers(table, shares)}
    taken, times_taken = read_labels(table, "as_of") if table.has("as_of") else (0 * code, [None])
    if recording.as_of is not None:
        times_taken = [recording.as_of] * len(times_taken)
    return [
        Counted(days[at], rows[own], {name: values[own] for name, values in columns.items()}, times_taken[when])
        for (at, when), own in pd.DataFrame({"day": code, "taken": taken}).groupby(["day", "taken"]).indices.items()
    ]


def wanted(listing: Listing, names: Sequence[str]) -> Columns:
    return Columns("price", tuple(name for name in names if name in COUNTS), labels=tuple(listing.by))


def amounts(table: Table, name: str) -> Array:
    if name in (*COUNTS, "shares"):
        return read_numbers(table, name)
    return read_signed(table, name, read_numbers(table, "sales") == 0 if table.has("sales") else None)


def each_once(listing: Listing, table: Table, day: Positions) -> tuple[Positions, Positions]:
    """`Listing.find`, where no row may come twice in a day."""
    group, rows = listing.find(table)
    if (repeated := pd.Series(day * (rows.max() + 1) + rows).duplicated().to_numpy()).any():
        raise table.fault(
            "price", repeated, f"{listing.place(rows[repeated][0])} is a duplicate; add up the day's rows for it."
        )
    return group, rows


def _with_latest_times(table: Table, record: Positions) -> pd.DataFrame:
    codes, cells = read_labels(table, "as_of")
    order = np.argsort([times.parse(each, ZoneInfo("UTC")).seconds for each in cells])
    latest = order[pd.Series(order.argsort()[codes]).groupby(record).transform("max")]
    return table.rows.assign(**{str(table.column("as_of").name): np.array(cells, object)[latest]})

"""A catalog's daily records. Each holds whole groups, and revises only those."""

import os
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core.checks import TIE, Array, Positions, as_array
from priceprobe.core.errors import DataError, InputError
from priceprobe.core.values import faults, require_one_measure
from priceprobe.data.cells import read_numbers, read_signed
from priceprobe.data.dates import read_dates
from priceprobe.data.files import read_table
from priceprobe.data.groups import read_groups
from priceprobe.data.table import Columns, Table
from priceprobe.live import daily, times
from priceprobe.live.catalog.shelf import Shelf, key_of
from priceprobe.live.plan import Plan
from priceprobe.live.served import padded
from priceprobe.live.store import events, groups, visitors
from priceprobe.live.store.events import Event

WORTH = "value", "units"
#: A day's shares are a blend of at most this many allocations from around that date, and as many of the latest.
_CANDIDATES = 8
_BLENDING_STEPS = 200
#: The share that a price is taken to get when an allocation gives it none.
_UNBIDDEN = 1e-4


@dataclass(frozen=True)
class Counted:
    """One day's ``columns``, for some ``rows`` of the shelf."""

    day: Any
    rows: Positions
    columns: dict[str, Array]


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
    rows = np.unique(np.concatenate([own for _, own, _ in parts]))
    columns = {
        name: np.bincount(rows.searchsorted(own), values, len(rows)).astype(float) for name, own, values in parts
    }
    for name, own, _ in parts:
        if name in WORTH and (missing := ~np.isin(rows, own) & (columns["sales"] > 0)).any():
            raise InputError(
                f"{name} has nothing for {_place(shelf, rows[missing][0])}, which has sales; give its total."
            )
    return [Counted(day, rows, columns)]


def from_table(shelf: Shelf, day: Any, source: Any) -> list[Counted]:
    """A row for each group and price, and unless the ``day`` is given, for each day."""
    table = read_table(source, _columns(shelf, ["visitors", "sales"])).warn()
    dated = next(filter(table.has, ("day", "date")), None)
    if dated is None and day is None:
        raise DataError("The table has no column 'day' or 'date'; add one, or give the day first: record(day, table).")
    code, days = (np.zeros(len(table.rows), int), [day]) if dated is None else read_dates(table, dated)
    if dated and day is not None and times.as_days([day], ZoneInfo("UTC")) != [each.toordinal() for each in days]:
        raise DataError(f"The column {dated!r} has other days than {day}; give the table alone: record(table).")
    rows = _rows(table, shelf, code)
    names = ["visitors", "sales", *filter(table.has, WORTH)]
    columns = {name: _amounts(table, name) for name in names}
    return [
        Counted(each, rows[code == at], {name: values[code == at] for name, values in columns.items()})
        for at, each in enumerate(days)
    ]


def _columns(shelf: Shelf, names: list[str]) -> Columns:
    return Columns("price", tuple(name for name in names if name in ("visitors", "sales")), labels=tuple(shelf.by))


def _amounts(table: Table, name: str) -> Array:
    if name not in WORTH:
        return read_numbers(table, name)
    return read_signed(table, name, read_numbers(table, "sales") == 0 if table.has("sales") else None)


def _rows(table: Table, shelf: Shelf, day: Positions) -> Positions:
    """Each row's place on the shelf."""
    (code, labels), price, held = read_groups(table, [*shelf.by]), read_numbers(table, "price"), shelf.groups()
    group = pd.Index(shelf.keys()).get_indexer(list(map(key_of, labels)))
    if (group < 0).any():
        raise shelf.unknown(labels[group.argmin()])
    group, same = group[code], np.isclose(held.prices[group[code]], price[:, None], rtol=TIE, atol=0)
    if not same.any(1).all():
        row = same.any(1).argmin()
        shelf.row(group[row], price[row])
    rows = held.laid_out(np.arange(len(shelf.price)))[group, same.argmax(1)]
    if (repeated := pd.Series(day * len(shelf.price) + rows).duplicated().to_numpy()).any():
        raise table.fault(
            "price", repeated, f"{_place(shelf, rows[repeated][0])} is a duplicate; add up the day's rows for it."
        )
    return rows


def _place(shelf: Shelf, row: int) -> str:
    return f"group {shelf.name(shelf.group[row])!r} at price {shelf.price[row]:g}"


def add(connection: sa.Connection, plan: Plan, shelf: Shelf, counted: Counted, as_of: Any, replace: bool) -> None:
    """`Experiment.record` for one day, in an exclusive transaction."""
    earlier, record = daily.dated(connection, ZoneInfo(plan.timezone), counted.day, as_of)
    _check(shelf, counted)
    group = np.array(shelf.group)
    rows = np.flatnonzero(np.isin(group, group[counted.rows]))
    columns = {
        name: np.bincount(rows.searchsorted(counted.rows), each, len(rows)).astype(float)
        for name, each in counted.columns.items()
    }
    if columns["sales"].any() and not columns.keys() & {*WORTH}:
        daily.refuse_losing_worth(record["day"], [each for each in earlier if np.isin(each["rows"], rows).any()])
    if not replace:
        recorded = {row for each in earlier if any(each["visitors"]) for row in each["rows"]}
        fresh, asked = ~np.isin(rows, list(recorded)), visitors.asked_by_group(connection, record["day"])
        shown = np.bincount(group[rows], columns["visitors"] * fresh, len(shelf.labels))
        daily.refuse_hiding_asks(record["day"], sum(count for each, count in asked.items() if shown[each]), shown.sum())
    if "shares" in columns:
        total = np.bincount(group[rows], columns["shares"])[group[rows]]
        if (lacking := (total == 0) & (columns["visitors"] > 0)).any():
            raise InputError(f"shares has nothing for {_place(shelf, rows[lacking][0])}; give a weight for each price.")
        columns["shares"], record["stated"] = columns["shares"] / total.clip(min=1e-300), True
    else:
        columns["shares"] = _served(connection, plan, shelf, record["day"], earlier, rows, columns["visitors"])
    events.append(
        connection, "record", record | {"rows": rows.tolist()} | {name: each.tolist() for name, each in columns.items()}
    )


def _check(shelf: Shelf, counted: Counted) -> None:
    columns, sales = counted.columns, counted.columns["sales"]
    require_one_measure(*(columns.get(name) for name in WORTH))
    found = [("sales", sales > columns["visitors"], "exceed the visitors; count every buyer as a visitor too.")]
    found += [
        (name, *each) for name in WORTH if name in columns for each in faults(columns[name], sales, name == "units")
    ]
    for name, bad, problem in found:
        if bad.any():
            raise InputError(f"For {_place(shelf, counted.rows[bad][0])}, {name} {columns[name][bad][0]:g} {problem}")


def _served(
    connection: sa.Connection, plan: Plan, shelf: Shelf, day: int, earlier: list[Event], rows: Positions, shown: Array
) -> Array:
    """The likeliest blend of the allocations that could have served a day: none that came after its first record."""
    zone, first = (
        ZoneInfo(plan.timezone),
        next((each["seq"] for each in earlier if np.isin(each["rows"], rows).any()), np.inf),
    )
    known = [(seq, times.day_of(at, zone)) for seq, at in events.times_of(connection, "allocation") if seq < first]
    by_then = [seq for seq, date in known if date <= day] or [seq for seq, _ in known]
    on_the_day = [seq for seq, date in known if date == day]
    chosen = {*[seq for seq, date in known if date < day][-_CANDIDATES:], *by_then[-_CANDIDATES:]}
    chosen |= {*on_the_day[:: len(on_the_day) // _CANDIDATES + 1]}
    shares = np.array([padded(each["shares"], len(shelf.price))[rows] for each in events.numbered(connection, chosen)])
    likelihood, draws = shares[:, shown > 0] + _UNBIDDEN, 1.0 if shelf.one_price else shown[shown > 0]
    weights = np.full(len(shares), 1 / len(shares))
    for _ in range(_BLENDING_STEPS * bool(shown.any())):
        weights *= likelihood @ (draws / (weights @ likelihood))
        weights /= weights.sum()
    found = (weights @ shares).round(6)
    if shelf.one_price:
        drawn = groups.prices_of(connection, day)
        for at, row in enumerate(rows.tolist()):
            if (own := drawn.get(shelf.group[row])) and own.price == shelf.price[row]:
                found[at] = own.probability
    return found


def table(connection: sa.Connection) -> pd.DataFrame:
    """`Experiment.records`."""
    records, plan, shelf = events.every(connection, "record"), Plan.read(connection), Shelf.read(connection)
    sizes, rows = (
        [len(each["rows"]) for each in records],
        np.array([row for each in records for row in each["rows"]], int),
    )
    days = np.array([times.day_name(each["day"]) for each in records], str)
    as_of = (
        pd.to_datetime([each["as_of"] for each in records], unit="s", utc=True).round("us").tz_convert(plan.timezone)
    )
    found = pd.DataFrame({"day": days.repeat(sizes), "as_of": as_of.repeat(sizes)}).join(
        shelf.index()[rows].to_frame(index=False)
    )
    for name, stored in {
        "visitors": "visitors",
        "sales": "sales",
        "share": "shares",
        "value": "value",
        "units": "units",
    }.items():
        if name not in WORTH or any(stored in each for each in records):
            found[name] = np.concatenate(
                [[], *(each.get(stored, np.full(len(each["rows"]), np.nan)) for each in records)]
            )
    return found.astype({"visitors": int, "sales": int})

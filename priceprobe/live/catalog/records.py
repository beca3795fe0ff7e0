"""A catalog's daily records. Each holds whole groups, and revises only those."""

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import InputError
from priceprobe.core.values import faults, require_one_measure
from priceprobe.live import daily, times
from priceprobe.live.catalog.recorded import WORTH
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.counted import Counted
from priceprobe.live.plan import Plan
from priceprobe.live.served import padded
from priceprobe.live.store import events, groups, visitors
from priceprobe.live.store.events import Event

#: A day's shares are a blend of at most this many allocations from around that date, and as many of the latest.
_CANDIDATES = 8
#: Steps of expectation–maximisation that find the blend, and the decimals to which its shares are stored.
_BLENDING_STEPS, _SHARE_DECIMALS = 200, 6
#: The share that a price is taken to get when an allocation gives it none.
_STRAY_SHARE = 1e-4
#: Counts contradict shares at this many standard errors, where any price may have about this many stray visitors.
_CONTRADICTING_ERRORS, _STRAY_VISITORS = 6.0, 0.25


def add(connection: sa.Connection, plan: Plan, shelf: Shelf, counted: Counted, replace: bool) -> None:
    """`Experiment.record` for one day, in an exclusive transaction."""
    earlier, record = daily.dated(connection, plan.zone, counted.day, counted.as_of)
    _check(shelf, counted)
    group = np.array(shelf.group)
    rows = np.flatnonzero(np.isin(group, group[counted.rows]))
    columns = {
        name: np.bincount(rows.searchsorted(counted.rows), each, len(rows)).astype(float)
        for name, each in counted.columns.items()
    }
    if not columns.keys() & {*WORTH}:
        unchecked = rows[columns["sales"] > 0]
        for each in reversed(earlier):
            if (held := np.isin(unchecked, each["rows"])).any():
                daily.refuse_losing_worth(record["day"], [each])
            unchecked = unchecked[~held]
    if not replace:
        recorded = {row for each in earlier if any(each["visitors"]) for row in each["rows"]}
        fresh, asked = ~np.isin(rows, list(recorded)), visitors.asked_by_group(connection, record["day"])
        shown = np.bincount(group[rows], columns["visitors"] * fresh, len(shelf.labels))
        daily.refuse_hiding_asks(record["day"], sum(count for each, count in asked.items() if shown[each]), shown.sum())
    if "shares" in columns:
        total = np.bincount(group[rows], columns["shares"])[group[rows]]
        if (lacking := (total == 0) & (columns["visitors"] > 0)).any():
            raise InputError(f"shares has nothing for {shelf.place(rows[lacking][0])}; give a weight for each price.")
        columns["shares"], record["stated"] = columns["shares"] / total.clip(min=1e-300), True
    else:
        columns["shares"] = _served(connection, plan, shelf, record["day"], earlier, rows, columns["visitors"])
        shown = np.bincount(group[rows], columns["visitors"])[group[rows]]
        if not shelf.one_price and _contradicts(columns["visitors"], columns["shares"] * shown):
            columns["chances"] = columns["visitors"] / shown.clip(min=1)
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
            raise InputError(f"For {shelf.place(counted.rows[bad][0])}, {name} {columns[name][bad][0]:g} {problem}")


def _contradicts(visitors: Array, due: Array) -> bool:
    """Whether the split was plainly another, such as that of an earlier test."""
    misfit = (visitors - due) ** 2 / (due + _STRAY_VISITORS)
    cells = np.count_nonzero(due + visitors)
    return bool(misfit.sum() > cells + _CONTRADICTING_ERRORS * np.sqrt(2 * cells))


def _served(
    connection: sa.Connection, plan: Plan, shelf: Shelf, day: int, earlier: list[Event], rows: Positions, shown: Array
) -> Array:
    """The likeliest blend of the allocations that could have served a day: none that came after its first record."""
    first = next((each["seq"] for each in earlier if np.isin(each["rows"], rows).any()), np.inf)
    known = [(seq, times.day_of(at, plan.zone)) for seq, at in events.times_of(connection, "allocation") if seq < first]
    by_then = [seq for seq, date in known if date <= day] or [seq for seq, _ in known]
    on_the_day = [seq for seq, date in known if date == day]
    chosen = {*[seq for seq, date in known if date < day][-_CANDIDATES:], *by_then[-_CANDIDATES:]}
    chosen |= {*on_the_day[:: len(on_the_day) // _CANDIDATES + 1]}
    shares = np.array([padded(each["shares"], len(shelf.price))[rows] for each in events.numbered(connection, chosen)])
    likelihood, draws = shares[:, shown > 0] + _STRAY_SHARE, 1.0 if shelf.one_price else shown[shown > 0]
    weights = np.full(len(shares), 1 / len(shares))
    for _ in range(_BLENDING_STEPS * bool(shown.any())):
        weights *= likelihood @ (draws / (weights @ likelihood))
        weights /= weights.sum()
    found = (weights @ shares).round(_SHARE_DECIMALS)
    if shelf.one_price:
        drawn = groups.prices_of(connection, day)
        for at, row in enumerate(rows.tolist()):
            if (own := drawn.get(shelf.group[row])) and own.price == shelf.price[row]:
                found[at] = own.probability
    return found


def table(connection: sa.Connection) -> pd.DataFrame:
    """`Experiment.records`."""
    records, plan, shelf = events.every(connection, "record"), Plan.read(connection), Shelf.read(connection)
    sizes = [len(each["rows"]) for each in records]
    rows = np.array([row for each in records for row in each["rows"]], int)
    days = np.array([times.day_name(each["day"]) for each in records], str)
    as_of = (
        pd.to_datetime([each["as_of"] for each in records], unit="s", utc=True).round("us").tz_convert(plan.timezone)
    )
    found = pd.DataFrame({"day": days.repeat(sizes), "as_of": as_of.repeat(sizes)}).join(
        shelf.index()[rows].to_frame(index=False)
    )
    for name in ("visitors", "sales", "share", *WORTH):
        stored = "shares" if name == "share" else name
        if name not in WORTH or any(stored in each for each in records):
            found[name] = np.concatenate(
                [[], *(each.get(stored, np.full(len(each["rows"]), np.nan)) for each in records)]
            )
    return found.astype({"visitors": int, "sales": int})

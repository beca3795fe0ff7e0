"""Daily records: storing one, and reading them back in the order in which they revise each other."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core import checks, revisions
from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import InputError
from priceprobe.data.cells import read_numbers
from priceprobe.data.table import Table
from priceprobe.live import counted, inputs, served, times
from priceprobe.live.calls import Recording
from priceprobe.live.outcomes import Given
from priceprobe.live.plan import Plan
from priceprobe.live.store import events, visitors
from priceprobe.live.store.events import Event

#: A warehouse may drop bots, but a record with under this share of the day's asks is probably for another day.
_LEAST_OF_ASKS = 0.5


def add(connection: sa.Connection, recording: Recording) -> None:
    """`Experiment.record`, in an exclusive transaction."""
    plan, given = Plan.read(connection), recording.given
    zone, prices = plan.zone, np.array(plan.prices)
    earlier, record = dated(connection, zone, recording.day, recording.as_of)
    ordinal = record["day"]
    shown = inputs.as_daily_counts(recording.visitors, "visitors", prices)
    sold = inputs.as_daily_counts(recording.sales, "sales", prices)
    checks.as_counts(shown, sold, prices)
    worth = given.recorded(plan.mechanism, sold, prices) if shown.any() or given.named() else {}
    if sold.any() and not worth:
        refuse_losing_worth(ordinal, earlier)
    if not recording.replace and not (earlier and any(earlier[-1]["visitors"])):
        refuse_hiding_asks(ordinal, visitors.asked_on(connection, ordinal), shown.sum())

    record |= {"visitors": shown.tolist(), "sales": sold.tolist()} | worth
    if recording.shares is not None:
        record |= served.stated(inputs.as_shares(recording.shares, prices))
    elif earlier and earlier[-1]["served"][0]["allocation"] is None:
        record["served"] = earlier[-1]["served"]
    else:
        allocations = events.every(connection, "allocation")
        at_first = sum(not earlier or each["seq"] < earlier[0]["seq"] for each in allocations)
        before = events.record_before(connection, ordinal)
        record |= served.inferred(record | {"at": times.now(zone).seconds}, allocations, at_first, before, zone)
    events.append(connection, "record", record)


@dataclass(frozen=True)
class _PriceList:
    """One product's `Listing`."""

    prices: Array
    by = ()

    def find(self, table: Table) -> tuple[Positions, Positions]:
        rows = checks.positions(read_numbers(table, "price"), self.prices, "In the table, price")
        return np.zeros_like(rows), rows

    def place(self, row: int) -> str:
        return f"price {self.prices[row]:g}"


def add_table(connection: sa.Connection, recording: Recording) -> None:
    """`add`, for each day of the table that is given in place of the day or of its visitors."""
    plan = Plan.read(connection)
    prices, worth = np.array(plan.prices), ["revenue"] if plan.mechanism.is_auction else ["value", "units"]
    for each in counted.from_table(_PriceList(prices), recording, worth):
        own = {name: np.bincount(each.rows, values, len(prices)) for name, values in each.columns.items()}
        shown, sold, split = own.pop("visitors"), own.pop("sales"), own.pop("shares", None)
        try:
            add(connection, Recording(each.day, shown, sold, Given(**own), each.as_of, split, recording.replace))
        except InputError as error:
            raise type(error)(f"In the rows of {each.day}: {error}") from None


def dated(connection: sa.Connection, zone: ZoneInfo, day: Any, as_of: Any) -> tuple[list[Event], Event]:
    """The day's earlier records, and the times of a new one."""
    # A day that is there can always be revised, even if it should never have been.
    earlier = events.records_of(connection, times.as_days([day], zone)[0])
    ordinal = earlier[0]["day"] if earlier else times.as_moment(times.as_written(day), zone).day
    known = times.as_moment(as_of, zone)
    if known.day < ordinal and as_of is not None:
        raise InputError(f"as_of={as_of!r} is before the day itself, {times.day_name(ordinal)}; check both.")
    known = min(known, times.now(zone))
    return earlier, {"day": ordinal, "as_of": known.seconds, "age": max(known.day - ordinal, 0)}


def refuse_losing_worth(day: int, earlier: list[Event]) -> None:
    """For a revision that has sales, and neither their value nor their units."""
    for name in ("value", "units"):
        if earlier and name in earlier[-1]:
            raise InputError(
                f"{times.day_name(day)} was recorded with {name}=, which this revision would lose; give it again."
            )


def refuse_hiding_asks(day: int, asked: int, recorded: float) -> None:
    if _LEAST_OF_ASKS * asked > recorded > 0:
        raise InputError(
            f"{times.day_name(day)} has {asked:,} visitors from ask, and this record of {recorded:,.0f} would "
            "stand in their place, as both would count twice. Check the day, or pass replace=True (--replace)."
        )


def by_day(records: list[Event], zone: ZoneInfo) -> dict[int, list[Event]]:
    """Each day's records, with the one that stands last. The days ascend."""
    days, seconds = [each["day"] for each in records], [each["as_of"] for each in records]
    found: dict[int, list[Event]] = {day: [] for day in sorted(days)}
    midnight = {each: times.midnight(times.day_of(each, zone), zone) for each in set(seconds)}
    for index in revisions.in_order(days, seconds, [midnight[each] for each in seconds]):
        found[days[index]].append(records[index])
    return found


def table(connection: sa.Connection) -> pd.DataFrame:
    """`Experiment.records`."""
    records, plan = events.every(connection, "record"), Plan.read(connection)
    rows = []
    for each in records:
        when = times.day_name(each["day"]), pd.Timestamp(each["as_of"], unit="s", tz=plan.timezone)
        shares = served.shares_of(each["served"], len(plan.prices))
        allocation = max(each["served"], key=lambda part: part["weight"])["allocation"]
        worth = [each.get(name, [np.nan] * len(each["sales"])) for name in ("value", "units")]
        by_price = zip(plan.prices, each["visitors"], each["sales"], shares, *worth, strict=False)
        rows += [
            (*when, price, int(shown), int(sold), share, allocation, *rest)
            for price, shown, sold, share, *rest in by_price
        ]
    value = "revenue" if plan.mechanism.is_auction else "value"
    columns = ["day", "as_of", "price", "visitors", "sales", "share", "allocation", value, "units"]
    found = pd.DataFrame(rows, columns=columns).astype({"allocation": "Int64"})
    return found.drop(columns=[name for name in (value, "units") if found[name].isna().all()])

"""The log, read back as each day's counts."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core.checks import Array, Positions
from priceprobe.core.values import Values
from priceprobe.live import daily, times
from priceprobe.live.plan import Plan
from priceprobe.live.served import padded
from priceprobe.live.store import events, tallies
from priceprobe.live.store.events import Event
from priceprobe.live.store.tallies import Mark
from priceprobe.live.tally import STATED, Tally

#: A day that has run this far is as good as over.
_OVER = 0.95


@dataclass(frozen=True)
class Day:
    """One day's visitors, as they were known at each of some ages.

    Attributes:
        ages: ``(revisions,)`` in days, ascending.
        counts: ``(revisions, 2, prices)`` visitors and sales.
        progress: How much of its day the last revision covers, against the earlier ones. It is 1 once that is over.
        money: ``(revisions, prices)`` what the sales were worth, or NaN where that was not told.
        values: Those of the last revision, unless they were not told.
        units: ``(prices,)`` sold by then, under any offer.
    """

    day: int
    ages: Positions
    counts: Array
    progress: float
    money: Array
    values: Values | None
    units: Array

    def reordered(self, order: Positions) -> "Day":
        """With the prices in another order."""
        values = None if self.values is None else self.values.moved(order.argsort(), len(order))
        return Day(
            self.day, self.ages, self.counts[..., order], self.progress, self.money[:, order], values, self.units[order]
        )


@dataclass(frozen=True)
class Log:
    """What a test has seen. Only first offers were made at random, so only their outcomes are in ``days``."""

    plan: Plan
    tally: Tally
    #: The latest time in the log, in days. Results rest on this, and not on when they are read.
    clock: float
    days: list[Day]
    #: The tally's cells, less those of the recorded days.
    cells: pd.DataFrame
    #: The record that stands for each recorded day.
    records: list[Event]
    #: Visitors from `ask` on each day for which a record stands instead.
    replaced: dict[int, int]
    #: Visits and reports that the stored tally lacks.
    untallied: int
    #: By day, the rate at which each price's visitors usually buy, over that of all visitors, if that is not one.
    relative_rate: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def read(cls, connection: sa.Connection, mark: Mark | None = None) -> Self:
        """The log up to ``mark``, or all of it."""
        # The plan is read last, so that it lists every price that the rest refers to.
        mark, records = mark or tallies.latest(connection), events.every(connection, "record")
        plan = Plan.read(connection)
        stored = Tally.stored(connection, plan)
        tally = stored.up_to(mark, connection, plan)
        if tally.cells["price"].max() >= len(plan.prices):
            return cls.read(connection, mark)
        return cls.of(plan, tally, records, sum(tally.mark) - sum(stored.mark))

    @classmethod
    def of(cls, plan: Plan, tally: Tally, records: list[Event], untallied: int) -> Self:
        zone = plan.zone
        for each, time in zip(records, _clocks(records, zone), strict=True):
            each["clock"] = time
        # Recording zeros undoes a record.
        recorded = {day: each for day, each in daily.by_day(records, zone).items() if any(each[-1]["visitors"])}
        now, taken = times.now(zone), np.array([each["clock"] for day in recorded.values() for each in day])
        clock = min(max(tally.clock, taken.max(initial=0)), times.clock([now.seconds], [now.day], zone)[0])
        replaced = tally.cells["day"].isin(list(recorded))
        cells, size = tally.cells[~replaced], len(plan.prices)
        progress = _progress(taken, clock)
        days = [_recorded_day(day, each, plan.margin, clock, progress) for day, each in recorded.items()]
        stated = not plan.mechanism.sees_revenue and (cells["bucket"] >= STATED).any()
        days += _asked_days(cells, clock, size, bool(stated) or any(each.values is not None for each in days))
        asked = tally.cells[replaced].groupby("day")["count"].sum().round().astype(int).to_dict()
        standing = [each[-1] for each in recorded.values()]
        return cls(plan, tally, clock, sorted(days, key=lambda each: each.day), cells, standing, asked, untallied)

    @property
    def later_sales(self) -> pd.DataFrame:
        """The cells of sales under a later offer."""
        return self.cells[self.cells["paid"] >= 0]

    def counts(self) -> pd.DataFrame:
        """Visitors and sales as last known, with each buyer under a later offer counted at the price that they paid."""
        size, later = len(self.plan.prices), self.later_sales
        shown, sold = sum((each.counts[-1] for each in self.days), np.zeros((2, size)))
        left, came = (np.bincount(later[name], later["count"], size) for name in ("price", "paid"))
        counts = {"visitors": (shown - left + came).astype(int), "sales": (sold + came).astype(int)}
        return pd.DataFrame({"price": self.plan.prices, **counts})


def is_running(progress: float) -> bool:
    return progress < _OVER


def _clocks(records: list[Event], zone: ZoneInfo) -> list[float]:
    seconds = [each["as_of"] for each in records]
    days = {each: times.day_of(each, zone) for each in set(seconds)}
    return times.clock(seconds, [days[each] for each in seconds], zone).tolist()


def _progress(taken: Array, clock: float) -> float:
    """How much of a day today's records cover, against the last ones of an earlier day."""
    today = taken >= int(clock)
    if today.all() or not today.any():
        return 1.0
    return float(min(1 + taken[today].max() % 1 - taken[~today].max() % 1, 1))


def _recorded_day(day: int, records: list[Event], margin: list[float], clock: float, progress: float) -> Day:
    ages = np.minimum.accumulate([each["age"] for each in reversed(records)])[::-1]
    counts, money = np.zeros((len(records), 2, len(margin))), np.zeros((len(records), len(margin)))
    for row, worth, each in zip(counts, money, records, strict=True):
        listed = len(each["sales"])
        row[:, :listed] = each["visitors"], each["sales"]
        worth[:listed] = np.multiply(each["units"], margin[:listed]) if "units" in each else each.get("value", np.nan)
    values = None if np.isnan(money[-1, 0]) else Values.of(np.arange(len(margin)), money[-1], counts[-1, 1])
    # A revision that gives only a value keeps the units, less any sales that it takes back.
    at = max((row for row, each in enumerate(records) if "units" in each), default=-1)
    told = padded(records[at].get("units") or records[at]["sales"], len(margin))
    per_sale = np.divide(told, counts[at, 1], out=np.ones_like(told), where=counts[at, 1] > 0)
    units = told + (counts[-1, 1] - counts[at, 1]) * per_sale
    # A record that was corrected on the day that it was taken says nothing about the lag.
    last = np.append(ages[1:] > ages[:-1], True)
    progress = progress if records[-1]["clock"] >= int(clock) else 1.0
    return Day(day, ages[last], counts[last], progress, money[last], values, units)


def _asked_days(cells: pd.DataFrame, clock: float, size: int, valued: bool) -> list[Day]:
    """In a ``valued`` test, a sale that was told with no amount is worth its margin."""
    names = "day", "price", "age", "bucket", "count", "total", "squares", "units"
    day, price, age, bucket, count, total, squares, units = (cells[name].to_numpy() for name in names)
    sold, found = count * (bucket > 0), []
    for start, stop in pairwise([*np.unique(day, return_index=True)[1], len(day)]):
        rows, reached = slice(start, stop), max(int(clock) - day[start], 0)
        changed = age[rows].clip(max=reached)
        # Nothing is reported without a change, so the counts are known at every age.
        ages = np.unique(np.concatenate([[0, max(reached - 1, 0), reached], changed, (changed - 1).clip(min=0)]))
        counts = np.zeros((len(ages), 2, size))
        counts[0, 0] = np.bincount(price[rows], count[rows], size)
        np.add.at(counts[:, 1], (ages.searchsorted(changed), price[rows]), sold[rows])
        money, values = np.full((len(ages), size), np.nan), None
        if valued:
            money[:] = 0
            np.add.at(money, (ages.searchsorted(changed), price[rows]), total[rows])
            values = _values(price[rows], bucket[rows], np.stack([sold[rows], total[rows], squares[rows], sold[rows]]))
        sold_units = np.bincount(price[rows], units[rows], size).astype(float)
        found.append(Day(int(day[start]), ages, counts.cumsum(0), clock % 1, money.cumsum(0), values, sold_units))
    return found


def _values(price: Positions, bucket: Positions, sums: Array) -> Values:
    """A group for each price and bucket that still holds a sale."""
    _, first, cell = np.unique(price * (bucket.max() + 1) + bucket, return_index=True, return_inverse=True)
    summed = np.array([np.bincount(cell, each) for each in sums], float)
    return Values(np.stack([0 * first, 0 * first, price[first]]), summed).where(summed[0] > 0)

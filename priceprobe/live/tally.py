"""The visits and reports of the log, summed into cells whose number does not grow with the visitors.

A visit adds one to the cell of its day and price, with the outcome 0. A report that changes the outcome moves that one
to another cell, at the age that the visit had then. The log stays the truth: a tally can be worked out afresh from it.
"""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core.checks import TIE, Array, Positions
from priceprobe.core.values import size_class
from priceprobe.live import times, told
from priceprobe.live.plan import Plan
from priceprobe.live.store import events, tallies, visitors
from priceprobe.live.store.tallies import Mark

#: ``block`` is the allocation that served a posted price, where a run of auctions starts, or a catalog's
#: control. ``bucket`` is where the outcome lies among the edges, or see `STATED`. ``price`` is a position, and so
#: is ``paid`` for a sale under a later offer, or else −1.
KEYS = ["day", "block", "price", "age", "bucket", "paid"]
#: Of 1, the outcome and its square; of the odds against the offer, their square, and them times the outcome; and of the
#: units sold. An outcome is the money that a sale brought.
SUMS = ["count", "total", "squares", "odds", "odds_squares", "weighted", "units"]
#: Unless the auction is second-price, the bucket is 0 for no sale and 1 for a sale that is worth its margin. One whose
#: value was told has this, plus its size class.
STATED = 2
#: A block has at least this many auctions, and at most this share of all that came after it.
_SMALLEST_BLOCK, _BLOCK_SHARE = 128, 0.25
#: Revenue above the top reserve is split once more, where the default model caps it.
_ABOVE_TOP = 2.0
#: Visits and reports from one upkeep of the tally to the next.
FEWEST_ROWS, MOST_ROWS = 100, 4000
#: Rows of the log that are read at a time.
_CHUNK = 200_000
#: A row whose time is within these seconds of the call was given none.
_UNTIMED = 60.0

#: A column for each of the `KEYS` and the `SUMS`.
Cells = dict[str, Any]


class _Offers(NamedTuple):
    """What the first offers of some visitors decide of their cells."""

    day: Positions
    block: Positions
    price: Positions
    odds: Array

    @classmethod
    def of(cls, visits: pd.DataFrame, plan: Plan) -> Self:
        if plan.catalog:
            block = _positions(visits, plan, "control")
        else:
            block = visits["visit" if plan.mechanism.sees_revenue else "allocation"].to_numpy(int)
        odds = 1 / visits["probability"].to_numpy(float) - 1
        return cls(visits["visit_day"].to_numpy(int), block, _positions(visits, plan), odds)


class _Outcomes(NamedTuple):
    """What their outcomes decide. Each is one value for all, or one each."""

    money: Any
    bucket: Any
    paid: Any
    units: Any


_NO_SALE = _Outcomes(0.0, 0, -1, 0.0)


@dataclass(frozen=True)
class Tally:
    """The log up to a ``mark``.

    Attributes:
        edges: The outcomes that separate the buckets. Each is also a bucket of its own.
        clock: The latest time in it, in days. See `times.clock`.
    """

    cells: pd.DataFrame
    edges: Array
    mark: Mark
    clock: float

    @classmethod
    def empty(cls, edges: Array) -> Self:
        columns = {name: np.zeros(0, int if name in KEYS else float) for name in KEYS + SUMS}
        return cls(pd.DataFrame(columns), edges, Mark(), 0.0)

    @classmethod
    def stored(cls, connection: sa.Connection, plan: Plan) -> "Tally":
        """The one in the database, unless a reserve has been added since."""
        body, edges = tallies.read(connection), _edges(connection, plan)
        if body is not None:
            with np.load(io.BytesIO(body), allow_pickle=False) as held:
                if np.array_equal(held["edges"], edges):
                    cells = pd.DataFrame({name: held[name] for name in KEYS + SUMS})
                    return cls(cells, edges, Mark(*held["mark"].tolist()), float(held["clock"]))
        return cls.empty(edges)

    def store(self, connection: sa.Connection) -> None:
        body, columns = io.BytesIO(), {name: self.cells[name].to_numpy() for name in KEYS + SUMS}
        np.savez(body, allow_pickle=False, edges=self.edges, mark=self.mark, clock=self.clock, **columns)
        tallies.write(connection, body.getvalue())

    def up_to(self, mark: Mark, connection: sa.Connection, plan: Plan) -> "Tally":
        """This tally, and the rows from its mark to a later one."""
        parts, clock = [], self.clock
        # Reports come first, so that the visit of each is there to be read.
        for after in range(self.mark.report, mark.report, _CHUNK):
            reports = visitors.reports_around(connection, after, min(after + _CHUNK, mark.report))
            parts += self._of_reports(reports, after, plan, events.created(connection))
            clock = max(clock, times.clock(reports["counts_from"], reports["day"], plan.zone).max(initial=0))
        for after in range(self.mark.visit, mark.visit, _CHUNK):
            visits = visitors.visits_between(connection, after, min(after + _CHUNK, mark.visit))
            parts.append(_cells(_Offers.of(visits, plan), 0, _NO_SALE))
            clock = max(clock, times.clock(visits["at"], visits["visit_day"], plan.zone).max(initial=0))
        if not parts:
            return self
        mark = Mark(*map(max, self.mark, mark))
        cells = {
            name: np.concatenate([self.cells[name].to_numpy(), *(each[name] for each in parts)]) for name in KEYS + SUMS
        }
        if plan.mechanism.sees_revenue:
            cells["block"] = _blocks(cells["block"], mark.visit)
        return Tally(_summed(cells), self.edges, mark, clock)

    def _of_reports(self, reports: pd.DataFrame, after: int, plan: Plan, created: float) -> list[Cells]:
        """What the reports ``after`` a ``seq`` add: all that their visitors were told, less what was tallied before."""
        parts, old = self._of_changes(told.changes(reports, plan.zone), plan, created), reports["seq"] <= after
        if old.any():
            parts += map(_undone, self._of_changes(told.changes(reports[old], plan.zone), plan, created))
        return parts

    def _of_changes(self, changes: pd.DataFrame, plan: Plan, created: float) -> list[Cells]:
        """Each change leaves the cell of the visitor's last outcome, and enters its own."""
        offers, outcomes = _Offers.of(changes, plan), self._outcomes(changes, plan)
        previous = _previous(changes["visit"].to_numpy())
        before = _Outcomes(*(np.append(each, none)[previous] for each, none in zip(outcomes, _NO_SALE, strict=True)))
        age = (changes["day"].to_numpy(int) - _watched_from(changes, plan.zone, created)).clip(min=0)
        return [_undone(_cells(offers, age, before)), _cells(offers, age, outcomes)]

    def _outcomes(self, changes: pd.DataFrame, plan: Plan) -> _Outcomes:
        value, worth, units = (changes[name].to_numpy(float) for name in ("value", "worth", "units"))
        sold, paid = value > 0, _positions(changes, plan, "paid")
        if plan.mechanism.sees_revenue:
            money, bucket = value, sum(np.searchsorted(self.edges * (1 + side * TIE), value) for side in (-1, 1))
        else:
            money, stated = money_of(changes, plan), ~(np.isnan(worth) & np.isnan(units))
            bucket = sold * np.where(stated, STATED + size_class(money, max(plan.prices[0], TIE)), 1)
        # Only first offers are made at random, so a sale under a later one is no outcome of the test.
        first = paid < 0
        return _Outcomes(money * first, bucket * first, np.where(sold, paid, -1), sold * np.nan_to_num(units, nan=1))


def _cells(offers: _Offers, age: Any, outcomes: _Outcomes) -> Cells:
    """One for each offer."""
    odds = offers.odds
    money, units = outcomes.money + 0 * odds, outcomes.units + 0 * odds
    keys = offers.day, offers.block, offers.price, age, outcomes.bucket, outcomes.paid
    sums = np.ones_like(odds), money, money**2, odds, odds**2, odds * money, units
    columns = [np.broadcast_to(np.asarray(each, int), odds.shape) for each in keys]
    return dict(zip(KEYS + SUMS, [*columns, *sums], strict=True))


def _undone(cells: Cells) -> Cells:
    return cells | {name: -cells[name] for name in SUMS}


def _summed(cells: Cells) -> pd.DataFrame:
    """Those with the same keys as one, in the order of the keys, and without any that hold nothing."""
    keys = np.stack([cells[name] for name in KEYS])
    order = np.lexsort(keys[::-1])
    keys, cell = keys[:, order], np.empty_like(order)
    begins = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(0))[: len(order)]
    cell[order] = begins.cumsum()
    sums = pd.DataFrame(np.stack([cells[name] for name in SUMS], 1)).groupby(cell).sum().to_numpy()
    kept = np.abs(sums).max(1) > TIE
    return pd.DataFrame(dict(zip(KEYS + SUMS, [*keys[:, begins][:, kept], *sums[kept].T], strict=True)))


def _previous(visit: Positions) -> Positions:
    """For each row, the nearest earlier one of the same visit, or −1."""
    order, found = visit.argsort(kind="stable"), np.full(len(visit), -1)
    same = visit[order[1:]] == visit[order[:-1]]
    found[order[1:][same]] = order[:-1][same]
    return found


def money_of(outcomes: pd.DataFrame, plan: Plan) -> Array:
    """What each sale at a ``price`` brought: its told ``worth``, or its ``units``, or one, times the margin."""
    margin = np.take(plan.margin, _positions(outcomes, plan))
    value, worth, units = (outcomes[name].to_numpy(float) for name in ("value", "worth", "units"))
    return np.where(value > 0, np.where(np.isnan(worth), np.nan_to_num(units, nan=1) * margin, worth), 0)


def _edges(connection: sa.Connection, plan: Plan) -> Array:
    """In an auction, the reserves of the test and of any model that it started from."""
    if not plan.mechanism.sees_revenue:
        return np.zeros(1)
    reserves = np.unique([0.0, *plan.prices, *events.latest(connection, "prior").get("prices", [])])
    return np.append(reserves, _ABOVE_TOP * reserves[-1])


def _positions(rows: pd.DataFrame, plan: Plan, column: str = "price") -> Positions:
    """Where the prices in a ``column`` stand in the plan, or −1 where there is none."""
    prices = rows[column].to_numpy(float, na_value=np.nan)
    if not plan.catalog:
        return pd.Index(plan.prices).get_indexer(prices)
    listed = pd.MultiIndex.from_arrays([plan.groups, plan.prices])
    return listed.get_indexer(
        pd.MultiIndex.from_arrays([rows["position"].to_numpy(int), np.nan_to_num(prices, nan=-1)])
    )


def _blocks(starts: Array, end: int) -> Array:
    """The start of the block that each auction, or smaller block, belongs to once there are ``end`` auctions.

    Blocks double in size as they age, so a recent change in the bids is placed finely, and their number hardly grows.
    """
    found, size = starts - starts % _SMALLEST_BLOCK, 2 * _SMALLEST_BLOCK
    while size <= _BLOCK_SHARE * end:
        wider = starts - starts % size
        found, size = np.where(size <= _BLOCK_SHARE * (end - wider - size), wider, found), 2 * size
    return found


def _watched_from(changes: pd.DataFrame, zone: ZoneInfo, created: float) -> Positions:
    """The day from which a report's age counts: that of the visit, unless it came with no time for a backdated one."""
    days = changes["visit_day"].to_numpy(int).copy()
    at, told_at, stored = (changes[name].to_numpy(float) for name in ("at", "stored_at", "visit_stored_at"))
    # Format 1 did not log when a row was stored, but none was before the test was ``created``.
    told_at, stored = np.where(np.isnan(told_at), at.clip(min=created), told_at), np.nan_to_num(stored, nan=created)
    untimed = np.abs(at - told_at) < _UNTIMED
    backdated = untimed & (stored - changes["visit_at"].to_numpy(float) > times.AHEAD)
    moments, inverse = np.unique(stored[backdated] // _UNTIMED, return_inverse=True)
    days[backdated] = np.array([times.day_of(each * _UNTIMED, zone) for each in moments], int)[inverse]
    return days

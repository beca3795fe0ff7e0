"""The visits and reports of the log, summed into cells whose number does not grow with the visitors.

A visit adds one to the cell of its day and price, with the outcome 0. A report that changes the outcome moves that one
to another cell, at the age that the visit had then. The log stays the truth: a tally can be worked out afresh from it.
"""

import io
from dataclasses import dataclass
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa
from numpy.typing import NDArray

from priceprobe.core.checks import TIE, Array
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
_NO_SALE = {"money": 0.0, "bucket": 0, "paid": -1, "units": 0.0}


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
        zone, parts, clock = plan.zone, [], self.clock
        # Reports come first, so that the visit of each is there to be read.
        for after in range(self.mark.report, mark.report, _CHUNK):
            reports = visitors.reports_around(connection, after, min(after + _CHUNK, mark.report))
            new, created = reports["seq"] > after, events.created(connection)
            # Format 1 did not log when a row was stored, but none was before the test began.
            stored = {"visit_stored_at": created, "stored_at": reports["at"].clip(lower=created)}
            reports = reports.astype(dict.fromkeys(stored, float)).fillna(stored)
            parts.append(self._of_changes(told.changes(reports, zone), plan, zone))
            if not new.all():
                undone = self._of_changes(told.changes(reports[~new], zone), plan, zone)
                parts.append(undone | {name: -undone[name] for name in SUMS})
            clock = max(clock, times.clock(reports["counts_from"], reports["day"], zone).max(initial=0))
        for after in range(self.mark.visit, mark.visit, _CHUNK):
            visits = visitors.visits_between(connection, after, min(after + _CHUNK, mark.visit))
            parts.append(self._rows(visits, plan, 0, _NO_SALE))
            clock = max(clock, times.clock(visits["at"], visits["visit_day"], zone).max(initial=0))
        if not parts:
            return self
        mark = Mark(*map(max, self.mark, mark))
        cells = {name: np.concatenate([self.cells[name], *(each[name] for each in parts)]) for name in KEYS + SUMS}
        if plan.mechanism.sees_revenue:
            cells["block"] = _blocks(cells["block"], mark.visit)
        summed = pd.DataFrame(cells).groupby(KEYS, as_index=False).sum()
        kept = (summed["count"] != 0) | (summed[SUMS].abs().max(axis=1) > TIE)
        return Tally(summed[kept].reset_index(drop=True), self.edges, mark, clock)

    def _of_changes(self, changes: pd.DataFrame, plan: Plan, zone: ZoneInfo) -> dict[str, Array]:
        """Each change leaves the cell of the visitor's last outcome, and enters its own."""
        state = self._states(changes, plan)
        before = state.groupby(changes["visit"].to_numpy()).shift().fillna(_NO_SALE)
        age = (changes["day"].to_numpy(int) - _watched_from(changes, zone)).clip(min=0)
        left, entered = (self._rows(changes, plan, age, each) for each in (before, state))
        return {name: np.concatenate([left[name] * (-1 if name in SUMS else 1), entered[name]]) for name in left}

    def _states(self, changes: pd.DataFrame, plan: Plan) -> pd.DataFrame:
        """Like `_NO_SALE`, for each change."""
        value, paid = changes["value"].to_numpy(float), _positions(changes, plan, "paid")
        if plan.mechanism.sees_revenue:
            money, bucket = value, sum(np.searchsorted(self.edges * (1 + side * TIE), value) for side in (-1, 1))
        else:
            money, stated = money_of(changes, plan), changes[["worth", "units"]].notna().any(axis=1).to_numpy()
            bucket = (value > 0) * np.where(stated, STATED + size_class(money, max(plan.prices[0], TIE)), 1)
        # Only first offers are made at random, so a sale under a later one is no outcome of the test.
        found = {"money": money * (paid < 0), "bucket": bucket * (paid < 0), "paid": np.where(value > 0, paid, -1)}
        return pd.DataFrame(found | {"units": (value > 0) * changes["units"].fillna(1).to_numpy()})

    def _rows(self, visits: pd.DataFrame, plan: Plan, age: object, state: Any) -> dict[str, Array]:
        odds = 1 / visits["probability"].to_numpy(float) - 1
        outcome, units = (np.asarray(state[name], float) + 0 * odds for name in ("money", "units"))
        block = visits["visit" if plan.mechanism.sees_revenue else "allocation"]
        block = _positions(visits, plan, "control") if plan.catalog else block
        keys = visits["visit_day"], block, _positions(visits, plan), age, state["bucket"], state["paid"]
        sums = np.ones_like(odds), outcome, outcome**2, odds, odds**2, odds * outcome, units
        columns = [np.broadcast_to(np.asarray(each, int), odds.shape) for each in keys]
        return dict(zip(KEYS + SUMS, [*columns, *sums], strict=True))


def money_of(outcomes: pd.DataFrame, plan: Plan) -> Array:
    """What each sale at a ``price`` brought: its told ``worth``, or its ``units``, or one, times the margin."""
    margin = np.take(plan.margin, _positions(outcomes, plan))
    return np.where(outcomes["value"] > 0, outcomes["worth"].fillna(outcomes["units"].fillna(1) * margin), 0)


def _edges(connection: sa.Connection, plan: Plan) -> Array:
    """In an auction, the reserves of the test and of any model that it started from."""
    if not plan.mechanism.sees_revenue:
        return np.zeros(1)
    reserves = np.unique([0.0, *plan.prices, *events.latest(connection, "prior").get("prices", [])])
    return np.append(reserves, _ABOVE_TOP * reserves[-1])


def _positions(rows: pd.DataFrame, plan: Plan, column: str = "price") -> NDArray[np.intp]:
    prices = rows[column].astype(float)
    if not plan.catalog:
        return pd.Index(plan.prices).get_indexer(prices)
    listed = pd.MultiIndex.from_arrays([plan.groups, plan.prices])
    return listed.get_indexer(pd.MultiIndex.from_arrays([rows["position"].astype(int), prices.fillna(-1)]))


def _blocks(starts: Array, end: int) -> Array:
    """The start of the block that each auction, or smaller block, belongs to once there are ``end`` auctions.

    Blocks double in size as they age, so a recent change in the bids is placed finely, and their number hardly grows.
    """
    found, size = starts - starts % _SMALLEST_BLOCK, 2 * _SMALLEST_BLOCK
    while size <= _BLOCK_SHARE * end:
        wider = starts - starts % size
        found, size = np.where(size <= _BLOCK_SHARE * (end - wider - size), wider, found), 2 * size
    return found


def _watched_from(changes: pd.DataFrame, zone: ZoneInfo) -> NDArray[np.intp]:
    """The day from which a report's age counts: that of the visit, unless it came with no time for a backdated one."""
    days, stored = changes["visit_day"].to_numpy(int).copy(), changes["visit_stored_at"].to_numpy(float)
    untimed = np.abs(changes["at"].to_numpy(float) - changes["stored_at"].to_numpy(float)) < _UNTIMED
    backdated = untimed & (stored - changes["visit_at"].to_numpy(float) > times.AHEAD)
    moments, inverse = np.unique(stored[backdated] // _UNTIMED, return_inverse=True)
    days[backdated] = np.array([times.day_of(each * _UNTIMED, zone) for each in moments], int)[inverse]
    return days

"""A catalog's log, read back as each day's counts at each row of its shelf."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.analysis.values.evidence import DISPERSION
from priceprobe.core.checks import TIE, Array, Mask, Positions
from priceprobe.core.groups import Groups
from priceprobe.live import daily
from priceprobe.live.catalog.recorded import Revision, revisions
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.plan import Plan
from priceprobe.live.store import events, tallies
from priceprobe.live.store.events import Event
from priceprobe.live.store.tallies import Mark
from priceprobe.live.tally import STATED, SUMS, Tally

#: The sums in `CatalogLog.cells`. ``squares`` is of each visitor's money, ``report_squares`` and ``reports`` are as in
#: `Values`, and the last three are as in a `Tally`.
_SUMS = [
    "visitors",
    "sales",
    "money",
    "units",
    "squares",
    "report_squares",
    "reports",
    "odds",
    "odds_squares",
    "weighted",
]


@dataclass(frozen=True)
class CatalogLog:
    """``records`` has those of each day, with the one that stands last."""

    plan: Plan
    shelf: Shelf
    groups: Groups
    tally: Tally
    records: dict[int, list[Event]]

    @classmethod
    def read(cls, connection: sa.Connection, mark: Mark | None = None) -> Self:
        # The shelf is read last, so that it lists every row that the rest refers to.
        mark, records = mark or tallies.latest(connection), events.every(connection, "record")
        plan = Plan.read(connection)
        stored, shelf = Tally.stored(connection, plan), Shelf.read(connection)
        tally = stored.up_to(mark, connection, shelf.flat(plan))
        return cls(plan, shelf, shelf.groups(), tally, daily.by_day(records, plan.zone))

    @cached_property
    def group(self) -> Positions:
        """That of each row."""
        return np.array(self.shelf.group)

    @cached_property
    def band(self) -> Positions:
        """That of each row."""
        return self.groups.by_row(self.groups.bands)

    @cached_property
    def margin(self) -> Array:
        return self.groups.by_row(self.groups.margin)

    @cached_property
    def size(self) -> Array:
        """Each row's unit of money in the banded product."""
        return self.groups.usual_margin[self.group]

    @cached_property
    def _control(self) -> Positions:
        """``(groups,)`` the row of each one's control, or −1."""
        position = self.shelf.limits(self.groups).control_position
        rows = self.groups.laid_out(np.arange(len(self.group)))
        return np.where(position >= 0, rows[np.arange(len(rows)), position], -1)

    @cached_property
    def recorded(self) -> dict[int, list[Revision]]:
        """Each recorded day's, with the one that stands last."""
        found = {day: revisions(each, self.group, self.margin) for day, each in self.records.items()}
        return {day: each for day, each in found.items() if each}

    @cached_property
    def _standing(self) -> dict[str, Any]:
        """The columns of the revisions that stand, at the rows that had visitors."""
        parts = []
        for last in (each[-1] for each in self.recorded.values()):
            rows = last.rows.index.to_numpy()
            chance = np.append(np.bincount(rows, last.rows["chance"], len(self.group)), 0)
            more = {
                "day": np.full(len(rows), last.day),
                "row": rows,
                "controlled": chance[self._control[self.group[rows]]] > 0,
            }
            seen = last.rows["visitors"].to_numpy() > 0
            parts.append({name: np.asarray(each)[seen] for name, each in (dict(last.rows) | more).items()})
        names = "day", "row", "controlled", "visitors", "sales", "money", "units", "told", "chance"
        return {
            name: np.concatenate([np.zeros(0, bool if name == "controlled" else int), *(each[name] for each in parts)])
            for name in names
        }

    @cached_property
    def _is_replaced(self) -> Mask:
        cells = self.tally.cells
        return np.isin(self._key(cells["day"], cells["price"]), self._key(self._standing["day"], self._standing["row"]))

    @cached_property
    def asked(self) -> pd.DataFrame:
        """The tally's cells, less those of the groups and days for which a record stands."""
        return self.tally.cells[~self._is_replaced]

    @property
    def replaced(self) -> dict[int, int]:
        """As `Log.replaced`."""
        return self.tally.cells[self._is_replaced].groupby("day")["count"].sum().round().astype(int).to_dict()

    def _key(self, day: Any, row: Any) -> Positions:
        return np.asarray(day) * len(self.groups) + self.group[np.asarray(row)]

    @cached_property
    def valued(self) -> bool:
        """Whether any sale's value or units were told."""
        return bool((self.asked["bucket"] >= STATED).any() or self._standing["told"].any())

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The counts as last known, by ``day`` and ``row``, and by whether the group's control had a chance to be
        served instead: ``controlled``. Those may have several cells, so that unlike values stay apart.
        """
        asked = self.asked.groupby(["day", "price", "block", "bucket"], as_index=False)[SUMS].sum().query("count > 0")
        control, sold = self._control[self.group[asked["price"]]], asked["count"] * (asked["bucket"] > 0)
        asked = asked.rename(columns={"price": "row", "count": "visitors", "total": "money"})
        asked = asked.assign(
            sales=sold,
            report_squares=asked["squares"],
            reports=sold,
            controlled=(control >= 0) & (asked["block"] == control),
        )

        own = self._standing
        visitors, sales, money, chance = (own[name] * 1.0 for name in ("visitors", "sales", "money", "chance"))
        # A visitor who should not have been at a price stands for no others.
        odds = np.divide(1, chance, out=np.ones_like(chance), where=chance > 0) - 1
        square = money**2 / sales.clip(min=1)
        hidden = self.valued * DISPERSION.prior * (1 - 1 / sales.clip(min=1))
        sums = {"squares": square * (1 + hidden), "report_squares": square, "reports": (sales > 0) * own["told"]}
        sums |= {"odds": odds * visitors, "odds_squares": odds**2 * visitors, "weighted": odds * money}
        names = ["day", "row", "controlled", *_SUMS]
        return pd.DataFrame({name: np.append(asked[name].to_numpy(), (own | sums)[name]) for name in names})

    def by_row(self, name: str) -> Array:
        return np.bincount(self.cells["row"], self.cells[name], len(self.group)).astype(float)

    def counts(self) -> pd.DataFrame:
        """As `Log.counts`."""
        later = self.asked.query("paid >= 0")
        left, came = (np.bincount(later[name], later["count"], len(self.group)) for name in ("price", "paid"))
        counts = {"visitors": self.by_row("visitors") - left + came, "sales": self.by_row("sales") + came}
        return pd.DataFrame(counts, self.shelf.index()).astype(int).reset_index()

    @cached_property
    def sold(self) -> Array:
        """``(groups,)`` units, on every day."""
        return np.bincount(self.group, self.by_row("units")).astype(float)

    def stock_on(self, days: Positions) -> Array:
        """``(days, groups)`` the units that each had had by then."""
        found = np.tile(np.nan_to_num(np.array(self.shelf.stock, float), nan=np.inf), (len(days), 1))
        for group, through, units in reversed(self.shelf.earlier_stock):
            found[days <= through, group] = np.inf if units is None else units
        return found

    @cached_property
    def _short(self) -> tuple[Positions, Positions]:
        """The `_key` of each day that a group ended with no stock, and of those on which it also sold nothing."""
        if all(each is None for each in self.shelf.stock) and not self.shelf.earlier_stock:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        days, place = np.unique(self.cells["day"], return_inverse=True)
        sold = np.zeros((len(days), len(self.groups)))
        np.add.at(sold, (place, self.group[self.cells["row"]]), self.cells["units"])
        ended = sold.cumsum(0) >= self.stock_on(days) * (1 - TIE)
        keys = days[:, None] * len(self.groups) + np.arange(len(self.groups))
        return keys[ended], keys[ended & (sold <= 0)]

    def had_stock(self, day: Any, row: Any, throughout: bool = False) -> Mask:
        """Whether the group had some on that day, or to the end of it."""
        return ~np.isin(self._key(day, row), self._short[0 if throughout else 1])

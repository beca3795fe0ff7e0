"""A catalog's log, read back as each day's counts at each row of its shelf.

What holds for the catalog as a whole, such as an outage or the lag of its sales, is judged as for one product. That
product is the `CatalogLog.banded` one, which has a price for each band of relative prices.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.analysis.values.evidence import DISPERSION
from priceprobe.core.checks import TIE, Array, Mask, Positions
from priceprobe.core.groups import Groups
from priceprobe.core.limits import Limits
from priceprobe.live import daily
from priceprobe.live.catalog.records import WORTH
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.log import Log
from priceprobe.live.plan import Plan
from priceprobe.live.store import events, tallies
from priceprobe.live.store.events import Event
from priceprobe.live.store.tallies import Mark
from priceprobe.live.tally import KEYS, STATED, SUMS, Tally

#: The columns of `CatalogLog.cells` besides ``day`` and ``row``. ``squares`` sums each visitor's money squared, and
#: ``report_squares`` and ``reports`` are as in `Values`. The last three are as in a `Tally`.
COLUMNS = [
    "visitors",
    "sales",
    "money",
    "squares",
    "report_squares",
    "reports",
    "units",
    "odds",
    "odds_squares",
    "weighted",
]
_RECORDED = "visitors", "sales", "value", "units", "shares", "told"
_MONEY = "total", "weighted"


@dataclass(frozen=True)
class CatalogLog:
    """``records`` has those of each day, with the one that stands last."""

    plan: Plan
    shelf: Shelf
    groups: Groups
    stored: Tally
    tally: Tally
    records: dict[int, list[Event]]

    @classmethod
    def read(cls, connection: sa.Connection, mark: Mark | None = None) -> Self:
        # The shelf is read last, so that it lists every row that the rest refers to.
        mark, records = mark or tallies.latest(connection), events.every(connection, "record")
        plan = Plan.read(connection)
        stored, shelf = Tally.stored(connection, plan), Shelf.read(connection)
        tally = stored.up_to(mark, connection, shelf.flat(plan))
        return cls(plan, shelf, shelf.groups(), stored, tally, daily.by_day(records, ZoneInfo(plan.timezone)))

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
    def _revisions(self) -> dict[int, list[tuple[Event, Positions, Array]]]:
        """Each day as it stood after the last record at each age: its rows with visitors, and their `_RECORDED`."""
        found: dict[int, list[tuple[Event, Positions, Array]]] = {}
        for day, records in self.records.items():
            state, stated = np.zeros((len(_RECORDED), len(self.group))), np.zeros(len(self.group), bool)
            for each, following in zip(records, [*records[1:], None], strict=True):
                rows, sales = np.array(each["rows"], int), np.array(each["sales"])
                # A revision that gives only a value keeps the units, less any sales that it takes back.
                per_sale = np.divide(state[3, rows], state[1, rows], out=np.ones(len(rows)), where=state[1, rows] > 0)
                units = np.array(each["units"]) if "units" in each else sales * per_sale
                shares = np.where(stated[rows] & ("stated" not in each), state[4, rows], each["shares"])
                money, told = each.get("value", units * self.margin[rows]), any(name in each for name in WORTH)
                state[:, rows] = each["visitors"], sales, money, units, shares, np.full(len(rows), told)
                stated[rows] |= "stated" in each
                if following is None or following["age"] > each["age"]:
                    kept = np.flatnonzero(np.bincount(self.group, state[0])[self.group])
                    found.setdefault(day, []).append((each | {"valued": state[5].any()}, kept, state[:, kept]))
        return {day: each for day, each in found.items() if len(each[-1][1])}

    @cached_property
    def _recorded(self) -> pd.DataFrame:
        parts = [(np.full(len(each[-1][1]), day), *each[-1][1:]) for day, each in self._revisions.items()]
        day, row = (np.concatenate([np.zeros(0, int), *(each[at] for each in parts)]) for at in (0, 1))
        state = np.hstack([np.zeros((len(_RECORDED), 0)), *(each[2] for each in parts)])
        (day, row), (visitors, sales, money, units, share, told) = (
            (each[state[0] > 0] for each in (day, row)),
            state[:, state[0] > 0],
        )
        # A visitor who should not have been at a price stands for no others.
        odds, square = np.divide(1, share, out=np.ones_like(share), where=share > 0) - 1, money**2 / sales.clip(min=1)
        hidden = self.valued * DISPERSION.prior * (1 - 1 / sales.clip(min=1))
        sums = (
            visitors,
            sales,
            money,
            square * (1 + hidden),
            square,
            (sales > 0) * told,
            units,
            odds * visitors,
            odds**2 * visitors,
            odds * money,
        )
        return pd.DataFrame({"day": day, "row": row} | dict(zip(COLUMNS, sums, strict=True)))

    @cached_property
    def _replaced(self) -> Mask:
        """The tally's cells of the groups and days for which a record stands."""
        cells, recorded = self.tally.cells, self._recorded
        return np.isin(self._key(cells["day"], cells["price"]), self._key(recorded["day"], recorded["row"]))

    def _key(self, day: Any, row: Any) -> Positions:
        return np.asarray(day) * len(self.groups) + self.group[np.asarray(row)]

    @cached_property
    def valued(self) -> bool:
        """Whether any sale's value or units were told."""
        return bool((self.tally.cells["bucket"] >= STATED).any()) or any(
            each[-1][0]["valued"] for each in self._revisions.values()
        )

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The counts as last known. A day and a row may have several cells, so that unlike values stay apart."""
        asked = self.tally.cells[~self._replaced]
        asked = asked.groupby(["day", "price", "bucket"], as_index=False)[SUMS].sum()
        sold = asked["count"] * (asked["bucket"] > 0)
        found = asked.rename(columns={"price": "row", "count": "visitors", "total": "money"})
        found = found.assign(sales=sold, report_squares=asked["squares"], reports=sold)[asked["count"] > 0]
        return pd.concat([found[["day", "row", *COLUMNS]], self._recorded], ignore_index=True)

    def by_row(self, name: str) -> Array:
        return np.bincount(self.cells["row"], self.cells[name], len(self.group)).astype(float)

    def counts(self) -> pd.DataFrame:
        """As `Log.counts`."""
        later = self.tally.cells[~self._replaced].query("paid >= 0")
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
    def _out_of_stock(self) -> Positions:
        """The `_key` of each day that a group ended with no stock, so that some of its visitors could not buy."""
        days, place = np.unique(self.cells["day"], return_inverse=True)
        sold = np.zeros((len(days), len(self.groups)))
        np.add.at(sold, (place, self.group[self.cells["row"]]), self.cells["units"])
        row, group = np.nonzero(sold.cumsum(0) >= self.stock_on(days) * (1 - TIE))
        return days[row] * len(self.groups) + group

    def in_stock(self, day: Any, row: Any) -> Mask:
        return ~np.isin(self._key(day, row), self._out_of_stock)

    @cached_property
    def banded(self) -> Log:
        """Its prices are percentages of the list price, and each group's money is in units of its usual margin."""
        cells = self.tally.cells
        asked = cells[self._replaced].groupby("day")["count"].sum().round().astype(int).to_dict()
        cells = cells[self.in_stock(cells["day"], cells["price"])]
        size = self.size[cells["price"]]
        cells = cells.assign(**{name: cells[name] / size for name in _MONEY}, squares=cells["squares"] / size**2)
        cells = (
            cells.assign(price=self.band[cells["price"]], paid=cells["paid"].clip(upper=0))
            .groupby(KEYS, as_index=False)
            .sum()
        )
        margin = np.bincount(self.band, self.margin / self.size) / np.bincount(self.band)
        prices = (100 * self.groups.band_prices).round(1)
        plan = replace(self.plan, prices=prices.tolist(), margin=margin.tolist(), limits=Limits(), stock=None)
        records = [self._in_bands(*each) for day in self._revisions.values() for each in day]
        found = Log.of(plan, replace(self.tally, cells=cells), records, sum(self.tally.mark) - sum(self.stored.mark))
        return replace(found, replaced=asked)

    def _in_bands(self, record: Event, rows: Positions, state: Array) -> Event:
        visitors, sales, money, _, share, _ = state * self.in_stock(np.full(len(rows), record["day"]), rows)
        due = share * np.bincount(self.group[rows], visitors)[self.group[rows]]
        sums = {"visitors": visitors, "sales": sales, "due": due} | (
            {"value": money / self.size[rows]} if record["valued"] else {}
        )
        found: Event = {
            name: np.bincount(self.band[rows], each, len(self.groups.band_prices)) for name, each in sums.items()
        }
        found["served"] = [{"weight": 1.0, "shares": found.pop("due") / max(due.sum(), 1e-300)}]
        return {name: record[name] for name in ("day", "as_of", "age")} | found

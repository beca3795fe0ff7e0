"""A catalog's sound days as evidence, with the allowance for lag that its bands of prices show."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, Positions
from priceprobe.core.stock import units_per_sale
from priceprobe.core.values import Values
from priceprobe.live.catalog.banded import banded
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.days import Days

#: A group's share of the traffic is that over this many of the latest days.
_RECENT = 14
#: Sales may come late differently by the values of a feature that has at most this many, if a value has these sales.
_MOST_VALUES, _LEAST_SALES = 30, 100


class CatalogDays:
    """The days of a `CatalogLog`.

    Attributes:
        whole: The days of the catalog as one product.
        served: The log's cells on sound days with stock. ``block`` is the day's place among the sound ones.
        cells: Those in which the stock lasted the day, and so show the demand.
    """

    def __init__(self, log: CatalogLog) -> None:
        self.log, self.plan, self.groups = log, log.plan, log.groups
        self.whole = whole = Days(banded(log))
        self.trouble, self.blind = whole.trouble, whole.blind
        cells = log.cells[log.cells["day"].isin(whole.dates) & log.had_stock(log.cells["day"], log.cells["row"])]
        row, (self._part, parts) = cells["row"].to_numpy(), _lagging_alike(log, whole)
        place = {
            "group": log.group[row],
            "price": log.groups.cells[row] % log.groups.prices.shape[1],
            "band": log.band[row],
        }
        self.served = cells.assign(block=whole.dates.searchsorted(cells["day"]), **place)
        self.cells = self.served[log.had_stock(cells["day"], row, throughout=True)]
        self._shown, self._weight = np.swapaxes(parts, 0, 1)

    def of_band(self, values: Array, cells: pd.DataFrame) -> Array:
        """``(days, bands)`` values, at each cell."""
        return values[cells["block"], cells["band"]]

    def shown(self, cells: pd.DataFrame) -> Array:
        """The share of its final sales that each cell shows."""
        return self._shown[self._part[cells["group"]], cells["block"], cells["band"]]

    def matured(self) -> pd.DataFrame:
        return self.cells[self.whole.matured[self.cells["block"]]]

    def weighed(self, cells: pd.DataFrame) -> tuple[Positions, Array, Array]:
        """The ``(3, cells)`` block, group and price, and the visitors and sales that a model can take as final."""
        weight = self._weight[self._part[cells["group"]], cells["block"], cells["band"]]
        keys = cells[["block", "group", "price"]].to_numpy().T
        return keys, cells["visitors"].to_numpy() * self.shown(cells) * weight, cells["sales"].to_numpy() * weight

    def developed(self, cells: pd.DataFrame) -> tuple[Array, Array]:
        """The factor and the shift that take each cell's values to what they will end up as."""
        development = self.whole.development
        factor = 1 / self.of_band(development.share, cells)
        return factor, development.shift * self.log.size[cells["row"]] * (factor - 1)

    def values(self, cells: pd.DataFrame) -> Values | None:
        """With each group as a run, if any were told."""
        if not self.log.valued:
            return None
        cells = cells[cells["reports"] > 0]
        keys, sums = cells[["group", "block", "price"]], cells[["sales", "money", "report_squares", "reports"]]
        return Values(keys.to_numpy().T, sums.to_numpy(float).T).mapped(*self.developed(cells))

    def summed(self, name: str, cells: Any = None) -> Array:
        """``(groups, prices)``"""
        cells = self.cells if cells is None else cells
        return self.groups.laid_out(np.bincount(cells["row"], cells[name], len(self.log.group)).astype(float))

    @cached_property
    def traffic(self) -> Array:
        """``(groups,)`` the share of the visitors that each is expected to get. A new one gets the median group's."""
        cells = self.cells[self.cells["block"] >= len(self.whole.dates) - _RECENT]
        days = len(self.whole.dates) - self._first_block
        daily = self.summed("visitors", cells).sum(1) / days.clip(1, _RECENT)
        daily = np.where(daily > 0, daily, np.median(daily[daily > 0]) if daily.any() else 1)
        return daily / daily[~np.array(self.log.shelf.closed)].sum()

    @property
    def _first_block(self) -> Positions:
        first = np.full(len(self.groups), len(self.whole.dates))
        np.minimum.at(first, self.cells["group"].to_numpy(), self.cells["block"].to_numpy())
        return first

    @property
    def seen(self) -> int:
        """As `Days.seen`, with the visitors who found no stock."""
        cells = self.log.cells
        return self.whole.seen + int(cells["visitors"][~self.log.had_stock(cells["day"], cells["row"])].sum())

    @cached_property
    def left(self) -> Array:
        """``(groups,)`` units, which are infinite where there is no limit."""
        return np.nan_to_num(np.array(self.log.shelf.stock, float), nan=np.inf) - self.log.sold

    def per_sale(self) -> Array:
        """``(groups, prices)`` units."""
        units, sales, found = self.summed("units"), self.summed("sales"), np.ones_like(self.groups.prices)
        for group in np.flatnonzero(np.isfinite(self.left)):
            found[group] = units_per_sale(units[group], sales[group])
        return found


def _lagging_alike(log: CatalogLog, whole: Days) -> tuple[Positions, Array]:
    """Each group's part of the catalog, and ``(parts, 2, days, bands)`` what each shows of its sales, and its weight.

    The parts are the values of the feature along which those shares differ most.
    """
    usual = _allowance(whole)
    found, largest = (np.zeros(len(log.groups), np.intp), usual[None]), 0.0
    if all((each.counts[:, 1] == each.counts[-1, 1]).all() for each in whole.sound):
        return found
    sales = np.bincount(log.group, log.by_row("sales"))
    for codes in (each for each in log.groups.layers.values() if each.max() < _MOST_VALUES):
        sold = np.bincount(codes, sales)
        parts = np.repeat(usual[None], len(sold), 0)
        for value in np.flatnonzero(sold >= _LEAST_SALES):
            own = banded(log, codes == value)
            plan = replace(
                own.plan, matures=whole.window, excluded=list(whole.set_aside), restored=whole.dates.tolist()
            )
            days = Days(replace(own, plan=plan, clock=whole.log.clock))
            parts[value][:, whole.dates.searchsorted(days.dates)] = _allowance(days)
        if (difference := sold @ np.square(parts[:, 0] - usual[0]).sum((1, 2)) / len(sold)) > largest:
            found, largest = (codes, parts), difference
    return found


def _allowance(days: Days) -> Array:
    return np.stack([days.reported.share[:, 0], days.reported.weight(days.counts[:, 1, None])[:, 0]])

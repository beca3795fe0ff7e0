"""What a catalog's test has earned over serving each group's control. It rests on the random split, and on no model.

Most groups have too few control visitors for a day's own average, and an average over days would be biased by the
policy's choices. Summed over thousands of groups, a small bias would outweigh the noise. So each control visitor
stands for others by the odds against their offer, around a baseline from earlier days, which is unbiased.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from priceprobe.analysis.earned import MIXING_SALES, Earned, Takings, half_width, with_stock
from priceprobe.analysis.lag import Reported
from priceprobe.core.checks import Array
from priceprobe.core.stock import UNLIMITED, Stock
from priceprobe.live.accounts import with_earned
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.days import SOLD_OUT
from priceprobe.live.times import day_index

#: A day counts once it shows this share of its sales.
_SHOWN = 0.2
#: A baseline leans on the group's other prices by this many visitors.
_PRIOR_VISITORS = 20
#: With this many visitors, the bias from taking a day as its own baseline is negligible.
_BUSY = 200


class CatalogAccounts:
    def __init__(self, days: CatalogDays) -> None:
        self._days, self._control = days, days.log.shelf.limits(days.groups).control_position

    @cached_property
    def _by_day(self) -> tuple[Array, Array] | None:
        """The gain up to each sound day, and half its interval. It needs visitors at the controls."""
        days, whole = self._days, self._days.whole
        cells = days.served[days.served["controlled"]]
        least = pd.Series(days.shown(cells), cells.index).groupby([cells["block"], cells["group"]]).transform("min")
        cells = cells[least >= _SHOWN]
        is_control = (cells["price"] == self._control[cells["group"]]).to_numpy()
        if not is_control.any():
            return None
        shape = len(whole.dates), len(days.groups), 2
        place = np.ravel_multi_index((cells["block"], cells["group"], is_control), shape)

        def summed(values: pd.Series) -> Array:
            """``(2, days, groups)`` at the other prices and at the control."""
            return np.moveaxis(np.bincount(place, values, np.prod(shape)).astype(float).reshape(shape), -1, 0)

        (factor, shift), due = days.developed(cells), 1 / days.shown(cells)
        final = (cells["money"] * factor + cells["sales"] * shift) * due
        weighted = cells["weighted"] + (final - cells["money"]) * cells["odds"] / cells["visitors"]
        visitors, money = summed(cells["visitors"]), summed(final)
        squares = summed(cells["squares"] * (factor * due) ** 2)
        seen, took = (each.cumsum(1) - each for each in (visitors, money))
        baseline = (took[1] + _PRIOR_VISITORS * took.sum(0) / (seen.sum(0) + _PRIOR_VISITORS)) / (
            seen[1] + _PRIOR_VISITORS
        )
        first, one_price = ~seen.any(0), days.log.shelf.one_price
        # A group's first day has no earlier one. A busy day can stand in for it, unless it had only one price.
        baseline = np.where(first & (visitors.sum(0) >= _BUSY), money.sum(0) / visitors.sum(0).clip(min=1), baseline)
        gain = money[0] - summed(weighted)[1] + baseline * (summed(cells["odds"])[1] - visitors[0])
        gain = gain * ~(first & one_price)
        scatter = (squares - 2 * baseline * money + baseline**2 * visitors).clip(min=0)
        leverage = summed(cells["odds_squares"])[1] / visitors[1].clip(min=1)
        # With one price a day, it is days that are drawn, and not visitors.
        variance = gain**2 if one_price else scatter[0] + leverage * scatter[1]
        gain, variance = gain.cumsum(0), variance.cumsum(0)
        sale = squares.sum() / max(cells["sales"].sum(), 1) or float(np.square(days.groups.usual_margin).mean())
        mixing = MIXING_SALES * sale * max(np.average(leverage, weights=visitors[1]), 1)
        if np.isfinite(days.left).any():
            units = summed(cells["units"] * due)
            takings = Takings.at_fixed_shares(*(np.moveaxis(each, 0, -1) for each in (visitors, money, squares)))
            gain, variance = self._with_stock(gain, variance, mixing, takings, units)

        doubt = np.sqrt(whole.reported.variance[:, 0] + whole.development.variance)
        signed = np.zeros_like(doubt)
        np.add.at(signed, (cells["block"], cells["band"]), np.where(is_control, -weighted, final))
        lag = np.square((np.abs(signed) * doubt).cumsum(0)).sum(1)
        return gain.sum(1), half_width(variance.sum(1) + lag, mixing) * (visitors[0].sum(1).cumsum() > 0)

    def _with_stock(
        self, gain: Array, variance: Array, mixing: float, takings: Takings, units: Array
    ) -> tuple[Array, Array]:
        days, own = self._days, np.isfinite(self._days.left)
        had = np.vstack([days.log.stock_on(days.whole.dates), days.left + days.log.sold])[:, own]
        coming = takings.visitors.sum((0, 2)) + max((days.plan.horizon or 0) - days.seen, 0) * days.traffic
        takings = Takings(*(each[:, own] for each in vars(takings).values()))
        sd, whole = np.sqrt(variance[:, own] + mixing / len(own)), np.ones_like(takings.visitors)
        stock = Stock(np.nan_to_num(had, posinf=UNLIMITED), coming[own])
        gain[:, own], sd = with_stock(
            (gain[:, own], sd), takings, np.moveaxis(units, 0, -1)[:, own], Reported(whole, 0 * whole), 1, stock
        )
        variance[:, own] = sd**2
        return gain, variance

    def earned(self) -> Earned | None:
        return self._by_day and Earned.around("each group's control", *(each[-1] for each in self._by_day))

    def lost(self) -> float:
        return 0.0 if self._by_day is None else -float(self._by_day[0][-1])

    def daily(self) -> pd.DataFrame:
        """As `Report.daily`."""
        whole, totals = self._days.whole, self._days.log.cells.groupby("day")[["visitors", "sales", "money"]].sum()
        state = whole.states()
        table = totals[["visitors", "sales"]].round().astype(int).assign(profit=totals["money"] / totals["visitors"])
        table["state"] = [state.get(day, SOLD_OUT) for day in table.index]
        return with_earned(table, self._by_day, whole.dates).set_axis(day_index(table.index)).reset_index()

    def shares(self) -> pd.DataFrame:
        """The share of each day's visitors in each band of prices, which are percentages of the list price."""
        log = self._days.log
        visitors = log.cells.groupby(["day", log.band[log.cells["row"]]])["visitors"].sum().unstack(fill_value=0)
        visitors = visitors.reindex(columns=range(len(log.groups.band_prices)), fill_value=0)
        bands = pd.Index((100 * log.groups.band_prices).round(), name="% of list")
        return pd.DataFrame(visitors.div(visitors.sum(axis=1), axis=0).to_numpy(), day_index(visitors.index), bands)

"""A test's money, day by day: what its visitors brought, what that earned over the control, and what it has lost."""

from functools import cached_property

import numpy as np
import pandas as pd

from priceprobe.analysis.earned import Earned, Takings, earned_by_block, with_stock
from priceprobe.analysis.lag import Reported
from priceprobe.analysis.values.evidence import weigh
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.stock import Stock
from priceprobe.live.days import EXCLUDED, SOLD_OUT, Days
from priceprobe.live.stock import stock_on
from priceprobe.live.times import day_index

#: Sums of odds keep a trace of rounding from the outcomes that moved between cells.
_TRACE = 1e-9


class Accounts:
    """Arrays are laid out as in `Days`.

    Attributes:
        revenue: What the sound days' auctions paid.
        takings: What their visitors have brought.
        control: Its position, if there is one.
    """

    def __init__(self, days: Days) -> None:
        self._days, self.control = days, days.plan.limits.control_position(days.prices)
        self._dates = np.array([each.day for each in days.every], int)
        self._counts = np.array([each.counts[-1] for each in days.every]).reshape(-1, 2, len(days.prices))
        self._sound = np.isin(self._dates, days.dates)
        cells, (visitors, sales) = days.log.cells, self._counts.swapaxes(0, 1)
        place = self._dates.searchsorted(cells["day"]) * len(days.prices) + days.order.argsort()[cells["price"]]

        def summed(values: pd.Series) -> Array:
            return np.bincount(place, values, visitors.size).reshape(visitors.shape).astype(float)

        revenue, odds, weighted = summed(cells["total"]), summed(cells["odds"]), summed(cells["weighted"])
        if days.plan.mechanism.sees_revenue:
            money, squares = revenue, summed(cells["squares"])
        else:
            told = np.array([each.money[-1] for each in days.every]).reshape(sales.shape)
            money, squares = np.where(np.isnan(told), sales * days.margin, told), sales * days.margin**2
        so_far, outsized = money.copy(), np.zeros(sales.shape, bool)
        self._guessed = np.zeros_like(days.development.variance)
        if days.valued:
            money[self._sound], squares[self._sound], outsized[self._sound], self._guessed = _final_values(days)
        # At reserve 0 nothing goes unsold in a second-price auction.
        unsold = days.plan.unsold * ((days.prices > 0) | (not days.plan.mechanism.sees_revenue))
        weighted += unsold * summed(cells["odds"] * (cells["bucket"] == 0)) + (money - so_far) * odds / visitors.clip(1)
        self._money, money = (each + unsold * (visitors - sales) for each in (so_far, money))
        squares = squares + unsold**2 * (visitors - sales)
        asked, weighed = np.isin(self._dates, cells["day"])[:, None] & ~outsized, odds > _TRACE
        mean = np.where(asked, weighed * weighted / odds.clip(min=_TRACE), money / visitors.clip(min=1))
        effective = np.where(asked, weighed * odds**2 / summed(cells["odds_squares"]).clip(min=_TRACE**2), visitors)
        self.revenue = revenue[self._sound]
        self.takings = Takings(*(each[self._sound, None] for each in (visitors, money, squares, mean, effective)))

    @cached_property
    def _by_day(self) -> tuple[Array, Array] | None:
        """The gain up to each sound day, and half its interval. It needs visitors at the control."""
        if self.control is None or not len(self._days.dates):
            return None
        days = self._days
        doubt = days.development.variance + self._guessed
        reported = Reported(days.reported.share, days.reported.variance + doubt[:, None])
        found = earned_by_block(self.takings, reported, self.control, days.margin)
        if days.stock is not None:
            units = np.array([each.units for each in days.sound])[:, None]
            # Units that went on days set aside were not there for the others.
            totals = np.array([stock_on(days.plan, day) for day in days.dates.tolist()] + [days.plan.stock], float)
            totals += days.stock.units + units.sum() - totals[-1]
            whole = Stock(
                np.nan_to_num(totals, nan=np.inf)[:, None], days.stock.customers + self.takings.visitors.sum()
            )
            found = with_stock(found, self.takings, units, reported, self.control, whole)
        gain, half = (each[:, 0] for each in found)
        return None if np.isnan(gain[-1]) else (gain, half)

    def earned(self) -> Earned | None:
        if self.control is None or (self._by_day is None and len(self._days.dates)):
            return None
        gain, half = (each[-1] for each in self._by_day or ([0], [0]))
        return Earned.around(float(self._days.prices[self.control]), gain, half)

    def _profit_per_visitor(self) -> Array:
        """``(prices,)`` plain averages, allowing for what is still to come."""
        exposure = (self.takings.visitors * self._days.reported.share).sum((0, 1))
        return self.takings.money.sum((0, 1)) / exposure.clip(min=1)

    def lost(self) -> float:
        """Against the control. It is negative if the test has gained.

        Visitors lose money on a broken day too. They are charged at their prices' usual loss, up to the usual traffic.
        """
        if self.control is None or self._by_day is None:
            return 0.0
        broken = [day for day, reason in self._days.set_aside.items() if reason not in (EXCLUDED, SOLD_OUT)]
        unseen, profit = self._counts[np.isin(self._dates, broken), 0], self._profit_per_visitor()
        real = (self._days.counts[:, 0].sum(1).max() / unseen.sum(1)).clip(max=1)
        return float(max(real @ unseen @ (profit[self.control] - profit), 0) - self._by_day[0][-1])

    def daily(self) -> pd.DataFrame:
        """`Report.daily`."""
        visitors, sales = self._counts.sum(2).T.astype(int)
        columns = {"day": day_index(self._dates), "visitors": visitors, "sales": sales}
        columns |= {"profit": self._money.sum(1) / visitors}
        table = pd.DataFrame(columns | {"state": list(map(self._days.states().get, self._dates.tolist()))})
        return with_earned(table, self._by_day, np.flatnonzero(self._sound))

    def shares(self) -> pd.DataFrame:
        """`Report.shares`."""
        visitors, prices = self._counts[:, 0], pd.Index(self._days.prices, name="price")
        return pd.DataFrame(visitors / visitors.sum(1, keepdims=True), day_index(self._dates), prices)


def with_earned(daily: pd.DataFrame, by_day: tuple[Array, Array] | None, rows: Positions) -> pd.DataFrame:
    """The table of days with the gain so far and its interval, if they are known, in the ``rows`` of the sound ones."""
    if by_day is None:
        return daily
    gain, half = (pd.Series(each, rows) for each in by_day)
    return daily.assign(earned=gain, low=gain - half, high=gain + half)


def _final_values(days: Days) -> tuple[Array, Array, Mask, Array]:
    """By sound day: the sum of their final values and of those squared, where a huge order was left out, and doubt.

    A huge order, and a sale whose value was not told, count as an average one at their price. The doubt is the
    variance that this adds to the log of the sum.
    """
    values = days.values()
    own = weigh(values, 1, days.prices, days.margin)
    # A loss at a price under test has been borne, and the budget is there for just that.
    at_control = values.keys[2] == days.plan.limits.control_position(days.prices)
    outsized = own.outsized & ((values.sums[1] > 0) | at_control)
    sales, size = own.sales[0], np.abs(days.margin)
    # A price's mean leans by one sale on its margin, scaled by what the sales at all prices made of theirs.
    multiple = (sales @ np.abs(own.mean[0]) + size.mean()) / max(sales @ size + size.mean(), 1e-300)
    mean = (sales * own.mean[0] + multiple * days.margin) / (sales + 1)
    variance, by_day = own.variance(mean)[0], values.placed(run=values.keys[1])
    told, total, squares, reports = by_day.where(~outsized).by_price(len(days.dates), len(mean))
    untold = days.counts[:, 1] - told
    squares += (told - reports) * variance + untold * (mean**2 + variance)
    doubt = (untold / days.counts[:, 1].clip(min=1)) ** 2 * own.dispersion[0] / (sales + 1)
    return total + untold * mean, squares, by_day.where(outsized).by_price(*told.shape)[0] > 0, doubt

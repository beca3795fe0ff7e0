"""What a test's sales were worth, with the renewals and partial refunds that young days have yet to show.

The mean value of a day's sales develops with its age much as their count does, so `Ageing` learns both.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from priceprobe.analysis.values.huge import huge
from priceprobe.core.checks import TIE, Array, Positions
from priceprobe.core.values import Values
from priceprobe.live.ageing import Ageing
from priceprobe.live.log import Day
from priceprobe.live.plan import Plan

#: Growth is learned as a ratio. So values are shifted until this quantile of them is this share of the usual one.
_LOW, _LEAST = 0.05, 0.25
#: Young sales understate the spread of final values, and their growth is learned from the very sales that they are
#: averaged with. Its error is widened by this for both.
_UNDERSTATED = 1.5
#: Churn and basket size differ between prices this many times more than the lag of a sale does.
_PRICE_SD_SCALE = 3.0


@dataclass(frozen=True)
class Development:
    """How the values of some days will end up: ``(days, prices)`` at ``(value + shift) / share − shift``.

    Attributes:
        variance: That of the log of each ``share``.
        window: The age at which values stop changing, if that is later than the plan's.
    """

    share: Array
    variance: Array
    shift: float
    window: int

    @classmethod
    def of(cls, days: list[Day], clock: float, plan: Plan, margin: Array) -> Self:
        share, variance = np.ones((len(days), len(margin))), np.zeros((len(days), len(margin)))
        rows = [row for row, day in enumerate(days) if day.values is not None]
        means = [_mean_by_age(days[row]) for row in rows]
        if all((mean == mean[-1]).all() for _, mean in means):
            return cls(share, variance, 0.0, plan.window)
        sales = np.array([days[row].counts[-1, 1] for row in rows])
        sales = _without_huge(sales, np.array([np.abs(mean).max(0) for _, mean in means]), margin)
        if not sales.any():
            return cls(share, variance, 0.0, plan.window)
        first, last = (np.array([mean[at] for _, mean in means]) for at in (0, -1))
        usual = np.abs([first, last])[:, sales > 0].mean(1).max() or 1.0
        shift = max(_LEAST * usual - np.quantile(np.minimum(first, last)[sales > 0], _LOW), 0)
        unit = ((sales * (first + shift)).sum(0) / sales.sum(0).clip(min=1)).clip(min=_LEAST * usual)
        # In place of visitors and sales: sales, and their value in units of a new sale's at that price.
        alike = []
        for row, sold, (ages, mean) in zip(rows, sales, means, strict=True):
            value = sold * (mean + shift).clip(min=0) / unit
            alike.append(replace(days[row], ages=ages, counts=np.stack([sold + 0 * value, value], 1)))
        ageing = Ageing.of(alike, clock, plan, _PRICE_SD_SCALE)
        # What has come today is an unknown part of today's growth, so the final value rests on yesterday's.
        now, settled = ageing.counts[:, 1], ageing.settled[:, 1]
        today = np.divide(now, settled, out=np.ones_like(now), where=(now > 0) & (settled > 0))
        share[rows], variance[rows] = ageing.evident.share[:, 0] * today, ageing.evident.variance[:, 0]
        return cls(share, variance, float(shift), ageing.window)

    def final(self, days: list[Day], rows: Positions) -> Values:
        """The values of the ``days`` at these positions as they will end up, with each day's position as its block."""
        parts = [(row, days[row].values) for row in rows]
        values = Values.joined(own.placed(block=row) for row, own in parts if own is not None)
        share, sd = (each[values.keys[1], values.keys[2]] for each in (self.share, np.sqrt(self.variance)))
        values = values.mapped(1 / share, self.shift / share - self.shift)
        size = np.abs(values.sums[1] + self.shift * values.sums[0])
        doubt = np.bincount(values.keys[2], _UNDERSTATED * size * sd, self.share.shape[1]).astype(float)
        return replace(values, error=np.diag(doubt)[:, doubt > 0]) if doubt.any() else values


def _mean_by_age(day: Day) -> tuple[Positions, Array]:
    """The ages with a value, and ``(ages, prices)`` the mean one. Before a price's first sale it is that sale's."""
    known = ~np.isnan(day.money).any(1)
    sales, mean = day.counts[known, 1], day.money[known] / day.counts[known, 1].clip(min=1)
    for age in reversed(range(len(mean) - 1)):
        mean[age] = np.where(sales[age] > 0, mean[age], mean[age + 1])
    # Sums of money keep a trace of rounding from the values that moved between cells.
    return day.ages[known], np.where(np.isclose(mean, mean[-1], rtol=TIE, atol=0), mean[-1], mean)


def _without_huge(sales: Array, largest: Array, margin: Array) -> Array:
    """``(days, prices)`` sales, but none where a huge order, or one that was since corrected, would set the growth."""
    day, price = np.indices(sales.shape)
    peaks = Values.of(price, largest * sales, sales, block=day)
    kept = sales.copy()
    kept[tuple(peaks.keys[1:, huge(peaks, 1, margin)[0]])] = 0
    return kept

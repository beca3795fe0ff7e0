"""A test's days as evidence: which of them are sound, and what they show."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from priceprobe.analysis import broken, hours
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.stock import Stock, units_per_sale
from priceprobe.core.values import Values
from priceprobe.live import stock, times
from priceprobe.live.ageing import Ageing, without_repairs
from priceprobe.live.development import Development
from priceprobe.live.log import Day, Log, is_running
from priceprobe.live.tally import KEYS

EXCLUDED, SOLD_OUT = "you excluded them", "the stock was sold out"
#: A shop may report a day's sales in one batch, up to this share of the next day later.
_GRACE = 0.5
#: A running day that shows under this share of its due has not been reported yet.
_UNREPORTED = 0.5
#: Today's traffic is the average over this many days.
_RECENT = 7


class Days:
    """Arrays have a row per sound day, and a column per price in ascending order.

    Attributes:
        every: All the days, sound or not.
        valued: Whether any sale's value or units were told. Young days' values have a ``development`` to come.
        dates: The ``sound`` days, and ``counts`` their ``(days, 2, prices)`` visitors and sales as last known.
        window: The age in days at which one has ``matured``. Until then it shows only a share, as ``reported``.
        set_aside: The reason for each of the others.
        ran_out: The days on which the stock did.
        trouble: The broken days with which the log ends, if it does.
    """

    def __init__(self, log: Log) -> None:
        self.log, self.plan = log, log.plan
        self.order = np.argsort(log.plan.prices)
        self.prices, self.margin = np.take(log.plan.prices, self.order), np.take(log.plan.margin, self.order)
        self.every = [each.reordered(self.order) for each in log.days]
        empty, self.ran_out = stock.days_without(log)
        found = dict.fromkeys({*empty} - {*log.plan.restored}, SOLD_OUT) | dict.fromkeys(log.plan.excluded, EXCLUDED)
        kept = [each for each in self.every if each.day not in found]
        ageing = self._ageing(kept)
        if faulty := self._broken(kept, ageing):
            kept, found = [each for each in kept if each.day not in faulty], found | faulty
            ageing = self._ageing(kept)
        self.sound, self.valued = kept, any(each.values is not None for each in kept)
        self.development = Development.of(kept, log.clock, replace(self.plan, matures=ageing.window), self.margin)
        if self.development.window > ageing.window:
            ageing = Ageing.of(without_repairs(kept), log.clock, replace(self.plan, matures=self.development.window))
        self.dates, self.counts = np.array([each.day for each in kept], int), ageing.counts
        self.window, self.matured, self.reported = ageing.window, ageing.matured, ageing.reported
        self.set_aside = {each.day: found[each.day] for each in log.days if each.day in found}
        self._ageing_of_sound = ageing
        self.trouble = [day for day in faulty if day > self.dates.max(initial=0)]
        asked = self.trouble and self.trouble[0] not in [each["day"] for each in log.records]
        if asked and not times.is_bare(log.clock) and self.trouble[0] >= int(log.clock - _GRACE):
            self.trouble = []

    def states(self) -> dict[int, str]:
        """By day: whether it has matured, or why it is set aside."""
        sound = zip(self.dates.tolist(), np.where(self.matured, "matured", "young").tolist(), strict=True)
        return dict(sound) | self.set_aside

    @property
    def blind(self) -> bool:
        """Whether the trouble has lasted a week."""
        return bool(self.trouble) and self.trouble[-1] - self.trouble[0] + 1 >= broken.WEEK

    @property
    def running(self) -> bool:
        """Whether the log's last day is still under way."""
        return is_running(self.log.clock % 1)

    @cached_property
    def weighed(self) -> Array:
        """`counts` that any model can take as final."""
        ageing = self._ageing_of_sound
        (visitors, sales), (level, weight) = ageing.settled.swapaxes(0, 1), self._evened_out(ageing.settled_ages)
        shown = visitors * level * weight * self._in_stock()[:, None]
        return ageing.evident.weigh_whole(shown[:, None], (sales * weight)[:, None])[:, :, 0]

    def _in_stock(self) -> Array:
        """The share of each day's visitors who found stock. If it ran out, that is as many as usually buy so much."""
        (visitors, sales), short = self.counts.swapaxes(0, 1), np.isin(self.dates, self.ran_out)
        exposure = visitors * self.reported.share[:, 0]
        tried = exposure[~short].sum(0)
        due = exposure @ (sales[~short].sum(0) / tried.clip(min=1e-300))
        return np.where(short & (due > 0), sales.sum(1) / due.clip(min=1e-300), 1).clip(max=1)

    def values(self, rows: Any = slice(None)) -> Values:
        """Those of some sound days as they will end up, with each day's row as its block."""
        return self.development.final(self.sound, np.arange(len(self.sound))[rows])

    @property
    def seen(self) -> int:
        """The visitors so far, on any day but those with bots."""
        return int(sum(each.counts[-1, 0].sum() for each in self.every if self.set_aside.get(each.day) != broken.BOTS))

    def daily_visitors(self) -> float:
        """Visitors a day over the last week of sound days, leaving out one that is still running."""
        whole = self.dates <= max(self.log.clock - self.running, self.dates[0])
        dates, visitors = self.dates[whole][-_RECENT:], self.counts[whole, 0][-_RECENT:]
        return float(visitors.sum() / sum(day not in self.set_aside for day in range(dates[0], dates[-1] + 1)))

    def so_far(self, totals: Array) -> Array:
        """``(window + 1, ...)`` the sound days' ``totals`` up to each of the last days. The first have matured."""
        through = int(self.log.clock) - self.running + np.arange(-self.window, 1)
        found = (self.dates <= through[:, None]) @ totals
        found[-1] = totals.sum(0)
        return found

    @cached_property
    def stock(self) -> Stock | None:
        """What is left, for the visitors still to come."""
        if self.plan.stock is None or self.plan.horizon is None:
            return None
        units = sum((each.units for each in self.sound), np.zeros(len(self.prices)))
        per_sale = units_per_sale(units, self.counts[:, 1].sum(0))
        return Stock(self.plan.stock - stock.units_sold(self.log), self.plan.horizon - self.seen, per_sale)

    @property
    def told(self) -> Mask:
        """The days whose outcomes have mostly come, for a model that cannot weigh them."""
        return self._ageing_of_sound.evident.share.mean((1, 2)) > _UNREPORTED

    def _evened_out(self, ages: Positions) -> Array:
        """`hours.evened_out` for the days on which `ask` served several allocations, and ones for the others."""
        found, cells = np.ones((2, *self.counts[:, 0].shape)), self.log.cells
        day, block, price, age, bucket, count = (cells[name].to_numpy() for name in (*KEYS[:-1], "count"))
        split = np.intersect1d(day[1:][(day[1:] == day[:-1]) & (block[1:] != block[:-1])], self.dates)
        if not split.size:
            return found
        kept = np.isin(day, split)
        kept[kept] = age[kept] <= ages[self.dates.searchsorted(day[kept])]
        day, block, price, bucket, count = (each[kept] for each in (day, block, price, bucket, count))
        begins = np.append(True, (day[1:] != day[:-1]) | (block[1:] != block[:-1]))
        place = (begins.cumsum() - 1) * len(self.prices) + self.order.argsort()[price]
        size = begins.sum() * len(self.prices)
        counts = np.array([np.bincount(place, each, size) for each in (count, count * (bucket > 0))], float)
        visitors, sales = counts.reshape(2, -1, len(self.prices))
        found[:, self.dates.searchsorted(split)] = hours.evened_out(day[begins].searchsorted(split), visitors, sales)
        return found

    def _ageing(self, days: list[Day]) -> Ageing:
        return Ageing.of(without_repairs(days), self.log.clock, self.plan)

    def _broken(self, days: list[Day], ageing: Ageing) -> dict[int, str]:
        visitors, sales = ageing.settled.swapaxes(0, 1)
        if self.log.relative_rate and days:
            visitors = visitors * [self.log.relative_rate[each.day] for each in days]
        vouched = np.isin([each.day for each in days], [*self.plan.restored, *self.ran_out])
        found = broken.broken_days(visitors, visitors * ageing.evident.share[:, 0], sales, vouched)
        return {days[position].day: reason for position, reason in found.items()}

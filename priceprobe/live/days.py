"""A test's days as evidence: which of them are sound, and what they show."""

from dataclasses import replace

import numpy as np

from priceprobe.analysis import broken
from priceprobe.core.checks import Array
from priceprobe.live.ageing import Ageing
from priceprobe.live.log import Day, Log, is_running

EXCLUDED = "you excluded them"


class Days:
    """Arrays have a row per sound day, and a column per price in ascending order.

    Attributes:
        every: All the days, sound or not.
        dates: The sound days, and ``counts`` their ``(days, 2, prices)`` visitors and sales as last known.
        window: The age in days at which one has ``matured``. Until then it shows only a share, as ``reported``.
        set_aside: The reason for each of the others.
        trouble: The broken days with which the log ends, if it does.
    """

    def __init__(self, log: Log) -> None:
        self.log, self.plan = log, log.plan
        self.order = np.argsort(log.plan.prices)
        self.prices, self.margin = np.take(log.plan.prices, self.order), np.take(log.plan.margin, self.order)
        self.every = [replace(each, counts=each.counts[..., self.order]) for each in log.days]
        kept = [each for each in self.every if each.day not in log.plan.excluded]
        ageing = self._ageing(kept)
        if found := self._broken(kept, ageing):
            kept = [each for each in kept if each.day not in found]
            ageing = self._ageing(kept)
        self.dates, self.counts = np.array([each.day for each in kept], int), ageing.counts
        self.window, self.matured, self.reported = ageing.window, ageing.matured, ageing.reported
        self.set_aside = {each.day: found.get(each.day, EXCLUDED) for each in log.days if each.day not in self.dates}
        self.trouble = [day for day in found if day > self.dates.max(initial=0)]

    @property
    def blind(self) -> bool:
        """Whether the trouble has lasted a week."""
        return bool(self.trouble) and self.trouble[-1] - self.trouble[0] + 1 >= broken.WEEK

    @property
    def running(self) -> bool:
        """Whether the log's last day is still under way."""
        return is_running(self.log.clock % 1)

    def weighed(self) -> Array:
        """`counts` that any model can take as final."""
        return self.reported.weigh_whole(*self.counts.swapaxes(0, 1)[:, :, None])[:, :, 0]

    def _ageing(self, days: list[Day]) -> Ageing:
        return Ageing.of(days, self.log.clock, self.plan)

    def _broken(self, days: list[Day], ageing: Ageing) -> dict[int, str]:
        visitors, sales = ageing.counts.swapaxes(0, 1)
        vouched = np.isin([each.day for each in days], self.plan.restored)
        found = broken.broken_days(visitors, visitors * ageing.reported.share[:, 0], sales, vouched)
        return {days[position].day: reason for position, reason in found.items()}

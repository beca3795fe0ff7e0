"""Days on which the counts cannot be believed: sales that vanish, and traffic that multiplies without buying.

A promotion or a change in demand moves sales by a few times. A day is broken only far beyond that, against what the
sound days before it sold at the same prices.
"""

from collections import deque

import numpy as np

from priceprobe.core.checks import Array, Mask

OUTAGE, BOTS = "sales all but vanished", "traffic multiplied and sales did not"
#: Days of trouble after which a test falls back to its control, and faint sales are taken for a real fall in demand.
WEEK = 7

#: Shares of the sales due. Under the first they have vanished, and under the second they are faint.
_VANISHED, _FAINT = 0.03, 0.1
#: A price or a day that makes this share of its due is selling as usual, given at least these sales.
_USUAL, _SOME_SALES = 1 / 3, 3
#: Traffic has multiplied at this many times the last week's peak. It is not buying if it converts under this share.
_MULTIPLIED, _NOT_BUYING = 2.5, 0.15
#: The log likelihood ratio against an ordinary day that sets one aside.
_EVIDENCE = 12.0
#: Each sound day leaves the earlier ones this much weight.
_MEMORY = 0.9


def broken_days(visitors: Array, exposure: Array, sales: Array, vouched: Mask) -> dict[int, str]:
    """The trouble on each broken day, by position.

    Args:
        visitors: ``(days, prices)``, as are ``sales`` and ``exposure``, the visitors times the share reported so far.
        vouched: ``(days,)`` true where the user says that a day is sound, and so the new normal.
    """
    days = list(range(len(visitors)))
    found = _Scan(visitors, exposure, sales, vouched).over(days)
    # Trouble at the very start has nothing before it, and shows only against the days after.
    sound = [day for day in reversed(days) if day not in found]
    backwards = _Scan(visitors, exposure, sales, np.zeros_like(vouched)).over(sound)
    for day in reversed(sound):
        if day not in backwards or vouched[day]:
            break
        found[day] = backwards[day]
    return dict(sorted(found.items()))


class _Scan:
    """Takes the days in turn. Quiet days wait as a run, as at low traffic only several together are evidence."""

    def __init__(self, visitors: Array, exposure: Array, sales: Array, vouched: Mask) -> None:
        self._visitors, self._exposure, self._sales, self._vouched = visitors.sum(1), exposure, sales, vouched
        self._normal = np.zeros((2, sales.shape[1]))
        self._traffic: deque[float] = deque(maxlen=WEEK)
        self._quiet: list[int] = []
        self._found: dict[int, str] = {}

    def over(self, days: list[int]) -> dict[int, str]:
        for day in days:
            due, sales = self._due([day]), self._sales[day]
            selling = ((sales >= _SOME_SALES) & (sales >= _USUAL * due) & (due >= 1)).any()
            if self._vouched[day]:
                self._end_run(recovered=True)
                self._accept([day], afresh=True)
            elif sales.sum() > _VANISHED * due.sum() and self._is_flooded(day):
                self._found[day] = BOTS
            elif sales.sum() <= _FAINT * due.sum() and due.any() and not selling:
                self._quiet.append(day)
                if len(self._quiet) > WEEK and self._share(self._quiet) > _VANISHED:
                    self._accept(self._quiet, afresh=True)
                    self._quiet = []
            else:
                self._end_run(recovered=sales.sum() >= _USUAL * due.sum())
                self._accept([day])
        self._end_run(recovered=True)
        return self._found

    def _due(self, days: list[int]) -> Array:
        return self._exposure[days].sum(0) * self._normal[1] / self._normal[0].clip(min=1e-300)

    def _share(self, days: list[int]) -> float:
        return float(self._sales[days].sum() / self._due(days).sum())

    def _is_far_short(self, days: list[int]) -> bool:
        """Whether the sales are too few for chance, allowing for how little may be known of each price."""
        exposure, sales = self._normal
        due = float(sales @ np.log1p(self._exposure[days].sum(0) / exposure.clip(min=1e-300)))
        seen = self._share(days) * due
        return due - seen + seen * np.log(max(seen, 1e-300) / max(due, 1e-300)) > _EVIDENCE

    def _is_flooded(self, day: int) -> bool:
        times = self._visitors[day] / max(self._traffic, default=np.inf)
        if times < _MULTIPLIED or not self._due([day]).any():
            return False
        return self._share([day]) * times < 1 + _NOT_BUYING * (times - 1) and self._is_far_short([day])

    def _end_run(self, recovered: bool) -> None:
        """Faint sales that are followed by low ones were the start of a real fall."""
        run, self._quiet = self._quiet, []
        if run and self._is_far_short(run) and (recovered or self._share(run) <= _VANISHED):
            self._found |= {day: BOTS if self._sales[day].any() and self._is_flooded(day) else OUTAGE for day in run}
        else:
            self._accept(run)

    def _accept(self, days: list[int], afresh: bool = False) -> None:
        self._normal *= not afresh
        for day in days:
            self._normal = _MEMORY * self._normal + [self._exposure[day], self._sales[day]]
            self._traffic.append(self._visitors[day])

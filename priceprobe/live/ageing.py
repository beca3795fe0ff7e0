"""What the revisions of a test's days say of their ages: which have matured, and what the others have yet to show."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from priceprobe.analysis import maturing
from priceprobe.analysis.lag import Lag, Reported, partway
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.stopping import LONGEST_WINDOW
from priceprobe.live.log import Day, is_running


class _Steps(NamedTuple):
    """Each step from one revision to the next: its two ages, its counts before and after, and its day's position."""

    ages: Positions
    before: Array
    after: Array
    owner: Positions

    @classmethod
    def of(cls, days: list[Day], size: int) -> Self:
        ages = np.concatenate([np.zeros(0, int), *(each.ages for each in days)]).clip(max=LONGEST_WINDOW)
        counts = np.concatenate([np.zeros((0, 2, size)), *(each.counts for each in days)])[:, :, None]
        owner = np.repeat(np.arange(len(days)), np.array([len(each.ages) for each in days], int))
        step = np.flatnonzero((owner[1:] == owner[:-1]) & (ages[1:] > ages[:-1]))
        return cls(np.stack([ages[step], ages[step + 1]], 1), counts[step], counts[step + 1], owner[step])


@dataclass(frozen=True)
class Ageing:
    """Of some days, with ``(days, 2, prices)`` ``counts`` as last known. Those that are ``window`` old have matured."""

    counts: Array
    window: int
    matured: Mask
    reported: Reported

    @classmethod
    def of(cls, days: list[Day], clock: float, stated_window: int, size: int) -> Self:
        counts, steps = np.array([each.counts[-1] for each in days]).reshape(-1, 2, size), _Steps.of(days, size)
        reached = int(clock) - np.array([each.day for each in days], int)
        changes = np.zeros((len(days), steps.ages.max(initial=0) + 1))
        changes[steps.owner, steps.ages[:, 1]] = Lag.changes(steps.before, steps.after)[:, 0]
        window = maturing.window(stated_window, changes, reached, counts[:, 1].sum(1))
        matured = (reached - is_running(clock % 1) >= window) | (window == 0)

        lag, last = Lag(1, size), np.array([each.ages[-1] for each in days], int)
        running = np.array([is_running(each.progress) for each in days], bool)
        # Today's revisions would understate their ages. A day that matured unrevised did not change.
        whole = ~(running[steps.owner] & (steps.ages[:, 1] == last[steps.owner]))
        lag.revise(steps.ages[whole], steps.before[whole], steps.after[whole])
        unrevised = matured & (last < window)
        lag.revise(np.stack([last, np.full_like(last, window)], 1)[unrevised], *[counts[unrevised, :, None]] * 2)
        ages = np.where(matured, LONGEST_WINDOW, last)
        return cls(counts, window, matured, _reported(lag, days, counts, ages, running & ~matured))


def _reported(lag: Lag, days: list[Day], counts: Array, ages: Positions, running: Mask) -> Reported:
    """The days whose last revision is still ``running`` are judged from the one before, and then brought up to now."""
    settled, settled_ages, begun = counts.copy(), ages.copy(), running & (ages == 0)
    settled[begun] = 0
    for row in np.flatnonzero(running):
        if len(days[row].ages) > 1:
            settled[row], settled_ages[row] = days[row].counts[-2], days[row].ages[-2]
    visitors, sales = settled.swapaxes(0, 1)[:, :, None]
    holds = lag.holds(settled_ages, visitors, sales)
    start, end = lag.reported(settled_ages).where(holds).share, lag.reported(ages).where(holds)
    rate = sales.sum(0) / (visitors * start).sum(0).clip(min=1e-300)
    came, hour = (counts[:, 1] - settled[:, 1]).sum(1), np.array([each.progress for each in days])
    return partway(start * ~begun[:, None, None], end, counts[:, :1] * rate, came, hour, running)

"""What the revisions of a test's days say of their ages: which have matured, and what the others have yet to show."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from priceprobe.analysis import maturing
from priceprobe.analysis.broken import broken_days
from priceprobe.analysis.lag import Lag, Reported
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.stopping import LONGEST_WINDOW
from priceprobe.live.log import Day, is_running
from priceprobe.live.plan import Plan

#: Sales that lean a running day's level toward that of the days before.
_PRIOR_SALES = 0.5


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
    """Of some days, with ``(days, 2, prices)`` ``counts`` as last known.

    Attributes:
        matured: Those that are ``window`` old.
        reported: What the counts show of the final sales.
        settled: The counts as a model should see them, at ``settled_ages``, and ``evident`` is what those show. Late
            sales do not come evenly over a day, so they wait for its end. Nor do visitors buy evenly, so until then the
            day's own say how the prices compare, but not how much they all sell.
    """

    counts: Array
    window: int
    matured: Mask
    reported: Reported
    settled: Array
    settled_ages: Positions
    evident: Reported

    @classmethod
    def of(cls, days: list[Day], clock: float, plan: Plan, price_sd_scale: float = 1.0) -> Self:
        """``price_sd_scale`` is as for `Lag`."""
        size = len(plan.prices)
        counts, steps = np.array([each.counts[-1] for each in days]).reshape(-1, 2, size), _Steps.of(days, size)
        dates, last = (np.array(each, int) for each in ([d.day for d in days], [d.ages[-1] for d in days]))
        reached, changes = int(clock) - dates, np.zeros((len(days), steps.ages.max(initial=0) + 1))
        made_on = dates[steps.owner] + steps.ages[:, 1]
        heeded = made_on > plan.window_set_on
        changes[steps.owner, steps.ages[:, 1]] = heeded * Lag.changes(steps.before, steps.after)[:, 0]
        window = maturing.window(plan.window, changes, reached, counts[:, 1].sum(1))
        matured = (reached - is_running(clock % 1) >= window) | (window == 0)

        # Today's revisions would understate their ages, so they teach only an age that no other day has reached.
        running = np.array([is_running(each.progress) for each in days], bool)
        today = running[steps.owner] & (steps.ages[:, 1] == last[steps.owner])
        running &= last <= steps.ages[~today].max(initial=0)
        teaching = ~(today & running[steps.owner]) & (steps.ages[:, 1] <= window)
        lag = Lag(1, size, price_sd_scale)
        lag.revise(steps.ages[teaching], steps.before[teaching], steps.after[teaching], made_on[teaching])
        # A day that matured unrevised did not change.
        unrevised = matured & (last < window)
        lag.revise(np.stack([last, np.full_like(last, window)], 1)[unrevised], *[counts[unrevised, :, None]] * 2)
        return cls(counts, window, matured, *_shown(lag, days, counts, np.where(matured, window, last), running))


def without_repairs(days: list[Day]) -> list[Day]:
    """A day that began in an outage which has since ended keeps only its last revision, as the others show no lag."""
    if all(np.array_equal(each.counts[0, 1], each.counts[-1, 1]) for each in days):
        return days
    usual = np.bincount([each.ages[0] for each in days]).argmax()
    alike = [each for each in days if each.ages[0] == usual]
    visitors, sales = np.array([each.counts[0] for each in alike]).swapaxes(0, 1)
    found = broken_days(visitors, visitors, sales, np.zeros(len(alike), bool))
    ended = max(set(range(len(alike))) - found.keys(), default=0)
    repaired = {alike[position].day for position in found if position < ended}
    return [replace(d, ages=d.ages[-1:], counts=d.counts[-1:]) if d.day in repaired else d for d in days]


def _shown(
    lag: Lag, days: list[Day], counts: Array, ages: Positions, running: Mask
) -> tuple[Reported, Array, Positions, Reported]:
    """The last four fields of an `Ageing`, for days whose last revisions may still be ``running``."""
    settled, settled_ages = counts.copy(), ages.copy()
    cut = np.array([each.ages[-1] for each in days], int)
    today = running & (cut == 0)
    for row in np.flatnonzero(running & (cut <= ages)):
        if len(days[row].ages) > 1:
            settled[row], settled_ages[row] = days[row].counts[-2], days[row].ages[-2]
            cut[row] = settled_ages[row]
    visitors, sales = settled.swapaxes(0, 1)[:, :, None]
    trust = lag.trust(settled_ages[~today], visitors[~today], sales[~today])
    start, end = lag.reported(settled_ages, trust), lag.reported(ages, trust)
    exposure, hour = visitors * start.share, np.array([each.progress for each in days])[:, None, None]
    due = (exposure * sales[~today].sum(0) / exposure[~today].sum(0).clip(min=1e-300)).sum((1, 2))
    level = np.where(today & (due > 0), (sales.sum((1, 2)) + _PRIOR_SALES) / (due + _PRIOR_SALES), 1)
    reported = Reported(start.share + hour * (end.share - start.share), end.variance)
    return reported, settled, cut, Reported(start.share * level[:, None, None], start.variance)

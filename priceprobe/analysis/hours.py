"""Taking the time of day out of a day's counts, where the shares changed during it.

Nights convert less than days, and a checkout can be down for an hour. A price that happened to be served then would
look poor, so each stretch at one allocation has a level of its own, and prices are compared within stretches.
"""

import numpy as np

from priceprobe.core.checks import Array, Positions

#: A stretch's level has a gamma prior about its day's, with this shape: an sd of about 0.7.
_SHAPE = 2.0
#: This many sales keep a price that has not sold in the comparison.
_PRIOR_SALES = 0.5
_MOST_STEPS, _TOLERANCE = 500, 1e-4


def evened_out(starts: Positions, visitors: Array, sales: Array) -> tuple[Array, Array]:
    """``(days, prices)`` the mean level that each price's visitors met, and the weight that its counts deserve.

    The weight is the share of their information that is left once the levels are unknown.

    Args:
        starts: ``(days,)`` each day's first row of the ``(stretches, prices)`` counts.
    """

    def by_day(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    day = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(visitors)))
    traffic, sold, level = visitors.sum(1), by_day(sales), np.ones(len(visitors))
    for _ in range(_MOST_STEPS):
        rate = sold / by_day(visitors * level[:, None]).clip(min=1e-300)
        found = (sales.sum(1) + _SHAPE) / ((visitors * rate[day]).sum(1) + _SHAPE)
        found *= (by_day(traffic) / by_day(traffic * found))[day]
        moved, level = np.abs(found - level).max(), found
        # What is still moving after the last step is a comparison that the weights below all but drop.
        if moved < _TOLERANCE:
            break
    met = by_day(visitors * level[:, None])
    expected = visitors * level[:, None] * ((sold + _PRIOR_SALES) / met.clip(min=1e-300))[day]
    apart, pooled = (each * (1 - each / (each.sum(1, keepdims=True) + _SHAPE)) for each in (expected, by_day(expected)))
    shown = by_day(visitors)
    weight = np.divide(by_day(apart), pooled, out=np.ones_like(pooled), where=shown > 0).clip(max=1)
    return np.divide(met, shown, out=np.ones_like(met), where=shown > 0), weight

"""Orders so large that one of them outweighs all the others: a reseller, or a slip of the keyboard.

Such an order says nothing about which price is best. More than a few are a kind of customer, and they all count.
"""

import numpy as np

from priceprobe.core.checks import TIE, Array, Mask
from priceprobe.core.values import Values

#: At most this many reports are huge, and each exceeds the usual by at least this many usual sales.
_FEW, _TIMES = 3, 50
#: A total that holds one also has a mean of at least this many times the usual.
_LIFT = 2
#: A price's usual value leans on the other prices' by this many sales.
_LEANING = 2


def huge(values: Values, runs: int, margin: Array) -> Mask:
    """The groups whose squared distance from their price's usual value is more than that of all smaller ones."""
    (run, _, price), (sales, total, _, reports) = values.keys, values.sums
    usual = _usual(values, runs, margin)[run, price]
    excess = (np.abs(total) - sales * usual) / usual / reports
    suspect = (excess > _TIMES) & (reports <= _FEW) & (np.abs(values.mean) > _LIFT * usual)
    if not suspect.any():
        return suspect
    relative = values.mapped(1 / usual)
    count, summed, squares, _ = relative.where(~suspect).by_price(runs, len(margin))
    scatter = (squares - summed**2 / count.clip(min=1e-300)).sum(1)
    found, distance = np.zeros_like(suspect), excess**2 * reports / sales
    for each in np.unique(run[suspect]):
        ranked = np.flatnonzero(suspect & (run == each))
        ranked = ranked[distance[ranked].argsort()]
        spread = distance[ranked] * reports[ranked]
        stands_out = distance[ranked] > scatter[each] + spread.cumsum() - spread
        few = reports[ranked][::-1].cumsum()[::-1] <= _FEW
        found[ranked] = np.logical_or.accumulate(stands_out & few)
    return found


def _usual(values: Values, runs: int, margin: Array) -> Array:
    """``(runs, prices)`` geometric mean size of a sale, which one order hardly moves."""
    (run, _, price), size = values.keys, np.abs(values.mean)
    guess = np.abs(margin).mean() or 1.0
    shape = np.log(np.abs(margin) + guess)
    logs = Values.of(price, values.sums[0] * (np.log(size.clip(min=1e-300)) - shape[price]), values.sums[0], run)
    sales, total = logs.where(size > TIE * guess).by_price(runs, len(margin))[:2]
    overall = total.sum(1, keepdims=True) / sales.sum(1, keepdims=True).clip(min=1e-300)
    return np.exp(shape + (total + _LEANING * overall) / (sales + _LEANING))

"""Orders so large that one of them outweighs all the others: a reseller, or a slip of the keyboard.

Such an order says little about which price is best. Several are a kind of customer, and they all count.
"""

import numpy as np

from priceprobe.core.checks import TIE, Array, Mask
from priceprobe.core.values import Values

#: A lone report can be huge if it exceeds the usual by this many usual sales. It may yet be the first of its kind.
_LARGE = 50
#: Beyond this many it is taken for an accident, and so are up to a few such.
_ABSURD, _FEW = 300, 3
#: A total that holds one has a mean of this many times the usual, and of that at its block's other prices.
_LIFT = 4
#: Totals of fewer sales do not show their block's level.
_LEAST_PEER_SALES = 5
#: A price's usual value leans on the other prices' by this many sales.
_PRIOR_SALES = 2


def huge(values: Values, runs: int, margin: Array) -> tuple[Mask, Mask]:
    """The groups whose squared distance from the usual is more than that of all smaller ones, and those not absurd."""
    (run, block, price), (sales, total, _, reports) = values.keys, values.sums
    usual = _usual(values, runs, margin)[run, price]
    excess, lift = (np.abs(total) - sales * usual) / usual / reports, np.abs(values.mean) / usual
    suspect = (excess > _LARGE) & (lift > _LIFT)
    for each in np.flatnonzero(suspect & (sales > reports)):
        peers = (
            (run == run[each])
            & (block == block[each])
            & (price != price[each])
            & (sales >= _LEAST_PEER_SALES * reports)
        )
        suspect[each] = lift[each] > _LIFT * lift[peers & (lift < _LARGE)].max(initial=0)
    absurd = excess > _ABSURD
    suspect &= absurd | (np.bincount(run, reports * (suspect & ~absurd), runs)[run] < 2)
    if not suspect.any():
        return suspect, suspect
    count, summed, squares, _ = values.mapped(1 / usual).where(~suspect).by_price(runs, len(margin))
    scatter = (squares - summed**2 / count.clip(min=1e-300)).sum(1)
    found, distance = np.zeros_like(suspect), excess**2 * reports / sales
    for each in np.unique(run[suspect]):
        ranked = np.flatnonzero(suspect & (run == each))
        ranked = ranked[distance[ranked].argsort()]
        share = distance[ranked] * reports[ranked]
        stands_out = distance[ranked] > scatter[each] + share.cumsum() - share
        few = reports[ranked][::-1].cumsum()[::-1] <= _FEW
        found[ranked] = np.logical_or.accumulate(stands_out & few)
    return found, found & ~absurd


def _usual(values: Values, runs: int, margin: Array) -> Array:
    """``(runs, prices)`` geometric mean size of a sale, which one order hardly moves."""
    (run, _, price), size = values.keys, np.abs(values.mean)
    guess = np.abs(margin).mean() or 1.0
    shape = np.log(np.abs(margin) + guess)
    logs = Values.of(price, values.sums[0] * (np.log(size.clip(min=1e-300)) - shape[price]), values.sums[0], run)
    sales, total = logs.where(size > TIE * guess).by_price(runs, len(margin))[:2]
    overall = total.sum(1, keepdims=True) / sales.sum(1, keepdims=True).clip(min=1e-300)
    return np.exp(shape + (total + _PRIOR_SALES * overall) / (sales + _PRIOR_SALES))

"""Whether revenue could have come from a second-price auction.

There a lone bidder over the reserve pays just the reserve, and a price above it is a second bid, which no reserve
moves. In a first-price auction few pay just the floor, and a higher floor lifts the bids above it.
"""

import numpy as np
from scipy import special

from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array, Positions

#: A reserve bites if it leaves this share of the auctions unsold that lower ones sold.
_BITES = 0.15
#: However close the bids, some of this many sales there would be at the reserve.
_SALES = 1000
#: Of the sales that independent bidders would leave at the reserve, under this share is suspiciously few.
_FEW = 0.6
#: Standard errors by which a higher reserve must lift the bids, and the share by which it must.
_CLEAR, _MATERIAL = 5.0, 0.1
#: A price is clearly above its reserve by this share of it.
_INCREMENT = 0.05
#: Reserves that are looked at, spread over the list.
_MOST = 20


def contradiction(reserves: Array, reserve: Positions, paid: Array) -> str | None:
    """What speaks against it in auctions with these positions among ascending ``reserves``, or ``None``."""
    order = reserve.argsort(kind="stable")
    paid, starts = paid[order], reserve[order].searchsorted(np.arange(len(reserves) + 1))
    sold = np.append(0, ((paid > 0) | (reserves[reserve[order]] == 0)).cumsum())[starts]
    at_reserve = due = sales = 0.0
    lifted = None
    for band in np.array_split(np.arange(len(reserves)), min(_MOST, len(reserves)))[1:]:
        start, stop = starts[band[0]], starts[band[-1] + 1]
        own, lower, floors = paid[start:stop], paid[:start], reserves[reserve[order[start:stop]]]
        if not own.any() or not sold[band[0]]:
            continue
        fill = (own > 0).mean() / (sold[1] / max(starts[1], 1) or 1)
        if fill > 1 - _BITES:
            continue
        # With a Poisson number of independent bidders, this share of the sales have just one.
        due += (own > 0).sum() * -special.xlogy(1 - fill, 1 - fill) / fill
        at_reserve, sales = at_reserve + _at_reserve(own[own > 0], floors[own > 0]), sales + (own > 0).sum()
        here, below = (each > floors.max() * (1 + _INCREMENT) for each in (own, lower))
        share = (here.sum() + below.sum()) / (len(own) + len(lower))
        noise = np.sqrt(share * (1 - share) * (1 / len(own) + 1 / len(lower)))
        if here.mean() - below.mean() > max(_CLEAR * noise, _MATERIAL * share):
            lifted = lifted or (
                f"at reserve {amount(floors.max())}, {here.mean():.0%} of the auctions paid clearly more than that, "
                f"against {below.mean():.0%} at lower reserves, and a second bid does not move with the reserve"
            )
    if sales >= _SALES and not at_reserve:
        return (
            f"of {sales:,.0f} sales at reserves that turned bidders away, none paid the reserve itself, "
            "as every lone bidder would"
        )
    return lifted if at_reserve < _FEW * due else None


def _at_reserve(paid: Array, floors: Array) -> int:
    """The sales at the reserve, or at one small or smallest increment over it."""
    over, count = np.unique(np.round((paid - floors) / floors.max(), 7), return_counts=True)
    heaps = (over <= max(_INCREMENT, over[0])) & ((count > 1) | (over == 0))
    return int(count[heaps].max(initial=0))

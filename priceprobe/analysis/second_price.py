"""Whether revenue could have come from a second-price auction.

There a lone bidder over the reserve pays just the reserve, and a price above it is a second bid, which no reserve
moves. In a first-price auction few pay just the floor, and a higher floor lifts the bids above it.
"""

import numpy as np
from scipy import special

from priceprobe.analysis.text import amount
from priceprobe.core.checks import TIE, Array, Mask, Positions

#: A reserve bites if it leaves this share of the auctions unsold that the lowest ones sold.
_BITES = 0.03
#: However close the bids, some sales would be at the reserve if independent bidders would leave this many there.
_DUE = 600
#: Of those, under this share is suspiciously few; and at one increment over the reserve, this share misleads the model.
_FEW, _HEAPED = 0.6, 0.1
#: Standard errors that make a difference clear, and the share by which a higher reserve must lift the bids.
_CLEAR, _MATERIAL = 5.0, 0.1
#: No more auctions than this show nothing.
_SOME = 5
#: Bands of reserves that are compared.
_MOST = 20


def contradiction(reserves: Array, reserve: Positions, paid: Array, randomised: bool = False) -> str | None:
    """What speaks against it in auctions with these positions among ascending ``reserves``, or ``None``.

    Unless the reserves are known to be ``randomised``, higher ones may have met higher bids for other reasons.
    """
    order = reserve.argsort(kind="stable")
    paid, floor = paid[order], reserves[reserve[order]]
    starts, sold = reserve[order].searchsorted(np.arange(len(reserves) + 1)), (paid > 0) | (floor == 0)
    parts = np.array_split(np.arange(len(reserves)), _MOST)
    bands = [slice(starts[each[0]], starts[each[-1] + 1]) for each in parts if each.size]
    if len(bands) < 2 or not sold[bands[0]].any():
        return None
    due, biting = 0.0, np.zeros_like(sold)
    for band in bands[1:]:
        fill = sold[band].mean() / sold[bands[0]].mean()
        if fill and _clearly_more(sold[bands[0]], sold[band], _BITES):
            # With a Poisson number of independent bidders, this share of the sales have just one.
            due, biting[band] = due + sold[band].sum() * -special.xlogy(1 - fill, 1 - fill) / fill, sold[band]
    excess = np.round((paid - floor) / reserves[-1], 7)
    at_reserve = np.count_nonzero(excess[biting] == 0)
    over, count = np.unique(excess[sold & (floor > 0)], return_counts=True)
    if over.size and over[0] > 0 and count[0] > max(_HEAPED * due, _SOME) and (~sold).sum() > _SOME:
        step = amount(round(over[0] * reserves[-1], 6))
        return f"lone bidders paid {step} over the reserve, which would be read as a rival's bid unless you take it off"
    if not at_reserve and due >= _DUE:
        return f"of {biting.sum():,} sales at restrictive reserves, none paid the reserve, as a lone bidder would"
    lifts = (_lift(paid[band], paid[: band.start], floor[band].max()) for band in bands[1:])
    return next(filter(None, lifts), None) if due and (randomised or at_reserve < _FEW * due) else None


def _clearly_more(these: Mask, those: Mask, by: float) -> bool:
    """Whether more of ``these`` are true, beyond chance and ``by`` at least this share."""
    share = (these.sum() + those.sum()) / (len(these) + len(those))
    noise = np.sqrt(share * (1 - share) * (1 / len(these) + 1 / len(those)))
    return bool(these.mean() - those.mean() > max(_CLEAR * noise, by * share))


def _lift(own: Array, lower: Array, reserve: float) -> str | None:
    here, below = (each > reserve * (1 + TIE) for each in (own, lower))
    if not _clearly_more(here, below, _MATERIAL):
        return None
    return (
        f"at reserve {amount(reserve)}, {here.mean():.0%} of the auctions paid more than that, against "
        f"{below.mean():.0%} at lower reserves, and a second bid does not move with the reserve"
    )

"""The curves that groups share: a level, a slope and a few shapes along the relative price."""

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.core.groups import Groups

#: Relative price counts by its logarithm above about this, and in a straight line below, where 0 can be a price.
_LINEAR_BELOW = 1.0
#: A slope turns about a price this far from the middle towards the lowest, as keen and wary buyers differ least there.
_PIVOT = 0.7
#: A level, a slope, four bends, and a jump at the list price, which buyers may know and hold the others against.
BENDS = 4
TERMS = 3 + BENDS


def basis(groups: Groups) -> Tensor:
    """``(groups, prices, TERMS)``. The slope is per unit of log price, and a bend is as large as a slope's effect."""
    x = _log_price(groups)
    listed = x[groups.listed]
    half = np.ptp(listed) / 2
    # Midway between price and rank, so that one group's far-out price does not squeeze all the others together.
    steps, ties = np.unique(listed, return_counts=True)
    rank = np.interp(x, steps, ties.cumsum() - ties / 2)
    place = (x - steps[0]) / max(2 * half, 1e-12) + (rank - rank.min()) / max(np.ptp(rank), 1e-12) - 1
    bends = np.polynomial.legendre.legvander(place, 1 + BENDS)[..., 2:] * min(half, 2 * listed.std())
    slope = x - listed.mean() + _PIVOT * (listed.mean() - steps[0])
    at_list = (groups.relative == 1) * groups.has_list_price
    return torch.from_numpy(np.dstack([np.ones_like(x), slope, bends, at_list]))


def level_and_slope(groups: Groups) -> Tensor:
    """``(2, TERMS)`` the straight line in log price that each term comes to, over all the listed prices."""
    x = _log_price(groups)[groups.listed]
    line = np.stack([np.ones_like(x), x - x.mean()], 1)
    return torch.from_numpy(np.linalg.pinv(line)) @ basis(groups)[torch.from_numpy(groups.listed)]


def _log_price(groups: Groups) -> Array:
    return (1 + _LINEAR_BELOW) * np.log(groups.relative + _LINEAR_BELOW)

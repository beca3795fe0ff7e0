"""The curves that groups share: a level, a slope and a few bends along the relative price."""

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.core.groups import Groups

#: Relative price counts by its logarithm above about this, and in a straight line below, so that 0 can be a price.
_LINEAR_BELOW = 0.25
#: The size of each further bend, against what the slope does over half the range of prices.
_BENDS = 0.4, 0.16, 0.07, 0.04
TERMS = 2 + len(_BENDS)


def basis(groups: Groups) -> Tensor:
    """``(groups, prices, TERMS)``. The slope is per unit of log price, and is on the same scale as the bends."""
    x = _log_price(groups)
    listed = x[groups.listed]
    half = np.ptp(listed) / 2
    # Midway between price and rank, so that one group's far-out price does not squeeze all the others together.
    steps, first = np.unique(listed, return_index=True)
    rank = np.interp(x, steps, stats.rankdata(listed)[first])
    place = (x - steps[0]) / max(2 * half, 1e-12) + (rank - rank.min()) / max(np.ptp(rank), 1e-12) - 1
    bends = np.polynomial.legendre.legvander(place, TERMS - 1)[..., 2:] * np.multiply(
        _BENDS, min(half, 2 * listed.std())
    )
    return torch.from_numpy(np.concatenate([np.stack([np.ones_like(x), x - listed.mean()], -1), bends], -1))


def level_and_slope(groups: Groups) -> Tensor:
    """``(2, TERMS)`` the straight line in log price that each term comes to, over all the listed prices."""
    x = _log_price(groups)[groups.listed]
    line = np.stack([np.ones_like(x), x - x.mean()], 1)
    return torch.from_numpy(np.linalg.pinv(line)) @ basis(groups)[groups.listed]


def _log_price(groups: Groups) -> Array:
    return (1 + _LINEAR_BELOW) * np.log(groups.relative + _LINEAR_BELOW)

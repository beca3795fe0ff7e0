"""From a policy's shares to a price for each customer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from priceprobe.policies.base import require_shape, require_sums


def everyone(arm: Tensor) -> Callable[[int], Tensor]:
    """A function that gives ``n`` customers each run's ``(runs, 1)`` arm."""
    return lambda n: arm if n == 1 else arm.expand(-1, n)


def by_shares(
    shares: Tensor, shape: tuple[int, int], ranks: np.random.Generator, label: str
) -> Callable[[int], Tensor]:
    """A function that draws ``(runs, n)`` arms from ``shares``."""
    require_shape(shares, shape, label)
    least, most = (each.item() for each in shares.aminmax())
    if least == 0 and most == 1:
        largest, arm = shares.max(1, keepdim=True)
        if largest.min().item() == 1 and shares.count_nonzero().item() == shape[0]:
            return everyone(arm)
    bounds = shares.cumsum(-1, dtype=torch.float64)
    total = bounds.narrow(1, -1, 1)
    require_sums(least, total, label)

    def draw(n: int) -> Tensor:
        # One customer after another, so that the draws do not depend on where a batch is cut.
        uniform = torch.from_numpy(ranks.random((n, shape[0])).T.copy()).to(total)
        return torch.searchsorted(bounds, uniform * total, right=True)

    return draw

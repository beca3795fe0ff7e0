"""From a policy's shares to a price for each customer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.models.inference.noise import positions_at
from priceprobe.policies.base import require_shape, require_sums


def everyone(arm: Tensor) -> Callable[[int], Tensor]:
    """A function that gives ``n`` customers each run's ``(runs, 1)`` arm."""
    return lambda n: arm if n == 1 else arm.expand(-1, n)


def in_turn(arms: Tensor) -> Callable[[int], Tensor]:
    """A function that gives the next ``n`` of these ``(runs, customers)`` arms."""

    def take(n: int) -> Tensor:
        nonlocal arms
        taken, arms = arms[:, :n], arms[:, n:]
        return taken

    return take


def by_shares(
    shares: Tensor, shape: tuple[int, int], ranks: np.random.Generator, label: str
) -> Callable[[int], Tensor]:
    """A function that draws ``(runs, n)`` arms from ``shares``."""
    require_shape(shares, shape, label)
    arm, certain = _sole_arms(shares.double())
    if certain:
        return everyone(arm)
    bounds = shares.cumsum(-1, dtype=torch.float64)
    require_sums(shares.min().item(), bounds.narrow(1, -1, 1), label)
    # One customer after another, so that the draws do not depend on where a batch is cut.
    return lambda n: positions_at(bounds, ranks.random((n, shape[0])))


@on_tensors
def _sole_arms(shares: Array) -> tuple[Positions, bool]:
    """``(runs, 1)`` the arm that has all of each run's traffic, and whether every run has such an arm."""
    arms = np.zeros((len(shares), 1), np.int64)
    for run in range(len(shares)):
        used = arm = 0
        for price in range(shares.shape[1]):
            used += shares[run, price] != 0
            arm += price * (shares[run, price] != 0)
        if used != 1 or shares[run, arm] != 1:
            return arms, False
        arms[run, 0] = arm
    return arms, True

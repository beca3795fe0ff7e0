"""Random draws in bulk, from torch's generator. A policy's time goes mostly on these."""

import math

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, empty, next_seed, on_tensors
from priceprobe.core.checks import Array


def normal_noise(*shape: int) -> Tensor:
    """Standard normal draws on the CPU. They are in single precision, in which torch makes them five times as fast."""
    return torch.randn(shape, dtype=torch.float32)


def beta_draws(successes: Tensor, failures: Tensor, n: int) -> Tensor:
    """``(runs, n, prices)`` exact draws, from ``(runs, prices)`` parameters."""
    runs, prices = successes.shape
    draws = empty(runs, n, prices)
    _fill_beta(draws, successes, failures, normal_noise(runs, prices, 2, n), next_seed())
    return draws.to(successes)


@on_tensors
def _fill_beta(draws: Array, successes: Array, failures: Array, noise: Array, seed: int) -> None:
    np.random.seed(seed)
    runs, n, prices = draws.shape
    gammas, credit = np.empty((2, n)), np.random.exponential(1.0)
    for run in range(runs):
        for price in range(prices):
            for side, shape in enumerate((successes[run, price], failures[run, price])):
                # A shape under 1 is one above it, times a power of a uniform draw.
                base = shape + (shape < 1) - 1 / 3
                spread = 1 / math.sqrt(9 * base)
                for draw in range(n):
                    gamma, credit = _gamma(base, spread, noise[run, price, side, draw], credit)
                    if shape < 1:
                        gamma = max(gamma * np.random.random() ** (1 / shape), 1e-300)
                    gammas[side, draw] = gamma
            for draw in range(n):
                draws[run, draw, price] = gammas[0, draw] / (gammas[0, draw] + gammas[1, draw])


@compiled
def _gamma(base: float, spread: float, normal: float, credit: float) -> tuple[float, float]:
    """Marsaglia and Tsang's (2000) draw from Gamma(base + ⅓), given a normal and an exponential draw.

    A proposal stands if the exponential ``credit`` is above its cost. What is left over a bound on that cost is
    exponential again, and is handed back for the next draw, so that most need no logarithm and no further randomness.
    """
    while True:
        step = spread * normal
        cube = (1 + step) ** 3
        if step > -1:
            bound = 0.75 * base * step**4 / min(1 + step, 1.0)
            if not credit <= bound:
                return base * cube, credit - bound
            stands = credit > base * (cube - 1 - math.log(cube)) - normal**2 / 2
            credit = np.random.exponential(1.0)
            if stands:
                return base * cube, credit
        elif math.isnan(step):
            return math.nan, credit
        normal = np.random.standard_normal()

"""Random draws for compiled loops, all governed by torch's generator. A policy's time goes mostly on these."""

# In compiled code ``np.random`` is Numba's own generator, one to a thread, and NumPy's is left alone.
# ruff: noqa: NPY002

import math

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import NumericalError

#: The rows of scratch space that `fill_betas` needs.
GAMMA_ROWS = 4


def next_seed() -> int:
    """A seed for `start_from`."""
    return int(torch.randint(np.iinfo(np.uint32).max, ()))


@compiled
def start_from(seed: int) -> None:
    """A compiled loop that draws calls this first."""
    np.random.seed(seed)


def uniform_noise(*shape: int) -> Array:
    return np.random.default_rng(next_seed()).random(shape)


def normal_noise(*shape: int) -> Tensor:
    """Standard normal draws on the CPU. They are in single precision, in which torch makes them five times as fast."""
    return torch.randn(shape, dtype=torch.float32)


def beta_draws(successes: Tensor, failures: Tensor, n: int) -> Tensor:
    """``(runs, n, prices)`` exact draws, from ``(runs, prices)`` parameters."""
    runs, prices = successes.shape
    shapes = torch.cat([successes, failures], 1)
    least, most = (each.item() for each in shapes.aminmax())
    if not 0 < least <= most < math.inf:
        raise NumericalError(
            f"A Beta posterior has parameters from {least:g} to {most:g}; check that the sales are numbers from 0 up "
            "to the visitors."
        )
    return _beta(shapes, normal_noise(runs, n, 2 * prices), next_seed())


@compiled
def position_at(running: Array, share: float) -> int:
    """The position at which a running sum of weights passes this share of its total."""
    point, passed = share * running[-1], 0
    for index in range(len(running) - 1):
        passed += running[index] <= point
    return passed


@on_tensors
def positions_at(running: Array, shares: Array) -> Positions:
    """``(runs, n)`` each `position_at` ``(n, runs)`` shares, for ``(runs, choices)`` running sums."""
    n, runs = shares.shape
    found = np.empty((runs, n), np.int64)
    for run in range(runs):
        for draw in range(n):
            found[run, draw] = position_at(running[run], shares[draw, run])
    return found


@on_tensors
def _beta(shapes: Array, noise: Array, seed: int) -> Array:
    start_from(seed)
    runs, n, prices = noise.shape[0], noise.shape[1], noise.shape[2] // 2
    draws, scratch = np.empty((runs, n, prices)), np.empty((GAMMA_ROWS, 2 * prices))
    for run in range(runs):
        fill_betas(draws[run], shapes[run], noise[run], scratch)
    return draws


@compiled
def fill_betas(draws: Array, shapes: Array, noise: Array, scratch: Array) -> None:
    """Fill in ``(n, k)`` Beta draws, each from two of Marsaglia and Tsang's (2000) Gamma draws.

    A proposal stands if an exponential credit is above its cost. What is left over a bound on that cost is exponential
    again and serves the next, so that most proposals need no logarithm and no randomness but their normal draw.

    Args:
        shapes: ``(2k,)`` the first parameters, and then the second.
        noise: ``(n, 2k)`` standard normal.
        scratch: ``(GAMMA_ROWS, 2k)``.
    """
    count, credit = draws.shape[1], np.random.exponential(1.0)
    base, step_sd, gamma, bound = scratch[0], scratch[1], scratch[2], scratch[3]
    for each in range(2 * count):
        # A shape under 1 is one above it, times a power of a uniform draw.
        base[each] = shapes[each] + (shapes[each] < 1) - 1 / 3
        step_sd[each] = 1 / math.sqrt(9 * base[each])
    for draw in range(len(draws)):
        for each in range(2 * count):
            step = step_sd[each] * noise[draw, each]
            gamma[each] = base[each] * (1 + step) * (1 + step) * (1 + step)
            bound[each] = 0.75 * base[each] * (step * step) * (step * step) / min(max(1 + step, 1e-100), 1.0)
        for each in range(2 * count):
            if credit > bound[each]:
                credit -= bound[each]
            else:
                if not _stands(base[each], gamma[each], noise[draw, each], credit):
                    gamma[each] = np.random.standard_gamma(base[each] + 1 / 3)
                credit = np.random.exponential(1.0)
            if shapes[each] < 1:
                gamma[each] = max(gamma[each] * np.random.random() ** (1 / shapes[each]), 1e-300)
        for each in range(count):
            draws[draw, each] = gamma[each] / (gamma[each] + gamma[count + each])


@compiled
def _stands(base: float, gamma: float, normal: float, credit: float) -> bool:
    return gamma > 0 and credit > gamma - base - base * math.log(gamma / base) - normal * normal / 2

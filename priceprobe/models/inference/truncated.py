"""Draws from a Gaussian under upper bounds, by exact Hamiltonian Monte Carlo (Pakman and Paninski, 2014)."""

import math

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.errors import NumericalError
from priceprobe.models.inference.algebra import dot
from priceprobe.models.inference.noise import normal_noise
from priceprobe.models.inference.propagation import Approximation, propagate
from priceprobe.models.inference.tilts import Moments, positive_moments

#: A trajectory with more bounces is rejected, which keeps the chain reversible. Real data needs a few thousand at most.
_BOUNCES = 1_000_000
_WARM_TRAJECTORIES, _COLD_TRAJECTORIES = 3, 6
_NEAR = 8.0  # sds; a mean further than this from the feasible set, or from the last mean, needs a cold start
_CHAINS_AT_ONCE = 50_000


class TruncatedGaussian:
    """``mean + root @ ε`` given that it is at most ``upper``, for a batch of runs.

    Args:
        mean: ``(runs, d)``.
        root: ``(runs, d, rank)``. The covariance may be singular.
        upper: ``(d,)`` finite bounds.
    """

    def __init__(self, mean: Tensor, root: Tensor, upper: Tensor) -> None:
        self.mean, self.root, self.upper = mean, root, upper
        self.sd = torch.linalg.vector_norm(root, dim=-1).clamp(min=1e-100)

    def sample(self, n: int) -> Tensor:
        """``(n, runs, d)`` independent draws, each from a chain of its own."""
        return self._cold(n, torch.arange(len(self.mean), device=self.mean.device))

    def resume(self, draws: Tensor, earlier_mean: Tensor) -> Tensor:
        """Move ``(n, runs, d)`` draws of a similar earlier distribution to this one."""
        jump = torch.maximum((self.mean - earlier_mean).abs(), self.mean - self.upper) / self.sd
        cold = jump.amax(-1) > _NEAR
        # Cold runs sit this out: they are given no time to travel.
        runs, duration = torch.arange(len(cold), device=cold.device), (~cold).to(draws) * (math.pi / 2)
        moved, stuck = self._travel(draws, runs, duration, _WARM_TRAJECTORIES)
        cold |= stuck.any(0)
        if cold.any():
            moved[:, cold] = self._cold(len(draws), cold.nonzero()[:, 0])
        return moved

    def approximate(self, runs: Tensor | slice = slice(None), tolerance: float = 0.01) -> Approximation:
        """The Gaussian over ε with nearly this distribution's mean and covariance, by expectation propagation."""

        def tilt(_rows: Tensor, slack: Tensor, variance: Tensor, _start: Tensor) -> Moments:
            return positive_moments(slack, variance)

        return propagate(-self.root[runs], self.upper - self.mean[runs], tilt, tolerance=tolerance)

    def _cold(self, n: int, runs: Tensor) -> Tensor:
        """Chains start from the Gaussian approximation, so that they are near the target wherever it is."""
        mean, root, fit = self.mean[runs], self.root[runs], self.approximate(runs, tolerance=0.1)
        # Bounces per unit of time grow with the distance from the mean to the feasible set.
        duration = math.pi / 2 * (_NEAR / fit.center.norm(dim=-1)).clamp(max=1)
        parts = []
        for size in torch.arange(n).split(max(1, _CHAINS_AT_ONCE // len(runs))):
            noise = torch.randn(*fit.center.shape, len(size), dtype=mean.dtype, device=mean.device)
            start = mean + (root @ (fit.center[..., None] + fit.root @ noise)).permute(2, 0, 1)
            start = self.upper - (self.upper - start).abs()
            draws, stuck = self._travel(start, runs, duration, _COLD_TRAJECTORIES)
            if stuck.any():
                raise NumericalError(
                    "No falling curve could be drawn, as the kernel leaves next to no room for one; "
                    "use fewer knots or a rougher kernel."
                )
            parts.append(draws)
        return torch.cat(parts)

    def _travel(self, start: Tensor, runs: Tensor, duration: Tensor, trajectories: int) -> tuple[Tensor, Tensor]:
        """End points ``(n, runs, d)`` after several trajectories, and the chains that had all of theirs rejected."""
        noise = normal_noise(len(runs), len(start), trajectories, self.root.shape[-1])
        return _move_chains(start, self.mean, self.root, self.upper, runs, duration, noise)


@on_tensors
def _move_chains(
    start: Array, mean: Array, root: Array, upper: Array, runs: Positions, duration: Array, noise: Array
) -> tuple[Array, Mask]:
    d, rank = root.shape[1:]
    draws, stuck = start.copy(), np.empty(start.shape[:2], np.bool_)
    mirror, walls, x, v, hits = np.empty((d, d)), np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for place, run in enumerate(runs):
        for row in range(d):
            walls[row] = upper[row] - mean[run, row]
            for column in range(row + 1):
                mirror[row, column] = mirror[column, row] = dot(root[run, row], root[run, column], rank)
        for row in range(d):
            scale = 2 / max(mirror[row, row], 1e-200)
            for column in range(d):
                mirror[row, column] *= scale
        for chain in range(len(draws)):
            stuck[chain, place] = True
            for push in noise[place, chain]:
                for row in range(d):
                    x[row], v[row] = draws[chain, place, row] - mean[run, row], dot(root[run, row], push, rank)
                if _follow(x, v, walls, mirror, math.tan(duration[place] / 2), hits):
                    stuck[chain, place] = False
                    for row in range(d):
                        draws[chain, place, row] = min(x[row] + mean[run, row], upper[row])
    return draws, stuck


@compiled
def _follow(x: Array, v: Array, walls: Array, mirror: Array, left: float, hits: Array) -> bool:
    """Follow x·cos t + v·sin t in place, reflecting at the walls, and say whether the time ``left`` was used up.

    Times are held as tan(t/2), which turns the hitting time into the root of a quadratic.
    """
    for _ in range(_BOUNCES):
        for row in range(len(x)):
            slack, far = max(walls[row] - x[row], 0.0), walls[row] + x[row]
            reach, rising = math.sqrt(v[row] * v[row] - slack * far), v[row] > 0
            hits[row] = (slack if rising else v[row] - reach) / (v[row] + reach if rising else far)
        step, wall = left, -1
        for row in range(len(x)):
            if 0 <= hits[row] < step:
                step, wall = hits[row], row
        double = 2 / (1 + step * step)
        cos, sin = double - 1, double * step
        speed = v[wall] * cos - x[wall] * sin if wall >= 0 else 0.0
        for row in range(len(x)):
            x[row], v[row] = x[row] * cos + v[row] * sin, v[row] * cos - x[row] * sin - speed * mirror[wall, row]
        if wall < 0:
            return True
        left = (left - step) / (1 + left * step)
    return False

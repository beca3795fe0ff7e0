"""Draws from a Gaussian under upper bounds, by exact Hamiltonian Monte Carlo (Pakman and Paninski, 2014)."""

import math
import warnings

import torch
from torch import Tensor

from priceprobe.core.errors import NumericalWarning
from priceprobe.models.inference.propagation import Approximation, Moments, positive_moments, propagate

_BOUNCES = 400  # per trajectory; one that needs more is rejected, which keeps the chain reversible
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
        covariance = root @ root.mT
        variance = covariance.diagonal(dim1=-2, dim2=-1).clamp(min=1e-200)
        self.sd = variance.sqrt()
        self._mirror = 2 * covariance / variance[..., None]

    def sample(self, n: int) -> Tensor:
        """``(n, runs, d)`` independent draws, each from a chain of its own."""
        return self._cold(n, torch.arange(len(self.mean), device=self.mean.device))

    def resume(self, draws: Tensor, earlier_mean: Tensor) -> Tensor:
        """Move ``(n, runs, d)`` draws of a similar earlier distribution to this one."""
        jump = torch.maximum((self.mean - earlier_mean).abs(), self.mean - self.upper) / self.sd
        cold = jump.amax(-1) > _NEAR
        # Cold runs sit this out: they are given no time to travel.
        runs, duration = torch.arange(len(cold), device=cold.device), (~cold).to(draws) * (math.pi / 2)
        moved, rejected = self._travel(draws, runs, duration, _WARM_TRAJECTORIES)
        cold |= rejected.any(0)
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
            draws, rejected = self._travel(start, runs, duration, _COLD_TRAJECTORIES)
            if (rejected == _COLD_TRAJECTORIES).any():
                warnings.warn(
                    "Some constrained draws come from a Gaussian approximation, because the exact sampler ran out "
                    "of bounces. Fewer knots or a rougher kernel make its work easier.",
                    NumericalWarning,
                    stacklevel=2,
                )
            parts.append(draws)
        return torch.cat(parts)

    def _travel(self, start: Tensor, runs: Tensor, duration: Tensor, trajectories: int) -> tuple[Tensor, Tensor]:
        """End points ``(n, runs, d)`` after several trajectories, and how many of each chain's were rejected."""
        n, count, d = start.shape
        root, mean = self.root[runs], self.mean[runs]
        position = (start - mean).flatten(0, 1)
        walls = (self.upper - mean).repeat(n, 1)
        rows, half_turn = (runs * d).repeat(n), (duration / 2).tan().repeat(n)[:, None]
        rejected = torch.zeros_like(rows)
        noise = torch.randn(count, root.shape[-1], trajectories * n, dtype=mean.dtype, device=mean.device)
        for velocity in (root @ noise).permute(2, 0, 1).reshape(trajectories, n * count, d):
            position, stuck = self._trajectory(position, velocity, walls, rows, half_turn)
            if stuck is not None:
                rejected[stuck] += 1
        return torch.minimum(position.reshape(n, count, d) + mean, self.upper), rejected.reshape(n, count)

    def _trajectory(
        self, x: Tensor, v: Tensor, walls: Tensor, rows: Tensor, left: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Follow x·cos t + v·sin t, reflecting at the walls. Returns end points and the chains that gave up.

        Times are held as tan(t/2), which turns the hitting time into the root of a quadratic.
        """
        end, mirror = x.clone(), self._mirror.flatten(0, 1)
        chains = torch.arange(len(x), device=x.device)
        for _ in range(_BOUNCES):
            slack, far = (walls - x).clamp_(min=0), walls + x
            reach = torch.addcmul(v * v, slack, far, value=-1).sqrt_()
            hit = torch.where(v > 0, slack / (v + reach), (v - reach) / far)
            first, wall = torch.where(hit >= 0, hit, math.inf).min(-1, keepdim=True)
            bounced = first < left
            step = torch.minimum(first, left)
            double = step.square().add_(1).reciprocal_().mul_(2)
            cos, sin = double - 1, double * step
            x, v = torch.addcmul(x * cos, v, sin), torch.addcmul(v * cos, x, sin, value=-1)
            going = bounced.nonzero()[:, 0]
            if not len(going):
                return end.index_copy_(0, chains, x), None
            v.addcmul_(mirror.index_select(0, rows + wall[:, 0]), v.gather(1, wall), value=-1)
            left = (left - step) / (1 + left * step)
            # Chains with no time left stand still, so they are dropped only when enough have gathered.
            if len(going) <= 0.6 * len(chains) - 20:
                end[chains] = torch.where(bounced, end[chains], x)
                chains, x, v, walls, rows, left = (
                    each.index_select(0, going) for each in (chains, x, v, walls, rows, left)
                )
        unfinished = left[:, 0] > 0
        end[chains[~unfinished]] = x[~unfinished]
        return end, chains[unfinished]

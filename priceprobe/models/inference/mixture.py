"""The posterior of a mixture on log odds: its moments and its draws."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.models.beliefs import MOMENT_DRAWS
from priceprobe.models.inference.algebra import add_rows
from priceprobe.models.inference.noise import normal_noise, positions_at, uniform_noise
from priceprobe.models.inference.steps import StepPosterior
from priceprobe.seeding import seeded

Sites = tuple[Tensor, Tensor]
#: Draws from one GP that are worked out together, which keeps them in the cache.
_TOGETHER = 64


@dataclass(frozen=True)
class LogitMixture:
    """A `Belief` about rates. In each GP the log odds at the ascending prices are ``center + root @ ε``."""

    log_weights: Tensor  # (runs, GPs, and then the steps if there are any), up to a constant
    center: Tensor  # (runs, GPs, prices)
    root: Tensor  # (runs, GPs, prices, rank)
    strict: Tensor  # (GPs,)
    sites: Sites
    ceiling: Tensor  # (runs, prices) log odds above which the likelihood is next to nothing
    steps: StepPosterior | None = None
    #: ``(runs, prices, rank)`` root of what doubt about the blocks' levels adds to the steps' draws.
    step_error: Tensor | None = None
    #: Takes ascending prices to the order of the results.
    order: Tensor | slice = field(default_factory=lambda: slice(None))

    @cached_property
    def weights(self) -> Tensor:
        return self.log_weights.softmax(-1)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        with seeded(0, self.center.device):
            return torch.var_mean(self.sample((MOMENT_DRAWS,)), 0)

    @property
    def mean(self) -> Tensor:
        return self._moments[1]

    @property
    def variance(self) -> Tensor:
        return self._moments[0]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        rates = self.logits(torch.Size(sample_shape).numel()).sigmoid_()[..., self.order]
        return rates.reshape(*sample_shape, *rates.shape[1:])

    def logits(self, n: int) -> Tensor:
        """``(n, runs, prices)`` joint draws, at ascending prices."""
        _, gps, prices, rank = self.root.shape
        chosen = positions_at(self.weights.cumsum(1), uniform_noise(n, len(self.root)))
        run, draw = (chosen == gps).nonzero(as_tuple=True)
        stepped = self.center.new_empty(0, prices)
        # A Gaussian fitted to a falling curve still rises here and there.
        variances = torch.linalg.vector_norm(self.root, dim=-1).square_()
        variance = (self.log_weights[:, None, :gps].softmax(-1) @ variances)[:, 0]
        if self.steps is not None and len(run):
            stepped = self.steps.logits(run)
            if self.step_error is not None:
                falling = (stepped.diff() <= 0).all(-1)
                noise = normal_noise(len(chosen), n, self.step_error.shape[-1]).to(stepped)
                stepped += (noise @ self.step_error.mT).flatten(0, 1).index_select(0, run * n + draw)
                stepped[falling] = make_falling(stepped[falling], variance[run[falling]])
        noise = normal_noise((chosen.numel() - len(run)) * rank)
        return _draws(self.center, self.root, self.strict, self.ceiling, variance, chosen, noise, stepped).transpose(
            0, 1
        )


@on_tensors
def _draws(
    center: Array,
    root: Array,
    strict: Mask,
    ceiling: Array,
    variance: Array,
    chosen: Positions,
    noise: Array,
    stepped: Array,
) -> Array:
    """``(runs, n, prices)`` from the ``chosen`` GPs. The other draws are taken in turn from ``stepped``."""
    (runs, gps, prices, rank), n = root.shape, chosen.shape[1]
    draws, members = np.empty((runs, n, prices)), np.empty(n, np.int64)
    normals, row, pools = np.empty((rank, _TOGETHER)), np.empty(_TOGETHER), np.empty((3, prices))
    used = taken = 0
    for run in range(runs):
        for gp in range(gps + 1):
            count = 0
            for draw in range(n):
                members[count] = draw
                count += chosen[run, draw] == gp
            if gp == gps:
                for member in range(count):
                    for price in range(prices):
                        draws[run, members[member], price] = stepped[taken + member, price]
                taken += count
                break
            for first in range(0, count, _TOGETHER):
                size = min(_TOGETHER, count - first)
                for weight in range(rank):
                    part, used = noise[used : used + size], used + size
                    for member in range(size):
                        normals[weight, member] = part[member]
                for price in range(prices):
                    row.fill(center[run, gp, price])
                    add_rows(row, root[run, gp, price], normals, rank, size)
                    for member in range(size):
                        draws[run, members[first + member], price] = min(row[member], ceiling[run, price])
            for member in range(count if strict[gp] else 0):
                _pool_rises(draws[run, members[member]], variance[run], pools)
    return draws


def make_falling(draws: Tensor, variance: Tensor) -> Tensor:
    """The nearest falling curve to each of ``(..., prices)`` draws, with well-known prices moving least."""
    return _falling(draws.flatten(0, -2), variance.expand_as(draws).flatten(0, -2)).view(draws.shape)


@on_tensors
def _falling(draws: Array, variance: Array) -> Array:
    curves, pools = draws.copy(), np.empty((3, draws.shape[1]))
    for index in range(len(curves)):
        _pool_rises(curves[index], variance[index], pools)
    return curves


@compiled
def _pool_rises(curve: Array, variance: Array, pools: Array) -> None:
    """Isotonic regression in place, by pooling adjacent violators. ``pools`` is ``(3, prices)`` scratch space."""
    count = 0
    for price in range(len(curve)):
        level, weight, first = curve[price], 1 / variance[price], float(price)
        while count and pools[0, count - 1] < level:
            count -= 1
            level += (pools[0, count] - level) * pools[1, count] / (pools[1, count] + weight)
            weight, first = weight + pools[1, count], pools[2, count]
        pools[0, count], pools[1, count], pools[2, count] = level, weight, first
        count += 1
    for price in range(len(curve) - 1, -1, -1):
        curve[price] = pools[0, count - 1]
        count -= price == pools[2, count - 1]

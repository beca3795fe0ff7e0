"""Expected profit at each reserve, from the three parts of the posterior of `CensoredBids`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array
from priceprobe.models.inference.mixture import LogitMixture
from priceprobe.models.inference.noise import beta_draws, normal_noise

_VARIANCE_DRAWS = 64


@dataclass(frozen=True)
class RevenueCurve:
    """A `Belief` about expected profit per auction, as a fraction of the top reserve. Inputs are ascending."""

    reserves: Tensor  # (reserves,)
    hazard: dist.Beta  # (runs, reserves): P(second in cell j | second ≤ the top of cell j)
    cell: dist.Normal  # (runs, reserves): the mean second bid within each cell
    wins: LogitMixture  # q
    unsold: float
    order: Tensor | slice

    def profit(self, hazard: Tensor, cell_noise: Tensor, wins: Tensor) -> Tensor:
        """``(n, runs, reserves)`` in the order of the results, from `parts`."""
        parts = (each.transpose(0, 1) for each in (hazard, cell_noise, wins))
        return _profit(*parts, self.cell.loc, self.cell.scale, self.reserves, self.unsold).transpose(0, 1)[
            ..., self.order
        ]

    @cached_property
    def mean(self) -> Tensor:
        hazard = self.hazard.mean[None]
        return self.profit(hazard, torch.zeros_like(hazard, dtype=torch.float32), self.wins.mean[None])[0]

    @cached_property
    def variance(self) -> Tensor:
        return self.sample((_VARIANCE_DRAWS,)).var(0)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = self.profit(*self.parts(torch.Size(sample_shape).numel()))
        return draws.reshape(*sample_shape, *draws.shape[1:])

    def parts(self, n: int) -> tuple[Tensor, Tensor, Tensor]:
        """``(n, runs, reserves)`` draws of the hazards, of the cells' mean bids in sds from their mean, and of q."""
        hazard = beta_draws(self.hazard.concentration1, self.hazard.concentration0, n)
        cell_noise = normal_noise(*hazard.shape).to(hazard.device)
        return hazard.transpose(0, 1), cell_noise.transpose(0, 1), self.wins.sample((n,))


@on_tensors
def _profit(
    hazard: Array, cell_noise: Array, wins: Array, cell_mean: Array, cell_sd: Array, reserves: Array, unsold: float
) -> Array:
    profit = np.empty(hazard.shape)
    for run in range(hazard.shape[0]):
        for draw in range(hazard.shape[1]):
            at_most, above = 1.0, 0.0
            for at in range(len(reserves) - 1, -1, -1):
                inside, win = at_most * hazard[run, draw, at], wins[run, draw, at]
                bid = cell_mean[run, at] + cell_sd[run, at] * cell_noise[run, draw, at]
                at_most, above = at_most - inside, above + inside * bid
                profit[run, draw, at] = above + at_most * (win * reserves[at] + (1 - win) * unsold)
    return profit

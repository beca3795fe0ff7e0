"""The posterior of a mixture of GPs on log odds: its moments and its draws."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

Sites = tuple[Tensor, Tensor]

_NODES, _WEIGHTS = (torch.from_numpy(each) for each in np.polynomial.hermite_e.hermegauss(11))


@dataclass(frozen=True)
class LogitMixture:
    """A `Belief` about rates. In each component the log odds at the knots are ``center + root @ ε``."""

    weights: Tensor  # (runs, components)
    center: Tensor  # (runs, components, knots)
    root: Tensor  # (runs, components, knots, rank)
    basis: Tensor  # (runs or 1, prices, knots), ascending
    falling: bool
    sites: Sites
    ceiling: Tensor  # (runs, prices) log odds that the counts alone rule out
    #: Takes ascending prices to the order of the results.
    order: Tensor | slice = field(default_factory=lambda: slice(None))

    @cached_property
    def nodes(self) -> tuple[Tensor, Tensor]:
        """Quadrature for each price's rate: values ``(nodes, runs, prices)`` and weights ``(nodes, runs, 1)``."""
        mean, sd = (self.center @ self.basis.mT, torch.linalg.vector_norm(self.basis[:, None] @ self.root, dim=-1))
        values = torch.addcmul(mean.transpose(0, 1), sd.transpose(0, 1), _NODES.to(sd)[:, None, None, None])
        weights = (_WEIGHTS / _WEIGHTS.sum()).to(sd)[:, None, None] * self.weights.T
        if self.falling:
            # Every quantile of a falling curve falls. Each is held by the neighbour that narrows it.
            half = len(_NODES) // 2
            values[-half:] = values[-half:].cummin(-1).values
            values[:half] = values[:half].flip(-1).cummax(-1).values.flip(-1)
        return values.clamp_(max=self.ceiling).sigmoid_().flatten(0, 1), weights.flatten(0, 1)[..., None]

    @cached_property
    def mean(self) -> Tensor:
        values, weights = self.nodes
        return (values * weights).sum(0)[:, self.order]

    @cached_property
    def variance(self) -> Tensor:
        values, weights = self.nodes
        return ((values - (values * weights).sum(0)).square_() * weights).sum(0)[:, self.order]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        logits = self.logits(torch.Size(sample_shape).numel()).transpose(0, 1) @ self.basis.mT
        rates = logits.transpose(0, 1).clamp_(max=self.ceiling).sigmoid_()[..., self.order]
        return rates.reshape(*sample_shape, *rates.shape[1:])

    def logits(self, n: int) -> Tensor:
        """``(n, runs, knots)`` joint draws."""
        runs, _, knots, rank = self.root.shape
        noise = self.root.new_empty(runs, rank, n).normal_()
        every = (self.root.flatten(1, 2) @ noise).unflatten(1, (-1, knots)).add_(self.center[..., None])
        chosen = torch.multinomial(self.weights, n, replacement=True)[:, None, None].expand(-1, -1, knots, -1)
        draws = every.gather(1, chosen)[:, 0].permute(2, 0, 1).contiguous()
        if not self.falling:
            return draws
        return make_falling(draws, (self.weights[..., None] * self.root.square().sum(-1)).sum(1))


def make_falling(draws: Tensor, variance: Tensor) -> Tensor:
    """The nearest falling curve to each of ``(n, runs, knots)`` draws, with well-known knots moving least.

    This flattens the free components' curves, and the few rises that a Gaussian fit allows the strict ones.
    """
    rising = (draws.diff() > 0).any(-1)
    curves, weights = draws[rising].cpu().numpy(), variance.reciprocal().expand_as(draws)[rising].cpu().numpy()
    if len(curves):
        # Laid end to end, each wholly below the one before, they take a single call.
        steps = np.cumsum(np.append(0, curves[1:].max(1) - curves[:-1].min(1) + 1))[:, None]
        fitted = isotonic_regression((curves - steps).ravel(), weights=weights.ravel(), increasing=False).x
        draws[rising] = torch.from_numpy(fitted.reshape(curves.shape) + steps).to(draws)
    return draws

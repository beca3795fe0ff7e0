"""The posterior of a mixture on log odds: its moments and its draws."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor
from torch.nn.functional import one_hot

from priceprobe.models.beliefs import MOMENT_DRAWS
from priceprobe.models.inference.steps import StepPosterior
from priceprobe.seeding import seeded

Sites = tuple[Tensor, Tensor]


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
        runs, gps, prices, rank = self.root.shape
        chosen = torch.multinomial(self.weights, n, replacement=True)
        stepped, gp = chosen == gps, chosen.clamp(max=gps - 1)
        noise = one_hot(gp, gps)[..., None] * self.root.new_empty(runs, n, 1, rank).normal_()
        rows = gp[..., None].expand(-1, -1, prices)
        draws = torch.baddbmm(self.center.gather(1, rows), noise.flatten(2), self.root.mT.flatten(1, 2))
        draws.clamp_(max=self.ceiling[:, None])
        falling = self.strict[gp]
        if self.steps is not None and stepped.any():
            wanted = stepped.sum(1, keepdim=True)
            steps = self.steps.logits(int(wanted.max()))
            used = torch.arange(steps.shape[1], device=steps.device) < wanted
            falling[stepped] = self.step_error is not None and (steps.diff() <= 0).all(-1)[used]
            if self.step_error is not None:
                steps += steps.new_empty(*steps.shape[:2], self.step_error.shape[-1]).normal_() @ self.step_error.mT
            draws[stepped] = steps[used]
        # A Gaussian fitted to a falling curve still rises here and there.
        variance = (self.log_weights[:, None, :gps].softmax(-1) @ self.root.square().sum(-1)).expand_as(draws)
        draws[falling] = make_falling(draws[falling], variance[falling])
        return draws.transpose(0, 1)


def make_falling(draws: Tensor, variance: Tensor) -> Tensor:
    """The nearest falling curve to each of ``(..., prices)`` draws, with well-known prices moving least."""
    rising = (draws.diff() > 0).any(-1)
    curves, weights = draws[rising].cpu().numpy(), variance.reciprocal().expand_as(draws)[rising].cpu().numpy()
    if len(curves):
        # Laid end to end, each wholly below the one before, they take a single call.
        steps = np.cumsum(np.append(0, curves[1:].max(1) - curves[:-1].min(1) + 1))[:, None]
        fitted = isotonic_regression((curves - steps).ravel(), weights=weights.ravel(), increasing=False).x
        draws[rising] = torch.from_numpy(fitted.reshape(curves.shape) + steps).to(draws)
    return draws

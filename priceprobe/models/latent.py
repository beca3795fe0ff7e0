"""A mixture of GPs on log odds, fitted to binomial counts by expectation propagation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from priceprobe.models.basis import hats
from priceprobe.models.covariance import covariance_root
from priceprobe.models.levels import Levels
from priceprobe.models.prior import Component
from priceprobe.models.propagation import (
    Approximation,
    Moments,
    binomial_moments,
    positive_moments,
    propagate,
)

Sites = tuple[Tensor, Tensor]

_NODES, _WEIGHTS = (torch.from_numpy(each) for each in np.polynomial.hermite_e.hermegauss(11))


@dataclass
class LogitMixture:
    """A `Belief` about rates. In each component the log odds at the knots are ``center + root @ ε``."""

    weights: Tensor  # (runs, components)
    center: Tensor  # (runs, components, knots)
    root: Tensor  # (runs, components, knots, rank)
    basis: Tensor  # (runs or 1, prices, knots), ascending
    falling: bool
    sites: Sites
    evidence: Tensor  # (runs,) log marginal likelihood, without the binomial coefficients
    ceiling: Tensor  # (runs, prices) log odds that the counts alone rule out
    #: ``(2, runs, prices)`` rates that the counts do not rule out, and rates that a price's own sales suggest.
    bounds: Tensor
    #: ``(runs, prices)`` 1 where the blocks differ in level, so that only comparisons within a block can be trusted.
    uneven: Tensor
    #: ``(runs, prices)`` trials in all, the same in every column.
    seen: Tensor
    #: Takes ascending prices to the order of the results.
    order: Tensor | slice = field(default_factory=lambda: slice(None))

    @property
    def hopes(self) -> Tensor:
        """`bounds` in the order of the results. They owe nothing to the prior."""
        return self.bounds[..., self.order]

    @cached_property
    def nodes(self) -> tuple[Tensor, Tensor]:
        """Quadrature for each price's rate: values ``(nodes, runs, prices)`` and weights ``(nodes, runs, 1)``."""
        mean, sd = (
            self.center @ self.basis.mT,
            torch.linalg.vector_norm(self.basis[:, None] @ self.root, dim=-1),
        )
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
        return _make_falling(draws, (self.weights[..., None] * self.root.square().sum(-1)).sum(1))


def _make_falling(draws: Tensor, variance: Tensor) -> Tensor:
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


def _upper_bounds(trials: Tensor, successes: Tensor, levels: Levels | None, falling: bool) -> Tensor:
    """``(2, runs, prices)`` rates above which the counts alone make each price's very unlikely, and unlikely.

    At a price that never sold the posterior has a long lower tail and a wall above. A Gaussian fitted to it puts
    mass beyond the wall, and times a high price that mass would win. Where rates fall, the pooled rate of any run
    of lower prices is a bound too.
    """
    if levels is not None:
        trials = trials * (levels.offset - 2 * levels.doubt.norm(dim=-1)).exp().clamp(max=1)
    counts, width = torch.stack([trials, successes]), 1
    bound = torch.ones_like(counts)
    sds, extra = trials.new_tensor([[3.5, 1.5], [4.0, 1.5]])[..., None, None]
    while width < (2 * trials.shape[-1] if falling else 2):
        bound = torch.minimum(bound, (counts[1] + sds * counts[1].sqrt() + extra) / counts[0])
        counts = counts + torch.nn.functional.pad(counts, (width, 0))[..., :-width]
        width *= 2
    return bound.cummin(-1).values if falling else bound


class LatentGP:
    """The prior factors of a mixture, on ``knots`` of the prices, with straight lines between them.

    Args:
        features: ``(runs or 1, prices, 2)`` from `price_features`, ascending.
        falling: Whether every curve must fall, and not only those of the strict components.
    """

    def __init__(self, features: Tensor, components: Sequence[Component], knots: int, falling: bool) -> None:
        lists, prices, _ = features.shape
        chosen = features[:, torch.linspace(0, prices - 1, min(knots, prices)).round().long()]
        self.knots, self.falling = chosen[..., 0], falling
        self.basis = hats(features[..., 0], self.knots[:, None])
        with torch.no_grad():
            priors = [component.at(chosen) for component in components]
            self.mean = torch.stack([prior.mean for prior in priors], 1)
            self.root = covariance_root(torch.stack([prior.covariance_matrix for prior in priors], 1))
        eye = torch.eye(chosen.shape[1]).to(features)
        drops = eye[:-1] - eye[1:] if any(component.strict for component in components) else eye[:0]
        rows = torch.cat([self.basis, drops.expand(lists, -1, -1)], 1)
        self._design, self._offset = rows[:, None] @ self.root, self.mean @ rows.mT
        self._strict = torch.tensor([component.strict for component in components], device=features.device)
        self._log_prior = features.new_tensor([component.weight for component in components]).log().log_softmax(0)
        # The constraint cuts more off one component than another, so each is renormalised by its own share.
        nothing = features.new_zeros(lists, prices)
        self._no_sites = torch.zeros_like(self._offset), torch.zeros_like(self._offset)
        empty = self._propagate(nothing, nothing, None, None, 0.02)
        self._log_prior = self._log_prior - empty.evidence.view(lists, -1)
        self._no_sites = empty.precision.view_as(self._offset), empty.shift.view_as(self._offset)

    def fit(
        self,
        trials: Tensor,
        successes: Tensor,
        levels: Levels | None = None,
        sites: Sites | None = None,
        tolerance: float = 0.01,
    ) -> LogitMixture:
        """The posterior after ``(runs, prices)`` counts, starting from the ``sites`` of an earlier one."""
        fit = self._propagate(trials, successes, levels, sites, tolerance)
        shape, knots = (len(trials), len(self._strict)), self.knots.shape[1]
        joint = fit.evidence.view(shape) + self._log_prior
        weights = joint.softmax(-1)
        fit.warn_if_unsettled(weights.flatten())
        center = self.mean + (self.root @ fit.center[:, :knots].view(*shape, knots, 1))[..., 0]
        root = self.root @ fit.root[:, :knots].unflatten(0, shape)
        sites = fit.precision, fit.shift
        bounds = _upper_bounds(trials, successes, levels, self.falling)
        uneven = 0 * trials + (0 if levels is None else levels.spread[:, None] > 0)
        seen = trials.sum(-1, keepdim=True).expand_as(trials)
        own = torch.minimum(bounds[1], (successes + successes.sqrt()) / trials.clamp(min=1))
        hopes = torch.stack([bounds[1], own])
        ceiling, evidence = bounds[0].logit(1e-15), joint.logsumexp(-1)
        return LogitMixture(
            weights, center, root, self.basis, self.falling, sites, evidence, ceiling, hopes, uneven, seen
        )

    def _propagate(
        self, trials: Tensor, successes: Tensor, levels: Levels | None, sites: Sites | None, tolerance: float
    ) -> Approximation:
        (runs, prices), components = trials.shape, len(self._strict)

        def lanes_of(shared: Tensor) -> Tensor:
            return shared.repeat_interleave(runs // len(shared), 0).flatten(0, 1)

        design, offset = lanes_of(self._design), lanes_of(self._offset)
        if levels is not None:
            offset[:, :prices] += levels.offset.repeat_interleave(components, 0)
            doubt = torch.nn.functional.pad(levels.doubt, (0, 0, 0, offset.shape[1] - prices))
            design = torch.cat([design, doubt.repeat_interleave(components, 0)], -1)
        trials, successes = (each.repeat_interleave(components, 0) for each in (trials, successes))
        strict = self._strict.repeat(runs)

        def tilt(lanes: Tensor, mean: Tensor, variance: Tensor, start: Tensor) -> Moments:
            moments = torch.zeros_like(mean), mean.clone(), variance.clone()
            shown = trials[lanes]
            at = shown.nonzero(as_tuple=True)
            parts: list[tuple[Any, Moments]] = []
            if len(at[0]):
                parts.append((at, binomial_moments(mean[at], variance[at], start[at], shown[at], successes[lanes][at])))
            if mean.shape[1] > prices:
                drops = strict[lanes].nonzero()[:, 0], slice(prices, None)
                parts.append((drops, positive_moments(mean[drops], variance[drops])))
            for where, values in parts:
                for whole, part in zip(moments, values, strict=True):
                    whole[where] = part
            return moments

        start = sites or (lanes_of(self._no_sites[0]), lanes_of(self._no_sites[1]))
        return propagate(design, offset, tilt, start, tolerance)

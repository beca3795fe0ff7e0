"""A mixture of GPs on log odds, fitted to binomial counts by expectation propagation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from priceprobe.models.effective import rate_bound
from priceprobe.models.inference.basis import hats
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.inference.mixture import LogitMixture, Sites
from priceprobe.models.inference.propagation import (
    Approximation,
    Moments,
    binomial_moments,
    positive_moments,
    propagate,
)
from priceprobe.models.prior import Component
from priceprobe.models.time.levels import Levels

#: How near its fixed point a fit must come, in posterior sds. A policy refits so often that it needs less.
TOLERANCE, POLICY_TOLERANCE = 0.01, 0.15
#: No rate is believed beyond this many standard errors, and this many more sales, above what the counts show.
_CEILING = 3.5, 4.0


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
        tolerance: float = TOLERANCE,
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
        # At a price that never sold the posterior has a long lower tail and a wall above. A Gaussian fitted to it
        # puts mass beyond the wall, and times a high price that mass would win.
        ceiling = rate_bound(
            trials if levels is None else levels.least_visitors(trials), successes, *_CEILING, self.falling
        )
        return LogitMixture(weights, center, root, self.basis, self.falling, sites, ceiling.logit(1e-15))

    def _propagate(
        self, trials: Tensor, successes: Tensor, levels: Levels | None, sites: Sites | None, tolerance: float
    ) -> Approximation:
        (runs, prices), components = trials.shape, len(self._strict)

        def per_component(shared: Tensor) -> Tensor:
            return shared.repeat_interleave(runs // len(shared), 0).flatten(0, 1)

        design, offset = per_component(self._design), per_component(self._offset)
        if levels is not None:
            offset[:, :prices] += levels.offset.repeat_interleave(components, 0)
            error = levels.error.new_zeros(len(levels.error), offset.shape[1], levels.error.shape[-1])
            error[:, :prices] = levels.error
            design = torch.cat([design, error.repeat_interleave(components, 0)], -1)
        trials, successes = (each.repeat_interleave(components, 0) for each in (trials, successes))
        strict = self._strict.repeat(runs)

        def tilt(active: Tensor, mean: Tensor, variance: Tensor, start: Tensor) -> Moments:
            moments = torch.zeros_like(mean), mean.clone(), variance.clone()
            shown = trials[active]
            at = shown.nonzero(as_tuple=True)
            parts: list[tuple[Any, Moments]] = []
            if len(at[0]):
                parts.append(
                    (at, binomial_moments(mean[at], variance[at], start[at], shown[at], successes[active][at]))
                )
            if mean.shape[1] > prices:
                drops = strict[active].nonzero()[:, 0], slice(prices, None)
                parts.append((drops, positive_moments(mean[drops], variance[drops])))
            for where, values in parts:
                for whole, part in zip(moments, values, strict=True):
                    whole[where] = part
            return moments

        start = sites or (per_component(self._no_sites[0]), per_component(self._no_sites[1]))
        return propagate(design, offset, tilt, start, tolerance)

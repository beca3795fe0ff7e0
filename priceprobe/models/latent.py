"""A mixture on log odds, fitted to binomial counts: its GPs by expectation propagation, and its steps exactly."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.errors import NumericalError
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.inference.mixture import LogitMixture, Sites
from priceprobe.models.inference.propagation import Approximation, propagate
from priceprobe.models.inference.steps import StepPosterior
from priceprobe.models.inference.tilts import NODE_COUNT, binomial, positive
from priceprobe.models.prior import Prior, Steps, smooth_parts
from priceprobe.models.time.levels import Levels


@dataclass(frozen=True)
class Accuracy:
    """How closely a posterior is worked out.

    Attributes:
        tolerance: How near its fixed point a GP must come, in posterior sds.
        fineness: The steps' cells per standard error.
        knots: How many prices the GPs are resolved at while there is little data.
    """

    tolerance: float
    fineness: float
    knots: int


#: A policy refits so often that it needs less.
FINE, QUICK = Accuracy(0.01, 2.0, 80), Accuracy(0.15, 0.7, 20)
#: No GP's rate is believed beyond this many standard errors above the counts at its price.
_WALL = 4.0
#: Directions in which the knots vary less than this share of the most are rounding error.
_RANK_TOLERANCE = 1e-7


def ceiling(trials: Tensor, successes: Tensor) -> Tensor:
    """The log odds above which the likelihood is next to nothing.

    At a price that never sold the posterior has a long lower tail and a wall above. A Gaussian fitted to it puts mass
    beyond the wall, and times a high price that mass would win.
    """
    return ((successes.sqrt() + _WALL / 2).square() / trials).clamp(max=1).logit()


class LatentGP:
    """The prior factors of a mixture. Each GP is resolved at ``knots`` of the prices, and takes its mean between them.

    Args:
        features: ``(runs or 1, prices, 2)`` from `price_features`, ascending.
    """

    def __init__(self, features: Tensor, prior: Prior, knots: int) -> None:
        lists, prices, _ = features.shape
        gps, steps = smooth_parts(prior), [each for each in prior if isinstance(each, Steps)]
        self._chain = steps[0].chain(features) if steps else None
        chosen = torch.linspace(0, prices - 1, min(knots, prices), device=features.device).round().long()
        with torch.no_grad():
            moments = [each.moments(features, features[:, chosen]) for each in gps]
            self.mean, cross = (torch.stack(each, 1) for each in zip(*moments, strict=True))
        self.root = covariance_root(cross[:, :, chosen])
        if knots < prices:
            self.root = cross @ torch.linalg.pinv(self.root, rtol=_RANK_TOLERANCE).mT
        self._strict = torch.tensor([each.strict for each in gps], device=features.device)
        self._design, self._offset = (
            torch.cat([each, -each[:, :, chosen].diff(dim=2)], 2) if self._strict.any() else each
            for each in (self.root, self.mean)
        )
        # The constraint cuts more off one GP than another, so each is renormalised by its own share.
        nothing = features.new_zeros(lists, prices)
        self._no_sites = torch.zeros_like(self._offset), torch.zeros_like(self._offset)
        empty = self._propagate(nothing, nothing, nothing[:, None], None, None, FINE.tolerance)
        self._no_sites = empty.precision.view_as(self._offset), empty.shift.view_as(self._offset)
        weights = [gp.weight for gp in gps] + [each.weight for each in steps]
        self._log_prior = (features.new_tensor([weights] * lists) / sum(weights)).log()
        self._log_prior[:, : len(gps)] -= empty.evidence.view(lists, -1)

    def of_lists(self, chosen: Tensor) -> Self:
        """The factors of some of its lists, in that order."""
        found = copy.copy(self)
        for name in ("mean", "root", "_design", "_offset", "_log_prior"):
            setattr(found, name, getattr(self, name)[chosen])
        found._no_sites = self._no_sites[0][chosen], self._no_sites[1][chosen]
        found._chain = self._chain and self._chain.of_lists(chosen)
        return found

    def fit(
        self,
        trials: Tensor,
        successes: Tensor,
        levels: Levels | None = None,
        sites: Sites | None = None,
        accuracy: Accuracy = FINE,
        added: Tensor | None = None,
    ) -> LogitMixture:
        """The posterior after ``(runs, prices)`` counts, starting from the ``sites`` of an earlier one.

        ``(runs, GPs, prices)`` log odds may be ``added`` to the GPs' prior means.
        """
        added = torch.zeros_like(trials)[:, None] if added is None else added
        fit = self._propagate(trials, successes, added, levels, sites, accuracy.tolerance)
        shape, knots = (len(trials), len(self._strict)), self.root.shape[-1]
        center = self.mean + added + (self.root @ fit.center[:, :knots].view(*shape, knots, 1))[..., 0]
        root = self.root @ fit.root[:, :knots].unflatten(0, shape)
        evidence, steps, step_error = fit.evidence.view(shape), None, None
        if self._chain is not None:
            offset, correction = torch.zeros_like(trials) if levels is None else levels.offset, 0 * trials[:, 0]
            if levels is not None and levels.error.numel():
                # The steps are fitted at the levels that the likeliest GP finds, and share its doubt about them.
                likeliest = (evidence + self._log_prior[:, :-1]).argmax(1)
                row = likeliest + shape[1] * torch.arange(len(trials), device=trials.device)
                found, sd = fit.center[row, knots:], fit.root.diagonal(0, 1, 2)[row, knots:]
                offset = offset + (levels.error @ found[..., None])[..., 0]
                correction, step_error = (sd.log() - found.square() / 2).sum(1), root.flatten(0, 1)[row, :, knots:]
            steps = StepPosterior(self._chain, trials, successes, offset, accuracy.fineness)
            evidence = torch.cat([evidence, (steps.evidence + correction)[:, None]], 1)
        lift = 0 if levels is None else levels.offset - _WALL * levels.error.norm(dim=-1)
        highest = ceiling(trials, successes) - lift
        sites, joint = (fit.precision, fit.shift), evidence + self._log_prior
        if joint.isnan().any():
            raise NumericalError("The weights of the mixture are NaN; check the prior and the size of the counts.")
        mixture = LogitMixture(joint, center, root, self._strict, sites, highest, steps, step_error)
        fit.warn_if_unsettled(mixture.weights[:, : shape[1]].flatten())
        return mixture

    def _propagate(
        self,
        trials: Tensor,
        successes: Tensor,
        added: Tensor,
        levels: Levels | None,
        sites: Sites | None,
        tolerance: float,
    ) -> Approximation:
        (runs, prices), components = trials.shape, len(self._strict)

        def per_component(shared: Tensor) -> Tensor:
            return shared.repeat_interleave(runs // len(shared), 0).flatten(0, 1)

        design, offset = self._design.flatten(0, 1), per_component(self._offset)
        offset[:, :prices] += added.expand(runs, components, -1).flatten(0, 1)
        if levels is not None:
            offset[:, :prices] += levels.offset.repeat_interleave(components, 0)
        if levels is not None and levels.error.numel():
            error = levels.error.new_zeros(len(levels.error), offset.shape[1], levels.error.shape[-1])
            error[:, :prices] = levels.error
            design = torch.cat([per_component(self._design), error.repeat_interleave(components, 0)], -1)
        start = sites or (per_component(self._no_sites[0]), per_component(self._no_sites[1]))
        return propagate(design, offset, partial(_tilt, trials, successes, self._strict), start, tolerance)


@on_tensors
def _tilt(
    trials: Array, successes: Array, strict: Mask, rows: Positions, mean: Array, variance: Array, start: Array
) -> tuple[Array, Array, Array]:
    """A row is one GP of one run. Its factors are the counts at each price, and then if it is strict its drops."""
    log_z, new_mean, new_variance, scratch = np.zeros(mean.shape), mean.copy(), variance.copy(), np.empty(NODE_COUNT)
    prices = trials.shape[1]
    for row in range(len(rows)):
        run, gp = divmod(rows[row], len(strict))
        for at in range(mean.shape[1] if strict[gp] else prices):
            if at >= prices:
                moments = positive(mean[row, at], variance[row, at])
            elif trials[run, at]:
                counts = trials[run, at], successes[run, at]
                moments = binomial(mean[row, at], variance[row, at], start[row, at], counts[0], counts[1], scratch)
            else:
                continue
            log_z[row, at], new_mean[row, at], new_variance[row, at] = moments
    return log_z, new_mean, new_variance

"""Expectation propagation for a Gaussian seen through one-dimensional factors.

The latent ``z`` is standard normal, and factor ``i`` looks at ``offset[i] + design[i] @ z``. Each factor is
replaced by a Gaussian site (a fixed-noise pseudo-observation) that matches its effect on mean and variance.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import NumericalError, NumericalWarning
from priceprobe.models.inference.algebra import add_rows, dot, factorise, fill_gram, fill_root, solve

#: Log normaliser, mean and variance of (cavity × factor), each ``(rows, factors)``.
Moments = tuple[Tensor, Tensor, Tensor]
#: Takes the rows still at work, the cavity's mean and variance, and the current posterior mean.
Tilt = Callable[[Tensor, Tensor, Tensor, Tensor], Moments]

_NODES, _WEIGHTS = (torch.from_numpy(each) for each in np.polynomial.hermite_e.hermegauss(7))
_LOG_WEIGHTS = (_WEIGHTS / _WEIGHTS.sum()).log() + _NODES.square() / 2


@dataclass(frozen=True)
class Approximation:
    """A Gaussian fit per row: ``z ≈ center + root @ ε``, and the sites that give it."""

    center: Tensor  # (rows, d)
    root: Tensor  # (rows, d, d)
    precision: Tensor  # (rows, factors)
    shift: Tensor  # (rows, factors): precision × pseudo-observation
    evidence: Tensor  # (rows,) log marginal likelihood
    error: Tensor  # (rows,) largest mismatch left, in posterior sds
    matched: Tensor  # (rows, 2, factors) the precision and shift that a further sweep would move towards

    def warn_if_unsettled(self, weight: Tensor | float = 1.0) -> None:
        """Warn if a row that matters is still more than half an sd from its fixed point."""
        worst = float((self.error * weight).max())
        if worst > 0.5:
            message = f"Expectation propagation stopped {worst:.1f} sd from its fixed point; the posterior is rough."
            warnings.warn(message, NumericalWarning, stacklevel=2)


def propagate(
    design: Tensor,
    offset: Tensor,
    tilt: Tilt,
    sites: tuple[Tensor, Tensor] | None = None,
    tolerance: float = 0.02,
    sweeps: int = 200,
) -> Approximation:
    """Damped parallel sweeps until each row meets ``tolerance``. Finished rows leave the batch.

    Args:
        design: ``(rows, factors, d)``, or fewer that the rows take in turn.
        offset: ``(rows, factors)``.
        sites: Precision and shift to start from.
    """
    precision, shift = sites if sites is not None else (torch.zeros_like(offset), torch.zeros_like(offset))
    rows, columns = torch.arange(len(offset), device=offset.device), design.mT.contiguous()
    result = None
    for sweep in range(sweeps):
        center, root, mean, variance, penalty = _posterior(offset, precision, shift, columns, rows)
        kept = (1 - precision * variance).clamp(min=1e-12)
        cavity_variance = variance / kept
        cavity_mean = mean + cavity_variance * (precision * mean - shift)
        log_z, new_mean, new_variance = tilt(rows, cavity_mean, cavity_variance, mean)
        # A negative site precision could make the posterior improper, so such a site matches the mean alone.
        new_variance = torch.minimum(new_variance, cavity_variance)
        error = ((new_mean - mean).abs() * variance.rsqrt() + (new_variance / variance).log().abs() / 2).amax(-1)
        evidence = (log_z - kept.log() / 2 + (mean - cavity_mean).square() / (2 * cavity_variance)).sum(-1) - penalty
        matched = torch.stack(
            [1 / new_variance - 1 / cavity_variance, new_mean / new_variance - cavity_mean / cavity_variance], 1
        )
        current = Approximation(center, root, precision, shift, evidence, error, matched)
        if result is None:
            result = Approximation(center, root, precision.clone(), shift.clone(), evidence, error, matched)
        else:
            for field in fields(result):
                getattr(result, field.name)[rows] = getattr(current, field.name)

        working = (error > tolerance).nonzero()[:, 0]
        if not len(working):
            break
        # Factors that say the same thing overshoot when updated together; slow rows get smaller steps.
        step = max(0.9 * 0.85**sweep, 0.25 if sweep < 40 else 0.1)
        precision, shift = precision.lerp(matched[:, 0], step), shift.lerp(matched[:, 1], step)
        if len(working) < len(rows):
            rows, offset, precision, shift = (each[working] for each in (rows, offset, precision, shift))
    assert result is not None
    if not result.evidence.isfinite().all():
        raise NumericalError("Expectation propagation gave NaN; check the kernel and the size of the counts.")
    return result


@on_tensors
def _posterior(offset: Array, precision: Array, shift: Array, columns: Array, rows: Positions) -> tuple[Array, ...]:
    """The latent's center and root, the factors' means and variances, and log det L + ‖center‖² / 2."""
    (count, factors), d = offset.shape, columns.shape[1]
    centers, roots, penalty = np.empty((count, d)), np.empty((count, d, d)), np.empty(count)
    means, variances = offset.copy(), np.full((count, factors), 1e-200)
    work, gram, factor = np.empty((d, factors)), np.empty((d, d)), np.empty((d, d))
    weights, residual, target, pull = np.empty(factors), np.empty(factors), np.empty(d), np.empty(d)
    for row in range(count):
        design = columns[rows[row] % len(columns)]
        for each in range(factors):
            weights[each] = math.sqrt(max(precision[row, each], 0.0))
            residual[each] = shift[row, each] - precision[row, each] * offset[row, each]
        for latent in range(d):
            target[latent] = dot(design[latent], residual, factors)
            for each in range(factors):
                work[latent, each] = design[latent, each] * weights[each]
        fill_gram(gram, work, d, factors)
        log_determinant = factorise(factor, gram, 1.0, d)
        solve(pull, factor, target, 1.0, d)
        fill_root(roots[row], factor, d)
        for latent in range(d):
            centers[row, latent] = dot(roots[row, latent], pull, d)
            # This becomes a row of L⁻¹·designᵀ.
            projected, scale = work[latent], -1 / factor[latent, latent]
            for each in range(factors):
                residual[each] = -design[latent, each]
            add_rows(residual, factor[latent], work, latent, factors)
            for each in range(factors):
                projected[each] = scale * residual[each]
                variances[row, each] += projected[each] * projected[each]
        add_rows(means[row], pull, work, d, factors)
        penalty[row] = log_determinant + dot(centers[row], centers[row], d) / 2
    return centers, roots, means, variances, penalty


def positive_moments(mean: Tensor, variance: Tensor) -> Moments:
    """Moments of a normal cut off below 0."""
    sd = variance.sqrt()
    z = mean / sd
    hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))
    # Far in the tail the exact formulas cancel to noise, and the cut normal is nearly exponential.
    far, tail = z < -100, z.square().reciprocal()
    gap = torch.where(far, (2 * tail - 1) / z, z + hazard)
    shrink = torch.where(far, tail * (1 - 6 * tail), 1 - hazard * gap)
    return torch.special.log_ndtr(z), sd * gap, variance * shrink


def binomial_moments(mean: Tensor, variance: Tensor, start: Tensor, trials: Tensor, successes: Tensor) -> Moments:
    """Moments of a normal logit after binomial data."""
    # The mode lies between the cavity's mean and the data's own logit. Newton's method is held inside.
    low = torch.maximum(mean - variance * (trials - successes), mean.clamp(max=-25) - 5)
    high = torch.minimum(mean + variance * successes, mean.clamp(min=25) + 5)
    mode = start.clamp(low, high)
    for _ in range(60):
        rate = mode.sigmoid()
        curvature = 1 / variance + trials * rate * (1 - rate)
        step = (successes - trials * rate - (mode - mean) / variance) / curvature
        if (step.square() * curvature).max() < 0.01:
            mode = mode + step
            break
        low, high = torch.where(step > 0, mode, low), torch.where(step < 0, mode, high)
        moved = mode + step
        mode = torch.where((moved >= low) & (moved <= high) & (step.abs() < 4), moved, (low + high) / 2)
    return moments_around(mode, curvature, lambda x: successes * x - trials * softplus(x, threshold=40), mean, variance)


def moments_around(
    mode: Tensor, curvature: Tensor, log_likelihood: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor
) -> Moments:
    """Those of a normal times a likelihood, whose product has this ``mode``, by Gauss–Hermite quadrature."""
    sd = curvature.rsqrt()
    nodes, log_weights = (each.to(mean).reshape(-1, *[1] * mean.ndim) for each in (_NODES, _LOG_WEIGHTS))
    points = torch.addcmul(mode, sd, nodes)
    log_density = log_likelihood(points)
    log_density += log_weights - (points - mean).square() / (2 * variance)
    top = log_density.amax(0)
    weight = (log_density - top).exp_()
    total = weight.sum(0)
    first = (weight * nodes).sum(0) / total
    second = ((weight * nodes.square()).sum(0) / total - first.square()).clamp(min=0.05)
    return top + (total * sd * variance.rsqrt()).log(), mode + sd * first, second / curvature

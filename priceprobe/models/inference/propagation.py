"""Expectation propagation for a Gaussian seen through one-dimensional factors.

The latent ``z`` is standard normal, and factor ``i`` looks at ``offset[i] + design[i] @ z``. Each factor is
replaced by a Gaussian site (a fixed-noise pseudo-observation) that matches its effect on mean and variance.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import NumericalError, NumericalWarning
from priceprobe.models.inference.algebra import add_rows, dot, factorise, fill_gram, fill_root, solve
from priceprobe.models.inference.tilts import Moments

#: Takes the rows still at work, the cavity's mean and variance, and the current posterior mean.
Tilt = Callable[[Tensor, Tensor, Tensor, Tensor], Moments]
#: Factors that say the same thing overshoot when updated together, so each sweep takes a smaller share of the step,
#: down to a least one. Rows that still swing after so many sweeps take a smaller one yet.
_FIRST_STEP, _DECAY, _LEAST_STEP, _PATIENCE, _LAST_STEP = 0.9, 0.85, 0.25, 40, 0.1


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
        center, root, mean, variance, cavity, penalty = _posterior(offset, precision, shift, columns, rows)
        matched, error, evidence = _match(mean, variance, cavity, *tilt(rows, cavity[0], cavity[1], mean))
        current = Approximation(center, root, precision, shift, evidence - penalty, error, matched)
        if result is None:
            result = replace(current, precision=precision.clone(), shift=shift.clone())
        else:
            for field in fields(result):
                getattr(result, field.name)[rows] = getattr(current, field.name)

        working = (error > tolerance).nonzero()[:, 0]
        if not len(working):
            break
        step = max(_FIRST_STEP * _DECAY**sweep, _LEAST_STEP if sweep < _PATIENCE else _LAST_STEP)
        precision, shift = precision.lerp(matched[:, 0], step), shift.lerp(matched[:, 1], step)
        if len(working) < len(rows):
            rows, offset, precision, shift = (each[working] for each in (rows, offset, precision, shift))
    assert result is not None
    if not result.evidence.isfinite().all():
        raise NumericalError("Expectation propagation gave NaN; check the kernel and the size of the counts.")
    return result


@on_tensors
def _posterior(offset: Array, precision: Array, shift: Array, columns: Array, rows: Positions) -> tuple[Array, ...]:
    """The latent's center and root, the factors' means and variances, both without their own site, and a penalty.

    That is log det L + ‖center‖² / 2, for the Cholesky factor L of the latent's precision.
    """
    (count, factors), d = offset.shape, columns.shape[1]
    centers, roots, penalty = np.empty((count, d)), np.empty((count, d, d)), np.empty(count)
    means, variances = offset.copy(), np.full((count, factors), 1e-200)
    cavity = np.empty((2, count, factors))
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
        for each in range(factors):
            mean, site = means[row, each], precision[row, each]
            wide = variances[row, each] / max(1 - site * variances[row, each], 1e-12)
            cavity[0, row, each], cavity[1, row, each] = mean + wide * (site * mean - shift[row, each]), wide
        penalty[row] = log_determinant + dot(centers[row], centers[row], d) / 2
    return centers, roots, means, variances, cavity, penalty


@on_tensors
def _match(
    mean: Array, variance: Array, cavity: Array, log_z: Array, new_mean: Array, new_variance: Array
) -> tuple[Array, Array, Array]:
    """The sites that would give the new moments, each row's largest mismatch, and the factors' log evidence."""
    count, factors = mean.shape
    matched, error, evidence = np.empty((count, 2, factors)), np.zeros(count), np.zeros(count)
    for row in range(count):
        for each in range(factors):
            wide_mean, wide = cavity[0, row, each], cavity[1, row, each]
            # A negative site precision could make the posterior improper, so such a site matches the mean alone.
            narrow = min(new_variance[row, each], wide)
            matched[row, 0, each] = 1 / narrow - 1 / wide
            matched[row, 1, each] = new_mean[row, each] / narrow - wide_mean / wide
            moved = abs(new_mean[row, each] - mean[row, each]) / math.sqrt(variance[row, each])
            error[row] = max(error[row], moved + abs(math.log(narrow / variance[row, each])) / 2)
            widening = math.log(wide / variance[row, each]) + (mean[row, each] - wide_mean) ** 2 / wide
            evidence[row] += log_z[row, each] + widening / 2
    return matched, error, evidence

"""What each price's own sales say of its mean value, before any model shares strength between prices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priceprobe.analysis.values.huge import huge
from priceprobe.analysis.values.levels import block_levels
from priceprobe.core.checks import TIE, Array, Mask
from priceprobe.core.values import Values


@dataclass(frozen=True)
class Dispersion:
    """How much values are taken to vary.

    Attributes:
        prior: A sale's variance over its mean squared, before any data. It counts as ``reports``.
        pooling: A price's own dispersion leans on that of all prices by this many reports, and by more for long tails.
        own: But it keeps at least this share of its own, as rare large orders or losses may come at one price only.
        near_zero: Under this share of the average sale, the spread no longer shrinks with the mean.
        losses: Nor does it under this many times the root mean square of the losses.
    """

    prior: float = 1.5
    reports: float = 2.0
    pooling: float = 10.0
    own: float = 0.7
    near_zero: float = 0.3
    losses: float = 2.0


DISPERSION = Dispersion()


@dataclass(frozen=True)
class Evidence:
    """Arrays are ``(runs, prices)``, in the user's currency, with huge orders and the blocks' levels taken out.

    Attributes:
        mean: Of the ``sales``, or 0 with none.
        dispersion: One sale's variance is this times ``mean² + near_zero²``.
        near_zero: ``(runs, 1)``
        error: ``(runs, prices, rank)`` further doubt about the means, as ``error @ ε`` for standard normal ε.
        freedom: ``(runs,)`` the reports behind the dispersion, less what the means and levels used up.
        values: What it rests on, of which the groups that are ``outsized`` were left out.
    """

    sales: Array
    mean: Array
    dispersion: Array
    near_zero: Array
    error: Array
    freedom: Array
    values: Values
    outsized: Mask

    def variance(self, mean: Any) -> Array:
        """That of one sale, if this is the mean."""
        return self.dispersion * (mean**2 + self.near_zero**2)

    @property
    def standard_error(self) -> Array:
        """That of `mean`. It is infinite with no sales."""
        own = np.divide(
            self.variance(self.mean), self.sales, out=np.full_like(self.sales, np.inf), where=self.sales > 0
        )
        return np.sqrt(own + (self.error**2).sum(-1))


def weigh(values: Values, runs: int, prices: Array, margin: Array) -> Evidence:
    outsized, possible = huge(values, runs, margin)
    kept = values.where(~outsized)
    near_zero = near_zero_of(kept, runs, margin)
    kept, relative_error, spent = _levelled(kept, runs, prices, near_zero)
    sales, total, squares, reports = kept.by_price(runs, len(prices))
    mean = total / sales.clip(min=1e-300)
    scatter = (squares - total * mean).clip(min=0) / (mean**2 + near_zero**2)
    freedom = (reports - 1).clip(min=0)
    overall_freedom = (freedom.sum(1) - spent).clip(min=0)
    prior = DISPERSION.reports * DISPERSION.prior
    overall = ((scatter.sum(1) + prior) / (overall_freedom + DISPERSION.reports))[:, None]
    prior_reports = DISPERSION.pooling * (1 + overall) ** 2
    dispersion = (scatter + prior_reports * overall) / (freedom + prior_reports)
    dispersion = np.maximum(dispersion, DISPERSION.own * scatter / (freedom + DISPERSION.pooling))
    error = relative_error * mean[..., None]
    if values.error is not None:
        error = np.concatenate([error, values.error * (sales > 0)[..., None] / sales.clip(min=1e-300)[..., None]], -1)
    if possible.any():
        # A run has at most one such order. Should it prove real, the mean is that much further out.
        own = values.where(possible).by_price(runs, len(prices))
        error = np.concatenate([error, ((own[1] - own[0] * mean) / (sales + own[0]).clip(min=1))[..., None]], -1)
    return Evidence(sales, mean, dispersion, near_zero, error, overall_freedom, values, outsized)


def near_zero_of(values: Values, runs: int, margin: Array) -> Array:
    """``(runs, 1)``. Where values are often negative, their spread has little to do with their mean."""
    sales, total, squares, reports = values.sums
    sums = sales, np.abs(total), reports, squares * (total < 0)
    sold, size, told, losses = (np.bincount(values.keys[0], each, runs) for each in sums)
    usual, guess = size / sold.clip(min=1e-300), np.abs(margin).mean() or 1.0
    usual = np.where(usual > TIE * guess, usual, guess)
    typical_loss = np.sqrt(losses.clip(min=0) / told.clip(min=1))
    return np.hypot(DISPERSION.near_zero * usual, DISPERSION.losses * typical_loss)[:, None]


def _levelled(values: Values, runs: int, prices: Array, near_zero: Array) -> tuple[Values, Array, Array]:
    """The values as in the average block, and each run's `Levels.error` and `Levels.freedom`."""
    (run, block, price), factor = values.keys, np.ones(len(values))
    errors, spent = {}, np.zeros(runs)
    for each in np.unique(run[block > 0]):
        own = run == each
        code = np.unique(block[own], return_inverse=True)[1]
        if levels := block_levels(code, price[own], values.sums[:, own], prices, near_zero[each, 0]):
            factor[own], errors[each], spent[each] = 1 / levels.factor[code], levels.error, levels.freedom
    error = np.zeros((runs, len(prices), max((each.shape[1] for each in errors.values()), default=0)))
    for each, found in errors.items():
        error[each, :, : found.shape[1]] = found
    return replace(values.mapped(factor), error=None), error, spent

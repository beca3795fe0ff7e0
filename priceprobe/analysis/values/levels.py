"""Each block's level: a weekend or a store multiplies what a sale is worth, at every price."""

from dataclasses import dataclass

import numpy as np

from priceprobe.analysis.nested import level_sd
from priceprobe.core.checks import Array, Positions

#: Candidate sds of the log levels. At 0 the blocks are pooled, which is this many times likelier beforehand.
_SDS, _POOLED_ODDS = np.array([0.0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0]), 5.0
#: Gauss–Newton steps, none of which moves a log level by more than 1.
_STEPS, _CLOSE = 30, 1e-3


@dataclass(frozen=True)
class Levels:
    """For some blocks.

    Attributes:
        factor: ``(blocks,)`` against the average over all the sales.
        error: ``(prices, rank)`` doubt that this leaves in each price's mean, as a share of it.
        freedom: The degrees of freedom that were spent.
    """

    factor: Array
    error: Array
    freedom: float


def block_levels(block: Positions, price: Positions, sums: Array, prices: Array, near_zero: float) -> Levels | None:
    """From one run's groups, with a free mean per price and random log levels; or ``None`` if blocks seem alike."""
    blocks = block.max() + 1
    cell, shape = block * len(prices) + price, (blocks, len(prices))
    sales, total, squares, reports = (np.bincount(cell, each, np.prod(shape)).reshape(shape) for each in sums)
    shown = sales.sum(0).clip(min=1e-300)
    share, traffic, level = sales / shown, sales.sum(1) / sales.sum(), np.zeros(blocks)
    spare = reports.sum() - np.count_nonzero(sales.sum(0))
    if spare < 2:
        return None
    nested = None
    for _ in range(_STEPS):
        factor = np.exp(level)[:, None]
        mean = (total / factor).sum(0) / shown
        size = np.hypot(mean, near_zero)
        miss = (total / factor - sales * mean) / size
        scatter = ((squares / factor**2).sum(0) - shown * mean**2) @ size**-2
        # With the prices' means taken out, this is ridge regression on the blocks.
        weight = sales * (mean / size) ** 2
        strength, axes = np.linalg.eigh(np.diag(weight.sum(1)) - weight @ share.T)
        strength, now = strength.clip(min=0), axes.T @ level
        score = axes.T @ (miss @ (mean / size))
        scatter, score = scatter + now @ (2 * score + strength * now), score + strength * now
        ratio, dispersion = _likeliest(strength, score, scatter, spare)
        if nested is None:
            nested = level_sd(sales, prices, np.arcsinh(mean / near_zero), dispersion / shown)
        ratio = max(ratio, nested**2 / dispersion)
        if not ratio:
            return None
        step = axes @ (score / (strength + 1 / ratio)) - level
        level += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < _CLOSE:
            break
    error = (
        (share - traffic[:, None]).T @ axes * np.sqrt(dispersion / (strength + 1 / ratio)) * (sales.sum(0) > 0)[:, None]
    )
    directions, sds, _ = np.linalg.svd(error, full_matrices=False)
    freedom = float((strength / (strength + 1 / ratio)).sum())
    return Levels(np.exp(level) / (traffic @ np.exp(level)), directions * sds, freedom)


def _likeliest(strength: Array, score: Array, scatter: float, spare: float) -> tuple[float, float]:
    """The levels' variance over a sale's, and a sale's, by restricted maximum likelihood."""
    dispersion = np.full(len(_SDS), max(scatter, 1e-12) / spare)
    for _ in range(_STEPS):
        ratio = _SDS**2 / dispersion
        widening = 1 + ratio[:, None] * strength
        dispersion = (scatter - ratio * (score**2 / widening).sum(1)).clip(min=1e-6 * scatter + 1e-12) / spare
    evidence = -(spare * np.log(dispersion) + np.log(widening).sum(1)) / 2 + np.log(_POOLED_ODDS) * (_SDS == 0)
    return float(ratio[evidence.argmax()]), float(dispersion[evidence.argmax()])

"""Each block's level: a weekend or a store multiplies what a sale is worth, at every price."""

from dataclasses import dataclass

import numpy as np

from priceprobe.analysis.nested import level_sd
from priceprobe.core.checks import Array, Positions

#: Candidate sds of the log levels. At 0 the blocks are pooled, which is this many times likelier beforehand.
_SDS, _POOLED_ODDS = np.array([0.0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0]), 5.0
#: Gauss–Newton steps, none of which moves a log level by more than 1.
_STEPS, _CLOSE = 30, 1e-3
#: Values that never vary still leave the levels this much room, so that they can be solved for.
_LEAST_DISPERSION = 1e-4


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
    dispersion = nested = None
    for _ in range(_STEPS):
        factor = np.exp(level)[:, None]
        mean = (total / factor).sum(0) / shown
        size = np.hypot(mean, near_zero)
        # With the prices' means taken out, this is ridge regression on the blocks, linearised at these levels.
        own, shared = sales @ (mean / size) ** 2, sales * mean / size / np.sqrt(shown)
        pull = own * level - shared @ (level @ shared)
        score = (total / factor - sales * mean) @ (mean / size**2)
        scatter = ((squares / factor**2).sum(0) - shown * mean**2) @ size**-2 + level @ (2 * score + pull)
        score, least = score + pull, _LEAST_DISPERSION * spare
        if dispersion is None or nested is None:
            dispersion = max(scatter, least) / spare
            nested = level_sd(sales, prices, np.arcsinh(mean / near_zero), dispersion / shown)
        ridges = [_Ridge(own, shared, max(sd, nested) ** 2 / dispersion) for sd in _SDS]
        left = np.array([max(scatter - score @ each.solve(score), least) for each in ridges])
        evidence = -(spare * np.log(left) + [each.log_widening for each in ridges]) / 2
        evidence[0] += np.log(_POOLED_ODDS)
        ridge, dispersion = ridges[evidence.argmax()], left[evidence.argmax()] / spare
        if not ridge.ratio:
            return None
        step = ridge.solve(score) - level
        level += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < _CLOSE:
            break
    error = ridge.root((share - traffic[:, None]).T * (sales.sum(0) > 0)[:, None])
    directions, sds, _ = np.linalg.svd(error * np.sqrt(dispersion or 0), full_matrices=False)
    return Levels(np.exp(level) / (traffic @ np.exp(level)), directions * sds, ridge.freedom())


class _Ridge:
    """The matrix ``diag(own) − shared @ shared.T + I / ratio``, at a cost that is linear in the blocks."""

    def __init__(self, own: Array, shared: Array, ratio: float) -> None:
        self.ratio, self._shrunk = ratio, 1 / (1 + ratio * own)
        self._scale = np.sqrt(ratio * self._shrunk)
        self._axes, strength, _ = np.linalg.svd(self._scale[:, None] * shared, full_matrices=False)
        self._gain = 1 / (1 - strength**2).clip(min=1e-15)
        self.log_widening = -np.log(self._shrunk).sum() - np.log(self._gain).sum()

    def root(self, rows: Array) -> Array:
        """``rows`` times a square root of its inverse."""
        rows = rows * self._scale
        return rows + rows @ self._axes * (np.sqrt(self._gain) - 1) @ self._axes.T

    def solve(self, vector: Array) -> Array:
        vector = vector * self._scale
        return self._scale * (vector + self._axes @ ((self._gain - 1) * (vector @ self._axes)))

    def freedom(self) -> float:
        return float((1 - self._shrunk * (1 + self._axes**2 @ (self._gain - 1))).sum())

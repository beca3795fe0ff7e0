"""How a block's sales at each price change as it ages, learned from revisions by the chain-ladder method.

Late sales add to a count, and returns take from it. An age's step is the growth, from the age before, of the blocks
seen at both. A price follows the step of all prices together, except as far as its own revisions show otherwise.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from priceprobe.core.checks import Array, Mask, Positions


@dataclass(frozen=True)
class LagSettings:
    """The tuned numbers of a `Lag`.

    Attributes:
        recount: A revision that moves the visitors by more than this share says nothing about late sales.
        doubt: The log odds that each further revised block gives to a lag, against a corrected mistake.
        level_sd: Blocks differ this much in their log rate of sales for reasons other than their age.
        price_sd: How far a price's steps lie from the common ones, as a share of their size.
    """

    recount: float = 0.1
    doubt: float = 3.0
    level_sd: float = 0.2
    price_sd: float = 0.5


LAG = LagSettings()
#: Half a sale keeps a ratio finite where nothing sold.
_HALF_SALE = 0.5
#: One revised block is likelier a correction, and two a lag.
_EVEN_ODDS = 1.5
_ALL_AGES = 2
#: The ages that only the oldest block has reached: one whole, and one under way.
_OLDEST_AHEAD = 2
#: Of `LagSettings.price_sd`: how far a price lies off the trend along the list, and a step off its price's others.
_OWN_PART = 0.5


@dataclass(frozen=True)
class Reported:
    """The ``share`` of its final sales that each block shows now, and the ``variance`` of its logarithm.

    Both are ``(blocks, runs, prices)``. The share is above 1 while returns are still to come.
    """

    share: Array
    variance: Array

    def weigh(self, visitors: Array, sales: Array) -> tuple[Array, Array]:
        """Counts that a model can take as final.

        A visitor counts by the share reported. An error in that share is common to a price's young blocks, so they
        lose weight together until their noise is as large as the doubt about them.
        """
        weight = self.weight(sales)
        return np.maximum(visitors * self.share, sales) * weight, sales * weight

    def weight(self, sales: Array) -> Array:
        return 1 / (1 + (self.variance > 0) * (sales * self.variance).sum(0))

    def weigh_whole(self, visitors: Array, sales: Array) -> Array:
        """`weigh`, stacked and rounded so as to keep the totals. Some models take only whole counts."""
        visitors, sales = self.weigh(visitors, sales)
        refusals, sales = np.diff(np.cumsum([visitors - sales, sales], 1).round(), axis=1, prepend=0)
        return np.stack([refusals + sales, sales], 1)


class Lag:
    """For each age, run and ascending price: the sales known just before and just after, in blocks seen at both."""

    def __init__(self, runs: int, prices: int, price_sd_scale: float = 1.0) -> None:
        """``price_sd_scale`` multiplies `LagSettings.price_sd`, which is tuned for late sales."""
        self._price_sd_scale = price_sd_scale
        self._known = np.zeros((2, 1, runs, prices))
        #: ``(ages, runs)`` how many blocks changed on reaching each age.
        self._revised = np.zeros((1, runs))
        self._learned: Array | None = None

    @property
    def longest(self) -> int:
        """The greatest age at which a count has changed."""
        return int(np.flatnonzero(self._revised.any(1)).max(initial=0))

    def state(self) -> dict[str, Any]:
        return {"known": self._known.tolist(), "revised": self._revised.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        self._known, self._revised, self._learned = np.array(state["known"]), np.array(state["revised"]), None

    def repeated(self, runs: int) -> Self:
        """A copy for each of ``runs``."""
        copies = type(self)(runs, self._known.shape[-1], self._price_sd_scale)
        copies._grow(len(self._revised))
        copies._known += self._known
        copies._revised += self._revised
        return copies

    @staticmethod
    def changes(earlier: Array, later: Array) -> Array:
        """``(revisions, runs)`` sales that came or went, between counts as for `revise`."""
        return np.abs(np.subtract(*_comparable(earlier, later))).sum(-1)

    def revise(self, ages: Any, earlier: Array, later: Array, made_on: Any = 0) -> None:
        """Learn from ``(revisions, 2)`` ages, and ``(revisions, 2, runs, prices)`` visitors and sales at each.

        Revisions that were ``made_on`` one day may be one correction, so together they count as one revised block.
        """
        ages = np.asarray(ages, int).reshape(-1, 2)
        start, gap = ages[:, 0], (ages[:, 1] - ages[:, 0]).clip(min=0)
        first, last = _comparable(earlier, later)
        self._grow(int(ages.max(initial=0)) + 1)
        # Over a gap of several ages, the change is taken to have come evenly.
        row = np.repeat(np.arange(len(gap)), gap)
        passed = np.arange(len(row)) - (gap.cumsum() - gap)[row]
        each = (last - first)[row] / gap[row, None, None]
        before = first[row] + passed[:, None, None] * each
        for known, values in zip(self._known, (before, before + each), strict=True):
            np.add.at(known, start[row] + passed + 1, values)
        day = np.broadcast_to(made_on, gap.shape)[row]
        occasions, which = np.unique(day * len(self._revised) + start[row] + passed + 1, return_inverse=True)
        changed = np.zeros((len(occasions), each.shape[1]), bool)
        np.logical_or.at(changed, which, each.any(-1))
        np.add.at(self._revised, occasions % len(self._revised), changed)
        self._learned = None

    def reported(self, ages: Any, trust: Any = _ALL_AGES) -> Reported:
        """What blocks of these ages show, given each run's `trust`."""
        if self._learned is None:
            before, after = self._known[:, : self.longest + 1]
            repeated = np.where(self._repeated()[: len(before), :, None], after, before)
            price_sd = LAG.price_sd * self._price_sd_scale
            every = np.array(_growth_to_come(before, after, price_sd))
            some = every if np.array_equal(repeated, after) else _growth_to_come(before, repeated, price_sd)
            self._learned = np.stack([np.zeros_like(every), some, every])
        growth, variance = np.choose(np.reshape(trust, (-1, 1)), self._learned[:, :, np.minimum(ages, self.longest)])
        return Reported(np.exp(-growth), variance)

    def trust(self, ages: Any, visitors: Array, sales: Array) -> Positions:
        """For each run, whether to believe the steps at no age, at those where several blocks changed, or at all ages.

        A corrected mistake looks just like late sales. So a step holds only if enough blocks show it, or if the young
        ones really do differ from the old ones in their ``(blocks, runs, prices)`` counts.
        """
        choices = range(_ALL_AGES + 1)
        fit = np.array([-_misfit(visitors * self.reported(ages, each).share, sales) for each in choices])
        fit[1:] += LAG.doubt * (self._revised.max(0) - _EVEN_ODDS).clip(min=0)
        fit[_ALL_AGES] += LAG.doubt * (1 - _EVEN_ODDS)
        return fit.argmax(0)

    def _repeated(self) -> Mask:
        """``(ages, runs)`` where several blocks changed, or the oldest block carries on from there."""
        ages, several = np.arange(len(self._revised))[:, None], self._revised > 1
        last, last_of_several = ((ages * each).max(0) for each in (self._revised > 0, several))
        return several | (several.any(0) & (ages > last_of_several) & (last <= last_of_several + _OLDEST_AHEAD))

    def _grow(self, ages: int) -> None:
        if (more := ages - len(self._revised)) > 0:
            self._known = np.pad(self._known, ((0, 0), (0, more), (0, 0), (0, 0)))
            self._revised = np.pad(self._revised, ((0, more), (0, 0)))


def _comparable(earlier: Array, later: Array) -> tuple[Array, Array]:
    """The sales before and after, on the same visitors, or zeros where those were not the same."""
    (shown, sold), (recounted, known) = earlier.swapaxes(0, 1), later.swapaxes(0, 1)
    same = np.abs(recounted.sum(-1) - shown.sum(-1)) < LAG.recount * shown.sum(-1)
    # A recount adds or drops a few visitors, with or without their sales. That is no change in outcome.
    scaled = sold * recounted / shown.clip(min=1e-12)
    slack = (recounted != shown) * 1.0
    explained = known.clip(np.minimum(sold, scaled - slack), np.maximum(sold, scaled + slack))
    return same[..., None] * np.where(explained == known, known, scaled), same[..., None] * known


def _misfit(exposure: Array, sales: Array) -> Array:
    """``(runs,)`` minus the log likelihood of each block's total sales, with a rate per price and a level per block."""
    expected = (exposure * sales.sum(0) / exposure.sum(0).clip(min=1e-300)).sum(-1) + _HALF_SALE
    seen, shape = sales.sum(-1) + _HALF_SALE, LAG.level_sd**-2
    return (seen * np.log(seen / expected) - (seen + shape) * np.log((seen + shape) / (expected + shape))).sum(0)


def _growth_to_come(before: Array, after: Array, price_sd: float) -> tuple[Array, Array]:
    """``(ages, runs, prices)`` mean and variance of the log of the growth after each age.

    A price's step is the common one plus its size times two effects: one of the price at all ages, which may trend
    along the list, and one of that age alone.
    """
    old, new = (each.sum(-1, keepdims=True) + _HALF_SALE for each in (before, after))
    common, moved = new / old, np.abs(after - before)
    churn = moved.sum(-1, keepdims=True) / new
    size = np.maximum(np.abs(np.log(common)), np.minimum(churn, 1))
    larger = np.maximum(common, 1)
    departure = np.log((after + _HALF_SALE * larger) / (common * before + _HALF_SALE * larger))
    # Each sale that came or went is one binomial draw, among the sales that this price had before.
    basis = (before + after) * old / (old + new)
    precision = basis / np.maximum(churn, moved / (after + 1)).clip(min=1e-12)

    own_variance = (price_sd * _OWN_PART * size) ** 2
    kept = 1 / (1 + own_variance * precision)
    weight = kept * precision
    effect, effect_variance = _price_effects((weight * size * departure).sum(0), (weight * size**2).sum(0), price_sd)
    growth = _after(np.log(common) + kept * size * effect + (1 - kept) * departure)
    by_price = _after(kept * size) ** 2 * effect_variance + _after(kept * own_variance)
    return growth, np.maximum(by_price, _after(churn / old))


def _price_effects(score: Array, information: Array, price_sd: float) -> tuple[Array, Array]:
    """The mean and variance of ``(runs, prices)`` effects, which are a line along the list and a residual."""
    line = np.stack([np.ones(score.shape[-1]), np.linspace(-1, 1, score.shape[-1])], -1)
    residual = (price_sd * _OWN_PART) ** 2
    kept = 1 / (1 + residual * information)
    covariance = np.linalg.inv(line.T @ ((kept * information)[..., None] * line) + np.eye(2) / price_sd**2)
    coefficients = (covariance @ ((kept * score) @ line)[..., None])[..., 0]
    variance = kept**2 * ((line @ covariance) * line).sum(-1) + kept * residual
    return kept * (coefficients @ line.T + residual * score), variance


def _after(steps: Array) -> Array:
    """For each age of ``(ages, runs, prices)``, the sum over the later ones."""
    return steps[::-1].cumsum(0)[::-1] - steps

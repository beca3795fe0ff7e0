"""What a test has earned over serving the control to everyone. It rests on the random split, and on no model.

What the visitors at other prices paid is known. What they would have paid at the control is estimated from its own
visitors in the same block, so that promotions and changes in demand cancel. The interval is Robbins's normal-mixture
confidence sequence on the variance seen so far, and so holds however often it is read.
"""

from dataclasses import dataclass

import numpy as np

from priceprobe.analysis.lag import Reported
from priceprobe.analysis.text import amount, figure
from priceprobe.core.checks import Array, Mask

#: The chance that the interval ever misses the truth.
_MISS = 0.1
#: The sequence is mixed at the variance of this many control sales, which keeps it wide while there are only a few.
_MIXING_SALES = 10


@dataclass(frozen=True)
class Earned:
    """Money made so far over serving the ``control`` to everyone, with a 90% interval that may be read at any time."""

    control: float
    gain: float
    low: float
    high: float

    def __str__(self) -> str:
        verb = "lost" if self.gain < 0 else "earned"
        return (
            f"Against serving {amount(self.control)} to everyone, the test has so far {verb} "
            f"{figure(abs(self.gain))} (90% interval for the gain: {figure(self.low)} to {figure(self.high)})."
        )


@dataclass(frozen=True)
class Takings:
    """What each block's visitors have brought so far, as ``(blocks, runs, prices)`` sums.

    Attributes:
        money: Their profit, and ``squares`` the sum of its squares.
        mean: Their mean profit. If shares changed within the block, each counts by the odds against their price.
        effective: The number of unweighted visitors whose mean would be as precise.
    """

    visitors: Array
    money: Array
    squares: Array
    mean: Array
    effective: Array

    @classmethod
    def at_fixed_shares(cls, visitors: Array, money: Array, squares: Array) -> "Takings":
        return cls(visitors, money, squares, money / visitors.clip(min=1), visitors)


def earned_by_block(takings: Takings, reported: Reported, control: int, margin: Array) -> tuple[Array, Array]:
    """``(blocks, runs)`` gain up to each block, and half the width of its interval.

    Young blocks get the sales and returns that are still due, at their price's average rate.
    """
    visitors, is_control = takings.visitors, np.arange(len(margin)) == control
    # What a typical sale brings, which in an auction can be more than the reserve.
    sale = np.maximum(np.abs(margin), takings.squares.sum(0) / np.abs(takings.money.sum(0)).clip(min=1e-300))
    others = visitors[..., ~is_control].sum(-1)
    stood_for = _stood_for(others, takings.effective[..., control] > 0)
    # Each price's mean profit counts for its own visitors, and the control's against all of those.
    count = np.where(is_control, -stood_for[..., None], visitors)
    mean = np.where(is_control, takings.mean, takings.money / visitors.clip(min=1))
    scatter = (takings.squares - (visitors > 1) * takings.money**2 / visitors.clip(min=1)) / (visitors - 1).clip(min=1)
    noise = scatter.clip(min=0) / np.where(is_control, takings.effective, visitors).clip(min=1)

    exposure = (visitors * reported.share).sum(0).clip(min=1)
    rate, due = (visitors * mean).sum(0) / exposure, (count * (1 - reported.share)).cumsum(0)
    gain = (count * mean).cumsum(0) + due * rate
    # The average rate shares its noise with the blocks. One more sale allows for a price that has had none.
    rate_noise = ((visitors**2 * noise).sum(0) + sale**2) / exposure**2
    variance = (count**2 * noise).cumsum(0) + 2 * due * (count * visitors * noise).cumsum(0) / exposure
    variance += due**2 * rate_noise
    lag_sd = (np.abs(count * rate) * np.minimum(reported.share, 1) * np.sqrt(reported.variance)).cumsum(0)
    variance = (variance + lag_sd**2).sum(-1).clip(min=0)

    weight = (stood_for**2 / takings.effective[..., control].clip(min=1)).sum(0) / others.sum(0).clip(min=1)
    served = (visitors[..., ~is_control].sum(0) * sale[:, ~is_control] ** 2).sum(-1) / others.sum(0).clip(min=1)
    mixing = _MIXING_SALES * np.maximum((weight * sale[:, control]) ** 2, served).clip(min=1e-300)
    half = np.sqrt((variance + mixing) * np.log((1 + variance / mixing) / _MISS**2))
    # Until the control has had a visitor, there is nothing to compare with.
    known = (takings.effective[..., control] > 0).any(0) | (others.cumsum(0) == 0)
    return np.where(known, gain.sum(-1), np.nan), np.where(known, half * (others.cumsum(0) > 0), np.nan)


def _stood_for(others: Array, has_control: Mask) -> Array:
    """``(blocks, runs)`` visitors that each block's control speaks for.

    Those of a block with no control visitor go to the next that has one, or else to the last.
    """
    index = np.arange(len(others))[:, None]
    last = np.where(has_control, index, 0).max(0, initial=0)
    to = np.flip(np.minimum.accumulate(np.flip(np.where(has_control, index, last), 0)), 0)
    found = np.zeros_like(others)
    np.add.at(found, (to, np.arange(others.shape[1])), others)
    return found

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
from priceprobe.core.stock import Stock

#: The chance that the interval ever misses the truth.
_MISS = 0.1
#: The sequence is mixed at the variance of this many control sales, which keeps it wide while there are only a few.
MIXING_SALES = 10
#: With stock: places across the interval that are tried, and the standard errors allowed on a unit's worth.
_ACROSS, _WORTH_ERRORS = np.linspace(-1, 1, 21), 3.0


@dataclass(frozen=True)
class Earned:
    """Money made so far over serving the ``control`` to everyone, with a 90% interval that may be read at any time.

    In a catalog the control is given in words. If it had no visitors of its own, the figures are ``modelled``.
    """

    control: float | str
    gain: float
    low: float
    high: float
    modelled: bool = False

    @classmethod
    def around(cls, control: float | str, gain: float, half: float) -> "Earned":
        """With an interval of ``half`` either side."""
        return cls(control, float(gain), float(gain - half), float(gain + half))

    def __str__(self) -> str:
        verb = "lost" if self.gain < 0 else "earned"
        control = self.control if isinstance(self.control, str) else amount(self.control)
        return (
            f"Against serving {control} to everyone, the test has{', by its model,' * self.modelled} so far {verb} "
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
    squares = takings.squares.sum(0).clip(min=0)
    sale = np.maximum(np.abs(margin), squares / np.maximum(np.abs(takings.money.sum(0)), np.sqrt(squares)).clip(1e-300))
    others = visitors[..., ~is_control].sum(-1)
    compared = takings.effective[..., control] > 0
    stood_for = others * compared
    # Each price's mean profit counts for its own visitors, and the control's against all of those.
    count = np.where(is_control, -stood_for[..., None], visitors)
    # Control visitors who were sure to get it have no weight, and tell only of its average rate.
    weighted = is_control & compared[..., None]
    mean = np.where(weighted, takings.mean, takings.money / visitors.clip(min=1))
    scatter = (takings.squares - (visitors > 1) * takings.money**2 / visitors.clip(min=1)) / (visitors - 1).clip(min=1)
    noise = scatter.clip(min=0) / np.where(weighted, takings.effective, visitors).clip(min=1)

    exposure = (visitors * reported.share).sum(0).clip(min=1)
    rate, due = (visitors * mean).sum(0) / exposure, (count * (1 - reported.share)).cumsum(0)
    borrowed, sales_behind = _borrowed(takings, reported, compared, control)
    due[..., control] -= borrowed * exposure[:, control]
    gain = (count * mean).cumsum(0) + due * rate
    # The average rate shares its noise with the blocks. One more sale allows for a price that has had none.
    rate_noise = ((visitors**2 * noise).sum(0) + sale**2) / exposure**2
    variance = (count**2 * noise).cumsum(0) + 2 * due * (count * visitors * noise).cumsum(0) / exposure
    variance += due**2 * rate_noise
    variance[..., control] += (borrowed * (exposure * rate)[:, control]) ** 2 / sales_behind
    lag_sd = (np.abs(count * rate) * np.minimum(reported.share, 1) * np.sqrt(reported.variance)).cumsum(0)
    variance = (variance + lag_sd**2).sum(-1).clip(min=0)

    weight = (stood_for**2 / takings.effective[..., control].clip(min=1)).sum(0) / others.sum(0).clip(min=1)
    weight = np.maximum(weight, borrowed[-1])
    served = (visitors[..., ~is_control].sum(0) * sale[:, ~is_control] ** 2).sum(-1) / others.sum(0).clip(min=1)
    mixing = MIXING_SALES * np.maximum((weight * sale[:, control]) ** 2, served).clip(min=1e-300)
    half = half_width(variance, mixing)
    # Until the control has had a visitor, there is nothing to compare with.
    known = compared.any(0) | (others.cumsum(0) == 0)
    return np.where(known, gain.sum(-1), np.nan), np.where(known, half * (others.cumsum(0) > 0), np.nan)


def half_width(variance: Array, mixing: Array | float) -> Array:
    """Of the confidence sequence."""
    return np.sqrt((variance + mixing) * np.log((1 + variance / mixing) / _MISS**2))


def _borrowed(takings: Takings, reported: Reported, compared: Mask, control: int) -> tuple[Array, Array]:
    """What the control would have brought from other prices' visitors, up to each block, in those not ``compared``.

    It is a multiple of all that the control did bring, by how busy those blocks were at their own prices. Also gives
    the number of sales by which those prices are known.
    """
    exposure = takings.visitors * reported.share
    money, squares, shown = ((each * compared[..., None]).sum(0) for each in (takings.money, takings.squares, exposure))
    usual, took = (exposure * money / shown.clip(min=1e-300)).sum(-1), (takings.money * (shown > 0)).sum(-1)
    level = np.divide(took, usual, out=np.ones_like(usual), where=usual > 0).clip(min=0)
    alone = takings.visitors * ~compared[..., None] * (np.arange(exposure.shape[-1]) != control)
    multiple = (alone.sum(-1) * level).cumsum(0) / (exposure[..., control] * level).sum(0).clip(min=1)
    mix = alone.sum(0) / alone.sum((0, 2))[:, None].clip(min=1)
    return multiple, 1 / (mix**2 / (money**2 / squares.clip(min=1e-300) + 1)).sum(-1).clip(min=1e-300)


def with_stock(
    earned: tuple[Array, Array], takings: Takings, units: Array, reported: Reported, control: int, stock: Stock
) -> tuple[Array, Array]:
    """`earned_by_block`, where the control too would have had only this ``stock``.

    The gain is that of handing over to the control now, against having served it all along. So a unit that the control
    would have sold anyway gains only the difference in price. ``units`` is laid out like the takings. The stock's
    units are all that had come: one number, or ``(blocks + 1, runs or 1)`` by each block and by now.
    """
    (gain, half), visitors, shown = earned, takings.visitors, takings.visitors * reported.share
    money, sold = (
        (each + (visitors - shown) * each.sum(0) / shown.sum(0).clip(min=1)).sum(-1).cumsum(0)
        for each in (takings.money, units)
    )
    worth = takings.money[..., control].sum(0) / units[..., control].sum(0).clip(min=1e-300)
    seen = visitors.sum(-1).cumsum(0)
    # The units that the control would have sold, across the interval.
    wanted = ((money - gain - _ACROSS[:, None, None] * half) / np.where(worth > 0, worth, np.inf)).clip(min=0)
    to_come = wanted * (stock.customers - seen).clip(min=0) / seen.clip(min=1)
    delivered = np.broadcast_to(stock.units, (len(sold) + 1, sold.shape[1]))
    then = np.maximum(delivered[:-1], sold)
    whole = np.vstack([then[:-1], np.maximum(delivered[-1], sold[-1:])])
    # Whoever came while the control had nothing to sell is lost to it, whatever is delivered later.
    served = wanted - np.maximum.accumulate((wanted - then).clip(min=0), 1)
    ahead = np.minimum(whole - sold, to_come) - np.minimum((whole - served).clip(min=0), to_come)
    gains = money + worth * (ahead - served)
    middle = gains[len(_ACROSS) // 2]
    # Where values vary, what a unit brings at the control is in doubt too.
    scatter = takings.squares[..., control].sum(0) - worth**2 * units[..., control].sum(0)
    doubt = _WORTH_ERRORS * sold * np.sqrt(scatter.clip(min=0)) / units[..., control].sum(0).clip(min=1)
    wide = np.maximum(np.abs(gains - middle).max(0), np.minimum(doubt, half))
    binds = (worth > 0) & ((served < wanted) | (np.maximum(wanted, sold) + to_come > whole)).any(0)
    return np.where(binds, middle, gain), np.where(binds, wide, half)

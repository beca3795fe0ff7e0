"""The counts that a posterior rests on, and what they show without any model."""

from dataclasses import dataclass, field

from torch import Tensor

from priceprobe.models.time.levels import Levels


@dataclass(frozen=True)
class EffectiveCounts:
    """A model's counts, after any allowance for late sales and for a change in demand.

    Attributes:
        prices: ``(prices,)`` scaled and ascending.
        visitors: ``(runs, prices)``, as is ``sales``.
        levels: What the blocks' levels add to the log odds at each price, if the model separates blocks.
        order: Takes ascending prices to the model's own order.
    """

    prices: Tensor
    visitors: Tensor
    sales: Tensor
    levels: Levels | None = None
    order: Tensor | slice = field(default_factory=lambda: slice(None))


def binomial_variance(visitors: Tensor, sales: Tensor) -> Tensor:
    """The variance of one visitor's outcome, at the purchase rate with one more sale and one more refusal."""
    rate = ((sales + 1) / (visitors + 2)).clamp(1e-12, 1 - 1e-12)
    return rate * (1 - rate)

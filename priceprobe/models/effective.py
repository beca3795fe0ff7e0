"""The counts that a posterior rests on, and what they show without any model."""

from dataclasses import dataclass, field

import torch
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


def rate_bound(visitors: Tensor, sales: Tensor, errors: float, extra: float, falling: bool) -> Tensor:
    """``(runs, prices)`` rates that are ``errors`` standard errors and ``extra`` sales above the counts.

    Where rates are ``falling`` along the prices, the pooled rate of any run of lower prices is a bound too.
    """
    counts, bound, width = torch.stack([visitors, sales]), torch.ones_like(sales), 1
    while width < (2 * sales.shape[-1] if falling else 2):
        bound = torch.minimum(bound, (counts[1] + errors * counts[1].sqrt() + extra) / counts[0])
        counts = counts + torch.nn.functional.pad(counts, (width, 0))[..., :-width]
        width *= 2
    return bound.cummin(-1).values if falling else bound


def binomial_variance(visitors: Tensor, sales: Tensor) -> Tensor:
    """The variance of one visitor's outcome, at the purchase rate with one more sale and one more refusal."""
    rate = ((sales + 1) / (visitors + 2)).clamp(1e-12, 1 - 1e-12)
    return rate * (1 - rate)

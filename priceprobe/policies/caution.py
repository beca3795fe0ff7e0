"""What the counts alone say against a belief. It comes from no model, and so it protects them all."""

from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.base import winners

#: Smaller batches settle too little on their own to mislead.
LARGE_BATCH = 100


@dataclass(frozen=True)
class Reach:
    """Prices far above the dearest that sold count as if they were less dear.

    No affordable number of refusals rules out a price a thousand times the rest, so a vague prior would keep trying it.

    Attributes:
        least: Prices count in full up to this many times the dearest that sold.
        visitors: That multiple grows to √(visitors so far / this), so that no price is out of reach for good.
    """

    least: float = 4.0
    visitors: float = 25.0

    def __call__(self, progress: Progress) -> Tensor | float:
        """``(runs, prices)`` the share of each price's upside that counts."""
        counts = progress.counts
        if counts is None:
            return 1.0
        x, sold, seen = counts.prices, counts.sales > 0, counts.visitors.sum(-1, keepdim=True) / self.visitors
        # Until something sells, the reach is measured from the middle of the list, and then from ever lower.
        guess = x[(len(x) / 2 / (1 + seen)).long()]
        dearest = torch.where(sold.any(-1, keepdim=True), (x * sold).amax(-1, keepdim=True), guess)
        if progress.mechanism.sees_revenue:
            # Low reserves are often the best, and their sales say nothing against the usual ones.
            dearest = dearest.maximum(x.median())
        furthest = dearest.maximum(torch.where(x > 0, x, 1.0).min()) * seen.sqrt().clamp(min=self.least)
        return progress.at_offered((furthest / x).clamp(max=1))


def linked(shares: Tensor, progress: Progress, portion: float) -> Tensor:
    """``shares``, with a ``portion`` moved to the most tried price if a large batch would have only untried ones.

    A day that shares no price with earlier ones cannot tell a better price from a better day, or from an outage's end.
    """
    if progress.counts is None or progress.batch < LARGE_BATCH:
        return shares
    visitors = progress.at_offered(progress.counts.visitors)
    apart = visitors.any(1, keepdim=True) & ~(shares * visitors).any(1, keepdim=True)
    return torch.where(apart, shares.lerp(winners(visitors[None]), portion), shares)


def blocks_differ(progress: Progress, like: Tensor) -> Tensor:
    """``(runs, 1)`` whether blocks differ in level, so that only comparisons within a block can be trusted."""
    levels = progress.counts and progress.counts.levels
    return levels.sd[:, None] > 0 if levels else torch.zeros_like(like, dtype=torch.bool)

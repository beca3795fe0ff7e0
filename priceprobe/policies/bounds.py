"""Two simple acquisitions that explore less as the customers left run out. They look at each price on its own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.models.beliefs import Belief
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.base import SPLIT_DRAWS, winners
from priceprobe.policies.caution import Reach


def _ahead(progress: Progress, like: Tensor) -> Tensor:
    """The share of the test still ahead. After a change in demand the posterior rests on few, so it starts over."""
    seen = like.new_tensor(progress.seen) if progress.counts is None else progress.counts.visitors.sum(-1, keepdim=True)
    return progress.left / (progress.left + seen)


@dataclass(frozen=True)
class HorizonBound:
    """An upper bound on profit that narrows as the customers left run out, with large batches split.

    A price's bound is √log(1 + customers left / visitors its posterior is worth) sds above its mean, after Lai
    (1987), shrunk by the share of the test still ahead. Draws from the posterior nudge the bounds, by more the more
    one batch can settle, and a price's share is how often it comes first.

    Attributes:
        optimism: Multiplies the number of sds.
        doubt: Against a prior that may be wrong, the weights given to what the counts do not rule out and to what
            a price's own sales suggest. Each adds its squared excess over the mean to the variance.
    """

    optimism: float = 1.3
    doubt: tuple[float, float] = (0.012, 0.1)

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        mean, variance, counts = posterior.mean, posterior.variance.clamp(min=1e-300), progress.sale_counts
        if counts is not None:
            # A rate two standard errors up is not ruled out, unless it is at a cheaper price.
            allowed = ((counts.sales.sqrt() + 1).square() / counts.visitors).clamp(max=1).cummin(-1).values
            own = torch.minimum(allowed, (counts.sales + counts.sales.sqrt()) / counts.visitors.clamp(min=1))
            for weight, rate in zip(self.doubt, (allowed, own), strict=True):
                variance = variance + weight * (progress.at_offered(rate) - mean).clamp(min=0).square()
        worth = progress.noise(mean) / variance + progress.batch
        sds = (progress.left / worth).log1p().sqrt() * self.optimism * _ahead(progress, mean)
        nudge = (progress.batch / worth).sqrt() * (posterior.sample((SPLIT_DRAWS,)) - mean)
        margin = margin if counts is None else margin * Reach()(progress)
        return winners(margin * (mean + nudge) + margin.abs() * sds * variance.sqrt())


@dataclass(frozen=True)
class TemperedThompson:
    """Thompson sampling on expected profit, with draws pulled towards the mean as the horizon nears."""

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        mean = posterior.mean
        return winners(margin * mean.lerp(posterior.sample((SPLIT_DRAWS,)), _ahead(progress, mean)))

"""What the counts alone say against a belief. It comes from no model, and so it protects them all."""

import torch
from torch import Tensor

from priceprobe.models.effective import EffectiveCounts, rate_bound
from priceprobe.policies.acquisitions import Progress

#: A rate is still plausible this many standard errors, and this many more sales, above the counts.
_PLAUSIBLE = 1.5, 1.5
#: Prices count in full up to this many times the dearest that sold, or √visitors over the second number if more.
_LEAST_REACH, _REACH_GROWTH = 4, 10
#: With no sale yet, the reach is measured from a price that is halfway down the list after this many refusals.
_REFUSALS = 30


def _sale_counts(progress: Progress) -> EffectiveCounts | None:
    """The counts, if the belief is about the rate of sales that they show."""
    return None if progress.mechanism.sees_revenue else progress.counts


def _at_offered(values: Tensor, counts: EffectiveCounts, progress: Progress) -> Tensor:
    return values[..., counts.order][..., progress.offered]


def plausible_rates(progress: Progress) -> list[Tensor]:
    """``(runs, prices)`` rates that the counts do not rule out, and rates that a price's own sales suggest."""
    counts = _sale_counts(progress)
    if counts is None:
        return []
    visitors = counts.visitors if counts.levels is None else counts.levels.least_visitors(counts.visitors)
    bound = rate_bound(visitors, counts.sales, *_PLAUSIBLE, falling=True)
    own = torch.minimum(bound, (counts.sales + counts.sales.sqrt()) / counts.visitors.clamp(min=1))
    return [_at_offered(each, counts, progress) for each in (bound, own)]


def reach(progress: Progress) -> Tensor | float:
    """``(runs, prices)`` below 1 for prices far above the dearest that sold, so that they count as if less dear.

    No affordable number of refusals rules out a price a thousand times the rest.
    """
    counts = _sale_counts(progress)
    if counts is None:
        return 1.0
    x, sold, seen = counts.prices, counts.sales > 0, counts.visitors.sum(-1, keepdim=True)
    guess = x[(len(x) / 2 * _REFUSALS / (_REFUSALS + seen)).long()]
    dearest = torch.where(sold.any(-1, keepdim=True), (x * sold).amax(-1, keepdim=True), guess)
    furthest = dearest.maximum(torch.where(x > 0, x, 1.0).min()) * (seen.sqrt() / _REACH_GROWTH).clamp(min=_LEAST_REACH)
    return _at_offered((furthest / x).clamp(max=1), counts, progress)


def blocks_differ(progress: Progress) -> Tensor | bool:
    """``(runs, 1)`` whether blocks differ in level, so that only comparisons within a block can be trusted."""
    levels = progress.counts and progress.counts.levels
    return levels.sd[:, None] > 0 if levels else False

"""Whether demand has changed for good, as opposed to being lifted for a while.

Every boundary between slots splits the data in two. Comparing the halves price by price gives a shift in level
and a shift in slope. A promotion moves the level moderately and leaves the slope; a change may move both a lot.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.models.time.levels import log_bayes_factor
from priceprobe.models.time.timing import TIMING

#: Below this shift in log odds, the deviance and the Fisher information agree, and the latter is the steadier.
_SMALL_SHIFT = 0.3


def relevance(visitors: Tensor, sales: Tensor, trend: Tensor, possible: Tensor) -> tuple[Tensor, Tensor]:
    """``(runs, slots, prices)`` weights of the counts today, and those from the changes that are sure.

    Args:
        visitors: ``(runs, slots, prices)``, as is ``sales``.
        trend: ``(prices,)`` or ``(runs, 1, prices)`` the coordinate along which the slope is measured.
        possible: ``(slots − 1,)`` mask of the boundaries that are points in time.
    """
    kept = torch.ones_like(visitors[..., :1], dtype=torch.bool)
    while True:
        chance = _change_probability(visitors * kept, sales * kept, trend, possible)
        later = pad(chance.flip(1).cumsum(1).flip(1), (0, 1))[..., None]
        dropped = (later[:, :1] > TIMING.sure) & (later > 0.5) & kept
        if not dropped.any():
            break
        kept = kept & ~dropped
    rate = (sales.sum((1, 2), keepdim=True) + 1) / (visitors.sum((1, 2), keepdim=True) + 2)

    def with_memory(weight: Tensor) -> Tensor:
        old = ((1 - weight) * visitors).sum(1, keepdim=True)
        return weight + (1 - weight) * TIMING.remembered / (TIMING.remembered + rate * (1 - rate) * old)

    # Squared, because the data before a change usually outnumbers the data after it many times over.
    return with_memory(kept * (1 - later).clamp(min=0).square()), with_memory(kept.to(visitors))


def _change_probability(visitors: Tensor, sales: Tensor, trend: Tensor, possible: Tensor) -> Tensor:
    """``(runs, slots − 1)`` probability that demand changed right after each slot."""
    shown, sold = visitors.cumsum(1), sales.cumsum(1)
    total, bought = shown[:, -1:].clamp(min=1e-9), sold[:, -1:]
    old, old_sales = shown[:, :-1], sold[:, :-1]
    new, new_sales = (total - old).clamp(min=0), (bought - old_sales).clamp(min=0)
    table = torch.stack([new_sales, new - new_sales, old_sales, old - old_sales]).clamp_(min=0)

    # Mantel and Haenszel's common odds ratio, and the table that it fits at each price.
    rise, fall = (((table[i] * table[j] / total).sum(-1, keepdim=True) + 0.25) for i, j in ((0, 3), (1, 2)))
    ratio = rise / fall
    middle, product = total + (new + bought) * (ratio - 1), ratio * new * bought
    fit = 2 * product / (middle + (middle.square() - 4 * (ratio - 1) * product).clamp(min=0).sqrt() + 1e-300)
    fitted = torch.stack([fit, new - fit, bought - fit, old - bought + fit]).clamp_(min=1e-12)
    rate = (bought / total).clamp(1e-12, 1 - 1e-12)
    pooled = torch.stack([new * rate, new * (1 - rate), old * rate, old * (1 - rate)]).clamp_(min=1e-12)
    # The deviance stays honest on a handful of sales, where a normal approximation would cry change.
    deviance = 2 * (table * (fitted / pooled).log_()).sum((0, -1)).clamp(min=0)
    variance = fitted.reciprocal().sum(0).reciprocal()
    shift = ratio[..., 0].log()
    level = torch.where(shift.abs() > _SMALL_SHIFT, deviance / shift.square(), variance.sum(-1))
    centred = trend - (variance * trend).sum(-1, keepdim=True) / variance.sum(-1, keepdim=True)
    tilt, slope = ((new_sales - fit) * centred).sum(-1), (variance * centred.square()).sum(-1)

    promotion_sd = torch.where(shift > 0, shift.new_tensor(TIMING.lift_sd), TIMING.promotion_sd)
    calm, promotion, change = (
        math.log(chance / level.shape[-1])
        + log_bayes_factor((deviance * level).sqrt(), level, level_sd)
        + log_bayes_factor(tilt, slope, slope_sd)
        for chance, level_sd, slope_sd in (
            (1, TIMING.calm_sd, TIMING.calm_sd),
            (TIMING.event_odds, promotion_sd, TIMING.calm_sd),
            (TIMING.event_odds, TIMING.change_sd, TIMING.change_sd),
        )
    )
    # A boundary with no data on one side, as after an earlier change, cannot be a new one.
    change = change.masked_fill((level < 1e-6) | ~possible, -math.inf)
    return torch.cat([change, promotion, calm], -1).softmax(-1)[:, : level.shape[-1]]

"""Whether demand has changed for good, as opposed to being lifted for a while.

Every boundary between slots splits the data in two. Comparing the halves price by price gives a shift in level
and a shift in slope. A promotion moves the level moderately and leaves the slope; a change may move both a lot.
"""

import math

import torch
from torch import Tensor

from priceprobe.models.time.levels import log_bayes_factor

#: Prior chance, sd of the shift in log odds, and sd of the shift in their slope.
_CALM = 1.0, 0.03, 0.1
_PROMOTION = 0.1, 0.5, 0.12
_CHANGE = 0.02, 1.2, 2.0
#: A shift that has lasted longer than this, on both sides, is less and less likely to be a promotion.
_PROMOTION_BLOCKS = 7


def change_probability(visitors: Tensor, sales: Tensor, trend: Tensor, possible: Tensor, shorter: Tensor) -> Tensor:
    """``(runs, slots − 1)`` probability that demand changed right after each slot.

    Args:
        visitors: ``(runs, slots, prices)``, as is ``sales``.
        trend: ``(prices,)`` the coordinate along which the slope is measured.
        possible: ``(slots − 1,)`` mask of the boundaries that are points in time.
        shorter: ``(slots − 1,)`` blocks on the shorter side of each boundary.
    """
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
    level = torch.where(shift.abs() > 0.3, deviance / shift.square(), variance.sum(-1))
    centred = trend - (variance @ trend / variance.sum(-1))[..., None]
    tilt, slope = ((new_sales - fit) * centred).sum(-1), (variance * centred.square()).sum(-1)

    calm, promotion, change = (
        math.log(chance / level.shape[-1])
        + log_bayes_factor((deviance * level).sqrt(), level, level_sd)
        + log_bayes_factor(tilt, slope, slope_sd)
        for chance, level_sd, slope_sd in (_CALM, _PROMOTION, _CHANGE)
    )
    promotion = promotion - 3 * (shorter / _PROMOTION_BLOCKS).clamp(min=1).log()
    # A boundary with no data on one side, as after an earlier change, cannot be a new one.
    change = change.masked_fill((level < 1e-6) | ~possible, -math.inf)
    return torch.cat([change, promotion, calm], -1).softmax(-1)[:, : level.shape[-1]]

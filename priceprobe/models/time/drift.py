"""Whether demand has changed for good, as opposed to being lifted for a while.

Every boundary between slots splits the data in two. Comparing the halves price by price gives a shift in level
and a shift in slope. A promotion moves the level moderately and leaves the slope; a change may move both a lot.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array
from priceprobe.models.time.levels import log_bayes_factor
from priceprobe.models.time.timing import TIMING

#: Below this shift in log odds, the deviance and the Fisher information agree, and the latter is the steadier.
_SMALL_SHIFT = 0.3
_TINY, _NO_INFORMATION = 1e-12, 1e-6

#: The sales and the refusals at one price after a boundary, and those before it.
Table = tuple[float, float, float, float]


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
    along = trend.expand(len(visitors), 1, -1)[:, 0]
    shift, size, level, tilt, slope = _shifts(visitors, sales, along).unbind()
    boundaries = level.shape[-1]
    promotion_sd = torch.where(shift > 0, shift.new_tensor(TIMING.lift_sd), TIMING.promotion_sd)
    calm, promotion, change = (
        log_bayes_factor(size, level, level_sd) + log_bayes_factor(tilt, slope, slope_sd) + math.log(odds / boundaries)
        for odds, level_sd, slope_sd in (
            (1, TIMING.calm_sd, TIMING.calm_sd),
            (TIMING.event_odds, promotion_sd, TIMING.calm_sd),
            (TIMING.event_odds, TIMING.change_sd, TIMING.change_sd),
        )
    )
    # A boundary with no data on one side, as after an earlier change, cannot be a new one.
    change = change.masked_fill((level < _NO_INFORMATION) | ~possible, -math.inf)
    return torch.cat([change, promotion, calm], -1).softmax(-1)[:, :boundaries]


@on_tensors
def _shifts(visitors: Array, sales: Array, trend: Array) -> Array:
    """``(5, runs, slots − 1)`` the shift in log odds, its score and information, and those of a shift in slope."""
    runs, slots, prices = visitors.shape
    found, totals, old = np.empty((5, runs, slots - 1)), np.empty((2, prices)), np.empty((2, prices))
    variance, surprise = np.empty(prices), np.empty(prices)
    for run in range(runs):
        totals.fill(0.0)
        old.fill(0.0)
        for slot in range(slots):
            for price in range(prices):
                totals[0, price] += visitors[run, slot, price]
                totals[1, price] += sales[run, slot, price]
        for slot in range(slots - 1):
            # Mantel and Haenszel's common odds ratio.
            rise = fall = 0.25
            for price in range(prices):
                old[0, price] += visitors[run, slot, price]
                old[1, price] += sales[run, slot, price]
                table, total = _table(totals, old, price), max(totals[0, price], 1e-9)
                rise, fall = rise + table[0] * table[3] / total, fall + table[1] * table[2] / total
            ratio, deviance, information, middle = rise / fall, 0.0, 0.0, 0.0
            for price in range(prices):
                variance[price], surprise[price], part = _at_odds_ratio(_table(totals, old, price), ratio)
                deviance, information = deviance + part, information + variance[price]
                middle += variance[price] * trend[run, price]
            tilt = slope = 0.0
            for price in range(prices):
                centred = trend[run, price] - middle / information
                tilt, slope = tilt + surprise[price] * centred, slope + variance[price] * centred**2
            # The deviance stays honest on a handful of sales, where a normal approximation would cry change.
            shift, deviance = math.log(ratio), max(deviance, 0.0)
            level = deviance / shift**2 if abs(shift) > _SMALL_SHIFT else information
            for index, value in enumerate((shift, math.sqrt(deviance * level), level, tilt, slope)):
                found[index, run, slot] = value
    return found


@compiled
def _table(totals: Array, old: Array, price: int) -> Table:
    new, new_sales = max(totals[0, price] - old[0, price], 0.0), max(totals[1, price] - old[1, price], 0.0)
    return new_sales, max(new - new_sales, 0.0), max(old[1, price], 0.0), max(old[0, price] - old[1, price], 0.0)


@compiled
def _at_odds_ratio(table: Table, ratio: float) -> tuple[float, float, float]:
    """For the fit with this odds ratio: the new sales' variance and excess, and the deviance from no difference."""
    new, old, bought = table[0] + table[1], table[2] + table[3], table[0] + table[2]
    total = max(new + old, 1e-9)
    middle, product = total + (new + bought) * (ratio - 1), ratio * new * bought
    fit = 2 * product / (middle + math.sqrt(max(middle**2 - 4 * (ratio - 1) * product, 0.0)) + 1e-300)
    fitted, rate = (fit, new - fit, bought - fit, old - bought + fit), min(max(bought / total, _TINY), 1 - _TINY)
    pooled = new * rate, new * (1 - rate), old * rate, old * (1 - rate)
    deviance = precision = 0.0
    for cell in range(4):
        precision += 1 / max(fitted[cell], _TINY)
        if table[cell]:
            deviance += 2 * table[cell] * math.log(max(fitted[cell], _TINY) / max(pooled[cell], _TINY))
    return 1 / precision, table[0] - fit, deviance

"""Each block's level: a promotion or a village shifts the log odds of buying at every price.

In a logistic model the levels can be estimated from comparisons between blocks at the same price, whatever the
demand curve. What is left for the curve is each price's total, with a known offset of known uncertainty.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.analysis.nested import LEVEL_SDS, level_sd
from priceprobe.core.errors import NumericalError
from priceprobe.models.time.timing import TIMING


@dataclass(frozen=True)
class Levels:
    """Pooled log odds at each price = the curve + ``offset`` + ``error @ ε``, for standard normal ε."""

    offset: Tensor  # (runs, prices)
    error: Tensor  # (runs, prices, rank)
    rates: Tensor  # (runs, blocks, prices) fitted purchase rates
    sd: Tensor  # (runs,) sd of the levels


def block_levels(visitors: Tensor, sales: Tensor, prices: Tensor | None = None, sd: Tensor | None = None) -> Levels:
    """Levels from ``(runs, blocks, prices)`` counts, relative to each price's rate over all the traffic.

    Given ``(runs or 1, prices)``, blocks that share no price are held against the curve.
    The levels have the likeliest ``(runs,)`` ``sd``, unless that is given.
    """
    rate = sales.sum(1, keepdim=True) / visitors.sum(1, keepdim=True).clamp(min=1e-12)
    sd = _likeliest_sd(visitors, sales, rate) if sd is None else sd
    if prices is not None:
        sd = sd.maximum(_nested_sd(visitors, sales, prices))

    offset, error, rates = 0 * rate[:, 0], rate.mT[..., :0], torch.ones_like(visitors)
    apart = sd.nonzero()[:, 0]
    if len(apart):
        offset[apart], found, rates[apart] = _fit(visitors[apart], sales[apart], sd[apart])
        error = found.new_zeros(len(visitors), *found.shape[1:]).index_copy(0, apart, found)
    return Levels(offset, error, rates, sd)


def _likeliest_sd(visitors: Tensor, sales: Tensor, rate: Tensor) -> Tensor:
    shown = visitors.sum(1, keepdim=True).clamp(min=1e-12)
    surprise = (sales - visitors * rate).sum(-1)
    information = (visitors * (1 - visitors / shown) * (rate * (1 - rate))).sum(-1).clamp(min=0)
    sds = visitors.new_tensor(LEVEL_SDS)
    evidence = log_bayes_factor(surprise, information, sds[:, None, None]).sum(-1)
    evidence[0] -= math.log(TIMING.event_odds)
    return sds[evidence.argmax(0)]


def _nested_sd(visitors: Tensor, sales: Tensor, prices: Tensor) -> Tensor:
    sold, unsold = sales.sum(1) + 0.5, (visitors - sales).sum(1) + 0.5
    runs = visitors, prices.expand_as(sold), (sold / unsold).log(), 1 / sold + 1 / unsold
    return sold.new_tensor([level_sd(*run) for run in zip(*(each.cpu().numpy() for each in runs), strict=True)])


def log_bayes_factor(score: Tensor, information: Tensor, sd: Tensor | float) -> Tensor:
    """Evidence for an effect drawn from N(0, sd²) against none, from its score and Fisher information."""
    widening = 1 + information * sd**2
    return ((score * sd).square() / widening - widening.log()) / 2


def _fit(visitors: Tensor, sales: Tensor, sd: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Newton's method on a free log odds per price and a level per block."""
    shown, sold = visitors.sum(1, keepdim=True), sales.sum(1, keepdim=True)
    # Half a sale either way keeps the log odds finite at a price that never, or always, sold.
    anchor = ((sold + 0.5) / (shown - sold + 0.5)).log()
    ridge, prior = 0.1, sd[:, None, None] ** -2
    odds, level = anchor, torch.zeros_like(visitors[..., :1])
    for _ in range(100):
        rates = (odds + level).sigmoid()
        weight, miss = visitors * rates * (1 - rates), sales - visitors * rates
        total = weight.sum(1, keepdim=True) + ridge
        pull = miss.sum(1, keepdim=True) - ridge * (odds - anchor)
        share = weight / total
        factor = torch.linalg.cholesky(torch.diag_embed(weight.sum(-1) + prior[..., 0]) - share @ weight.mT)
        step = torch.cholesky_solve(miss.sum(-1, keepdim=True) - prior * level - share @ pull.mT, factor)
        other = pull / total - step.mT @ share
        size = torch.maximum(step.abs().amax((1, 2), keepdim=True), other.abs().amax((1, 2), keepdim=True))
        odds, level = odds + other / size.clamp(min=1), level + step / size.clamp(min=1)
        if size.max() < 3e-3:
            break
    else:
        raise NumericalError("The block levels did not converge; check the counts of each block.")
    rates = (odds + level).sigmoid()
    traffic = visitors.sum(-1, keepdim=True) / shown.sum(-1, keepdim=True)
    pooled = ((visitors * rates).sum(1) / shown[:, 0]).logit(1e-12)
    offset = torch.where(shown[:, 0] > 0, pooled - (traffic.mT @ rates)[:, 0].logit(1e-12), 0)
    share = weight / weight.sum(1, keepdim=True).clamp(min=1e-300)
    error = torch.linalg.solve_triangular(factor, share - traffic, upper=False).mT
    # Keep the directions in which uncertainty about the levels adds a tenth or more to the binomial variance.
    strength, directions = torch.linalg.eigh(error.mT @ (error * (total - ridge).mT))
    return offset, error @ directions[..., (strength > 0.1).any(0)], rates

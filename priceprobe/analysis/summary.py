"""From posterior draws of profit to a decision. Draws are ``(draws, ..., prices)``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from priceprobe.core.checks import Array

#: Stop when the best price is within this fraction of the highest profit, with this probability, after these sales.
TOLERANCE, CONFIDENCE, LEAST_SALES = 0.02, 0.95, 100


def chance_best(profit: Array) -> Array:
    """The share of draws in which each price earns most. Ties are shared."""
    top = profit == profit.max(-1, keepdims=True)
    return (top / top.sum(-1, keepdims=True)).mean(0)


def dearest_sold(prices: Array, sales: Array) -> Array:
    return np.where(sales > 0, prices, 0).max(-1, keepdims=True)


def safe_best(profit: Array, prices: Array, margin: Array, dearest: Array) -> Any:
    """Where ``(..., prices)`` expected profit is highest, short of any price that only the prior speaks for.

    That is any price above the ``dearest`` that sold, except the cheapest that makes a profit.
    """
    reach = np.maximum(dearest, prices[margin > 0].min(initial=np.inf))
    return np.where(prices <= reach, profit, -np.inf).argmax(-1)


@dataclass
class Decision:
    """For each run: the ``best`` price's position, the ``confidence`` that it is near enough, and whether to stop."""

    best: Any
    confidence: Any
    stop: Any

    @classmethod
    def of(cls, profit: Array, prices: Array, margin: Array, dearest: Array, sales: Any) -> "Decision":
        best = safe_best(profit.mean(0), prices, margin, dearest)
        chosen, top = np.take_along_axis(profit, best[None, ..., None], -1)[..., 0], profit.max(-1)
        confidence = (chosen >= top - TOLERANCE * np.abs(top)).mean(0)
        return cls(best, confidence, (confidence >= CONFIDENCE) & (sales >= LEAST_SALES))

"""Acquisitions turn a posterior and a margin into shares of traffic. They know no particular model."""

import math
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from priceprobe.core.mechanisms import POSTED, Mechanism
from priceprobe.models.beliefs import Belief
from priceprobe.models.effective import EffectiveCounts
from priceprobe.policies.base import SPLIT_DRAWS, winners


@dataclass(frozen=True, slots=True)
class Progress:
    """Where a run stands.

    Attributes:
        seen: Customers so far. ``batch`` are about to be priced, and there are ``horizon`` in all, if that is known.
        counts: What the posterior rests on, with any prior's data and at any retired prices.
        offered: Where the market's prices stand among the model's.
        mechanism: The way of selling.
    """

    seen: int
    batch: int
    horizon: int | None = None
    counts: EffectiveCounts | None = None
    offered: Tensor | slice = field(default_factory=lambda: slice(None))
    mechanism: Mechanism = POSTED

    def noise(self, mean: Tensor) -> Tensor:
        """The variance of one customer's outcome, given its mean. That of revenue is taken to be the mean squared."""
        return (mean.square() if self.mechanism.sees_revenue else mean * (1 - mean)).clamp(min=1e-12)


class Acquisition(Protocol):
    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        """``(runs, prices)`` shares, given that the ``(prices,)`` margin times the posterior is profit."""


@dataclass(frozen=True)
class Thompson:
    """The best price under one posterior draw, or with ``split`` each price by its chance of being best."""

    split: bool = False

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        return winners(margin * posterior.sample((min(progress.batch, SPLIT_DRAWS) if self.split else 1,)))


@dataclass(frozen=True)
class UpperConfidenceBound:
    """The highest margin × (mean + √β·sd). By default β = 0.4·ln(A·t²·π²/0.6), for A prices and t customers."""

    beta: float | None = None

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        t = progress.seen + progress.batch
        beta = 0.4 * math.log(margin.shape[-1] * t**2 * math.pi**2 / 0.6) if self.beta is None else self.beta
        return winners((margin * posterior.mean + margin.abs() * (beta * posterior.variance).sqrt())[None])

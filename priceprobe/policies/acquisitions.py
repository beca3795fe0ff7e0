"""Acquisitions turn a posterior and a margin into shares of traffic. They know no particular model."""

import math
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from priceprobe.models.base import Belief
from priceprobe.policies.base import SPLIT_DRAWS, winners


@dataclass(frozen=True, slots=True)
class Progress:
    """Where a run stands, in customers: ``seen`` so far, ``batch`` about to be priced, ``horizon`` in all."""

    seen: int
    batch: int
    horizon: int | None = None


class Acquisition(Protocol):
    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        """``(runs, prices)`` shares, from the posterior of demand and the ``(prices,)`` margin."""


@dataclass
class Thompson:
    """The best price under one posterior draw, or with ``split`` each price by its chance of being best."""

    split: bool = False

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        return winners(margin * posterior.sample((min(progress.batch, SPLIT_DRAWS) if self.split else 1,)))


@dataclass
class UpperConfidenceBound:
    """The highest margin × (mean + √β·sd). By default β = 0.4·ln(A·t²·π²/0.6), for A prices and t customers."""

    beta: float | None = None

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        t = progress.seen + progress.batch
        beta = 0.4 * math.log(len(margin) * t**2 * math.pi**2 / 0.6) if self.beta is None else self.beta
        return winners((margin * posterior.mean + margin.abs() * (beta * posterior.variance).sqrt())[None])

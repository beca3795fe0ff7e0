"""Acquisitions turn a posterior and a margin into shares of traffic. They know no particular model."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from priceprobe.core.mechanisms import POSTED, Mechanism
from priceprobe.models.beliefs import Belief
from priceprobe.models.effective import EffectiveCounts
from priceprobe.policies.base import SPLIT_DRAWS, winners


@dataclass(frozen=True)
class Outlook:
    """How far ahead a policy plans, and what it expects to learn from an auction.

    Attributes:
        times: It counts on at most this many times the customers so far, as a test may end and demand may change.
        batches: But on at least this many batches, or the first few would teach nothing worth their cost.
        least_noise: An auction's variance is at least this share of its mean revenue squared. A sure sale still varies.
        early_share: At first, the second bids that a round shows teach this much of what higher reserves earn.
        early_auctions: That share is halved after this many, as the top bids become the main doubt.
    """

    times: float = 5
    batches: float = 250
    least_noise: float = 0.1
    early_share: float = 0.5
    early_auctions: float = 400


OUTLOOK = Outlook()


@dataclass(frozen=True, slots=True)
class Progress:
    """Where a run stands.

    Attributes:
        seen: Customers so far. ``batch`` are about to be priced, and there are ``horizon`` in all, if that is known.
        counts: What the posterior rests on, with any prior's data and at any retired prices.
        offered: Where the market's prices stand among the model's.
        mechanism: The way of selling.
        variance: ``(runs, prices)`` of one customer's outcome, where values or stock make the belief one in money.
        share: In a catalog, ``(runs, 1)`` the part of all those customers that comes to each run's group.
    """

    seen: int
    batch: int
    horizon: int | None = None
    counts: EffectiveCounts | None = None
    offered: Tensor | slice = field(default_factory=lambda: slice(None))
    mechanism: Mechanism = POSTED
    variance: Tensor | None = None
    share: Tensor | float = 1.0

    @property
    def left(self) -> float:
        """The customers to plan for, with this batch."""
        furthest = max(OUTLOOK.times * self.seen, OUTLOOK.batches * self.batch)
        return furthest if self.horizon is None else max(min(self.horizon - self.seen, furthest), self.batch)

    @property
    def after(self) -> float:
        """Customers who can gain from what this batch teaches."""
        return self.left - self.batch

    @property
    def sale_counts(self) -> EffectiveCounts | None:
        """The counts, if the belief is about the rate of sales that they show."""
        return None if self.mechanism.sees_revenue or self.variance is not None else self.counts

    def at_offered(self, values: Tensor) -> Tensor:
        """Values that are laid out like `counts`, at the market's prices."""
        return values[..., slice(None) if self.counts is None else self.counts.order][..., self.offered]

    def signal(self, draws: Tensor) -> Tensor:
        """``(runs, draws, prices)`` draws of a belief, on a scale where one customer's noise has variance 1."""
        if self.variance is not None:
            # As with a count, the noise grows with the square root of the mean.
            size = draws.abs()
            return 2 * draws.sign() * (size * size.mean(1, keepdim=True) / self.noise(draws)[:, None]).sqrt()
        if self.mechanism.sees_revenue:
            # Early on, a round also tells how its reserve compares with the higher ones.
            above = (self._reserves(draws)[:, None] >= self._reserves(draws)).to(draws)
            early = OUTLOOK.early_share / (1 + self.seen / OUTLOOK.early_auctions)
            contrast = torch.eye(len(above)).to(draws) - early * above / above.sum(0)
            return (draws @ contrast).mul_(self.noise(draws.mean(1, keepdim=True)).rsqrt())
        return draws.clamp(0, 1).sqrt_().asin_().mul_(2)

    def noise(self, mean: Tensor) -> Tensor:
        """The variance of one customer's outcome, given its mean, as if a sale paid 1 or else the reserve."""
        if self.variance is not None:
            return self.variance.clamp(min=1e-12)
        if not self.mechanism.sees_revenue:
            return (mean * (1 - mean)).clamp(min=1e-12)
        return (mean * (self._reserves(mean) - mean).maximum(OUTLOOK.least_noise * mean)).clamp(min=1e-12)

    def _reserves(self, like: Tensor) -> Tensor:
        """``(prices,)`` scaled, in the market's order. With no counts to say, each is taken to be the top one."""
        return like.new_ones(like.shape[-1]) if self.counts is None else self.at_offered(self.counts.prices)


class Acquisition(Protocol):
    """Any function or object that turns a belief into shares of traffic."""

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

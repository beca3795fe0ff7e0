"""Stationary bandits that play the arm with the highest index. Formulas are in docs/auctions.md."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from priceprobe.core.checks import as_positive
from priceprobe.models.inference.noise import beta_draws
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.policies.base import SPLIT_DRAWS, BasePolicy, OnePricePolicy, Setting, winners
from priceprobe.policies.baselines.rewards import RewardPolicy, Rewards


class IndexPolicy(RewardPolicy, OnePricePolicy):
    """Plays every arm once and then the highest `index`. Ties go to the lowest price."""

    bounded = False
    takes_groups = True

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.pulls, self.total = setting.zeros(), setting.zeros()
        self._sorted = bool((setting.prices.diff() > 0).all())

    @abstractmethod
    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        """``(runs, arms)`` from each arm's mean reward and pulls, after ``t`` rounds. It may overwrite ``mean``."""

    def best(self, seen: int) -> Tensor:
        # An arm with no pulls has mean 0/0, and NaN ranks above every number.
        index = self.index(self.total / self.pulls, self.pulls, max(seen, 1))
        if self._sorted:
            return index.max(-1, keepdim=True)[1]
        return self.setting.ascending[index[:, self.setting.ascending].argmax(-1, keepdim=True)]

    def learn(self, rewards: Rewards) -> None:
        rewards.count_in(self.pulls)
        rewards.add_to(self.total)


class UCB1(IndexPolicy):
    """Auer, Cesa-Bianchi and Fischer (2002)."""

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        return mean.add_(n.rsqrt(), alpha=math.sqrt(2 * math.log(t)))


class MOSSA(IndexPolicy):
    """Anytime MOSS (Degenne and Perchet, 2016)."""

    def __init__(self, alpha: float = 0.1, scale: float | None = None) -> None:
        super().__init__(scale)
        self.alpha = as_positive(alpha, "alpha")

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        return mean + ((1 + self.alpha) / 2 * (t / (n.shape[-1] * n)).log().clamp(min=0) / n).sqrt()


class OCUCB(IndexPolicy):
    """Optimally confident UCB (Lattimore, 2015). It needs the horizon."""

    needs_horizon = True

    def __init__(self, alpha: float = 3.0, psi: float = 2.0, scale: float | None = None) -> None:
        super().__init__(scale)
        self.alpha, self.psi = as_positive(alpha, "alpha"), as_positive(psi, "psi")

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        room = max(0.0, math.log(self.psi * self.setting.known_horizon("OCUCB") / t))
        return mean + (self.alpha * room / n).sqrt()


class UCBV(IndexPolicy):
    """UCB with empirical variance (Audibert, Munos and Szepesvári, 2009)."""

    bounded = True

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.squares = setting.zeros()

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        variance = (self.squares / n - mean.square()).clamp(min=0)
        return mean + (2 * variance * math.log(t) / n).sqrt() + 3 * math.log(t) / n

    def learn(self, rewards: Rewards) -> None:
        super().learn(rewards)
        rewards.add_to(self.squares, power=2)


class UCB2(IndexPolicy):
    """Plays the chosen arm for an epoch that grows by the factor 1 + α (Auer, Cesa-Bianchi and Fischer, 2002)."""

    def __init__(self, alpha: float = 0.001, scale: float | None = None) -> None:
        super().__init__(scale)
        self.alpha = as_positive(alpha, "alpha")

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._arm = setting.zeros()[:, :1].long()
        self._until = setting.zeros()[:, :1]

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        # Between its epochs an arm has had exactly τ pulls.
        return mean + ((1 + self.alpha) * (math.e * t / n).log() / (2 * n)).sqrt()

    def best(self, seen: int) -> Tensor:
        free = self.pulls.gather(1, self._arm) >= self._until
        self._arm = torch.where(free, super().best(seen), self._arm)
        # Epochs of no rounds change no index, so go straight to the first τ = ⌈(1 + α)ᵏ⌉ above the pulls so far.
        rate = math.log1p(self.alpha)
        epoch = (self.pulls.gather(1, self._arm).log() / rate + 1e-9).floor() + 1
        self._until = torch.where(free, ((epoch * rate).exp() - 1e-9).ceil(), self._until)
        return self._arm


class CoinThompson(RewardPolicy):
    """Beta Thompson sampling that turns each reward into a coin flip (Agrawal and Goyal, 2012)."""

    kinds = ("auction",)

    def __init__(self, split: bool = False, scale: float | None = None) -> None:
        super().__init__(scale)
        self.split = split

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.pulls, self.total = setting.zeros(), setting.zeros()

    def shares(self, seen: int, batch: int) -> Tensor:
        draws = beta_draws(1 + self.total, 1 + self.pulls - self.total, min(batch, SPLIT_DRAWS) if self.split else 1)
        return winners(draws.transpose(0, 1))

    def learn(self, rewards: Rewards) -> None:
        rewards.count_in(self.pulls)
        Rewards(rewards.outcomes, rewards.values.bernoulli()).add_to(self.total)


class PostedUCB(BasePolicy):
    """The monotone GP paper's baseline: UCB-Tuned on each price's purchase rate, times its margin."""

    kinds = ("posted",)

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.visitors, self.sales, self._ledger = setting.zeros(), setting.zeros(), Ledger()

    def index(self, t: int) -> Tensor:
        margin, untried = self.setting.scaled(self.setting.margin), self.visitors == 0
        n = self.visitors + untried
        rate, room = (self.sales + untried) / n, math.log(t) / n
        variance = margin.square() * rate * (1 - rate) + (2 * room).sqrt()
        return margin * (rate + (room * variance.clamp(max=0.25)).sqrt())

    def shares(self, seen: int, batch: int) -> Tensor:
        return winners(self.index(max(seen, 1))[None])

    def observe(self, outcomes: Outcomes) -> None:
        new = self._ledger.increment(outcomes)
        self.visitors += new.visitors
        self.sales += new.sales

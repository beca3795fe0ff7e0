"""The exponential-weights baselines. Each is tuned to the horizon. Formulas are in docs/auctions.md."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.core.checks import as_number, as_positive
from priceprobe.outcomes import REVISABLE
from priceprobe.policies.base import Setting, pick
from priceprobe.policies.baselines.rewards import RewardPolicy, Rewards


@dataclass(frozen=True)
class Tuning:
    """P = (1 − gamma)·w/W + gamma/K, and each round w ← w·exp(rate·(x̂ + bonus/P)) + mixing·W/K."""

    gamma: float
    rate: float
    bonus: float = 0.0
    mixing: float = 0.0


class ExponentialWeights(RewardPolicy):
    """The update that the whole family shares. With ``split`` a batch is spread by P, not put on one draw."""

    replayable = False

    def __init__(self, split: bool = False, scale: float | None = None) -> None:
        super().__init__(scale)
        self.split = split

    @abstractmethod
    def tune(self, arms: int, horizon: int) -> Tuning: ...

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.tuning = self.tune(len(setting.prices), setting.known_horizon(type(self).__name__))
        self.log_weights = setting.zeros() - math.log(len(setting.prices))
        self.probabilities = self.log_weights.exp()
        self._used: dict[Hashable, Tensor] = {}

    def shares(self, seen: int, batch: int) -> Tensor:
        # For a single customer the driver's own draw from P is the same thing.
        return self.probabilities if self.split or batch == 1 else self.setting.only(pick(self.probabilities))

    def learn(self, rewards: Rewards) -> None:
        tuning, arms, used = self.tuning, self.log_weights.shape[-1], self.probabilities
        if rewards.outcomes.block is not None:
            # A late sale is weighted by the probability that its visitor was drawn with.
            used = self._used.setdefault(rewards.outcomes.block, used)
            if len(self._used) > REVISABLE:
                del self._used[next(iter(self._used))]
        rounds = rewards.rounds
        earned = rewards.add_to(torch.full_like(used, rounds * tuning.bonus))
        grown = torch.addcdiv(self.log_weights, earned, used, value=tuning.rate)
        if tuning.mixing and rounds > 0:
            grown = torch.logaddexp(grown, grown.new_tensor(math.log(rounds * tuning.mixing / arms)))
        self.log_weights = grown.log_softmax(-1)
        self.probabilities = (1 - tuning.gamma) * self.log_weights.exp() + tuning.gamma / arms


class Exp3S(ExponentialWeights):
    """EXP3.S (Auer, Cesa-Bianchi, Freund and Schapire, 2002)."""

    def tune(self, arms: int, horizon: int) -> Tuning:
        gamma = min(1, math.sqrt(arms * math.log(arms * horizon) / horizon))
        return Tuning(gamma, gamma / arms, mixing=math.e / horizon)


class Exp3BGZ(ExponentialWeights):
    """EXP3.S tuned to a budget of total ``variation`` in mean rewards (Besbes, Gur and Zeevi, 2019)."""

    def __init__(self, variation: float = 1.0, split: bool = False, scale: float | None = None) -> None:
        super().__init__(split, scale)
        self.variation = as_positive(variation, "variation")

    def tune(self, arms: int, horizon: int) -> Tuning:
        cube = 4 * self.variation * arms * math.log(arms * horizon) / ((math.e - 1) ** 2 * horizon)
        gamma = min(1, cube ** (1 / 3))
        return Tuning(gamma, gamma / arms, mixing=math.e / horizon)


class Exp3P(ExponentialWeights):
    """EXP3.P, whose regret bound holds with probability 1 − ``delta`` (Auer et al., 2002)."""

    def __init__(self, delta: float = 0.05, split: bool = False, scale: float | None = None) -> None:
        super().__init__(split, scale)
        self.delta = as_number(delta, "delta", 1e-300, 1)

    def tune(self, arms: int, horizon: int) -> Tuning:
        alpha = 2 * math.sqrt(math.log(arms * horizon / self.delta))
        gamma = min(0.6, 2 * math.sqrt(0.6 * arms * math.log(arms) / horizon))
        return Tuning(gamma, gamma / (3 * arms), bonus=alpha / math.sqrt(arms * horizon))


class ShiftBand(ExponentialWeights):
    """SHIFTBAND, tuned to a number of ``switches`` of the best arm (Auer, 2002)."""

    def __init__(self, switches: float = 4, delta: float = 0.05, split: bool = False, scale: float | None = None):
        super().__init__(split, scale)
        self.switches, self.delta = as_positive(switches, "switches"), as_number(delta, "delta", 1e-300, 1)

    def tune(self, arms: int, horizon: int) -> Tuning:
        alpha = 2 * math.sqrt(math.log(horizon**3 * arms / self.delta))
        eta = math.sqrt(self.switches * math.log(horizon * arms) / (horizon * arms))
        return Tuning(min(1, 2 * arms * eta), eta, alpha / math.sqrt(horizon * arms / self.switches), 1 / horizon)

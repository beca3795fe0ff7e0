"""What the generic bandits share: each round's profit as a reward in [0, 1]."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.core.checks import as_positive
from priceprobe.core.errors import InputError
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.policies.base import BasePolicy, Setting


@dataclass(frozen=True, slots=True)
class Rewards:
    """A block's rewards: ``values`` holds one per auction round, or the mean reward for a sale at each price."""

    outcomes: Outcomes
    values: Tensor

    @property
    def rounds(self) -> float:
        """How many customers each run had."""
        return float(self.outcomes.visitors[0].sum() if self.outcomes.arm is None else self.outcomes.auctions)

    def count_in(self, pulls: Tensor) -> None:
        """Add the customers to a ``(runs, prices)`` count in place."""
        if self.outcomes.arm is None:
            pulls.add_(self.outcomes.visitors)
        else:
            pulls.scatter_add_(1, self.outcomes.arm, self.outcomes.counted(torch.ones_like(self.values)))

    def add_to(self, total: Tensor, power: int = 1) -> Tensor:
        """Add the rewards, or a power of them, to a ``(runs, prices)`` total in place."""
        values = self.values if power == 1 else self.values**power
        if self.outcomes.arm is None:
            return total.addcmul_(values, self.outcomes.sales)
        return total.scatter_add_(1, self.outcomes.arm, self.outcomes.counted(values))


class RewardPolicy(BasePolicy):
    """A bandit that sees only a reward per round, and so runs in either market.

    Args:
        scale: Profit is divided by this; by default the top reserve, or the top margin. In an auction that pays
            more, rules that need a bound clip the reward at 1.
    """

    #: Whether the rule needs rewards of at most 1.
    bounded = True
    autograd = False

    def __init__(self, scale: float | None = None) -> None:
        self.scale = None if scale is None else as_positive(scale, "scale")

    def start(self, setting: Setting) -> None:
        super().start(setting)
        if self.bounded and self.scale is None and setting.valued and not setting.mechanism.is_auction:
            raise InputError(
                f"{type(self).__name__} needs rewards of at most 1, and these sales have values; give scale= as the "
                "most that an average sale could be worth."
            )
        self._scale = self.scale or max(float(setting.margin.abs().max()), setting.unsold) or 1.0
        self._ledger = Ledger()

    def _reward(self, profit: Tensor) -> Tensor:
        reward = self.setting.scaled(profit, self._scale)
        return reward.clamp_(0, 1) if self.bounded else reward

    def observe(self, outcomes: Outcomes) -> None:
        if not self.setting.mechanism.sees_revenue:
            new = self._ledger.increment(outcomes)
            worth = self.setting.margin
            if new.values is not None:
                worth = torch.where(new.sales != 0, self.setting.money_of(new) / new.sales, 0)
            self.learn(Rewards(new, self._reward(worth).expand_as(new.sales)))
            return
        self.learn(Rewards(outcomes, self._reward(self.setting.profit_of(outcomes))))

    @abstractmethod
    def learn(self, rewards: Rewards) -> None:
        """Take in the rewards of one block."""

"""Policies that follow a plan made beforehand."""

import torch
from torch import Tensor

from priceprobe.core.checks import as_number, positions
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.policies.base import BasePolicy, OnePricePolicy, Setting, winners


class Uniform(BasePolicy):
    """An even split across all prices: the classic A/B test."""

    takes_groups = True

    def shares(self, seen: int, batch: int) -> Tensor:
        return self.setting.zeros() + 1 / len(self.setting.prices)

    def observe(self, outcomes: Outcomes) -> None:
        """There is nothing to learn."""


class ABTest(BasePolicy):
    """An even split for a ``share`` of the horizon, and then for good the price that earned most per visitor."""

    kinds = ("posted",)
    needs_horizon = True
    replayable = False

    def __init__(self, share: float = 0.2) -> None:
        self.share = as_number(share, "share", low=0, high=1)

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._trial = self.share * setting.known_horizon("An A/B test")
        self._visitors, self._money, self._ledger = setting.zeros(), setting.zeros(), Ledger()
        self._winner: Tensor | None = None

    def shares(self, seen: int, batch: int) -> Tensor:
        if seen < self._trial:
            return self.setting.zeros() + 1 / len(self.setting.prices)
        if self._winner is None:
            self._winner = winners((self._money / self._visitors.clamp(min=1))[None])
        return self._winner

    def observe(self, outcomes: Outcomes) -> None:
        new = self._ledger.increment(outcomes)
        self._visitors, self._money = self._visitors + new.visitors, self._money + self.setting.money_of(new)


class Fixed(OnePricePolicy):
    """One price for everyone. Without a ``price``, the lowest: the zero reserve (RPZB) of the auction paper."""

    takes_groups = True

    def __init__(self, price: float | None = None) -> None:
        self.price = price

    def start(self, setting: Setting) -> None:
        super().start(setting)
        prices = setting.prices.cpu().numpy()
        arm = prices.argmin() if self.price is None else positions(self.price, prices, "The fixed price")
        self._arm = torch.full((setting.runs, 1), int(arm), device=setting.prices.device)

    def best(self, seen: int) -> Tensor:
        return self._arm

    def observe(self, outcomes: Outcomes) -> None:
        """There is nothing to learn."""

"""Policies that do not learn."""

import torch
from torch import Tensor

from priceprobe.core.checks import positions
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, OnePricePolicy, Setting


class Uniform(BasePolicy):
    """An even split across all prices: the classic A/B test."""

    def shares(self, seen: int, batch: int) -> Tensor:
        return self.setting.zeros() + 1 / len(self.setting.prices)

    def observe(self, outcomes: Outcomes) -> None:
        """There is nothing to learn."""


class Fixed(OnePricePolicy):
    """One price for everyone. Without a ``price``, the lowest: the zero reserve (RPZB) of the auction paper."""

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

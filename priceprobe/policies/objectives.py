"""From a model's belief to profit. After an objective, margin × belief is profit per customer in every market."""

from dataclasses import dataclass
from typing import Protocol, cast

from torch import Tensor

from priceprobe.models.auction import AuctionModel
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import MOMENT_DRAWS, Belief
from priceprobe.policies.base import Setting


class Objective(Protocol):
    @property
    def margin(self) -> Tensor:
        """``(prices,)`` money per unit of `belief`, at the market's prices."""

    @property
    def limits(self) -> tuple[float, float]:
        """The values that the belief can be about. Some models' draws go beyond them."""

    def belief(self, model: PriceModel) -> Belief:
        """At the model's prices."""

    def estimates(self, model: PriceModel) -> list[Tensor]:
        """``(runs, prices)`` what the check of fit needs: the rate of sales, and any revenue per customer."""


@dataclass(frozen=True)
class SaleProfit:
    """The chance of a sale, which earns the margin."""

    margin: Tensor
    limits = 0.0, 1.0

    def belief(self, model: PriceModel) -> Belief:
        return model.belief()

    def estimates(self, model: PriceModel) -> list[Tensor]:
        return [model.belief().mean]


@dataclass(frozen=True)
class AuctionProfit:
    """Revenue, or the worth of an ``unsold`` item. The belief is that already, in units of the largest reserve."""

    margin: Tensor
    unsold: float
    limits = 0.0, float("inf")

    def belief(self, model: PriceModel) -> Belief:
        return cast(AuctionModel, model).earnings(self.unsold)

    def estimates(self, model: PriceModel) -> list[Tensor]:
        joint = cast(AuctionModel, model).joint_draws(MOMENT_DRAWS)
        return [joint.fill.mean(0), joint.revenue.mean(0)]


def objective_for(setting: Setting, model: PriceModel) -> Objective:
    if setting.mechanism.sees_revenue:
        return AuctionProfit(setting.prices.new_full(setting.prices.shape, model.scale), setting.unsold)
    return SaleProfit(setting.margin)

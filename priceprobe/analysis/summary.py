"""From posterior draws of profit to the best price and how sure that is: the same in a fit, a report and a study."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from priceprobe.analysis.bands import band
from priceprobe.analysis.earning import Earning
from priceprobe.analysis.text import amount, figure
from priceprobe.core.checks import Array, Mask
from priceprobe.core.stopping import Stopping

#: A price is near the best within this fraction of its profit, and a finding is sure with this probability.
TOLERANCE, CONFIDENCE = Stopping.tolerance, Stopping.confidence
#: The price with the highest expected profit can give way to one this many times as likely to be best, at this cost.
_LIKELIER, _MOST_FORGONE = 4, 0.1


def near_best(profit: Array, position: Any, tolerance: float = TOLERANCE) -> Any:
    """``(draws, ...)`` whether the price at ``position`` is near the highest of ``(draws, ..., prices)`` profit."""
    chosen, top = np.take_along_axis(profit, np.asarray(position)[None, ..., None], -1)[..., 0], profit.max(-1)
    return chosen >= top - tolerance * np.abs(top)


def dearest_sold(prices: Array, sales: Array) -> Array:
    """``(...,)`` from ``(..., prices)`` sales, or 0 where nothing sold."""
    return np.where(sales > 0, prices, 0).max(-1)


@dataclass(frozen=True)
class Gain:
    """Profit per visitor at ``price`` less that at ``versus``: its mean, 90% interval and chance of being above 0."""

    price: float
    versus: float
    gain: float
    low: float
    high: float
    probability: float

    @classmethod
    def between(cls, price: float, versus: float, difference: Array) -> "Gain":
        low, high = band(difference).tolist()
        return cls(price, versus, float(difference.mean()), low, high, float((difference > 0).mean()))

    def __str__(self) -> str:
        sign, word = (-1, "less") if self.gain < 0 else (1, "more")
        low, high = sorted([sign * self.low, sign * self.high])
        return (
            f"{amount(self.price)} earns {figure(sign * self.gain)} {word} per offer than {amount(self.versus)} "
            f"(90% interval {figure(low)} to {figure(high)})."
        )


@dataclass(frozen=True)
class Summary:
    """What a posterior says of each price. Any dimensions between the draws and the prices are runs or groups.

    Attributes:
        profit: ``(draws, ..., prices)`` per customer.
        margin: What a sale is expected to bring.
        dearest: ``(...,)`` the dearest price that has sold, in the test or in a prior's data.
        sales: ``(...,)`` in the test itself.
        offered: ``(prices,)`` false for a price that can no longer be chosen.
        rates: Draws of demand, which ``earning`` turns into the profit. A second-price auction has neither.
    """

    profit: Array
    prices: Array
    margin: Array
    dearest: Any
    sales: Any
    offered: Any = True
    rates: Array | None = None
    earning: Earning | None = None

    def of(self, runs: Mask) -> "Summary":
        found = replace(self, profit=self.profit[:, runs], dearest=self.dearest[runs], sales=self.sales[runs])
        if self.rates is None or self.earning is None:
            return found
        earning = self.earning.of(runs)
        return replace(found, margin=earning.mean_worth, rates=self.rates[:, runs], earning=earning)

    @cached_property
    def choices(self) -> Array:
        """`profit`, with none at a price that can no longer be chosen."""
        return np.where(self.offered, self.profit, -np.inf)

    @cached_property
    def candidates(self) -> Any:
        """``(..., prices)`` true short of any price that only the prior speaks for.

        That is any price above the dearest that sold, except the cheapest that makes a profit.
        """
        cheapest = np.where((self.margin > 0) & self.offered, self.prices, np.inf).min(-1)
        return (self.prices <= np.maximum(self.dearest, cheapest)[..., None]) & self.offered

    @cached_property
    def considered(self) -> Any:
        """The candidates, or every offered price if there is only one: it would be the best for want of a rival."""
        alone = self.candidates.sum(-1, keepdims=True) <= 1
        return self.candidates | (alone & self.offered)

    @property
    def _of_candidates(self) -> Array:
        return np.where(self.candidates, self.profit, -np.inf)

    @cached_property
    def _expected(self) -> Array:
        return np.where(self.candidates, self.profit.mean(0), -np.inf)

    @property
    def highest_mean(self) -> Any:
        """The position of the candidate with the highest expected profit."""
        return self._expected.argmax(-1)

    @cached_property
    def best(self) -> Any:
        """`highest_mean`, unless a candidate that is expected to earn about as much is far likelier to be the best."""
        top = self._expected.max(-1, keepdims=True)
        leading = np.take_along_axis(self.profit, self.highest_mean[None, ..., None], -1)
        forgone = np.where((self.profit > leading).mean(0) > 0.5, _MOST_FORGONE, TOLERANCE)
        chance = self.p_best * (self._expected >= top - forgone * np.abs(top))
        return np.where(_LIKELIER * chance >= chance.max(-1, keepdims=True), self._expected, -np.inf).argmax(-1)

    @cached_property
    def p_best(self) -> Array:
        """The share of draws in which each price that is `considered` earns most. Ties are shared."""
        profit = np.where(self.considered, self.profit, -np.inf)
        top = profit == profit.max(-1, keepdims=True)
        return (top / top.sum(-1, keepdims=True)).mean(0)

    @property
    def chance_beyond(self) -> Any:
        """The probability that a price which is no candidate earns more than all that are."""
        return (self.choices.max(-1) > self._of_candidates.max(-1)).mean(0)

    @property
    def expected_loss(self) -> Array:
        """The profit per customer that settling on each price is expected to forgo."""
        return (self.choices.max(-1, keepdims=True) - self.profit).clip(min=0).mean(0)

    @cached_property
    def confidence(self) -> Any:
        """The probability that the best price is near enough to the highest profit."""
        return near_best(self.choices, self.best).mean(0)

    def gain_over(self, position: int) -> Gain:
        """That of the best price over a listed one, in a summary of one run."""
        difference = self.profit[:, self.best] - self.profit[:, position]
        return Gain.between(float(self.prices[self.best]), float(self.prices[position]), difference)

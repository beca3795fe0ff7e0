"""What limited stock does to sales, and what one unit of it is worth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import special

from priceprobe.analysis.bands import band
from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array
from priceprobe.core.stock import Stock

#: The shadow price is found to within 2 to minus this power of a sale's worth.
_HALVINGS = 12


def sales_per_customer(rates: Array, stock: Stock) -> Array:
    """The mean of the lesser of binomial demand and the stock, over the customers, from ``(..., prices)`` demand.

    With no stock, prices are compared by what they would earn on a last sale. With no customers, stock is no limit.
    """
    customers = np.asarray(stock.customers, float)[..., None]
    most = (np.asarray(stock.units)[..., None] / stock.per_sale).clip(min=1)
    spare = (customers - most).clip(min=1e-9)
    within, beyond = special.betainc(spare, most, 1 - rates), special.betainc(most + 1, spare, rates)
    return np.where(customers > most, rates * within + most / customers.clip(min=1) * beyond, rates)


def shadow_price(rates: Array, worth: Array, pace: Array, per_sale: Any = 1.0) -> Array:
    """``(...,)`` what one more unit would add to the best mix of prices that sells at most ``pace`` per customer.

    That is the dual of Ferreira, Simchi-Levi and Wang's linear programme, for ``(..., prices)`` demand.
    """
    taken, profit = rates * per_sale, rates * worth
    low = np.zeros((*rates.shape[:-1], 1))
    high = low + (worth / per_sale).max(-1, keepdims=True).clip(min=0)
    binds = np.take_along_axis(taken, profit.argmax(-1)[..., None], -1) > pace[..., None]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        fast = np.take_along_axis(taken, (profit - middle * taken).argmax(-1)[..., None], -1) > pace[..., None]
        low, high = np.where(fast, middle, low), np.where(fast, high, middle)
    return (binds * (low + high) / 2)[..., 0]


def best_mix(rates: Array, worth: Array, pace: Array | float) -> Array:
    """``(...,)`` profit per customer of that programme's solution, which no policy can expect to beat."""
    taken, profit = (np.pad(each, [(0, 0)] * (rates.ndim - 1) + [(1, 0)]) for each in (rates, rates * worth))
    best = np.where(taken <= pace, profit, 0).max(-1)
    # The solution mixes a price that sells too slowly, or closing the shop, with one that sells too fast.
    for slow, earns in zip(np.moveaxis(taken[..., None], -2, 0), np.moveaxis(profit[..., None], -2, 0), strict=True):
        share = (pace - slow) / (taken - slow).clip(min=1e-300)
        best = np.maximum(best, np.where((slow <= pace) & (taken > pace), earns + share * (profit - earns), 0).max(-1))
    return best


def period_shares(horizon: int, period: int, rows: int) -> Array:
    """The share of the customers that each row of demand gets, if the rows take turns."""
    starts = np.arange(0, horizon, period)
    return np.bincount(np.arange(len(starts)) % rows, np.diff(starts, append=horizon)) / horizon


def best_over_periods(rates: Array, worth: Array, shares: Array, pace: float) -> float:
    """`best_mix` for ``(periods, prices)`` demand. Each period has a share of the customers and its own mix."""
    taken = shares[:, None] * rates
    limits = np.vstack([taken.ravel(), np.kron(np.eye(len(rates)), np.ones(len(worth)))])
    return -scipy.optimize.linprog(-(taken * worth).ravel(), limits, [pace, *np.ones(len(rates))]).fun


@dataclass(frozen=True)
class Outlook:
    """What will become of the stock if the remaining ``customers`` all get one ``price``.

    Attributes:
        left: Units now. It is negative if more were sold than the recorded stock.
        sells_out: The probability that it does.
        sell_out: The customers from now until it does, as a median, or ``None`` if it more likely does not.
        leftover: The units expected to remain, with a 90% interval from ``low`` to ``high``.
    """

    price: float
    left: float
    customers: float
    sells_out: float
    sell_out: float | None
    leftover: float
    low: float
    high: float

    @classmethod
    def at(cls, price: float, rates: Array, stock: Stock) -> "Outlook":
        """From ``(draws,)`` demand at the price, whose units per sale ``stock`` has."""
        left, customers = float(stock.units), max(float(stock.customers), 0)
        sales = np.random.default_rng(0).binomial(round(customers), rates)
        leftover = (left - sales * stock.per_sale).clip(min=0)
        chance = float((leftover <= 0).mean())
        lasts = min(max(left, 0) / stock.per_sale / max(float(np.median(rates)), 1e-300), customers)
        when = float(lasts) if chance >= 0.5 else None
        return cls(price, left, customers, chance, when, float(leftover.mean()), *band(leftover).tolist())

    def __str__(self) -> str:
        if self.left <= 0:
            return "The stock is sold out."
        if not self.customers:
            return f"No more customers are expected, and {self.left:,.0f} units are left over."
        when = "" if self.sell_out is None else f", after about {self.sell_out:,.0f} of them"
        return (
            f"With {self.left:,.0f} units for {self.customers:,.0f} customers, {amount(self.price)} sells out with "
            f"probability {self.sells_out:.0%}{when}. The expected leftover is {self.leftover:,.0f} "
            f"(90% interval {self.low:,.0f} to {self.high:,.0f})."
        )

"""A posted price: each visitor buys or leaves."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from priceprobe.analysis.stock import best_mix, best_over_periods, period_shares
from priceprobe.core.checks import Array, aligned, as_amounts, as_count, as_margin, as_number, as_prices
from priceprobe.core.errors import InputError
from priceprobe.envs.base import Market, Traffic, Truth
from priceprobe.envs.valuations import as_valuations, with_left_digit_bias
from priceprobe.envs.values import SaleValues

MAX_DELAY = 200


class PostedPrice(Market):
    """A market for one product at a list of prices. Give ``wtp``, ``demand`` or ``scenarios``.

    Args:
        prices: In any currency and order.
        wtp: Valuations, as a ``scipy.stats`` distribution or a sample.
        demand: The purchase probability at each price, or with ``period`` a row of them per period. After the
            last row comes the first again.
        scenarios: Rows of purchase probabilities, of which each run draws one and keeps it.
        cost: Unit cost. Or give ``margin``, the profit per sale at each price.
        period: Customers between changes of demand (Q).
        season: Each period, every valuation moves by one draw from U[−season, season] (ρ).
        left_digit: Demand drops ζ times further than usual where the price's first digit changes.
        delay: The chance that a sale is reported 0, 1, 2 … batches late, or a row of them for each price.
        returns: The share of sales that are refunded, at all prices or at each. ``demand`` is before returns.
        returned_after: Batches from the report of a sale to that of its return.
        value: The profit that a sale brings at each price: a ``scipy.stats`` distribution, a sample or a number.
            Policies are told each sale's, and take the margin as a first guess.
        stock: Units for each run. Once they are sold, later customers leave with nothing.
    """

    kind: Literal["posted", "auction", "first-price"] = "posted"

    def __init__(
        self,
        prices: Any,
        wtp: Any = None,
        *,
        demand: Any = None,
        scenarios: Any = None,
        cost: float = 0.0,
        margin: Any = None,
        period: int | None = None,
        season: float | None = None,
        left_digit: float | None = None,
        delay: Any = None,
        returns: Any = 0.0,
        returned_after: int = 1,
        value: Any = None,
        stock: int | None = None,
    ) -> None:
        self.prices = as_prices(prices)
        self.margin = as_margin(self.prices, cost, margin)
        # With a margin per price, nothing says what an unlisted price would earn.
        self.cost = cost if margin is None else None
        self.values = value if value is None or isinstance(value, SaleValues) else SaleValues.of(value, self.prices)
        self.valued, self.stock = value is not None, None if stock is None else as_count(stock, "stock")
        self.period = None if period is None else as_count(period, "period")
        self.season = 0.0 if season is None else as_number(season, "season", low=0)
        if sum(each is not None for each in (wtp, demand, scenarios)) != 1:
            raise InputError("Give exactly one of wtp= (valuations), demand= (purchase probabilities), scenarios=.")
        if wtp is None and (season is not None or left_digit is not None):
            raise InputError("season= and left_digit= act on valuations; give wtp= with them.")
        self.valuations = None if wtp is None else as_valuations(wtp)
        self._per_run = scenarios is not None
        if self.valuations is None:
            self.demand = self._probabilities(scenarios if self._per_run else demand)
        else:
            if left_digit is not None:
                top = 10.0 ** math.ceil(math.log10(self.prices.max() or 1))
                self.valuations = with_left_digit_bias(self.valuations, left_digit, top)
            self.demand = self.valuations.demand(self.prices)[None]
        moves = season is not None or (len(self.demand) > 1 and not self._per_run)
        if moves != (period is not None):
            raise InputError(
                f"period={period} does not fit: give it exactly when there is a season= or several rows of demand=."
            )
        if self.season and stock is not None:
            raise InputError("With season= there is no best use of a stock to score against; give rows of demand=.")
        self.delay, self.returns = self._delays(delay), self._returns(returns)
        self.returned_after = as_count(returned_after, "returned_after")
        self.final_after = self.delay.shape[-1] - 1 + self.returned_after * bool(self.returns.any())
        if self.final_after >= MAX_DELAY:
            raise InputError(f"Outcomes would take {self.final_after} batches; keep the delays under {MAX_DELAY}.")

    def _delays(self, delay: Any) -> Array:
        rows = as_amounts([1] if delay is None else aligned(delay, self.prices), "delay")
        if rows.ndim not in (1, 2) or rows.shape[:-1] not in ((), self.prices.shape):
            raise InputError(f"delay has shape {rows.shape}; give one row, or one per price ({len(self.prices)}).")
        for total in np.atleast_1d(rows.sum(-1)):
            if abs(total - 1) > 1e-6:
                raise InputError(f"delay has {rows.shape[-1]} values that sum to {total:g}; give some that sum to 1.")
        return rows

    def _returns(self, returns: Any) -> Array:
        shares = as_amounts(aligned(returns, self.prices), "returns")
        if shares.shape not in ((), self.prices.shape) or shares.max() > 1:
            raise InputError(f"returns={returns!r} must be one share, or one per price; write 0.05 for 5%.")
        return shares + np.zeros_like(self.prices)

    def _probabilities(self, demand: Any) -> Array:
        rows = np.atleast_2d(as_amounts(aligned(demand, self.prices), "demand"))
        if rows.ndim != 2 or rows.shape[1] != len(self.prices):
            raise InputError(f"demand has shape {np.shape(demand)}; give one value per price ({len(self.prices)}).")
        if rows.max() > 1:
            raise InputError(f"demand holds {rows.max():g}; give probabilities, so 0.05 for 5%.")
        return rows

    def open(self, runs: int, rng: np.random.Generator, device: torch.device) -> Traffic:
        return _Visitors(self, runs, rng, device)

    def truth(self, phase: int, runs: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Demand ``(runs or 1, prices)`` in one period, with the off-grid optimum and the mean valuation."""
        unknown = np.array([-np.inf])
        if self.valuations is not None:
            shift = rng.uniform(-self.season, self.season, runs) if self.season else np.zeros(1)
            listed_only = self.cost is None or self.returns.any() or self.valued or self.stock
            optimum = unknown if listed_only else self.valuations.optimum(shift, self.cost or 0)
            return self.valuations.demand(self.prices - shift[:, None]), optimum, self.valuations.worth(shift)
        rows = rng.integers(len(self.demand), size=runs) if self._per_run else [phase % len(self.demand)]
        return self.demand[rows], unknown, self._mean_valuation(self.demand[rows])

    def _mean_valuation(self, demand: Array) -> Array:
        return mean_valuation(self.prices, demand)

    def __repr__(self) -> str:
        return f"PostedPrice({len(self.prices)} prices from {self.prices.min():g} to {self.prices.max():g})"


def mean_valuation(prices: Array, demand: Array) -> Array:
    """For ``(rows, prices)`` demand. A customer is taken to be worth the highest listed price that they would pay."""
    falling = np.broadcast_to(np.argsort(-prices), demand.shape)
    prices, demand = (np.take_along_axis(each, falling, 1) for each in np.broadcast_arrays(prices, demand))
    return (np.diff(np.maximum.accumulate(demand, axis=1), prepend=0) * prices).sum(1)


class _Visitors(Traffic):
    """A visitor is a uniform rank, and buys wherever demand exceeds it. So all policies meet the same people."""

    def __init__(self, market: PostedPrice, runs: int, rng: np.random.Generator, device: torch.device) -> None:
        super().__init__(runs, market.period, rng, device)
        self.market, self.prices, self.margin = market, self.tensor(market.prices), self.tensor(market.margin)
        self.kept = self.tensor(1 - market.returns)
        so_far = market.delay.cumsum(-1) / market.delay.sum(-1, keepdims=True)
        self.reported = self.tensor(so_far).expand(len(market.prices), -1)
        self.sale, self.quantiles = market.margin, None
        if market.values is not None:
            self.sale, shift = market.values.for_runs(runs, rng)
            self.quantiles, self.shift = self.tensor(market.values.quantiles), self.tensor(shift)
        #: The stock as customers are served, and as they are scored, which comes later.
        self._left, self._left_to_score = self.tensor(np.full((2, runs, 1), float(market.stock or 0)))

    def enter(self, phase: int) -> Truth:
        market, sale = self.market, self.sale
        demand, optimum, worth = market.truth(phase, self.runs, self.rng)
        self.demand, self.worth = self.tensor(demand).expand(self.runs, -1), self.tensor(worth[:, None])
        kept = demand * (1 - market.returns)
        best = None if market.stock is None else self._best_with(market.stock / self.horizon, kept)
        return Truth(kept * sale + (1 - kept) * market.unsold, optimum, best)

    def _best_with(self, pace: float, kept: Array) -> Array:
        """The bound on profit per customer over the whole horizon, where the stock allows for this ``pace``."""
        market = self.market
        if market.period is None:
            return best_mix(kept, self.sale, pace)
        shares = period_shares(self.horizon, market.period, len(market.demand))
        rows = market.demand[: len(shares)] * (1 - market.returns)
        return np.array([best_over_periods(rows, np.atleast_2d(self.sale)[0], shares, pace)])

    def draw(self, n: int) -> Array:
        """A rank; then in a market with values a place among those, and with a delay another rank."""
        ranks = self.rng.random((1 + (self.reported.shape[1] > 1), self.runs, n))
        return np.insert(ranks, 1, SaleValues.draw((self.runs, n), self.rng), 0) if self.market.valued else ranks

    def value(self, customers: Tensor, arm: Tensor) -> Tensor:
        if self.quantiles is None:
            return self.margin.expand(len(arm), -1).gather(1, arm)
        return self.quantiles[arm, customers[1].long()] + self.shift.gather(1, arm)

    def admit(self, customers: Tensor, arm: Tensor) -> Tensor | None:
        return None if self.market.stock is None else _from_stock(self._left, self.respond(customers, arm))

    def respond(self, customers: Tensor, arm: Tensor) -> Tensor:
        """Whether they bought and kept it. The buyers who value it least are those who return it."""
        demand = self.demand * self.kept if self.market.final_after else self.demand
        return demand.gather(1, arm).gt_(customers[0])

    def score(self, customers: Tensor, arm: Tensor) -> Tensor:
        sold, expected = self.respond(customers, arm), self.profit.gather(1, arm)
        if self.market.stock is not None:
            served = _from_stock(self._left_to_score, sold)
            sold, expected = sold * served, expected * served
        money = sold * self.value(customers, arm)
        revenue = money if self.market.valued else sold * self.prices.expand(len(arm), -1).gather(1, arm)
        profit = money + (1 - sold) * self.market.unsold if self.market.unsold else money
        return torch.stack([expected, revenue, self.worth.expand_as(sold), profit])

    def reports(self, customers: Tensor, arm: Tensor) -> list[tuple[Tensor, Tensor]]:
        bought = (customers[0] < self.demand.gather(1, arm)).to(customers.dtype)
        lag = (customers[-1, ..., None] >= self.reported[arm, :-1]).sum(-1)
        returned = (lag + self.market.returned_after, self.respond(customers, arm) - bought)
        return [(lag, bought), returned] if self.market.returns.any() else [(lag, bought)]


def _from_stock(left: Tensor, wanted: Tensor) -> Tensor:
    """1 for each of ``(runs, n)`` customers who comes while there is stock ``left``, which is then reduced."""
    served = (wanted.cumsum(1) - wanted < left).to(wanted)
    left -= (wanted * served).sum(1, keepdim=True)
    return served

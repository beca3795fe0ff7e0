"""A second-price auction with a reserve, in which the seller sees only revenue."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import Array, as_count, as_number, as_prices, unknown
from priceprobe.core.errors import InputError
from priceprobe.envs.base import Market, Traffic, Truth
from priceprobe.envs.bids import Bids, Pairs, lowest_winning_bid


class SecondPriceAuction(Market):
    """Each round pays max(reserve, second bid) if the top bid meets the reserve, and otherwise nothing.

    Args:
        reserves: In the bids' currency, in any order.
        bids: Rows of (top bid, second bid), or a `Bids` such as `Bidders`. With ``period``, a list of these.
        order: ``"resample"`` draws rows with replacement; ``"replay"`` gives every run the rows in order.
        period: Rounds before the next regime in ``bids`` takes over. After the last comes the first again.
        unsold: What an unsold item is worth to the seller, such as a house ad. It counts in profit, not revenue.
    """

    kind = "auction"

    def __init__(
        self, reserves: Any, bids: Any, order: str = "resample", period: int | None = None, unsold: float = 0.0
    ) -> None:
        self.prices = self.margin = self.reserves = as_prices(reserves, "reserves")
        self.unsold = as_number(unsold, "unsold", low=0)
        self.period = None if period is None else as_count(period, "period")
        if order not in ("resample", "replay"):
            raise unknown("order", order, ["resample", "replay"])
        if period is not None and not isinstance(bids, list | tuple):
            raise InputError(f"period={period} needs a list of regimes in bids=, such as [before, after].")
        self.regimes = [each if isinstance(each, Bids) else Pairs(each) for each in (bids if period else [bids])]
        self.replayed: Array | None = None
        if order == "replay":
            if period is not None or not isinstance(self.regimes[0], Pairs):
                raise InputError("order='replay' needs one table of bid pairs, and no period=.")
            self.replayed = self.regimes[0].pairs

    def require(self, customers: int) -> None:
        if self.replayed is not None and len(self.replayed) < customers:
            raise InputError(
                f"The replay has {len(self.replayed)} auctions but the study needs {customers}; "
                "shorten the horizon or use order='resample'."
            )

    def open(self, runs: int, rng: np.random.Generator, device: torch.device) -> Traffic:
        if self.replayed is not None:
            return _Replay(self, self.replayed, runs, rng, device)
        return _Auctions(self, runs, rng, device)

    def __repr__(self) -> str:
        return f"SecondPriceAuction({len(self.prices)} reserves from {self.prices.min():g} to {self.prices.max():g})"


class _Auctions(Traffic):
    def __init__(self, market: SecondPriceAuction, runs: int, rng: np.random.Generator, device: torch.device):
        super().__init__(runs, market.period, rng, device)
        self.market, self.reserves = market, self.tensor(market.reserves)
        self.floors = self.tensor(lowest_winning_bid(market.reserves))
        self.regimes = [regime.for_runs(runs, rng) for regime in market.regimes]
        self._truths: dict[int, Truth] = {}

    def enter(self, phase: int) -> Truth:
        index, unsold = phase % len(self.regimes), self.market.unsold
        self.bids = self.regimes[index]
        if index not in self._truths:
            optimum = self.bids.profit(self.bids.candidates(), unsold).max(-1)
            self._truths[index] = Truth(self.bids.profit(self.market.reserves, unsold), optimum)
        return self._truths[index]

    def draw(self, n: int) -> Array:
        return self.bids.draw(self.runs, n, self.rng)

    def respond(self, customers: Tensor, arm: Tensor) -> Tensor:
        top, second = customers.unbind()
        return torch.maximum(self.reserves.take(arm), second).mul_(self.floors.take(arm) <= top)

    def respond_to_all(self, customers: Tensor) -> Tensor:
        return self.respond(customers.contiguous()[..., None], torch.arange(len(self.reserves), device=self.device))

    def score(self, customers: Tensor, arm: Tensor) -> Tensor:
        profit = revenue = self.respond(customers, arm)
        if self.market.unsold:
            profit = torch.where(customers[0] >= self.floors.take(arm), revenue, self.market.unsold)
        return torch.stack([self.profit.gather(1, arm), revenue, customers[0], profit])


class _Replay(_Auctions):
    """Known bids in a known order: the truth is what happened, and the yardstick the best fixed reserve."""

    def __init__(
        self, market: SecondPriceAuction, pairs: Array, runs: int, rng: np.random.Generator, device: torch.device
    ) -> None:
        super().__init__(market, runs, rng, device)
        self.pairs, self.earned = pairs, np.zeros(len(market.reserves))

    def draw(self, n: int) -> Array:
        return self.pairs[self.served : self.served + n].T[:, None].repeat(self.runs, axis=1)

    def score(self, customers: Tensor, arm: Tensor) -> Tensor:
        return super().score(customers, arm)[[3, 1, 2, 3]]

    def restart_yardsticks(self) -> None:
        super().restart_yardsticks()
        self.earned[:] = 0

    def _settle(self) -> None:
        if self.served > self._scored:
            rows = self.pairs[self._scored : self.served]
            self.earned += len(rows) * Pairs(rows).profit(self.market.reserves, self.market.unsold)[0]
            self._totals[:], self._scored = self.earned.max(), self.served

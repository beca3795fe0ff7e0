"""A first-price auction with a floor, whose bidders shade their bids in equilibrium."""

from typing import Any

import numpy as np

from priceprobe.core.checks import Array, as_number, as_prices
from priceprobe.core.errors import InputError
from priceprobe.envs.bids import Bidders, lowest_winning_bid
from priceprobe.envs.posted import PostedPrice
from priceprobe.envs.values import ABOVE, SHARES, SaleValues


class FirstPriceAuction(PostedPrice):
    """Each round pays the top bid, if anyone bids. Bidders know the floor and each other's number.

    A bidder whose value meets the floor bids what they would expect to pay as the winner of a second-price auction,
    which is the symmetric equilibrium.

    Args:
        reserves: The floors, in the values' currency and in any order.
        bids: The `Bidders`. Or give the ``options`` of a `PostedPrice`: the fill rate as ``demand``, and the winning
            bid as ``value``.
        unsold: What an unsold item is worth to the seller. It counts in profit, not revenue.
    """

    kind = "first-price"

    def __init__(self, reserves: Any, bids: Bidders | None = None, unsold: float = 0.0, **options: Any) -> None:
        floors = as_prices(reserves, "reserves")
        if not (isinstance(bids, Bidders) or (bids is None and "value" in options)):
            raise InputError(
                f"bids must be envs.Bidders(values, n), not {type(bids).__name__}: bids move with the floor, so they "
                "are worked out from the bidders' values."
            )
        if options.get("stock") is not None:
            raise InputError("stock= is for posted prices, as every auction has an item of its own; drop it.")
        if bids is not None:
            fill = 1 - (1 - bids.values.demand(lowest_winning_bid(floors))) ** bids.n
            winning = np.stack([_winning_bids(bids, *each) for each in zip(floors, fill, strict=True)])
            options |= {"demand": fill, "value": SaleValues(winning, winning @ SHARES)}
        super().__init__(floors, **options)
        self.reserves, self.unsold, self._bidders = floors, as_number(unsold, "unsold", low=0), bids

    def _mean_valuation(self, demand: Array) -> Array:
        """That of the top bidder."""
        if self._bidders is None:
            return super()._mean_valuation(demand)
        return np.array([_top_values(self._bidders, 1.0)[1].clip(min=0) @ SHARES])

    def __repr__(self) -> str:
        return f"FirstPriceAuction({len(self.prices)} floors from {self.prices.min():g} to {self.prices.max():g})"


def _top_values(bidders: Bidders, fill: float) -> tuple[Array, Array]:
    """The top bidder's rank and value at each quantile of the share ``fill`` of auctions with the highest."""
    rank = (1 - fill * ABOVE) ** (1 / max(bidders.n, 1))
    return rank, bidders.values.valuation((1 - rank).clip(1e-16, 1 - 1e-16))


def _winning_bids(bidders: Bidders, floor: float, fill: float) -> Array:
    """The mean of the greater of the floor and the best rival's value, given that this is under the winner's."""
    rank, value = _top_values(bidders, fill)
    beaten, value = rank ** max(bidders.n - 1, 0), value.clip(min=floor)
    rivals = np.append(0, (np.diff(beaten) * (value[1:] + value[:-1]) / 2).cumsum())
    return ((floor * beaten[0] + rivals) / beaten).clip(min=floor)

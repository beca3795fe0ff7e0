"""What every model of a second-price auction shares."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from priceprobe.core.checks import as_auctions, positions
from priceprobe.core.errors import InputError, ModelError
from priceprobe.core.mechanisms import SECOND_PRICE
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Belief, Sum
from priceprobe.outcomes import Outcomes, still_takes_groups


@dataclass(frozen=True)
class AuctionDraws:
    """Joint ``(n, runs, reserves)`` draws of revenue per auction, in the user's currency, and of the fill rate.

    ``second_bids`` holds the chance that the second bid is above each reserve, and its mean from there to the next.
    """

    revenue: Tensor
    fill: Tensor
    second_bids: tuple[Tensor, Tensor] | None = None


class AuctionModel(PriceModel):
    """A posterior over revenue per auction at each reserve, as a fraction of ``self.scale``, the largest reserve.

    A subclass implements `belief`. Besides the auctions in ``self.visitors`` and those sold in ``self.sales``, it
    can read the sums ``self.revenue`` and ``self.revenue_squares``, on that same scale. For each auction's own reserve
    and revenue, extend `absorb` and call ``increment.rounds()``. `sample` gives revenue in the user's currency.
    Once it holds data, it takes no further reserves.
    """

    mechanism = SECOND_PRICE
    #: Whether it can learn from `Outcomes.groups`. A subclass that extends `absorb` gets single rounds unless it sets
    #: this again, and each refit of a live test then reads them all.
    takes_groups = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.takes_groups = still_takes_groups(cls)

    def __init__(self, reserves: Any) -> None:
        super().__init__(reserves)
        self._sums = self.visitors.new_zeros(2, *self.visitors.shape)

    @property
    def revenue(self) -> Tensor:
        return self._sums[0].to(self.prices)

    @property
    def revenue_squares(self) -> Tensor:
        return self._sums[1].to(self.prices)

    def reset(self, runs: int | None = None) -> Self:
        super().reset(runs)
        self._sums = self.visitors.new_zeros(2, *self.visitors.shape)
        return self

    def spread(self, runs: int) -> Self:
        sums = self._sums.to(self.prices)
        super().spread(runs)
        self._sums = sums.expand(-1, runs, -1).clone()
        return self

    def _require_spreadable(self) -> None:
        if type(self).absorb is not AuctionModel.absorb and type(self).spread is AuctionModel.spread:
            raise ModelError(
                f"This {type(self).__name__} holds statistics of its own, so it cannot be copied to each run; "
                "pass model.like() to start with no data, or override spread()."
            )

    def _start_from(self, totals: Outcomes) -> None:
        self.visitors, self.sales = totals.visitors, totals.sales

    def _blocks_held(self) -> list[Outcomes]:
        raise InputError(f"This model's data holds for the reserves {self.prices.tolist()} only; use no others.")

    def update(self, *counts: Any, **options: Any) -> Self:
        raise InputError(f"{type(self).__name__} learns from each auction's reserve and revenue; call update_rounds.")

    def update_rounds(self, reserve: Any, revenue: Any) -> Self:
        """Add auctions: the reserve set and the revenue seen, each ``(rounds,)`` or ``(runs, rounds)``."""
        reserve, revenue = as_auctions(reserve, revenue)
        if reserve.ndim == 2 and not self._batched:
            self.spread(len(reserve))
        arm = positions(reserve, self.prices.cpu().numpy(), "reserve")
        rounds = (torch.tensor(each, device=self.prices.device).expand(self.runs, -1) for each in (arm, revenue))
        self.observe(Outcomes.of_auctions(self.prices, *rounds))
        self._warm_starts.clear()
        return self

    def absorb(self, increment: Outcomes) -> None:
        if increment.block is not None:
            raise InputError(f"Auction rounds cannot be revised; drop the label {increment.block!r}.")
        arm, paid = increment.rounds()
        paid = paid / self.scale
        self._sums = self._sums.to(paid)
        self._sums.scatter_add_(
            2, arm.expand(2, -1, -1), increment.counted(torch.stack([paid, increment.squared(paid)]))
        )
        super().absorb(increment)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        return super().curves(n, prices) * self.scale

    def earnings(self, unsold: float) -> Belief:
        """`belief`, plus the worth of an ``unsold`` item times the chance of no sale."""
        return Sum(self.belief(), self._no_sale(), unsold / self.scale) if unsold else self.belief()

    def joint_draws(self, n: int) -> AuctionDraws:
        """Revenue and the fill rate. Unless a subclass knows better, the latter comes from the counts alone."""
        return AuctionDraws(self.curves(n, self.prices), 1 - self._no_sale().sample(torch.Size([n])))

    def _no_sale(self) -> torch.distributions.Beta:
        return torch.distributions.Beta(self.visitors - self.sales + 1, self.sales + 1)

    def _observed(self) -> Tensor:
        return self.revenue * self.scale / self.visitors

    def _noise_at(self, prices: Tensor, mean: Tensor) -> Tensor:
        raise ModelError("The noise of one auction is not modelled; give observation_noise= as a tensor of variances.")

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"revenue": None if self._sums.isnan().any() else self._sums.tolist()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        # Format 1 did not keep the sums, so they are unknown and no check of fit can rest on them.
        known = state.get("revenue")
        self._sums = self._sums * torch.nan if known is None else self.prices.new_tensor(known)

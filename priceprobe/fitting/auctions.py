"""The result of `fit` for an auction log."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from priceprobe.analysis.bands import band
from priceprobe.analysis.summary import Gain
from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array, as_number, positions
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import SECOND_PRICE
from priceprobe.envs import Market, SecondPriceAuction
from priceprobe.envs.bids import Scenarios
from priceprobe.fitting import diagnostics
from priceprobe.fitting.counts import Counts
from priceprobe.fitting.posterior import DRAWS
from priceprobe.fitting.result import Fit
from priceprobe.models import AuctionModel, PriceModel
from priceprobe.models.auction import AuctionDraws
from priceprobe.models.checking import contradictions

#: A reserve with fewer auctions than this gets a warning.
_FEW = 30


class AuctionFit(Fit):
    """A revenue curve and the best reserve. ``draws`` is the fill rate, and ``profit`` revenue per auction."""

    mechanism = SECOND_PRICE

    def __init__(
        self,
        counts: Counts,
        paid: Array,
        fill: Array,
        revenue: Array,
        model: PriceModel,
        bids: Scenarios | None = None,
        unsold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(counts, counts.prices, None, fill, partial(list, [model]), **options)
        self.paid, self._revenue, self.bids, self._unsold = paid, revenue, bids, unsold

    @cached_property
    def profit(self) -> Array:
        return self._revenue + self._unsold * (1 - self.draws)

    @cached_property
    def warnings(self) -> list[str]:
        low, high = self.prices[[0, -1]]
        below = f"below {amount(low)}, where it never saw the bids, or " if low else ""
        found = [*self.contradictions, *diagnostics.at_edge(self.prices, self.best, "reserve")]
        found += diagnostics.passed_over(self.summary)
        found.append(f"The log cannot speak for reserves {below}above {amount(high)}, where no top bid was tested.")
        thin = self.prices[self.counts.visitors.sum(0) < _FEW]
        if thin.size:
            listed = diagnostics.listed(thin)
            found.append(f"Under {_FEW} auctions ran at {listed}; the curve there leans on the reserves nearby.")
        return [*found, *self.notes]

    @cached_property
    def contradictions(self) -> list[str]:
        return contradictions(self.model, 0, self.prices, self.draws.mean(0), self._revenue.mean(0))

    def columns(self) -> dict[str, Array]:
        low, high = band(self.profit)
        revenue = {"revenue": self.profit.mean(0), "low": low, "high": high}
        return {"reserve": self.prices, **revenue, "fill_rate": self.draws.mean(0), "p_best": self.summary.p_best}

    def predict(self, prices: Any) -> pd.DataFrame:
        """The curve at logged reserves. Bids heap on round numbers, so those between are not guessed."""
        return self.curve.iloc[positions(np.atleast_1d(prices), self.prices, "reserve")].reset_index(drop=True)

    def versus(self, price: float) -> Gain:
        return self.summary.gain_over(int(positions(as_number(price, "reserve"), self.prices, "reserve")))

    def market(self, **options: Any) -> Market:
        if self.bids is None:
            raise InputError(
                "This fit does not show how second bids are spread; fit the default model to a row per auction."
            )
        return SecondPriceAuction(self.prices, self.bids, **options)

    def raw(self) -> tuple[Array, Array]:
        return super().raw()[0], self.paid / self.counts.visitors.sum(0).clip(min=1e-300)


def from_model(model: AuctionModel, counts: Counts, paid: Array, **options: Any) -> AuctionFit:
    """The fit of a model with one run. The ``options`` are those of `AuctionFit`."""
    with torch.no_grad():
        return from_draws(model.joint_draws(DRAWS), model, counts, paid, **options)


def from_draws(joint: AuctionDraws, model: AuctionModel, counts: Counts, paid: Array, **options: Any) -> AuctionFit:
    """`from_model`, with other draws at its reserves."""
    listed = model.prices.numpy()
    at, ascending = positions(counts.prices, listed), listed.argsort()
    revenue, fill, bids = joint.revenue[:, 0].numpy(), joint.fill[:, 0].numpy(), None
    if joint.second_bids is not None:
        above, mean = (each[:, 0].numpy()[:, ascending] for each in joint.second_bids)
        bids = Scenarios(listed[ascending], fill[:, ascending], above, mean)
    return AuctionFit(counts, paid, fill[:, at], revenue[:, at], model, bids, notes=tuple(model.concerns()), **options)

"""The result of `fit` for a first-price log."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from priceprobe.analysis.bands import band
from priceprobe.analysis.earning import Earning
from priceprobe.core.checks import Array
from priceprobe.core.mechanisms import FIRST_PRICE
from priceprobe.envs import FirstPriceAuction, Market
from priceprobe.fitting import diagnostics
from priceprobe.fitting.result import Fit

CAVEAT = (
    "This measures how bidders answered each floor during the test only. Bidders who adapt over weeks may shade their "
    "bids differently once one floor is in force everywhere, so keep some traffic on other floors."
)


class FloorFit(Fit):
    """A revenue curve and the best floor. ``draws`` is the fill rate, and ``profit`` revenue per auction."""

    mechanism, general_warnings = FIRST_PRICE, (CAVEAT,)

    @property
    def earnings(self) -> str:
        return "revenue"

    @cached_property
    def warnings(self) -> list[str]:
        found = [*self.contradictions, *diagnostics.at_edge(self.prices, self.best, "floor")]
        return [*found, *diagnostics.passed_over(self.summary), *self.notes, CAVEAT]

    def _earning(self, earning: Earning, prices: Array) -> Earning:
        """No winning bid is under its floor."""
        return replace(earning, worth=np.maximum(earning.worth, prices))

    def _columns(self, prices: Array, draws: Array, earning: Earning) -> dict[str, Array]:
        revenue = earning(draws)
        found = {"reserve": prices, "revenue": revenue.mean(0)} | dict(zip(("low", "high"), band(revenue), strict=True))
        return found | {"fill_rate": draws.mean(0), "winning_bid": earning.mean_worth}

    def market(self, **options: Any) -> Market:
        known: dict[str, Any] = {"scenarios": self.draws, "value": self._sale_values(), "unsold": self.earning.unsold}
        return FirstPriceAuction(self.prices, **known | options)

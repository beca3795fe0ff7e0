"""What every model of a sale's value shares, and the plainest such model."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from priceprobe.analysis.text import amount, figure
from priceprobe.analysis.values.evidence import Evidence, weigh
from priceprobe.core.checks import TIE, Array, as_amounts, as_array, as_margin, as_prices, positions
from priceprobe.core.errors import InputError, ModelError
from priceprobe.core.mechanisms import VALUE
from priceprobe.core.values import Values, as_worth
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Belief
from priceprobe.models.caching import until_data_changes
from priceprobe.outcomes import Outcomes

#: Reports wait in a list until there are this many, and are then merged.
_WAITING = 256
#: With fewer reports to spare than this, the spread of values is mostly the prior's.
_FEW_REPORTS = 5


class ValueModel(PriceModel):
    """A posterior over the mean value of a sale at each price, in the user's currency.

    A subclass implements `belief`. It reads ``self.margin``, which is what a sale is worth until the data says
    otherwise, and `evidence`. For the values themselves, call `values`. Pair it with a demand model by `Valued`.
    """

    mechanism = VALUE
    margin: Tensor

    def __init__(self, prices: Any) -> None:
        super().__init__(prices)
        self.register_buffer("margin", self.prices.clone())
        self._held: list[Values] = []
        #: Whether its values are units × margin, and so change with the margin.
        self.in_units = False

    def set_margin(self, margin: Any, prices: Any = None) -> Self:
        """Say what a sale is expected to be worth at its prices, or at some. The others get a like unit cost."""
        own = self.prices.cpu().numpy()
        given = own if prices is None else as_prices(prices)
        cost, order = given - as_margin(given, 0, margin), given.argsort()
        old, new = self.margin.cpu().numpy(), own - np.interp(own, given[order], cost[order])
        if self.in_units and not np.allclose(old, new, rtol=TIE, atol=0):
            # Sales at a margin of 0 do not show their units.
            values = self.values().where(old[self.values().keys[2]] != 0)
            self._held = [values.mapped(new[values.keys[2]] / old[values.keys[2]])]
        self.margin = self.prices.new_tensor(new)
        self.cache.clear()
        return self

    def like(self, prices: Any = None, **changes: Any) -> Self:
        return super().like(prices, **changes).set_margin(self.margin, self.prices)

    def widened(self, prices: Any) -> Self:
        model = super().widened(prices)
        model.in_units = self.in_units
        return model

    def values(self) -> Values:
        """All that it has been told, with like values merged."""
        self._held = [Values.joined(self._held).merged(self.scale)]
        return self._held[0]

    @until_data_changes
    def evidence(self) -> Evidence:
        """Each price's own mean and its standard error, as NumPy arrays."""
        return weigh(self.values(), self.runs, self.prices.cpu().numpy(), self.margin.cpu().numpy())

    def sale_variance(self) -> Array:
        """``(runs, prices)`` that of one sale's value, around the posterior mean."""
        return self.evidence().variance(self.belief().mean.detach().cpu().numpy())

    def update(self, *counts: Any, **options: Any) -> Self:
        raise InputError(f"{type(self).__name__} learns from what sales were worth; call update_sales.")

    def update_sales(self, price: Any, value: Any, sales: Any = 1, block: Hashable | None = None) -> Self:
        """Add sales: each one's price and value, or with ``sales`` their totals. A label seen before revises it."""
        place = positions(np.atleast_1d(as_array(price, "price")), self.prices.cpu().numpy())
        sold = as_amounts(sales, "sales") + np.zeros(len(place))
        worth = as_worth(np.atleast_1d(value), sold, "value", [f"row {row}" for row in range(len(place))])
        self.observe(self.outcomes_of(Values.of(place, worth, sold).repeated(self.runs), block))
        return self

    def outcomes_of(self, values: Values, block: Hashable | None = None) -> Outcomes:
        """Values alone, in the form that `observe` takes."""
        none = torch.zeros_like(self.sales)
        return Outcomes(none, none, None if block is None else str(block), values=values)

    def absorb(self, increment: Outcomes) -> None:
        if increment.values is None or not (len(increment.values) or increment.values.error is not None):
            return
        self._held.append(increment.values)
        if len(self._held) > _WAITING:
            self.values()
        sales = self.sales.new_tensor(increment.values.by_price(*self.sales.shape)[0])
        super().absorb(replace(increment, visitors=sales, sales=sales))

    def reset(self, runs: int | None = None) -> Self:
        self._held = []
        return super().reset(runs)

    def spread(self, runs: int) -> Self:
        values = self.values() if self.runs == runs else self.values().repeated(runs)
        super().spread(runs)
        self._held = [values]
        return self

    def _start_from(self, totals: Outcomes) -> None:
        self.visitors, self.sales = totals.visitors, totals.sales

    def _blocks_held(self) -> list[Outcomes]:
        return [self.outcomes_of(self.values())]

    def concerns(self, run: int = 0) -> list[str]:
        evidence = self.evidence()
        left_out, prices = evidence.values.where(evidence.outsized).of_run(run), self.prices.cpu().numpy()
        found = [
            f"At {amount(prices[price])}, sales worth {figure(total)} outweigh all the others, and were left out of "
            "the mean value. Correct them if they are a mistake. If more like them come, they will all count."
            for price, total in zip(left_out.keys[2], left_out.sums[1], strict=True)
        ]
        if evidence.freedom[run] < _FEW_REPORTS and (evidence.sales[run] > _FEW_REPORTS).any():
            found.append(
                "So few totals hardly show how much one sale's value differs from the next, so a wide spread was "
                "assumed. Give a total for each day, or a row for each visitor."
            )
        return found

    def _observed(self) -> Tensor:
        evidence = self.evidence()
        return self.prices.new_tensor(np.where(evidence.sales > 0, evidence.mean, np.nan))

    def _noise_at(self, prices: Tensor, mean: Tensor) -> Tensor:
        raise ModelError("The noise of one sale is not modelled; give observation_noise= as a tensor of variances.")

    def get_extra_state(self) -> dict[str, Any]:
        own = {"values": self.values().state(), "margin": self.margin.tolist(), "in_units": self.in_units}
        return super().get_extra_state() | own

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._held, self.margin = [Values.from_state(state["values"])], self.prices.new_tensor(state["margin"])
        self.in_units = state["in_units"]


class MeanValue(ValueModel):
    """Each price's own mean value, with the margin counted as one more sale. Nothing is shared but the spread."""

    @until_data_changes
    def belief(self) -> Belief:
        evidence, margin = self.evidence(), self.margin.cpu().numpy()
        mean: Array = (evidence.sales * evidence.mean + margin) / (evidence.sales + 1)
        variance = evidence.variance(mean) / (evidence.sales + 1) + (evidence.error**2).sum(-1)
        return torch.distributions.Normal(self.prices.new_tensor(mean), self.prices.new_tensor(variance).sqrt())

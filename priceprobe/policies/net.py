"""The objective where a sale is not simply worth its margin: it has a value, or it uses up limited stock."""

import numpy as np
import torch
from torch import Tensor

from priceprobe.analysis.earning import Earning
from priceprobe.analysis.stock import shadow_price
from priceprobe.core.checks import positions
from priceprobe.core.stock import Stock
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Belief, Known, Product, Selected
from priceprobe.models.registry import value_model_of
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.policies.base import Setting

#: Draws of demand behind a shadow price and the noise of an outcome.
_DRAWS = 100


class NetProfit:
    """Profit per customer, as the chance of a sale times what it brings over the unit's other uses.

    With stock, a sale is charged a shadow price for its units, and every customer is credited with their share of the
    stock at that price. The best price's profit is then that of the linear programme which paces the stock.
    """

    def __init__(self, setting: Setting, model: PriceModel) -> None:
        self._setting, self.stock, self._ledger = setting, setting.stock, Ledger()
        #: Money per unit of `belief`.
        self.unit = float(setting.margin.abs().max()) or setting.scale
        self.value_model = None
        if setting.valued:
            made = value_model_of(model, setting.prices, setting.margin)
            self.value_model = made.to(setting.prices.device).spread(setting.runs)
            self._place = torch.from_numpy(positions(setting.prices, made.prices.cpu().numpy())).to(made.prices.device)

    def observe(self, outcomes: Outcomes) -> None:
        if self.value_model is not None:
            self.value_model.observe(outcomes.moved(self._place, len(self.value_model.prices)))
        if self.stock is not None:
            self.stock = self.stock.after(self._ledger.increment(outcomes))

    def _worth(self) -> Belief:
        if self.value_model is None:
            return Known(self._setting.margin.expand(self._setting.runs, -1))
        return Selected(self.value_model.belief(), self._place)

    def belief(self, rate: Belief) -> tuple[Belief, Tensor]:
        """That in profit, given one in demand, and the ``(runs, prices)`` variance of one customer's outcome."""
        worth = self._worth()
        variance = torch.zeros_like(worth.mean)
        if self.value_model is not None:
            variance = variance.new_tensor(self.value_model.sale_variance())[:, self._place]
        return net_belief(rate, worth, variance, self.stock, self.unit, self._setting.unsold)

    def earning(self, n: int) -> Earning:
        """For ``n`` draws of demand."""
        worth = self._setting.margin if self.value_model is None else self._worth().sample((n,))
        return Earning(worth.cpu().numpy(), self._setting.unsold, self.stock)


def net_belief(
    rate: Belief, worth: Belief, sale_variance: Tensor, stock: Stock | None, unit: Tensor | float, unsold: float = 0.0
) -> tuple[Belief, Tensor]:
    """`NetProfit.belief`, in some ``unit`` of money."""
    charge = base = worth.mean.new_tensor(unsold)
    rates = rate.sample((_DRAWS,)).clamp(0, 1)
    if stock is not None:
        shadow, pace = _shadow_price(rates, worth.mean, stock)
        charge, base = shadow * base.new_tensor(stock.per_sale), shadow * pace
    chance = rates.mean(0)
    noise = chance * (sale_variance + (1 - chance) * (worth.mean - charge).square())
    return Product(rate, worth, charge, base, unit), noise / unit**2


def _shadow_price(rates: Tensor, worth: Tensor, stock: Stock) -> tuple[Tensor, Tensor]:
    """``(runs, 1)`` its mean over demand and the luck of the remaining sales, and the units per customer."""
    units, customers = (np.broadcast_to(each, len(worth)) for each in (stock.units, stock.customers))
    per_sale = np.atleast_1d(stock.per_sale)
    # Once no more customers are expected, nothing is gained by holding stock back.
    pace = np.where(customers > 0, units.clip(min=0) / customers.clip(min=1), per_sale.max(-1))
    sales = worth.new_tensor(units / per_sale.mean(-1)).clamp(min=1)
    luck = torch.distributions.Gamma(sales, sales).sample((len(rates),))
    lucky = (rates * luck[..., None]).cpu().numpy()
    shadow = shadow_price(lucky, worth.cpu().numpy(), pace, stock.per_sale).mean(0) * (customers > 0)
    return worth.new_tensor(shadow)[:, None], worth.new_tensor(pace)[:, None]

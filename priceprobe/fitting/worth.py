"""What a table's sales were worth, and what there is to sell: from its columns to each group's `Earning`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from priceprobe.analysis.earning import Earning
from priceprobe.core.checks import Array, as_count, positions
from priceprobe.core.errors import InputError
from priceprobe.core.stock import Stock, as_stock, units_per_sale
from priceprobe.core.values import Values
from priceprobe.data.groups import read_stock
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.costs import cost_column
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.posterior import require_finite
from priceprobe.models import PriceModel, ValueModel
from priceprobe.models.registry import value_model_of


@dataclass(frozen=True)
class Worth:
    """One group's ``earning``, with the ``model`` of values behind it and their plain ``average`` at each price.

    It is ``net`` if values were given in money, which is profit whether or not a cost was.
    """

    earning: Earning
    model: ValueModel | None = None
    average: Array | None = None
    net: bool = False

    def learned(self, model: ValueModel, prices: Array, values: Values, size: int) -> "Worth":
        """With ``size`` draws from a ``model`` that holds the ``values``, which are laid out by ``prices``."""
        with torch.no_grad():
            draws = require_finite(model.curves(size, torch.tensor(prices))[:, 0], model).double().numpy()
        sales, total = values.by_price(1, len(prices))[:2, 0]
        return Worth(replace(self.earning, worth=draws), model, total / sales.clip(min=1e-300), self.net)


def worth_of(
    rows: Rows, at: Codes, prices: Array, margin: Array, model: PriceModel, size: int, stock: Stock | None
) -> Worth:
    """For the group whose rows with values are ``at``. ``model`` is of its demand, and may bring one of values."""
    values = values_of(rows, at, prices, margin)
    if stock is not None and rows.in_units:
        sales, units = values_of(rows, at, prices, np.ones_like(margin)).by_price(1, len(prices))[:2, 0]
        stock = replace(stock, per_sale=units_per_sale(units, sales))
    learner = value_model_of(model, prices, margin)
    learner.in_units = rows.in_units and (learner.in_units or not learner.sales.any())
    fed(learner, prices, values)
    return Worth(Earning(margin, stock=stock), net=not rows.in_units).learned(learner, prices, values, size)


def stocks(rows: Rows, stock: Any, horizon: Any) -> list[Stock | None]:
    """Each group's. It gets the same share of the visitors to come as it had of those so far."""
    if rows.group is None or stock is None:
        return [as_stock(stock, horizon)] * len(rows.groups)
    if cost_column(stock) is None or horizon is None:
        raise InputError(
            f"With by=, stock={stock!r} must name the column of each group's units, and horizon= give the visitors "
            "to come in all."
        )
    share = np.bincount(rows.group, rows.visitors) / rows.visitors.sum()
    each = zip(
        read_stock(rows.table, stock, rows.group, rows.groups), as_count(horizon, "horizon") * share, strict=True
    )
    return [Stock(units, customers) if np.isfinite(units) else None for units, customers in each]


def fed(model: ValueModel, prices: Array, values: Values) -> ValueModel:
    """``model``, which lists at least these ``prices``, with the values added."""
    place = positions(prices, model.prices.numpy())
    # The blocks of a prior's data are not this test's.
    values = values.placed(block=values.keys[1] + model.values().keys[1].max(initial=-1) + 1)
    model.observe(model.outcomes_of(values.moved(place, len(model.prices))))
    return model


def sales_with_worth(rows: Rows, at: Codes) -> Codes:
    assert rows.worth is not None
    return at[(rows.sales[at] > 0) & ~np.isnan(rows.worth[at])]


def values_of(rows: Rows, at: Codes, prices: Array, margin: Array) -> Values:
    """Those of the sales among the rows ``at``, by position among ascending ``prices``."""
    assert rows.worth is not None
    at = sales_with_worth(rows, at)
    if not at.size:
        return Values.joined([])
    price = prices.searchsorted(rows.prices[rows.price[at]])
    total = rows.worth[at] * (margin[price] if rows.in_units else 1)
    values = Values.of(price, total, rows.sales[at], block=0 if rows.block is None else crossed(rows.block[at]))
    return values if rows.person is None else values.weighted(1 / _design_effect(values, rows.person[at], len(prices)))


def _design_effect(values: Values, person: Codes, prices: int) -> float:
    """How many of one person's sales say as much as one stranger's."""
    sales, total = values.by_price(1, prices)[:2, 0]
    residual = values.sums[1] - values.sums[0] * (total / sales.clip(min=1e-300))[values.keys[2]]
    return max(float((np.bincount(person, residual) ** 2).sum() / max(residual @ residual, 1e-300)), 1.0)

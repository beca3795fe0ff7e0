"""The result of `fit`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from priceprobe.analysis.bands import band
from priceprobe.analysis.earning import Earning
from priceprobe.analysis.stock import Outlook
from priceprobe.analysis.summary import TOLERANCE, Gain, Summary, dearest_sold
from priceprobe.analysis.text import amount, as_text, figure, in_notebook
from priceprobe.core.checks import TIE, Array, as_amounts, as_number, positions
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import POSTED
from priceprobe.envs import Market, PostedPrice
from priceprobe.envs.values import SaleValues
from priceprobe.fitting import diagnostics
from priceprobe.fitting.counts import Counts
from priceprobe.fitting.posterior import DRAWS
from priceprobe.fitting.worth import Worth
from priceprobe.models.base import PriceModel
from priceprobe.models.checking import contradictions
from priceprobe.models.training import Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit:
    """A demand curve and the best price.

    Attributes:
        draws: ``(draws, prices)`` posterior demand at the tested prices, ascending.
        value_model: The fitted model of what a sale is worth, if the sales had values or units.
        training: The trained hyperparameters and their diagnostics, if `fit` was asked to train.
        warnings: What the data cannot support, in words.
    """

    mechanism = POSTED
    #: Those of the `warnings` that hold for any fit of this kind.
    general_warnings: tuple[str, ...] = ()

    def __init__(
        self,
        counts: Counts,
        margin: Array,
        cost: float | None,
        draws: Array,
        models: Callable[[], list[PriceModel]],
        training: Training | None = None,
        notes: tuple[str, ...] = (),
        seed: int = 0,
        sold_before: float | None = None,
        offered: Any = True,
        worth: Worth | None = None,
    ) -> None:
        """``sold_before`` is the dearest price that sold in a prior's data, and ``offered`` masks retired prices."""
        self._sold_before, self._offered = sold_before, offered
        self.counts, self.margin, self.cost, self.draws = counts, margin, cost, draws
        self.prices, self.training, self.notes, self._seed = counts.prices, training, notes, seed
        self.visitors, self.sales = round(counts.visitors.sum()), round(counts.sales.sum())
        self._build, self._worth = models, worth or Worth(Earning(margin))
        self.earning, self.value_model = self._earning(self._worth.earning, self.prices), self._worth.model
        self.notes += tuple(self.value_model.concerns() if self.value_model else ())

    def _earning(self, earning: Earning, prices: Array) -> Earning:
        return earning

    @cached_property
    def _models(self) -> list[PriceModel]:
        models = self._build()
        if self.value_model is not None:
            models[0].value_model = self.value_model
        return models

    @property
    def model(self) -> PriceModel:
        """The fitted model, with the counts. Give it, or ``model.like(prices)`` without them, to a policy."""
        return self._models[0]

    @cached_property
    def profit(self) -> Array:
        """``(draws, prices)`` posterior profit per visitor."""
        return self.earning(self.draws)

    @property
    def earnings(self) -> str:
        """What `profit` is in words: with no cost taken off, it is only revenue."""
        return "revenue" if np.array_equal(self.margin, self.prices) and not self._worth.net else "profit"

    @cached_property
    def summary(self) -> Summary:
        """The best price and its probability, which a live report shares."""
        dearest = max(float(dearest_sold(self.prices, self.counts.sales.sum(0))), self._sold_before or 0)
        found = Summary(self.profit, self.prices, self.earning.mean_worth, dearest, self.sales, self._offered)
        return found if self.mechanism.sees_revenue else replace(found, rates=self.draws, earning=self.earning)

    @cached_property
    def stock(self) -> Outlook | None:
        """The expected sell-out and leftover at the best price, if the stock is limited."""
        stock = self.earning.stock
        return Outlook.at(self.best_price, self.draws[:, self.best], stock.at(self.best)) if stock else None

    @property
    def best(self) -> int:
        """The position of the best price."""
        return int(self.summary.best)

    @property
    def best_price(self) -> float:
        """The price to choose."""
        return float(self.prices[self.best])

    @cached_property
    def warnings(self) -> list[str]:
        """What the data cannot support, in words."""
        found = diagnostics.about_counts(self.counts, self.earning.mean_worth, self.best, self._sold_elsewhere)
        found += diagnostics.rising(self.counts, self.draws)
        return [*self.contradictions, *found, *diagnostics.passed_over(self.summary), *self.notes]

    @property
    def grave_warnings(self) -> list[str]:
        """Those of the `warnings` that put the curve itself in doubt."""
        return [*self.contradictions, *diagnostics.rising(self.counts, self.draws), *self.notes]

    @cached_property
    def contradictions(self) -> list[str]:
        """Those of the `warnings` that say where the data contradicts the curve."""
        return contradictions(self.model, 0, self.prices, self.draws.mean(0))

    @property
    def _sold_elsewhere(self) -> bool:
        return bool(self._sold_before)

    @property
    def _own_counts_bound_it(self) -> bool:
        return self._sold_before is None

    def _columns(self, prices: Array, draws: Array, earning: Earning) -> dict[str, Array]:
        low, high = band(draws)
        # As with any binomial interval, a rate of 0 stays in the band where nothing sold, and of 1 where all did.
        if self._own_counts_bound_it:
            sales, refusals = self.counts.sales.sum(0), (self.counts.visitors - self.counts.sales).sum(0)
            low[prices > self.prices[sales > 0].max(initial=-1)] = 0
            high[prices < self.prices[refusals > 0].min(initial=np.inf)] = 1
        found = {"price": prices, "demand": draws.mean(0), "low": low, "high": high}
        if not earning.valued and earning.stock is None:
            return found | {"profit": draws.mean(0) * earning.worth}
        profit = earning(draws)
        found |= {"value": earning.mean_worth} if earning.valued else {}
        return found | dict(zip(("profit", "profit_low", "profit_high"), (profit.mean(0), *band(profit)), strict=True))

    def columns(self) -> dict[str, Array]:
        """The columns of `curve`."""
        return self._columns(self.prices, self.draws, self.earning) | {"p_best": self.summary.p_best}

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Per tested price: demand, its 90% band, profit per visitor, and the probability of being best."""
        return pd.DataFrame(self.columns())

    def _at(self, prices: Any) -> tuple[Array, Array, Earning]:
        """Prices within the tested range, joint draws of demand there, and what sales there earn."""
        prices = np.atleast_1d(as_amounts(prices, "prices"))
        outside = (prices < self.prices[0] * (1 - TIE)) | (prices > self.prices[-1] * (1 + TIE))
        if outside.any():
            raise InputError(
                f"Price {amount(prices[outside][0])} is outside the tested range, {amount(self.prices[0])} to "
                f"{amount(self.prices[-1])}; the data cannot speak for it."
            )
        return prices, self._draws_between(prices), self.earning.at(prices, self.prices)

    def _draws_between(self, prices: Array) -> Array:
        members = self._models[1:] or self._models
        draws = [model.sample(DRAWS // len(members), self._seed + i, prices) for i, model in enumerate(members)]
        return np.concatenate([each.detach().reshape(len(each), -1) for each in draws]).clip(0, 1)

    def _draws_at(self, prices: Any) -> tuple[Array, Array, Earning]:
        """As `_at`, but tested prices get the very draws behind `curve`."""
        prices = np.atleast_1d(as_amounts(prices, "prices"))
        at = np.searchsorted(self.prices, prices * (1 - TIE)).clip(max=len(self.prices) - 1)
        if np.allclose(self.prices[at], prices, rtol=TIE, atol=0):
            return self.prices[at], self.draws[:, at], self.earning.at(self.prices[at], self.prices)
        return self._at(prices)

    def predict(self, prices: Any) -> pd.DataFrame:
        """Demand with its band, and profit, at any prices in the tested range. Margins and values are interpolated."""
        return pd.DataFrame(self._columns(*self._draws_at(prices)))

    def versus(self, price: float) -> Gain:
        """The gain from moving to the best price from ``price``, such as today's."""
        _, draws, earning = self._draws_at([self.best_price, as_number(price, "price")])
        return Gain.between(self.best_price, price, earning(draws) @ [1, -1])

    def market(self, **options: Any) -> Market:
        """A market in which each run faces one posterior draw, to rehearse policies on with `simulate`."""
        earning: dict[str, Any] = {"margin": self.margin} if self.cost is None else {"cost": self.cost}
        if self.value_model is not None:
            earning["value"] = self._sale_values()
        if (stock := self.earning.stock) is not None and "stock" not in options:
            if np.any(stock.per_sale != 1):
                raise InputError(
                    "A simulated sale takes one unit, and these took other amounts; pass stock= as a number of sales, "
                    "or stock=None."
                )
            earning["stock"] = max(round(stock.units), 1)
        return PostedPrice(self.prices, scenarios=self.draws, **earning | options)

    def _sale_values(self) -> SaleValues:
        return SaleValues.skewed(self.earning.worth, np.sqrt(self.sale_variance))

    @property
    def sale_variance(self) -> Array:
        """That of one sale's value at each price."""
        if (model := self.value_model) is None:
            return np.zeros_like(self.prices)
        return model.sale_variance()[0, positions(self.prices, model.prices.numpy())]

    def save(self, path: str | os.PathLike[str], counts: bool = True) -> None:
        """Write the model as JSON, for `models.load`."""
        self.model.save(path, counts)

    def to_arviz(self) -> Any:
        """The chains of ``train="nuts"``, or a Pyro model's draws, as ArviZ's ``InferenceData``."""
        return ((self.training and self.training.chains) or self.model.chains()).to_arviz()

    def recommendation(self) -> str:
        """The answer in a sentence."""
        profit = self.profit[:, self.best]
        (low, high), words = band(profit), self.mechanism
        chance = self.summary.p_best[self.best]
        return (
            f"Best {words.price_name}: {amount(self.best_price)}. It earns {figure(profit.mean())} in {self.earnings} "
            f"per {words.customer} (90% interval {figure(low)} to {figure(high)}). It is the best of the "
            f"{np.count_nonzero(self.summary.considered)} considered with probability {chance:.0%}, "
            f"and within {TOLERANCE:.0%} of the best listed with probability {self.summary.confidence:.0%}."
        ) + (f"\n{self.stock}" if self.stock else "")

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe fit --json`` prints."""
        found: dict[str, Any] = {"best_price": self.best_price, "visitors": self.visitors, "sales": self.sales}
        found |= {"stock": vars(self.stock)} if self.stock else {}
        return found | {"curve": self.curve.to_dict("records"), "warnings": self.warnings}

    def raw(self) -> tuple[Array, Array]:
        """The share that bought and the profit per visitor at each price, as observed."""
        shown = self.counts.visitors.sum(0)
        rate = self.counts.sales.sum(0) / np.where(shown > 0, shown, np.nan)
        average = self.margin if self._worth.average is None else self._worth.average
        return rate, replace(self.earning, worth=average)(rate)

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        """Demand and profit with 90% bands, over the raw rates."""
        from priceprobe.analysis.plots import plot_curve, side_by_side

        left, right = axes if axes is not None else side_by_side()
        labels = self.mechanism.rate_name, f"{self.earnings} per {self.mechanism.customer}"
        for ax, draws, raw, label in zip((left, right), (self.draws, self.profit), self.raw(), labels, strict=True):
            plot_curve(ax, self.prices, draws, self.counts.visitors.sum(0), raw)
            ax.axvline(self.best_price, color="C1", ls="--", lw=1, label=f"best: {amount(self.best_price)}")
            ax.set(xlabel=self.mechanism.price_name.capitalize(), ylabel=label.capitalize())
        left.legend(fontsize="small")
        return left, right

    def report(self, path: str | os.PathLike[str], title: str = "Price test") -> None:
        """Write one self-contained HTML page."""
        from priceprobe.analysis import page

        page.write(page.of_product(self, self), path, title)

    def table(self) -> pd.DataFrame:
        """`curve` with the counts, as text for people."""
        counts = {f"{self.mechanism.customer}s": self.counts.visitors.sum(0), "sales": self.counts.sales.sum(0)}
        curve = self.curve.rename(columns=lambda name: name.replace("profit", self.earnings))
        return as_text(curve.iloc[:, :1].assign(**counts).join(curve.iloc[:, 1:]))

    def _repr_html_(self) -> str:
        trained = self.training.table.round(3).to_html() if self.training else ""
        return in_notebook(self.recommendation(), self.warnings, self.table()) + trained

    def __repr__(self) -> str:
        lines = [
            f"{self.visitors:,} {self.mechanism.customer}s, {self.sales:,} sales",
            self.table().to_string(index=False),
        ]
        if self.training:
            lines.append(self.training.table.round(3).to_string())
            lines += [f"{self.training.divergences} divergences"] * (self.training.method == "nuts")
        return "\n\n".join([*lines, self.recommendation(), *(f"Warning: {each}" for each in self.warnings)])

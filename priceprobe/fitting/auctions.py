"""`fit` for auction logs: one row per auction, or totals per reserve."""

from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from priceprobe.analysis.summary import Gain, band
from priceprobe.analysis.text import amount
from priceprobe.core.checks import MAX_PRICES, TIE, Array, as_number, positions, require_second_price
from priceprobe.core.errors import InputError, LimitError
from priceprobe.core.mechanisms import SECOND_PRICE
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import Source, read_table
from priceprobe.data.table import Columns
from priceprobe.envs import Market, SecondPriceAuction
from priceprobe.envs.bids import Scenarios
from priceprobe.fitting import diagnostics
from priceprobe.fitting.counts import Counts, distinct_prices, read_groups
from priceprobe.fitting.groups import Fits
from priceprobe.fitting.posterior import draws_of, loaded, sold_before
from priceprobe.fitting.result import DRAWS, Fit
from priceprobe.models import AuctionModel, CensoredBids, PriceModel
from priceprobe.models.checking import contradictions
from priceprobe.models.registry import ModelSource, build

_FEW = 30  # auctions
#: Totals hide how much the price paid above the reserve varies. Its variance is taken as this × its mean squared.
_PREMIUM_DISPERSION = 2.0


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
        self._paid, self._revenue, self._bids, self._unsold = paid, revenue, bids, unsold

    @property
    def profit(self) -> Array:
        return self._revenue + self._unsold * (1 - self.draws)

    @cached_property
    def warnings(self) -> list[str]:
        low, high = self.prices[[0, -1]]
        below = f"below {amount(low)}, where it never saw the bids, or " if low else ""
        found = [*self.contradictions, *diagnostics.at_edge(self.prices, self.best, "reserve")]
        found.append(f"The log cannot speak for reserves {below}above {amount(high)}, where no top bid was tested.")
        thin = self.prices[self.counts.visitors.sum(0) < _FEW]
        if thin.size:
            listed = ", ".join(map(amount, thin[:8])) + (f" and {thin.size - 8} more" if thin.size > 8 else "")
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
        if self._bids is None:
            raise InputError(
                "This fit does not show how second bids are spread; fit the default model to a row per auction."
            )
        return SecondPriceAuction(self.prices, self._bids, **options)

    def raw(self) -> tuple[Array, Array]:
        return super().raw()[0], self._paid / self.counts.visitors.sum(0).clip(min=1e-300)


def from_model(model: AuctionModel, counts: Counts, paid: Array, **options: Any) -> AuctionFit:
    """The fit of a model with one run. The ``options`` are those of `AuctionFit`."""
    with torch.no_grad():
        joint, listed = model.joint_draws(DRAWS), model.prices.numpy()
    at, ascending = positions(counts.prices, listed), listed.argsort()
    revenue, fill, bids = joint.revenue[:, 0].numpy(), joint.fill[:, 0].numpy(), None
    if joint.second_bids is not None:
        above, mean = (each[:, 0].numpy()[:, ascending] for each in joint.second_bids)
        bids = Scenarios(listed[ascending], fill[:, ascending], above, mean)
    return AuctionFit(counts, paid, fill[:, at], revenue[:, at], model, bids, notes=tuple(model.concerns()), **options)


def fit_auctions(
    data: Source,
    reserve: Hashable | None,
    revenue: Hashable | None,
    auction: str | None,
    auctions: Hashable | None,
    sales: Hashable | None,
    by: Hashable | None,
    decimal: str | None,
    model: ModelSource | None,
) -> AuctionFit | Fits:
    require_second_price(auction)
    if reserve is None or revenue is None or (auctions is None) != (sales is None):
        raise InputError(
            "Name the columns reserve= and revenue=; for totals per reserve, also visitors= (auctions) and sales=."
        )
    table = read_table(data, Columns(reserve, counts=(auctions, sales), amounts=(revenue,), labels=(by,)), decimal)
    floor, paid = read_numbers(table, reserve), read_numbers(table, revenue)
    if auctions is None:
        shown, sold, slack = np.ones_like(paid), ((paid > 0) | (floor == 0)).astype(float), TIE
    else:
        # Ad servers round their totals.
        shown, sold, slack = read_numbers(table, auctions), read_numbers(table, sales), 0.005
    for bad, problem in [
        (sold > shown, "there are more sales than auctions; check the two columns."),
        ((sold == 0) & (paid > 0), "there is revenue but no sale; check the column of sales."),
        (
            paid < sold * floor * (1 - slack),
            "a sale paid less than its reserve. Give gross revenue, in the reserve's unit (not one per thousand), "
            "and 0 for an unsold item.",
        ),
    ]:
        if bad.any():
            row = int(bad.argmax())
            raise table.fault(revenue, bad, f"at revenue {paid[row]:g} and reserve {floor[row]:g}, {problem}")
    group, labels = read_groups(table, by)
    members = [slice(None)] if group is None else pd.Series(group).groupby(group).indices.values()
    fits: dict[Any, Fit] = {
        label: _fit_group(floor[at], shown[at], sold[at], paid[at], auctions is not None, model)
        for label, at in zip(labels, members, strict=True)
    }
    if by is not None:
        return Fits(by, fits, table.notes)
    fits[None].notes += tuple(table.notes)
    return fits[None]  # type: ignore[return-value]


def _fit_group(
    floor: Array, shown: Array, sold: Array, paid: Array, totals: bool, source: ModelSource | None
) -> AuctionFit:
    code, reserves = distinct_prices(floor)
    if len(reserves) > MAX_PRICES:
        raise LimitError(f"The log has {len(reserves):,} distinct reserves, over {MAX_PRICES:,}; round them down.")
    auctions, sales, earned = (np.bincount(code, each).astype(float) for each in (shown, sold, paid))
    counts = Counts(reserves, auctions[None], sales[None])
    if not totals:
        # A log's rows need not be in order of time.
        model = build(partial(CensoredBids, drift=False) if source is None else source, reserves, SECOND_PRICE)
        before = sold_before(model)
        return from_model(
            cast(AuctionModel, model).update_rounds(reserves[code], paid), counts, earned, sold_before=before
        )
    model = loaded(source, [counts])
    fill = draws_of(model, [counts], DRAWS)[0]
    # What a sale pays above its reserve, with one sale's worth of weight on the average over all reserves.
    premium = (earned - reserves * sales).clip(min=0)
    mean, shape = ((premium + premium.sum() / max(sales.sum(), 1)) / (sales + 1), (sales + 1) / _PREMIUM_DISPERSION)
    noise = torch.distributions.Gamma(torch.tensor(shape), torch.tensor(shape)).sample((DRAWS,)).numpy()
    return AuctionFit(counts, earned, fill, fill * (reserves + mean * noise), model)

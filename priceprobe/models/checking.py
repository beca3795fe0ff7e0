"""A model's estimates, held against the counts as it weighs them."""

from dataclasses import replace

import numpy as np
from scipy import special

from priceprobe.analysis import misfit
from priceprobe.analysis.deciding import OwnCounts, own_counts
from priceprobe.analysis.earning import Earning
from priceprobe.analysis.summary import near_best
from priceprobe.core.checks import Array, positions
from priceprobe.core.stopping import Stopping
from priceprobe.models.auction import AuctionModel
from priceprobe.models.base import PriceModel
from priceprobe.models.value import ValueModel

#: Draws of the blocks' levels.
_LEVEL_DRAWS = 200
_DRAWS = 2000


def contradictions(model: PriceModel, run: int, prices: Array, rate: Array, revenue: Array | None = None) -> list[str]:
    """Where one run's data contradicts the ``rate`` of sales, or an auction's ``revenue``, at ascending prices."""
    counts, rates = model.effective_counts(), rate[None]
    at = positions(prices, np.sort(model.prices.cpu().numpy()))
    visitors, sales = (each[run].cpu().numpy()[at] for each in (counts.visitors, counts.sales))
    if counts.levels is not None and counts.levels.sd[run] > 0:
        offset, error = (each[run].cpu().numpy()[at] for each in (counts.levels.offset, counts.levels.error))
        noise = np.random.default_rng(0).standard_normal((_LEVEL_DRAWS, error.shape[1]))
        rates = special.expit(special.logit(rates.clip(0, 1)) + offset + noise @ error.T)
    if revenue is None:
        found = misfit.in_words(misfit.contradicted_rates(prices, visitors, sales, rates), "demand")
        return found + ([] if model.value_model is None else _of_values(model.value_model, run, prices))
    # At reserve 0 a sale and no sale both pay nothing.
    found = misfit.in_words(misfit.contradicted_rates(prices, visitors * (prices > 0), sales, rates), "fill rate")
    # Totals do not show how revenue varies, and a model that has forgotten some auctions need not fit their sums.
    if isinstance(model, AuctionModel) and counts.visitors[run].sum() == model.visitors[run].sum():
        sums = model.visitors, model.revenue * model.scale, model.revenue_squares * model.scale**2
        auctions, paid, squares = (
            each[run].cpu().numpy()[positions(prices, model.prices.cpu().numpy())] for each in sums
        )
        found += misfit.in_words(misfit.contradicted_revenue(prices, auctions, paid, squares, revenue), "revenue")
    return found


def _own_values(model: ValueModel, run: int, prices: Array) -> Array:
    """``(5, prices)`` sales, their mean, its standard error and a sale's dispersion; and the model's mean."""
    own, at = model.evidence(), positions(prices, model.prices.cpu().numpy())
    columns = own.sales, own.mean, own.standard_error, own.dispersion, model.belief().mean.detach().cpu().numpy()
    return np.stack([each[run, at] for each in columns])


def _of_values(model: ValueModel, run: int, prices: Array) -> list[str]:
    return misfit.in_words(misfit.contradicted_values(prices, *_own_values(model, run, prices)), "value of a sale")


def counts_at(model: PriceModel, prices: Array, run: int | slice = slice(None)) -> OwnCounts | None:
    """What the sales at each of ``prices`` show on their own. In an auction they do not show the profit."""
    if model.mechanism.sees_revenue:
        return None
    counts, at = model.effective_counts(), positions(prices, np.sort(model.prices.cpu().numpy()))
    levels = [] if counts.levels is None else [counts.levels.offset, counts.levels.error.square().sum(-1)]
    return own_counts(*(each[run].cpu().numpy()[..., at] for each in (counts.visitors, counts.sales, *levels)))


def counts_confirm(model: PriceModel, run: int, prices: Array, earning: Earning, best: int, stopping: Stopping) -> bool:
    """Whether one run's sales, with each of ``prices`` taken on its own, meet the stopping rule for the ``best``."""
    own = counts_at(model, prices, run)
    if own is None:
        return False
    sales = own.visitors * own.rate
    rng = np.random.default_rng(0)
    rates = rng.beta(sales + 1, own.visitors - sales + 1, (_DRAWS, len(prices)))
    if model.value_model is not None:
        sold, mean, error, _, fitted = _own_values(model.value_model, run, prices)
        drawn = rng.normal(np.where(sold > 0, mean, fitted), np.where(sold > 0, error, np.abs(fitted)), rates.shape)
        earning = replace(earning, worth=drawn)
    return bool(near_best(earning(rates), best, stopping.tolerance).mean() >= stopping.confidence)

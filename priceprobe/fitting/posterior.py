"""Counts into models, and models into draws. Groups with as many prices go through as one batch."""

from collections import defaultdict
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import torch

from priceprobe.analysis.summary import dearest_sold
from priceprobe.core.checks import Array, positions
from priceprobe.core.errors import InputError, NumericalError
from priceprobe.core.mechanisms import POSTED
from priceprobe.fitting.counts import Counts
from priceprobe.models.base import PriceModel
from priceprobe.models.registry import ModelSource, build

#: Posterior draws of one product.
DRAWS = 4000
#: Groups that one model holds.
_BATCH = 250
#: Up to this many groups get all the draws, and none gets fewer than these.
_FULLY_DRAWN, _FEWEST_DRAWS = 25, 400


@runtime_checkable
class PricedByRun(Protocol):
    """A model whose runs can each have their own prices, so that groups with different ones fit as one batch."""

    def price_each_run(self, prices: torch.Tensor) -> PriceModel: ...

    def own_curves(self, n: int) -> torch.Tensor: ...


def draws_for(groups: int) -> int:
    """Many groups get fewer draws each, which keeps the Monte Carlo error of p_best under 0.025."""
    return max(_FEWEST_DRAWS, min(DRAWS, _FULLY_DRAWN * DRAWS // groups))


def sold_before(model: PriceModel) -> float | None:
    """The dearest price that sold in the data that a model brings as a prior, or ``None`` if it brings none."""
    return float(dearest_sold(model.prices.numpy(), model.sales[0].numpy())) if model.visitors.any() else None


def loaded(source: ModelSource | None, groups: list[Counts], **options: Any) -> PriceModel:
    """One model holding ``groups``, a run each if there are several. They must come from one of `batches`."""
    model = build(source, groups[0].prices, POSTED)
    if options and model.visitors.any():
        raise InputError("This model already holds data; to train its hyperparameters, pass a new one with none.")
    model = model.like(**options) if options else model
    if not _same_prices(groups):
        own = torch.tensor(np.stack([each.prices for each in groups]))
        model = cast(PricedByRun, model.like(groups[0].prices)).price_each_run(own)
    elif len(groups) > 1:
        model.spread(len(groups))
    blocks = max(len(each.visitors) for each in groups)
    columns = positions(groups[0].prices, model.prices.numpy())
    counts = np.zeros((blocks, 2, len(groups), len(model.prices)))
    for run, each in enumerate(groups):
        for row, values in enumerate((each.visitors, each.sales)):
            counts[: len(values), row, run, columns] = values
    for visitors, sales in counts if len(groups) > 1 else counts[:, :, 0]:
        model.update(visitors, sales, timed=False)
    return model


def batches(first: PriceModel, groups: list[Counts]) -> list[list[int]]:
    """Positions of the groups that can share a model like ``first``."""
    flexible = isinstance(first, PricedByRun) and not first.visitors.any()
    found: dict[Any, list[int]] = defaultdict(list)
    for index, each in enumerate(groups):
        found[len(each.prices) if flexible else each.prices.tobytes()].append(index)
    return [same[start : start + _BATCH] for same in found.values() for start in range(0, len(same), _BATCH)]


def draws_of(model: PriceModel, groups: list[Counts], n: int) -> Array:
    """``(groups, n, prices)`` demand at each group's tested prices, within [0, 1]."""
    with torch.no_grad():
        shared = torch.tensor(groups[0].prices)
        draws = model.curves(n, shared) if _same_prices(groups) else cast(PricedByRun, model).own_curves(n)
    return require_finite(draws, model).clamp(0, 1).transpose(0, 1).contiguous().double().numpy()


def _same_prices(groups: list[Counts]) -> bool:
    return all(np.array_equal(each.prices, groups[0].prices) for each in groups)


def require_finite(draws: torch.Tensor, model: PriceModel) -> torch.Tensor:
    if not draws.isfinite().all():
        raise NumericalError(f"The {type(model).__name__} gave draws that are NaN or infinite; check its belief().")
    return draws


def interpolation(prices: Array, tested: Array) -> Array:
    """``(tested, prices)`` weights that take values at the tested prices along straight lines to others."""
    return np.stack([np.interp(prices, tested, each) for each in np.eye(len(tested))])

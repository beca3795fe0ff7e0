"""Counts into models, and models into draws. Groups with as many prices go through as one batch."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from priceprobe.core.checks import Array, positions, unknown
from priceprobe.core.errors import InputError
from priceprobe.fitting.counts import Counts
from priceprobe.models import BetaBernoulli, DemandGP, LogitGP, MonotoneGP, PriceModel

ModelChoice = str | PriceModel | Callable[[Any], PriceModel]

#: The paper's GPs go without their anchor: in field data not everyone would take the product for free.
MODELS: dict[str, Callable[[Any], PriceModel]] = {
    "logit-gp": LogitGP,
    "monotone-gp": partial(MonotoneGP, anchor=0),
    "gp": partial(DemandGP, anchor=0),
    "beta": BetaBernoulli,
}
_BATCH = 250


def new_model(choice: ModelChoice, prices: Array, **options: Any) -> PriceModel:
    """The chosen model on ``prices``. An object that holds data keeps it, as a prior."""
    if isinstance(choice, str):
        if choice.lower() not in MODELS:
            raise unknown("model", choice, MODELS)
        choice = MODELS[choice.lower()]
    model = choice if isinstance(choice, PriceModel) or not callable(choice) else choice(prices)
    if not isinstance(model, PriceModel):
        raise InputError(f"model must be a name ({', '.join(MODELS)}), a PriceModel or a model class, not {model!r}.")
    if model.visitors.any() and options:
        raise InputError("This model already holds data; pass model.like() to train its hyperparameters anew.")
    return model.like(prices, **options) if options else model.extended(prices)


def loaded(choice: ModelChoice, groups: list[Counts], **options: Any) -> PriceModel:
    """One model holding ``groups``, a run each if there are several. They must come from one of `batches`."""
    model = new_model(choice, groups[0].prices, **options)
    own = len(groups) > 1 and not _same_prices(groups)
    if own and isinstance(model, LogitGP):
        model.price_each_run(torch.tensor(np.stack([each.prices for each in groups])))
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


def batches(choice: ModelChoice, groups: list[Counts]) -> list[list[int]]:
    """Positions of the groups that can share a model."""
    first = new_model(choice, groups[0].prices)
    flexible = isinstance(first, LogitGP) and not first.visitors.any()
    found: dict[Any, list[int]] = defaultdict(list)
    for index, each in enumerate(groups):
        found[len(each.prices) if flexible else each.prices.tobytes()].append(index)
    return [same[start : start + _BATCH] for same in found.values() for start in range(0, len(same), _BATCH)]


def draws_of(model: PriceModel, groups: list[Counts], n: int) -> Array:
    """``(groups, n, prices)`` demand at each group's tested prices, within [0, 1]."""
    if len(groups) > 1 and isinstance(model, LogitGP) and not _same_prices(groups):
        draws = model.mixture().sample((n,))
    else:
        draws = model.curves(n, torch.tensor(groups[0].prices))
    return draws.clamp(0, 1).transpose(0, 1).contiguous().numpy()


def _same_prices(groups: list[Counts]) -> bool:
    return all(np.array_equal(each.prices, groups[0].prices) for each in groups)

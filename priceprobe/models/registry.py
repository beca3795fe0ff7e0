"""From whatever a user gives as a model to a `PriceModel`: a name, an object, a class, or a GPyTorch GP."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from gpytorch.models import ExactGP

from priceprobe.core import specs
from priceprobe.core.checks import TIE, as_prices
from priceprobe.core.errors import ModelError
from priceprobe.core.mechanisms import POSTED, VALUE, Mechanism
from priceprobe.models.adapters.botorch import BoTorchModel
from priceprobe.models.adapters.gpytorch import GPyTorchModel
from priceprobe.models.adapters.pyro import PyroModel
from priceprobe.models.base import PriceModel
from priceprobe.models.catalog.base import CatalogModel
from priceprobe.models.catalog.pooled import Pooled
from priceprobe.models.censored import CensoredBids
from priceprobe.models.conjugate import BetaBernoulli, NormalRevenue
from priceprobe.models.gp import DemandGP
from priceprobe.models.logit import LogitGP
from priceprobe.models.monotone import MonotoneGP
from priceprobe.models.piecewise import PiecewiseGP
from priceprobe.models.settings import Origin
from priceprobe.models.value import MeanValue, ValueModel
from priceprobe.models.value_gp import ValueGP

#: A name, a model, a class or function that makes one from the prices, or an ``ExactGP`` or its class. For a
#: catalog it can also be a `CatalogModel`.
ModelSource = str | PriceModel | CatalogModel | Callable[..., Any]
POOLED = "pooled"

#: The plain GP goes without its anchor: in field data not everyone would take the product for free.
NAMES: dict[str, Callable[..., PriceModel]] = {
    "logit-gp": LogitGP,
    "monotone-gp": PiecewiseGP,
    "gp": partial(DemandGP, anchor=0),
    "beta": BetaBernoulli,
    "censored-bids": CensoredBids,
    "value-gp": ValueGP,
    "mean-value": MeanValue,
}
#: What a saved model can name without any registration.
CLASSES: dict[str, type[PriceModel]] = {
    each.__name__: each
    for each in (
        *(BetaBernoulli, CensoredBids, DemandGP, LogitGP, MonotoneGP, NormalRevenue, PiecewiseGP),
        *(BoTorchModel, GPyTorchModel, PyroModel, MeanValue, ValueGP),
    )
}


def make(name: str, prices: Any, **options: Any) -> PriceModel:
    """A built-in or registered model by name, with options: ``make("logit-gp", [19, 29], drift=False)``."""
    key = specs.name_key(name)
    if key in NAMES:
        return specs.call(NAMES[key], "model", prices, **options)
    code = specs.find(name, "model", NAMES)
    model = _untagged(code, options, prices)
    model._origin = Origin(specs.Spec(key, options), code, _untagged)
    return model


def catalog_model(source: ModelSource | None) -> CatalogModel | None:
    """The model of a whole catalog that ``source`` stands for, or ``None`` if it is one of a single product."""
    if isinstance(source, str) and specs.name_key(source) not in NAMES:
        source = Pooled if specs.name_key(source) == POOLED else specs.find(source, "model", [*NAMES, POOLED])
    if source is None or (isinstance(source, type) and issubclass(source, CatalogModel)):
        return (source or Pooled)()
    return source if isinstance(source, CatalogModel) else None


def new_model(source: ModelSource, prices: Any) -> PriceModel:
    """A new model that lists at least ``prices``. Any data that ``source`` holds is kept."""
    if catalog_model(source):
        raise ModelError(f"{source!r} is a model of many groups; give by= and leave pool= on, or choose another model.")
    return make(source, prices) if isinstance(source, str) else _made(source, {}, prices)


def build(source: ModelSource | None, prices: Any, mechanism: Mechanism) -> PriceModel:
    """`new_model` for a way of selling, whose own model is the default."""
    model = new_model(mechanism.default_model if source is None else source, prices)
    if VALUE in (model.mechanism, mechanism) and model.mechanism != mechanism:
        raise ModelError(
            f"A {type(model).__name__} does not fit here. A model of what a sale is worth subclasses "
            "models.ValueModel, and is given as model=models.Valued(value=...)."
        )
    if model.mechanism != mechanism.learns_as:
        raise ModelError(
            f"A {type(model).__name__} is for {model.mechanism.kind} markets, and this one is {mechanism.kind}. "
            "A model of reserves subclasses models.AuctionModel, and needs a row per auction."
        )
    return model


@dataclass(frozen=True)
class Valued:
    """A model of ``demand`` and a `ValueModel`, for wherever a model is asked for. ``None`` is the default one.

    Each is a name, a class, a model or a function of the prices. Without this, values are learned by `ValueGP`.
    """

    demand: ModelSource | None = None
    value: ModelSource | None = None

    def __call__(self, prices: Any) -> PriceModel:
        model = build(self.demand, prices, POSTED)
        if self.value is not None or model.value_model is None:
            model.value_model = build(self.value, prices, VALUE)
        return model


def value_model_of(model: PriceModel, prices: Any, margin: Any) -> ValueModel:
    """A copy of the value model that goes with ``model``, or the default one, with a ``margin`` at these prices."""
    return cast(ValueModel, build(model.value_model, prices, VALUE)).set_margin(margin, prices)


def _untagged(source: Any, options: dict[str, Any], prices: Any) -> PriceModel:
    model = _made(source, options, prices)
    model._origin = None
    return model


def _made(source: Any, options: dict[str, Any], prices: Any) -> PriceModel:
    """A model of its own, which shares nothing with ``source``."""
    if isinstance(source, ExactGP) or (isinstance(source, type) and issubclass(source, ExactGP)):
        return BoTorchModel(prices, source, **options)
    if isinstance(source, PriceModel):
        return source.like(prices, **options) if options else _covering(source, prices)
    model = specs.call(source, "model", prices, **options) if callable(source) else source
    if isinstance(model, ExactGP):
        return BoTorchModel(prices, model)
    if not isinstance(model, PriceModel):
        raise ModelError(
            f"A model must be a name ({', '.join(NAMES)}), a PriceModel, an ExactGP, or a class or function that "
            f"makes one, not {model!r}. Wrap a Pyro model as models.PyroModel(prices, program)."
        )
    return _covering(model, prices)


def _covering(model: PriceModel, prices: Any) -> PriceModel:
    listed = np.isclose(as_prices(prices)[:, None], model.prices.cpu().numpy(), rtol=TIE, atol=0).any(1)
    return copy.deepcopy(model) if listed.all() else model.extended(prices)

"""Models as JSON: their settings, and optionally their data."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from priceprobe.core.errors import FormatError, InputError
from priceprobe.models.base import PriceModel
from priceprobe.models.censored import CensoredBids
from priceprobe.models.conjugate import BetaBernoulli, NormalRevenue
from priceprobe.models.gp import DemandGP
from priceprobe.models.logit import LogitGP
from priceprobe.models.monotone import MonotoneGP
from priceprobe.models.prior import Component

FORMAT = 1
_CLASSES = {each.__name__: each for each in (BetaBernoulli, CensoredBids, DemandGP, LogitGP, MonotoneGP, NormalRevenue)}


def describe(model: PriceModel, counts: bool = True) -> dict[str, Any]:
    """The model as plain lists and dicts."""
    name = type(model).__name__
    if _CLASSES.get(name) is not type(model):
        raise InputError(f"A {name} is code, which JSON cannot hold; keep its state_dict() instead.")

    def plain(value: Any) -> Any:
        if isinstance(value, Component):
            return asdict(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(
            f"This {name} was built with a {type(value).__name__}, which JSON cannot hold; "
            "give that setting by name or number, or keep the model's state_dict() instead."
        )

    data = {"visitors": model.visitors, "sales": model.sales, **model.get_extra_state()} if counts else None
    record = {"priceprobe_model": FORMAT, "class": name, "prices": model.prices, "options": model._options}
    return json.loads(json.dumps(record | {"data": data}, default=plain))


def rebuild(record: dict[str, Any], prices: Any = None, counts: bool = True) -> PriceModel:
    """The model that `describe` described."""
    if record["priceprobe_model"] > FORMAT:
        raise FormatError(
            f"The model has format {record['priceprobe_model']} and this release reads {FORMAT}; upgrade priceprobe."
        )
    options = dict(record["options"])
    if "prior" in options:
        options["prior"] = [Component(**each) for each in options["prior"]]
    model = _CLASSES[record["class"]](record["prices"] if prices is None else prices, **options)
    data = record["data"]
    if counts and data is not None:
        if model.prices.tolist() != record["prices"]:
            raise InputError(f"The saved counts are for the prices {record['prices']}; pass counts=False to drop them.")
        model.reset(len(data["visitors"]))
        model.visitors, model.sales = (torch.tensor(data[name], dtype=torch.float64) for name in ("visitors", "sales"))
        model.set_extra_state(data)
    return model


def save(model: PriceModel, path: str | os.PathLike[str], counts: bool = True) -> None:
    text = json.dumps(describe(model, counts))
    Path(path).write_text(text, encoding="utf-8")


def load(path: str | os.PathLike[str], prices: Any = None, counts: bool = True) -> PriceModel:
    """A saved model. With ``counts=False`` it has only the hyperparameters, and may take other ``prices``."""
    try:
        return rebuild(json.loads(Path(path).read_text(encoding="utf-8")), prices, counts)
    except (OSError, KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"{path} is not a model saved by priceprobe ({type(error).__name__}: {error}).") from None

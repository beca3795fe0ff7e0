"""Saved models, read back. A file can name only a built-in class, or code that this process has registered."""

import json
import os
from pathlib import Path
from typing import Any

from priceprobe.core.checks import as_prices
from priceprobe.core.errors import FormatError, InputError
from priceprobe.models import registry
from priceprobe.models.base import PriceModel
from priceprobe.models.prior import Component
from priceprobe.models.saving import FORMAT, decode, encode, restore
from priceprobe.models.settings import on_scale


def load(path: str | os.PathLike[str], prices: Any = None, counts: bool = True) -> PriceModel:
    """A saved model. With ``counts=False`` it has only the hyperparameters, and may take other ``prices``."""
    try:
        record = json.loads(Path(path).read_text(encoding="utf-8"))
        record["priceprobe_model"], record["options"], record["prices"], record["data"]
    except (OSError, KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"{path} is not a model saved by priceprobe ({type(error).__name__}: {error}).") from None
    try:
        return rebuild(record, prices, counts)
    except (KeyError, TypeError) as error:
        raise FormatError(
            f"{path} is damaged, or its model's code has changed since ({type(error).__name__}: {error})."
        ) from error


def rebuild(record: dict[str, Any], prices: Any = None, counts: bool = True) -> PriceModel:
    """The model that `saving.describe` described."""
    version = record["priceprobe_model"]
    if version > FORMAT:
        raise FormatError(f"The model has format {version} and this release reads {FORMAT}; upgrade priceprobe.")
    record = _from_format_1(record) if version == 1 else record
    value_model = rebuild(record["value_model"], prices, counts) if "value_model" in record else None
    scale = record["scale"] if prices is None or as_prices(prices).tolist() == record["prices"] else None
    prices, options = record["prices"] if prices is None else prices, decode(record["options"])
    with on_scale(scale):
        if "class" in record:
            model = registry.CLASSES[record["class"]](prices, **options)
        else:
            model = registry.make(record["name"], prices, **options).like(prices, **decode(record.get("changes", {})))
    if counts and record["data"] is not None and model.prices.tolist() != record["prices"]:
        raise InputError(f"The saved counts are for the prices {record['prices']}; pass counts=False to drop them.")
    restore(model, record, counts)
    model.value_model = value_model
    return model


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """It had built-in classes only, and did not mark a prior's components. Each model upgrades its own state."""
    options = dict(record["options"])
    if "prior" in options:
        options["prior"] = encode([Component(**each) for each in options["prior"]])
    return record | {"options": options, "scale": None}

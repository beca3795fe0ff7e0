"""Saved models, read back. A file can name only a built-in class, or code that this process has registered."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from priceprobe.core.checks import as_prices
from priceprobe.core.errors import FormatError, InputError
from priceprobe.models import registry
from priceprobe.models.base import PriceModel
from priceprobe.models.prior import Component
from priceprobe.models.saving import FORMAT, decode, encode, restore
from priceprobe.models.settings import on_scale

#: Format 1 did not count the blocks that taught its lag. This many leaves the counts to confirm it, as they did then.
_BLOCKS_REVISED = 2.0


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
    """It had built-in classes only, did not mark a prior's components, and did not count second bids at a reserve.

    It knew one lag for all prices, which each now gets in proportion to its sales.
    """
    options = dict(record["options"])
    if "prior" in options:
        options["prior"] = encode([Component(**each) for each in options["prior"]])
    data = record["data"]
    if data and record["class"] == "CensoredBids":
        slots = [
            slot | {"counts": np.pad(slot["counts"], ((0, 1), (0, 0), (0, 0))).tolist()} for slot in data["history"]
        ]
        data = data | {"history": slots}
    if data and record["class"] == "LogitGP":
        *known, longest = data["lag"]
        sales = np.take(data["sales"], np.argsort(record["prices"]), -1) + 1.0
        before, after = pooled = np.swapaxes(known, 1, 2)
        changed = (before != after) & (np.arange(len(before)) <= longest)[:, None]
        by_price = pooled[..., None] * sales / sales.sum(-1, keepdims=True)
        data = data | {"lag": {"known": by_price.tolist(), "revised": (_BLOCKS_REVISED * changed).tolist()}}
    return record | {"options": options, "scale": None, "data": data}

"""Models as JSON: a name, options, and optionally data. Code is stored only as the name that it is registered under."""

import copy
import json
import os
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from priceprobe.core import specs
from priceprobe.core.errors import ModelError, NotRegistered
from priceprobe.models.prior import Component, Steps
from priceprobe.models.settings import is_built_in, on_scale

FORMAT = 2
#: The keys that mark what JSON has no type for.
_CODE, _TENSOR, _ARRAY, _TUPLE, _ITEMS = "$registered", "$tensor", "$array", "$tuple", "$items"
_PRIOR_PARTS: dict[str, type[Component | Steps]] = {"$component": Component, "$steps": Steps}
_PLAIN = bool | int | float | str | None
_CHECKED_DRAWS = 4


def save(model: Any, path: str | os.PathLike[str], counts: bool = True) -> None:
    text = json.dumps(describe(model, counts))
    Path(path).write_text(text, encoding="utf-8")


def describe(model: Any, counts: bool = True) -> dict[str, Any]:
    """A `PriceModel` as plain lists and dicts."""
    kind, origin = type(model), model._origin
    if origin is not None:
        made = {"name": origin.spec.name, "options": origin.spec.options, "changes": origin.changes}
    elif is_built_in(kind):
        made = {"class": kind.__name__, "options": model._options}
    else:
        made = {"name": _name_of(kind), "options": model._options}
    record = {"priceprobe_model": FORMAT, **made, "prices": model.prices.tolist(), "scale": model.scale, "data": None}
    if counts:
        totals = {"visitors": model.visitors.tolist(), "sales": model.sales.tolist()}
        record["data"] = totals | model.get_extra_state()
    if not is_built_in(kind):
        record["tensors"] = {name: each.tolist() for name, each in _tensors(model, counts).items()}
    plain = json.loads(json.dumps(encode(record)))
    if model.value_model is not None:
        plain["value_model"] = describe(model.value_model, counts)
    code = origin and specs.find(origin.spec.name, "model", [])
    if counts and (not is_built_in(kind) or (origin and code is not origin.code)):
        _require_whole(model, plain, code)
    return plain


def _tensors(model: Any, counts: bool) -> dict[str, torch.Tensor]:
    held = dict(model.named_parameters()) | (dict(model.named_buffers()) if counts else {})
    return {name: each for name, each in held.items() if not name.startswith("value_model.")}


def restore(model: Any, record: dict[str, Any], counts: bool) -> None:
    """Give a new model what the record holds besides its settings."""
    data = decode(record["data"]) if counts else None
    if data is not None:
        model.reset(len(data["visitors"]))
        model.visitors, model.sales = (model.prices.new_tensor(data[name]) for name in ("visitors", "sales"))
    held = _tensors(model, data is not None)
    for name, values in record.get("tensors", {}).items():
        if name in held:
            held[name].data = held[name].new_tensor(values)
    if data is not None:
        model.set_extra_state(data)


def alike(model: Any, other: Any) -> bool:
    """Whether two models give the same draws."""
    ours, theirs = (each.sample(_CHECKED_DRAWS, seed=0) for each in (model, other))
    return ours.shape == theirs.shape and torch.allclose(ours, theirs.to(ours), equal_nan=True)


def _require_whole(model: Any, record: dict[str, Any], code: Any) -> None:
    """Load the record as a later process would, given the ``code`` that now has the model's name."""
    options, origin = decode(record["options"]), model._origin
    with on_scale(model.scale):
        if origin is None:
            twin = type(model)(record["prices"], **options)
        else:
            spec, changes = specs.Spec(origin.spec.name, options), decode(record["changes"])
            twin = replace(origin, spec=spec, code=code, changes=changes).make(record["prices"])
    restore(twin.to(model.prices.device), record, counts=True)
    if not alike(model, twin):
        raise ModelError(
            f"This {type(model).__name__} would not be the same once loaded, so it was not saved. If its name has been "
            "registered again, fit it again. Keep statistics of your own with register_buffer, or in get_extra_state "
            "and set_extra_state, and change settings with like()."
        )


def encode(value: Any) -> Any:
    """Options as JSON can hold them."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, torch.Tensor):
        return {_TENSOR: value.tolist(), "float": value.is_floating_point()}
    if isinstance(value, np.ndarray):
        return {_ARRAY: value.tolist()}
    if hasattr(value, "tolist"):
        return value.tolist()
    for key, kind in _PRIOR_PARTS.items():
        if isinstance(value, kind):
            return {key: {field.name: encode(getattr(value, field.name)) for field in fields(value)}}
    if isinstance(value, list):
        return [encode(each) for each in value]
    if isinstance(value, tuple):
        return {_TUPLE: encode(list(value))}
    if isinstance(value, dict) and all(isinstance(name, str) and not name.startswith("$") for name in value):
        return {name: encode(each) for name, each in value.items()}
    if isinstance(value, dict):
        return {_ITEMS: [[encode(name), encode(each)] for name, each in value.items()]}
    if isinstance(value, torch.nn.Module):
        return {
            _CODE: _name_of_like(value),
            "parameters": {name: each.tolist() for name, each in value.named_parameters()},
        }
    return {_CODE: _name_of(value)}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(each) for each in value]
    if not isinstance(value, dict):
        return value
    if _TENSOR in value:
        return torch.tensor(value[_TENSOR], dtype=torch.float64 if value["float"] else None)
    if _ARRAY in value:
        return np.array(value[_ARRAY])
    if _TUPLE in value:
        return tuple(decode(value[_TUPLE]))
    if _ITEMS in value:
        return dict(decode(value[_ITEMS]))
    for key in _PRIOR_PARTS.keys() & value.keys():
        return _PRIOR_PARTS[key](**decode(value[key]))
    if _CODE not in value:
        return {name: decode(each) for name, each in value.items()}
    code = specs.find(value[_CODE], "piece of code", [])
    if "parameters" not in value:
        return code
    module = _new_module(code)
    for name, parameter in module.named_parameters():
        parameter.data = parameter.new_tensor(value["parameters"][name])
    return module


def _name_of(code: Any) -> str:
    for name, each in specs.with_plugins().items():
        if each is code:
            return name
    own = getattr(code, "__name__", type(code).__name__)
    raise NotRegistered(
        f"{own} is code, which a file cannot hold. Call pp.register('a-name', {own}) here and wherever the file is "
        "opened; or register a function that makes the whole model from the prices, and use it as model='a-name'."
    )


def _new_module(code: Any) -> torch.nn.Module:
    return copy.deepcopy(code if isinstance(code, torch.nn.Module) else specs.call(code, "kernel")).double()


def _name_of_like(module: torch.nn.Module) -> str:
    """The name of a class or an instance that gives this kernel or mean, apart from its parameters' values."""
    for name, code in specs.with_plugins().items():
        if type(module) in (code, type(code)):
            with suppress(ModelError):
                if _structure(_new_module(code)) == _structure(module):
                    return name
    raise NotRegistered(
        f"This {type(module).__name__} is code, which a file cannot hold. Call pp.register('a-name', that object) here "
        "and wherever the file is opened. Its class will do only if that makes it with no arguments."
    )


def _structure(module: torch.nn.Module) -> list[Any]:
    return [
        (
            name,
            type(part),
            {key: value for key, value in vars(part).items() if isinstance(value, _PLAIN) and key != "training"},
            [(key, value.float().tolist()) for key, value in part.named_buffers(recurse=False)],
            [(key, value.shape, value.requires_grad) for key, value in part.named_parameters(recurse=False)],
        )
        for name, part in module.named_modules()
    ]

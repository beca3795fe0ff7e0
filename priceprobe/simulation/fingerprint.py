"""A name for a job that changes with anything that could change its result."""

import functools
import hashlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

from priceprobe.core import specs
from priceprobe.core.errors import InputError
from priceprobe.simulation.job import Job

_PACKAGE = Path(__file__).parents[1]
_INSTALLED = _PACKAGE, *(Path(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib"))


def fingerprint(job: Job) -> str:
    buffer = io.BytesIO()
    try:
        # A job may hold only the name of registered code.
        _Describer(buffer).dump((job, sorted(specs.registered().items())))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"resume= cannot tell whether {job.label!r} has changed ({error}); "
            "remove that object from the policy, the market and what is registered, or drop resume=."
        ) from error
    return hashlib.sha256(_libraries() + buffer.getvalue()).hexdigest()[:32]


@functools.cache
def _libraries() -> bytes:
    names = "torch", "numpy", "scipy", "numba", "gpytorch", "botorch", "pyro-ppl"
    versions = [version(name).encode() for name in names]
    return b"".join([*versions, *(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))])


class _Describer(cloudpickle.Pickler):
    """Bytes that are the same in every process, and hold the user's own code as it is loaded. They are only hashed."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        # Without the memo, the bytes do not depend on which equal strings happen to be the same object.
        self.fast = True
        self._met: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return value.tolist()
        if isinstance(value, np.random.RandomState):
            return "SciPy's distributions carry a generator that the markets never use"
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, functools.cached_property):
            return (value.func,)
        if id(value) in self._met:
            return self._met[id(value)][0]
        if hasattr(value, "__dict__"):
            # The object is held so that its id is not used again.
            self._met[id(value)] = len(self._met), value
        if isinstance(value, type | FunctionType) and _is_users(value.__module__):
            return _class_body(value) if isinstance(value, type) else _function_body(value)
        return None


@functools.cache
def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module not in sys.builtin_module_names
    return not any(Path(file).is_relative_to(folder) for folder in _INSTALLED)


def _class_body(kind: type) -> object:
    members = vars(kind).items()
    return kind.__bases__, {k: v for k, v in members if isinstance(v, FunctionType) or not k.startswith(("__", "_abc"))}


def _function_body(function: FunctionType) -> object:
    names = sorted(set(_names(function.__code__)))
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    modules = [each for each in used.values() if isinstance(each, ModuleType) and _is_users(each.__name__)]
    reached = [vars(module).get(name) for module in modules for name in names]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used, reached


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)

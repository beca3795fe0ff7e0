"""Tight loops, compiled by Numba on first use and kept on disk. They run on the CPU, wherever their tensors live.

Numba compiles a loop again only when its own file changes. After editing one that other files call, delete the
``*.nbi`` files under ``__pycache__``.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

#: Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning, and 1/0 is infinite.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy", "nogil": True}


def compiled(function: Function) -> Function:
    """A function of numbers and arrays, for other compiled functions to call."""
    try:
        return cast(Function, numba.njit(function, cache=True, **_OPTIONS))
    except RuntimeError:
        # Numba found no folder that it may write to, as in a read-only container.
        return cast(Function, numba.njit(function, **_OPTIONS))


def formula(function: Function) -> Function:
    """Arithmetic that serves both as it stands, on tensors, and inside compiled functions, on numbers."""
    return register_jitable(**_OPTIONS)(function)


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of arrays, and let it take and give tensors, on the device of its first argument.

    No gradient passes through it.
    """
    loop = compiled(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        found = loop(*[each.contiguous().numpy(force=True) if isinstance(each, Tensor) else each for each in arguments])
        if isinstance(found, tuple):
            return [_as_tensor(each, arguments[0]) for each in found]
        return _as_tensor(found, arguments[0])

    return call


def _as_tensor(value: Any, beside: Tensor) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value) if beside.is_cpu else torch.from_numpy(value).to(beside.device)

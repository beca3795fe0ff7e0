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


def on_tensors(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function that fills some of its array arguments, and let it be called with tensors.

    Those that it fills must be contiguous and on the CPU, as `empty` makes them. No gradient passes through it.
    """
    loop = compiled(function)

    @wraps(function)
    def call(*arguments: Any) -> None:
        loop(*[each.contiguous().numpy(force=True) if isinstance(each, Tensor) else each for each in arguments])

    return call


def empty(*shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
    """Room for a compiled function's result."""
    return torch.empty(shape, dtype=dtype)


def next_seed() -> int:
    """A seed for a compiled function's ``np.random``, from torch's generator so that `seeded` governs both."""
    return int(torch.randint(np.iinfo(np.uint32).max, ()))

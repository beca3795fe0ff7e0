"""Tight loops, compiled by Numba on first use and kept on disk. They run on the CPU, wherever their tensors live.

They check no bounds, so whatever comes from a user's code has its shape checked before it gets to one.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

#: Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning, and 1/0 is infinite.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy", "nogil": True}
# A call would reach one copy of a function when freshly compiled, and another when read from disk. They round
# differently, so a seed would not give the same results twice.
_OPTIONS["forceinline"] = True


def _digest() -> str:
    """Of the files that hold compiled code."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"".join(each for each in sources if b"priceprobe.compiled" in each)).hexdigest()[:8]


#: Numba notices a change to a function's own file, but not to what it calls. So its name on disk includes this.
_DIGEST = _digest()

if hasattr(os, "register_at_fork"):
    # A fork made while another thread compiles would wait for that thread for ever.
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def compiled(function: Function) -> Function:
    """A function of numbers and arrays, for other compiled functions to call."""
    function.__qualname__ += f"_{_DIGEST}"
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

    @wraps(function, assigned=("__module__", "__name__", "__doc__"))
    def call(*arguments: Any) -> Any:
        arrays = [each.contiguous().numpy(force=True) if isinstance(each, Tensor) else each for each in arguments]
        try:
            found = loop(*arrays)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise OSError(
                f"Numba could not keep or read its compiled code ({error!r}); free some disk space, or set "
                "NUMBA_CACHE_DIR to a new folder."
            ) from error
        if isinstance(found, tuple):
            return [_as_tensor(each, arguments[0]) for each in found]
        return _as_tensor(found, arguments[0])

    # This is what pickle looks for in the module.
    call.__qualname__ = function.__name__
    return call


def _as_tensor(value: Any, beside: Tensor) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value) if beside.is_cpu else torch.from_numpy(value).to(beside.device)

"""Users' code, written for one case, run on many."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Many = Callable[..., tuple[Tensor, ...]]


def over(function: Many, batched: tuple[bool, ...], vectorised: bool) -> Many:
    """``function`` over the first dimension of its ``batched`` arguments: by ``vmap``, or else in a loop."""
    if vectorised:
        return torch.func.vmap(function, tuple(0 if each else None for each in batched))

    def looped(*arguments: Tensor) -> tuple[Tensor, ...]:
        size = len(arguments[batched.index(True)])
        pairs = list(zip(arguments, batched, strict=True))
        results = [function(*(each[index] if many else each for each, many in pairs)) for index in range(size)]
        return tuple(torch.stack(each) for each in zip(*results, strict=True))

    return looped


def agrees(candidate: Many, expected: tuple[Tensor, ...], *arguments: Any) -> bool:
    """Whether a vectorised ``candidate`` gives what the plain code gave.

    ``vmap`` refuses code that branches on a value or leaves torch, with errors of several classes. The plain code has
    run by now, so an error here is that refusal and no fault of the code.
    """
    try:
        found = candidate(*arguments)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    pairs = zip(found, expected, strict=True)
    return all(torch.allclose(ours, theirs, rtol=1e-6, atol=1e-7, equal_nan=True) for ours, theirs in pairs)

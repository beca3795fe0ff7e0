"""A model's settings: recorded as it is made, so that it can be made again on other prices or from a file."""

import copy
import functools
import inspect
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from priceprobe.core.checks import as_prices
from priceprobe.core.specs import Spec


@dataclass(frozen=True)
class Origin:
    """A model that was made by name: by ``build`` from the ``code``, and then with ``changes`` to its arguments."""

    spec: Spec
    code: Any
    build: Callable[[Any, dict[str, Any], Any], Any]
    changes: dict[str, Any] = field(default_factory=dict)

    def make(self, prices: Any) -> Any:
        model = self.build(self.code, self.spec.options, prices)
        if self.changes or model.visitors.any() or model.prices.tolist() != as_prices(prices).tolist():
            model = model._remade(prices, self.changes)
        model._origin = self
        return model


#: What a model that is being made divides its prices by, if not by the largest.
SCALE: ContextVar[float | None] = ContextVar("scale", default=None)


@contextmanager
def on_scale(scale: float | None) -> Iterator[None]:
    """Models made inside the block have this scale. A user's constructor has no argument for it."""
    token = SCALE.set(scale)
    try:
        yield
    finally:
        SCALE.reset(token)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("priceprobe.")


@functools.cache
def _argument_names(kind: type) -> list[str]:
    """Those of the nearest constructor that names its first one, which is the prices."""
    for each in kind.__mro__:
        parameters = list(inspect.signature(each.__init__).parameters.values())[1:]  # type: ignore[misc]
        if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
            return [parameter.name for parameter in parameters]
    return []


@functools.cache
def _fixed_names(kind: type) -> frozenset[str]:
    """The built-in settings. Much is worked out from them once, so a new value would be only half in force."""
    return frozenset(name for each in kind.__mro__ if is_built_in(each) for name in _argument_names(each)[1:])


class _Recording(ABCMeta):
    @property
    def __signature__(cls) -> inspect.Signature:
        """The constructor's, for ``help`` and editors, which would otherwise show that of `__call__`."""
        own = inspect.signature(cls.__init__)  # type: ignore[misc]
        return own.replace(parameters=list(own.parameters.values())[1:])

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        model = super().__call__(*args, **kwargs)
        if type(model) is cls:
            names = _argument_names(cls)
            given = dict(zip(names, args, strict=False)) | kwargs
            model._options = {name: _snapshot(value) for name, value in given.items() if name != names[0]}
        return model


def _snapshot(value: Any) -> Any:
    """A copy of an argument that the user might go on to change."""
    return copy.deepcopy(value) if isinstance(value, torch.nn.Module | list | tuple | dict | np.ndarray) else value


class Configured(metaclass=_Recording):
    """Keeps its constructor's arguments, and refuses a later change to a built-in setting."""

    _options: dict[str, Any]
    _origin: Origin | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if "_options" in self.__dict__ and name in _fixed_names(type(self)):
            raise AttributeError(f"A model's settings are fixed once it is made; use model.like({name}=...).")
        super().__setattr__(name, value)

    def _remade(self, prices: Any, changes: dict[str, Any]) -> Self:
        if self._origin is None:
            return type(self)(prices, **self._options | changes)  # type: ignore[call-arg]
        # The function behind the name may choose other settings for other prices.
        return replace(self._origin, changes=self._origin.changes | changes).make(prices)

"""What a model keeps from one call to the next, and for how long."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])
Value = TypeVar("Value")


def _kept_in(store: str, method: Method) -> Method:
    @wraps(method)
    def kept(model: Any, *arguments: Any) -> Any:
        key = method.__qualname__, *arguments
        if key not in getattr(model, store):
            getattr(model, store)[key] = method(model, *arguments)
        return getattr(model, store)[key]

    return cast(Method, kept)


def until_data_changes(method: Method) -> Method:
    """Work a method's result out once for the data that the model holds."""
    return _kept_in("cache", method)


def until_prior_changes(method: Method) -> Method:
    """Work a method's result out once, whatever the data."""
    return _kept_in("_prior_cache", method)


class WarmStart(Generic[Value]):
    """Where an iterative method left off, or ``None``. It outlives a policy's new data, and nothing else."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, _owner: type) -> Value | None:
        return None if model is None else model._warm_starts.get(self._name)

    def __set__(self, model: Any, value: Value) -> None:
        model._warm_starts[self._name] = value

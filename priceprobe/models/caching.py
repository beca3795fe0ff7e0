"""What a model keeps from one call to the next, and for how long."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar, cast

from priceprobe.core.schedule import Schedule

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


def until_refit(method: Method) -> Method:
    """Keep a method's result until a policy's data has grown by the model's fraction ``refit``."""

    @wraps(method)
    def kept(model: Any) -> Any:
        seen, (seen_at_fit, result) = float(model.visitors.sum()), model._warm_starts.get(method.__name__, (None, None))
        if Schedule(model.refit).due(seen, seen_at_fit):
            _, result = model._warm_starts[method.__name__] = seen, method(model)
        return result

    return cast(Method, kept)


class WarmStart(Generic[Value]):
    """Where an iterative method left off, or ``None``. It outlives a policy's new data, and nothing else."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, _owner: type) -> Value | None:
        return None if model is None else model._warm_starts.get(self._name)

    def __set__(self, model: Any, value: Value) -> None:
        model._warm_starts[self._name] = value

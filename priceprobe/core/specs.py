"""Users' code by name. A file holds only a name and plain options; the code comes from this process's own register."""

import functools
import inspect
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

import cloudpickle

from priceprobe.core.checks import unknown
from priceprobe.core.errors import ModelError, NotRegistered

PLUGINS = "priceprobe.plugins"

_registered: dict[str, Any] = {}
#: What the process that started this one had registered: pickled, or the reason why it could not be.
_inherited: dict[str, bytes | str] = {}


@dataclass(frozen=True)
class Spec:
    """All that is stored about a model or a policy: its name, and options that JSON can hold."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)


def name_key(name: str) -> str:
    return name.strip().lower()


def add(name: str, code: Any) -> None:
    _registered[name_key(name)] = code


def registered() -> dict[str, Any]:
    """Everything registered so far, by name."""
    return dict(_registered)


def with_plugins() -> dict[str, Any]:
    """`registered`, and what installed packages register."""
    _load_plugins()
    return registered()


def find(name: str, what: str, built_in: Iterable[str]) -> Any:
    """The code registered as ``name``. ``what`` and the ``built_in`` names are for the error."""
    key = name_key(name)
    if key in _registered:
        return _registered[key]
    if key in _inherited:
        packed = _inherited[key]
        if isinstance(packed, str):
            raise NotRegistered(
                f"The {what} {name!r} could not be sent to another process ({packed}); "
                "define it in a module that can be imported, or without that object."
            )
        return pickle.loads(packed)
    failures = _load_plugins()
    if key in _registered:
        return _registered[key]
    mend = f"If it is your own, call pp.register({name!r}, ...) in this process first."
    raise NotRegistered(" ".join([str(unknown(what, name, [*built_in, *_registered])), mend, *failures]))


def name_of(code: Any) -> str:
    """A name as it is, or the one that ``code`` was registered under."""
    if isinstance(code, str):
        return name_key(code)
    for name, each in _registered.items():
        if each is code:
            return name
    raise NotRegistered(
        f"Only a name can be stored, and {code!r} has none; call pp.register('a-name', ...) on it first."
    )


def call(code: Any, what: str, *arguments: Any, **options: Any) -> Any:
    """Call the class or function that makes a model, a kernel or a policy, if it takes these arguments."""
    try:
        inspect.signature(code).bind(*arguments, **options)
    except TypeError as error:
        raise ModelError(
            f"{getattr(code, '__name__', code)!r} cannot make a {what} ({error}). A model is made from the prices, as "
            "in lambda prices: models.PyroModel(prices, program), and a kernel or a policy from its options alone."
        ) from None
    return code(*arguments, **options)


@functools.cache
def _load_plugins() -> list[str]:
    """Load every installed plugin, whichever name is wanted. Returns a sentence on each that failed."""
    failures, own = [], registered()
    for entry in entry_points(group=PLUGINS):
        try:
            loaded = entry.load()
        except Exception as error:
            failures.append(f"The plugin {entry.name!r} failed to load ({type(error).__name__}: {error}).")
        else:
            # A module registers what it has as it is imported.
            if not isinstance(loaded, ModuleType):
                add(entry.name, loaded)
    _registered.update(own)
    return failures


def pack() -> dict[str, bytes | str]:
    """The register, for `inherit` in a process that this one starts. It is never written to a file."""
    packed = dict(_inherited)
    for name, code in registered().items():
        try:
            packed[name] = cloudpickle.dumps(code)
        except Exception as error:
            # It is an error only if the other process turns out to need this one.
            packed[name] = f"{type(error).__name__}: {error}"
    return packed


def inherit(packed: dict[str, bytes | str]) -> None:
    _inherited.update(packed)

"""Find the most profitable price while selling. Public names load on first use, and torch with them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from priceprobe import envs, models, policies
    from priceprobe.core.limits import Limits
    from priceprobe.fitting.comparison import compare
    from priceprobe.fitting.driver import fit
    from priceprobe.fitting.result import Fit
    from priceprobe.live.experiment import Experiment
    from priceprobe.simulation.driver import simulate
    from priceprobe.simulation.study import Study

__version__ = "0.1.0"
__all__ = ["Experiment", "Fit", "Limits", "Study", "compare", "envs", "fit", "models", "policies", "simulate"]

_HOMES = {
    "fit": "fitting.driver",
    "Fit": "fitting.result",
    "compare": "fitting.comparison",
    "Experiment": "live.experiment",
    "Limits": "core.limits",
    "simulate": "simulation.driver",
    "Study": "simulation.study",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"priceprobe.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"priceprobe.{name}")
    raise AttributeError(f"module 'priceprobe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

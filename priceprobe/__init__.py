"""Find the most profitable price while selling. Public names load on first use, and torch with them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from priceprobe import envs, models, policies
    from priceprobe.core.errors import (
        ConfoundingError,
        DataError,
        FormatError,
        InputError,
        LimitError,
        MissingColumn,
        ModelError,
        NotRegistered,
        NumericalError,
        NumericalWarning,
        RepeatedAnswers,
        StorageError,
        UnknownName,
        UnknownVisitor,
    )
    from priceprobe.core.limits import Limits
    from priceprobe.core.stopping import Stopping
    from priceprobe.fitting.comparison import compare
    from priceprobe.fitting.driver import fit
    from priceprobe.fitting.groups import Fits
    from priceprobe.fitting.result import Fit
    from priceprobe.live.catalog.report import CatalogReport
    from priceprobe.live.experiment import Experiment
    from priceprobe.live.report import Report
    from priceprobe.live.serving import Offer
    from priceprobe.live.status import Status
    from priceprobe.models.inference.nuts import NUTS
    from priceprobe.registration import register
    from priceprobe.simulation.driver import simulate
    from priceprobe.simulation.planning import Forecast, plan
    from priceprobe.simulation.replay import Run
    from priceprobe.simulation.study import Study
    from priceprobe.simulation.sweep import sweep

__version__ = "0.2.0"
__all__ = [
    "NUTS",
    "CatalogReport",
    "ConfoundingError",
    "DataError",
    "Experiment",
    "Fit",
    "Fits",
    "Forecast",
    "FormatError",
    "InputError",
    "LimitError",
    "Limits",
    "MissingColumn",
    "ModelError",
    "NotRegistered",
    "NumericalError",
    "NumericalWarning",
    "Offer",
    "RepeatedAnswers",
    "Report",
    "Run",
    "Status",
    "Stopping",
    "StorageError",
    "Study",
    "UnknownName",
    "UnknownVisitor",
    "compare",
    "envs",
    "fit",
    "models",
    "plan",
    "policies",
    "register",
    "simulate",
    "sweep",
]

_PACKAGES = "envs", "models", "policies"
#: Where each public name is defined, apart from the errors.
_HOMES = {
    "fit": "fitting.driver",
    "Fit": "fitting.result",
    "compare": "fitting.comparison",
    "Experiment": "live.experiment",
    "Limits": "core.limits",
    "Stopping": "core.stopping",
    "simulate": "simulation.driver",
    "plan": "simulation.planning",
    "Forecast": "simulation.planning",
    "Study": "simulation.study",
    "Run": "simulation.replay",
    "sweep": "simulation.sweep",
    "Fits": "fitting.groups",
    "NUTS": "models.inference.nuts",
    "Offer": "live.serving",
    "Status": "live.status",
    "CatalogReport": "live.catalog.report",
    "Report": "live.report",
    "register": "registration",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"priceprobe.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"priceprobe.{name}")
    if name in __all__:
        return getattr(import_module("priceprobe.core.errors"), name)
    raise AttributeError(f"module 'priceprobe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Models take outcomes and give posteriors. They know nothing of policies."""

from priceprobe.models.adapters import BoTorchModel, PyroModel
from priceprobe.models.base import Belief, Draws, NumericalWarning, PriceModel
from priceprobe.models.censored import CensoredBids
from priceprobe.models.conjugate import BetaBernoulli, NormalRevenue
from priceprobe.models.covariance import nearest_covariance
from priceprobe.models.gp import DemandGP
from priceprobe.models.logit import LogitGP
from priceprobe.models.monotone import MonotoneGP
from priceprobe.models.prior import Component
from priceprobe.models.saving import load

__all__ = [
    "Belief",
    "BetaBernoulli",
    "BoTorchModel",
    "CensoredBids",
    "Component",
    "DemandGP",
    "Draws",
    "LogitGP",
    "MonotoneGP",
    "NormalRevenue",
    "NumericalWarning",
    "PriceModel",
    "PyroModel",
    "load",
    "nearest_covariance",
]

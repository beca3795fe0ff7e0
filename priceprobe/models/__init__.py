"""Models take outcomes and give posteriors. They know nothing of policies."""

import warnings

import torch  # noqa: F401 (first, so that the warning filters it sets outlive the block below)

# This dependency of GPyTorch draws a deprecation warning from torch as it loads, which users can do nothing about.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    import linear_operator  # noqa: F401

from priceprobe.core.errors import NumericalWarning
from priceprobe.models.adapters.botorch import BoTorchModel, PyroModel
from priceprobe.models.base import Belief, Draws, PriceModel
from priceprobe.models.censored import CensoredBids
from priceprobe.models.conjugate import BetaBernoulli, NormalRevenue
from priceprobe.models.gp import DemandGP
from priceprobe.models.inference.covariance import nearest_covariance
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

"""Models take outcomes and give posteriors. They know nothing of policies."""

import warnings

import torch  # noqa: F401 (first, so that the warning filters it sets outlive the block below)

# This dependency of GPyTorch draws a deprecation warning from torch as it loads, which users can do nothing about.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    import linear_operator  # noqa: F401

from priceprobe.core.errors import NumericalWarning
from priceprobe.core.groups import Groups
from priceprobe.models.adapters.botorch import BoTorchModel
from priceprobe.models.adapters.gpytorch import GPyTorchModel
from priceprobe.models.adapters.pyro import PyroModel
from priceprobe.models.auction import AuctionModel
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Belief, Draws
from priceprobe.models.catalog.base import CatalogModel, Drawn
from priceprobe.models.catalog.pooled import Pooled
from priceprobe.models.catalog.programs import PyroHierarchy, hierarchy
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.censored import CensoredBids
from priceprobe.models.conjugate import BetaBernoulli, NormalRevenue
from priceprobe.models.effective import EffectiveCounts
from priceprobe.models.gp import DemandGP
from priceprobe.models.inference.covariance import nearest_covariance
from priceprobe.models.loading import load
from priceprobe.models.logit import LogitGP
from priceprobe.models.monotone import MonotoneGP
from priceprobe.models.piecewise import PiecewiseGP
from priceprobe.models.prior import Component, Steps
from priceprobe.models.registry import Valued, make
from priceprobe.models.value import MeanValue, ValueModel
from priceprobe.models.value_gp import ValueGP

__all__ = [
    "AuctionModel",
    "Belief",
    "BetaBernoulli",
    "BoTorchModel",
    "CatalogModel",
    "CensoredBids",
    "Component",
    "DemandGP",
    "Drawn",
    "Draws",
    "EffectiveCounts",
    "GPyTorchModel",
    "Groups",
    "LogitGP",
    "MeanValue",
    "MonotoneGP",
    "NormalRevenue",
    "NumericalWarning",
    "PiecewiseGP",
    "Pooled",
    "PriceModel",
    "PyroHierarchy",
    "PyroModel",
    "Sharing",
    "Steps",
    "ValueGP",
    "ValueModel",
    "Valued",
    "hierarchy",
    "load",
    "make",
    "nearest_covariance",
]

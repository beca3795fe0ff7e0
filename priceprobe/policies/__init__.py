"""Policies turn outcomes into shares of traffic. They never see a market's truth."""

from priceprobe.outcomes import Outcomes
from priceprobe.policies.acquisitions import Acquisition, Progress, Thompson, UpperConfidenceBound
from priceprobe.policies.auto import Auto
from priceprobe.policies.base import BasePolicy, Setting, winners
from priceprobe.policies.baselines.adversarial import Exp3BGZ, Exp3P, Exp3S, ShiftBand
from priceprobe.policies.baselines.index import (
    MOSSA,
    OCUCB,
    UCB1,
    UCB2,
    UCBV,
    CoinThompson,
    IndexPolicy,
    PostedUCB,
)
from priceprobe.policies.baselines.klucb import KLUCB
from priceprobe.policies.baselines.mucb import MUCB
from priceprobe.policies.botorch import BoTorchAcquisition
from priceprobe.policies.bounds import HorizonBound, TemperedThompson
from priceprobe.policies.caution import Reach
from priceprobe.policies.fixed import ABTest, Fixed, Uniform
from priceprobe.policies.guarded import Guarded
from priceprobe.policies.lookahead import LookAhead
from priceprobe.policies.policy import Policy
from priceprobe.policies.registry import can_split, make, names
from priceprobe.policies.reset import Reset
from priceprobe.policies.spar import SPAR, NonStationarySPAR

__all__ = [
    "KLUCB",
    "MOSSA",
    "MUCB",
    "OCUCB",
    "SPAR",
    "UCB1",
    "UCB2",
    "UCBV",
    "ABTest",
    "Acquisition",
    "Auto",
    "BasePolicy",
    "BoTorchAcquisition",
    "CoinThompson",
    "Exp3BGZ",
    "Exp3P",
    "Exp3S",
    "Fixed",
    "Guarded",
    "HorizonBound",
    "IndexPolicy",
    "LookAhead",
    "NonStationarySPAR",
    "Outcomes",
    "Policy",
    "PostedUCB",
    "Progress",
    "Reach",
    "Reset",
    "Setting",
    "ShiftBand",
    "TemperedThompson",
    "Thompson",
    "Uniform",
    "UpperConfidenceBound",
    "can_split",
    "make",
    "names",
    "winners",
]

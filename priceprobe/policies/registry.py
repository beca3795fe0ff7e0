"""Policies by name."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from priceprobe.core import specs
from priceprobe.core.errors import InputError, ModelError
from priceprobe.core.mechanisms import mechanism_of
from priceprobe.models import BetaBernoulli, DemandGP, MonotoneGP
from priceprobe.policies.acquisitions import Thompson, UpperConfidenceBound
from priceprobe.policies.auto import Auto
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.baselines.adversarial import Exp3BGZ, Exp3P, Exp3S, ShiftBand
from priceprobe.policies.baselines.index import MOSSA, OCUCB, UCB1, UCB2, UCBV, CoinThompson, PostedUCB
from priceprobe.policies.baselines.klucb import KLUCB
from priceprobe.policies.baselines.mucb import MUCB
from priceprobe.policies.fixed import Fixed, Uniform
from priceprobe.policies.policy import PaperPolicy
from priceprobe.policies.spar import SPAR, NonStationarySPAR


def _ts(split: bool = False, a: float = 1.0, b: float = 1.0) -> PaperPolicy:
    return PaperPolicy(partial(BetaBernoulli, a=a, b=b), Thompson(split))


def _gp_ts(model: type[DemandGP], split: bool = False, **options: Any) -> PaperPolicy:
    return PaperPolicy(partial(model, **options), Thompson(split), random_start=not split)


def _gp_ucb(model: type[DemandGP], beta: float | None = None, **options: Any) -> PaperPolicy:
    return PaperPolicy(partial(model, **options), UpperConfidenceBound(beta), random_start=True)


_ANY_REWARD: dict[str, Callable[..., BasePolicy]] = {
    "mossa": MOSSA,
    "ucb1": UCB1,
    "ucb2": UCB2,
    "ucb-v": UCBV,
    "ocucb": OCUCB,
    "kl-ucb": KLUCB,
    "exp3-s": Exp3S,
    "exp3-p": Exp3P,
    "exp3-bgz": Exp3BGZ,
    "shiftband": ShiftBand,
    "m-ucb": MUCB,
}
_NAMES: dict[str, dict[str, Callable[..., BasePolicy]]] = {
    "posted": {
        "auto": Auto,
        "uniform": Uniform,
        "ucb": PostedUCB,
        "ts": _ts,
        **{
            f"gp-{rule}{shape}{suffix}": partial(build, model, noise=noise)
            for suffix, noise in (("", "worst-case"), ("-h", "heteroscedastic"))
            for shape, model in (("", DemandGP), ("-m", MonotoneGP))
            for rule, build in (("ucb", _gp_ucb), ("ts", _gp_ts))
        },
        **_ANY_REWARD,
    },
    "auction": {
        "auto": Auto,
        "uniform": Uniform,
        "bmab-spar": SPAR,
        "bmab-spar-alt1": partial(SPAR, "alt1"),
        "bmab-spar-alt2": partial(SPAR, "alt2"),
        "bmab-spar-ns": NonStationarySPAR,
        "ts": CoinThompson,
        **_ANY_REWARD,
        "rpzb": Fixed,
    },
}
_NAMES["first-price"] = _NAMES["posted"] | {"rpzb": Fixed}
del _NAMES["first-price"]["ucb"]
#: The best fixed reserve in hindsight, which `simulate` works out itself.
HINDSIGHT = "bfph"
BUILT_IN = frozenset({HINDSIGHT, *(name for each in _NAMES.values() for name in each)})


def names(kind: str = "posted") -> list[str]:
    """The built-in policy names for a ``"posted"``, ``"auction"`` or ``"first-price"`` market."""
    return list(_NAMES[mechanism_of(kind).kind])


def can_split(name: str, kind: str) -> bool:
    """Whether the named policy can be built with ``split=True``."""
    sampled = name not in ("bmab-spar", "bmab-spar-ns") and name in names(kind)
    return sampled and "split" in inspect.signature(_NAMES[kind][name]).parameters


def make(name: str, kind: str = "posted", **options: Any) -> BasePolicy:
    """A built-in or registered policy by name, with options: ``make("gp-ts-m", kernel="matern52", split=True)``."""
    key = specs.name_key(name)
    if key in BUILT_IN and key not in names(kind):
        raise InputError(f"Policy {name!r} is not for {kind} markets. Choose from: {', '.join(names(kind))}.")
    code = _NAMES[kind][key] if key in names(kind) else specs.find(name, "policy", names(kind))
    if isinstance(code, BasePolicy) and not options:
        return copy.deepcopy(code)
    mend = "" if key in BUILT_IN else f" If it is a model, use policies.Auto({name!r}), or model={name!r} in a test."
    try:
        inspect.signature(code).bind(**options)
    except TypeError as error:
        raise InputError(f"Policy {name!r} cannot be made with the options {options}: {error}.{mend}") from None
    policy = None if isinstance(code, torch.nn.Module) else code(**options)
    if not isinstance(policy, BasePolicy):
        raise ModelError(f"{name!r} is registered, but does not make a policy.{mend}")
    return copy.deepcopy(policy)


def as_policy(policy: BasePolicy | str, kind: str) -> BasePolicy:
    if isinstance(policy, str):
        return make(policy, kind)
    if not isinstance(policy, BasePolicy):
        raise InputError(f"{policy!r} is not a policy; give a name, or wrap a model as policies.Policy(model).")
    return policy

"""Policies by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from priceprobe.core.checks import unknown
from priceprobe.core.errors import InputError
from priceprobe.models import BetaBernoulli, DemandGP, MonotoneGP
from priceprobe.policies.acquisitions import Thompson, UpperConfidenceBound
from priceprobe.policies.auto import Auto
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.baselines.adversarial import Exp3BGZ, Exp3P, Exp3S, ShiftBand
from priceprobe.policies.baselines.index import KLUCB, MOSSA, OCUCB, UCB1, UCB2, UCBV, CoinThompson, PostedUCB
from priceprobe.policies.baselines.mucb import MUCB
from priceprobe.policies.fixed import Fixed, Uniform
from priceprobe.policies.policy import Policy
from priceprobe.policies.spar import SPAR, NonStationarySPAR


def _ts(split: bool = False, a: float = 1.0, b: float = 1.0) -> Policy:
    return Policy(partial(BetaBernoulli, a=a, b=b), Thompson(split))


def _gp_ts(model: type[DemandGP], split: bool = False, **options: Any) -> Policy:
    return Policy(partial(model, **options), Thompson(split), random_start=not split)


def _gp_ucb(model: type[DemandGP], beta: float | None = None, **options: Any) -> Policy:
    return Policy(partial(model, **options), UpperConfidenceBound(beta), random_start=True)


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


def names(kind: str = "posted") -> list[str]:
    """The policy names for a ``"posted"`` or an ``"auction"`` market."""
    if kind not in _NAMES:
        raise unknown("kind of market", kind, _NAMES)
    return list(_NAMES[kind])


def can_split(name: str, kind: str) -> bool:
    """Whether the named policy can be built with ``split=True``."""
    sampled = name not in ("bmab-spar", "bmab-spar-ns") and name in names(kind)
    return sampled and "split" in inspect.signature(_NAMES[kind][name]).parameters


def make(name: str, kind: str = "posted", **options: Any) -> BasePolicy:
    """A policy by name, with options: ``make("gp-ts-m", kernel="matern52", split=True)``."""
    key = name.strip().lower()
    if key not in names(kind):
        if any(key in known for known in _NAMES.values()):
            raise InputError(f"Policy {name!r} is not for {kind} markets. Choose from: {', '.join(names(kind))}.")
        raise unknown("policy", name, names(kind))
    try:
        inspect.signature(_NAMES[kind][key]).bind(**options)
    except TypeError as error:
        raise InputError(f"Policy {name!r} {error}; see its options in the API reference.") from None
    return _NAMES[kind][key](**options)


def as_policy(policy: BasePolicy | str, kind: str) -> BasePolicy:
    if isinstance(policy, str):
        return make(policy, kind)
    if not isinstance(policy, BasePolicy):
        raise InputError(f"{policy!r} is not a policy; give a name, or wrap a model as policies.Policy(model).")
    return policy

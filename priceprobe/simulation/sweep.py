"""`sweep`: a study for each combination of settings, as one table."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

from priceprobe.core import specs
from priceprobe.core.errors import InputError, LimitError
from priceprobe.envs.base import Market
from priceprobe.envs.catalog import Catalog
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.registry import make
from priceprobe.simulation.driver import simulate

_OF_THE_STUDY = "horizon", "batch_size", "runs", "seed", "warm_start", "limits", "stop"
_MOST_STUDIES = 10_000


def sweep(
    market: Market | Catalog | Callable[..., Market | Catalog],
    policy: str | BasePolicy | Callable[..., BasePolicy] = "auto",
    settings: Mapping[str, Iterable[Any]] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run `simulate` for every combination of ``settings``. All meet the same customers, as far as they can.

    Args:
        market: A market, or a function that makes one from the settings that it names.
        policy: A name, a policy, or a function that makes one. It is given every setting that is not the study's or
            the market's, and any of those that it names.
        settings: The values to try, by name. ``"policy"`` lists policies, and ``"horizon"``, ``"batch_size"``,
            ``"runs"``, ``"seed"``, ``"warm_start"``, ``"limits"`` and ``"stop"`` are those of `simulate`.
        options: Arguments of `simulate` that stay the same.

    Returns:
        A row per combination, with a column per setting and then those of `Study.summary`, and of `Study.decisions`
        where there are any.
    """
    values = {name: _as_list(name, each) for name, each in (settings or {}).items()}
    for name in values.keys() & options.keys():
        raise InputError(f"{name} is both a setting to sweep and an argument; drop one.")
    grid = list(itertools.islice(itertools.product(*values.values()), _MOST_STUDIES + 1))
    if len(grid) > _MOST_STUDIES:
        raise LimitError(f"These settings make over {_MOST_STUDIES:,} studies; try fewer values.")
    points = [dict(zip(values, each, strict=True)) for each in grid]
    # All are made first, so that a bad setting is refused before any work is done.
    entrants = [_entrants(market, policy, point) for point in points]
    rows = []
    for point, (place, entrant) in zip(points, entrants, strict=True):
        arguments = options | {name: point[name] for name in _OF_THE_STUDY if name in point}
        # A policy's random numbers depend on its label, so all get the same one.
        study = simulate(place, {"swept": entrant}, **arguments)
        results = study.summary().iloc[0].to_dict()
        if arguments.get("stop") or arguments.get("limits"):
            results |= study.decisions().iloc[0].to_dict()
        rows.append((point, results))
    return pd.concat([pd.DataFrame(list(each)) for each in zip(*rows, strict=True)], axis=1)


def _as_list(name: str, values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if not listed:
        raise InputError(f"The setting {name!r} must be a list of values to try, not {values!r}.")
    return listed


def _entrants(market: Any, policy: Any, point: dict[str, Any]) -> tuple[Market | Catalog, Any]:
    policy = point.get("policy", policy)
    of_market, of_policy = (_named(each) for each in (market, policy))
    if callable(market):
        market = market(**{name: value for name, value in point.items() if name in of_market})
    if not isinstance(market, Market | Catalog):
        raise InputError(f"market must be a market from envs, or a function that makes one, not {market!r}.")
    others = {"policy", *_OF_THE_STUDY, *of_market} - of_policy
    own = {name: value for name, value in point.items() if name not in others}
    if isinstance(policy, str):
        return market, make(policy, market.kind, **own) if own else policy
    if callable(policy):
        return market, specs.call(policy, "policy", **own)
    if own:
        raise InputError(f"Nothing takes the setting {next(iter(own))!r}; give the policy as a name or a function.")
    return market, policy


def _named(function: Any) -> set[str]:
    return set(inspect.signature(function).parameters) if callable(function) else set()

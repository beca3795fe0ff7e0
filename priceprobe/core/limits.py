"""Guardrails on shares of traffic, the same in a simulation and in a live test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from priceprobe.core.checks import Array, Mask, Positions, as_number, positions
from priceprobe.core.errors import InputError
from priceprobe.core.groups import LIST_PRICE, Groups

SHARE_LIMITS = "control_share", "floor", "cap"
#: Shares are rounded to this many decimals, so that a cap of 0.4 gives 0.4.
SHARE_DECIMALS = 14
#: Bounds that add up to within this of 1 can be met.
_SUM_TOLERANCE = 1e-12
#: A share of 0 counts as this, which gives a capped price's surplus somewhere to go.
_LEAST_WANTED = 1e-30
#: The factor on the shares is found by bisecting its logarithm, from this far either side of 0.
_LOG_RANGE, _BISECTIONS = 80.0, 60


@dataclass(frozen=True)
class Limits:
    """What a policy may not do.

    Attributes:
        control: Today's price. It never gets less than ``control_share`` of traffic, and gains are measured from it.
            In a catalog, ``"list_price"`` gives each group its own.
        control_share: The least share of the control.
        floor: The least share of each price in the test.
        cap: The greatest share of any price.
        loss_budget: An amount of money. Once the test has earned this much less than the control would have,
            every new visitor gets the control.
    """

    control: float | Literal["list_price"] | None = None
    control_share: float = 0.1
    floor: float = 0.0
    cap: float = 1.0
    loss_budget: float | None = None

    def __post_init__(self) -> None:
        highest: dict[str, float] = dict.fromkeys(SHARE_LIMITS, 1)
        if self.control is not None and not (isinstance(self.control, str) and self.control == LIST_PRICE):
            highest["control"] = np.inf
        if self.loss_budget is not None:
            highest["loss_budget"] = np.inf
        for name, high in highest.items():
            object.__setattr__(self, name, as_number(getattr(self, name), name, 0, high))

    def control_position(self, prices: Array) -> int | None:
        if self.control == LIST_PRICE:
            raise InputError(f"control={LIST_PRICE!r} is for a catalog; give this product's control as a number.")
        if self.loss_budget is not None and self.control is None:
            raise InputError(f"loss_budget={self.loss_budget:g} is measured against a price; give control= too.")
        return None if self.control is None else int(positions(self.control, prices, "The control price"))

    def bounds(self, prices: Array, active: Mask | None = None) -> tuple[Array, Array]:
        """The least and most share of each price. Refuses limits that no shares could meet."""
        active = np.ones(len(prices), bool) if active is None else active
        low, high = np.where(active, self.floor, 0.0), np.where(active, self.cap, 0.0)
        control = self.control_position(prices)
        if control is not None:
            if not active[control]:
                raise InputError(f"{self.control:g} is the control price and must stay in the test; change it first.")
            low[control] = max(self.floor, self.control_share)
        if _impossible(low, high):
            raise InputError(f"No shares of {active.sum()} prices can meet {self}; lower the floors or raise the cap.")
        return low, high

    def apply(self, shares: Array, prices: Array, active: Mask | None = None) -> Array:
        """``(..., prices)`` shares within the bounds, and otherwise in the same proportions."""
        return _within(shares, *self.bounds(prices, active))

    def overspent(self, earned: Array | float) -> Mask:
        """Whether a test that has ``earned`` this much over the control has used up the loss budget."""
        return np.asarray(earned) < -(np.inf if self.loss_budget is None else self.loss_budget)


@dataclass(frozen=True)
class GroupLimits:
    """The `Limits` on the shares of each of a catalog's groups, as ``(groups,)`` arrays. No ``control`` is NaN."""

    groups: Groups
    control: Array
    control_share: Array
    floor: Array
    cap: Array

    @classmethod
    def of(cls, limits: Limits, groups: Groups) -> "GroupLimits":
        """The same for every group. A loss budget with no control is measured against the list prices."""
        by_list = limits.control == LIST_PRICE or (limits.control is None and limits.loss_budget is not None)
        if by_list and not groups.has_list_price:
            raise InputError(f"{limits} needs each group's control; give the catalog a column {LIST_PRICE!r}.")
        control = groups.list_price.copy() if by_list else np.full(len(groups), limits.control, float)
        return cls(groups, control, *(np.full(len(groups), getattr(limits, name)) for name in SHARE_LIMITS))

    @property
    def control_position(self) -> Positions:
        """−1 where there is none."""
        return self.groups.position_of(self.control)

    def bounds(self, active: Mask) -> tuple[Array, Array]:
        """As `Limits.bounds`, for the groups that have any ``active`` price. A lone price gets all the traffic."""
        is_control = np.arange(active.shape[1]) == self.control_position[:, None]
        floor = np.maximum(self.floor[:, None], self.control_share[:, None] * is_control)
        lone, running = active.sum(1, keepdims=True) == 1, active.any(1)
        low, high = floor * active, np.where(lone, 1, self.cap[:, None]) * active
        for bad, problem in (
            (
                ~np.isnan(self.control) & ~(is_control & active).any(1),
                "its control, {:g}, is not among its prices; list it",
            ),
            (_impossible(low, high), "no shares of its prices can meet the limits; lower the floors or raise the cap"),
        ):
            if (bad & running).any():
                group = int((bad & running).argmax())
                raise InputError(f"In group {self.groups.name(group)!r}, {problem.format(self.control[group])}.")
        return low, high

    def apply(self, shares: Array, active: Mask) -> Array:
        """As `Limits.apply`, for ``(..., groups, prices)`` shares."""
        return _within(shares, *self.bounds(active))


def _impossible(low: Array, high: Array) -> Mask:
    return (low.sum(-1) > 1 + _SUM_TOLERANCE) | (high.sum(-1) < 1 - _SUM_TOLERANCE) | (low > high).any(-1)


def _within(shares: Array, low: Array, high: Array) -> Array:
    """The shares times the one factor at which, clipped to their bounds, they add up to 1."""
    wanted, above = shares + _LEAST_WANTED, np.full((*shares.shape[:-1], 1), _LOG_RANGE)
    below = -above
    for _ in range(_BISECTIONS):
        middle = (below + above) / 2
        short = (wanted * np.exp(middle)).clip(low, high).sum(-1, keepdims=True) < 1
        below, above = np.where(short, middle, below), np.where(short, above, middle)
    return (wanted * np.exp(above)).clip(low, high).round(SHARE_DECIMALS)


def as_limits(limits: object) -> Limits:
    if not isinstance(limits, Limits | None):
        raise InputError(f"limits must be a priceprobe.Limits, not {limits!r}.")
    return limits or Limits()

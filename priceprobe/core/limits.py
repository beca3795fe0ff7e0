"""Guardrails on shares of traffic, the same in a simulation and in a live test. Nothing here needs torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from priceprobe.core.checks import Array, as_number, positions
from priceprobe.core.errors import InputError


@dataclass(frozen=True)
class Limits:
    """What a policy may not do.

    Attributes:
        control: Today's price. It never gets less than ``control_share`` of traffic, and gains are measured from it.
        floor: The least share of each price in the test.
        cap: The most.
        loss_budget: Money. Once the test has earned this much less than the control would have, everyone
            gets the control.
    """

    control: float | None = None
    control_share: float = 0.1
    floor: float = 0.0
    cap: float = 1.0
    loss_budget: float | None = None

    def __post_init__(self) -> None:
        for name, high in {"control": np.inf, "control_share": 1, "floor": 1, "cap": 1, "loss_budget": np.inf}.items():
            if getattr(self, name) is not None or high == 1:
                object.__setattr__(self, name, as_number(getattr(self, name), name, 0, high))
        if self.loss_budget is not None and self.control is None:
            raise InputError(f"loss_budget={self.loss_budget:g} is measured against a price; give control= too.")

    def control_position(self, prices: Array) -> int | None:
        return None if self.control is None else int(positions(self.control, prices, "The control price"))

    def bounds(self, prices: Array, active: NDArray[np.bool_] | None = None) -> tuple[Array, Array]:
        """The least and most share of each price. Refuses limits that no shares could meet."""
        active = np.ones(len(prices), bool) if active is None else active
        low, high = np.where(active, self.floor, 0.0), np.where(active, self.cap, 0.0)
        control = self.control_position(prices)
        if control is not None:
            if not active[control]:
                raise InputError(f"{self.control:g} is the control price and must stay in the test; change it first.")
            low[control] = max(self.floor, self.control_share)
        if low.sum() > 1 + 1e-12 or high.sum() < 1 - 1e-12 or (low > high).any():
            raise InputError(f"No shares of {active.sum()} prices can meet {self}; lower the floors or raise the cap.")
        return low, high

    def apply(self, shares: Array, prices: Array, active: NDArray[np.bool_] | None = None) -> Array:
        """``(..., prices)`` shares within the bounds, and otherwise in the same proportions."""
        low, high = self.bounds(prices, active)
        # The small constant gives a capped price's surplus somewhere to go.
        wanted = shares + 1e-30
        below, above = np.full((*shares.shape[:-1], 1), -80.0), np.full((*shares.shape[:-1], 1), 80.0)
        for _ in range(60):
            middle = (below + above) / 2
            short = (wanted * np.exp(middle)).clip(low, high).sum(-1, keepdims=True) < 1
            below, above = np.where(short, middle, below), np.where(short, above, middle)
        return (wanted * np.exp(above)).clip(low, high).round(14)

    def overspent(self, earned: Array | float) -> NDArray[np.bool_]:
        """Whether a test that has ``earned`` this much over the control has used up the loss budget."""
        return np.asarray(earned) < -(np.inf if self.loss_budget is None else self.loss_budget)


def as_limits(limits: object) -> Limits:
    if not isinstance(limits, Limits | None):
        raise InputError(f"limits must be a priceprobe.Limits, not {limits!r}.")
    return limits or Limits()

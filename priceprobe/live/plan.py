"""An experiment's settings, and the allocation that follows from them and from the latest refit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sa

from priceprobe.core.checks import TIE, Mask, as_number, as_prices, require_known
from priceprobe.core.errors import InputError
from priceprobe.core.limits import Limits
from priceprobe.core.mechanisms import Mechanism, mechanism_of
from priceprobe.core.stopping import Stopping, as_window
from priceprobe.live.store import events


@dataclass
class Plan:
    """Stored whole at every change. Prices are only ever appended, so a position always means the same price."""

    kind: str
    prices: list[float]
    margin: list[float]
    cost: float | None
    seed: int
    policy: str
    options: dict[str, Any]
    horizon: int | None
    unsold: float
    timezone: str
    auto_refresh: bool
    limits: Limits
    retired: list[float] = field(default_factory=list)
    #: Retired prices that not even returning visitors get.
    withdrawn: list[float] = field(default_factory=list)
    #: The price that new visitors get during a pause.
    paused: float | None = None
    #: During a pause for everyone, the last allocation before it. Offers from that and earlier ones are recalled.
    recalled_through: int | None = None
    overspent: bool = False
    #: Days until an outcome is final, if not the mechanism's.
    matures: int | None = None
    #: The log's day when the user last set that. Late changes up to then no longer lengthen it.
    window_set_on: int = 0
    stopping: Stopping = field(default_factory=Stopping)
    #: Days that the user has set aside, and those that they have vouched for.
    excluded: list[int] = field(default_factory=list)
    restored: list[int] = field(default_factory=list)
    #: Whether the counts have been broken for so long that everyone gets the control.
    blind: bool = False
    #: The units for the whole test, sold ones included, if they are limited.
    stock: float | None = None
    #: Each earlier figure for that, after the last day on which it held.
    earlier_stock: list[tuple[int, float | None]] = field(default_factory=list)
    #: Whether the test has many groups. Their prices are then on its `Shelf`, and not here.
    catalog: bool = False
    #: The name of a catalog's model, if it is not the default one.
    model: str | None = None
    #: In `Shelf.flat`, the group of each price.
    groups: list[int] = field(default_factory=list)

    @classmethod
    def read(cls, connection: sa.Connection) -> "Plan":
        body = events.latest(connection, "plan")
        del body["at"], body["seq"]
        body["limits"], body["stopping"] = Limits(**body["limits"]), Stopping(**body.get("stopping", {}))
        return cls(**body)

    @property
    def mechanism(self) -> Mechanism:
        return mechanism_of(self.kind)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def is_default(self) -> bool:
        """Whether it names no policy, option or model. Such a plan is known to run, so it needs no trial."""
        return self.policy == "auto" and not self.options and self.model is None

    @property
    def window(self) -> int:
        return self.mechanism.matures if self.matures is None else self.matures

    @property
    def active(self) -> Mask:
        return ~np.isin(self.prices, self.retired)

    def add(self, price: float, margin: float | None) -> None:
        """Append a price, or bring back a retired one."""
        back = [each for each in self.retired if abs(each - price) <= TIE * price]
        if back and margin is None:
            self.retired.remove(back[0])
            self.withdrawn = [each for each in self.withdrawn if each != back[0]]
            return
        if (margin is None) == (self.cost is None):
            raise InputError(f"Give margin= for {price:g} exactly when the test was created with margins.")
        self.prices = as_prices([*self.prices, price]).tolist()
        self.margin.append(price - (self.cost or 0) if margin is None else as_number(margin, "margin"))

    def set_limits(self, changes: dict[str, Any]) -> None:
        """A new loss budget or control lets an overspent test go on."""
        self.limits = replace(self.limits, **changes)
        self.overspent &= not changes.keys() & {"loss_budget", "control"}

    def set_stopping(self, changes: dict[str, Any]) -> None:
        """Change fields of the `Stopping`, or ``matures``."""
        require_known("setting", changes, [*asdict(self.stopping), "matures"])
        if "matures" in changes:
            self.matures = as_window(changes["matures"])
        self.stopping = replace(self.stopping, **{name: each for name, each in changes.items() if name != "matures"})

    def mark(self, days: set[int], sound: bool) -> None:
        """Vouch for some days, or set them aside."""
        excluded, restored = set(self.excluded) - days, set(self.restored) - days
        (restored if sound else excluded).update(days)
        self.excluded, self.restored = sorted(excluded), sorted(restored)

    def horizon_after(self, seen: float, needed: bool) -> int | None:
        """The horizon to give a policy. One that has been passed is no guide, unless the policy cannot do without."""
        return self.horizon if self.horizon and (self.horizon > seen or needed) else None

    def allocation(self, wanted: Sequence[float | None]) -> dict[str, Any]:
        """The shares to serve, given those the policy wanted. A price it has not weighed gets an even share."""
        prices, active = np.array(self.prices), self.active
        padded = [*wanted, *[None] * (len(prices) - len(wanted))]
        shares = np.array([1 / active.sum() if each is None else each for each in padded])
        shares = self.limits.apply(shares, prices, active)
        only: Any = self.limits.control if self.overspent or self.blind else None
        only = only if self.paused is None else self.paused
        if only is not None:
            shares = np.isclose(prices, only, rtol=TIE, atol=0).astype(float)
        return {
            "prices": self.prices,
            "shares": shares.tolist(),
            "withdrawn": self.withdrawn,
            "recalled_through": self.recalled_through,
        }


@contextmanager
def edited(connection: sa.Connection) -> Iterator[Plan]:
    """The plan, locked, and stored again if it is changed."""
    events.lock(connection)
    plan = Plan.read(connection)
    before = asdict(plan)
    yield plan
    if asdict(plan) != before:
        events.append(connection, "plan", asdict(plan))


@contextmanager
def changing(connection: sa.Connection) -> Iterator[Plan]:
    """Edit the plan. It is stored with the allocation that follows, or not at all."""
    with edited(connection) as plan:
        yield plan
    events.append(connection, "allocation", plan.allocation(events.latest(connection, "refit")["shares"]))

"""The groups of a live test and their settings, and the allocation that follows from them."""

import json
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core.checks import TIE, Array, Mask, as_number, unknown
from priceprobe.core.errors import InputError
from priceprobe.core.groups import LIST_PRICE, Groups
from priceprobe.core.limits import SHARE_LIMITS, GroupLimits, Limits
from priceprobe.data.catalogs import CatalogTable
from priceprobe.data.groups import as_index, group_key
from priceprobe.data.labels import label_key
from priceprobe.data.table import name_key
from priceprobe.live import times
from priceprobe.live.plan import Plan, edited
from priceprobe.live.store import events
from priceprobe.live.store import groups as stored

#: The names of the columns that a test's own tables have.
_RESERVED = {
    *("id", "price", "probability", "bought", "value", "units", "asked at", "told at", "allocation", "moved"),
    *("day", "date", "as of", "set at", "visitors", "sales", "share", "group"),
}
_NAMES_SHOWN = 20
MAX_LABEL_BYTES = 1000


@dataclass
class Shelf:
    """Stored whole at every change. Groups and rows are only ever appended, so a position keeps its meaning.

    ``group``, ``price``, ``retired`` and ``withdrawn`` have a value for each row, and the other lists for each group.

    Attributes:
        one_price: Whether each group shows one price a day.
        closed: Whether the group has been retired.
        stock: The units for the whole test, sold ones included, if they are limited.
        earlier_stock: Each earlier figure for that: the group, the last day on which it held, and the units.
    """

    by: list[str]
    one_price: bool
    features: dict[str, list[Any]]
    labels: list[Any] = field(default_factory=list)
    cost: list[float] = field(default_factory=list)
    list_price: list[float | None] = field(default_factory=list)
    control: list[float | None] = field(default_factory=list)
    control_share: list[float] = field(default_factory=list)
    floor: list[float] = field(default_factory=list)
    cap: list[float] = field(default_factory=list)
    closed: list[bool] = field(default_factory=list)
    paused: list[float | None] = field(default_factory=list)
    recalled_through: list[int | None] = field(default_factory=list)
    stock: list[float | None] = field(default_factory=list)
    earlier_stock: list[tuple[int, int, float | None]] = field(default_factory=list)
    group: list[int] = field(default_factory=list)
    price: list[float] = field(default_factory=list)
    retired: list[bool] = field(default_factory=list)
    withdrawn: list[bool] = field(default_factory=list)

    @classmethod
    def of(cls, table: CatalogTable, limits: Limits, one_price: bool) -> "Shelf":
        for name in table.by:
            if name_key(name) in _RESERVED:
                raise InputError(f"A test's own tables have a column {name!r}, so by= cannot name one; rename it.")
        shelf = cls(list(map(str, table.by)), one_price, {str(name): [] for name in table.features})
        shelf.add(table, limits)
        return shelf

    @classmethod
    def read(cls, connection: sa.Connection) -> "Shelf":
        body = events.latest(connection, "shelf")
        del body["at"], body["seq"]
        return cls(**body)

    def groups(self) -> Groups:
        group, price = np.array(self.group), np.array(self.price)
        usual = None if None in self.list_price else np.array(self.list_price)
        features: dict[Any, Any] = {
            name: [label_key(each).casefold() for each in own] for name, own in self.features.items()
        }
        return Groups.of(
            as_index(self.labels, [*self.by]), features, group, price, price - np.take(self.cost, group), usual
        )

    def keys(self) -> list[str]:
        return list(map(key_of, self.labels))

    def position(self, label: Any) -> int:
        try:
            return self.keys().index(key_of(label))
        except ValueError:
            raise self.unknown(label) from None

    def unknown(self, label: Any) -> InputError:
        if label is None or len(group_key(label)) != len(self.by):
            form = f"a value of {self.by[0]!r}" if len(self.by) == 1 else f"a tuple with one value each for {self.by}"
            return InputError(f"This test has many groups, so group= must be {form}, not {label!r}.")
        names = [each if len(self.by) == 1 else tuple(each) for each in self.labels]
        error = unknown("group", label, names, _NAMES_SHOWN)
        return type(error)(f"{error} A new one comes in by add_groups.")

    def row(self, group: int, price: Any) -> int:
        price, own = as_number(price, "price"), np.flatnonzero(np.equal(self.group, group)).tolist()
        for row in own:
            if abs(self.price[row] - price) <= TIE * price:
                return row
        listed = [self.price[row] for row in own]
        raise InputError(f"Group {self.name(group)!r} has no price {price:g}; use one of {listed}, or add_price.")

    def name(self, group: int) -> Any:
        return self.labels[group] if len(self.by) == 1 else tuple(self.labels[group])

    def add(self, table: CatalogTable, limits: Limits) -> None:
        """Append its groups. One that was retired comes back as it was, with any further prices."""
        known, usual = {key: group for group, key in enumerate(self.keys())}, table.money(LIST_PRICE)
        if self.labels and (usual is None) != (self.list_price[0] is None):
            raise InputError(f"Give a column {LIST_PRICE!r} exactly when the test's first catalog had one.")
        control, stock = table.money("control"), table.stock()
        control = GroupLimits.of(limits, table.groups).control if control is None else control
        rows = np.split(table.price[table.group.argsort(kind="stable")], np.bincount(table.group).cumsum()[:-1])
        place = np.zeros(len(rows), int)
        for index, label in enumerate(table.labels):
            place[index] = group = known.get(key := key_of(label), len(self.labels))
            if len(key.encode()) > MAX_LABEL_BYTES:
                raise InputError(f"The label {repr(label)[:40]} is over {MAX_LABEL_BYTES} bytes; shorten it.")
            if key in known:
                self._reopen(group, rows[index], table.cost[index])
                continue
            own = {"labels": _plain(label), "cost": float(table.cost[index]), "closed": False}
            own |= {
                name: _number(each, index)
                for name, each in ((LIST_PRICE, usual), ("control", control), ("stock", stock))
            }
            own |= {name: getattr(limits, name) for name in SHARE_LIMITS} | {"paused": None, "recalled_through": None}
            for name, value in own.items():
                getattr(self, name).append(value)
            for values, given in zip(self.features.values(), table.features.values(), strict=True):
                values.append(_plain(given[index]))
        new = place[table.group] >= len(known)
        self._append(place[table.group][new].tolist(), table.price[new].tolist())

    def _reopen(self, group: int, prices: Array, cost: float) -> None:
        if not self.closed[group]:
            raise InputError(f"Group {self.name(group)!r} is in the test already; to give it a price, use add_price.")
        if not np.isclose(cost, self.cost[group], rtol=TIE, atol=0):
            raise InputError(
                f"Group {self.name(group)!r} had the cost {self.cost[group]:g}, not {cost:g}; give it a new label."
            )
        self.closed[group] = False
        for row in np.flatnonzero(np.equal(self.group, group)):
            self.retired[row] = True
        for price in prices.tolist():
            self.add_price(group, price)

    def add_price(self, group: int, price: float) -> None:
        """Append a price, or bring back a retired one."""
        same = np.flatnonzero(np.equal(self.group, group) & np.isclose(self.price, price, rtol=TIE, atol=0))
        if not len(same):
            self._append([group], [price])
        elif not self.retired[same[0]]:
            raise InputError(f"Group {self.name(group)!r} has the price {price:g} already; list each price once.")
        else:
            self.retired[same[0]] = self.withdrawn[same[0]] = False

    def _append(self, groups: list[int], prices: list[float]) -> None:
        self.group += groups
        self.price += prices
        self.retired += [False] * len(prices)
        self.withdrawn += [False] * len(prices)

    @property
    def active(self) -> Mask:
        """The rows that a new visitor may be offered."""
        return ~np.array(self.retired) & ~np.take(self.closed, self.group)

    def limits(self, groups: Groups) -> GroupLimits:
        return GroupLimits(groups, *(np.array(getattr(self, name), float) for name in ("control", *SHARE_LIMITS)))

    def flat(self, plan: Plan) -> Plan:
        """``plan`` with a price for each row."""
        return replace(
            plan, prices=self.price, margin=(self.price - np.take(self.cost, self.group)).tolist(), groups=self.group
        )

    def index(self) -> pd.MultiIndex:
        """The group and the price of each row."""
        labels = as_index(self.labels, [*self.by])[self.group].to_frame(index=False)
        return pd.MultiIndex.from_frame(labels.assign(price=self.price))


def key_of(label: Any) -> str:
    return json.dumps(group_key(label))


def _plain(label: Any) -> Any:
    """As JSON holds it."""
    if isinstance(label, tuple):
        return list(map(_plain, label))
    if isinstance(label, np.generic):
        label = label.item()
    return label if isinstance(label, str | numbers.Integral | float) else label_key(label)


def _number(values: Array | None, index: int) -> float | None:
    return None if values is None or not np.isfinite(values[index]) else float(values[index])


@contextmanager
def changing(connection: sa.Connection) -> Iterator[tuple[Plan, Shelf]]:
    """Edit the plan and the shelf. They are stored with the allocation that follows, or not at all."""
    with edited(connection) as plan:
        shelf = Shelf.read(connection)
        before = json.dumps(vars(shelf))
        yield plan, shelf
    if json.dumps(vars(shelf)) != before:
        events.append(connection, "shelf", vars(shelf))
    publish(connection, plan, shelf)


def publish(connection: sa.Connection, plan: Plan, shelf: Shelf) -> None:
    """Store the shares to serve, given those that the policy wanted. A price it has not weighed gets an even one."""
    groups, wanted = shelf.groups(), events.latest(connection, "wanted").get("shares", [])
    limits, active = shelf.limits(groups), groups.laid_out(shelf.active)
    if plan.limits.loss_budget is not None and (lacking := np.isnan(limits.control) & active.any(1)).any():
        raise InputError(
            f"A loss budget needs a control, and group {groups.name(int(lacking.argmax()))!r} has none; give it one."
        )
    if plan.horizon is None and any(each is not None for each in shelf.stock):
        raise InputError("A stock needs the number of visitors to come, to all groups together; give horizon= too.")
    weighed = groups.laid_out(np.array([*wanted, *[None] * (len(shelf.price) - len(wanted))], float))
    shares = limits.apply(np.where(np.isnan(weighed), 1 / active.sum(1, keepdims=True).clip(min=1), weighed), active)
    only = np.array(shelf.paused, float)
    only = np.where(np.isnan(only) & (plan.overspent or plan.blind), limits.control, only)
    fixed = ~np.isnan(only)[:, None]
    allowed = active & (~fixed | (np.arange(active.shape[1]) == groups.position_of(only)[:, None]))
    shares = np.where(fixed, allowed, shares)
    events.append(connection, "allocation", {"shares": groups.by_row(shares).tolist()})

    seq, withdrawn = events.last_seq(connection, "allocation"), groups.laid_out(shelf.withdrawn)
    each = zip(groups.prices, shares, active, withdrawn, shelf.recalled_through, strict=True)
    allocations = [
        {
            "seq": seq,
            "prices": prices[on].tolist(),
            "shares": own[on].tolist(),
            "withdrawn": prices[gone].tolist(),
            "recalled_through": recalled,
        }
        for prices, own, on, gone, recalled in each
    ]
    stored.write(connection, shelf.keys(), allocations)
    if shelf.one_price:
        lists = [prices[on].tolist() for prices, on in zip(groups.prices, allowed, strict=True)]
        stored.drop_prices(connection, times.now(ZoneInfo(plan.timezone)).day, lists)

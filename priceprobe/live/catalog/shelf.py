"""The groups of a live test and their settings."""

import json
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core.checks import TIE, Array, Mask, Positions, as_number, unknown
from priceprobe.core.errors import InputError
from priceprobe.core.groups import LIST_PRICE, Groups
from priceprobe.core.limits import SHARE_LIMITS, GroupLimits, Limits
from priceprobe.data.catalogs import CatalogTable
from priceprobe.data.cells import read_numbers
from priceprobe.data.groups import as_index, group_key, read_groups
from priceprobe.data.labels import label_key
from priceprobe.data.table import Table, name_key
from priceprobe.live.plan import Plan
from priceprobe.live.store import events

#: The names of the columns that a test's own tables have.
_RESERVED = {
    *("id", "price", "probability", "bought", "value", "units", "asked at", "told at", "allocation", "moved"),
    *("day", "date", "as of", "set at", "visitors", "sales", "share", "group"),
}
_NAMES_SHOWN = 20
MAX_LABEL_BYTES = 1000
NEW_GROUPS = "A new one comes in by add_groups."


@dataclass
class Shelf:
    """Stored whole at every change. Groups and rows are only ever appended, so a position keeps its meaning.

    ``group``, ``price``, ``retired`` and ``withdrawn`` have a value for each row, and the other lists for each group.

    Attributes:
        one_price: Whether each group shows one price a day.
        list_price: Unless the table ``has_list_price``, it is the middle price that the group came with.
        closed: Whether the group has been retired.
        paused: The price of a group's own pause, and ``halted`` is its price during a pause of the whole test.
        stock: The units for the whole test, sold ones included, if they are limited.
        earlier_stock: Each earlier figure for that: the group, the last day on which it held, and the units.
    """

    by: list[str]
    one_price: bool
    has_list_price: bool
    #: What ``cost=`` was when the test was created.
    cost_given: Any
    features: dict[str, list[Any]]
    labels: list[Any] = field(default_factory=list)
    cost: list[float] = field(default_factory=list)
    list_price: list[float] = field(default_factory=list)
    control: list[float | None] = field(default_factory=list)
    control_share: list[float] = field(default_factory=list)
    floor: list[float] = field(default_factory=list)
    cap: list[float] = field(default_factory=list)
    closed: list[bool] = field(default_factory=list)
    paused: list[float | None] = field(default_factory=list)
    halted: list[float | None] = field(default_factory=list)
    recalled_through: list[int | None] = field(default_factory=list)
    stock: list[float | None] = field(default_factory=list)
    earlier_stock: list[tuple[int, int, float | None]] = field(default_factory=list)
    group: list[int] = field(default_factory=list)
    price: list[float] = field(default_factory=list)
    retired: list[bool] = field(default_factory=list)
    withdrawn: list[bool] = field(default_factory=list)

    @classmethod
    def of(cls, table: CatalogTable, limits: Limits, one_price: bool, cost: Any) -> "Shelf":
        for name in table.by:
            if name_key(name) in _RESERVED:
                raise InputError(f"A test's own tables have a column {name!r}, so by= cannot name one; rename it.")
        shelf = cls(
            list(map(str, table.by)),
            one_price,
            table.groups.has_list_price,
            _plain(cost) if cost is not None else None,
            {str(name): [] for name in table.features},
        )
        shelf.add(table, limits)
        return shelf

    @classmethod
    def read(cls, connection: sa.Connection) -> "Shelf":
        body = events.latest(connection, "shelf")
        del body["at"], body["seq"]
        return cls(**body)

    @property
    def is_halted(self) -> bool:
        """Whether the whole test is paused."""
        return any(each is not None for each in self.halted)

    def groups(self) -> Groups:
        group, price = np.array(self.group), np.array(self.price)
        features: dict[Any, Any] = {name: _as_first_spelled(own) for name, own in self.features.items()}
        labels, margin = as_index(self.labels, [*self.by]), price - np.take(self.cost, group)
        return replace(
            Groups.of(labels, features, group, price, margin, np.array(self.list_price)),
            has_list_price=self.has_list_price,
        )

    def _position_by_key(self) -> dict[tuple[str, ...], int]:
        return {group_key(label): group for group, label in enumerate(self.labels)}

    def positions(self, labels: list[Any]) -> list[int]:
        known, found = self._position_by_key(), []
        for label in labels:
            if (group := known.get(group_key(as_label(label, self.by)))) is None:
                error = unknown("group", label, map(self.name, range(len(known))), _NAMES_SHOWN)
                raise type(error)(f"{error} {NEW_GROUPS}")
            found.append(group)
        return found

    def chosen(self, group: Any) -> list[int]:
        """The positions of a ``group=`` argument: one label, a list of them, or ``None`` for all."""
        return list(range(len(self.labels))) if group is None else self.positions(as_labels(group))

    def position(self, label: Any) -> int:
        return self.positions([label])[0]

    def row(self, group: int, price: Any) -> int:
        price, own = as_number(price, "price"), np.flatnonzero(np.equal(self.group, group)).tolist()
        for row in own:
            if abs(self.price[row] - price) <= TIE * price:
                return row
        listed = [self.price[row] for row in own]
        raise InputError(f"Group {self.name(group)!r} has no price {price:g}; use one of {listed}, or add_price.")

    def find(self, table: Table) -> tuple[Positions, Positions]:
        """The group and the row that each of a table's lines is about."""
        (code, labels), price, held = read_groups(table, [*self.by]), read_numbers(table, "price"), self.groups()
        group = np.array(self.positions(labels))[code]
        same = np.isclose(held.prices[group], price[:, None], rtol=TIE, atol=0)
        if not same.any(1).all():
            line = same.any(1).argmin()
            self.row(group[line], price[line])
        return group, held.laid_out(np.arange(len(self.price)))[group, same.argmax(1)]

    def place(self, row: int) -> str:
        return f"group {self.name(self.group[row])!r} at price {self.price[row]:g}"

    def name(self, group: int) -> Any:
        return self.labels[group] if len(self.by) == 1 else tuple(self.labels[group])

    def add(self, table: CatalogTable, limits: Limits) -> None:
        """Append its groups. One that was retired comes back, with the prices that it has there."""
        known = self._position_by_key()
        if table.groups.has_list_price != self.has_list_price:
            raise InputError(f"Give a column {LIST_PRICE!r} exactly when the test's first catalog had one.")
        control = table.money("control")
        control = GroupLimits.of(limits, table.groups).control if control is None else control
        amounts = {"cost": table.cost, LIST_PRICE: table.groups.list_price, "control": control, "stock": table.stock()}
        place, halted = np.zeros(len(table.labels), int), self.is_halted
        for index, label in enumerate(table.labels):
            place[index] = group = known.get(key := group_key(label), len(self.labels))
            if len(json.dumps(key)) > MAX_LABEL_BYTES:
                raise InputError(f"The label {repr(label)[:40]} is over {MAX_LABEL_BYTES} bytes; shorten it.")
            own: dict[str, Any] = {name: _number(each, index) for name, each in amounts.items()}
            features = [_plain(each[index]) for each in table.features.values()]
            if key in known:
                self._reopen(group, table.price[table.group == index], own, features)
                continue
            own |= {name: getattr(limits, name) for name in SHARE_LIMITS} | {"labels": _plain(label), "closed": False}
            for name, value in (own | dict.fromkeys(["paused", "halted", "recalled_through"])).items():
                getattr(self, name).append(value)
            for values, value in zip(self.features.values(), features, strict=True):
                values.append(value)
        new = place[table.group] >= len(known)
        self._append(place[table.group][new].tolist(), table.price[new].tolist())
        if halted:
            usual = self.usual_prices(np.zeros(len(self.price)))
            for group in place.tolist():
                self.halted[group] = float(usual[group])

    def _reopen(self, group: int, prices: Array, given: dict[str, Any], features: list[Any]) -> None:
        if not self.closed[group]:
            raise InputError(f"Group {self.name(group)!r} is in the test already; to give it a price, use add_price.")
        pairs = [
            (name, getattr(self, name)[group], each)
            for name, each in given.items()
            if each is not None and (name != LIST_PRICE or self.has_list_price)
        ]
        pairs += [(name, own[group], each) for (name, own), each in zip(self.features.items(), features, strict=True)]
        for name, old, new in pairs:
            if _folded(old) != _folded(new):
                mend = "leave that out and set it afterwards" if name in ("stock", "control") else "give it a new label"
                raise InputError(f"Group {self.name(group)!r} had the {name} {old!r}, not {new!r}; {mend}.")
        self.closed[group], self.paused[group], self.recalled_through[group] = False, None, None
        for row in np.flatnonzero(np.equal(self.group, group)):
            self.retired[row] = True
        for price in prices.tolist():
            self.add_price(group, price)

    def usual_prices(self, shares: Array) -> Array:
        """``(groups,)`` the control, or else the list price, or else the price with the largest of these shares."""
        groups = self.groups()
        active, rows = groups.laid_out(self.active), np.arange(len(groups))
        place = np.where(active, groups.laid_out(shares), -1).argmax(1)
        for usual in (self.list_price, self.control):
            own = groups.position_of(np.array(usual, float))
            place = np.where((own >= 0) & active[rows, own], own, place)
        return groups.prices[rows, place]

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


def as_label(label: Any, by: Sequence[str]) -> Any:
    """The same, if it has a value for each of the ``by`` columns."""
    if label is None or (len(label) if isinstance(label, tuple | list) else 1) != len(by):
        form = f"a value of {by[0]!r}" if len(by) == 1 else f"one value each for {list(by)}"
        raise InputError(f"This test has many groups, so group= must be {form}, not {label!r}.")
    return label


def as_labels(group: Any) -> list[Any]:
    """One group's label, or a list or an index of them."""
    return list(group) if isinstance(group, list | pd.Index | pd.Series | np.ndarray) else [group]


def key_of(label: Any) -> str:
    """What a group is looked up by in the database."""
    return json.dumps(group_key(label))


def _folded(label: Any) -> str:
    return label_key(label).casefold()


def _as_first_spelled(labels: list[Any]) -> list[str]:
    first: dict[str, str] = {}
    return [first.setdefault(text.casefold(), text) for text in map(label_key, labels)]


def _plain(label: Any) -> Any:
    """As JSON holds it."""
    if isinstance(label, tuple):
        return list(map(_plain, label))
    if isinstance(label, np.generic):
        label = label.item()
    return label if isinstance(label, str | numbers.Integral | float) else label_key(label)


def _number(values: Array | None, index: int) -> float | None:
    return None if values is None or not np.isfinite(values[index]) else float(values[index])

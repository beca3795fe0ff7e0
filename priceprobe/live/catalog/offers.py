"""A visit is that of one visitor to one group, and where prices are set by the day, on one day.

Its stored id starts with the group's position, so a visitor's offers in different groups are drawn independently.
"""

from collections import defaultdict
from typing import Any

import pandas as pd
import sqlalchemy as sa

from priceprobe.core.errors import InputError, UnknownName, UnknownVisitor
from priceprobe.live import serving
from priceprobe.live.catalog.shelf import NEW_GROUPS, key_of
from priceprobe.live.serving import Offer
from priceprobe.live.store import groups, visitors
from priceprobe.live.store.events import Event
from priceprobe.live.times import Moment


def allocations_of(connection: sa.Connection, labels: list[Any]) -> list[Event]:
    keys = list(map(key_of, labels))
    found = groups.find(connection, list(set(keys)))
    for label, key in zip(labels, keys, strict=True):
        # A shop may well ask for products outside the test, so this must not cost a search for the nearest.
        if key not in found:
            raise UnknownName(f"Unknown group {repr(label)[:80]}; allocation() lists them. {NEW_GROUPS}")
    return [found[key] for key in keys]


def _name(allocation: Event, id: str) -> str:
    return f"{allocation['position']}:{id}"


def _on_day(day: int, name: str) -> str:
    return f"{day}:{name}"


def stored_id(connection: sa.Connection, one_price: bool, id: str, label: Any, moment: Moment) -> str:
    name = _name(allocations_of(connection, [label])[0], id)
    return _on_day(moment.day, name) if one_price else name


def ask(
    connection: sa.Connection, seed: int, one_price: bool, ids: list[str], labels: list[Any], moments: list[Moment]
) -> list[Offer]:
    allocations = allocations_of(connection, labels)
    names = list(map(_name, allocations, ids))
    columns = [
        {"position": each["position"], "control": each["control"], "visitor": name if one_price else None}
        for each, name in zip(allocations, names, strict=True)
    ]
    if one_price:
        names = [_on_day(moment.day, name) for moment, name in zip(moments, names, strict=True)]
        allocations = for_the_day(connection, seed, allocations, [each.day for each in moments])
    closed = {name: label for name, label, each in zip(names, labels, allocations, strict=True) if not each["prices"]}
    known = visitors.offers_of(connection, list(closed))
    for name, each in zip(names, allocations, strict=True):
        if name in closed and (name not in known or serving.due(known[name], each) is None):
            raise InputError(
                f"Group {closed[name]!r} was retired, and has no offer to make; bring it back with add_groups."
            )
    return serving.ask(connection, seed, names, moments, allocations, columns)


def for_the_day(connection: sa.Connection, seed: int, allocations: list[Event], days: list[int]) -> list[Event]:
    """Each allocation with only its day's price. That is drawn when it is first wanted, and kept.

    A pause or a spent budget overrules it for as long as they last, and so does its being retired.
    """
    wanted: dict[int, dict[int, Event]] = defaultdict(dict)
    for each, day in zip(allocations, days, strict=True):
        if each["prices"] and not each["fixed"]:
            wanted[day][each["position"]] = each
    drawn: dict[int, dict[int, Any]] = defaultdict(dict)
    for day, own in sorted(wanted.items()):
        drawn[day] = groups.prices_of(connection, day, list(own))
        if missing := [position for position in own if position not in drawn[day]]:
            offers = ((position, serving.draw(seed, f"{day}:{position}", 0, own[position])) for position in missing)
            groups.add_prices(
                connection, [{"position": position, "day": day, **offer._asdict()} for position, offer in offers]
            )
            drawn[day] |= groups.prices_of(connection, day, missing)
    return [
        _only(each, drawn[day].get(each["position"]), seed, day) for each, day in zip(allocations, days, strict=True)
    ]


def _only(allocation: Event, drawn: Any, seed: int, day: int) -> Event:
    prices = allocation["prices"]
    if not prices:
        return allocation
    if allocation["fixed"] or drawn.price not in prices:
        # An even draw does not change with the refits.
        shares = allocation["shares"] if allocation["fixed"] else [1 / len(prices)] * len(prices)
        drawn = serving.draw(seed, f"{day}:{allocation['position']}", 1, allocation | {"shares": shares})
    return allocation | {"prices": [drawn.price], "shares": [drawn.probability]}


def visits_of(
    connection: sa.Connection, one_price: bool, ids: list[str], labels: list[Any], moments: list[Moment]
) -> list[str]:
    """The stored id of the visit that each report is about: with one price a day, the latest up to its day."""
    names = list(map(_name, allocations_of(connection, labels), ids))
    known: Any = visitors.days_of(connection, names) if one_price else visitors.offers_of(connection, names)
    for position, (name, id, label) in enumerate(zip(names, ids, labels, strict=True)):
        if name not in known:
            raise UnknownVisitor(
                f"Unknown id {id!r} in group {label!r}; only a visitor who got an offer there from ask can be told.",
                position,
            )
    if not one_price:
        return names
    days = (
        max((day for day in known[name] if day <= moment.day), default=min(known[name]))
        for name, moment in zip(names, moments, strict=True)
    )
    return list(map(_on_day, days, names))


def as_given(ids: pd.Series, one_price: bool) -> pd.Series:
    """Stored ids as the user gave them."""
    return ids.map(lambda name: name.split(":", 1 + one_price)[-1]).astype(ids.dtype)

"""What `ask` needs of one group of a catalog, in time that does not depend on the number of groups."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa

from priceprobe.live.store.events import Event
from priceprobe.live.store.schema import day_prices, groups
from priceprobe.live.store.visitors import Row, add_unless_there, in_parts

_FIND = sa.select(groups).where(groups.c.key.in_(sa.bindparam("keys", expanding=True)))
_OF_DAY = sa.select(day_prices).where(day_prices.c.day == sa.bindparam("day"))
_SOME_OF_DAY = _OF_DAY.where(day_prices.c.position.in_(sa.bindparam("positions", expanding=True)))


def find(connection: sa.Connection, keys: list[str]) -> dict[str, Event]:
    """The allocation of each known group, with its ``position``."""
    rows = (row for part in in_parts(keys) for row in connection.execute(_FIND, {"keys": part}))
    return {row.key: json.loads(row.allocation) | {"position": row.position} for row in rows}


def write(connection: sa.Connection, allocations: Iterable[Event], key_at: Callable[[int], str]) -> None:
    """Every group's allocation, in order of position. Only a new group's key is asked for."""
    known = connection.scalar(sa.select(sa.func.count()).select_from(groups)) or 0
    bodies = list(map(json.dumps, allocations))
    if known:
        update = groups.update().where(groups.c.position == sa.bindparam("row"))
        connection.execute(update, [{"row": row, "allocation": body} for row, body in enumerate(bodies[:known])])
    if new := [{"position": row, "key": key_at(row), "allocation": bodies[row]} for row in range(known, len(bodies))]:
        connection.execute(groups.insert(), new)


def prices_of(connection: sa.Connection, day: int, positions: list[int] | None = None) -> dict[int, Any]:
    """The ``price`` that was drawn for a day, with its ``probability``, for some groups or for all that have one."""
    if positions is None:
        return {row.position: row for row in connection.execute(_OF_DAY, {"day": day})}
    parts = ({"day": day, "positions": part} for part in in_parts(positions))
    return {row.position: row for part in parts for row in connection.execute(_SOME_OF_DAY, part)}


def add_prices(connection: sa.Connection, rows: list[Row]) -> None:
    """Where another server has just drawn a group's price, that one stays."""
    add_unless_there(connection, day_prices, rows, "position")

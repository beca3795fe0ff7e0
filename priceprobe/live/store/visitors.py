"""Reading and adding visitors' offers and outcomes."""

import functools
import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from priceprobe.live.store.schema import day_prices, moves, reports, visits

Row = dict[str, Any]

#: SQLite builds may take as few as 999 parameters in a query.
_IDS_PER_QUERY = 900
_OFFER = ("price", "probability", "at", "day", "allocation")
_FIND = (
    sa.select(visits.c.id, visits.c.seq, moves.c.move, *visits.c[_OFFER], *moves.c[_OFFER])
    .outerjoin(moves)
    .where(visits.c.id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(moves.c.move)
)
_ADD_UNLESS_THERE = {
    table: sqlite.insert(table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)
    for table in (visits, moves, day_prices)
}
#: Format 1 did not log it.
_ALLOCATION = sa.func.coalesce(visits.c.allocation, 0).label("allocation")
_ADD_REPORT = reports.insert()
_HELD = sa.and_(moves.c.visit == reports.c.visit, moves.c.move == reports.c.move)
_REPORTS = sa.select(
    *reports.c["seq", "visit", "value", "worth", "units", "at", "day", "move", "stored_at"],
    sa.func.coalesce(reports.c.counts_from, reports.c.at).label("counts_from"),
    _ALLOCATION,
    *visits.c["price", "probability", "position", "control"],
    *(visits.c[name].label(f"visit_{name}") for name in ("day", "at", "stored_at")),
    moves.c.price.label("paid"),
).select_from(reports.join(visits).outerjoin(moves, _HELD))


class StoredOffer(NamedTuple):
    visit: int
    move: int
    price: float
    probability: float
    at: float
    day: int
    allocation: int | None


def in_parts(values: list[Any]) -> list[list[Any]]:
    """Few enough for one query each."""
    return [values[start : start + _IDS_PER_QUERY] for start in range(0, len(values), _IDS_PER_QUERY)]


def days_of(connection: sa.Connection, names: list[str]) -> dict[str, list[int]]:
    """The days on which each known ``visitor`` came."""
    found: dict[str, list[int]] = {}
    for part in in_parts(names):
        for name, day in connection.execute(
            sa.select(visits.c.visitor, visits.c.day).where(visits.c.visitor.in_(part))
        ):
            found.setdefault(name, []).append(day)
    return found


def offers_of(connection: sa.Connection, ids: list[str]) -> dict[str, list[StoredOffer]]:
    """The offers of each known visitor, first to last."""
    found: dict[str, list[StoredOffer]] = {}
    for part in in_parts(ids):
        for row in connection.execute(_FIND, {"ids": part}).all():
            id, visit, move = row[0], row[1], row[2]
            if not move or move == 1:
                found[id] = [StoredOffer(visit, 0, *row[3 : 3 + len(_OFFER)])]
            if move:
                found[id].append(StoredOffer(visit, move, *row[3 + len(_OFFER) :]))
    return found


def add_offers(connection: sa.Connection, first: list[Row], later: list[Row]) -> bool:
    """Whether all were added. Where another server has just stored the same visitor's offer, that one stays."""
    added = add_unless_there(connection, visits, first, "id") + add_unless_there(connection, moves, later, "visit")
    return added == len(first) + len(later)


def add_unless_there(connection: sa.Connection, table: sa.Table, rows: list[Row], key: str) -> int:
    """In the order of the ``key`` everywhere, so that overlapping calls cannot deadlock. Gives the number added."""
    if not rows:
        return 0
    rows = sorted(rows, key=itemgetter(key))
    if connection.dialect.name == "sqlite":
        return connection.execute(_ADD_UNLESS_THERE[table], rows).rowcount
    return connection.execute(
        _from_json(table, tuple(rows[0])), {"rows": json.dumps(rows, ensure_ascii=False)}
    ).rowcount


@functools.cache
def _from_json(table: sa.Table, names: tuple[str, ...]) -> sa.Insert:
    """PostgreSQL would parse and plan a statement for each row. This is one for them all, which keeps their order."""
    given = sa.func.json_to_recordset(sa.cast(sa.bindparam("rows", type_=sa.Text), postgresql.JSON))
    rows = given.table_valued(*(sa.column(name, table.c[name].type) for name in names)).render_derived(with_types=True)
    statement = postgresql.insert(table).from_select(names, sa.select(rows)).on_conflict_do_nothing()
    return statement.execution_options(preserve_rowcount=True)


def add_reports(connection: sa.Connection, rows: list[Row]) -> None:
    if rows:
        connection.execute(_ADD_REPORT, rows)


def asked_on(connection: sa.Connection, day: int) -> int:
    return connection.execute(sa.select(sa.func.count()).where(visits.c.day == day)).scalar_one()


def asked_by_group(connection: sa.Connection, day: int) -> dict[int, int]:
    query = sa.select(visits.c.position, sa.func.count()).where(visits.c.day == day).group_by(visits.c.position)
    return {row[0]: row[1] for row in connection.execute(query)}


def _frame(connection: sa.Connection, query: sa.Select, floats: Sequence[str] = ()) -> pd.DataFrame:
    """The columns named in ``floats`` hold numbers even if they are all null."""
    result = connection.execute(query)
    # pandas asks each row for attributes, which SQLAlchemy's rows are slow to refuse.
    found = pd.DataFrame.from_records(list(map(tuple, result.fetchall())), columns=list(result.keys()))
    for name in floats:
        found[name] = found[name].to_numpy(float)
    return found


def reports_around(connection: sa.Connection, after: int, through: int) -> pd.DataFrame:
    """The reports between two ``seq``, and their visitors' earlier ones, in the order of the calls.

    Each has its visitor's first offer, and the price ``paid`` if it came under a later one.
    """
    told = sa.select(reports.c.visit).where(reports.c.seq.between(after + 1, through)).correlate(None)
    # The sum keeps a planner from walking the whole log by ``seq``, in place of the index on visits.
    wanted = [reports.c.visit.in_(told), reports.c.seq + 0 <= through] if after else [reports.c.seq <= through]
    found = _frame(connection, _REPORTS.where(*wanted), floats=("worth", "units", "stored_at", "visit_stored_at"))
    return found if found["seq"].is_monotonic_increasing else found.sort_values("seq", ignore_index=True)


def visits_between(connection: sa.Connection, after: int, through: int) -> pd.DataFrame:
    query = sa.select(
        visits.c.seq.label("visit"),
        visits.c.day.label("visit_day"),
        _ALLOCATION,
        *visits.c["price", "probability", "at", "position", "control"],
    )
    return _frame(connection, query.where(visits.c.seq.between(after + 1, through)))


def first_offers(connection: sa.Connection) -> pd.DataFrame:
    query = sa.select(
        visits.c.id, visits.c.position, visits.c.seq.label("visit"), sa.literal(0).label("move"), *visits.c[_OFFER]
    )
    return _frame(connection, query)


def first_auctions(connection: sa.Connection, count: int) -> pd.DataFrame:
    """The ``price`` and the last told ``value`` of about this many of the earliest visits."""
    query = sa.select(visits.c.seq, visits.c.price, reports.c.value).outerjoin(reports).where(visits.c.seq <= count)
    return _frame(connection, query.order_by(reports.c.seq)).drop_duplicates("seq", keep="last").astype(float).fillna(0)


def later_offers(connection: sa.Connection) -> pd.DataFrame:
    return _frame(connection, sa.select(visits.c.id, visits.c.position, *moves.c["visit", "move", *_OFFER]).join(moves))

"""Reading and storing the tally, and the count of arrivals at which it is next brought up to date."""

from typing import NamedTuple

import sqlalchemy as sa

from priceprobe.live.store.schema import reports, tally, upkeep, visits

#: Milliseconds to wait for the writes under way. New ones queue behind that wait, so it is short.
_LOCK_TIMEOUT = "200"
#: PostgreSQL's code for that wait running out.
_LOCK_NOT_AVAILABLE = "55P03"
_LAST = [sa.select(sa.func.coalesce(sa.func.max(each.c.seq), 0)).scalar_subquery() for each in (visits, reports)]
_ARRIVALS = _LAST[0] + _LAST[1]
_IS_DUE = sa.select(upkeep.c.due <= _ARRIVALS)


class Mark(NamedTuple):
    """A place in the log: the ``seq`` of a visit and that of a report."""

    visit: int = 0
    report: int = 0


def latest(connection: sa.Connection) -> Mark:
    return Mark(*connection.execute(sa.select(*_LAST)).one())


def arrivals(connection: sa.Connection) -> int:
    """About how many visits and reports there are, in constant time."""
    return sum(latest(connection))


def settled(connection: sa.Connection) -> Mark | None:
    """A mark before which no row can still appear, or ``None`` if a long write is under way.

    PostgreSQL numbers a row before its transaction commits, so there this waits for the writers.
    """
    if connection.dialect.name == "sqlite":
        return latest(connection)
    with connection.begin_nested() as briefly:
        try:
            connection.execute(sa.select(sa.func.set_config("lock_timeout", _LOCK_TIMEOUT, True)))
            connection.exec_driver_sql(f"LOCK TABLE {reports.name}, {visits.name} IN SHARE MODE")
            return latest(connection)
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
            return None
        finally:
            briefly.rollback()


def read(connection: sa.Connection) -> bytes | None:
    return connection.scalar(sa.select(tally.c.body))


def write(connection: sa.Connection, body: bytes) -> None:
    """Any tally is true of its own mark, so it does no harm if an older one is written last."""
    if not connection.execute(tally.update().values(body=body)).rowcount:
        connection.execute(tally.insert().values(body=body))


def is_due(connection: sa.Connection) -> bool:
    return bool(connection.scalar(_IS_DUE))


def claim(connection: sa.Connection, wait: int) -> bool:
    """Take on the upkeep that is due, unless another server has. Should it fail, it is due again after ``wait``."""
    due = upkeep.update().where(upkeep.c.due <= _ARRIVALS)
    return bool(connection.execute(due.values(due=_ARRIVALS + wait)).rowcount)


def schedule(connection: sa.Connection, arrivals: int) -> None:
    connection.execute(upkeep.update().values(due=arrivals))

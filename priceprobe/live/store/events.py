"""Reading and adding events: everything in the log but visitors and their outcomes."""

import json
import time
from typing import Any

import sqlalchemy as sa

from priceprobe.live.store.schema import events, head

Event = dict[str, Any]

_OF_KIND = sa.select(events.c.seq, events.c.at, events.c.body).where(events.c.kind == sa.bindparam("kind"))
_LATEST = _OF_KIND.order_by(events.c.seq.desc()).limit(1)


def lock(connection: sa.Connection) -> None:
    """Wait until no other transaction is adding events, and keep them out until this one ends."""
    connection.execute(head.update().values(format=head.c.format))


def append(connection: sa.Connection, kind: str, body: Event) -> None:
    row = {"kind": kind, "at": time.time(), "body": json.dumps(body, allow_nan=False), "day": body.get("day")}
    connection.execute(events.insert(), row)


def _event(row: Any) -> Event:
    return json.loads(row.body) | {"seq": row.seq, "at": row.at}


def latest(connection: sa.Connection, kind: str) -> Event:
    """The last event of a kind, with its ``seq`` and ``at``, or an empty dict."""
    row = connection.execute(_LATEST, {"kind": kind}).first()
    return _event(row) if row else {}


def every(connection: sa.Connection, kind: str) -> list[Event]:
    """All events of a kind in order, each with its ``seq`` and ``at``."""
    return [_event(row) for row in connection.execute(_OF_KIND.order_by(events.c.seq), {"kind": kind})]


def times_of(connection: sa.Connection, kind: str) -> list[tuple[int, float]]:
    """The ``seq`` and ``at`` of all events of a kind, in order."""
    query = sa.select(events.c.seq, events.c.at).where(events.c.kind == kind).order_by(events.c.seq)
    return [(seq, at) for seq, at in connection.execute(query)]


def numbered(connection: sa.Connection, seqs: set[int]) -> list[Event]:
    return [
        _event(row)
        for row in connection.execute(sa.select(events).where(events.c.seq.in_(seqs)).order_by(events.c.seq))
    ]


def created(connection: sa.Connection) -> float:
    """When the test was."""
    return connection.execute(sa.select(events.c.at).order_by(events.c.seq).limit(1)).scalar_one()


def last_seq(connection: sa.Connection, *kinds: str) -> int:
    """The number of the last event of any of these kinds, or 0."""
    last = (connection.scalar(sa.select(sa.func.max(events.c.seq)).where(events.c.kind == kind)) for kind in kinds)
    return max(each or 0 for each in last)


def records_of(connection: sa.Connection, day: int) -> list[Event]:
    query = sa.select(events).where(events.c.day == day).order_by(events.c.seq)
    return [_event(row) for row in connection.execute(query)]


def record_before(connection: sa.Connection, day: int) -> Event:
    """The last record of the nearest earlier day, or an empty dict."""
    query = sa.select(events).where(events.c.day < day).order_by(events.c.day.desc(), events.c.seq.desc()).limit(1)
    row = connection.execute(query).first()
    return _event(row) if row else {}


def last_record(connection: sa.Connection) -> int:
    return last_seq(connection, "record", "marked")


def unfitted_record(connection: sa.Connection) -> bool:
    """Whether a day was recorded, excluded or restored, or the stock set, since the latest refit read the log."""
    return bool(last_record(connection) > latest(connection, "refit")["record"])


def last_claim(connection: sa.Connection) -> float:
    """When a server last took on a background refit."""
    return connection.execute(sa.select(head.c.refit_started)).scalar_one()


def claim_refit(connection: sa.Connection, seen: float, now: float) -> bool:
    """Take on the next background refit, unless another server has since `last_claim` gave ``seen``."""
    return bool(
        connection.execute(head.update().where(head.c.refit_started == seen).values(refit_started=now)).rowcount
    )

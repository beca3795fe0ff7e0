"""From format 1 to the current format, in the caller's transaction. No row and no given value is lost.

Format 1 took any time up to ten years ahead. Such a time stays on show, but the row now counts as if it had come with
no time, at its place among the calls.
"""

import json
import time
from collections import defaultdict
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from priceprobe.live import served, times
from priceprobe.live.store import schema
from priceprobe.live.store.events import Event, every
from priceprobe.live.store.schema import FORMAT, events, head, reports, visits


def upgrade(connection: sa.Connection) -> None:
    """Does nothing if another process got there first."""
    if connection.scalar(sa.select(head.c.format)) == FORMAT:
        return
    added = (
        visits.c["allocation", "stored_at", "position", "visitor", "control"],
        reports.c["move", "counts_from", "stored_at", "worth", "units"],
    )
    for column in (events.c.day, *added[0], *added[1]):
        definition = sa.schema.CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {definition}")
    indexes = schema.events_by_day, schema.reports_by_visit, schema.visits_by_visitor
    for part in (*indexes, schema.moves, schema.tally, schema.upkeep, schema.groups, schema.day_prices):
        part.create(connection)
    first_plan = every(connection, "plan")[0]
    zone, now = ZoneInfo(first_plan["timezone"]), time.time()
    _redate_visits(connection, now + times.AHEAD, times.day_of(first_plan["at"], zone))
    _redate_reports(connection, now, zone)
    _complete_records(connection, zone)
    connection.execute(head.update().values(format=FORMAT))


def _redate_visits(connection: sa.Connection, latest: float, created: int) -> None:
    """A visit with an impossible time goes to the day of the last sound one before it, or else of the first after."""
    sound = visits.c.at.between(times.EARLIEST, latest)
    days = sa.select(visits.c.day).where(sound).limit(1)
    first_day = connection.scalar(days.order_by(visits.c.seq))
    # A log that is wholly from before 2000 is a replay of old data, and its days are right.
    wrong = ~sound if first_day else visits.c.at > latest
    day, previous, rows = first_day or created, None, []
    for seq in connection.scalars(sa.select(visits.c.seq).where(wrong).order_by(visits.c.seq)).all():
        between = visits.c.seq.between(previous or 0, seq)
        day, previous = connection.scalar(days.where(between).order_by(visits.c.seq.desc())) or day, seq
        rows.append({"row": seq, "day": day})
    _update(connection, visits, rows)


def _redate_reports(connection: sa.Connection, latest: float, zone: ZoneInfo) -> None:
    """A report with an impossible time overrules the visitor's earlier calls, and yields to later ones."""
    wrong = (reports.c.at > latest) | ((reports.c.at < times.EARLIEST) & (visits.c.day >= times.EARLIEST_DAY))
    affected = sa.select(reports.c.visit).join(visits).where(wrong).correlate(None)
    query = sa.select(reports.c.seq, reports.c.visit, reports.c.at, visits.c.day, wrong).join(visits)
    newest: dict[int, float] = {}
    rows = []
    for seq, visit, at, day, is_wrong in connection.execute(
        query.where(reports.c.visit.in_(affected)).order_by(reports.c.seq)
    ).all():
        if is_wrong:
            at = newest.get(visit, times.midnight(day, zone))
            rows.append({"row": seq, "counts_from": at, "day": times.day_of(at, zone)})
        newest[visit] = max(at, newest.get(visit, at))
    _update(connection, reports, rows)


def _complete_records(connection: sa.Connection, zone: ZoneInfo) -> None:
    """Give each record its day and the allocation that served it, and disarm an ``as_of`` that lay in the future."""
    allocations, by_day = every(connection, "allocation"), defaultdict(list)
    for record in every(connection, "record"):
        by_day[record["day"]].append(record)
    before: Event = {}
    rows = []
    for day, records in sorted(by_day.items()):
        known_then = [each for each in allocations if each["seq"] < records[0]["seq"]]
        for index, record in enumerate(records):
            if record["as_of"] > record["at"]:
                earlier = [each["as_of"] for each in records[:index]]
                record["given_as_of"] = record["as_of"]
                record["as_of"] = max(earlier, default=min(times.midnight(day, zone), record["at"]))
                record["age"] = max(times.day_of(record["at"], zone) - day, 0)
            known_now = [each for each in allocations if each["seq"] < record["seq"]]
            record |= served.inferred(record, known_now, len(known_then), before, zone)
            body = {name: value for name, value in record.items() if name not in ("seq", "at")}
            rows.append({"row": record["seq"], "day": day, "body": json.dumps(body)})
        before = records[-1]
    _update(connection, events, rows)


def _update(connection: sa.Connection, table: sa.Table, rows: list[Event]) -> None:
    if rows:
        connection.execute(table.update().where(table.c.seq == sa.bindparam("row")), rows)

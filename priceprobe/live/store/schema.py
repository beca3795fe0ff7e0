"""The tables. A change here needs its step in `migration`."""

import sqlalchemy as sa

FORMAT = 2

tables = sa.MetaData()


def _serial() -> sa.Column[int]:
    return sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True)


def _offer() -> list[sa.Column]:
    return [
        sa.Column("price", sa.Double, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
        # The ``seq`` of the allocation that served it, and the time of the call. Format 1 logged neither.
        sa.Column("allocation", sa.BigInteger),
        sa.Column("stored_at", sa.Double),
    ]


#: One row, which writers lock. A migration must not alter this table, or it would deadlock with those who wait.
head = sa.Table(
    "priceprobe_head",
    tables,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("refit_started", sa.Double, nullable=False),
)
#: Plans, priors, allocations, refits and daily records, each as JSON.
events = sa.Table(
    "priceprobe_events",
    tables,
    _serial(),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    # The day that a record counts.
    sa.Column("day", sa.Integer),
    sa.Index("priceprobe_events_kind", "kind", "seq"),
)
events_by_day = sa.Index("priceprobe_events_day", events.c.day)
#: Each visitor's first offer.
visits = sa.Table(
    "priceprobe_visits",
    tables,
    _serial(),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    *_offer(),
    # In a catalog, that of the group; and with one price a day, what the ids of one visitor's days there share.
    sa.Column("position", sa.Integer),
    sa.Column("visitor", sa.Text),
    # In a catalog, the group's control, if that had a share.
    sa.Column("control", sa.Double),
)
_BY_DAY = visits.c.visitor.is_not(None)
visits_by_visitor = sa.Index(
    "priceprobe_visits_visitor", visits.c.visitor, sqlite_where=_BY_DAY, postgresql_where=_BY_DAY
)
#: A catalog's groups, each with its label's ``key`` and its part of the latest allocation as JSON.
groups = sa.Table(
    "priceprobe_groups",
    tables,
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", sa.Text, nullable=False, unique=True),
    sa.Column("allocation", sa.Text, nullable=False),
)
#: With one price a day, those that have been drawn.
day_prices = sa.Table(
    "priceprobe_day_prices",
    tables,
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("price", sa.Double, nullable=False),
    sa.Column("probability", sa.Double, nullable=False),
)
#: Later offers, numbered from 1, made when a pause or a retirement applied to everyone.
moves = sa.Table(
    "priceprobe_moves",
    tables,
    sa.Column("visit", sa.BigInteger, sa.ForeignKey(visits.c.seq), primary_key=True),
    sa.Column("move", sa.Integer, primary_key=True),
    *_offer(),
)
#: What `tell` was told. ``value`` is 1 for a sale and 0 for none, or a second-price auction's revenue.
reports = sa.Table(
    "priceprobe_reports",
    tables,
    _serial(),
    sa.Column("visit", sa.BigInteger, sa.ForeignKey(visits.c.seq), nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("day", sa.Integer, nullable=False),
    # The offer that the visitor held then; 0 is the first.
    sa.Column("move", sa.Integer, nullable=False, server_default="0"),
    # The time that it counts from, where ``at`` cannot be true.
    sa.Column("counts_from", sa.Double),
    sa.Column("stored_at", sa.Double),
    # What the sale brought, or the units that it took, if either was told.
    sa.Column("worth", sa.Double),
    sa.Column("units", sa.Double),
)
reports_by_visit = sa.Index("priceprobe_reports_visit", reports.c.visit)
#: At most one row: the sums of the visits and reports up to some point, as NumPy arrays. It can be deleted.
tally = sa.Table("priceprobe_tally", tables, sa.Column("body", sa.LargeBinary, nullable=False))
#: One row: the number of visits and reports at which the tally and the loss budget are next looked at.
upkeep = sa.Table("priceprobe_upkeep", tables, sa.Column("due", sa.BigInteger, nullable=False))
sa.event.listen(upkeep, "after_create", lambda table, connection, **_: connection.execute(table.insert(), {"due": 0}))

"""The database: an append-only log, in SQLite or PostgreSQL.

``visits`` and ``reports`` hold the per-visitor events and ``events`` all the others. ``head`` holds the format
version and is the row that writers lock.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

FORMAT = 1
_LOCK_KEY = 0x70726963

_schema = sa.MetaData()


def _serial() -> sa.Column[int]:
    return sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True)


head = sa.Table(
    "priceprobe_head",
    _schema,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("refit_started", sa.Double, nullable=False),
)
events = sa.Table(
    "priceprobe_events",
    _schema,
    _serial(),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("priceprobe_events_kind", "kind", "seq"),
)
visits = sa.Table(
    "priceprobe_visits",
    _schema,
    _serial(),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("price", sa.Double, nullable=False),
    sa.Column("probability", sa.Double, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("day", sa.Integer, nullable=False),
)
reports = sa.Table(
    "priceprobe_reports",
    _schema,
    _serial(),
    sa.Column("visit", sa.BigInteger, sa.ForeignKey(visits.c.seq), nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("day", sa.Integer, nullable=False),
)
_LATEST = sa.select(events.c.at, events.c.body).where(events.c.kind == sa.bindparam("kind"))
_LATEST = _LATEST.order_by(events.c.seq.desc()).limit(1)


class StorageError(OSError, ValueError):
    """The database is full, locked or out of reach. The call that raised this wrote nothing."""


class Store:
    """Connections to one experiment's database. ``timeout`` is how many seconds to wait for a lock."""

    def __init__(self, where: str | os.PathLike[str], timeout: float = 30.0) -> None:
        text = os.fspath(where)
        self.path: Path | None = None
        if "://" not in text:
            self.path = Path(text).resolve()
            self.where = self.name = str(self.path)
            self.engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1)
        else:
            url = sa.make_url(text)
            if url.get_backend_name() not in ("postgresql", "postgres"):
                raise ValueError(f"{url.drivername}:// is not supported; give a file's path or a postgresql:// URL.")
            self.where, self.name = text, url.set(query={}).render_as_string(hide_password=True)
            options = f"{url.query.get('options', '')} -c lock_timeout={round(1000 * timeout)}"
            url = url.set(drivername="postgresql+psycopg").update_query_dict({"options": options})
            try:
                self.engine = sa.create_engine(url, pool_pre_ping=True)
            except ImportError:
                raise ValueError("PostgreSQL needs a driver; install priceprobe with its 'postgres' extra.") from None
        self.timeout, self._process = timeout, os.getpid()
        insert = sqlite.insert if self.path else postgresql.insert
        self.add_visit = insert(visits).on_conflict_do_nothing(index_elements=["id"])

    def _connect(self) -> sqlite3.Connection:
        assert self.path is not None
        connection = sqlite3.connect(f"{self.path.as_uri()}?mode=rw", self.timeout, check_same_thread=False, uri=True)
        # An acknowledged call then survives a power cut as well as a killed process.
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    @contextmanager
    def transaction(self, exclusive: bool = False) -> Iterator[sa.Connection]:
        """All or nothing. ``exclusive`` transactions run one at a time."""
        if os.getpid() != self._process:
            # A forked web worker must not share its parent's connections.
            self.engine.dispose(close=False)
            self._process = os.getpid()
        try:
            with self.engine.begin() as connection:
                if exclusive:
                    connection.execute(head.update().values(format=head.c.format))
                yield connection
        except sa.exc.DBAPIError as error:
            reason = str(error.orig).strip().splitlines()[0]
            raise StorageError(
                f"Cannot use {self.name}: {reason}. The data is as it was; "
                "free disk space, or end whatever holds the database, and repeat the call."
            ) from None

    def create(self, first: dict[str, dict[str, Any]]) -> None:
        """Make the tables and write the ``first`` events, unless anything is there already."""
        taken = ValueError(f"{self.name} already exists; open it with Experiment.open, or choose another name.")
        if self.path:
            try:
                self.path.touch(exist_ok=False)
            except FileExistsError:
                raise taken from None
            except OSError as error:
                raise StorageError(f"Cannot create {self.name}: {error.strerror}; check the folder.") from None
        try:
            with self.transaction() as connection:
                if self.path:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                elif sa.inspect(connection).has_table(head.name):
                    raise taken
                _schema.create_all(connection, checkfirst=False)
                connection.execute(head.insert().values(format=FORMAT, refit_started=0))
                for kind, body in first.items():
                    append(connection, kind, body)
        except BaseException:
            self.engine.dispose()
            if self.path:
                self.path.unlink()
            raise

    def protect(self, path: str | os.PathLike[str]) -> None:
        """Refuse to write an export or a page over the database."""
        if self.path and Path(path).exists() and self.path.samefile(path):
            raise ValueError(f"{path} is the experiment itself and would be overwritten; choose another name.")

    def verify(self) -> None:
        """Refuse anything but an experiment that this release can read. It only reads."""
        foreign = ValueError(f"{self.name} is not a priceprobe experiment; check the name, or use Experiment.create.")
        if self.path:
            if not self.path.is_file():
                raise ValueError(f"There is no experiment at {self.name}; check the path, or use Experiment.create.")
            # Closing a second handle would drop this process's SQLite locks, so SQLite itself reads the header.
            try:
                self._connect().close()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname == "SQLITE_NOTADB":
                    raise foreign from None
                raise StorageError(f"Cannot use {self.name}: {error}. The data is as it was.") from None
        with self.transaction() as connection:
            version = sa.inspect(connection).has_table(head.name) and connection.scalar(sa.select(head.c.format))
        if not version or version > FORMAT:
            self.engine.dispose()
            newer = f"{self.name} has format {version} and this release reads {FORMAT}; upgrade priceprobe."
            raise ValueError(newer) if version else foreign

    @contextmanager
    def refit_lock(self, wait: bool) -> Iterator[bool]:
        """Whether this process is the one that may refit. The lock goes with the process if that is killed."""
        if self.path:
            lock = filelock.FileLock(f"{self.path}-refit")
            try:
                lock.acquire(blocking=wait)
            except filelock.Timeout:
                yield False
                return
            try:
                yield True
            finally:
                lock.release()
            return
        with self.transaction() as connection:
            while not (held := connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(_LOCK_KEY)))) and wait:
                time.sleep(0.1)
            yield bool(held)


def append(connection: sa.Connection, kind: str, body: dict[str, Any]) -> None:
    connection.execute(events.insert(), {"kind": kind, "at": time.time(), "body": json.dumps(body, allow_nan=False)})


def latest(connection: sa.Connection, kind: str) -> dict[str, Any]:
    """The last event of a kind, with its time as ``at``, or an empty dict."""
    row = connection.execute(_LATEST, {"kind": kind}).first()
    return json.loads(row.body) | {"at": row.at} if row else {}


def every(connection: sa.Connection, kind: str) -> list[dict[str, Any]]:
    """All events of a kind in order, each with its ``seq`` and ``at``."""
    rows = connection.execute(sa.select(events).where(events.c.kind == kind).order_by(events.c.seq))
    return [json.loads(row.body) | {"seq": row.seq, "at": row.at} for row in rows]


def last_record(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(events.c.seq)).where(events.c.kind == "record")) or 0


def unfitted_record(connection: sa.Connection) -> bool:
    """Whether a day was recorded since the latest refit read the log."""
    return bool(last_record(connection) > latest(connection, "refit")["record"])


def arrivals(connection: sa.Connection) -> int:
    """About how many visits and reports there are, in constant time."""
    return sum(connection.scalar(sa.select(sa.func.max(table.c.seq))) or 0 for table in (visits, reports))

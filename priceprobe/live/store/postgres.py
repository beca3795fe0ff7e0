"""A PostgreSQL server, reached directly or through a pooler such as PgBouncer.

A pooler may give each transaction another session, and refuses most settings at start-up. So nothing here outlives a
transaction: no prepared statement, no setting and no lock.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import sqlalchemy as sa

from priceprobe.core.errors import InputError
from priceprobe.live.store.schema import head
from priceprobe.live.store.transactions import Transactions

#: An address in keyword form, or one that was meant as a URL. Neither may be shown, or taken for a file's name.
_KEYWORDS = re.compile(r"(?i)\b(password|pwd|dbname|service)\s*=|^\s*\w+\s*=\S*\s+\w+\s*=")
_URL = re.compile(r"://|^(?![A-Za-z]:[\\/])[^/\\]*:.*@", re.S)
_SEARCH_PATH = re.compile(r"(?i)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)")
_UNREADABLE = (
    "The database's address cannot be read, and is not shown as it may hold a password. Write it as "
    "postgresql://user:password@host:5432/name or as \"host=... dbname=... password='...'\"."
)
#: Floats must come back exactly, and a commit must reach the disk, whatever the server's defaults are.
_SETTINGS = sa.text(
    "SELECT set_config('lock_timeout', :timeout, true), set_config('extra_float_digits', '3', true),"
    " set_config('search_path', coalesce(:search_path, current_setting('search_path')), true),"
    " set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
)
#: The lock is this number with the identity of the experiment's own table, and a refit holds it while it computes.
_LOCK_CLASS = 0x70726963
_REFIT_LOCK = sa.text(
    f"SELECT pg_try_advisory_xact_lock({_LOCK_CLASS}, '{head.name}'::regclass::oid::int),"
    " set_config('idle_in_transaction_session_timeout', '0', true)"
)
#: PostgreSQL keeps milliseconds in 32 bits.
_LONGEST_MS = 2**31 - 1


def is_address(text: str) -> bool:
    return bool(_URL.search(text) or _KEYWORDS.search(text))


class Server:
    """One store's connections to a server. ``timeout`` is how many seconds to wait for a connection or a lock."""

    path = None

    def __init__(self, address: str, timeout: float) -> None:
        url = _as_url(address.strip())
        shown = {name: url.query[name] for name in ("host", "port", "dbname", "service") if name in url.query}
        self.name = url.set(query=shown).render_as_string(hide_password=True)
        milliseconds = min(math.ceil(1000 * timeout), _LONGEST_MS)
        parameters = {"connect_timeout": str(math.ceil(milliseconds / 1000)), "tcp_user_timeout": str(milliseconds)}
        parameters = {name: value for name, value in parameters.items() if name not in url.query}
        options = " ".join([os.environ.get("PGOPTIONS", ""), *url.normalized_query.get("options", ())]).strip()
        if options:
            parameters["options"] = _SEARCH_PATH.sub("", options).strip()
        paths = [re.sub(r"\\(.)", r"\1", each) for each in _SEARCH_PATH.findall(options)]
        self._settings = {"timeout": str(milliseconds), "search_path": paths[-1] if paths else None}
        schema = paths[-1].partition(",")[0].strip('" ') if paths else None
        self.short_name = str(schema or url.database or url.query.get("dbname", "postgres"))
        try:
            self.engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args=parameters | {"prepare_threshold": None, "client_encoding": "utf8"},
                isolation_level="READ COMMITTED",
                pool_pre_ping=True,
                pool_timeout=timeout,
            )
        except (sa.exc.ArgumentError, ValueError):
            raise InputError(_UNREADABLE) from None
        self._process = os.getpid()

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        self._leave_parents_connections()
        with self.engine.connect() as connection:
            connection.execute(_SETTINGS, self._settings)
            yield connection

    @contextmanager
    def try_refit_lock(self, transaction: Transactions) -> Iterator[Transactions | None]:
        """The one transaction that holds the lock, to be used again and again; or ``None`` if another has it."""
        with transaction() as connection:
            yield (lambda: nullcontext(connection)) if connection.scalar(_REFIT_LOCK) else None

    def lacks_its_log(self) -> bool:
        """A server always has a write-ahead log."""
        return False

    def close(self) -> None:
        self._leave_parents_connections()
        self.engine.dispose()

    def _leave_parents_connections(self) -> None:
        if os.getpid() != self._process:
            self.engine.dispose(close=False)
            self._process = os.getpid()


def _as_url(address: str) -> sa.URL:
    try:
        from psycopg import ProgrammingError, conninfo, pq
    except ImportError:
        raise InputError("PostgreSQL needs a driver; install priceprobe with its 'postgres' extra.") from None
    try:
        if re.match(r"\w+\s*=", address):
            given = {name: str(value) for name, value in conninfo.conninfo_to_dict(address).items()}
            return sa.URL.create("postgresql", query=given)
        # The host follows the last @ that is not in a parameter. A parser would take the first, and then show the
        # rest of the password as the host's name.
        known = "|".join(each.keyword.decode() for each in pq.Conninfo.get_defaults())
        address = re.sub(rf"[?&]({known})=[^&]*", lambda parameter: parameter[0].replace("@", "%40"), address)
        url = sa.make_url(address.replace("@", "%40", max(address.count("@") - 1, 0)))
    except (ProgrammingError, sa.exc.ArgumentError, ValueError):
        raise InputError(_UNREADABLE) from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(f"{url.drivername}:// is not supported; give a file's path or a postgresql:// URL.")
    if _KEYWORDS.search(f"{url.username} {url.host} {url.database}"):
        raise InputError(_UNREADABLE)
    return url

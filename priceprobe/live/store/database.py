"""`Store`: transactions on one experiment's database, whichever kind it is."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from priceprobe.core.errors import FormatError, InputError, StorageError
from priceprobe.core.patience import TIMEOUT
from priceprobe.live.store import events, migration, postgres, sqlite
from priceprobe.live.store.schema import FORMAT, head, tables
from priceprobe.live.store.transactions import Transactions

#: Seconds between tries for the refit lock.
_BETWEEN_TRIES = 0.1


class _NotADatabase(StorageError):
    pass


class Store:
    """Connections to one experiment's database. ``timeout`` is how many seconds to wait for it."""

    def __init__(self, where: str | os.PathLike[str], timeout: float = TIMEOUT) -> None:
        text = os.fspath(where)
        self.backend: sqlite.File | postgres.Server
        self.backend = postgres.Server(text, timeout) if postgres.is_address(text) else sqlite.File(Path(text), timeout)
        #: ``name`` can be shown, while ``where`` may hold a password.
        self.path, self.name, self.short_name = self.backend.path, self.backend.name, self.backend.short_name
        self.where, self.timeout = self.name if self.path else text, timeout
        weakref.finalize(self, self.backend.close)

    def close(self) -> None:
        self.backend.close()

    @contextmanager
    def transaction(self, exclusive: bool = False) -> Iterator[sa.Connection]:
        """All or nothing. ``exclusive`` transactions run one at a time. Do not open one inside another."""
        committing = False
        try:
            with self.backend.connect() as connection:
                if exclusive:
                    events.lock(connection)
                yield connection
                committing = True
                connection.commit()
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error) as error:
            raise self._explain(error, committing) from None

    def _explain(self, error: Exception, committing: bool) -> StorageError:
        cause = getattr(error, "orig", error)
        reason = "every connection is in use" if isinstance(error, sa.exc.TimeoutError) else str(cause).strip()
        if committing and (getattr(error, "connection_invalidated", False) or isinstance(error, sqlite.LogLost)):
            mend = "The connection broke at the last step, so the call may have been stored; repeating it is safe."
        else:
            mend = "The data is as it was; check that the database is reachable, unlocked and not full, and try again."
        kind = _NotADatabase if getattr(cause, "sqlite_errorname", "") == "SQLITE_NOTADB" else StorageError
        return kind(f"Cannot use {self.name}: {reason.partition(chr(10))[0]}. {mend}")

    @contextmanager
    def refitting(self) -> Iterator[Transactions]:
        """Hold the refit lock, which goes with the process if that is killed. Waiting for it holds no connection.

        Use the transactions that this gives. On PostgreSQL they are all the one that holds the lock, so that a refit
        needs one connection and cannot outlive its lock.
        """
        while True:
            with self.backend.try_refit_lock(self.transaction) as transactions:
                if transactions:
                    yield transactions
                    return
            time.sleep(_BETWEEN_TRIES)

    def is_refitting(self) -> bool:
        with self.backend.try_refit_lock(self.transaction) as transactions:
            return transactions is None

    def create(self, write: Callable[[sa.Connection], None]) -> None:
        """Make the tables and ``write`` the first events, unless anything is there already."""
        taken = InputError(f"{self.name} already exists; open it with Experiment.open, or choose another name.")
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
                    connection.exec_driver_sql(sqlite.WITH_LOG)
                elif sa.inspect(connection).has_table(head.name):
                    raise taken
                tables.create_all(connection, checkfirst=False)
                connection.execute(head.insert().values(format=FORMAT, refit_started=0))
                write(connection)
        except BaseException:
            self.close()
            if self.path:
                self.path.unlink()
            raise
        # These connections were made before the file had a write-ahead log.
        self.close()

    def open(self) -> bool:
        """Upgrade an older experiment, and say if it was one. Anything else is refused and left alone."""
        if self.path and not self.path.is_file():
            raise InputError(f"There is no experiment at {self.name}; check the path, or use Experiment.create.")
        try:
            with self.transaction() as connection:
                version = sa.inspect(connection).has_table(head.name) and connection.scalar(sa.select(head.c.format))
        except _NotADatabase:
            version = None
        if not version:
            self.close()
            raise InputError(f"{self.name} is not a priceprobe experiment; check the name, or use Experiment.create.")
        if version > FORMAT:
            self.close()
            raise FormatError(f"{self.name} has format {version} and this release reads {FORMAT}; upgrade priceprobe.")
        if self.backend.lacks_its_log():
            with self.transaction() as connection:
                connection.exec_driver_sql(sqlite.WITH_LOG)
            self.close()
        if version < FORMAT:
            with self.transaction(exclusive=True) as connection:
                migration.upgrade(connection)
        return version < FORMAT

    def protect(self, path: str | os.PathLike[str]) -> None:
        """Refuse to write an export or a page over the database."""
        parts = [Path(f"{self.path}{ending}") for ending in ("", "-wal", "-shm")] if self.path else []
        if Path(path).exists() and any(each.exists() and each.samefile(path) for each in parts):
            raise InputError(f"{path} is the experiment itself and would be overwritten; choose another name.")

"""A SQLite file, and connections to it that survive a fork.

A forked child inherits SQLite's note of the locks that its parent holds, but not the locks. Every connection that it
then uses, even a new one, is invisible to other processes, and the last of those to close deletes the write-ahead log
from under it. So a process must be rid of every inherited connection before it makes a call.

Python's own forks are announced, and everything is closed first. uWSGI forks unannounced, so there the child closes
what it inherited. A closing connection that finds itself the last one writes its log into the file and deletes it,
which one that was inherited must never do. Each pool therefore has a read-only *guard*: while it is open no other
connection is the last, and it cannot write.
"""

import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import sqlalchemy as sa

from priceprobe.live.store.transactions import Transactions

#: With a write-ahead log, no reader holds up a writer.
WITH_LOG = "PRAGMA journal_mode = WAL"


class LogLost(sqlite3.OperationalError):
    """Another process deleted the write-ahead log during a call."""


class File:
    """One store's connections to a file. ``timeout`` is how many seconds to wait for a lock."""

    def __init__(self, path: Path, timeout: float) -> None:
        self.path, self._timeout = path.resolve(), timeout
        # A symbolic link's own name counts for the short one, and not that of the file that it leads to.
        self.name, self.short_name = str(self.path), path.stem
        self.engine = sa.create_engine("sqlite://", creator=self._open, poolclass=sa.QueuePool, max_overflow=-1)
        self._guard: sqlite3.Connection | None = None
        self._log: int | None = None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with _this_process().call(self), self.engine.connect() as connection:
            yield connection
            if self._log is not None and self.lost_its_log():
                raise LogLost("this process lost its lock on the file, as it does when it copies or reads it itself")

    @contextmanager
    def try_refit_lock(self, transaction: Transactions) -> Iterator[Transactions | None]:
        """The transactions to use while the lock is held, or ``None`` if another has it."""
        lock = filelock.FileLock(f"{self.path}-refit")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            yield None
            return
        try:
            yield transaction
        finally:
            lock.release()

    def close(self) -> None:
        _this_process().close(self)

    def _open(self, mode: str = "rw") -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode={mode}"
        connection = sqlite3.connect(uri, self._timeout, check_same_thread=False, uri=True)
        try:
            # An acknowledged call then survives a power cut as well as a killed process.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA schema_version").fetchall()  # The first read takes the lock.
        except BaseException:
            connection.close()
            raise
        return connection

    def _log_on_disk(self) -> int | None:
        try:
            return os.stat(f"{self.path}-wal").st_ino
        except FileNotFoundError:
            return None

    def attach(self) -> None:
        self.engine.connect().close()
        self._guard, self._log = self._open("ro"), self._log_on_disk()

    def lost_its_log(self) -> bool:
        """A process also loses its locks when any of its code reads the file by other means, as a copy does."""
        return self._log != self._log_on_disk()

    def lacks_its_log(self) -> bool:
        """Whether a file that has been read has none, though it could. A copy by VACUUM INTO has none."""
        return self._log is None and all(os.access(each, os.W_OK) for each in (self.path, self.path.parent))

    def detach(self, may_write: bool) -> None:
        """Close every connection. Only if it ``may_write`` does the guard go first."""
        if not may_write:
            self.engine.dispose()
        if self._guard:
            self._guard.close()
        self.engine.dispose()
        self._guard = None


class _Process:
    """The files that one process has open, and the calls under way on each."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls: dict[File, int] = {}
        #: Files that take no new call until those under way have ended. ``None`` stands for all of them.
        self._draining: Counter[File | None] = Counter()
        #: Files that a thread was using when this process was forked. Even closing those could damage them.
        self._unusable: list[File] = []
        #: Threads in a call. A signal handler that interrupts one must not wait for it to end.
        self._calling: list[int] = []

    def inherit(self) -> None:
        with self._changed:
            for pid in [pid for pid, each in _processes.copy().items() if each is not self]:
                if parent := _processes.pop(pid, None):
                    self._unusable += [*parent._unusable, *(file for file, calls in parent._calls.items() if calls)]
                    for file in parent._calls.keys() - self._unusable:
                        file.detach(may_write=False)

    @contextmanager
    def call(self, file: File) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            if not self._interrupting():
                self._changed.wait_for(lambda: not (self._draining[None] or self._draining[file]))
                if file in self._calls and file.lost_its_log():
                    self._close_all()
            self._calling.append(thread)
        try:
            self._enter(file)
            try:
                yield
            finally:
                with self._changed:
                    self._calls[file] -= 1
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._calling.remove(thread)

    def _interrupting(self) -> bool:
        return threading.get_ident() in self._calling

    def _enter(self, file: File) -> None:
        with self._changed:
            if any(each.path == file.path for each in self._unusable):
                raise sqlite3.OperationalError(
                    "this process was forked in the middle of a call to it; start uWSGI with --lazy-apps"
                )
            if file not in self._calls:
                self._calls[file] = 0
                try:
                    file.attach()
                except BaseException:
                    self._detach(file)
                    raise
            self._calls[file] += 1

    def close(self, file: File) -> None:
        with self._changed:
            if not self._interrupting():
                self._drain(file)
            if not self._calls.get(file):
                self._detach(file)

    def before_fork(self) -> None:
        self._changed.acquire()
        if not self._interrupting():
            self._close_all()

    def after_fork(self) -> None:
        self._changed.release()

    def _close_all(self) -> None:
        self._drain(None)
        for file in list(self._calls):
            self._detach(file)

    def _drain(self, file: File | None) -> None:
        self._draining += Counter([file])
        try:
            self._changed.wait_for(lambda: not (self._calls.get(file) if file else any(self._calls.values())))
        finally:
            self._draining -= Counter([file])
            self._changed.notify_all()

    def _detach(self, file: File) -> None:
        if self._calls.pop(file, None) is not None:
            file.detach(may_write=not file.lost_its_log())


_processes: dict[int, _Process] = {}


def _this_process() -> _Process:
    """This process's record, once it is rid of the connections of any that it was forked from."""
    pid = os.getpid()
    process = _processes.get(pid) or _processes.setdefault(pid, _Process())
    process.inherit()
    return process


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _this_process().before_fork(), after_in_parent=lambda: _this_process().after_fork()
    )

"""Starting a refit in a process of its own, so that a web server neither waits for it nor loads torch.

Each start is logged as an ``attempt``, and answered by a ``refit``, a ``failure`` or ``cancelled``. So a refit that
dies shows in the report even if the server that started it has gone.
"""

import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from priceprobe.core.errors import StorageError
from priceprobe.core.schedule import Schedule
from priceprobe.live.refit import Request, record_failure
from priceprobe.live.store import Store, events, tallies

#: Seconds from one refit to the next: at least the first, and with any new data at most the second.
SOONEST, LATEST = 15.0, 3600.0
#: In between, a refit waits for enough new visits and reports.
_SCHEDULE = Schedule(growth=0.02, fewest=20)
#: Seconds that a new process has to take the refit lock. No other is started in that time.
START_UP = 30.0
_VANISHED = "its process ended without a result, as one does when it is killed or runs out of memory"

logger = logging.getLogger("priceprobe")
#: The refits that this process has started and has not cancelled, by the address of their test.
_under_way: dict[str, "subprocess.Popen[bytes]"] = {}


def refit_if_due(store: Store) -> None:
    """Claim the next refit for this server, if there is enough new data, and start it."""
    now = time.time()
    with store.transaction() as connection:
        last, arrived = events.latest(connection, "refit"), tallies.arrivals(connection)
        age = now - last["at"]
        enough = arrived > last["arrivals"] if age > LATEST else _SCHEDULE.due(arrived, last["arrivals"])
        due = age >= SOONEST and (enough or events.unfitted_record(connection))
        claimed = events.last_claim(connection)
    if not due or now - claimed < START_UP or store.is_refitting():
        return
    vanished = _unanswered(store)
    with store.transaction() as connection:
        if not events.claim_refit(connection, claimed, now):
            return
        if vanished:
            events.append(connection, "failure", {"error": _VANISHED})
        events.append(connection, "attempt", {})
    try:
        child = _under_way[store.where] = _start(store.where)
    except Exception as error:
        record_failure(store, f"its process could not start ({type(error).__name__}: {error})")
        raise
    threading.Thread(target=_watch, args=(child, store.where), daemon=True).start()


def cancel(store: Store) -> None:
    """End any refit that this process started. It has stored all or nothing, and another server can start anew."""
    if child := _under_way.pop(store.where, None):
        child.kill()
        child.wait()
        try:
            if _unanswered(store):
                with store.transaction(exclusive=True) as connection:
                    events.append(connection, "cancelled", {})
                    events.claim_refit(connection, events.last_claim(connection), 0)
        except StorageError as error:
            logger.error("A refit was cancelled, and will show as failed until the next one: %s", error)


def failure(store: Store) -> str | None:
    """Why the last background refit failed, if none has succeeded since."""
    with store.transaction() as connection:
        failed, succeeded = events.latest(connection, "failure"), events.last_seq(connection, "refit")
        age = time.time() - events.last_claim(connection)
    if failed and failed["seq"] > succeeded:
        return failed["error"]
    if age < START_UP:
        return None
    # The lock is tried first, as a refit stores its answer before it lets go.
    running = store.is_refitting()
    if not _unanswered(store):
        return None
    if not running:
        return _VANISHED
    return f"it is still running after {age / 60:,.0f} minutes, and may be stuck" if age > LATEST else None


def _unanswered(store: Store) -> bool:
    with store.transaction() as connection:
        return events.last_seq(connection, "attempt") > events.last_seq(connection, "refit", "failure", "cancelled")


def interpreter() -> str:
    """The Python of this installation. Inside a server such as uWSGI, ``sys.executable`` is the server."""
    name = "python" if os.name == "nt" else f"python{sys.version_info.major}.{sys.version_info.minor}"
    folders = [Path(sys.exec_prefix, each) for each in ("bin", "Scripts", "")]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        raise FileNotFoundError(f"there is no {name} under {sys.exec_prefix}; call refresh() on a schedule instead")
    return found


def _start(where: str) -> "subprocess.Popen[bytes]":
    request = Request.here(where).packed()
    importable = [*filter(None, sys.path), Path(__file__).parents[2]]
    child = subprocess.Popen(
        [interpreter(), "-P", "-m", "priceprobe.live.refit"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, importable))},
        # Out of reach of the signals with which a server recycles its workers.
        start_new_session=True,
    )
    assert child.stdin is not None
    # Written now, so that the refit goes ahead even if this process is about to exit.
    with child.stdin as pipe:
        pipe.write(request)
    child.stdin = None
    return child


def _watch(child: "subprocess.Popen[bytes]", where: str) -> None:
    errors = child.communicate()[1].decode(errors="replace").strip()
    cancelled = _under_way.get(where) is not child
    if not cancelled:
        _under_way.pop(where, None)
    if cancelled or not child.returncode:
        return
    store = Store(where)
    logger.error("The refit of %s failed, and the last allocation stays in force:\n%s", store.name, errors or _VANISHED)
    try:
        if _unanswered(store):
            record_failure(store, errors.splitlines()[-1] if errors and child.returncode > 0 else _VANISHED)
    except OSError:
        logger.exception("That failure could not be stored either.")

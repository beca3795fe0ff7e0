"""Starting a refit in a process of its own, so that a web server neither waits for it nor loads torch."""

import logging
import os
import subprocess
import sys
import threading
import time

from priceprobe.live.store import Store, arrivals, head, latest, unfitted_record

#: Seconds from one refit to the next: at least the first, and with any new data at most the second.
SOONEST, LATEST = 15.0, 3600.0
#: In between, a refit waits for this many new visits and reports, and for this much growth.
_FEWEST, _GROWTH = 20, 0.02

logger = logging.getLogger("priceprobe")


def refit_if_due(store: Store) -> None:
    """Claim the next refit for this server, if there is enough new data, and start it."""
    now = time.time()
    with store.transaction() as connection:
        last, arrived = latest(connection, "refit"), arrivals(connection)
        age, new = now - last["at"], arrived - last["arrivals"]
        enough = new >= (1 if age > LATEST else max(_FEWEST, _GROWTH * arrived)) or unfitted_record(connection)
        if age < SOONEST or not enough:
            return
        claim = head.update().where(head.c.refit_started < now - 2 * SOONEST).values(refit_started=now)
        if not connection.execute(claim).rowcount:
            return
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "priceprobe.live.refit"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    assert child.stdin is not None
    # Written now, so that the refit goes ahead even if this process is about to exit.
    with child.stdin as pipe:
        pipe.write(store.where)
    child.stdin = None
    threading.Thread(target=_watch, args=(child, store.name), daemon=True).start()


def _watch(child: "subprocess.Popen[str]", name: str) -> None:
    errors = child.communicate()[1]
    if child.returncode:
        logger.error("The refit of %s failed, and the last allocation stays in force:\n%s", name, errors)

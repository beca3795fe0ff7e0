"""A refit: from the log to a stored allocation. Run as a module, it is the background refit."""

import os
import pickle
import sys
from typing import NamedTuple

from priceprobe.core import specs
from priceprobe.live.snapshots import Snapshot
from priceprobe.live.store import Store, events, tallies


class Request(NamedTuple):
    """What a server sends to the refit that it starts, on a pipe between them. None of it comes from the database.

    The pipe also keeps a password out of the list of processes.
    """

    where: str
    registered: dict[str, bytes | str]
    #: The server's working directory, if it imports from there and registered code may have to as well.
    folders: list[str]

    @classmethod
    def here(cls, where: str) -> "Request":
        registered = specs.pack()
        return cls(where, registered, [os.getcwd()] if registered and "" in sys.path else [])

    def packed(self) -> bytes:
        return pickle.dumps(tuple(self))


def refit(store: Store, only_for_new_records: bool = False) -> None:
    """Store the policy's shares for the data so far, after any refit that is under way."""
    with store.refitting() as transaction:
        with transaction() as connection:
            if only_for_new_records and not events.unfitted_record(connection):
                return
            read = {"arrivals": tallies.arrivals(connection), "record": events.last_record(connection)}
            snapshot = Snapshot.read(connection)
        # torch takes seconds to load. The lock is held by now, which shows other servers that this refit is alive.
        wanted, used = snapshot.wanted(transaction), snapshot.budget_used()
        with transaction() as connection, snapshot.changing(connection) as plan:
            snapshot.store_refit(connection, wanted, read)
            plan.overspent, plan.blind = snapshot.is_overspent(used, plan), snapshot.days.blind


def record_failure(store: Store, reason: str) -> None:
    with store.transaction(exclusive=True) as connection:
        events.append(connection, "failure", {"error": reason})


def serve(request: Request) -> None:
    """Refit, or store why that failed."""
    sys.path.extend(request.folders)
    specs.inherit(request.registered)
    database = Store(request.where)
    database.open()
    try:
        refit(database)
    except Exception as error:
        record_failure(database, f"{type(error).__name__}: {error}")
        raise


if __name__ == "__main__":
    serve(Request(*pickle.load(sys.stdin.buffer)))

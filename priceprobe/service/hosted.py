"""One test as a server holds it. It has threads of its own, so trouble with its database holds up no other test."""

import asyncio
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, NoReturn, TypeVar

from priceprobe.core.errors import StorageError
from priceprobe.live.experiment import Experiment
from priceprobe.live.serving import Offer
from priceprobe.live.status import Status
from priceprobe.service import jobs, logger
from priceprobe.service.batching import Batches, each_apart
from priceprobe.service.bodies import Ask, Tell

Result = TypeVar("Result")

#: Seconds between looks at whether the database answers and a refit is due.
_BETWEEN_LOOKS = 1.0
#: Seconds beyond the timeout after which a database that has given neither an answer nor an error has stalled.
_STALLED = 10.0
_THREADS = 4


class Hosted:
    """What one request submits to ``asks`` or ``tells`` is stored whole or not at all."""

    def __init__(self, where: str, name: str | None, timeout: float) -> None:
        self._where, self._timeout, self.experiment = where, timeout, Experiment.open(where, timeout)
        self.name = self.experiment.name if name is None else name
        self._answered: float | None = time.monotonic()
        # With one writer, asks and tells never wait on each other's lock.
        self._writer, self._others = ThreadPoolExecutor(1), ThreadPoolExecutor(_THREADS)
        self.asks: Batches[list[Ask], list[Offer]] = Batches(functools.partial(self._store, self._ask))
        self.tells: Batches[list[Tell], None] = Batches(functools.partial(self._store, self._tell))
        self._jobs: dict[Callable[..., Any], Batches[None, Any]] = {}

    async def call(self, method: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Use the database, off the event loop."""
        return await self._on(self._others, functools.partial(method, *arguments, **options))

    async def _on(self, threads: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
        try:
            async with asyncio.timeout(self._timeout + _STALLED):
                return await asyncio.get_running_loop().run_in_executor(threads, work)
        except TimeoutError:
            raise StorageError(f"The database of {self.name} has stalled.") from None

    async def status_if_reachable(self) -> Status | None:
        try:
            return await self.call(self.experiment.status) if self.reachable else None
        except StorageError:
            return None

    async def job(self, job: Callable[[Experiment], Result]) -> Result:
        """Have another process do one of the `jobs`. Callers who wait for the same one share it."""

        async def once_for_all(calls: list[None]) -> list[Result]:
            return [await self.own_job(job)] * len(calls)

        return await self._jobs.setdefault(job, Batches(once_for_all)).submit(None)

    async def own_job(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await jobs.run(job, self._where, self._timeout, *arguments)

    async def _store(self, store: Callable[[list[Any]], list[Any]], requests: list[Any]) -> list[Any]:
        return await self._on(self._writer, functools.partial(each_apart, store, requests))

    def _ask(self, requests: list[list[Ask]]) -> list[list[Offer]]:
        calls = list(chain.from_iterable(requests))
        ids, at, groups = [each.id for each in calls], [each.at for each in calls], [each.group for each in calls]
        offers = iter(self.experiment.ask_many(ids, at if any(at) else None, group=groups))
        return [list(islice(offers, len(own))) for own in requests]

    def _tell(self, requests: list[list[Tell]]) -> list[None]:
        self.experiment.tell_each(map(vars, chain.from_iterable(requests)))
        return [None] * len(requests)

    @property
    def reachable(self) -> bool:
        """Whether the database answered at the last look, and the next is not overdue."""
        return self._answered is not None and time.monotonic() - self._answered < 2 * (_BETWEEN_LOOKS + self._timeout)

    async def keep_up(self) -> NoReturn:
        """Start refits as they fall due, also while no visitor comes."""
        while True:
            try:
                await self.call(self.experiment.refresh_if_due)
            except StorageError as error:
                if self._answered is not None:
                    logger.error("%s", error)
                self._answered = None
            except Exception:
                logger.exception("Could not start a refit of %s; the last allocation stays in force.", self.name)
            else:
                self._answered = time.monotonic()
            await asyncio.sleep(_BETWEEN_LOOKS)

    def close(self) -> None:
        for threads in (self._writer, self._others):
            threads.shutdown(cancel_futures=True)
        self.experiment.close(cancel_refit=True)

"""One test as a server holds it. No method blocks the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, NoReturn

from markupsafe import Markup

from priceprobe.core.errors import StorageError
from priceprobe.live.background import logger
from priceprobe.live.experiment import Experiment
from priceprobe.live.serving import Offer
from priceprobe.service import jobs
from priceprobe.service.batching import Batches, each_apart
from priceprobe.service.bodies import Ask, Tell

#: Seconds between looks at whether the database answers and a refit is due.
_BETWEEN_LOOKS = 1.0


class Served:
    """What one request submits to ``asks`` or ``tells`` is stored whole or not at all.

    Attributes:
        reachable: Whether the database answered at the last look.
    """

    def __init__(self, where: str, name: str | None, timeout: float) -> None:
        self._where, self.experiment = where, Experiment.open(where, timeout)
        self.name, self.reachable = self.experiment.name if name is None else name, True
        # With one thread, asks and tells never wait on each other's lock.
        self._writer = ThreadPoolExecutor(1)
        self.asks: Batches[list[Ask], list[Offer]] = self._stored_by(self._ask)
        self.tells: Batches[list[Tell], None] = self._stored_by(self._tell)
        self.reports: Batches[None, str] = self._shared(jobs.report_as_json)
        self.findings: Batches[None, Markup] = self._shared(jobs.report_as_html)
        self.refits: Batches[None, None] = self._shared(jobs.refresh)

    def _stored_by(self, store: Callable[[list[Any]], list[Any]]) -> Batches:
        return Batches(lambda calls: asyncio.get_running_loop().run_in_executor(self._writer, each_apart, store, calls))

    def _shared(self, job: Callable[[Experiment], Any]) -> Batches:
        async def once_for_all(calls: list[None]) -> list[Any]:
            return [await self.run(job)] * len(calls)

        return Batches(once_for_all)

    async def run(self, job: Callable[..., jobs.Result], *arguments: Any) -> jobs.Result:
        return await jobs.run(job, self._where, *arguments)

    def _ask(self, requests: list[list[Ask]]) -> list[list[Offer]]:
        calls = list(chain.from_iterable(requests))
        ids, at, groups = [each.id for each in calls], [each.at for each in calls], [each.group for each in calls]
        offers = iter(self.experiment.ask_many(ids, at, group=groups))
        return [list(islice(offers, len(own))) for own in requests]

    def _tell(self, requests: list[list[Tell]]) -> list[None]:
        self.experiment.tell_each(map(vars, chain.from_iterable(requests)))
        return [None] * len(requests)

    async def keep_up(self) -> NoReturn:
        """Start refits as they fall due, also while no visitor comes."""
        while True:
            try:
                await asyncio.to_thread(self.experiment.refresh_if_due)
                self.reachable = True
            except StorageError as error:
                if self.reachable:
                    logger.error("%s", error)
                self.reachable = False
            except Exception:
                logger.exception("Could not start a refit of %s; the last allocation stays in force.", self.name)
            await asyncio.sleep(_BETWEEN_LOOKS)

    def close(self) -> None:
        self._writer.shutdown()
        self.experiment.close(cancel_refit=True)

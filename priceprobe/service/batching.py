"""Calls that arrive while some are being worked on are done together next, so that they share one flush to disk."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from priceprobe.core.errors import StorageError

Call = TypeVar("Call")
Result = TypeVar("Result")

#: Seconds that a batch waits to grow as large as the last one, with those that queued behind that. Two half batches
#: would take turns at the interpreter's lock, which costs a fifth of the rate. A lone caller never waits.
_LINGER = 0.002


class Batches(Generic[Call, Result]):
    """``work`` gives each call its result or its error. No call gets an answer that was begun before it came."""

    def __init__(self, work: Callable[[list[Call]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._work = work
        self._waiting: dict[asyncio.Future[Result], Call] = {}
        self._task: asyncio.Task[None] | None = None
        self._expected, self._arrived = 0, asyncio.Event()

    def submit(self, call: Call) -> "asyncio.Future[Result]":
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = call
        if len(self._waiting) >= self._expected:
            self._arrived.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        while self._waiting:
            if len(self._waiting) < self._expected:
                self._arrived.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER):
                        await self._arrived.wait()
            batch, self._waiting = self._waiting, {}
            try:
                results = await self._work(list(batch.values()))
            except Exception as error:
                results = [error] * len(batch)
            if isinstance(results[-1], StorageError):
                # Those behind it have waited too, and would only wait as long again.
                results = [*results, *[results[-1]] * len(self._waiting)]
                batch, self._waiting = batch | self._waiting, {}
            self._expected = len(batch) + len(self._waiting)
            for answer, result in zip(batch, results, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)


def each_apart(store: Callable[[list[Call]], list[Result]], calls: list[Call]) -> list[Result | Exception]:
    """``store`` takes all its calls or none. Halving them finds any that it refuses, so that the rest go through."""
    try:
        return [*store(calls)]
    except Exception as error:
        if len(calls) == 1 or isinstance(error, StorageError):
            return [error] * len(calls)
    half = len(calls) // 2
    return each_apart(store, calls[:half]) + each_apart(store, calls[half:])

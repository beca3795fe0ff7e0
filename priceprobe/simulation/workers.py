"""Where chunks run: in this process, on all local cores, or on a Dask cluster. The results are the same."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from priceprobe.core import specs
from priceprobe.core.errors import InputError
from priceprobe.envs.catalog import Catalog
from priceprobe.simulation.chunk import run
from priceprobe.simulation.job import Job, Result

Finished = Iterator[tuple[Job, Result]]

#: Batches × runs below which starting worker processes costs more than it saves.
_LARGE = 1_000_000
#: A group of a catalog takes about as long as this many runs of one product.
_PER_GROUP = 5
#: Times that local workers may die before the study gives up, as on Dask.
_DEATHS = 3


def execute(jobs: list[Job], workers: int | None, scheduler: object, tick: Callable[[int], object]) -> Finished:
    """Each job with its result, in the order they finish."""
    if sys.stdout is None or sys.stderr is None:
        workers = 1  # joblib's workers cannot start without both.
    elif workers is None:
        large = sum(_work(job) for job in jobs) >= _LARGE
        workers = joblib.cpu_count() if large and all(job.device == "cpu" for job in jobs) else 1
    if scheduler is None and min(workers, len(jobs)) <= 1:
        yield from ((job, run(job, tick)) for job in jobs)
        return
    for index, result in _on_cores(jobs, workers) if scheduler is None else _on_dask(jobs, scheduler):
        tick(jobs[index].runs * jobs[index].customers)
        yield jobs[index], result


def _work(job: Job) -> float:
    """Batches × runs, or what takes as long in a catalog."""
    groups = len(job.market.groups) * _PER_GROUP if isinstance(job.market, Catalog) else 1
    return groups * job.runs * job.customers / job.batch_size


def _numbered(index: int, job: Job, registered: dict[str, bytes | str]) -> tuple[int, Result]:
    specs.inherit(registered)
    return index, run(job)


def _on_cores(jobs: list[Job], workers: int) -> Iterator[tuple[int, Result]]:
    left, deaths, registered = dict(enumerate(jobs)), 0, specs.pack()
    while left:
        pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        try:
            for index, result in pool([joblib.delayed(_numbered)(*each, registered) for each in left.items()]):
                del left[index]
                yield index, result
        except TerminatedWorkerError:
            deaths += 1
            if deaths > _DEATHS:
                raise


def _on_dask(jobs: list[Job], scheduler: object) -> Iterator[tuple[int, Result]]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("scheduler= needs Dask; install priceprobe with its 'dask' extra.") from None
    # The user's own client is borrowed, with its security settings, and left open.
    with nullcontext(scheduler) if isinstance(scheduler, Client) else Client(scheduler, set_as_default=False) as client:
        # Dask itself runs a lost worker's chunks again.
        registered = specs.pack()
        futures = [client.submit(_numbered, index, job, registered, pure=False) for index, job in enumerate(jobs)]
        try:
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
        finally:
            client.cancel(futures)

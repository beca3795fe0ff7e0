"""`simulate`: check the request, cut it into chunks, and gather a `Study`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from priceprobe.core.checks import as_count
from priceprobe.core.errors import InputError, LimitError
from priceprobe.core.limits import Limits, as_limits
from priceprobe.core.mechanisms import Mechanism
from priceprobe.core.stopping import Stopping
from priceprobe.envs.base import Market
from priceprobe.envs.catalog import Catalog
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.guarded import Guarded
from priceprobe.policies.registry import HINDSIGHT, as_policy
from priceprobe.progress import progress_bar
from priceprobe.simulation.job import CHUNK, CHUNK_GROUPS, Job
from priceprobe.simulation.resume import ChunkStore
from priceprobe.simulation.scoring import TOTALS
from priceprobe.simulation.study import Rows, Study
from priceprobe.simulation.workers import execute

Named = BasePolicy | str
_CHECKPOINTS = 200
#: A study keeps every run's totals at every checkpoint, and an auction every round of a batch, in memory.
MAX_RUNS, MAX_BYTES = 10**6, 4 * 2**30


def simulate(
    market: Market | Catalog,
    policies: Named | Iterable[Named] | Mapping[str, Named] = "auto",
    horizon: int = 2500,
    batch_size: int = 1,
    runs: int = 100,
    seed: int = 0,
    *,
    horizons: Iterable[int] = (),
    warm_start: int = 0,
    limits: Limits | None = None,
    stop: bool | Stopping = False,
    matures: int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    device: str = "cpu",
    resume: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Study:
    """Run each policy against the same customers, ``runs`` times over.

    Args:
        market: From `priceprobe.envs`. In a `Catalog`, customers are counted over all groups.
        policies: Names or policy objects, or a mapping from labels to them. The objects are left as they are.
        horizon: Customers, or auctions, per run.
        batch_size: Customers between a policy's updates.
        runs: Independent repeats.
        seed: A policy's results depend on this and on its label, not on the other policies or the workers.
        horizons: Customer counts to score at, besides 200 evenly spaced ones.
        warm_start: Customers served first and not scored.
        limits: Guardrails, as in a live test.
        stop: End each run's test by the live stopping rule, and serve its best price from then on. It is
            ``True`` or a `Stopping`. See `Study.decisions`.
        matures: Batches until the stopping rule takes an outcome as final. By default, when the market's are.
        workers: Local processes. By default all cores on a large study, and one otherwise.
        scheduler: A Dask scheduler's address, cluster or client to run on instead.
        device: ``"cpu"`` or ``"cuda"``.
        resume: A folder that keeps finished chunks, from which an interrupted study carries on.
        progress: Show a bar on long work.
    """
    if not isinstance(market, Market | Catalog):
        raise InputError(f"market must be one from priceprobe.envs, such as PostedPrice, not {type(market)}.")
    horizon, runs, seed = as_count(horizon, "horizon"), as_count(runs, "runs"), as_count(seed, "seed", low=0)
    batch_size, warm_start = as_count(batch_size, "batch_size"), as_count(warm_start, "warm_start", low=0)
    workers = None if workers is None else as_count(workers, "workers")
    asked = sorted({as_count(each, "horizons") for each in horizons})
    if asked and asked[-1] > horizon:
        raise InputError(f"horizons holds {asked[-1]}, beyond horizon={horizon}; raise the horizon or drop it.")
    if str(device).startswith("cuda") and scheduler is None and not torch.cuda.is_available():
        raise InputError(f"device={device!r} was asked for, but torch finds no GPU; use device='cpu'.")
    chunk_runs, in_catalog = CHUNK, None
    if isinstance(market, Catalog):
        _require_for_catalog(limits, stop, str(device))
        chunk_runs, in_catalog, limits = min(max(CHUNK_GROUPS // len(market.groups), 1), CHUNK), limits, None
    else:
        market.require(warm_start + horizon)
    if warm_start and market.stock is not None:
        raise InputError(f"warm_start={warm_start} would use up stock unscored; start from a fitted model instead.")
    labelled = _labelled(policies, market.mechanism)
    if matures is not None and not stop:
        raise InputError(f"matures={matures!r} is for the stopping rule; pass stop=True too.")
    if limits is not None or stop:
        window = market.final_after if matures is None else matures
        labelled = {label: each and Guarded(each, limits, stop, matures=window) for label, each in labelled.items()}

    even = np.ceil(np.arange(1, _CHECKPOINTS + 1) * horizon / _CHECKPOINTS).astype(int)
    checkpoints = tuple(sorted({*even.tolist(), *asked}))
    _require_room(market, len(labelled), runs, len(checkpoints), min(batch_size, warm_start + horizon))
    sizes = [min(chunk_runs, runs - start) for start in range(0, runs, chunk_runs)]
    jobs = [
        Job(market, policy, label, chunk, size, batch_size, warm_start, checkpoints, seed, str(device), in_catalog)
        for label, policy in labelled.items()
        for chunk, size in enumerate(sizes)
    ]
    store = None if resume is None else ChunkStore(resume, jobs)
    done = store.finished() if store else {}
    left = [job for job in jobs if job.key not in done]
    with progress_bar(sum(job.runs * job.customers for job in left), " customers", progress) as bar:
        for job, result in execute(left, workers, scheduler, bar.update):
            done[job.key] = result
            if store:
                store.save(job, result)
    results = {
        label: {name: np.concatenate([done[label, i][name] for i in range(len(sizes))]) for name in done[label, 0]}
        for label in labelled
    }
    rows = Rows.of(market.groups) if isinstance(market, Catalog) else None
    return Study(market.kind, market.prices, np.array(checkpoints), results, asked, jobs, rows)


def _require_for_catalog(limits: Limits | None, stop: bool | Stopping, device: str) -> None:
    asked = {"stop": stop, "loss_budget": as_limits(limits).loss_budget is not None, "device": device != "cpu"}
    for name, given in asked.items():
        if given:
            raise InputError(f"{name}= is not available in the study of a catalog; drop it.")


def _require_room(market: Market | Catalog, policies: int, runs: int, checkpoints: int, batch: int) -> None:
    if runs > MAX_RUNS:
        raise LimitError(f"runs={runs:,} is over the limit of {MAX_RUNS:,}; a few thousand already give small errors.")
    # Eight bytes a number: totals by checkpoint, plays and profit by price, and a reserve and a revenue by round.
    results = 8 * policies * runs * (len(TOTALS) * checkpoints + 2 * len(market.prices))
    rounds = 8 * 2 * min(runs, CHUNK) * batch * market.mechanism.sees_revenue
    if results + rounds > MAX_BYTES:
        what = f"runs={runs:,}" if results > rounds else f"batch_size={batch:,}"
        raise LimitError(
            f"With {what} this study would hold {(results + rounds) / 2**30:,.1f} GiB, over the limit of "
            f"{MAX_BYTES >> 30} GiB; lower it, or split the study by policy or by seed."
        )


def _labelled(policies: Any, mechanism: Mechanism) -> dict[str, BasePolicy | None]:
    if isinstance(policies, Mapping):
        pairs = [(str(label), policy) for label, policy in policies.items()]
    else:
        listed = list(policies) if isinstance(policies, Iterable) and not isinstance(policies, str) else [policies]
        pairs = [(each if isinstance(each, str) else type(each).__name__, each) for each in listed]
    labels = [label for label, _ in pairs]
    if not labels or len(set(labels)) < len(labels):
        raise InputError(f"The policies are {labels}; give at least one, and a dict of labels if any repeat.")
    return {
        label: None if mechanism.is_auction and str(policy).lower() == HINDSIGHT else as_policy(policy, mechanism.kind)
        for label, policy in pairs
    }

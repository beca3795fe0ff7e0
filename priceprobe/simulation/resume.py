"""Finished chunks on disk, so that an interrupted study carries on where it stopped."""

import os
from pathlib import Path

import numpy as np

from priceprobe.simulation.fingerprint import fingerprint
from priceprobe.simulation.job import Job, Result


class ChunkStore:
    """A folder of results. Each is named by its job's fingerprint, so none goes stale."""

    def __init__(self, folder: str | os.PathLike[str], jobs: list[Job]) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._paths = {job.key: Path(folder, f"{fingerprint(job)}.npz") for job in jobs}

    def finished(self) -> dict[tuple[str, int], Result]:
        """The results that are there, by `Job.key`."""
        return {key: _load(path) for key, path in self._paths.items() if path.exists()}

    def save(self, job: Job, result: Result) -> None:
        path = self._paths[job.key]
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, **result)  # type: ignore[arg-type]
        partial.replace(path)


def _load(path: Path) -> Result:
    with np.load(path) as stored:
        return dict(stored)

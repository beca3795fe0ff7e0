"""Finished chunks on disk, so that an interrupted study carries on where it stopped."""

import functools
import hashlib
import io
import os
from pathlib import Path

import cloudpickle
import numpy as np
import torch

import priceprobe
from priceprobe.simulation.chunk import Job, Result


class ChunkStore:
    """A folder of results. Each is named by a hash of its job and of this library's code, so none goes stale."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, job: Job) -> Path:
        """Take this before the job runs: running it fills caches in the market."""
        return self.folder / f"{hashlib.sha256(_code() + _fingerprint(job)).hexdigest()[:32]}.npz"

    @staticmethod
    def load(path: Path) -> Result:
        with np.load(path) as stored:
            return dict(stored)

    @staticmethod
    def save(path: Path, result: Result) -> None:
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, allow_pickle=False, **result)
        partial.replace(path)


def _fingerprint(job: Job) -> bytes:
    """The job's contents as bytes. They are only ever hashed, never loaded."""
    buffer = io.BytesIO()
    pickler = _Describer(buffer)
    # Without the memo, the bytes do not depend on which equal objects happen to be the same object.
    pickler.fast = True
    pickler.dump(job)
    return buffer.getvalue()


class _Describer(cloudpickle.Pickler):
    def persistent_id(self, value: object) -> object:
        if isinstance(value, torch.Tensor):
            return value.tolist()
        # SciPy's distributions carry a generator that the markets never use.
        return "generator" if isinstance(value, np.random.RandomState) else None


@functools.cache
def _code() -> bytes:
    sources = sorted(Path(priceprobe.__file__).parent.rglob("*.py"))
    return b"".join([torch.__version__.encode(), *(hashlib.sha256(path.read_bytes()).digest() for path in sources)])

"""Seeds. Pyro and BoTorch draw from torch's global generator, so seeded work borrows it and hands it back."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# The generator is shared by all threads, and a Dask worker or a web server has several.
_BORROWED = threading.RLock()


def _forget_borrower() -> None:
    """A fork has only the thread that made it."""
    global _BORROWED
    _BORROWED = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_borrower)


def derive(*parts: object) -> int:
    """A seed that depends on ``parts`` alone, in any process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


@contextmanager
def seeded(seed: int | None, device: torch.device | str = "cpu") -> Iterator[None]:
    """Draw from ``seed`` inside the block and restore the generator after it. ``None`` changes nothing."""
    if seed is None:
        yield
        return
    device = torch.device(device)
    gpus = [device] if device.type == "cuda" else []
    with _BORROWED, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(int(seed))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(int(seed))
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Small tensors gain nothing from threads, sums must not depend on how many there are, and a fork has none."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def double_precision() -> Iterator[None]:
    """Tensors that users' code makes inside the block are float64, whatever the default is outside it.

    The default is shared by all threads, as is Pyro's stack of handlers, so one thread at a time is let in.
    """
    with _BORROWED:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(default)

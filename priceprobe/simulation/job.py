"""The unit of work: one policy on one chunk of runs."""

from dataclasses import dataclass

from priceprobe.core.checks import Array
from priceprobe.core.limits import Limits
from priceprobe.envs.base import Market
from priceprobe.envs.catalog import Catalog
from priceprobe.policies.base import BasePolicy

#: Runs per chunk. Changing it changes the results for a seed.
CHUNK = 250
#: A chunk of a catalog has about this many groups, over all its runs.
CHUNK_GROUPS = 1000

Result = dict[str, Array]


@dataclass(frozen=True)
class Job:
    """Everything that decides a chunk's result. A ``policy`` of ``None`` is the best fixed price in hindsight."""

    market: Market | Catalog
    policy: BasePolicy | None
    label: str
    chunk: int
    runs: int
    batch_size: int
    warm_start: int
    checkpoints: tuple[int, ...]
    seed: int
    device: str
    #: Those of a catalog. One product's are in its policy.
    limits: Limits | None = None

    @property
    def key(self) -> tuple[str, int]:
        return self.label, self.chunk

    @property
    def customers(self) -> int:
        return self.warm_start + self.checkpoints[-1]

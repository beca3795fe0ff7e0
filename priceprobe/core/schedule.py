"""When to refit."""

import math
from dataclasses import dataclass

#: However much data there is, a refit is never put off for less than this share of it.
_LEAST_GROWTH = 0.005


@dataclass(frozen=True)
class Schedule:
    """Refit once the data has grown by the share ``growth``, but after at least ``fewest`` and about ``most`` more."""

    growth: float
    fewest: float = 0
    most: float = math.inf

    def due(self, seen: float, seen_at_fit: float | None) -> bool:
        """Whether a fit to ``seen_at_fit`` customers, if there is one, is out of date. So is one to more than now."""
        if seen_at_fit is None or seen < seen_at_fit:
            return True
        return seen >= seen_at_fit + self.wait(seen_at_fit)

    def wait(self, seen: float) -> float:
        """The customers between a fit to ``seen`` and the next."""
        return max(self.fewest, min(self.growth * seen, max(self.most, _LEAST_GROWTH * seen)))

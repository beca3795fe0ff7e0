"""When a test may end: how sure it must be, and how long an outcome takes to be final."""

import numbers
from dataclasses import dataclass
from typing import Any

from priceprobe.core.checks import as_count
from priceprobe.core.errors import InputError

#: No outcome is waited for longer than this many days, or batches.
LONGEST_WINDOW = 365


@dataclass(frozen=True)
class Stopping:
    """The rule by which a live test and a rehearsal say stop.

    Attributes:
        tolerance: A price is right if it earns within this share of the best price's profit.
        confidence: How sure the test must be that its leader is right, allowing for being read every day.
        least_sales: Matured sales needed, at all prices together.
    """

    tolerance: float = 0.02
    confidence: float = 0.95
    least_sales: int = 100

    def __post_init__(self) -> None:
        for name, low, high, example in (
            ("tolerance", 0, 0.5, "0.02 for 2%"),
            ("confidence", 0.5, 0.995, "0.9 for 90%"),
        ):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
                raise InputError(f"{name}={value!r} must lie from {low:g} to {high:g}; write {example}.")
            object.__setattr__(self, name, float(value))
        object.__setattr__(self, "least_sales", as_count(self.least_sales, "least_sales", low=0))

    def is_met(self, confidence: Any, matured_sales: Any) -> Any:
        return (confidence >= self.confidence) & (matured_sales >= self.sales_needed)

    @property
    def sales_needed(self) -> int:
        return max(self.least_sales, 1)


def as_stopping(value: Any) -> Stopping:
    if not isinstance(value, Stopping | None):
        raise InputError(f"The stopping rule must be a priceprobe.Stopping, not {value!r}.")
    return value or Stopping()


def as_window(matures: Any) -> int:
    """The days, or batches, until an outcome is final."""
    if isinstance(matures, bool):
        raise InputError(f"matures={matures} must be a number of days, such as 14.")
    window = as_count(matures, "matures", low=0)
    if window > LONGEST_WINDOW:
        raise InputError(f"matures={window:,} is over the limit of {LONGEST_WINDOW}; give it in days.")
    return window

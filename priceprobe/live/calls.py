"""The arguments of `Experiment.ask_many`, `tell_many` and `record`, as they are handed on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from priceprobe.live import inputs, times
from priceprobe.live.outcomes import Given


class Visitors(NamedTuple):
    """Who asks or is told, when, and in which group.

    Attributes:
        group: As it was given: one for all, or one each.
        source: The ``ids`` as they were given, by which other arguments may be lined up. See `inputs.for_each`.
    """

    ids: list[str]
    moments: list[times.Moment]
    group: Any
    source: Any

    @classmethod
    def of(cls, source: Any, at: Any, group: Any, zone: ZoneInfo) -> Self:
        ids = inputs.as_ids(source)
        if isinstance(at, str) or not isinstance(at, Iterable):
            moments = [times.as_moment(at, zone)] * len(ids)
        else:
            moments = [times.as_moment(each, zone) for each in inputs.for_each(at, ids, "at", source)]
        return cls(ids, moments, group, source)


@dataclass(frozen=True)
class Recording:
    """The arguments of `Experiment.record`, unchecked. Those about what the sales brought are ``given``."""

    day: Any
    visitors: Any
    sales: Any
    given: Given
    as_of: Any
    shares: Any
    replace: bool

    @property
    def is_table(self) -> bool:
        """Whether a table must stand in place of the day, or of its visitors."""
        return self.visitors is None or self.sales is None

"""What the report of one product and that of a catalog have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd
from markupsafe import Markup

from priceprobe.analysis import figures
from priceprobe.analysis.days_left import DaysLeft
from priceprobe.analysis.earned import Earned
from priceprobe.live import traffic
from priceprobe.live.days import Days

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MISMATCHED = "Do not decide yet: the recorded traffic does not match the shares."
BROKEN = "Do not decide yet: the latest counts are broken."
CONTRADICTED = "Do not decide by this model: the data contradicts it."


class DailyAccounts(Protocol):
    def daily(self) -> pd.DataFrame: ...

    def shares(self) -> pd.DataFrame: ...


class BaseReport(ABC):
    """For a catalog, the ``days`` are those of all its groups as one product."""

    stop: bool
    confidence: float
    earned: Earned | None
    warnings: list[str]

    def __init__(self, days: Days, accounts: DailyAccounts, protect: Callable[[Any], None], check_split: bool) -> None:
        self._plan, self._by_day, self._protect = days.plan, accounts, protect
        self.matures: int = days.window
        self.set_aside: dict[date, str] = {date.fromordinal(day): reason for day, reason in days.set_aside.items()}
        records = [each for each in days.log.records if each["day"] not in days.set_aside]
        self._mismatch = traffic.mismatch(records, len(days.prices)) if check_split else None

    @property
    @abstractmethod
    def days_left(self) -> DaysLeft: ...

    @abstractmethod
    def as_html(self) -> Markup: ...

    @property
    @abstractmethod
    def _earnings(self) -> str:
        """What its money is called."""

    @property
    @abstractmethod
    def _totals(self) -> tuple[int, int]:
        """The visitors and the sales that it rests on."""

    @property
    @abstractmethod
    def _no_forecast(self) -> str | None:
        """Why `days_left` would mean nothing, if so."""

    @cached_property
    def daily(self) -> pd.DataFrame:
        """A row per day: visitors, sales, profit per visitor so far, its ``state``, and ``earned`` up to it."""
        return self._by_day.daily()

    @cached_property
    def shares(self) -> pd.DataFrame:
        """The share of each day's visitors that each price had.

        In a catalog the columns are bands of prices, as percentages of the list price.
        """
        return self._by_day.shares()

    def key_figures(self) -> list[figures.KeyFigure]:
        """The figures at the top of the report's page, each with a name, a value and a remark, as text."""
        visitors, sales = self._totals
        return [
            figures.money(self.earned, sales > 0),
            figures.days_left(self._no_forecast or self.days_left),
            figures.confidence(self.confidence, self._plan.stopping.confidence),
            figures.traffic(self._plan.mechanism, visitors, sales),
        ]

    def plot_days(self, axes: "list[Axes] | None" = None) -> "list[Axes]":
        """Plot the shares, the profit per visitor and, with a control, the money earned, over time."""
        from priceprobe.analysis.timeline import plot_days

        return plot_days(self.daily, self.shares, self._plan.mechanism, self._earnings, axes)

    def html(self, path: str | os.PathLike[str], title: str = "Live price test") -> None:
        """Write one self-contained HTML page."""
        from priceprobe.analysis import page

        self._protect(path)
        page.write(self.as_html(), path, title)

    def _set_aside_by_name(self) -> dict[str, str]:
        return {str(day): reason for day, reason in self.set_aside.items()}

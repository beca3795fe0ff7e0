"""The result of ``fit(..., by=...)``."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.analysis.catalog_page import Findings
from priceprobe.analysis.price_list import PriceList, Total
from priceprobe.analysis.summary import Summary
from priceprobe.core.checks import unknown
from priceprobe.core.errors import InputError
from priceprobe.core.groups import Batch
from priceprobe.data.export import export
from priceprobe.data.groups import as_index, group_key
from priceprobe.fitting.catalog import Described
from priceprobe.fitting.result import Fit
from priceprobe.models import PriceModel
from priceprobe.models.catalog import explaining
from priceprobe.models.catalog.hierarchy import Hierarchy

#: Labels that the error for an unknown one lists.
_LABELS_NAMED = 50


class Fits(Mapping[Any, Fit]):
    """A `Fit` per group, by label, and what they come to as a catalog.

    Gains are always judged by a pooled model, even where the prices were chosen by separate fits: those would credit
    each group's winner with its luck. ``training`` holds the hyperparameters of separate fits, if any were trained.
    """

    def __init__(
        self,
        described: Described,
        fits: list[Fit],
        pooled: Callable[[], tuple[list[Fit], Hierarchy | None]],
        notes: list[str],
    ) -> None:
        self._described, self._pool, self.notes = described, pooled, notes
        self.by = described.by[0] if len(described.by) == 1 else described.by
        self._fits, self._first = dict(zip(described.rows.groups, fits, strict=True)), fits[0]
        self.training = self._first.training

    def __getitem__(self, label: Any) -> Fit:
        if label not in self._fits:
            # The file may have stored or spelled it another way.
            label = next((each for each in self._fits if group_key(each) == group_key(label)), label)
        if label not in self._fits:
            raise KeyError(*unknown("group", label, self._fits, _LABELS_NAMED).args)
        return self._fits[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def best_price(self) -> pd.Series:
        """The price to choose for each group."""
        return pd.Series(
            [fit.best_price for fit in self.values()], as_index(list(self), self._described.by), name="best_price"
        )

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Every group's curve, with its label in the first columns."""
        parts = [fit.columns() for fit in self.values()]
        frame = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        labels = as_index(list(self), self._described.by).repeat([len(fit.prices) for fit in self.values()])
        return frame.set_axis(labels).reset_index(allow_duplicates=True)

    @cached_property
    def _pooled(self) -> tuple[list[Fit], Hierarchy | None]:
        return self._pool()

    @cached_property
    def _findings(self) -> Findings:
        groups, (judges, hierarchy), fits = self._described.groups, self._pooled, list(self.values())
        counts = groups.laid_out(np.hstack([[fit.counts.visitors.sum(0), fit.counts.sales.sum(0)] for fit in fits]))
        summaries = (_stacked(batch, judges) for batch in groups.batches)
        prices = PriceList(groups, summaries, counts[0].sum(1), groups.base, np.array([fit.best for fit in fits]))
        base_name = "the list prices" if groups.has_list_price else "the middle tested prices"
        words = prices.sentences(self._first.earnings, self._first.mechanism.customer, base_name)
        if not counts[1].any():
            words = ["Nothing sold, so the curves are only upper bounds and the best prices are guesses."]
        notes = [*self.notes, *prices.concerns(groups.listed, base_name), *self._first.general_warnings]
        return Findings(
            prices,
            counts[0],
            counts[1],
            groups.listed,
            words,
            notes,
            explaining.explained(hierarchy),
            self._first.earnings,
            self._first.mechanism,
        )

    @property
    def price_list(self) -> pd.DataFrame:
        """A row per group: its best price, and the ``gain`` per visitor over its list price, with a 90% interval."""
        return self._findings.table()

    @property
    def gain(self) -> Total:
        """That of the price list over the list prices, for as many visitors as each group had in the data."""
        return self._findings.prices.gain

    @property
    def over_one_price(self) -> Total:
        """That of the price list over the best single price for all, as a share of each group's list price."""
        return self._findings.prices.over_one_price

    @property
    def explained(self) -> pd.DataFrame:
        """How much of the difference between groups each feature accounts for, in level and in slope."""
        return self._findings.explained

    @property
    def effects(self) -> pd.DataFrame:
        """What each value of each feature adds to the log odds of buying, and to their slope in log price."""
        return explaining.effects(self._pooled[1])

    def recommendation(self) -> str:
        """The answer in words."""
        return "\n".join(self._findings.words)

    @property
    def warnings(self) -> list[str]:
        """Those about the whole catalog, and then each group's."""
        return [*self._findings.warnings, *(f"{label}: {each}" for label, fit in self.items() for each in fit.warnings)]

    def prior(self, prices: Any) -> PriceModel:
        """A one-product model with no data, and with the hyperparameters that ``train=`` learned."""
        return self._first.model.like(prices)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write those hyperparameters as JSON, for ``models.load(path, prices)``."""
        self._first.save(path, counts=False)

    def to_arviz(self) -> Any:
        """The chains of ``train="nuts"``, as ArviZ's ``InferenceData``."""
        if not (self.training and self.training.chains):
            raise InputError("These groups share no chains; fit with train='nuts', or call to_arviz() on one group.")
        return self.training.chains.to_arviz()

    def report(self, path: str | os.PathLike[str], title: str = "Price tests") -> None:
        """Write one self-contained HTML page: the total, a table of the groups, and each one's curve."""
        from priceprobe.analysis import page

        page.write(self._findings.as_html([fit.warnings for fit in self.values()]), path, title)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `price_list` as .csv, .xlsx or .parquet."""
        export(self.price_list.reset_index(allow_duplicates=True), path)

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe fit --by ... --json`` prints."""
        groups = {" / ".join(group_key(label)): fit.to_dict() for label, fit in self.items()}
        return self._findings.to_dict() | {"groups": groups, "warnings": self._findings.warnings}

    def _contradicted(self) -> list[str]:
        return [f"{label}: {each}" for label, fit in self.items() for each in fit.grave_warnings]

    def _repr_html_(self) -> str:
        return self._findings.in_notebook(self._contradicted())

    def __repr__(self) -> str:
        return self._findings.as_text(self._contradicted())


def _stacked(batch: Batch, fits: list[Fit]) -> Summary:
    parts = [fits[index].summary for index in batch.members]
    size = min(len(each.profit) for each in parts)
    profit = np.stack([each.profit[:size] for each in parts], 1)
    rates = None if parts[0].rates is None else np.stack([fits[index].draws[:size] for index in batch.members], 1)
    names = "prices", "margin", "dearest", "sales"
    prices, margin, dearest, sales = (np.array([getattr(each, name) for each in parts]) for name in names)
    return Summary(profit, prices, margin, dearest, sales, rates=rates)

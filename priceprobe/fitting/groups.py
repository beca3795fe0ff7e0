"""The result of ``fit(..., by=...)``."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.analysis.text import amount
from priceprobe.core.checks import unknown
from priceprobe.core.errors import InputError
from priceprobe.data.labels import label_key
from priceprobe.fitting.result import Fit
from priceprobe.models import PriceModel


class Fits(Mapping[Any, Fit]):
    """A `Fit` per group, by label. ``training`` holds the hyperparameters they share, if any were trained."""

    def __init__(self, by: Any, fits: dict[Any, Fit], notes: list[str]) -> None:
        self.by, self._fits, self.notes = by, fits, notes
        self._first = next(iter(fits.values()))
        self.training = self._first.training

    def __getitem__(self, label: Any) -> Fit:
        if label not in self._fits:
            # The file may have stored or spelled it another way.
            label = next((each for each in self._fits if label_key(each) == label_key(label)), label)
        if label not in self._fits:
            raise KeyError(*unknown("group", label, list(self._fits)[:50]).args)
        return self._fits[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def best_price(self) -> pd.Series:
        return pd.Series({label: fit.best_price for label, fit in self.items()}, name="best_price").rename_axis(self.by)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Every group's curve, with its label in the first column."""
        parts = [fit.columns() for fit in self.values()]
        frame = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        labels = [label for label, fit in self.items() for _ in fit.prices]
        frame.insert(0, self.by, labels, allow_duplicates=True)
        return frame

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, *(f"{label}: {each}" for label, fit in self.items() for each in fit.warnings)]

    def prior(self, prices: Any) -> PriceModel:
        """A model for a new product, with the shared hyperparameters and no data."""
        return self._first.model.like(prices)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the shared hyperparameters as JSON, for ``models.load(path, prices)``."""
        self._first.save(path, counts=False)

    def to_arviz(self) -> Any:
        """The chains of ``train="nuts"``, as ArviZ's ``InferenceData``."""
        if not (self.training and self.training.chains):
            raise InputError("These groups share no chains; fit with train='nuts', or call to_arviz() on one group.")
        return self.training.chains.to_arviz()

    def report(self, path: str | os.PathLike[str], title: str = "Price tests") -> None:
        """Write one self-contained HTML page, with a section per group."""
        from priceprobe.analysis.page import write_page

        write_page({label: (fit, fit) for label, fit in self.items()}, path, title, self.notes)

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe fit --by ... --json`` prints."""
        return {"groups": {str(label): fit.to_dict() for label, fit in self.items()}, "warnings": self.notes}

    def __repr__(self) -> str:
        rows = [[label, f"{fit.visitors:,}", f"{fit.sales:,}", amount(fit.best_price)] for label, fit in self.items()]
        table = pd.DataFrame(rows, columns=[self.by, "visitors", "sales", "best"]).to_string(index=False, max_rows=60)
        notes = [f"Warning: {each}" for each in self.warnings]
        return "\n".join([table, "", *notes[:20], *[f"… and {len(notes) - 20} more warnings"] * (len(notes) > 20)])

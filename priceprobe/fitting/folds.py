"""Folds for cross-validation, and the log scores of predictions for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import Counts, Rows
from priceprobe.fitting.people import Answers
from priceprobe.fitting.posterior import draws_of, loaded
from priceprobe.models.registry import ModelSource

#: No outcome is scored as less likely than this, so that a single surprise cannot decide the ranking.
_LEAST_CHANCE = 1e-6


@dataclass(frozen=True)
class Folds:
    """Of all the ``counts``, the ``(folds, prices)`` visitors who are held out, and their sales."""

    counts: Counts
    shown: Array
    sold: Array

    @staticmethod
    def of_visitors(counts: Counts, folds: int, rng: np.random.Generator) -> "Folds":
        """Each visitor is put in a fold at random."""
        sales = counts.sales.sum(0)
        sold, left = (
            rng.multinomial(each.astype(np.int64), [1 / folds] * folds).T
            for each in (sales, counts.visitors.sum(0) - sales)
        )
        return Folds(counts, (sold + left).astype(float), sold.astype(float))

    @cached_property
    def training(self) -> list[Counts]:
        """For each fold, the counts of all the others."""
        return [
            Counts(self.counts.prices, self.counts.visitors - shown, self.counts.sales - sold)
            for shown, sold in zip(self.shown, self.sold, strict=True)
        ]

    def draws(self, source: ModelSource, n: int) -> Array:
        """``(folds, n, prices)`` demand, from one model with a run for each fold."""
        return draws_of(loaded(source, self.training), self.training, n)

    def log_scores(self, predictions: Mapping[str, Array]) -> pd.DataFrame:
        """Those of each model's ``(folds, prices)`` rates, best first."""
        return _log_scores(predictions, self.shown, self.sold)


@dataclass(frozen=True)
class PeopleFolds(Folds):
    """Folds that each hold whole people. The further arrays have an entry for each row."""

    fold: Codes
    person: Codes
    price: Codes
    visitors: Array
    sales: Array

    @staticmethod
    def of(rows: Rows, folds: int, rng: np.random.Generator) -> "PeopleFolds":
        counts, at = rows.counts()[0], rows.members()[0]
        person, price = crossed(cast(Codes, rows.person)[at]), crossed(rows.price[at])
        people = person.max() + 1
        if people < folds:
            raise InputError(f"There are {people} people, too few for {folds} folds; check person=, or lower folds=.")
        fold, (shown, sold) = (rng.permutation(people) % folds)[person], np.zeros((2, folds, len(counts.prices)))
        np.add.at(shown, (fold, price), rows.visitors[at])
        np.add.at(sold, (fold, price), rows.sales[at])
        return PeopleFolds(counts, shown, sold, fold, person, price, rows.visitors[at], rows.sales[at])

    @cached_property
    def _answers(self) -> Answers:
        return Answers.of(self.person, self.price, self.visitors, self.sales)

    def draws(self, source: ModelSource, n: int) -> Array:
        by_fold = zip(super().draws(source, n), self.training, strict=True)
        return np.stack([self._answers.stretched(draws, counts, counts.visitors) for draws, counts in by_fold])

    def log_scores(self, predictions: Mapping[str, Array]) -> pd.DataFrame:
        by_row = {name: rate[self.fold, self.price] for name, rate in predictions.items()}
        return _log_scores(by_row, self.visitors, self.sales, self.person)


def _log_scores(
    predictions: Mapping[str, Array], shown: Array, sold: Array, person: Codes | None = None
) -> pd.DataFrame:
    """The rates are by fold and price; or by row, if each row's ``person`` is given for the standard errors."""
    weight = np.stack([sold, shown - sold])
    logs = {name: np.log(np.clip([rate, 1 - rate], _LEAST_CHANCE, 1)) for name, rate in predictions.items()}

    def mean_and_error(values: Array) -> tuple[float, float]:
        mean = np.average(values, weights=weight)
        if person is not None:
            return mean, float(np.linalg.norm(np.bincount(person, (weight * (values - mean)).sum(0))) / weight.sum())
        return mean, np.sqrt(np.average((values - mean) ** 2, weights=weight) / weight.sum())

    best = max(logs.values(), key=lambda values: mean_and_error(values)[0])
    rows = {name: (*mean_and_error(values), *mean_and_error(best - values)) for name, values in logs.items()}
    table = pd.DataFrame.from_dict(rows, "index", columns=["log_score", "log_score_se", "behind", "behind_se"])
    return table.sort_values("behind").rename_axis("model")

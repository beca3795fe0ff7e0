"""`compare`: which model predicts held-out visitors best."""

from collections.abc import Hashable, Iterable, Mapping
from typing import cast

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe.core.checks import Array, as_count
from priceprobe.core.errors import InputError
from priceprobe.data.files import Source
from priceprobe.data.groups import Names
from priceprobe.fitting import costs
from priceprobe.fitting.counts import Codes, Counts, Rows, crossed
from priceprobe.fitting.people import Answers
from priceprobe.fitting.posterior import draws_of, loaded
from priceprobe.fitting.sales import SaleColumns, read_rows
from priceprobe.fitting.surveys import require_people, with_implied_answers
from priceprobe.fitting.value_scores import value_scores
from priceprobe.models.registry import ModelSource
from priceprobe.seeding import seeded

_DRAWS = 500


def compare(
    data: Source,
    models: Iterable[ModelSource] | Mapping[str, ModelSource] = ("logit-gp", "monotone-gp", "gp", "beta"),
    *,
    price: Hashable = "price",
    sales: Hashable | None = None,
    visitors: Hashable | None = None,
    value: Hashable | None = None,
    units: Hashable | None = None,
    cost: float | Hashable | None = None,
    person: Hashable | None = None,
    ignore: Names = None,
    folds: int = 5,
    decimal: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank demand models by cross-validation over visitors, or over whole people, best first.

    The columns are named as for `fit`.

    Returns:
        By model: ``log_score``, the mean log probability of a held-out outcome; ``behind``, its gap to the best
        model; the standard error of each; and ``coverage``, the share of held-out sales counts per price that fall
        in the model's 90% predictive interval. With ``value`` or ``units``, ``value_error`` is the root mean square
        error of the model's mean value on held-out sales, and ``value_behind`` its gap to the best model's, with a
        standard error. Give `models.Valued` pairs to compare models of values.
    """
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        names = [each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__) for each in listed]
        if len(set(names)) < len(names):
            raise InputError(f"The models {names} repeat a name; give a dict from labels to models.")
        models = dict(zip(names, listed, strict=True))
    named = SaleColumns(price, sales, visitors, value, units)
    rows = read_rows(data, named, decimal=decimal, cost=costs.cost_column(cost), person=person, ignore=ignore)
    require_people(rows, [])
    rows = with_implied_answers(rows)
    rows.table.warn()
    counts, folds = rows.counts()[0], as_count(folds, "folds", low=2)
    rng = np.random.default_rng(seed)
    people = None if rows.person is None else _People(rows, folds, rng)
    shown, sold = people.held_out() if people else held_out(counts, folds, rng)
    training = [Counts(counts.prices, counts.visitors - n, counts.sales - s) for n, s in zip(shown, sold, strict=True)]
    jitter, predictions, coverage = rng.random(shown.shape), {}, {}
    for name, choice in models.items():
        with seeded(seed):
            draws = draws_of(loaded(choice, training), training, _DRAWS)
        if people:
            draws = np.stack(
                [people.answers.stretched(*each, each[1].visitors) for each in zip(draws, training, strict=True)]
            )
        draws = draws.transpose(1, 0, 2)
        predictions[name] = draws.mean(0)
        # Counts are discrete, so each is given a random place within its own step of the predictive distribution.
        place = (stats.binom.cdf(sold - 1, shown, draws) + jitter * stats.binom.pmf(sold, shown, draws)).mean(0)
        coverage[name] = (np.abs(place - 0.5) <= 0.45)[shown > 0].mean()
    scores = people.log_scores(predictions) if people else log_scores(predictions, shown, sold)
    scores = scores.assign(coverage=pd.Series(coverage))
    if rows.worth is None:
        return scores
    with seeded(seed):
        of_values = value_scores(rows, models, costs.margins(rows, cost, None)[0][0], folds, rng)
    return scores.join(of_values).sort_values(["behind", "value_behind"])


class _People:
    """Folds that each hold whole people."""

    def __init__(self, rows: Rows, folds: int, rng: np.random.Generator) -> None:
        at = rows.members()[0]
        self.person, self.price = crossed(cast(Codes, rows.person)[at]), crossed(rows.price[at])
        self.visitors, self.sales, people = rows.visitors[at], rows.sales[at], self.person.max() + 1
        if people < folds:
            raise InputError(f"There are {people} people, too few for {folds} folds; check person=, or lower folds=.")
        self.fold, self.shape = (rng.permutation(people) % folds)[self.person], (folds, self.price.max() + 1)
        self.answers = Answers.of(self.person, self.price, self.visitors, self.sales)

    def held_out(self) -> Array:
        found = np.zeros((2, *self.shape))
        for total, values in zip(found, (self.visitors, self.sales), strict=True):
            np.add.at(total, (self.fold, self.price), values)
        return found

    def log_scores(self, predictions: Mapping[str, Array]) -> pd.DataFrame:
        each_row = {name: rate[self.fold, self.price] for name, rate in predictions.items()}
        return log_scores(each_row, self.visitors, self.sales, self.person)


def held_out(counts: Counts, folds: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """``(folds, prices)`` visitors and sales, with each visitor put in a fold at random."""
    sales = counts.sales.sum(0)
    sold, left = (
        rng.multinomial(each.astype(np.int64), [1 / folds] * folds).T
        for each in (sales, counts.visitors.sum(0) - sales)
    )
    return (sold + left).astype(float), sold.astype(float)


def log_scores(
    predictions: Mapping[str, Array], shown: Array, sold: Array, person: Codes | None = None
) -> pd.DataFrame:
    """Scores of predicted rates, best first. No rate counts as nearer 0 or 1 than 1e-6.

    The rates are by fold and price; or by row, if each row's ``person`` is given for the standard errors.
    """
    weight = np.stack([sold, shown - sold])
    logs = {name: np.log(np.clip([rate, 1 - rate], 1e-6, 1)) for name, rate in predictions.items()}

    def mean_and_error(values: Array) -> tuple[float, float]:
        mean = np.average(values, weights=weight)
        if person is not None:
            return mean, float(np.linalg.norm(np.bincount(person, (weight * (values - mean)).sum(0))) / weight.sum())
        return mean, np.sqrt(np.average((values - mean) ** 2, weights=weight) / weight.sum())

    best = max(logs.values(), key=lambda values: mean_and_error(values)[0])
    rows = {name: (*mean_and_error(values), *mean_and_error(best - values)) for name, values in logs.items()}
    table = pd.DataFrame.from_dict(rows, "index", columns=["log_score", "log_score_se", "behind", "behind_se"])
    return table.sort_values("behind").rename_axis("model")

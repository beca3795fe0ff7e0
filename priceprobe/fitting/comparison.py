"""`compare`: which model predicts held-out visitors best."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe.core.checks import Array, as_count
from priceprobe.core.errors import InputError
from priceprobe.data.files import Source
from priceprobe.data.groups import Names
from priceprobe.fitting import costs
from priceprobe.fitting.folds import Folds, PeopleFolds
from priceprobe.fitting.sales import SaleColumns, read_rows
from priceprobe.fitting.surveys import require_people, with_implied_answers
from priceprobe.fitting.value_scores import value_scores
from priceprobe.models.registry import ModelSource
from priceprobe.seeding import seeded

#: Posterior draws in each fold.
_DRAWS = 500
#: The probability of the predictive interval.
_INTERVAL = 0.9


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

    The data and its columns are given as for `fit`.

    Args:
        models: Names, models or model classes, or a mapping from labels to them.
        folds: The parts that the visitors are split into. Each is predicted from all the others.
        seed: For the split and the posterior draws.

    Returns:
        By model: ``log_score``, the mean log probability of a held-out outcome; ``behind``, its gap to the best
        model; the standard error of each; and ``coverage``, the share of held-out sales counts per price that fall
        in the model's 90% predictive interval. With ``value`` or ``units``, ``value_error`` is the root mean square
        error of the model's mean value on held-out sales, and ``value_behind`` its gap to the best model's, with a
        standard error. Give `models.Valued` pairs to compare models of values.
    """
    models, folds, seed = _labelled(models), as_count(folds, "folds", low=2), as_count(seed, "seed", low=0)
    named = SaleColumns(price, sales, visitors, value, units)
    rows = read_rows(data, named, decimal=decimal, cost=costs.cost_column(cost), person=person, ignore=ignore)
    require_people(rows, [])
    rows = with_implied_answers(rows)
    rows.table.warn()
    rng = np.random.default_rng(seed)
    split = Folds.of_visitors(rows.counts()[0], folds, rng) if rows.person is None else PeopleFolds.of(rows, folds, rng)
    jitter, predictions, coverage = rng.random(split.shown.shape), {}, {}
    for name, source in models.items():
        with seeded(seed):
            draws = split.draws(source, _DRAWS)
        predictions[name], coverage[name] = draws.mean(1), _coverage(split, draws, jitter)
    scores = split.log_scores(predictions).assign(coverage=pd.Series(coverage))
    if rows.worth is None:
        return scores
    with seeded(seed):
        of_values = value_scores(rows, models, costs.margins(rows, cost, None)[0][0], folds, rng)
    return scores.join(of_values).sort_values(["behind", "value_behind"])


def _labelled(models: Iterable[ModelSource] | Mapping[str, ModelSource]) -> Mapping[str, ModelSource]:
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        names = [each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__) for each in listed]
        if len(set(names)) < len(names):
            raise InputError(f"The models {names} repeat a name; give a dict from labels to models.")
        models = dict(zip(names, listed, strict=True))
    if not models:
        raise InputError("models is empty; give at least one, such as ['logit-gp', 'beta'].")
    return models


def _coverage(split: Folds, draws: Array, jitter: Array) -> float:
    """Counts are discrete, so ``jitter`` gives each a random place in its own step of the predictive distribution."""
    shown, sold = split.shown[:, None], split.sold[:, None]
    place = stats.binom.cdf(sold - 1, shown, draws).mean(1) + jitter * stats.binom.pmf(sold, shown, draws).mean(1)
    return float((np.abs(place - 0.5) <= _INTERVAL / 2)[split.shown > 0].mean())

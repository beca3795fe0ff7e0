"""Which model of values predicts held-out sales best."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from priceprobe.analysis.values.huge import huge
from priceprobe.core.checks import Array, positions
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import POSTED
from priceprobe.core.values import Values
from priceprobe.fitting.codes import crossed
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.worth import fed, sales_with_worth, values_of
from priceprobe.models.registry import ModelSource, build, value_model_of


def value_scores(
    rows: Rows, models: Mapping[str, ModelSource], margin: Array, folds: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Squared error is a proper score for a mean, which is all that a model of values claims."""
    prices, at = rows.listed[0], sales_with_worth(rows, rows.members()[0])
    if len(at) < folds:
        raise InputError(f"Only {len(at)} rows have a sale, too few for {folds} folds; lower folds=.")
    values = values_of(rows, at, prices, margin)
    owner = np.arange(len(at)) if rows.person is None else crossed(rows.person[at])
    fold, scored = (rng.permutation(owner.max() + 1) % folds)[owner], ~huge(values, 1, margin)[0]
    training = Values.joined(values.where(fold != run).placed(run) for run in range(folds))
    squares, weight = {}, values.sums[0] * scored / (values.sums[0] @ scored)
    for name, source in models.items():
        model = fed(value_model_of(build(source, prices, POSTED), prices, margin).spread(folds), prices, training)
        mean = model.belief().mean.detach().numpy()[:, positions(prices, model.prices.numpy())]
        squares[name] = weight * (values.mean - mean[fold, values.keys[2]]) ** 2
    best, found = min(squares.values(), key=np.sum), {}
    for name, each in squares.items():
        error, least = np.sqrt([each.sum(), best.sum()])
        gaps = np.bincount(owner, each - best)
        found[name] = error, error - least, gaps.std() * np.sqrt(len(gaps)) / max(error + least, 1e-300)
    return pd.DataFrame.from_dict(found, "index", columns=["value_error", "value_behind", "value_behind_se"])

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import priceprobe as pp
from priceprobe import models
from priceprobe.fitting.counts import Counts
from priceprobe.fitting.folds import Folds

PRICES = np.linspace(10, 50, 120)


@pytest.fixture(scope="module")
def counts():
    """Synthetic counts on a long list of prices, and the folds that `compare` makes of them."""
    shown = np.full(len(PRICES), 40.0)
    sales = np.random.default_rng(1).binomial(40, 0.6 - PRICES / 100).astype(float)
    folds = Folds.of_visitors(Counts(PRICES, shown[None], sales[None]), 2, np.random.default_rng(0))
    return pd.DataFrame({"price": PRICES, "n": shown, "bought": sales}), folds


def by_dense_gp(visitors, sales):
    """GPyTorch's own posterior, with no low-rank algebra."""
    model = models.DemandGP(PRICES, anchor=0).update(visitors, sales)
    with torch.no_grad():
        return model.exact_gp()(model.x[:, None]).mean.numpy()


def by_beta(visitors, sales):
    return (1 + sales) / (2 + visitors)


def by_own_fit(name):
    def rates(visitors, sales):
        table = pd.DataFrame({"price": PRICES, "n": visitors, "bought": sales})
        return pp.fit(table, visitors="n", model=name).draws.mean(0)

    return rates


@pytest.mark.filterwarnings("ignore:The input matches the stored training data")
@pytest.mark.parametrize(
    ("name", "alone"),
    [("gp", by_dense_gp), ("beta", by_beta), *((name, by_own_fit(name)) for name in ("logit-gp", "monotone-gp"))],
)
def test_scores_are_those_of_fitting_each_fold_alone(counts, name, alone):
    table, folds = counts
    assert (folds.shown.sum(0) == table["n"]).all() and (folds.sold.sum(0) == table["bought"]).all()
    total = 0
    for shown, sold in zip(folds.shown, folds.sold, strict=True):
        rate = alone(table["n"].to_numpy() - shown, table["bought"].to_numpy() - sold)
        total += sold @ np.log(rate) + (shown - sold) @ np.log1p(-rate)
    score = pp.compare(table, [name], visitors="n", folds=2)["log_score"][name]
    assert score == pytest.approx(total / table["n"].sum(), abs=5e-4 if name == "beta" else 1e-4)


def test_coverage_is_that_of_the_beta_binomial(counts):
    table, folds = counts
    sales, visitors = table["bought"].to_numpy() - folds.sold, table["n"].to_numpy() - folds.shown
    predictive = stats.betabinom(folds.shown, 1 + sales, 1 + visitors - sales)
    low, high = predictive.cdf(folds.sold - 1), predictive.cdf(folds.sold)
    inside = (high.clip(0.05, 0.95) - low.clip(0.05, 0.95)) / (high - low)
    coverage = pp.compare(table, ["beta"], visitors="n", folds=2)["coverage"]["beta"]
    assert coverage == pytest.approx(inside.mean(), abs=0.025)


@pytest.mark.parametrize(("options", "words"), [({"models": []}, "models is empty"), ({"seed": -1}, "seed")])
def test_bad_options_are_named(counts, options, words):
    with pytest.raises(pp.InputError, match=words):
        pp.compare(counts[0], visitors="n", **options)

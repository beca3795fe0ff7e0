"""`fit` on field data: held-out scores, transfer between products, and speed."""

import itertools
import tempfile
import warnings
from functools import partial
from pathlib import Path

import markets
import numpy as np
import pandas as pd
import torch
from common import main, show
from scipy import special
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from speed import seconds

import priceprobe as pp
from priceprobe import envs, policies
from priceprobe.fitting.folds import Folds
from priceprobe.fitting.sales import SaleColumns, read_rows


def monotone(options):
    """40 generated markets: coverage, and the worst miss of true demand in standard errors of the highest rate."""
    entrants, rows = {"monotone-gp": "monotone-gp", "the paper's": partial(pp.models.MonotoneGP, anchor=0)}, {}
    for (name, model), each in itertools.product(entrants.items(), (2000, 10**6)):
        covered, missed = [], []
        for index in range(40):
            market = envs.random_market(5, index).market
            demand = market.demand[0]
            sales = np.random.default_rng(index).binomial(each, demand)
            data = pd.DataFrame({"price": market.prices, "n": each, "bought": sales})
            with warnings.catch_warnings(action="ignore", category=pp.NumericalWarning):
                curve = pp.fit(data, visitors="n", model=model).curve
            covered.append(((curve["low"] <= demand) & (demand <= curve["high"])).mean())
            missed.append((curve["demand"] - demand).abs().max() / np.sqrt((demand * (1 - demand)).max() / each))
        rows[f"{name}, {each:,} visitors a price"] = np.mean(covered), np.median(missed), max(missed)
    show(pd.DataFrame(rows, ["coverage", "median miss", "worst miss"]).T)


def logistic(x, visitors, sales):
    z = ((x - x.mean()) / x.std())[:, None]
    fitted = LogisticRegression(C=1e6).fit(
        np.vstack([z, z]), [1] * len(x) + [0] * len(x), np.append(sales, visitors - sales)
    )
    return fitted.predict_proba(z)[:, 1]


def isotonic(x, visitors, sales):
    """Smoothed by one visitor per price who buys at the overall rate."""
    rate = (sales + sales.sum() / visitors.sum()) / (visitors + 1)
    return IsotonicRegression(increasing=False).fit_transform(x, rate, sample_weight=visitors + 1)


def scores(options):
    """Mean held-out log probability per visitor, over 10 folds."""
    loans = read_rows(markets.DATA / "loan_offers.csv", SaleColumns("rate", "applied"), by="risk")
    sets = {
        name: read_rows(markets.DATA / f"{name}.csv", SaleColumns("price")).counts()[0]
        for name in ("bednets", "malaria_act")
    }
    rows = {}
    for name, counts in (sets | dict(zip(loans.groups, loans.counts(), strict=True))).items():
        folds = Folds.of_visitors(counts, 10, np.random.default_rng(0))
        found = {"default": folds.draws("logit-gp", 2000).mean(1)}
        for rival in (logistic, isotonic):
            found[rival.__name__] = np.array([rival(f.prices, f.visitors[0], f.sales[0]) for f in folds.training])
        table = folds.log_scores(found)
        rows[name] = table["log_score"].loc[list(found)].map("{:.5f}".format)
        rows[name]["± se of a score"] = f"{table['log_score_se'].max():.4f}"
        rows[name]["default behind the best"] = "{behind:.5f} ± {behind_se:.5f}".format(**table.loc["default"])
    show(pd.DataFrame(rows).T)


def family(rng, count: int) -> np.ndarray:
    """Demand on the shelf for related products: about 3% convert at the middle price, and slopes are alike."""
    x = markets.SHELF / 59 - 1
    return special.expit(rng.normal(-3.5, 0.3, (count, 1)) - rng.normal(1.8, 0.4, (count, 1)) * x)


def transfer(options):
    """Train on 50 products with 9,000 visitors each; then each run meets a new product of the same family."""
    rng = np.random.default_rng(0)
    sales = rng.binomial(1000, family(rng, 50))
    data = pd.DataFrame({"sku": np.repeat(range(50), 9), "price": np.tile(markets.SHELF, 50), "bought": sales.flat})
    prior = pp.fit(data.assign(n=1000), visitors="n", by="sku", train="marginal").prior(markets.SHELF)
    market = envs.PostedPrice(markets.SHELF, scenarios=family(rng, 1000), cost=8)
    study = pp.simulate(
        market, {"untrained": "auto", "trained": policies.Auto(prior)}, 10_000, 200, options.runs or 250
    )
    summary = study.summary()
    show(pd.DataFrame({"regret, %": 100 - summary["pct_best_arm"], "± se": summary["pct_best_arm_se"]}))


def speed(options):
    rng, rows = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (1000, 10**6, 10**7):
            path, arm = Path(folder) / "test.csv", rng.integers(9, size=count)
            bought = (rng.random(count) < markets.shop_demand(49)[arm]).astype(int)
            pd.DataFrame({"price": markets.SHELF[arm], "bought": bought}).to_csv(path, index=False)
            rows[f"fit, {count:,} rows"] = seconds(lambda path=path: pp.fit(path).curve, 3)
            rows[f"pandas reads {count:,} rows"] = seconds(lambda path=path: pd.read_csv(path), 3)
    prices = markets.SHELF * rng.uniform(0.9, 1.1, (1000, 9)).round(3)
    data = pd.DataFrame({"sku": np.repeat(range(1000), 9), "price": prices.flat, "n": 1000})
    data["bought"] = rng.binomial(1000, family(rng, 1000)).flat
    rows["1 group"] = seconds(lambda: pp.fit(data[:9], visitors="n", by="sku").curve, 3)
    rows["1,000 groups, prices of their own"] = seconds(lambda: pp.fit(data, visitors="n", by="sku").curve, 2)
    data["price"] = np.tile(markets.SHELF, 1000)
    rows["1,000 groups, shared prices"] = seconds(lambda: pp.fit(data, visitors="n", by="sku").curve, 2)
    show(pd.Series(rows).to_frame("seconds"))


def compare(options):
    """The four built-in models in five folds, against one fit of the default, on the longest list that is allowed."""
    prices = np.linspace(19, 99, 2000)
    sales = np.random.default_rng(0).binomial(200, 0.06 * special.expit((49 - prices) / 15))
    data = pd.DataFrame({"price": prices, "n": 200, "bought": sales})
    pp.compare(data[::200], visitors="n")
    fit = seconds(lambda: pp.fit(data, visitors="n").curve, 2)
    took = seconds(lambda: pp.compare(data, visitors="n"), 2)
    show(pd.DataFrame({"2,000 prices": [fit, took, took / fit]}, ["fit, s", "compare, s", "compare over fit"]).T)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(__doc__, {each.__name__: each for each in (monotone, scores, transfer, speed, compare)})

import numpy as np
import pandas as pd
import pytest

import priceprobe as pp
from priceprobe import policies

COLUMNS = {"reserve": "floor", "revenue": "paid", "auction": "second-price"}
RESERVES = np.array([0.1, 0.3, 0.5, 0.7])
TRUTH = 1 / 3 + RESERVES**2 - 4 * RESERVES**3 / 3


@pytest.fixture
def log():
    rng = np.random.default_rng(1)
    floor, (second, top) = rng.choice(RESERVES, 20_000), np.sort(rng.random((20_000, 2))).T
    return pd.DataFrame({"floor": floor, "paid": np.maximum(floor, second) * (top >= floor)})


@pytest.mark.parametrize("summed", [False, True])
def test_logs_and_totals_give_the_closed_form(log, summed):
    totals = log.groupby("floor")["paid"].agg(n="size", sold=np.count_nonzero, paid="sum")
    fit = pp.fit(totals, visitors="n", sales="sold", **COLUMNS) if summed else pp.fit(log, **COLUMNS)
    width = fit.curve["high"] - fit.curve["low"]
    assert (abs(fit.curve["revenue"] - TRUTH) < width).all() and width.max() < 0.025
    np.testing.assert_allclose(fit.curve["fill_rate"], 1 - RESERVES**2, atol=0.02)
    assert fit.best_price == 0.5 and fit.versus(0.1).low > 0.05
    assert "cannot speak for reserves below 0.1" in fit.warnings[0]


def test_a_log_rehearses_as_a_market(log):
    study = pp.simulate(pp.fit(log, **COLUMNS).market(), policies.Fixed(0.3), 2000, 2000, runs=50).summary().iloc[0]
    assert study["mean_revenue"] == pytest.approx(TRUTH[1], abs=0.01)
    assert study["pct_best_arm"] == pytest.approx(100 * TRUTH[1] / TRUTH[2], abs=2.5)


@pytest.mark.parametrize("auction", [None, "dutch"])
def test_an_unknown_kind_of_auction_is_refused(log, auction):
    with pytest.raises(ValueError, match="state the auction's type"):
        pp.fit(log, **COLUMNS | {"auction": auction})


def test_revenue_under_the_reserve_names_its_row(log):
    log.loc[7, "paid"] = 0.01
    with pytest.raises(ValueError, match="Row 7.*less than its reserve"):
        pp.fit(log, **COLUMNS)

"""The default model follows ample data, and a fit agrees with itself."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import priceprobe as pp
from priceprobe.analysis.summary import Summary


def fit(prices, visitors, sales, **options):
    return pp.fit(pd.DataFrame({"price": prices, "n": visitors, "bought": sales}), visitors="n", **options)


@pytest.mark.parametrize("train", [None, "marginal"])
@pytest.mark.parametrize(
    ("visitors", "sales", "rise"),
    [
        (2000, [12, 8, 300], "from 2 to 3"),
        (200_000, [8000, 5800, 6400], "from 2 to 3"),
        (5000, [100, 200, 350, 500, 400, 200], "from 1 to 4"),
        (300, [*range(60, 22, -1), 150, 20], "to 39"),
    ],
)
def test_a_clear_rise_is_inside_its_band_and_is_named(visitors, sales, rise, train):
    found = fit(np.arange(len(sales)) + 1, visitors, sales, train=train)
    top = found.curve.iloc[np.argmax(np.diff(sales)) + 1]
    assert top["low"] * 0.9 <= sales[top.name] / visitors <= top["high"] * 1.1
    assert rise in " ".join(each for each in found.warnings if "clearly rise" in each)


@pytest.mark.parametrize(("count", "visitors", "sales"), [(200, 2000, 600), (100, 40, 24)])
def test_a_charm_price_stands_out_anywhere_on_a_long_list(count, visitors, sales):
    sold = np.random.default_rng(0).binomial(visitors, np.linspace(0.06, 0.02, count))
    sold[52] = sales
    found = fit(np.arange(count) + 50, visitors, sold)
    assert found.best_price == 102 and found.curve["low"][52] < sales / visitors < found.curve["high"][52]


def test_a_dead_price_far_above_the_rest_does_not_hold_up_a_decision():
    assert fit([10, 20, 30, 40, 10_000], [2000] * 4 + [25], [600, 600, 60, 60, 0]).summary.confidence > 0.95


def test_with_blocks_the_curve_is_that_of_all_the_traffic():
    rows = [
        (day, price, 10**5, 10**5 * rate * lift)
        for day, lift in enumerate([1, 1, 4])
        for price, rate in [(1, 0.2), (2, 0.1)]
    ]
    curve = pp.fit(pd.DataFrame(rows, columns=["day", "price", "n", "bought"]), visitors="n", block="day").curve
    np.testing.assert_allclose(curve["demand"], [0.4, 0.2], atol=0.002)


def test_a_rise_within_noise_is_not_believed():
    found = fit([10, 20, 30, 40], 300, [30, 20, 24, 10])
    assert found.curve["demand"].is_monotonic_decreasing and not found.warnings


@pytest.mark.parametrize("knots", [None, 20])
def test_chances_do_not_pile_up_on_the_knots(knots):
    prices = np.arange(1, 71)
    model = pp.models.LogitGP(prices, knots=knots)
    chance = fit(prices, 20, (20 / (1 + np.exp((prices - 38) / 24))).round(), model=model).curve["p_best"][:-1]
    assert chance.diff().abs().sum() < 2 * chance.max() + 0.06 < 0.35


@given(st.integers(0, 10**6))
def test_the_best_price_its_chance_the_gain_and_the_warnings_agree(seed):
    rng = np.random.default_rng(seed)
    prices, visitors = np.sort(rng.choice(60, 8, replace=False)) + 1.0, rng.choice([2, 30, 500], 8)
    found = fit(prices, visitors, rng.binomial(visitors, 0.3 * np.exp(-prices / rng.uniform(10, 200))))
    curve, words = found.curve.set_index("price"), " ".join(found.warnings)
    assert curve["p_best"].sum() == pytest.approx(1) and curve["p_best"][found.best_price] > 0
    pd.testing.assert_frame_equal(found.predict(prices), found.curve.drop(columns="p_best"))
    for price in prices:
        gain = found.versus(price).gain
        assert gain == pytest.approx(curve["profit"][found.best_price] - curve["profit"][price])
        assert gain >= 0 or "more on average" in words or "not considered" in words or not found.sales


@pytest.mark.parametrize(
    ("chance", "loss", "best"), [(0.7, 0.2, 20), (0.7, 0.5, 0), (0.3, 0.1, 0), (0.3, 0.02, 20), (0.1, 0.02, 0)]
)
def test_a_far_likelier_price_is_chosen_only_if_it_usually_earns_more_or_about_as_much(chance, loss, best):
    # Twenty prices tie but for a hair. The last beats them by 1% with some chance, and otherwise loses.
    profit = 1 + 1e-6 * np.random.default_rng(0).random((10_000, 21))
    profit[:, 0] += 1e-8
    profit[:, 20] = np.where(np.arange(10_000) < chance * 10_000, 1.01, 1 - loss)
    prices = np.arange(1.0, 22)
    assert Summary(profit, prices, prices, 21, 100).best == best


def test_a_price_that_never_sold_has_no_chance_and_the_reason_is_given():
    found = fit([10, 11, 12], [5000, 5000, 1], [500, 500, 0])
    assert found.best_price == 11 and found.curve["p_best"].tolist()[2] == 0
    assert "not considered: 12" in " ".join(found.warnings) and found.summary.confidence < 0.7
    found = fit([10, 20, 3000], 50, [10, 8, 0], model="beta")
    assert found.best_price == 20 and "not considered: 3,000" in " ".join(found.warnings)

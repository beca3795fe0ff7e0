import numpy as np
import pytest
from scipy import stats

import priceprobe as pp
from priceprobe.analysis import deciding
from priceprobe.analysis.days_left import Pace, catalog_days_left, days_left
from priceprobe.analysis.earning import Earning
from priceprobe.analysis.summary import Summary

PRICES = np.array([20.0, 25, 30])


def sure_curve(profit):
    draws = np.tile(profit, (40_000, 1))
    return Summary(draws, PRICES, PRICES, 30, 1000, rates=draws / PRICES, earning=Earning(PRICES))


def test_quirks_are_the_gaussian_posterior_of_what_the_curve_leaves_unexplained():
    rate, visitors, seen = np.array([0.05, 0.044, 0.03]), np.array([4000.0, 9000, 0]), np.array([0.056, 0.04, 0])
    own = deciding.own_counts(visitors, visitors * seen)
    found = deciding.standing(sure_curve(rate * PRICES), own, np.array(1), pp.Stopping()).profit / PRICES
    slope = rate * (1 - rate)
    prior = deciding.quirk_covariance(PRICES) * np.outer(slope, slope)
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(visitors / slope))
    np.testing.assert_allclose(found.mean(0), rate + covariance @ (visitors / slope * (seen - rate)), rtol=0.002)
    np.testing.assert_allclose(np.cov(found.T), covariance, atol=0.02 * covariance.max())


def test_a_curve_alone_cannot_settle_a_near_tie():
    profit = np.array([0.8, 1.05, 1])

    def standing(visitors):
        own = deciding.own_counts(np.array(visitors), visitors * profit / PRICES)
        return deciding.standing(sure_curve(profit), own, np.array(1), pp.Stopping())

    assert standing([0, 1e6, 0]).confidence < 0.8 < 0.99 < standing([0, 1e6, 1e6]).confidence
    assert standing([0, 1e6, 0]).challengers.argmax() == 2


def test_daily_reading_marks_up_the_odds_against_a_leader():
    profit = np.where(np.arange(1000)[:, None] < 40, [2, 1, 0], [0, 1, 0.0])
    found = deciding.standing(Summary(profit, PRICES, PRICES, 30, 1000), None, np.array(1), pp.Stopping())
    assert 1 / found.confidence - 1 == pytest.approx(2 * 40 / 960)


def test_an_early_lead_counts_for_less_than_a_late_one_that_is_as_many_errors_ahead():
    noise = stats.norm.ppf(np.linspace(0.0001, 0.9999, 5000))
    early, late = (
        deciding.standing(Summary(profit, PRICES, PRICES, 30, 1000), None, np.array(1), pp.Stopping()).confidence
        for profit in (np.stack([1.02 + sd * (noise - 2), 1 + 0 * noise, 0 * noise], 1) for sd in (0.1, 0.015))
    )
    assert early < 0.9 < 0.95 < late


def test_a_gain_within_the_noise_is_shrunk_and_a_clear_one_is_not():
    noise = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000), scale=0.04)
    doubtful, clear = (
        deciding.gain_to_come(np.stack([1 - gain + noise, np.ones(1000)], 1), PRICES, 1, 0).gain for gain in (0.07, 0.3)
    )
    assert 0.035 < doubtful < 0.05 and clear == pytest.approx(0.3)


def test_days_left_is_the_sample_size_of_a_two_arm_test_plus_the_window():
    rng, stopping, found = np.random.default_rng(0), pp.Stopping(least_sales=0), []
    profit = np.array([1, 0.9]) + rng.normal(0, 0.1, (4000, 2))
    for daily, window in [(400, 0), (1600, 0), (1600, 14)]:
        pace = Pace(daily, 1, np.full(2, 20.0), np.full(2, 0.5), np.full((window + 1, 2), 4000.0))
        found.append(days_left(profit, pace, stopping))
    # The same test read daily, with the lead that stops it found by quadrature.
    truth, estimate, first = profit[:, 0] - profit[:, 1], np.full(4000, 0.1), np.full(4000, np.inf)
    gaps, leads = np.linspace(-0.6, 1, 800), np.linspace(0, 0.4, 200)[:, None]
    for day in range(1, 401):
        variance = 1 / (1 / 0.02 + day / 0.2)
        estimate += variance / 0.2 * (truth + rng.normal(0, 0.2**0.5, 4000) - estimate)
        density = np.exp(-((gaps - leads) ** 2) / variance / 2) * (1 + 12 * np.exp(-((gaps / 0.05) ** 2) / 2))
        enough = leads[(2 * density @ (gaps < -0.02) < 0.05 * density.sum(1)).argmax()]
        first[np.isinf(first) & (np.abs(estimate) > enough)] = day
    assert found[0].median == pytest.approx(np.median(first), rel=0.3)
    assert found[0].p90 / 1.1 == pytest.approx(np.quantile(first, 0.9, method="higher"), rel=0.35)
    assert found[1].median == pytest.approx(found[0].median / 4, rel=0.3) and found[2].median >= found[1].median + 14


@pytest.mark.parametrize(
    ("bound", "least_sales", "expected"),
    [
        (0.04, 0, (3 + 30, 3 + 70)),
        (0.02 * 0.75**0.5, 0, (1, 3 + 5)),
        (0.001, 150, (3 + 5, 3 + 5)),
        (0.5, 0, (np.inf,) * 2),
    ],
)
def test_a_catalogs_days_left_worked_by_hand(bound, least_sales, expected):
    """Ten days of 100 visitors and 10 sales, which mature in three. Halving the bound takes four times as many."""
    forgone = np.where(np.arange(1000) < 990, bound * (1 - 1e-12), 1.0)
    so_far = np.outer([7, 8, 9, 10], [100, 10])
    assert catalog_days_left(forgone, so_far, 100, pp.Stopping(least_sales=least_sales)) == expected


def test_the_cheapest_price_does_not_win_for_want_of_a_rival(tmp_path):
    test = pp.Experiment.create(tmp_path / "new.db", [19, 29, 39], cost=8, limits=pp.Limits(control=29))
    assert 0.05 < test.report().curve["p_best"].min() < test.report().curve["p_best"].max() < 0.8
    test.record("2026-01-05", [1, 0, 0], [1, 0, 0])
    report = test.report()
    assert report.curve["p_best"][0] < 0.5 and "leader" not in report.recommendation()
    test.record("2026-01-05", [300, 300, 300], [30, 0, 0])
    assert "The leader is price 19" in test.report().recommendation()

"""Lag, money earned and broken days, against closed forms and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priceprobe.analysis import broken, hours
from priceprobe.analysis.earned import Takings, earned_by_block
from priceprobe.analysis.lag import Lag, Reported


def lag_of(early, final):
    """From ``(blocks, runs, prices)`` sales at ages 0 and 7."""
    lag = Lag(*early.shape[1:])
    lag.revise([[0, 7]] * len(early), *(np.stack([np.full(each.shape, 1e6), each], 1) for each in (early, final)))
    return lag


@pytest.mark.parametrize("share", [[0.8, 0.5, 0.3], [1.1, 1.2, 1.6]])
def test_the_doubt_about_a_lag_is_that_of_its_estimate(share):
    rng, share = np.random.default_rng(0), np.array(share)
    most = rng.poisson(100, (4, 2000, 3))
    fewest = rng.binomial(most, np.minimum(share, 1 / share))
    found = lag_of(*((fewest, most) if share[0] < 1 else (most, fewest))).reported([0, 7])
    error = np.log(found.share[0] / share)
    assert (
        (np.abs(error.mean(0)) < 0.06 * np.abs(np.log(share)).max()).all()
        and (found.share[1] == 1).all()
        and not found.variance[1].any()
    )
    assert (np.abs(error) < 1.645 * np.sqrt(found.variance[0])).mean() == pytest.approx(0.9, abs=0.05)


def test_young_blocks_count_for_no_more_than_their_lag_is_known():
    reported = Reported(np.array([1, 0.5, 0.5])[:, None, None], np.array([0, 0.01, 0.01])[:, None, None])
    visitors, sales = (each.ravel() for each in reported.weigh(np.full((3, 1, 1), 2e7), np.full((3, 1, 1), 1e6)))
    assert sales[0] == 1e6 and sales[1:].sum() == pytest.approx(1 / 0.01, rel=0.001)
    np.testing.assert_allclose(sales / visitors, [0.05, 0.1, 0.1])


def test_a_recount_of_visitors_is_no_late_sale():
    before = np.array([[[[1000.0]], [[50]]]])
    changes = [Lag.changes(before, np.array([[[[1040.0]], [[sales]]]])).item() for sales in (50, 52, 53, 80)]
    assert changes == [0, 0, 0, 28]


@pytest.mark.parametrize("daily", [30, 300, 30_000])
def test_earned_is_unbiased_and_holds_at_every_reading_under_adaptive_shares_and_promotions(daily):
    rng, margin, demand, runs = np.random.default_rng(0), np.array([10, 20, 30.0]), np.array([0.06, 0.04, 0.02]), 1000
    rows, truth, shares = [], [], np.full((runs, 3), 1 / 3)
    for day in range(60):
        rate, visitors = demand * (3 if 10 <= day < 17 else 1), rng.multinomial(daily, shares)
        rows.append([visitors, rng.binomial(visitors, rate)])
        truth.append(visitors @ (rate * margin - rate[0] * margin[0]))
        shown, sold = np.sum(rows, 0)
        shares = 0.1 + 0.7 * np.eye(3)[((sold + 1) / (shown + 1) * margin).argmax(1)]
    visitors, sales = np.swapaxes(rows, 0, 1).astype(float)
    takings = Takings.at_fixed_shares(visitors, sales * margin, sales * margin**2)
    gain, half = earned_by_block(takings, Reported(np.ones(sales.shape), np.zeros(sales.shape)), 0, margin)
    error = gain - np.cumsum(truth, 0)
    assert abs(error[-1].mean()) < 3 * error[-1].std() / np.sqrt(runs)
    assert (np.abs(error) > half).any(0).mean() < 0.1 and 2.5 < np.median(half[-1]) / error[-1].std() < 4.2


def found_in(level, traffic=1, daily=1000, seed=0):
    rng = np.random.default_rng(seed)
    visitors = rng.multinomial(daily, [0.1, 0.8, 0.1], len(level)).astype(float)
    sales = rng.poisson(visitors * [0.06, 0.04, 0.02] * np.reshape(level, (len(level), -1))).astype(float)
    visitors *= np.reshape(traffic, (-1, 1))
    return broken.broken_days(visitors, visitors, sales, np.zeros(len(level), bool))


@settings(deadline=None, derandomize=True, max_examples=150)
@given(st.floats(0.25, 8), st.integers(1, 25), st.integers(1, 30), st.sampled_from([40, 1000, 10**6]), st.booleans())
def test_promotions_and_changes_in_demand_are_not_broken(lift, start, length, daily, draws_traffic):
    level = np.ones(30)
    level[start : start + length] = min(lift, 3) if daily < 10**6 else lift
    assert not found_in(level, level.clip(min=1) if draws_traffic else 1, daily, seed=start)


def test_the_kinds_of_trouble():
    assert found_in([1] * 5 + [0] * 20) == dict.fromkeys(range(5, 25), broken.OUTAGE)
    assert found_in([0, 0, 1, 1, 1]) == dict.fromkeys([0, 1], broken.OUTAGE)
    assert found_in([1] * 5, [1, 1, 5, 1, 1]) == {2: broken.BOTS}
    # At two sales a day, only a long silence is evidence.
    assert not found_in([1] * 30 + [0] * 2, daily=50) and len(found_in([1] * 30 + [0] * 15, daily=50)) >= 15


def test_faint_sales_are_trouble_for_a_week_and_then_the_new_normal():
    assert list(found_in([1] * 5 + [0.06] * 3 + [1], daily=10**5)) == [5, 6, 7]
    assert not found_in([1] * 5 + [0.06] * 9, daily=10**5)


def test_a_price_that_stops_selling_while_another_goes_on_is_no_outage():
    assert not found_in([[1, 1, 1]] * 5 + [[0, 0, 1]] * 3, daily=10**4)


def test_prices_that_seldom_met_within_a_stretch_keep_only_the_information_of_their_meetings():
    visitors = np.array([[9e4, 1e4], [1e4, 9e4], [5e4, 5e4], [5e4, 5e4]])
    level, weight = hours.evened_out(
        np.array([0, 2]), visitors, visitors * 0.05 * np.array([[0.5], [1.5], [0.5], [1.5]])
    )
    np.testing.assert_allclose(level, [[0.6, 1.4], [1, 1]], atol=0.005)
    # Mantel and Haenszel: 0.1 × 0.9 of the sales, against 0.3 × 0.7 if the day had one level.
    np.testing.assert_allclose(weight, [[0.09 / 0.21] * 2, [1, 1]], atol=0.005)

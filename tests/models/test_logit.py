import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from priceprobe import models

SHELF = np.arange(19.0, 100, 10)


def logistic(middle):
    return 0.06 * special.expit((middle - SHELF) / 15)


def test_agrees_with_importance_sampling_from_the_falling_prior():
    visitors, sales = np.array([30, 0, 40, 20]), np.array([14, 0, 9, 2])
    prior = [models.Component(sd=0.3), models.Component(sd=2.0)]
    model = models.LogitGP([1, 2, 3, 4], prior).update(visitors, sales)
    curves, weights = [], []
    for component in prior:
        draws = component.at(model.features[0]).sample(torch.Size([400_000]))
        curves.append(draws[(draws.diff() <= 0).all(1)].sigmoid().numpy())
        weights.append(stats.binom.pmf(sales, visitors, curves[-1]).prod(1) / len(curves[-1]))
    evidence, curves, weights = (np.array([each.sum() for each in weights]), np.vstack(curves), np.hstack(weights))
    mean = np.average(curves, 0, weights)
    np.testing.assert_allclose(model.mixture().weights[0], evidence / evidence.sum(), atol=0.03)
    np.testing.assert_allclose(model.sample(20_000).mean(0), mean, atol=0.006)
    np.testing.assert_allclose(
        model.sample(20_000).std(0), np.average((curves - mean) ** 2, 0, weights) ** 0.5, rtol=0.1
    )


@given(st.lists(st.tuples(st.sampled_from([0, 1, 30, 10**4, 10**7]), st.floats(0, 1)), min_size=1, max_size=12))
def test_curves_fall_and_stay_in_the_unit_interval_on_any_counts(cells):
    visitors, rates = np.array(cells).T
    model = models.LogitGP(3.0 ** np.arange(len(cells))).update(visitors, np.round(visitors * rates))
    curves = model.sample(50)
    assert ((curves >= 0) & (curves <= 1)).all()
    assert (curves.diff() <= 1e-12).all()


@pytest.mark.parametrize("count", [20, 100])
def test_converges_on_a_staircase(count):
    prices = np.arange(1, count + 1) / count
    demand = 0.8 * (prices < 0.42) + 0.1 * (prices < 0.9)
    model = models.LogitGP(prices).update([1e6] * count, 1e6 * demand)
    np.testing.assert_allclose(model.sample(200).mean(0), demand, atol=0.003)


def test_a_dear_price_that_never_sold_does_not_win():
    prices = torch.tensor([1, 10, 100, 1000, 10_000.0])
    model = models.LogitGP(prices).update([300] * 5, [150, 90, 0, 0, 0])
    assert (model.belief().mean[0] * prices).argmax() == 1


def test_a_promotion_is_not_credited_to_the_price_that_ran_in_it():
    blocked, pooled = models.LogitGP([20, 30]), models.BetaBernoulli([20, 30])
    for split, lift in [(0.5, 1)] * 28 + [(0.9, 1.6)] * 14:
        visitors = 20_000 * np.array([split, 1 - split])
        for model in (blocked, pooled):
            model.update(visitors, visitors * lift * [0.03, 0.022])
    assert (pooled.belief().mean * pooled.prices).argmax() == 0
    mean = blocked.belief().mean[0]
    assert mean[1] / mean[0] == pytest.approx(0.022 / 0.03, rel=0.02)
    assert len(blocked.history.slots) < 30


@pytest.mark.parametrize("drift", [True, False])
def test_a_lasting_change_is_followed_only_with_drift(drift):
    model = models.LogitGP(SHELF, drift=drift)
    for middle in [69] * 40 + [29] * 10:
        model.update([300] * 9, 300 * logistic(middle))
    assert np.allclose(model.belief().mean[0, :5], logistic(29)[:5], rtol=0.1) == drift


def test_the_lag_is_learned_from_revisions():
    model, reported = models.LogitGP(SHELF), [0.2, 0.5, 0.9, 1.0]
    for today in range(6):
        for day in range(max(0, today - 3), today + 1):
            model.update([5000] * 9, 5000 * logistic(49) * reported[today - day], block=day, age=today - day)
    np.testing.assert_allclose(model.lag.reported()[0, :5], [*reported, 1], atol=0.002)
    np.testing.assert_allclose(model.belief().mean[0], logistic(49), rtol=0.02, atol=2e-4)
    assert model.visitors.sum() == 6 * 9 * 5000


def test_a_model_reset_to_several_runs_learns_a_lag_for_each():
    model, visitors = models.LogitGP([1]).reset(2), [[1000], [1000]]
    model.update(visitors, [[50], [100]], block=0, age=0).update(visitors, [[200], [200]], block=0, age=1)
    np.testing.assert_allclose(model.lag.reported()[:, 0], [0.25, 0.5], atol=0.005)


def test_censored_bids_recover_the_revenue_curve_of_two_uniform_bidders():
    rng, reserves = np.random.default_rng(0), np.array([80, 0, 20, 60, 40.0])
    second, top = np.sort(100 * rng.random((100_000, 2))).T
    floor = rng.choice(reserves, len(top))
    model = models.CensoredBids(reserves).update_rounds(floor, np.maximum(floor, second) * (top >= floor))
    r = reserves / 100
    np.testing.assert_allclose(model.sample(500).mean(0), 100 * (1 / 3 + r**2 - 4 * r**3 / 3), atol=0.5)

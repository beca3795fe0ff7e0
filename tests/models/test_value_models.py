import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import priceprobe as pp
from priceprobe import models
from priceprobe.analysis.values.evidence import weigh
from priceprobe.analysis.values.levels import _Ridge, block_levels
from priceprobe.core.values import Values
from priceprobe.models import value_gp

PRICES = np.array([30.0, 10, 40, 20])
MARGIN = PRICES - 5


def orders(size=2000, sigma=0.8, seed=0, mean=2 * MARGIN):
    rng = np.random.default_rng(seed)
    arm = rng.integers(len(mean), size=size)
    return arm, mean[arm] * rng.lognormal(-(sigma**2) / 2, sigma, size)


def fed(arm, value, kind=models.ValueGP):
    return kind(PRICES).set_margin(MARGIN).update_sales(PRICES[arm], value)


@pytest.mark.parametrize("kind", [models.ValueGP, models.MeanValue])
def test_before_any_sale_a_sale_is_worth_its_margin(kind):
    np.testing.assert_allclose(kind(PRICES).set_margin(MARGIN).belief().mean[0], MARGIN, rtol=0.04)


def test_the_mixture_is_the_dense_gaussian_posterior(monkeypatch):
    monkeypatch.setattr(value_gp, "_GUESSES", (1.0, 1e-300, 1e-300))
    arm, value = orders(60)
    model = fed(arm[arm != 2], value[arm != 2])
    own, belief = model.evidence(), model.belief()
    seen, unit = own.sales[0] > 0, own.near_zero[0]
    noise, size = np.log1p(own.dispersion[0] / own.sales[0].clip(1e-9)), np.hypot(own.mean[0], unit)
    y = np.arcsinh(own.mean[0] / unit) + noise / 2 * own.mean[0] / size
    guess = MARGIN * (own.sales @ own.mean.T).item() / (own.sales @ MARGIN).item() / unit
    level, evidence = guess / np.hypot(guess, 1), []
    for index, shape in enumerate(value_gp._SHAPES):
        features = model._features()[index].numpy()
        smooth = features @ features.T + shape.quirk**2 * np.eye(4)
        prior, kernel = np.arcsinh(guess * np.exp(-smooth.diagonal() / 2)), smooth + np.outer(level, level)
        total = (kernel + np.diag(noise))[seen][:, seen]
        gain = kernel[:, seen] @ np.linalg.inv(total)
        np.testing.assert_allclose(belief.center[0, index], prior + gain @ (y - prior)[seen], atol=1e-9)
        found = belief.loading[0, index] @ belief.loading[0, index].T + torch.diag(belief.own[0, index] ** 2)
        np.testing.assert_allclose(found, kernel - gain @ kernel[seen], atol=1e-9)
        miss = (y - prior)[seen]
        evidence.append(shape.weight * np.exp(-miss @ np.linalg.solve(total, miss) / 2) / np.linalg.det(total) ** 0.5)
    weights = belief.weights[0, : len(evidence)].numpy()
    np.testing.assert_allclose(weights / weights.sum(), np.array(evidence) / sum(evidence), rtol=1e-6)
    draws = belief.sample((100_000,))
    np.testing.assert_allclose(draws.mean(0), belief.mean, rtol=0.01)
    np.testing.assert_allclose(draws.var(0), belief.variance, rtol=0.08)


def test_a_thin_price_borrows_from_its_neighbours():
    arm, value = orders()
    arm, value = np.append(arm[arm != 0], 0), np.append(value[arm != 0], 3.0)
    assert fed(arm, value).belief().mean[0, 0] == pytest.approx(50, rel=0.2)
    assert fed(arm, value, models.MeanValue).belief().mean[0, 0] == 14


@pytest.mark.parametrize("mean", [[-20, -40, -10, -30], [5, -12, 14, -3], [60, 60, 60, 60], [900, 20, 3000, 200]])
def test_it_follows_values_that_are_nothing_like_the_margin(mean):
    rng, mean = np.random.default_rng(0), np.array(mean, float)
    arm = rng.integers(4, size=20_000)
    belief = fed(arm, rng.normal(mean[arm], 30)).belief()
    np.testing.assert_allclose(belief.mean[0], mean, atol=1.5, rtol=0.02)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("size", [1e5, -1e5, 1e12])
def test_a_few_huge_orders_do_not_move_it(size, copies):
    arm, value = orders()
    model = fed(np.append(arm, [1] * copies), np.append(value, [size] * copies))
    torch.testing.assert_close(model.belief().mean, fed(arm, value).belief().mean)
    assert "outweigh all the others" in model.concerns()[0]


def test_many_large_orders_are_a_kind_of_customer():
    arm, value = orders()
    model = fed(np.append(arm, [0, 1, 2, 3] * 5), np.append(value, [1e4] * 20))
    np.testing.assert_allclose(model.evidence().mean[0], 2 * MARGIN + 1e4 * 5 / 505, rtol=0.1)
    assert not model.concerns()


def test_totals_show_the_same_spread_as_rows():
    arm, value = orders(40_000, sigma=0.6)
    day = np.arange(len(arm)) // 100
    sales, total = (np.bincount(day * 4 + arm, each).reshape(-1, 4) for each in (None, value))
    rows, totals = (
        weigh(each, 1, PRICES, MARGIN) for each in (Values.of(arm, value), Values.of(np.arange(4), total, sales))
    )
    np.testing.assert_allclose(totals.mean, rows.mean)
    np.testing.assert_allclose(rows.variance(rows.mean)[0, [0, 2]], np.expm1(0.36) * 4 * MARGIN[[0, 2]] ** 2, rtol=0.08)
    np.testing.assert_allclose(totals.variance(rows.mean)[0, [0, 2]], rows.variance(rows.mean)[0, [0, 2]], rtol=0.2)


def test_block_levels_agree_with_a_regression_on_logs():
    rng = np.random.default_rng(0)
    block = rng.integers(5, size=20_000)
    arm = np.where(rng.random(20_000) < 0.7, block % 4, rng.integers(4, size=20_000))
    value = MARGIN[arm] * np.array([1, 3, 0.5, 2, 1.2])[block] * rng.lognormal(0, 0.3, 20_000)
    effects = np.linalg.lstsq(np.hstack([np.eye(5)[block], np.eye(4)[arm]]), np.log(value), rcond=None)[0][:5]
    found = block_levels(block, arm, Values.of(arm, value).sums, PRICES, 1.0)
    np.testing.assert_allclose(np.log(found.factor / found.factor[0]), effects - effects[0], atol=0.02)
    assert block_levels(rng.integers(5, size=20_000), arm, Values.of(arm, value).sums, PRICES, 1.0) is None


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-1e4, 1e4)), min_size=1, max_size=30), st.floats(-1e6, 1e6))
def test_a_revised_block_leaves_no_trace(sales, mistake):
    arm, value = map(np.array, zip(*sales, strict=True))
    model = models.ValueGP(PRICES).set_margin(MARGIN).update_sales([10, 20], [mistake, 7], block="monday")
    model.belief()
    model.update_sales(PRICES[arm], value, block="monday")
    np.testing.assert_allclose(model.evidence().mean, fed(arm, value).evidence().mean, atol=1e-6)
    assert model.sample(20, seed=0).isfinite().all()


def test_its_size_does_not_grow_with_the_sales():
    assert len(fed(*orders(200_000)).values()) < 60


def test_cents_and_dollars_agree():
    arm, value = orders(200)
    cents = models.ValueGP(100 * PRICES).set_margin(100 * MARGIN).update_sales(100 * PRICES[arm], 100 * value)
    torch.testing.assert_close(cents.belief().mean, 100 * fed(arm, value).belief().mean)


def test_it_is_saved_with_its_demand_model_and_takes_new_prices(tmp_path):
    pair = models.Valued("beta", fed(*orders(), models.MeanValue))(PRICES).update([100] * 4, [5, 9, 2, 7])
    pair.save(tmp_path / "model.json")
    loaded = models.load(tmp_path / "model.json")
    assert torch.equal(loaded.value_model.sample(5, seed=0), pair.value_model.sample(5, seed=0))
    wider = loaded.extended([25, 10]).value_model
    np.testing.assert_allclose(wider.belief().mean[0], [*pair.value_model.belief().mean[0], 20])
    assert not loaded.like().value_model.sales.any()


def test_each_kind_of_model_has_its_own_place():
    for wrong in (models.Valued(value="beta"), "value-gp"):
        with pytest.raises(ValueError, match=r"models\.Valued\(value="):
            pp.simulate(pp.envs.PostedPrice([1, 2], demand=[0.5, 0.2]), pp.policies.Policy(wrong), 10, runs=1)


def test_one_large_order_widens_the_band_and_a_second_counts():
    arm, value = orders(400, sigma=0.2)
    plain, one, two = (
        fed(np.append(arm, np.ones(n, int)), np.append(value, [1000.0] * n)).evidence() for n in range(3)
    )
    assert one.mean[0, 1] == plain.mean[0, 1]
    assert one.standard_error[0, 1] == pytest.approx(990 / (plain.sales[0, 1] + 1), rel=0.01)
    assert two.mean[0, 1] > 2.5 * plain.mean[0, 1]


def test_the_ridge_is_its_dense_matrix():
    rng = np.random.default_rng(0)
    sales, vector = rng.poisson(5, (7, 3)), rng.normal(size=7)
    own, shared = sales.sum(1), sales / np.sqrt(sales.sum(0))
    information = np.diag(own) - shared @ shared.T
    inverse, ridge = np.linalg.inv(information + np.eye(7) / 0.3), _Ridge(own, shared, 0.3)
    np.testing.assert_allclose(ridge.solve(vector), inverse @ vector)
    np.testing.assert_allclose(ridge.root(np.eye(7)) @ ridge.root(np.eye(7)).T, inverse)
    assert ridge.freedom() == pytest.approx(np.trace(inverse @ information))
    assert ridge.log_widening == pytest.approx(np.linalg.slogdet(np.eye(7) + 0.3 * information)[1])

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
def test_curves_stay_in_the_unit_interval_follow_ample_counts_and_fall_if_the_prior_must(cells):
    (visitors, rates), prices = np.array(cells).T, 3.0 ** np.arange(len(cells))
    curves = models.LogitGP(prices).update(visitors, np.round(visitors * rates)).sample(50)
    assert ((curves >= 0) & (curves <= 1)).all()
    np.testing.assert_allclose(curves.mean(0)[visitors > 10**6], rates[visitors > 10**6], atol=0.002)
    falling = models.LogitGP(prices, [models.Component(), models.Steps()]).update(visitors, np.round(visitors * rates))
    assert (falling.sample(50).diff() <= 1e-12).all()


def stepped_prior(steps, features, n):
    """Draws of demand, made one price after another as `Steps` describes them."""
    rng, chain = np.random.default_rng(0), steps.chain(features)
    kind, rates = rng.integers(4, size=n), [special.expit(rng.normal(steps.level, steps.level_sd, n))]
    for lasts, drop in zip(chain.lasts[0].numpy(), chain.drop[0].numpy(), strict=True):
        kind = np.where(rng.random(n) < lasts[kind], kind, rng.integers(4, size=n))
        rates.append(rates[-1] * np.exp(-drop[kind] * rng.exponential(size=n)))
    return special.expit(special.logit(np.transpose(rates)) + chain.trend.numpy())


@pytest.mark.parametrize("sales", [[27, 0, 14, 7, 0], [4, 0, 1, 1, 0]])
def test_the_steps_and_their_weight_agree_with_importance_sampling(sales):
    visitors, steps, free = np.array([30, 0, 40, 20, 10]), models.Steps(level_sd=2.5), models.Component(strict=False)
    model = models.LogitGP([1, 2, 3, 4, 6], [free, steps]).update(visitors, sales)
    smooth = free.at(model.features[0]).sample(torch.Size([400_000])).sigmoid().detach().numpy()
    curves = np.stack([smooth, stepped_prior(steps, model.features, 400_000)])
    weights = np.exp((special.xlogy(sales, curves) + special.xlog1py(visitors - sales, -curves)).sum(-1))
    np.testing.assert_allclose(model.mixture().weights[0], weights.sum(1) / weights.sum(), atol=0.03)
    mean, found = np.average(np.vstack(curves), 0, weights.ravel()), model.sample(40_000, seed=0)
    sd = np.average((np.vstack(curves) - mean) ** 2, 0, weights.ravel()) ** 0.5
    assert (np.abs(found.mean(0).numpy() - mean) < 0.08 * sd).all()
    np.testing.assert_allclose(found.std(0), sd, rtol=0.3)


def test_the_steps_share_the_doubt_about_the_levels_of_blocks():
    # The dear price ran in a block of its own, tied to the others by a few visitors, and the blocks differ much.
    def sd(*steps):
        model = models.LogitGP([1, 2], [models.Component(), *steps])
        for rate in (0.2, 0.3, 0.45, 0.6):
            model.update([10**4, 0], [10**4 * rate, 0], timed=False)
        return model.update([40, 10**4], [16, 1000], timed=False).sample(4000, seed=0)[:, 1].logit().std().item()

    assert sd(models.Steps(weight=1e9)) == pytest.approx(sd(), rel=0.2)


def test_a_falling_prior_falls_between_uneven_blocks_too():
    model = models.LogitGP([1, 2, 3, 4], [models.Component(), models.Steps()])
    for visitors, rate in [([900, 900, 30, 0], 0.2), ([0, 30, 900, 900], 0.4), ([900, 30, 0, 30], 0.6)]:
        model.update(visitors, rate * np.array(visitors), timed=False)
    assert (model.sample(500, seed=0).diff() <= 1e-12).all()


def test_demand_between_listed_prices_is_less_sure_than_at_them():
    curves = models.LogitGP([100, 500]).update([10**6] * 2, [8e5, 1e5]).sample(2000, 0, [100, 200, 300, 500])
    assert (curves.diff() < 0).all() and (curves.std(0)[1:3] > 0.05).all() and (curves.std(0)[[0, 3]] < 0.001).all()


@pytest.mark.parametrize("prior", [[], [models.Steps()], [models.Component(), models.Steps(), models.Steps()], [1]])
def test_a_prior_of_the_wrong_parts_is_refused(prior):
    with pytest.raises(ValueError, match="one or more models.Component"):
        models.LogitGP([1, 2], prior)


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


def test_after_a_change_older_visitors_still_count_for_about_one_sale():
    model = models.LogitGP([1, 2, 3])
    for _ in range(5):
        model.update([1000, 1000, 1000], [500, 400, 0])
    counts = model.update([1000, 1000, 0], [300, 20, 0]).effective_counts()
    # One sale's worth, at the overall rate of 0.28, is 1 / (0.28 × 0.72) = 5 visitors.
    np.testing.assert_allclose(counts.visitors[0], [1005, 1005, 5], atol=0.5)


@pytest.mark.parametrize("heaped", [False, True])
def test_the_second_bids_tell_of_untried_reserves_where_bidders_are_independent(heaped):
    rng, reserves = np.random.default_rng(0), np.arange(6.0)
    bids = rng.uniform(0.5, 5.5, (40_000, 12)) * (np.arange(12) < rng.poisson(2, (40_000, 1)))
    second, top = np.sort(np.round(bids) if heaped else bids)[:, -2:].T
    floor = rng.choice([0, 1, 2], len(top))
    paid = lambda reserve: np.maximum(reserve, second) * (top >= reserve) * (top > 0)  # noqa: E731
    model = models.CensoredBids(reserves, drift=False).update_rounds(floor, paid(floor))
    np.testing.assert_allclose(model.sample(1000, seed=0).mean(0), [paid(r).mean() for r in reserves], rtol=0.05)


def test_the_lag_is_learned_from_revisions():
    model, reported = models.LogitGP(SHELF), [0.2, 0.5, 0.9, 1.0]
    for today in range(6):
        for day in range(max(0, today - 3), today + 1):
            model.update([5000] * 9, 5000 * logistic(49) * reported[today - day], block=day, age=today - day)
    np.testing.assert_allclose(model.lag.reported(range(5)).share[:, 0, 0], [*reported, 1], atol=0.002)
    np.testing.assert_allclose(model.belief().mean[0], logistic(49), rtol=0.02, atol=4e-4)
    assert model.visitors.sum() == 6 * 9 * 5000


def test_a_model_reset_to_several_runs_learns_a_lag_for_each():
    model, visitors = models.LogitGP([1]).reset(2), [[1000], [1000]]
    model.update(visitors, [[50], [100]], block=0, age=0).update(visitors, [[200], [200]], block=0, age=1)
    np.testing.assert_allclose(model.lag.reported([0]).share[0, :, 0], [0.25, 0.5], atol=0.005)


def test_censored_bids_recover_the_revenue_curve_of_two_uniform_bidders():
    rng, reserves = np.random.default_rng(0), np.array([80, 0, 20, 60, 40.0])
    second, top = np.sort(100 * rng.random((100_000, 2))).T
    floor = rng.choice(reserves, len(top))
    model = models.CensoredBids(reserves).update_rounds(floor, np.maximum(floor, second) * (top >= floor))
    r = reserves / 100
    np.testing.assert_allclose(model.sample(500).mean(0), 100 * (1 / 3 + r**2 - 4 * r**3 / 3), atol=0.5)

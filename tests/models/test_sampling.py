import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import priceprobe as pp
from priceprobe import models
from priceprobe.models.inference.mixture import make_falling
from priceprobe.models.inference.noise import beta_draws
from priceprobe.models.inference.propagation import propagate
from priceprobe.models.inference.tilts import binomial_moments, positive_moments
from priceprobe.models.inference.truncated import TruncatedGaussian

SHELF = np.arange(19.0, 100, 10)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("rank", [4, 2])
def test_truncated_draws_agree_with_rejection_sampling(rank):
    mean, root, upper = (tensor([[0.3, -0.2, 0.1, 0.0]]), torch.rand(1, 4, rank).double() - 0.2, tensor([0, 0, 0, 1]))
    free = mean + torch.randn(400_000, rank).double() @ root[0].T
    kept, before = free[(free <= upper).all(1)], (mean.clone(), root.clone())
    target = TruncatedGaussian(mean, root, upper)
    cold = target.sample(10_000)
    for draws in (cold[:, 0], target.resume(cold - 0.5, mean)[:, 0]):
        assert (draws <= upper).all()
        torch.testing.assert_close(draws.mean(0), kept.mean(0), atol=0.03, rtol=0)
        torch.testing.assert_close(draws.T.cov(), kept.T.cov(), atol=0.03, rtol=0)
    assert torch.equal(mean, before[0]) and torch.equal(root, before[1])


def test_a_mean_far_outside_gives_the_exponential_tail_and_leaves_free_directions_free():
    draws = TruncatedGaussian(tensor([[500.0, 0.0]]), torch.eye(2).double()[None], tensor([0, 50])).sample(5000)[:, 0]
    assert stats.kstest(-draws[:, 0] * 500, "expon").pvalue > 0.001
    assert stats.kstest(draws[:, 1], "norm").pvalue > 0.001


@pytest.mark.parametrize("mean", [-30, -2, 0, 5])
def test_positive_moments_are_the_truncated_normals(mean):
    _, first, second = positive_moments(tensor(mean), tensor(4))
    np.testing.assert_allclose([first, second], stats.truncnorm(-mean / 2, np.inf, mean, 2).stats(), rtol=1e-6)


@pytest.mark.parametrize(("trials", "successes", "start"), [(10, 3, 0), (50, 0, 20), (1e6, 3e4, -40), (5, 5, -9)])
def test_binomial_moments_match_numerical_integration(trials, successes, start):
    z = np.linspace(-20, 20, 400_001)
    log = stats.norm.logpdf(z, -1, 1.5) + successes * z + trials * special.log_expit(-z)
    weight = special.softmax(log)
    mean, sd = weight @ z, np.sqrt(weight @ z**2 - (weight @ z) ** 2)
    log_z, first, second = binomial_moments(*(tensor([each]) for each in (-1, 2.25, start, trials, successes)))
    assert log_z.item() == pytest.approx(special.logsumexp(log) + np.log(1e-4), abs=0.01)
    assert abs(first.item() - mean) < 0.03 * sd
    assert second.sqrt().item() == pytest.approx(sd, rel=0.04)


@pytest.mark.parametrize(
    ("visitors", "rates"), [(5000, 0.012 * np.exp(-SHELF / 200)), (10**6, 0.012 * np.exp(-SHELF / 200)), (10**5, 0)]
)
def test_monotone_curves_at_low_conversion_agree_with_importance_sampling(visitors, rates):
    """Hardly one free draw in a billion falls here. The weights are right whatever the proposal is fitted to."""
    model = models.MonotoneGP(SHELF).update(visitors + 0 * SHELF, np.round(visitors * rates + 0 * SHELF))
    joint, upper, basis = model.joint(), model.upper.numpy(), model.basis.numpy()
    target = TruncatedGaussian(joint.mean, joint.root, model.upper)
    cold = target.sample(5000)
    mean, (axes, sds, _) = joint.mean[0].numpy(), np.linalg.svd(joint.root[0].numpy(), full_matrices=False)
    white = (cold[:, 0].numpy() - mean) @ axes / sds
    proposal = stats.multivariate_t(white.mean(0), np.cov(white.T), df=30, seed=0, allow_singular=True)
    white = proposal.rvs(150_000)
    white = white[(mean + white * sds @ axes.T <= upper).all(1)]
    weights = special.softmax(-(white**2).sum(1) / 2 - proposal.logpdf(white))
    assert 1 / (weights @ weights) > 2000
    curves = (mean + white * sds @ axes.T) @ basis
    expected = weights @ curves
    sd = np.sqrt(weights @ (curves - expected) ** 2)
    for draws in (cold, target.resume(cold[:1].expand_as(cold), joint.mean)):
        found = draws[:, 0].numpy() @ basis
        assert (np.abs(found.mean(0) - expected) < 0.08 * sd).all()
        np.testing.assert_allclose(found.std(0), sd, rtol=0.06)


def test_bounds_that_leave_no_room_are_an_error_and_not_an_approximation():
    with pytest.raises(pp.NumericalError):
        TruncatedGaussian(tensor([[0.0, 0.0]]), tensor([[[1.0], [-1.0]]]), tensor([-1e-3, -1e-3])).sample(1)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.3, 40), (0.7, 0.9), (1.2, 3), (5, 1), (3e6, 1e8)])
def test_beta_draws_follow_their_distribution_and_are_independent(a, b):
    draws = beta_draws(tensor([[a, a]]), tensor([[b, b]]), 100_000)[0].numpy()
    ranks = stats.beta.cdf(draws, a, b)
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef([ranks[1:, 0], ranks[1:, 1], ranks[:-1, 1]]) - np.eye(3)).max() < 0.012


@given(st.lists(st.tuples(st.floats(-5, 5), st.floats(1e-4, 10)), min_size=1, max_size=12))
def test_falling_curves_are_scipys_isotonic_regression(points):
    curve, variance = tensor(points).T
    expected = optimize.isotonic_regression(curve, weights=1 / variance, increasing=False).x
    np.testing.assert_allclose(make_falling(curve[None], variance)[0], expected, atol=1e-9)


@given(st.integers(1, 11), st.integers(1, 20), st.integers(0, 99))
def test_propagation_through_gaussian_factors_is_exact_regression(d, factors, seed):
    rng = np.random.default_rng(seed)
    design, (offset, seen), noise = rng.normal(size=(factors, d)), rng.normal(size=(2, 3, factors)), 0.3

    def tilt(rows, mean, variance, _start):
        wide, miss = variance + noise, tensor(seen)[rows] - mean
        return -(miss**2 / wide + (2 * np.pi * wide).log()) / 2, mean + variance / wide * miss, variance * noise / wide

    fit = propagate(tensor(design)[None], tensor(offset), tilt, tolerance=1e-7)
    covariance = np.linalg.inv(np.eye(d) + design.T @ design / noise)
    np.testing.assert_allclose(fit.center, (seen - offset) @ design @ covariance / noise, atol=1e-4)
    np.testing.assert_allclose(fit.root @ fit.root.mT, [covariance] * 3, atol=1e-4)
    marginal = stats.multivariate_normal(cov=design @ design.T + noise * np.eye(factors))
    np.testing.assert_allclose(fit.evidence, [marginal.logpdf(each) for each in seen - offset], atol=1e-3)

import numpy as np
import pytest
import torch
from scipy import special, stats

from priceprobe.models.inference.propagation import binomial_moments, positive_moments
from priceprobe.models.inference.truncated import TruncatedGaussian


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

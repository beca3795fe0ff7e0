import json

import gpytorch
import numpy as np
import pytest
import torch
from botorch.acquisition import qUpperConfidenceBound
from botorch.generation import MaxPosteriorSampling
from gpytorch.kernels import MaternKernel, RBFKernel, RBFKernelGrad, RQKernel, ScaleKernel
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from priceprobe import models
from priceprobe.models.inference.basis import hats, integrated_hats
from priceprobe.models.inference.kernels import as_kernel, joint_covariance

PRICES = np.arange(1, 11) * 5.0
VISITORS = np.array([20, 30, 0, 80, 60, 30, 20, 10, 0, 10.0])
SALES = np.array([19, 27, 0, 52, 30, 11, 4, 1, 0, 0.0])


def close(ours, theirs, tolerance):
    np.testing.assert_allclose(
        torch.as_tensor(ours).detach().numpy(),
        torch.as_tensor(theirs, dtype=torch.float64).numpy(),
        atol=tolerance,
        rtol=0,
    )


@pytest.mark.parametrize("index", [0, 1])
def test_matches_the_authors_package(shared, index):
    case = json.loads((shared / "reference" / "monotone_gp.json").read_text())["datasets"][index]
    n, extra = len(case["prices"]), [] if 1.0 in case["prices"] else [1.0]
    model = models.MonotoneGP(case["prices"] + extra, lengthscale=case["lengthscale"], signal_sd=0.7, anchor=0)
    model.update(case["trials"] + [0] * len(extra), case["purchases"] + [0] * len(extra))
    joint, (mean, matrix) = model.joint(), model.moments(model.prices[:n])
    close(joint.mean[0], case["joint_mean"], 1e-5)
    close((joint.root @ joint.root.mT)[0], case["joint_cov"], 1e-5)
    close(mean[0], case["demand_mean"], 1e-5)
    close(matrix[0], case["demand_cov"], 1e-5)
    curves = model.sample(20_000, seed=0)[:, :n]
    close(curves.mean(0), case["trunc_demand_mean"], 0.005)
    close(curves.std(0), case["trunc_demand_sd"], 0.005)
    close(model.belief().mean[0, :n], case["trunc_demand_mean"], 0.01)
    close(model.belief().variance[0, :n].sqrt(), case["trunc_demand_sd"], 0.01)


@pytest.mark.parametrize("kernel", ["rbf", "matern52", RQKernel()])
@pytest.mark.parametrize("scale", [1, 1e5])
def test_hot_path_equals_exact_gp(kernel, scale):
    model = models.DemandGP(PRICES, kernel, mean=0.5).update(VISITORS * scale, SALES * scale)
    exact, belief = model.exact_gp()(model.x[:, None]), model.belief()
    close(belief.mean[0], exact.mean.detach(), 1e-6)
    close((belief.root @ belief.root.mT)[0], exact.covariance_matrix.detach(), 1e-8)
    close(model.posterior(model.prices[:, None]).mean[:, 0], exact.mean.detach(), 1e-6)


def test_equals_textbook_algebra():
    model = models.DemandGP(PRICES, lengthscale=0.3, signal_sd=0.5, anchor=7).update(VISITORS, SALES)
    seen = VISITORS > 0
    x, n, y = (
        np.append(a, b) for a, b in [(0, PRICES[seen] / 50), (7, VISITORS[seen]), (1, SALES[seen] / VISITORS[seen])]
    )
    cross, own = (0.25 * np.exp(-((a[:, None] - x) ** 2) / 0.18) for a in (PRICES / 50, x))
    close(model.belief().mean[0], cross @ np.linalg.solve(own + np.diag(0.25 / n), y), 1e-8)


def test_hyperparameters_maximise_gpytorchs_marginal_likelihood():
    def evidence(model):
        gp = model.update(VISITORS, SALES).exact_gp().train()
        return gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp)(
            gp(*gp.train_inputs), gp.train_targets
        ).item()

    free = models.DemandGP(PRICES)
    grid = [models.DemandGP(PRICES, lengthscale=a, signal_sd=b) for a in free.lengthscales for b in free.signal_sds]
    assert evidence(free) == pytest.approx(max(map(evidence, grid)), abs=1e-9)


def test_values_set_on_a_kernel_stay_fixed_and_the_kernel_is_untouched():
    kernel = ScaleKernel(RBFKernelGrad())
    kernel.base_kernel.lengthscale, kernel.outputscale = 0.07, 4.0
    found = models.MonotoneGP(PRICES, kernel).update(VISITORS, SALES).hyperparameters()
    close(found.to_numpy(copy=True), [[0.07, 2.0]], 1e-6)
    assert kernel.raw_outputscale.dtype == torch.float32


@pytest.mark.parametrize("kernel", [RBFKernel(), MaternKernel(2.5)])
def test_derivative_kernels_agree_with_differences(kernel):
    kernel, x = as_kernel(kernel), torch.tensor([0.0, 0.3, 0.9], dtype=torch.float64)
    with torch.no_grad():
        close(joint_covariance(kernel, x, x), joint_covariance(kernel + kernel, x, x) / 2, 1e-4)


def test_a_rough_kernel_is_refused_by_name():
    with pytest.raises(ValueError, match=r"MaternKernel\(nu=0.5\) is too rough"):
        models.MonotoneGP(PRICES, ScaleKernel(MaternKernel(0.5)))


@given(st.floats(0, 1.2), st.lists(st.integers(0, 20), min_size=1, max_size=6, unique=True))
def test_integrated_hats_are_the_integrals_of_the_hats(x, places):
    knots = torch.tensor(sorted(places), dtype=torch.float64) / 20
    fine = torch.linspace(0, x, 4001, dtype=torch.float64)
    close(integrated_hats(fine[-1], knots), integrate.trapezoid(hats(fine, knots), fine, axis=0), 1e-5)


@pytest.mark.parametrize(
    ("prices", "visitors", "rates", "knots"),
    [
        (np.arange(1, 101), 0, 0, 11),
        (PRICES, 1000, PRICES / 60, 11),
        (PRICES, 1000, 0, 11),
        (PRICES, 1000, 1, 11),
        (PRICES, np.eye(10)[4] * 1e7, 0.03, 11),
        (PRICES, 100, 1 - PRICES / 60, 41),
        (PRICES, 100, 1 - PRICES / 60, PRICES),
        (np.array([0, 19.99, 20.0]), 100, np.array([0.9, 0.2, 0.3]), 11),
    ],
)
def test_curves_fall_on_awkward_data(prices, visitors, rates, knots):
    visitors = visitors * np.ones(len(prices))
    curves = models.MonotoneGP(prices, knots=knots).update(visitors, visitors * rates).sample(200, seed=0)
    assert curves.isfinite().all()
    assert curves.diff().max() <= 1e-12


def test_heteroscedastic_noise_narrows_the_posterior_where_sales_are_rare():
    plain, varied = (
        models.DemandGP(PRICES, noise=noise, lengthscale=0.01, signal_sd=0.7, anchor=0)
        .update([5000] * 10, [100] * 10)
        .belief()
        .variance.mean()
        for noise in ("worst-case", "heteroscedastic")
    )
    assert varied / plain == pytest.approx(0.02 * 0.98 / 0.25, rel=0.3)


@pytest.mark.parametrize("model", [models.DemandGP, models.MonotoneGP, models.LogitGP, models.BetaBernoulli])
def test_stock_botorch_acquisitions_run(model):
    model = model(PRICES).update([2000] * 10, 2000 * (1 - PRICES / 55))
    X = model.prices[:, None]
    assert MaxPosteriorSampling(model)(X, num_samples=3).flatten().tolist() == [5, 5, 5]
    close(qUpperConfidenceBound(model, beta=0.1)(X[:, None]), 1 - PRICES / 55, 0.04)


@given(st.integers(0, 1000))
def test_nearest_covariance_is_valid_and_keeps_variances(seed):
    matrix = torch.randn(5, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    broken = (matrix + matrix.T).fill_diagonal_(2.0)
    repaired = models.nearest_covariance(broken)
    assert torch.linalg.eigvalsh(repaired).min() > -1e-12
    close(repaired.diagonal(), [2.0] * 5, 1e-12)
    close(models.nearest_covariance(matrix @ matrix.T), matrix @ matrix.T, 1e-10)


def test_nearest_covariance_gives_rebonato_and_jaeckels_example():
    broken = torch.tensor([[1, 0.9, 0.7], [0.9, 1, 0.3], [0.7, 0.3, 1]], dtype=torch.float64)
    close(models.nearest_covariance(broken)[[0, 0, 1], [1, 2, 2]], [0.89402, 0.69632, 0.30097], 1e-5)

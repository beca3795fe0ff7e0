"""Users' kernels, means and ExactGPs, against GPyTorch's own arithmetic."""

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from botorch.models import SingleTaskGP
from gpytorch import constraints, kernels, priors
from scipy import special, stats

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.testing import check_model

X = np.arange(1, 13) / 12
SALES = np.random.default_rng(0).binomial(2000, 0.7 - 0.5 * X + 0.08 * np.sin(14 * X))
TABLE = pd.DataFrame({"price": 12 * X, "n": 2000, "bought": SALES})


def fit(model, train=None, table=TABLE, **options):
    return pp.fit(table, visitors="n", model=model, train=train, **options)


class Plain(gpytorch.models.ExactGP):
    def __init__(self, train_x, train_y, likelihood):
        super().__init__(train_x, train_y, likelihood)
        self.mean_module = gpytorch.means.LinearMean(1)
        self.covar_module = kernels.ScaleKernel(
            kernels.MaternKernel(lengthscale_prior=priors.GammaPrior(3.0, 6.0)),
            outputscale_prior=priors.LogNormalPrior(-4.0, 1.0),
        )

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean_module(x), self.covar_module(x))


class Branching(Plain):
    def forward(self, x):
        return super().forward(x if self.covar_module.outputscale > 0 else -x)


@pytest.fixture(scope="module")
def by_gpytorch():
    """`Plain`, trained and asked in GPyTorch's usual way."""
    x, smoothed = torch.tensor(X)[:, None], torch.tensor((SALES + 1) / 2002)
    noise = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(smoothed * (1 - smoothed) / 2000)
    gp = Plain(x, torch.tensor(SALES / 2000), noise).double()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(noise, gp)
    search = torch.optim.LBFGS(gp.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        search.zero_grad()
        value = -evidence(gp(x), gp.train_targets)
        value.backward()
        return value

    search.step(loss)
    return gp.eval().requires_grad_(False)


@pytest.mark.parametrize(("model", "train"), [(Plain, None), (Plain, "marginal"), (Branching, None)])
def test_a_plain_exact_gp_gives_gpytorchs_own_posterior(by_gpytorch, model, train):
    found, between = fit(model, train).model, torch.tensor([[0.3], [0.72]]).double()
    values = found.hyperparameters().iloc[0]
    assert values["lengthscale"] == pytest.approx(by_gpytorch.covar_module.base_kernel.lengthscale.item(), rel=0.02)
    assert values["outputscale"] == pytest.approx(by_gpytorch.covar_module.outputscale.item(), rel=0.03)
    ours, theirs = found.posterior(12 * between), by_gpytorch(between)
    torch.testing.assert_close(ours.mean[:, 0], theirs.mean, atol=3e-4, rtol=0)
    torch.testing.assert_close(ours.variance[:, 0], theirs.variance, atol=0, rtol=0.03)


def test_an_exact_gp_runs_all_runs_at_once_by_any_door():
    check_model(Plain)
    assert models.BoTorchModel(X, Plain)._space()._vectorised
    fits = fit(Plain, table=pd.concat([TABLE.assign(sku=0), TABLE.assign(sku=1, bought=SALES // 9)]), by="sku")
    np.testing.assert_allclose(fits[1].curve["demand"], SALES / 18_000, atol=0.012)


def test_a_stock_single_task_gp_learns_in_a_policy():
    market = envs.PostedPrice([1, 2, 3], demand=[0.9, 0.8, 0.05])
    assert pp.simulate(market, policies.Policy(SingleTaskGP), 1500, 100, runs=2).plays("Policy").sum(0).argmax() == 1


@pytest.mark.parametrize("train", [None, "marginal"])
@pytest.mark.parametrize(
    ("options", "low", "high"),
    [
        ({"lengthscale_prior": priors.LogNormalPrior(-3.0, 0.01)}, 0.048, 0.052),
        ({"lengthscale_prior": priors.UniformPrior(1.0, 1.5)}, 1, 1.5),
        ({"lengthscale_constraint": constraints.Interval(0.5, 0.6)}, 0.5, 0.6),
        ({"lengthscale_constraint": constraints.GreaterThan(3.0, transform=None)}, 3, np.inf),
        ({"lengthscale_constraint": constraints.GreaterThan(0.8)}, 0.8, np.inf),
    ],
)
def test_a_kernels_prior_or_constraint_holds_in_every_gp(options, low, high, train):
    kernel = kernels.RBFKernel(**options)
    rates = fit(models.DemandGP(X, kernel, anchor=0), train).model.hyperparameters()["lengthscale"][0]
    residual, divisor = fit(models.LogitGP(X, [models.Component(kernel=kernel)]), train).model.prior[0].residual()
    assert low <= rates <= high and low <= residual.lengthscale.item() * divisor <= high


def test_every_parameter_of_a_kernel_and_a_mean_is_trained_unless_it_is_frozen():
    periodic = kernels.PeriodicKernel(period_length_constraint=constraints.Interval(0.3, 0.6))
    periodic.raw_lengthscale.requires_grad_(False)
    model = models.DemandGP(X, kernels.ScaleKernel(periodic), mean=gpytorch.means.LinearMean(1), anchor=0)
    found = fit(model, "marginal")
    values = found.training.table["value"]
    assert set(values.index) == {"outputscale", "period_length", "weights", "bias"}
    assert values[["period_length", "weights"]].tolist() == pytest.approx([2 * np.pi / 14, -0.5], abs=0.04)
    assert found.model.kernel.period_length.item() == pytest.approx(values["period_length"])
    assert found.model.mean.weights.item() == pytest.approx(values["weights"])
    assert periodic.period_length.item() == pytest.approx(0.45)


@pytest.mark.parametrize("train", [None, "marginal"])
def test_a_prior_on_the_log_of_a_lengthscale_holds_beside_a_given_signal_sd(train):
    kernel = kernels.ScaleKernel(kernels.RBFKernel(), outputscale_constraint=constraints.Interval(0.01, 0.5))
    kernel.base_kernel.register_prior("log", priors.NormalPrior(-3.0, 0.01), lambda part: part.lengthscale.log())
    found = fit(models.DemandGP(X, kernel, signal_sd=0.3, anchor=0), train).model.hyperparameters().iloc[0]
    assert found.tolist() == pytest.approx([0.05, 0.3], rel=0.04)


def test_a_constructors_argument_names_do_not_matter_and_a_prior_that_shifts_cannot_predict():
    class Standardised(Plain):
        def __init__(self, a, b, c):
            super().__init__(a, b, c)

        def forward(self, x):
            return super().forward((x - x.mean()) / x.std())

    found = fit(models.BoTorchModel(12 * X, lambda x, y, v=None: SingleTaskGP(x, y, v)))
    np.testing.assert_allclose(fit(Standardised).curve["demand"], found.curve["demand"], atol=0.03)
    with pytest.raises(pp.ModelError, match="do not standardise"):
        fit(Standardised).predict([2.5])


def test_nuts_agrees_with_quadrature_under_a_prior_on_the_constrained_scale():
    few, grid = TABLE.iloc[[2, 11]], np.linspace(0.002, 6, 3000)
    kernel = kernels.RBFKernel(lengthscale_prior=priors.GammaPrior(1.5, 3.0))
    found = fit(models.DemandGP(X, kernel, signal_sd=0.5, anchor=0), pp.NUTS(1, 250, 40), few)
    near = np.exp(-(0.75**2) / 2 / grid**2) / 4
    evidence = [
        stats.multivariate_normal([0, 0], [[0.25, k], [k, 0.25]] + np.eye(2) / 8000).logpdf(few["bought"] / 2000)
        for k in near
    ]
    weights = special.softmax(evidence + stats.gamma(1.5, scale=1 / 3).logpdf(grid))
    draws = found.to_arviz().posterior["lengthscale"]
    assert draws.shape == (1, 250) and np.log(draws).mean() == pytest.approx(weights @ np.log(grid), abs=0.25)


def test_what_cannot_be_trained_says_so():
    with pytest.raises(pp.ModelError, match="no hyperparameters"):
        fit("beta", "marginal")
    with pytest.raises(pp.ModelError, match="train='nuts'"):
        fit(None).to_arviz()
    with pytest.raises(pp.InputError, match="draws"):
        pp.NUTS(draws=0)

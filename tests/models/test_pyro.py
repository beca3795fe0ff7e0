import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.models.inference import posteriors
from priceprobe.models.inference.particles import Effort
from priceprobe.outcomes import Outcomes

X = np.arange(1, 6) / 5


def observed(demand, visitors, sales):
    pyro.sample("sales", dist.Binomial(visitors, demand).to_event(1), obs=sales)
    return demand


def logistic(x, visitors, sales):
    level, slope = pyro.sample("level", dist.Normal(0.0, 2.0)), pyro.sample("slope", dist.LogNormal(1.0, 1.0))
    return observed((level - slope * (x - 0.5)).sigmoid(), visitors, sales)


def threshold(x, visitors, sales):
    level = pyro.sample("level", dist.Normal(0.0, 2.0))
    place = pyro.sample("place", dist.Categorical(torch.tensor([0.1, 0.2, 0.3, 0.3, 0.1])))
    return observed((level - 2 * x - 0.5 * (torch.arange(5) > place)).sigmoid(), visitors, sales)


def by_quadrature(rates, log_prior, visitors, sales):
    """Posterior mean and sd, from ``(points, prices)`` rates on a grid that covers the posterior."""
    weights = special.softmax(log_prior + stats.binom.logpmf(sales, visitors, rates).sum(-1))
    return weights @ rates, np.sqrt(weights @ rates**2 - (weights @ rates) ** 2)


def logistic_exactly(visitors, sales, x=X):
    width = min(1, 40 / np.sqrt(np.sum(visitors)))
    grid = np.meshgrid(0.3 + 4 * width * np.linspace(-1, 1, 200), np.log(4) + 3 * width * np.linspace(-1, 1, 200))
    level, log_slope = (each.reshape(-1, 1) for each in grid)
    log_prior = stats.norm.logpdf(level, 0, 2) + stats.norm.logpdf(log_slope, 1, 1)
    return by_quadrature(special.expit(level - np.exp(log_slope) * (x - 0.5)), log_prior[:, 0], visitors, sales)


def agree(draws, mean, sd, within=0.1):
    assert (np.abs(np.mean(np.asarray(draws), 0) - mean) < within * sd).all()
    np.testing.assert_allclose(np.std(np.asarray(draws), 0), sd, rtol=1.5 * within)


def logistic_sales(visitors):
    return np.random.default_rng(0).binomial(visitors, special.expit(0.3 - 4 * (X - 0.5)))


@pytest.mark.parametrize(("each", "dtype"), [(20, torch.float32), (200_000, torch.float32), (20, torch.float64)])
def test_particles_agree_with_quadrature_in_either_default_dtype(each, dtype):
    torch.set_default_dtype(dtype)
    try:
        draws = models.PyroModel(10 * X, logistic).update([each] * 5, logistic_sales(each)).sample(4000)
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)
    agree(draws, *logistic_exactly([each] * 5, logistic_sales(each)))


@pytest.mark.parametrize("each", [20, 200_000])
def test_a_discrete_site_agrees_with_enumeration(each):
    sales = np.random.default_rng(1).binomial(each, special.expit(1 - 2 * X - 0.5 * (X > 0.5)))
    level, place = (grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(-2, 4, 12_001), np.arange(5)))
    log_prior = stats.norm.logpdf(level, 0, 2) + np.log([0.1, 0.2, 0.3, 0.3, 0.1])[place]
    exact = by_quadrature(special.expit(level - 2 * X - 0.5 * (np.arange(5) > place)), log_prior[:, 0], each, sales)
    agree(models.PyroModel(X, threshold).update([each] * 5, sales).sample(4000), *exact)


def test_latent_classes_agree_with_importance_sampling():
    def classes(x, visitors, sales):
        share = pyro.sample("share", dist.Dirichlet(torch.ones(3)))
        with pyro.plate("classes", 2):
            worth = pyro.sample("worth", dist.Uniform(0.0, 1.0))
        return observed(share[:2] @ ((worth[:, None] - x) / 0.08).sigmoid(), visitors, sales)

    rng, sales = np.random.default_rng(0), [15, 9, 7, 6, 0]
    share, worth = rng.dirichlet([1, 1, 1], 200_000)[:, :2, None], rng.random((200_000, 2, 1))
    exact = by_quadrature((share * special.expit((worth - X) / 0.08)).sum(1), 0, 20, sales)
    agree(models.PyroModel(X, classes).update([20] * 5, sales).sample(4000), *exact)


def test_a_policys_particles_follow_each_run_through_small_batches_and_a_large_one():
    model, rng = models.PyroModel(X, logistic, particles=1000).reset(2), np.random.default_rng(0)
    for size in [4] * 10 + [20_000]:
        model.belief()
        sales = rng.binomial(size, special.expit(np.array([[0.3], [0.4]]) - 4 * (X - 0.5)))
        model.observe(Outcomes(torch.full((2, 5), float(size)).double(), torch.tensor(sales).double()))
        if model.visitors[0, 0] >= 40:
            for run in range(2):
                exact = logistic_exactly(model.visitors[run].numpy(), model.sales[run].numpy())
                agree(model.belief().sample((4000,))[:, run], *exact, within=0.25)


def test_a_policy_finds_again_a_state_that_its_particles_had_lost():
    def either(x, visitors, sales):
        return observed(0.05 + 0.23 * pyro.sample("high", dist.Bernoulli(0.5)) + 0 * x, visitors, sales)

    model = models.PyroModel([1], either).reset(4)
    for sales in [0.0] * 3 + [6.0] * 12:
        model.belief()
        model.observe(Outcomes(torch.full((4, 1), 20.0).double(), torch.full((4, 1), sales).double()))
    np.testing.assert_allclose(model.belief().mean, 0.28, atol=1e-3)


def staircase(x, visitors, sales):
    return observed(1 - pyro.sample("leave", dist.Dirichlet(torch.ones(len(x) + 1))).cumsum(0)[:-1], visitors, sales)


def test_a_program_gets_the_prices_ascending_and_may_not_change_its_answer_to_predict():
    model = models.PyroModel([30, 10, 20], staircase).update([9, 0, 0], [0, 0, 0])
    # The four shares are Dirichlet(1, 1, 1, 1), and nine refusals at the top price leave the fourth 1/13.
    for draws in (model.sample(4000), model.belief().sample((4000,))[:, 0]):
        np.testing.assert_allclose(draws.mean(0), np.array([1, 9, 5]) / 13, atol=0.015)
    with pytest.raises(pp.ModelError, match="changes its answer"):
        model.sample(1, prices=[21, 22, 23])
    assert len(model.like().reset(4).sample(1)[0, :, 0].unique()) == 4


def test_a_float32_constant_and_a_range_that_depends_on_another_site():
    weights = torch.tensor([[0.25]], dtype=torch.float32)

    def nested(x, visitors, sales):
        some = pyro.sample("some", dist.Binomial(pyro.sample("all", dist.Binomial(3, 0.5)), 0.5))
        return observed(weights @ (some + 0.5 + 0 * x), visitors, sales)

    rates = (np.arange(4)[:, None] + 0.5) / 4
    exact = by_quadrature(rates, stats.binom.logpmf(np.arange(4), 3, 0.25), 4, [4])
    agree(models.PyroModel([1], nested).update([4], [4]).sample(4000), *exact)


def test_a_pyro_param_is_reported_as_not_learned():
    def fixed(x, visitors, sales):
        return observed(pyro.sample("rate", dist.Beta(1.0, 1.0)) * pyro.param("top", torch.ones(1)), visitors, sales)

    assert "'top' is not learned" in models.PyroModel([1], fixed).concerns()[0]


def test_it_predicts_between_the_listed_prices_and_keeps_its_parameters():
    sales = logistic_sales(20)
    fit = pp.fit(
        pd.DataFrame({"price": X, "n": 20, "bought": sales}),
        visitors="n",
        model=lambda p: models.PyroModel(p, logistic),
    )
    mean, sd = logistic_exactly([20] * 5 + [0], [*sales, 0], np.append(X, 0.5))
    assert fit.predict([0.5])["demand"][0] == pytest.approx(mean[-1], abs=0.1 * sd[-1])
    level = fit.to_arviz().posterior["level"]
    assert level.dims == ("chain", "draw") and special.expit(level).mean() == pytest.approx(mean[-1], abs=0.1 * sd[-1])


def test_unknowns_that_belong_to_each_price_are_fitted_again_to_predict():
    model = models.PyroModel([1, 3], models.BetaBernoulli([1]).program).update([98, 98], [89, 9])
    agree(model.sample(4000, prices=[3, 2]), [0.1, 0.5], np.sqrt([0.09 / 101, 1 / 12]))


def test_a_program_that_masks_by_the_counts_or_branches_on_a_site_gets_the_same_answer():
    def masked(x, visitors, sales):
        demand = pyro.sample("rate", dist.Beta(1.0, 1.0)) + 0 * x
        observed(demand[visitors > 0], visitors[visitors > 0], sales[visitors > 0])
        return demand

    def branching(x, visitors, sales):
        return observed(0 * x + (0.7 if pyro.sample("high", dist.Bernoulli(0.5)) else 0.3), visitors, sales)

    agree(models.PyroModel([1, 2], masked).update([8, 0], [2, 0]).sample(4000), 0.3, np.sqrt(0.21 / 11))
    # Two sales in three make the high rate 7/3 times as likely as the low.
    agree(models.PyroModel([1], branching).update([3], [2]).sample(400), 0.58, 0.4 * np.sqrt(0.21), within=0.25)


def test_a_probability_out_of_range_is_impossible_and_not_clipped():
    def flat(x, visitors, sales):
        return observed(pyro.sample("rate", dist.Uniform(-1.0, 1.0)) + 0 * x, visitors, sales)

    agree(models.PyroModel([1], flat).update([8], [0]).sample(4000), 0.1, np.sqrt(0.09 / 11))


def test_poor_inference_is_reported(monkeypatch):
    for name in ("_THOROUGH", "_SECOND_TRY"):
        monkeypatch.setattr(posteriors, name, Effort(1, 0))
    table = pd.DataFrame({"price": X, "n": 200_000, "bought": logistic_sales(200_000)})
    with pytest.warns(pp.NumericalWarning, match="inference is poor"):
        fit = pp.fit(table, visitors="n", model=lambda prices: models.PyroModel(prices, logistic))
    assert any("inference is poor" in each for each in fit.warnings)


def test_nuts_takes_its_settings_and_keeps_its_chains():
    table = pd.DataFrame({"price": X, "n": 20, "bought": logistic_sales(20)})
    fit = pp.fit(table, visitors="n", model=lambda p: models.PyroModel(p, logistic), train=pp.NUTS(2, 100, 40))
    chains = fit.to_arviz()
    assert chains.posterior["slope"].shape == chains.sample_stats["diverging"].shape == (2, 100)
    agree(fit.draws, *logistic_exactly([20] * 5, logistic_sales(20)), within=0.3)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda x, n, s: logistic(x, n, s)[0], "returned shape"),
        (lambda x, n, s: pyro.sample("a", dist.Beta(1.0, 1.0)) + 0 * x, "observes nothing"),
        (lambda x, n, s: observed(0.5 + 0 * x, pyro.sample("look", dist.Binomial(n, 0.9)), s), "depends on the counts"),
        (lambda x, n, s: observed(0.5 + 0 * x, n, s), "nothing to learn"),
    ],
)
def test_a_program_that_cannot_work_is_refused(program, words):
    with pytest.raises(pp.ModelError, match=words):
        models.PyroModel(X, program).sample(1)


@pytest.mark.parametrize(
    ("conjugate", "kind", "totals"),
    [
        (models.BetaBernoulli([1, 2], a=2, b=3), dist.Beta, [7.0, 1.0]),
        (models.NormalRevenue([1, 2], prior_sd=0.3, noise_sd=0.5), dist.Normal, [7.5, 4.4]),
    ],
)
def test_the_conjugate_update_equals_pyros_own_inference(conjugate, kind, totals):
    sampled = models.PyroModel([1, 2], conjugate.program)
    for model in (conjugate, sampled):
        model.observe(Outcomes(torch.tensor([[10.0, 4.0]]).double(), torch.tensor([totals]).double()))
    exact = conjugate.distribution()
    assert isinstance(exact, kind)
    torch.testing.assert_close(conjugate.belief().variance, exact.variance)
    assert ((sampled.belief().mean - exact.mean).abs() < 0.1 * exact.stddev).all()
    torch.testing.assert_close(sampled.belief().variance, exact.variance, rtol=0.15, atol=0)


def test_spar_takes_a_pyro_model():
    market = envs.SecondPriceAuction([0, 1, 2], [[1.5, 0.2]])
    sampled = models.PyroModel(market.prices, models.BetaBernoulli([1]).program)
    assert pp.simulate(market, policies.SPAR(sale_model=sampled), 300, 20, runs=1).plays("SPAR").argmax() == 1

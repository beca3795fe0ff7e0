import pyro.distributions as dist
import pytest
import torch
from botorch.models import SingleTaskGP

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.outcomes import Outcomes


@pytest.mark.parametrize(
    ("conjugate", "kind", "totals"),
    [
        (models.BetaBernoulli([1, 2], a=2, b=3), dist.Beta, [7.0, 1.0]),
        (models.NormalRevenue([1, 2], prior_sd=0.3, noise_sd=0.5), dist.Normal, [7.5, 4.4]),
    ],
)
def test_the_conjugate_update_equals_pyros_own_inference(conjugate, kind, totals):
    sampled = models.PyroModel([1, 2], conjugate.program, draws=500, warmup=100)
    for model in (conjugate, sampled):
        model.observe(Outcomes(torch.tensor([[10.0, 4.0]]).double(), torch.tensor([totals]).double()))
    exact = conjugate.distribution()
    assert isinstance(exact, kind)
    torch.testing.assert_close(conjugate.belief().variance, exact.variance)
    assert ((sampled.belief().mean - exact.mean).abs() < 0.2 * exact.stddev).all()
    torch.testing.assert_close(sampled.belief().variance, exact.variance, rtol=0.3, atol=0)


def test_a_stock_single_task_gp_learns_in_a_policy():
    market = envs.PostedPrice([1, 2, 3], demand=[0.9, 0.8, 0.05])
    policy = policies.Policy(models.BoTorchModel(market.prices, SingleTaskGP))
    assert pp.simulate(market, policy, 3000, 100, runs=2).plays("Policy").sum(0).argmax() == 1


def test_spar_takes_a_pyro_model():
    market = envs.SecondPriceAuction([0, 1, 2], [[1.5, 0.2]])
    sampled = models.PyroModel(market.prices, models.BetaBernoulli([1]).program, draws=40, warmup=80, refit=5)
    assert pp.simulate(market, policies.SPAR(sale_model=sampled), 300, 20, runs=1).plays("SPAR").argmax() == 1

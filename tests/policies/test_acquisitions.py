"""Each term of the acquisitions, and every acquisition in every market."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from botorch import acquisition as stock
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.sampling import SobolQMCNormalSampler
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.models.time.levels import Levels
from priceprobe.policies import BoTorchAcquisition, HorizonBound, LookAhead, Progress, TemperedThompson
from priceprobe.testing import check_model


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def shares(acquisition, mean, sd, progress, margin=(1, 1)):
    return acquisition(torch.distributions.Normal(tensor([mean]), tensor([sd])), tensor(margin), progress)[0]


def counted(visitors, sales, prices=(0.5, 1), levels=None):
    return models.EffectiveCounts(tensor(prices), tensor([visitors]), tensor([sales]), levels)


class Revenue(models.AuctionModel):
    """A user's auction model: each reserve on its own."""

    def belief(self):
        count = self.visitors + 1
        mean = (self.revenue + 0.5) / count
        return torch.distributions.Normal(mean, (((self.revenue_squares + 0.5) / count - mean**2) / count).sqrt())


ACQUISITIONS = [
    policies.Thompson(),
    policies.Thompson(split=True),
    policies.UpperConfidenceBound(),
    LookAhead(),
    HorizonBound(),
    TemperedThompson(),
    BoTorchAcquisition(stock.qUpperConfidenceBound, beta=2.0),
]
POSTED = envs.PostedPrice([30, 10, 40, 20], demand=[0.4, 0.6, 0.1, 0.5], cost=5)
# The reserve with the most revenue is 2. That with the most reserve × revenue is 8.
AUCTION = envs.SecondPriceAuction([8, 0, 2], [[9, 1], [3, 1], [3, 1], [3, 1], [3, 0], [3, 0]])
HOUSE_AD = envs.SecondPriceAuction(AUCTION.reserves, AUCTION.regimes[0], unsold=3)


@pytest.mark.parametrize("acquisition", ACQUISITIONS, ids=repr)
@pytest.mark.parametrize(
    ("market", "model", "best"),
    [(POSTED, None, 0), (POSTED, "beta", 0), (AUCTION, None, 2), (AUCTION, Revenue, 2), (HOUSE_AD, Revenue, 0)],
)
def test_every_acquisition_finds_the_most_profit_in_every_market(acquisition, market, model, best):
    plays = pp.simulate(market, policies.Policy(model, acquisition), 2000, 100, runs=5).plays("Policy")
    assert plays.mean(0)[best] > 1100


def test_a_users_auction_model_conforms_and_runs_in_auto_while_a_demand_model_is_refused():
    check_model(Revenue)
    assert pp.simulate(AUCTION, policies.Auto(Revenue), 2000, 50, runs=3).plays("Auto").sum(0).argmax() == 2
    with pytest.raises(pp.ModelError, match="AuctionModel"):
        pp.simulate(AUCTION, policies.Auto("beta"))


def test_a_belief_of_three_members_is_safe_from_dear_prices():
    class Bare(models.BetaBernoulli):
        def belief(self):
            whole = super().belief()
            return SimpleNamespace(mean=whole.mean, variance=whole.variance, sample=whole.sample)

    market = envs.PostedPrice(10.0 ** np.arange(6), demand=[0.5, 0.2, 0.001, 0, 0, 0])
    assert pp.simulate(market, policies.Auto(Bare), 20_000, 100, runs=10).summary()["pct_best_arm"].iloc[0] > 80


def two_worlds(rare, mean=(0.4, 0.1), other=(0.4, 0.5)):
    """A belief whose draws are ``mean``, but for the share ``rare`` that are ``other``."""

    def sample(shape):
        return torch.where(torch.arange(shape[0])[:, None, None] < rare * shape[0], tensor(other), tensor(mean))

    return SimpleNamespace(sample=sample)


@pytest.mark.parametrize(("after", "explores"), [(112, False), (122, True)])
def test_look_ahead_explores_when_it_pays_back_worked_by_hand(after, explores):
    # The leader gives up a fifth of the best profit with chance 0.2, or 0.04. The second price gives up 0.56 more.
    # In arcsines its two rates lie 0.927 apart, with variance 0.138, so one visitor is worth 0.879 and settles
    # 1 − exp(−0.879 × ((0.8 × 0.927)² − 0.138 / 40) / 2) = 0.214 of the stake, which is 0.2 × √0.2 = 0.0894.
    # It repays twice over, at an urgency of a half, after 2 / 0.5 × 0.56 / (0.214 × 0.0894) = 117 customers.
    found = LookAhead(2, 0.5, portions=1)(two_worlds(0.2), tensor([1, 1]), Progress(1000, 1, 1001 + after))
    assert found[0].tolist() == [not explores, explores]


def test_look_ahead_does_not_take_the_quirks_of_a_rare_rivals_draws_for_evidence():
    # The third price wins in 2 draws of 200. The second is cheap to try and unsure, and says nothing of the third.
    rng = np.random.default_rng(0)
    draws = tensor([0.4, 0.39, 0.0001]).repeat(200, 400, 1)
    draws[..., 1] -= tensor(rng.uniform(0, 0.1, (200, 400)))
    draws[:2, :, 2] = 0.001
    found = LookAhead(portions=1)(SimpleNamespace(sample=lambda shape: draws), tensor([1, 1, 500]), Progress(10**7, 1))
    assert found[:, 2].mean() > 0.55


def test_look_ahead_is_not_led_by_a_few_draws_with_huge_sales():
    belief = two_worlds(0.1, (0.01, 0.002), (0.5, 0.9))
    assert LookAhead()(belief, tensor([1, 1]), Progress(0, 1000))[0, 0] >= 0.8


def test_look_ahead_tests_a_dear_rival_at_a_price_that_tells_as_much_and_costs_less():
    # The third price wins in the rare world, which the second gives away at a quarter of the cost.
    belief = two_worlds(0.05, (0.4, 0.3, 0.001), (0.4, 0.9, 0.1))
    assert LookAhead(portions=1)(belief, tensor([1, 1, 10]), Progress(10**5, 1))[0, 1] == 1


def test_look_ahead_gives_a_rival_only_as_much_of_a_large_batch_as_settles_it():
    belief = two_worlds(0.2, mean=(0.4, 0.3))
    found = [LookAhead()(belief, tensor([1, 1]), Progress(10**5, batch))[0, 1] for batch in (1, 30, 1000)]
    assert found[0] > 0.5 and found[0] > found[1] > found[2] == 0.1


def test_look_ahead_keeps_the_leader_in_every_block_where_blocks_differ():
    def leader(sd):
        levels = Levels(tensor([[0, 0]]), torch.zeros(1, 2, 0).double(), None, tensor([sd]))
        progress = Progress(10**5, 1, None, counted([1000, 1000], [300, 300], levels=levels))
        return LookAhead()(two_worlds(0.2, mean=(0.4, 0.3)), tensor([1, 1]), progress)[0, 0]

    assert leader(0.0) < 0.5 <= leader(0.4)


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 50, 10**6]), st.sampled_from([-1, 0, 1]))
def test_look_ahead_gives_shares_for_any_belief_and_is_greedy_in_the_last_batch(seed, prices, batch, sign):
    rng = np.random.default_rng(seed)
    draws, margin = tensor(rng.beta(0.3, 1, (200, 3, prices))), tensor(sign * rng.random(prices))
    belief = SimpleNamespace(sample=lambda shape: draws)
    found = LookAhead()(belief, margin, Progress(100, batch))
    assert (found >= 0).all() and torch.allclose(found.sum(1), tensor(1))
    last = LookAhead()(belief, margin, Progress(100, batch, 100 + batch))
    mean = torch.nn.functional.normalize(draws * margin, p=torch.inf, dim=-1, eps=1e-100).mean(0)
    torch.testing.assert_close((last * mean).sum(1), mean.amax(1))


@pytest.mark.parametrize(("sd", "explores"), [(0.031, False), (0.037, True)])
def test_the_horizon_bound_worked_by_hand(sd, explores):
    # At sd 0.034 the belief is worth 208 visitors. Planning for 5,000 more, that is √ln(25) × 1.3 × 5/6 = 1.94 sds,
    # or 0.066: about the gap to the leader.
    found = shares(HorizonBound(), [0.4654, 0.4], [1e-9, sd], Progress(1000, 1, 10_000))
    assert found[1] > 0.9 if explores else found[1] < 0.1


@pytest.mark.parametrize("acquisition", [LookAhead(), HorizonBound(), TemperedThompson()])
def test_exploring_stops_as_the_horizon_nears(acquisition):
    def explored(horizon):
        return shares(acquisition, [0.45, 0.4], [1e-9, 0.06], Progress(10_000, 1, horizon))[1]

    assert explored(10**6) > 0.1 and explored(None) > 0.1 and explored(10_100) == 0


def test_the_bound_widens_where_the_counts_leave_room_or_suggest_more():
    def explored(visitors, sales, doubt):
        progress = Progress(10**8, 1, None, counted([10**4, visitors], [4900, sales]))
        return bool(shares(HorizonBound(doubt=doubt), [0.5, 0.3], [1e-4] * 2, progress)[1] > 0.9)

    # Untried, the second price could sell as well as the first. Tried, it sold that well, or as badly as believed.
    cases = (0, 0), (1000, 490), (1000, 300)
    assert [explored(*each, (0.5, 0)) for each in cases] == [True, True, False]
    assert [explored(*each, (0, 0.5)) for each in cases] == [False, True, False]


@pytest.mark.parametrize("acquisition", [LookAhead(), HorizonBound(doubt=(0, 0))])
@pytest.mark.parametrize(("visitors", "dear"), [(100, False), (10**6, True)])
def test_a_price_far_above_any_that_sold_counts_only_once_there_is_much_data(acquisition, visitors, dear):
    progress = Progress(visitors, 1, visitors + 1, counted([visitors, 0], [visitors / 2, 0], prices=(0.01, 1)))
    assert shares(acquisition, [0.5, 0.05], [1e-9] * 2, progress, (0.01, 1)).argmax() == dear


def test_tempered_thompson_worked_by_hand():
    # In profit the second trails by 0.1 with sd 0.2, and half of the test is ahead.
    found = shares(TemperedThompson(), [0.5, 0.2], [1e-9, 0.1], Progress(100, 1, 200), (1, 2))
    assert found[1] == pytest.approx(stats.norm.sf(1), abs=0.06)


@pytest.mark.parametrize(("beta", "winner"), [(3.6, 0), (4.4, 1)])
@pytest.mark.parametrize("function", [stock.UpperConfidenceBound, stock.qUpperConfidenceBound])
def test_a_stock_bound_is_on_profit(function, beta, winner):
    assert (
        shares(BoTorchAcquisition(function, beta=beta), [0.5, 0.1], [1e-9, 0.05], Progress(9, 1), (1, 2.5))[winner] == 1
    )


@pytest.mark.parametrize(
    "name",
    [
        *("LogExpectedImprovement", "qLogExpectedImprovement", "qKnowledgeGradient"),
        *("qMaxValueEntropy", "qLowerBoundMaxValueEntropy", "PosteriorStandardDeviation"),
    ],
)
def test_the_listed_stock_acquisitions_prefer_a_promising_price_to_a_known_or_a_hopeless_one(name):
    belief = torch.distributions.Normal(
        tensor([[0.5, 0.48, 0.1], [0.48, 0.1, 0.5]]), tensor([[1e-3, 0.1, 0.01], [0.1, 0.01, 1e-3]])
    )
    found = BoTorchAcquisition(getattr(stock, name))(belief, tensor([1, 1, 1]), Progress(100, 100))
    assert found.argmax(-1).tolist() == [1, 0]


def test_a_stock_acquisition_that_cannot_run_is_refused_by_name():
    with pytest.raises(pp.ModelError, match="LogNoisyExpectedImprovement"):
        shares(BoTorchAcquisition(stock.LogNoisyExpectedImprovement), [0.5, 0.4], [0.1, 0.1], Progress(0, 1))


def test_noise_transforms_and_fantasies_equal_the_model_given_that_data():
    def gp(visitors, sales):
        return models.DemandGP([1, 2, 3], lengthscale=0.3, signal_sd=0.5).update(visitors, sales)

    model, every, new = gp([50, 0, 50], [40, 0, 5]), tensor([[1], [2], [3]]), tensor([[2]])
    plain, noisy = model.posterior(every), model.posterior(every, observation_noise=True)
    torch.testing.assert_close(noisy.variance - plain.variance, plain.mean * (1 - plain.mean))
    doubled = model.posterior(every, posterior_transform=ScalarizedPosteriorTransform(tensor([2])))
    torch.testing.assert_close(doubled.variance, 4 * plain.variance)

    told = model.condition_on_observations(new, tensor([[0.3]]), tensor([[0.25 / 100]])).posterior(every)
    exact = gp([50, 100, 50], [40, 30, 5]).posterior(every)
    torch.testing.assert_close((told.mean, told.variance), (exact.mean, exact.variance))
    fantasies = model.fantasize(new, SobolQMCNormalSampler(torch.Size([512])), tensor([[0.25 / 100]])).posterior(every)
    torch.testing.assert_close(fantasies.mean.var(0) + exact.variance, plain.variance, rtol=0.03, atol=0)

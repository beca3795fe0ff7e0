"""Each term of the default acquisitions, and every acquisition in every market."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from botorch import acquisition as stock
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.sampling import SobolQMCNormalSampler
from scipy import stats

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.models.time.levels import Levels
from priceprobe.policies import BoTorchAcquisition, HorizonBound, Progress, TemperedThompson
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
    plays = pp.simulate(market, policies.Policy(model, acquisition), 2000, 100, runs=3).plays("Policy")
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


@pytest.mark.parametrize(("sd", "explores"), [(0.029, False), (0.034, True)])
def test_the_horizon_bound_worked_by_hand(sd, explores):
    # At sd 0.0315 the belief is worth 242 visitors. With 9,000 of 10,000 left that is √ln(38) × 1.3 × 0.9^0.9 = 2.255
    # sds, less 0.1 × 1.804 as draws take a little of the work: 2.075 × 0.0315 = 0.0654, the gap to the leader.
    found = shares(HorizonBound(), [0.4654, 0.4], [1e-9, sd], Progress(1000, 1, 10_000))
    assert found[1] > 0.9 if explores else found[1] < 0.1


@pytest.mark.parametrize("acquisition", [HorizonBound(), TemperedThompson()])
def test_exploring_stops_as_the_horizon_nears_and_starts_over_when_the_data_is_forgotten(acquisition):
    def explored(horizon, counts=None):
        return shares(acquisition, [0.45, 0.4], [1e-9, 0.06], Progress(10_000, 1, horizon, counts))[1]

    assert explored(10**6) > 0.2 and explored(None) > 0.1 and explored(11_000) == 0
    assert explored(11_000, counted([200, 0], [90, 0])) > 0.02


def test_the_bound_widens_where_the_counts_leave_room_or_suggest_more():
    def explored(visitors, sales, doubt):
        progress = Progress(1000, 1, 10**9, counted([10**4, visitors], [4900, sales]))
        return bool(shares(HorizonBound(doubt=doubt), [0.5, 0.3], [1e-4] * 2, progress)[1] > 0.9)

    # Untried, the second price could sell as well as the first. Tried, it sold that well, or as badly as believed.
    cases = (0, 0), (1000, 490), (1000, 300)
    assert [explored(*each, (0.5, 0)) for each in cases] == [True, True, False]
    assert [explored(*each, (0, 0.5)) for each in cases] == [False, True, False]


@pytest.mark.parametrize(("visitors", "dear"), [(100, False), (10**6, True)])
def test_a_price_far_above_any_that_sold_counts_only_once_there_is_much_data(visitors, dear):
    progress = Progress(visitors, 1, visitors + 1, counted([visitors, 0], [visitors / 2, 0], prices=(0.01, 1)))
    assert shares(HorizonBound(doubt=(0, 0)), [0.5, 0.05], [1e-9] * 2, progress, (0.01, 1)).argmax() == dear


def test_traffic_is_split_in_a_large_batch_between_uneven_blocks_and_at_the_start():
    def least(seen, batch, sd=0.0):
        levels = Levels(tensor([[0, 0]]), torch.zeros(1, 2, 0).double(), None, tensor([sd]))
        progress = Progress(seen, batch, None, counted([1000, 1000], [300, 300], levels=levels))
        return shares(HorizonBound(doubt=(0, 0)), [0.31, 0.3], [0.01] * 2, progress).min()

    assert least(2000, 1) == 0 and min(least(2000, 500), least(2000, 1, sd=0.4), least(0, 1)) > 0.1


def test_of_prices_that_could_all_be_far_better_the_one_expected_to_earn_most_goes_first():
    found = shares(HorizonBound(), [0.1, 0.09, 0.01], [1e-9, 0.05, 0.1], Progress(100, 1, 10**6), (1, 1, 1))
    assert found[1] > found[2]


@pytest.mark.parametrize(("seen", "temperature"), [(100, 0.4), (10_000, 0.9)])
def test_tempered_thompson_worked_by_hand(seen, temperature):
    # In profit the second trails by 0.1 with sd 0.2. It gets a bonus of 0.3 sds, and 0.9 of the test is ahead.
    found = shares(TemperedThompson(), [0.5, 0.2], [1e-9, 0.1], Progress(seen, 1, 10 * seen), (1, 2))
    assert found[1] == pytest.approx(stats.norm.sf((0.1 / 0.9 - 0.06) / (0.2 * temperature)), abs=0.035)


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

import pickle

import numpy as np
import pytest
from scipy import stats

import priceprobe as pp
from priceprobe import envs, models, policies


@pytest.mark.parametrize(
    ("market", "policy"),
    [
        (envs.PostedPrice([3, 1, 2], demand=[0.1, 0.9, 0.6]), "ts"),
        (envs.PostedPrice([3, 1, 2], demand=[0.1, 0.9, 0.6], delay=[0.5, 0.5]), "uniform"),
        (envs.SecondPriceAuction([0.6, 0, 0.3], envs.Bidders(stats.uniform(), 2)), "mossa"),
    ],
)
def test_a_replay_is_the_run_that_was_scored(market, policy):
    study = pp.simulate(market, policy, 95, 10, runs=252)
    run = study.replay(policy, 251)
    offered = run.history.groupby("price")["visitors"].sum().reindex(market.prices, fill_value=0)
    assert offered.tolist() == study.plays(policy)[251].tolist() == run.model().visitors[0].tolist()
    assert (run.steps, run.model(0).visitors.sum(), run.model(3).visitors.sum()) == (10, 0, 30)
    left, right = run.plot(3)
    assert left.collections[0].get_offsets()[:, 0].max() == 30 and right.get_xlabel() in ("Price", "Reserve")


def test_a_replay_shows_the_policys_own_posterior_and_refuses_what_it_cannot_know():
    policy = policies.Policy(models.BetaBernoulli([1], a=3))
    study = pp.simulate(envs.PostedPrice([1, 2], demand=[1, 0]), policy, 50, 10, runs=1)
    run = study.replay()
    assert run.model().belief().mean[0, 0] == pytest.approx(1 - 1 / (study.plays("Policy")[0, 0] + 4))
    with pytest.raises(pp.InputError, match="past the end"):
        run.model(6)
    with pytest.raises(pp.InputError, match="saved study"):
        pickle.loads(pickle.dumps(study)).replay()
    policy.source = models.BetaBernoulli([1], a=1, b=1e-3)
    policy.acquisition = lambda belief, margin, _: policies.winners(margin[None, None])
    with pytest.raises(pp.InputError, match="does not behave"):
        study.replay()


def test_a_model_plots_its_band_over_its_data():
    ax = models.BetaBernoulli([2, 1]).update([[98, 98], [98, 0]], [[9, 89], [49, 0]]).plot(run=1)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 0.5], [2, 0.5]], atol=0.03)
    np.testing.assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 1].max(), 0.95, atol=0.02)


def test_a_sweep_sends_each_setting_to_the_market_the_policy_or_the_study():
    def market(cost):
        return envs.PostedPrice([2, 4], demand=[1, 0.25], cost=cost)

    table = pp.sweep(market, policies.Fixed, {"cost": [0, 1.5], "price": [2, 4], "horizon": [10]}, runs=2)
    assert list(table.columns[:3]) == ["cost", "price", "horizon"]
    assert table["pct_best_arm"].tolist() == pytest.approx([100, 50, 80, 100])
    named = pp.sweep(market(0), settings={"policy": ["ts"], "b": [1, 10**5], "split": [True]}, horizon=200, runs=200)
    assert named["pct_best_arm"][0] > named["pct_best_arm"][1] + 5
    with pytest.raises(pp.InputError, match="colour"):
        pp.sweep(market(0), "ts", {"colour": [1]})

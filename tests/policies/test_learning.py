import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import priceprobe as pp
from priceprobe import envs, models, policies

SHELF = np.arange(19.0, 100, 10)


def scores(*args, **options):
    return pp.simulate(*args, **options).summary()["pct_best_arm"]


def policy_at_start(market, batch):
    policy = policies.Auto()
    policy.start(policies.Setting("posted", torch.tensor(market.prices), torch.tensor(market.margin), runs=3))
    return policy.shares(0, batch)


def test_the_papers_ranking_holds_and_auto_is_ahead():
    market = envs.PostedPrice(np.arange(10, 0, -1) * 7, stats.beta(2, 9, scale=70))
    found = scores(market, ["ts", "gp-ts-m", "auto"], 1000, 10, runs=20)
    assert found["ts"] + 15 < found["gp-ts-m"] < found["auto"]


def test_monotone_thompson_beats_thompson_on_real_valuations(shared):
    market = envs.PostedPrice(np.arange(1, 21) / 20, pd.read_csv(shared / "data" / "cookstove_wtp.csv")["wtp"] / 50)
    found = scores(market, ["ts", "gp-ts-m"], 2500, 10, runs=40)
    assert found["gp-ts-m"] - found["ts"] == pytest.approx(5.7, abs=2)


def test_auto_splits_a_days_traffic_and_follows_a_change():
    demand = [0.06 * special.expit((middle - SHELF) / 15) for middle in (69, 29)]
    market = envs.PostedPrice(SHELF, demand=demand, period=30_000, cost=8)
    assert ((policy_at_start(market, 1000) > 0).sum(1) > 2).all()
    assert scores(market, "auto", 60_000, 1000, runs=10)["auto"] > 89


def test_auto_is_not_drawn_to_dear_prices_that_never_sell():
    market = envs.PostedPrice(10.0 ** np.arange(6), demand=[0.5, 0.2, 0.001, 0, 0, 0])
    assert scores(market, "auto", 20_000, 100, runs=5)["auto"] > 85


def test_spar_and_auto_are_far_ahead_of_a_generic_bandit():
    market = envs.SecondPriceAuction(np.linspace(1, 0, 30), envs.Bidders(stats.uniform(), 2))
    found = scores(market, ["mossa", "bmab-spar", "auto"], 1000, runs=10)
    assert found[["mossa", "bmab-spar"]].tolist() == pytest.approx([89.7, 96.2], abs=1.5)
    assert found["auto"] > 95


def test_auto_follows_a_change_of_bidders():
    market = envs.SecondPriceAuction([0, 2, 8], [[[9, 1], [8, 1]], [[3, 1], [2, 0]]], period=2000)
    assert scores(market, "auto", 4000, 10, runs=3)["auto"] > 96


@pytest.mark.parametrize("name", ["auto", "bmab-spar", "mossa"])
def test_a_valuable_house_ad_raises_the_reserve(name):
    market = envs.SecondPriceAuction([1, 8], [[9, 2], *[[2, 2]] * 9], unsold=4)
    assert pp.simulate(market, name, 600, 5, runs=3).plays(name).sum(0).argmax() == 1


def test_an_ab_test_splits_evenly_and_then_keeps_the_winner():
    market = envs.PostedPrice([1, 3, 2], demand=[1, 0, 0.9])
    plays = pp.simulate(market, policies.ABTest(0.3), 3000, 100, runs=5).plays("ABTest")
    np.testing.assert_allclose(plays.mean(0), [300, 300, 2400], atol=25)


def test_auto_finds_a_second_segment_beyond_a_dip():
    prices = np.arange(1, 21) / 20
    market = envs.PostedPrice(prices, demand=0.6 * (prices < 0.27) + 0.4 * (prices < 0.77))
    assert (pp.simulate(market, "auto", 1500, 30, runs=200).plays("auto").argmax(1) > 10).mean() >= 0.72


def test_auto_is_not_drawn_to_a_reserve_far_above_every_bid():
    market = envs.SecondPriceAuction([0, 0.25, 0.5, 0.75, 1000], envs.Bidders(stats.uniform(), 2))
    assert scores(market, "auto", 3000, 100, runs=5)["auto"] > 92


def test_the_day_after_an_outage_shares_a_price_with_it():
    model = models.LogitGP([19, 29, 39, 49]).update([0, 200, 1400, 400], [0] * 4)
    policy = policies.Auto(model)
    policy.start(policies.Setting("posted", model.prices, model.prices - 8, runs=5))
    assert (policy.shares(2000, 2000)[:, 1:].sum(1) > 0.09).all()


def test_reset_forgets():
    market = envs.PostedPrice([1, 2], demand=[[1, 1], [1, 0]], period=1000)
    found = scores(market, {"kept": "ts", "reset": policies.Reset("ts", 1000)}, 2000, 10, runs=10)
    assert found["kept"] < 80 < 95 < found["reset"]


def test_any_acquisition_pairs_with_a_model_that_holds_data_in_another_order():
    def greedy(posterior, margin, progress):
        return torch.nn.functional.one_hot((posterior.mean * margin).argmax(-1), len(margin)).double()

    model = models.BetaBernoulli([3, 1, 2, 9]).update([1000] * 4, [100, 900, 800, 0])
    market = envs.PostedPrice([1, 2, 3], demand=[0.9, 0.8, 0.1])
    assert pp.simulate(market, policies.Policy(model, greedy), 50, runs=2).plays("Policy").tolist() == [[0, 50, 0]] * 2
    assert model.visitors.sum() == 4000


def test_a_margin_per_price_decides():
    market = envs.PostedPrice([1, 2], demand=[0.5, 0.5], margin=[1, 0.1])
    assert scores(market, ["ts", "auto", "ucb1"], 1000, 10, runs=3).min() > 90

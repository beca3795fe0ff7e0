import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import priceprobe as pp
from priceprobe import envs, policies


def fixed(market, price, horizon=2000, **options):
    return pp.simulate(market, policies.Fixed(price), horizon, horizon, runs=100, **options).summary().iloc[0]


@pytest.mark.parametrize(
    ("wtp", "demand"),
    [
        (stats.uniform(0, 4), [0.75, 0.25]),
        (stats.Uniform(a=0, b=4), [0.75, 0.25]),
        (stats.randint(0, 4), [0.75, 0.25]),
        ([0.5, 1, 2, 3], [0.75, 0.25]),
    ],
)
def test_a_customer_buys_at_or_below_their_valuation(wtp, demand):
    np.testing.assert_allclose(envs.PostedPrice([1, 3], wtp).demand[0], demand)


def test_scores_follow_the_closed_form_for_uniform_valuations():
    row = fixed(envs.PostedPrice([0.8, 0.3, 0.5], stats.uniform(), cost=0.2), 0.8)
    assert row["pct_best_arm"] == pytest.approx(100 * 0.12 / 0.15)
    assert row["pct_optimal"] == pytest.approx(100 * 0.12 / 0.16)
    assert abs(row["mean_revenue"] - 0.16) < 4 * row["mean_revenue_se"]
    assert row["revenue_rate"] == pytest.approx(row["mean_revenue"] / 0.5, rel=1e-3)


def test_periods_are_scored_against_each_periods_best_even_within_a_batch():
    market = envs.PostedPrice([1, 2], demand=[[0.5, 0.1], [0.5, 0.5]], period=700)
    assert fixed(market, 1)["pct_best_arm"] == pytest.approx(100 * 0.5 * 2000 / (0.5 * 1300 + 700))


def test_seasons_shift_valuations_within_the_range():
    market = envs.PostedPrice([0.5], stats.uniform(), season=0.2, period=100)
    demand = market.truth(0, 2000, np.random.default_rng(0))[0][:, 0]
    assert stats.kstest(demand, stats.uniform(0.3, 0.4).cdf).pvalue > 0.001


def test_left_digit_gaps_are_zeta_steps_wide():
    demand = envs.PostedPrice([0.398, 0.399, 0.4], stats.uniform(), left_digit=30).demand[0]
    smooth = 0.001 * (1 - 9 * 0.03)
    np.testing.assert_allclose(-np.diff(demand), [smooth, smooth + 0.03])


@pytest.mark.parametrize("reserve", [0, 0.3, 0.5, 0.9])
def test_a_fixed_reserve_earns_the_closed_form_for_two_uniform_bidders(reserve):
    row = fixed(envs.SecondPriceAuction([0, 0.3, 0.5, 0.9], envs.Bidders(stats.uniform(), 2)), reserve)
    revenue = 1 / 3 + reserve**2 - 4 * reserve**3 / 3
    assert abs(row["mean_revenue"] - revenue) < 4 * row["mean_revenue_se"]
    assert row["pct_optimal"] == pytest.approx(100 * revenue / (5 / 12), abs=1e-3)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=20), st.integers(0, 7))
def test_expected_profit_of_pairs_is_the_plain_average(bids, reserve):
    pairs = [sorted(pair, reverse=True) for pair in bids]
    plain = np.mean([max(reserve, second) if top >= reserve and top else 0.5 for top, second in pairs])
    assert envs.Pairs(pairs).profit(np.array([float(reserve)]), unsold=0.5)[0, 0] == pytest.approx(plain)


@pytest.mark.parametrize(
    ("bids", "reserve", "revenue"),
    [
        ([[0.3, 0.1]], 0.1 + 0.2, 0.3),
        ([[5, 5]], 1, 5),
        ([[5, 0]], 1, 1),
        ([[0, 0]], 0, 0),
        ([[5, 4]], 6, 0),
        (envs.Bidders([3], 1), 2, 2),
        (envs.Bidders([3], 0), 2, 0),
    ],
)
def test_edge_auctions_pay_what_they_should(bids, reserve, revenue):
    row = fixed(envs.SecondPriceAuction([reserve], bids), reserve, 10)
    assert (row["mean_revenue"], row["pct_best_arm"]) == pytest.approx((revenue, 100))


def test_a_replay_is_scored_against_the_best_fixed_reserve_after_the_warm_start():
    market = envs.SecondPriceAuction([3, 0], [[9, 9], [4, 1], [2, 1], [5, 0]], order="replay")
    study = pp.simulate(market, ["rpzb", "bfph"], 3, runs=2, warm_start=1)
    np.testing.assert_allclose(study.summary()[["pct_best_arm", "revenue_rate"]], [[100 / 3, 2 / 11], [100, 6 / 11]])
    with pytest.raises(ValueError, match="has 4 auctions but the study needs 5"):
        pp.simulate(market, "rpzb", 5)


def test_regimes_follow_one_another():
    market = envs.SecondPriceAuction([0], [[[2, 1]], [[9, 7]]], period=3)
    assert fixed(market, 0, 7)["mean_revenue"] == pytest.approx((3 * 1 + 3 * 7 + 1) / 7)


def test_the_ebay_recipe_mixes_ordered_clusters_afresh_in_each_run():
    top = np.random.default_rng(0).uniform(0, 200, 2000)
    low, high = (envs.ebay_mixture(np.column_stack([top, top / 2]), name) for name in ("eBay-6", "eBay-7"))
    assert low.candidates()[:500].max() < 0.4 < 0.6 < high.parts[0].pairs[:, 0].min()
    assert high.parts[1].pairs.max() == 1
    mixed = low.for_runs(5, np.random.default_rng(1))
    assert np.ptp(mixed.weights[:, 0]) > 0.05
    drawn = mixed.draw(5, 20_000, np.random.default_rng(2))[1].mean(1)
    np.testing.assert_allclose(drawn, mixed.profit(np.zeros(1))[:, 0], rtol=0.02)


def test_top_two_takes_each_bidders_highest_bid():
    log = pd.DataFrame({"auction": list("bbbba"), "bidder": [1, 2, 1, 3, 1], "bid": [5, 6, 9, 2, 4]})
    assert envs.top_two(log).tolist() == [[9, 6], [4, 0]]


def test_random_markets_are_seeded_and_varied():
    family = [envs.random_market(5, index) for index in range(200)]
    assert np.array_equal(family[3].market.demand, envs.random_market(5, 3).market.demand)
    assert all((np.diff(each.market.demand) <= 1e-12).all() for each in family)
    best = [(each.market.demand * each.market.margin).argmax() / (len(each.market.prices) - 1) for each in family]
    assert min(best.count(0), best.count(1), 200 - best.count(0) - best.count(1)) >= 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.PostedPrice([1, 2, 1], [1]), "duplicate 1"),
        (lambda: envs.PostedPrice([1, -2], [1]), "-2"),
        (lambda: envs.PostedPrice([1, np.nan], [1]), "nan"),
        (lambda: envs.PostedPrice([], [1]), "at least one"),
        (lambda: envs.PostedPrice([1], demand=[5]), "probabilities"),
        (lambda: envs.PostedPrice([1], demand=[[0.1], [0.2]]), "period"),
        (lambda: envs.PostedPrice([1], [1], delay=[0.5, 0.2]), "sum to 0.7"),
        (lambda: envs.PostedPrice([1], stats.beta), "lacks parameters"),
        (lambda: envs.PostedPrice([1], [1], cost=1, margin=[1]), "margin"),
        (lambda: envs.SecondPriceAuction([1], [[2, 1], [1, 3]]), "Row 1.*above the top"),
        (lambda: envs.SecondPriceAuction([1], [[2, -1]]), "Row 0.*negative"),
        (lambda: envs.SecondPriceAuction([1], [[2, None]]), "Row 0.*missing"),
    ],
)
def test_bad_markets_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_market_is_the_same_in_the_process_that_it_is_sent_to():
    segments = stats.Mixture([stats.Normal(mu=10, sigma=1), stats.Normal(mu=30, sigma=2)], weights=[0.6, 0.4])
    sent = pickle.loads(pickle.dumps(envs.PostedPrice([10, 30], segments)))
    assert sent.truth(0, 1, np.random.default_rng(0))[0][0] == pytest.approx([0.7, 0.2])


def test_generated_auctions_repeat_and_cover_every_shape():
    found = [envs.random_auction(5, index) for index in range(16)]
    assert {each.shape for each in found} == {"smooth", "heaped", "flat", "two-peaked"}
    for each in found:
        top, second = each.market.regimes[0].pairs.T
        np.testing.assert_allclose([(top == 0).mean(), (second == 0).mean()], each.bidders.cumsum()[:2])
        assert (np.unique(top, return_counts=True)[1][1:].max() > 500) == (each.shape == "heaped")
    again, other = (envs.random_auction(seed, 3).market.reserves.tolist() for seed in (5, 6))
    assert again == found[3].market.reserves.tolist() != other

import numpy as np
import pytest
from botorch.acquisition import qUpperConfidenceBound
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import priceprobe as pp
from priceprobe import envs, policies
from priceprobe.analysis.stock import best_mix, sales_per_customer, shadow_price
from priceprobe.core.stock import Stock

PRICES, DEMAND = np.array([30.0, 10, 20]), np.array([0.2, 0.3, 0.25])
VALUES = [stats.expon(scale=25), stats.norm(60, 90), stats.poisson(30)]


def study(market, policy="auto", horizon=4000, batch=200, runs=20, **options):
    return pp.simulate(market, {"it": policy}, horizon, batch, runs, progress=False, **options)


def score(*arguments, **options):
    return study(*arguments, **options).summary().pct_best_arm.iloc[0]


@pytest.mark.parametrize("policy", ["auto", "ts", "gp-ts-m", "mossa", policies.ABTest()], ids=str)
def test_policies_price_for_value(policy):
    assert score(envs.PostedPrice(PRICES, demand=DEMAND, value=VALUES), policy, batch=100) > 80


@pytest.mark.parametrize("batch", [100, 3000])
def test_late_sales_and_returns_carry_their_values(batch):
    market = envs.PostedPrice(PRICES, demand=DEMAND, value=[7, -3, 11], delay=[0.5, 0.5], returns=0.2)
    model = study(market, "uniform", 5 * batch, batch, runs=2).replay(run=1).model()
    sales, total = model.value_model.values().by_price(1, 3)[:2, 0]
    np.testing.assert_allclose(sales, model.sales[0])
    np.testing.assert_allclose(total, sales * [7, -3, 11])


def test_realised_values_match_their_distributions():
    market = envs.PostedPrice(PRICES, demand=DEMAND, value=VALUES)
    for price, truth in zip(PRICES, DEMAND * [25, 60, 30], strict=True):
        found = study(market, policies.Fixed(price), runs=50).summary().iloc[0]
        assert found.mean_revenue == pytest.approx(truth, abs=4 * found.mean_revenue_se)
        assert found.pct_best_arm == pytest.approx(100 * truth / 18)


def test_a_rehearsal_stops_and_earns_by_value():
    market = envs.PostedPrice(PRICES, demand=DEMAND, value=VALUES)
    found = study(market, horizon=20_000, batch=1000, stop=True, limits=pp.Limits(control=30))
    assert found.decisions().loc["it", ["stopped", "right"]].tolist() == [1, 1]
    assert (found.raw("it")["earned"] > 0).all()


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(1, 100)), min_size=1, max_size=6), st.floats(0.005, 1))
def test_the_best_mix_and_its_shadow_price_solve_the_linear_programme(prices, pace):
    rates, worth = np.array(prices).T
    solved = -optimize.linprog(-rates * worth, [rates, np.ones_like(rates)], [pace, 1]).fun
    assert best_mix(rates, worth, pace) == pytest.approx(solved)
    shadow = shadow_price(rates, worth, np.array(pace))
    assert shadow * pace + max((rates * (worth - shadow)).max(), 0) == pytest.approx(solved, abs=0.02)


@pytest.mark.parametrize("units", [1, 20, 45, 100, 150])
def test_expected_sales_are_those_of_a_capped_binomial(units):
    wanted = np.arange(101)[:, None]
    exact = (stats.binom.pmf(wanted, 100, DEMAND) * np.minimum(wanted, units)).sum(0)
    np.testing.assert_allclose(100 * sales_per_customer(DEMAND, Stock(units, 100)), exact)


def test_a_market_sells_no_more_than_its_stock():
    found = study(envs.PostedPrice(PRICES, demand=DEMAND, stock=100), policies.Fixed(10), 3000, 700)
    np.testing.assert_allclose(found.raw("it")["revenue"][:, -1], 1000)
    np.testing.assert_allclose(found.raw("it")["best"][:, -1], 3000)
    assert found.replay().history.sales.sum() == 100


@pytest.mark.parametrize(
    "policy",
    [
        "auto",
        "ts",
        policies.Policy("gp", policies.UpperConfidenceBound(1.0)),
        policies.Policy("beta", policies.BoTorchAcquisition(qUpperConfidenceBound, beta=1.0)),
        policies.Reset("ts", 1000),
    ],
    ids=str,
)
def test_any_model_and_acquisition_paces_the_stock(policy):
    """The price that earns most per customer would sell out early, and earn 53%."""
    market = envs.PostedPrice([10, 20, 40], demand=[0.6, 0.4, 0.11], stock=240)
    assert score(market, policy, 2000, 50, runs=10) > 88


def test_earned_allows_for_the_control_selling_out():
    market = envs.PostedPrice([10, 20, 40], demand=[0.6, 0.4, 0.11], stock=480)
    totals = study(market, limits=pp.Limits(control=20, loss_budget=800)).raw("it")
    assert np.isnan(totals["overspent"]).all()
    np.testing.assert_allclose(totals["earned"], totals["revenue"][:, -1] - 20 * 480, rtol=0.12)


def test_two_uniform_bidders_shade_as_in_the_textbook():
    floors = np.linspace(0, 1, 11)
    market = envs.FirstPriceAuction(floors, envs.Bidders(stats.uniform(), 2))
    np.testing.assert_allclose(
        (market.demand * market.values.means)[0], 1 / 3 + floors**2 - 4 * floors**3 / 3, atol=1e-5
    )
    top = np.sqrt(1 - 0.75 / 2)
    assert np.median(market.values.quantiles[5]) == pytest.approx((top**2 + 0.25) / (2 * top), abs=1e-5)


@pytest.mark.parametrize("n", [0, 1, 4])
@pytest.mark.parametrize("values", [stats.lognorm(0.7), [0.5, 1, 1, 3]], ids=["lognormal", "heaped"])
def test_revenue_equivalence(values, n):
    floors, bidders = np.array([0, 0.7, 1, 2.5]), envs.Bidders(values, n)
    market = envs.FirstPriceAuction(floors, bidders)
    np.testing.assert_allclose(market.demand * market.values.means, bidders.profit(floors), atol=3e-3)


def test_an_unsold_item_raises_the_floor():
    def favourite(unsold):
        market = envs.FirstPriceAuction([0.2, 0.5, 0.8], envs.Bidders(stats.uniform(), 2), unsold)
        return study(market).plays("it").sum(0).argmax()

    assert (favourite(0), favourite(0.6)) == (1, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.PostedPrice(PRICES, demand=DEMAND, value=VALUES[:2]), "for each of 3 prices"),
        (lambda: envs.PostedPrice(PRICES, demand=DEMAND, value=[1, stats.cauchy(), 2]), "at price 10 has no finite"),
        (lambda: envs.PostedPrice(PRICES, demand=DEMAND, stock=-1), "stock must be"),
        (lambda: envs.FirstPriceAuction(PRICES, [[3, 2]]), r"envs\.Bidders"),
        (lambda: study(envs.PostedPrice(PRICES, demand=DEMAND, stock=5), warm_start=10), "use up stock"),
    ],
)
def test_bad_markets_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_bound_keeps_stock_for_a_better_period():
    market = envs.PostedPrice([10, 50], demand=[[0.5, 0], [0.9, 0.4]], period=500, stock=300)
    assert study(market, "uniform", 1000, runs=1).raw("it")["best"][0, -1] == pytest.approx(200 * 50 + 100 * 10)


def test_a_bounded_bandit_needs_a_scale_for_values():
    market = envs.PostedPrice(PRICES, demand=DEMAND, value=[50, 300, 100])
    with pytest.raises(ValueError, match="give scale="):
        study(market, "kl-ucb")
    assert score(market, policies.make("kl-ucb", scale=300), batch=50) > 90


def test_a_rehearsed_stop_goes_by_the_stock_that_is_really_left():
    """An even split leaves plenty, so 10 ends up best. With the stock as of the matured batches, it would be 20."""
    market = envs.PostedPrice([10, 20], demand=[0.6, 0.25], stock=27_000)
    totals = study(market, "uniform", 60_000, 5000, 10, stop=True, matures=10).raw("it")
    assert (totals["choice"] == 0).all()

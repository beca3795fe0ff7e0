from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special, stats

import priceprobe as pp

PRICES = np.array([10.0, 20, 30, 40])
DEMAND, BASKET = np.array([0.3, 0.26, 0.22, 0.18]), np.array([4.0, 3, 1.4, 1])


@pytest.fixture
def shop():
    """By units, profit peaks at 20. By sales alone it would peak at 40."""
    rng = np.random.default_rng(0)
    arm = rng.integers(4, size=12_000)
    bought = rng.random(len(arm)) < DEMAND[arm]
    units = bought * (1 + rng.poisson(BASKET[arm] - 1))
    return pd.DataFrame({"price": PRICES[arm], "bought": bought * 1, "units": units, "net": units * (PRICES[arm] - 5)})


def test_units_values_and_totals_all_find_the_truth(shop):
    days = shop.assign(day=np.arange(len(shop)) // 400, visitors=1).groupby(["day", "price"], as_index=False).sum()
    fits = [
        pp.fit(shop.drop(columns=["bought", "net"]), units="units", cost=5),
        pp.fit(shop.drop(columns="units"), value="net"),
        pp.fit(days.drop(columns="units"), sales="bought", visitors="visitors", value="net", cost=5),
    ]
    truth = DEMAND * BASKET * (PRICES - 5)
    for fit in fits:
        assert (fit.best_price, fit.earnings, fit.warnings) == (20, "profit", [])
        assert (np.abs(fit.curve.profit - truth) < fit.curve.profit_high - fit.curve.profit_low).all()
        assert (fit.curve.profit_high < 1.2 * fit.curve.profit_low).all()
    assert pp.fit(shop[["price", "bought"]], cost=5).best_price == 40
    assert fits[0].versus(40).gain == pytest.approx(truth[1] - truth[3], abs=0.7)
    assert fits[0].curve.value[1] > fits[0].predict([25]).value[0] > fits[0].curve.value[2]


def test_the_band_carries_the_doubt_about_values():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": 10.0, "net": rng.gamma(1, 50, 2500)})
    fit = pp.fit(table, value="net")
    assert fit.profit.std() == pytest.approx(table.net.sem(), rel=0.1)


def test_one_huge_order_changes_nothing_and_is_named(shop):
    table = shop[["price", "net"]].copy()
    table.loc[table.query("price == 40 and net > 0").index[0], "net"] = 1e6
    fit = pp.fit(table, value="net")
    np.testing.assert_allclose(fit.curve.profit, pp.fit(shop[["price", "net"]], value="net").curve.profit, rtol=0.01)
    assert "At 40, sales worth 1,000,000" in fit.warnings[0]


def test_a_store_with_bigger_baskets_is_a_confounder():
    rng = np.random.default_rng(0)
    big = rng.random(20_000) < 0.5
    price = np.where(rng.random(20_000) < np.where(big, 0.9, 0.1), 10.0, 20.0)
    net = (rng.random(20_000) < 0.2) * price * np.where(big, 6, 1) * rng.gamma(4, 0.25, 20_000)
    table = pd.DataFrame({"price": price, "net": net, "store": np.where(big, "a", "b")})
    with pytest.raises(ValueError, match="'store' was left out"):
        pp.fit(table, value="net")
    np.testing.assert_allclose(pp.fit(table, value="net", block="store").curve.profit, [7, 14], rtol=0.08)


def test_people_who_answer_at_every_price_widen_the_band():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": np.tile(PRICES, 300), "who": np.arange(1200) // 4})
    table["units"] = rng.gamma(1, 3, 300)[table.who]
    fit = pp.fit(table, units="units", person="who")
    assert fit.profit[:, 3].std() == pytest.approx(40 * table.units[::4].sem(), rel=0.35)


def test_eco_apples_agree_with_a_two_part_regression(shared):
    table = pd.read_csv(shared / "data" / "eco_apples.csv")
    fit = pp.fit(shared / "data" / "eco_apples.csv", units="pounds", block="regular_price")
    blocks, bought = pd.get_dummies(table.regular_price).to_numpy(float), (table.pounds > 0).to_numpy()

    def design(price):
        return np.column_stack([blocks, price + 0 * blocks[:, 0]])

    def regression(link, x, y):
        return optimize.root(lambda weights: x.T @ (y - link(x @ weights)), np.zeros(x.shape[1])).x

    x = design(table.price.to_numpy())
    buys, pounds = regression(special.expit, x, bought), regression(np.exp, x[bought], table.pounds[bought])
    expected = np.array([p * (special.expit(design(p) @ buys) * np.exp(design(p) @ pounds)).mean() for p in fit.prices])
    assert ((fit.curve.profit_low < expected) & (expected < fit.curve.profit_high)).all()
    assert np.abs(fit.curve.profit / expected - 1).mean() < 0.1


@pytest.mark.parametrize(
    ("column", "sold", "cell", "message"),
    [
        ("net", 0, 4.5, "is a value with no sale"),
        ("net", 1, np.nan, "the cell is empty"),
        ("net", 0, np.nan, "the cell is empty"),
        ("net", 1, np.inf, "not a finite number"),
        ("units", 1, -1, "is negative"),
    ],
)
def test_a_bad_cell_is_refused_by_row(shop, column, sold, cell, message):
    row, table = shop.index[shop.bought == sold][3], shop.astype(float)
    table.loc[row, column] = cell
    with pytest.raises(ValueError, match=f"Row {row}, column '{column}'.*{message}"):
        pp.fit(table, **{"value" if column == "net" else "units": column})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": "net", "units": "units"}, "Both value= and units="),
        ({"stock": 50}, "give horizon= too"),
        ({"horizon": 50}, "give stock= too"),
        ({"value": "net", "visitors": "units"}, "name that column in sales="),
    ],
)
def test_arguments_that_do_not_go_together(shop, options, message):
    with pytest.raises(ValueError, match=message):
        pp.fit(shop, **options)


@pytest.mark.parametrize("loss", ["(${:.2f})", "${:.2f}-"])
def test_values_as_an_accountant_saves_them(shop, tmp_path, loss):
    table = shop[["price", "bought", "net"]].assign(net=shop.net - 40.0 * shop.bought)
    text = [loss.format(-net) if net < 0 else f"${net:.2f}" for net in table.net]
    table.assign(net=np.where(table.bought, text, "")).to_csv(tmp_path / "shop.csv", index=False, sep=";")
    pd.testing.assert_frame_equal(pp.fit(tmp_path / "shop.csv", value="net").curve, pp.fit(table, value="net").curve)


class OneValue(pp.models.ValueModel):
    def belief(self):
        own = self.evidence()
        mean = (own.sales * own.mean).sum(1, keepdims=True) / own.sales.sum(1, keepdims=True)
        return torch.distributions.Normal(torch.tensor(mean).expand_as(self.sales), 0.01)


def test_a_model_of_your_own_is_used_compared_and_checked(shop):
    table, mine = shop[["price", "net"]], pp.models.Valued(value=OneValue)
    fit = pp.fit(table, value="net", model=mine)
    assert fit.best_price == 10
    assert "contradicts the fitted value of a sale" in fit.warnings[0]
    scores = pp.compare(table, {"mine": mine, "default": "logit-gp"}, value="net")
    sales = table[table.net > 0]
    assert list(scores.index) == ["default", "mine"]
    assert scores.value_error["mine"] == pytest.approx(sales.net.std(), rel=0.01)
    assert scores.value_behind["mine"] > 5 * scores.value_behind_se["mine"]


def test_a_fit_can_be_rehearsed_on(shop):
    fit = pp.fit(shop[["price", "net"]], value="net")
    study = pp.simulate(fit.market(), {"it": pp.policies.Fixed(20)}, 2000, 500, runs=200, progress=False)
    assert study.summary().mean_revenue.iloc[0] == pytest.approx(fit.curve.profit[1], rel=0.02)


def test_stock_raises_the_best_price(shop):
    fit = pp.fit(shop[["price", "units"]], units="units", cost=5, stock=1500, horizon=5000)
    sales = stats.binom(5000, DEMAND).rvs((2000, 4), random_state=0)
    np.testing.assert_allclose(
        fit.curve.profit, np.minimum(sales * BASKET, 1500).mean(0) * (PRICES - 5) / 5000, rtol=0.06
    )
    assert fit.best_price == 30
    assert "1,500 units for 5,000 customers" in fit.recommendation()
    assert fit.to_dict()["stock"]["leftover"] == fit.stock.leftover < 100


def first_price_log(size=20_000, seed=0, digits=9):
    rng = np.random.default_rng(seed)
    floor, top = rng.choice(np.arange(9) / 10, size), rng.random((size, 2)).max(1)
    return pd.DataFrame({"floor": floor, "paid": ((top >= floor) * (top**2 + floor**2) / (2 * top)).round(digits)})


def test_first_price_floors_from_rows_and_from_totals():
    log = first_price_log()
    days = log.assign(day=np.arange(len(log)) // 1000, n=1, sold=log.paid > 0).groupby(["day", "floor"]).sum()
    columns = {"reserve": "floor", "revenue": "paid", "auction": "first-price"}
    for fit in (pp.fit(log, **columns), pp.fit(days.reset_index(), visitors="n", sales="sold", **columns)):
        floor = fit.curve.reserve
        np.testing.assert_allclose(fit.curve.revenue, 1 / 3 + floor**2 - 4 * floor**3 / 3, atol=0.015)
        assert fit.best_price in (0.4, 0.5, 0.6)
        assert "during the test only" in fit.warnings[-1]
    assert fit.market().kind == "first-price"
    log.loc[7, ["floor", "paid"]] = 0.5, 0.4
    with pytest.raises(ValueError, match="Row 7.*less than its reserve"):
        pp.fit(log, **columns)


def test_chance_differences_in_fill_do_not_refuse_a_log():
    rng = np.random.default_rng(0)
    floor = rng.choice([0.1, 0.2, 0.3], 8000, p=[0.01, 0.5, 0.49])
    sold = rng.random(8000) < np.where(floor == 0.1, 0.56, 0.5)
    log = pd.DataFrame({"floor": floor, "paid": sold * (1 + rng.random(8000))})
    assert pp.fit(log, reserve="floor", revenue="paid", auction="second-price").visitors == 8000


@pytest.mark.parametrize("digits", [9, 2, 1])
def test_a_first_price_log_is_not_taken_for_second_price(digits):
    with pytest.raises(ValueError, match="contradicts auction='second-price'.*pass auction='first-price'"):
        pp.fit(first_price_log(digits=digits), reserve="floor", revenue="paid", auction="second-price")


@pytest.mark.parametrize("bidders", [1, 2, 6])
@pytest.mark.parametrize("increment", [0, 0.01])
def test_second_price_logs_are_accepted_unless_they_add_an_increment(bidders, increment):
    rng = np.random.default_rng(0)
    bids = np.sort(
        np.pad(rng.lognormal(0, 0.3, (20_000, bidders)) * rng.lognormal(0, 0.6, (20_000, 1)), ((0, 0), (1, 0)))
    )
    floor = rng.choice([0, 0.5, 1, 1.5, 2], 20_000)
    log = pd.DataFrame({"floor": floor, "paid": (bids[:, -1] >= floor) * (np.maximum(bids[:, -2], floor) + increment)})
    with pytest.raises(ValueError, match="paid 0.01 over the reserve") if increment else nullcontext():
        assert pp.fit(log, reserve="floor", revenue="paid", auction="second-price").visitors == 20_000


def test_second_price_logs_with_few_sales_at_the_reserve_are_accepted():
    rng = np.random.default_rng(0)
    bids = np.sort(rng.lognormal(0, 0.6, (20_000, 1)) * rng.uniform(0.9, 1, (20_000, 5)))
    floor = rng.choice([0.2, 0.5, 1, 1.5], 20_000)
    log = pd.DataFrame({"floor": floor, "paid": (bids[:, -1] >= floor) * np.maximum(bids[:, -2], floor)})
    assert pp.fit(log, reserve="floor", revenue="paid", auction="second-price").visitors == 20_000


@pytest.mark.parametrize(
    ("stores", "lift"), [([0, 0, 1, 0, 1, 1], 0.5), ([0, 0, 0, 1, 1, 1], 0)], ids=["mixed", "apart"]
)
def test_stores_with_interleaved_lists_get_levels_from_the_curve(stores, lift):
    price, store = np.arange(10.0, 70, 10), np.array(stores)
    rate = special.expit(-price / 30 + store)
    table = pd.DataFrame({"price": price, "store": store, "n": 4000, "sales": (4000 * rate).round()})
    found = pp.fit(table, sales="sales", visitors="n", block="store").curve.demand
    everywhere = (special.expit(-price / 30) + special.expit(1 - price / 30)) / 2
    np.testing.assert_allclose(found, everywhere if lift else rate, atol=0.025)


@pytest.mark.parametrize("totals", [False, True])
def test_bands_on_profit_cover_long_tailed_values(totals):
    rng, truth, covered = np.random.default_rng(0), DEMAND * BASKET * PRICES, []
    for _ in range(40):
        arm = rng.integers(4, size=3000)
        net = (rng.random(3000) < DEMAND[arm]) * (BASKET * PRICES)[arm] * rng.lognormal(-0.72, 1.2, 3000)
        table = pd.DataFrame({"price": PRICES[arm], "n": 1, "sales": (net > 0) * 1, "net": net})
        table = table.groupby([np.arange(3000) // 200, "price"]).sum().reset_index("price") if totals else table
        curve = pp.fit(table, "price", "sales", "n", value="net").curve
        covered += pd.Series(truth).between(curve.profit_low, curve.profit_high).tolist()
    assert 0.82 < np.mean(covered) < 0.97

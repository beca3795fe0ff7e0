"""``fit`` on many groups."""

import json

import goods
import numpy as np
import pandas as pd
import pytest

import priceprobe as pp


def fit(table, **options):
    return pp.fit(table, **{"visitors": "n", "by": "sku", "features": "category", "cost": "cost"} | options)


def test_pooling_beats_separate_fits_on_a_long_tail():
    table = goods.catalog(100)
    pooled, separate = (goods.score(table, fit(goods.split(table, 30), pool=pool).best_price) for pool in (True, False))
    assert pooled > 0.99 and separate < 0.975


@pytest.mark.parametrize("pool", [True, False])
def test_the_total_is_not_inflated_by_picking_winners(pool):
    table = goods.catalog(200, slopes=(-1.6,))
    fits = fit(goods.split(table, 40), pool=pool)
    truth = 200 * (goods.at(table, fits.best_price) - goods.profit(table)[table["price"] == table["list_price"]]).sum()
    assert fits.gain.low < truth < fits.gain.high and fits.gain.visitors == 200 * 200
    assert fits.price_list["total_gain"].sum() == pytest.approx(fits.gain.gain)
    if not pool:
        assert sum(200 * each.versus(each.prices[2]).gain for each in fits.values()) > fits.gain.high
    assert fits.over_one_price.probability < 0.95 and "are not shown to beat" in fits.recommendation()


def test_only_a_doubtful_gain_is_discounted():
    for visitors, kept in ((10, 0.65), (100_000, 1)):
        fits = fit(goods.split(goods.catalog(40, slopes=(-1.4, -2)), visitors))
        plain = sum(5 * visitors * each.versus(each.prices[2]).gain for each in fits.values())
        assert fits.gain.gain / plain == pytest.approx(kept, abs=0.2 if kept < 1 else 0.03)


def test_it_says_what_features_explain_and_that_separate_prices_pay():
    table = goods.catalog(60).assign(colour=lambda t: t.index // 5 // 2 % 3)
    fits = fit(goods.split(table, 500), features=["category", "colour"])
    assert fits.explained["slope_share"]["category"] > 0.9 > 0.05 > fits.explained["slope_share"]["colour"]
    assert fits.effects["slope"]["category"].tolist() == pytest.approx([1.75, -1.75], abs=0.3)
    common = goods.profit(table).groupby(table.index % 5).sum().max()
    truth = 2500 * (goods.at(table, fits.best_price).sum() - common)
    assert fits.over_one_price.gain == pytest.approx(truth, rel=0.2) and "Separate prices beat" in fits.recommendation()


def test_several_by_columns_are_features_and_label_groups_by_tuples():
    table = goods.split(goods.catalog(12), 300).assign(channel=lambda t: t.index // 10).drop(columns="sku")
    fits = pp.fit(table, visitors="n", by=["category", "channel"], cost="cost")
    assert list(fits.explained.index[:2]) == ["category", "channel"] == list(fits.curve.columns[:2])
    assert fits["C1", "0"].best_price == fits.best_price["C1", 0] == fits.price_list["best_price"]["C1", 0]
    assert json.loads(json.dumps(fits.to_dict(), allow_nan=False))["price_list"][1]["group"] == ["C1", 0]


def test_one_group_is_fitted_as_one_product():
    table = goods.split(goods.catalog(1), 200)
    alone = pp.fit(table, visitors="n", cost="cost")
    np.testing.assert_allclose(fit(table)["S0"].curve["demand"], alone.curve["demand"], rtol=0.02)


def test_odd_groups_simply_work_and_an_untested_list_price_is_interpolated():
    table = goods.split(goods.catalog(10), 100_000).drop(index=[0, 1, 3, 4, 7, 10, 11, 12])
    table.loc[table["sku"] == "S3", "bought"] = 0
    fits = fit(table)
    gain = fits.price_list["gain"]
    assert gain["S0"] == 0 and np.isnan(gain["S2"]) and "'S2'" in repr(fits) and fits["S3"].curve["high"].max() < 1e-3
    truth = goods.profit(goods.catalog(10))
    assert gain["S1"] == pytest.approx(truth[5:10].max() - truth[7], rel=0.1)
    assert fits["S1"].predict([table["list_price"][5]])["demand"][0] == pytest.approx(
        goods.catalog(10)["demand"][7], rel=0.1
    )


def test_a_charm_price_that_all_groups_share_is_kept():
    table = goods.catalog(150, slopes=(-1,))
    table["demand"] *= np.tile([1, 1, 1.6, 1, 1], 150)
    assert (fit(goods.split(table, 60)).price_list.eval("best_price == list_price")).mean() > 0.9


def test_a_group_whose_own_sales_clearly_rise_is_not_flattened():
    table = goods.catalog(20)
    table.loc[:4, "demand"] = [0.05, 0.052, 0.054, 0.056, 0.058]
    found = fit(goods.split(table, np.where(table["sku"] == "S0", 200_000, 100)))["S0"].curve["demand"]
    np.testing.assert_allclose(found, table["demand"][:5], rtol=0.03)


def test_a_promotion_on_some_products_is_not_passed_over_because_there_are_dates():
    table = pd.concat(
        [goods.catalog(60, slopes=(-1.4,), own=0).assign(day=str(goods.day(n))) for n in range(14)], ignore_index=True
    )
    table["promo"] = (table["day"] > "2026-03-07") & (table.index // 5 % 2 == 0)
    table["demand"] *= 1 + table["promo"]
    with pytest.raises(pp.ConfoundingError, match="'promo'"):
        fit(goods.split(table, np.where(table["promo"], np.where(table.index % 5 == 0, 42, 2), 10)))


def test_a_group_with_no_visitors_is_left_out_and_no_sales_are_no_answer():
    table = goods.catalog(3)
    fits = fit(goods.split(table, np.where(table["sku"] == "S1", 0, 50)).assign(bought=0))
    assert list(fits) == ["S0", "S2"] and "the group had no visitors" in fits.warnings[0]
    assert fits.recommendation().startswith("Nothing sold") and "Nothing sold" in fits["S0"].warnings[0]


def test_values_are_pooled_and_a_huge_order_is_left_out():
    table, rng = goods.catalog(80, slopes=(-1,)), np.random.default_rng(0)
    rows = table.loc[table.index.repeat(40)]
    mean = (rows["price"] - rows["cost"]) * (rows["price"] / rows["list_price"]) ** -2.5
    value = ((rng.random(len(rows)) < rows["demand"]) * mean * rng.lognormal(-0.32, 0.8, len(rows))).to_numpy().copy()
    value[np.flatnonzero(value)[0]] *= 10_000
    fits = pp.fit(rows.drop(columns=["demand", "traffic"]).assign(value=value), value="value", by="sku", cost="cost")
    ratio = fits.curve["value"].to_numpy() / mean[::40].to_numpy()
    assert np.abs(np.log(ratio)).max() < 0.5 and ratio.mean() == pytest.approx(1, abs=0.08)
    assert (fits.best_price < fits.price_list["list_price"]).all()


def test_a_group_with_little_stock_gets_a_higher_price():
    table = goods.split(goods.catalog(6, slopes=(-4,)), 2000).assign(
        left=lambda t: np.where(t["sku"] == "S0", 20, np.nan)
    )
    found = fit(table, stock="left", horizon=6000).price_list.eval("best_price / list_price")
    assert found["S0"] >= 1.2 and (found[1:] < 1).all()


def auctions(slots, each, seed=0):
    """Three bidders, whose bids are lognormal with a scale for each kind of slot. Also gives the true revenue."""
    rng, reserves = np.random.default_rng(seed), np.array([0, 0.5, 1, 1.5, 2.2, 3])

    def paid(scale, reserve):
        _, second, top = np.sort(scale * rng.lognormal(0, 0.7, (3, *np.shape(reserve))), 0)
        return np.where(top >= reserve, np.maximum(second, reserve), 0)

    slot = np.arange(slots).repeat(each)
    reserve = rng.choice(reserves, len(slot))
    log = pd.DataFrame({"slot": slot, "kind": slot % 2, "reserve": reserve, "paid": paid(1 + slot % 2, reserve)})
    return log, np.array([paid(scale, np.tile(reserves, (100_000, 1))).mean(0) for scale in (1, 2)])[
        np.arange(slots) % 2
    ]


@pytest.mark.parametrize("form", ["second-price", "totals", "first-price"])
def test_auction_logs_pool_across_slots(form):
    log, truth = auctions(24, 90)
    options = {"reserve": "reserve", "revenue": "paid", "by": "slot", "features": "kind", "auction": form}
    if form == "totals":
        log = log.assign(n=1, sold=log["paid"] > 0).groupby(["slot", "kind", "reserve"], as_index=False).sum()
        options |= {"visitors": "n", "sales": "sold", "auction": "second-price"}
    pooled, separate = (pp.fit(log, pool=pool, **options).curve for pool in (True, False))
    errors = [np.abs(each["revenue"] - truth.ravel()).mean() for each in (pooled, separate)]
    assert errors[0] < (0.95 if form == "totals" else 0.7) * errors[1]
    assert pd.Series(truth.ravel()).between(pooled["low"], pooled["high"]).mean() > 0.8


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("category", "other", "Row 6, column 'category'.*'S1'.*'other'"),
        ("cost", 1.0, "Row 6, column 'cost'.*'S1'"),
        ("sku", None, "Row 6, column 'sku'.*empty"),
        ("category", None, "Row 6, column 'category'.*empty"),
    ],
)
def test_bad_groups_are_refused_by_name(column, value, message):
    table = goods.split(goods.catalog(3), 100)
    table.loc[6, column] = value
    with pytest.raises(pp.DataError, match=message):
        fit(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": None}, "features=.*by="),
        ({"pool": True, "model": "beta"}, "fitted alone"),
        ({"model": "pooled", "train": "marginal"}, "drop train="),
        ({"model": "pooled", "pool": False}, "many groups"),
        ({"stock": 5, "horizon": 100}, "name the column"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(pp.InputError, match=message):
        fit(goods.split(goods.catalog(3), 100), **options)


def test_too_many_crossed_values_are_refused_quickly():
    table = pd.DataFrame({"a": np.arange(1200) % 600, "b": np.arange(1200) // 2, "price": 1, "bought": 1})
    with pytest.raises(pp.LimitError, match="600 values"):
        pp.fit(table, by=["a", "b"])

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import priceprobe as pp
from priceprobe import policies

LOG = {"reserve": "floor", "revenue": "paid", "auction": "second-price"}
FLOORS = np.array([0.5, 1, 2, 3, 4])
N = 20_000


@pytest.fixture(scope="module")
def sale():
    """32 earns a fifth more than 24. But a sale in the last 8 of 20 days lifted demand and sent most visitors to 24."""
    rng = np.random.default_rng(0)
    time = rng.random(N) * 20
    price = np.where(rng.random(N) < np.where(time > 12, 0.9, 0.3), 24, 32)
    bought = rng.random(N) < np.where(price == 24, 0.1, 0.09) * np.where(time > 12, 2.5, 1)
    return pd.DataFrame({"price": price, "bought": bought}), time


def stamps(time):
    return (pd.Timestamp("2026-03-01") + pd.to_timedelta(time, "D")).floor("s")


def about_columns(fit):
    return [each for each in fit.warnings if "column" in each or "block" in each]


def test_dates_are_blocks_however_they_come(sale, tmp_path):
    table, time = sale
    named = pp.fit(table.assign(day=time.astype(int)), block="day")
    dated = table.assign(signed_up=stamps(time[::-1]), paid_at=stamps(time).where(table["bought"]), seen=stamps(time))
    dated.to_csv(tmp_path / "test.csv", date_format="%d/%m/%Y %H:%M")
    assert named.best_price == 32 and not about_columns(named)
    for source in (dated, tmp_path / "test.csv", table.set_index(stamps(time).rename("seen"))):
        found = pp.fit(source)
        assert found.curve.equals(named.curve) and "'seen', so each day" in about_columns(found)[0]
    assert pp.fit(dated, ignore="Seen").best_price == 24
    assert pp.fit(table.assign(seen=stamps(time), shop=np.arange(N) % 20), block="shop").best_price == 32
    assert "each week" in about_columns(pp.fit(table.assign(seen=stamps(time * 100))))[0]
    with pytest.raises(pp.ConfoundingError, match="block='seen' and the default model"):
        pp.fit(dated, model="beta")


def test_dates_with_one_price_each_are_named():
    table = pd.DataFrame({"date": pd.date_range("2026-03-01", periods=8), "price": [5, 9] * 4, "n": 500, "bought": 40})
    assert "No day in 'date' had both 5 and 9" in " ".join(pp.fit(table, visitors="n").warnings)


@pytest.mark.parametrize(
    "column",
    [lambda time: np.where(time > 12, "sale", "usual"), lambda time: time**2, lambda time: (time * 15).astype(int) * 7],
    ids=["labels", "a measure", "300 codes"],
)
def test_a_column_that_overturns_the_price_is_refused_and_its_mends_work(sale, column):
    table = sale[0].assign(shop_id=column(sale[1]), half=np.arange(N) % 2)
    with pytest.raises(pp.ConfoundingError, match="'shop_id'.*from 24 to 32.*block='shop_id'.*by=.*ignore='shop_id'"):
        pp.fit(table)
    assert pp.fit(table, block=["half", "shop_id"]).best_price == 32
    assert pp.fit(table, ignore=["shop_id"]).best_price == 24
    assert "'shop_id' was left out" in about_columns(pp.fit(table, cost=23))[0]


def test_groups_and_counts_are_checked_too(sale):
    table, time = sale
    both = pd.concat([table.assign(sku="a", heat=time[::-1] // 1 * 1.5), table.assign(sku="b", heat=time // 1 * 1.5)])
    counts = both.groupby(["sku", "heat", "price"])["bought"].agg(n="size", bought="sum").reset_index()
    counts = counts.assign(rate=counts["bought"] / counts["n"], refunds=counts["bought"] // 30)
    with pytest.raises(pp.ConfoundingError, match=r"'heat'.*group 'b'.*less\. Fit"):
        pp.fit(counts, visitors="n", by="sku", model="monotone-gp")
    assert not about_columns(pp.fit(counts, visitors="n", by="sku", ignore="heat"))


def test_ids_labels_of_the_price_and_consequences_are_no_confounders(sale):
    rng, table = np.random.default_rng(1), sale[0].iloc[sale[1].argsort()]
    bought = table["bought"].to_numpy()
    table = table.assign(
        row=range(N),
        user=np.arange(N) // 2 * 2 + (table["price"] == 24),
        arm=table["price"].map("${}".format),
        discount=1 - table["price"] / 40,
        paid=table["price"] * bought,
        order=np.where(bought, np.arange(N), np.nan),
        status=np.where(bought, "paid", rng.choice(["left", "bounced"], N)),
        shipping=np.where(bought & (rng.random(N) < table["price"] / 40), "express", "standard"),
        minutes=rng.exponential(1 + 20 * bought),
    )
    assert not about_columns(pp.fit(table))
    clicked = bought | (rng.random(N) < np.where(table["price"] == 24, 0.5, 0.1))
    assert "step towards buying" in about_columns(pp.fit(table.assign(clicked=clicked)))[0]


def offers(rng, busy):
    """49 earns the most. But where ``busy``, demand is four times as high and most visitors see 19."""
    price = np.where(busy & (rng.random(len(busy)) < 0.85), 19, rng.choice([19, 29, 39, 49], len(busy)))
    return pd.DataFrame({"price": price, "bought": rng.random(len(busy)) < (0.25 - price / 400) * np.where(busy, 4, 1)})


@pytest.fixture(scope="module")
def randomised():
    rng = np.random.default_rng(0)
    price, reluctance = rng.choice([19, 29, 39, 49], 8000), rng.random(8000)
    table = pd.DataFrame({"price": price, "bought": reluctance < 0.45 - price / 130})
    return table, reluctance, pp.fit(table).curve


def test_a_date_that_buying_changes_is_no_block(randomised):
    rng, (table, _, curve) = np.random.default_rng(1), randomised
    day, lag = rng.integers(7, size=8000), rng.integers(30, size=8000)
    dated = table.assign(last_seen=stamps(day + lag * table["bought"].to_numpy()))
    for source in (dated, dated.assign(visit=stamps(day))):
        found = pp.fit(source)
        assert found.curve.equals(curve) and not about_columns(found)
    sale = offers(rng, day > 4)
    sale["last_seen"] = stamps(day + lag * sale["bought"].to_numpy())
    assert "Only buyers have its last dates" in about_columns(pp.fit(sale))[0]
    # Here some who did not buy come back too, so only the order of the dates tells them apart.
    sale["last_seen"] = stamps(day + lag * (sale["bought"].to_numpy() | (rng.random(8000) < 0.1)))
    (note,) = about_columns(pp.fit(sale.assign(visit=stamps(day))))
    assert "'visit', so each day" in note


@pytest.mark.parametrize(("days", "sale_days", "block"), [(1, 0, None), (30, 0, "ts"), (60, 10, None)])
def test_the_time_of_day_is_allowed_for(days, sale_days, block):
    rng = np.random.default_rng(0)
    time = rng.random(8000) * days
    table = offers(rng, (time % 1 < 0.25) | (time < sale_days))
    found = pp.fit(table.assign(ts=stamps(time).strftime("%m/%d/%Y %I:%M %p")), block=block)
    assert found.best_price > 29 and (block or "time of day" in about_columns(found)[0])


def test_noisy_consequences_of_buying_are_not_refused(randomised):
    rng, (table, reluctance, curve) = np.random.default_rng(1), randomised
    price, bought = table["price"], table["bought"]
    baskets = {f"basket {noise}": bought * price + rng.exponential(noise, 8000) for noise in (3, 20)}
    found = pp.fit(table.assign(**baskets))
    assert found.curve.equals(curve) and not about_columns(found)
    cart = (reluctance < 2.5 * (0.45 - price / 130)) & (rng.random(8000) > 0.03)
    notes = about_columns(pp.fit(table.assign(cart=cart, cart_value=cart * price)))
    assert ["step towards buying" in each for each in notes] == [True, True]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(50, 3000), st.integers(2, 12))
def test_randomised_tests_pass(seed, size, prices):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"village": rng.integers(40, size=size), "income": rng.lognormal(size=size)})
    table = table.assign(price=rng.integers(1, prices + 1, size), date=stamps(rng.random(size) * 30))
    table["bought"] = rng.logistic(size=size) < table["village"] / 20 + np.log(table["income"]) - table["price"] / 4
    assert not about_columns(pp.fit(table))


def test_ignored_names_are_checked(visitors):
    with pytest.raises(pp.MissingColumn, match="Did you mean 'shop'"):
        pp.fit(visitors.assign(shop=1), ignore=["shop", "shops"])
    with pytest.raises(pp.InputError, match="both used and ignored"):
        pp.fit(visitors.assign(shop=1), by="shop", ignore="shop")
    assert pp.fit(visitors.assign(cost=1), ignore="cost").best_price == 30


def auction_log(scale, size, seed=0):
    """Two lognormal bidders, and higher floors where bids are higher. Also the true revenue over all blocks."""
    rng, block = np.random.default_rng(seed), np.repeat(np.arange(len(scale)), size)
    tilt = 0.6 * stats.zscore(np.log(scale))[block, None] * np.arange(5)
    floor = FLOORS[(tilt + rng.gumbel(size=tilt.shape)).argmax(1)]
    second, top = np.sort(rng.lognormal(0, 0.5, (len(block), 2)) * scale[block, None]).T
    bids = np.geomspace(FLOORS, 300, 400)
    above = stats.lognorm.sf(bids, 0.5, scale=scale[:, None, None])
    truth = FLOORS * (1 - (1 - above[:, 0]) ** 2) + integrate.trapezoid(above**2, bids[None], axis=1)
    log = pd.DataFrame({"slot": block, "floor": floor, "paid": np.maximum(floor, second) * (top >= floor)})
    return log, truth.mean(0)


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize(("slots", "size"), [(2, 5000), (40, 1000)])
def test_blocks_of_auctions_give_the_revenue_of_all_traffic(slots, size, summed):
    log, truth = auction_log(np.geomspace(1, 5, slots), size)
    columns = LOG | ({"visitors": "n", "sales": "sold"} if summed else {})
    log = log.groupby(["slot", "floor"])["paid"].agg(n="size", sold=np.count_nonzero, paid="sum") if summed else log
    with pytest.raises(pp.ConfoundingError, match="'slot'.*best reserve from"):
        pp.fit(log, **columns)
    curve = pp.fit(log, block="slot", **columns).curve
    width = curve["high"] - curve["low"]
    assert (abs(curve["revenue"] - truth) < width).all() and width.median() < (0.25 if summed else 0.1)


def test_small_blocks_of_auctions_and_dates():
    log, truth = auction_log(np.tile([1, 4], 100), 20)
    found = pp.fit(log.assign(slot=stamps(log["slot"].to_numpy())), **LOG)
    assert "each day" in found.warnings[-1]
    np.testing.assert_allclose(found.curve["revenue"], truth, rtol=0.08)


def test_the_model_and_the_market_of_a_blocked_log_stand_for_all_traffic():
    log, truth = auction_log(np.array([1, 5]), 10_000)
    sold = log["paid"] > 0
    found = pp.fit(log.assign(cents=log["paid"] * 100, winner=np.where(sold, "a", None)), block="slot", **LOG)
    assert not about_columns(found) and not found.contradictions
    assert found.versus(4).gain == pytest.approx(truth.max() - truth[-1], abs=0.04)
    np.testing.assert_allclose(found.model.sample(500, seed=0).mean(0), truth, rtol=0.08)
    study = pp.simulate(found.market(), policies.Fixed(3), 2000, 2000, runs=50).summary().iloc[0]
    assert study["mean_revenue"] == pytest.approx(truth[3], rel=0.03)
    assert "never ran at 0.5" in pp.fit(log.query("slot == 0 or floor > 0.5"), block="slot", **LOG).warnings[-1]


def test_revenue_in_another_unit_is_no_confounder_even_where_all_sold():
    log = auction_log(np.array([4, 9]), 2000)[0].query("paid > 0").drop(columns="slot")
    assert not about_columns(pp.fit(log.assign(cents=(log["paid"] * 100).round()), **LOG))


def test_days_with_one_reserve_each_count_as_days_and_not_as_auctions():
    log = auction_log(np.random.default_rng(0).lognormal(0.7, 0.2, 60), 2000)[0]
    log = log[log["floor"] == FLOORS[log["slot"] % 2 + 1]]
    totals = log.groupby(["slot", "floor"])["paid"].agg(n="size", sold=np.count_nonzero, paid="sum")
    found = pp.fit(totals, visitors="n", sales="sold", block="slot", **LOG)
    daily = log.groupby(["floor", "slot"])["paid"].mean().groupby("floor").sem()
    gain = found.versus(3 - found.best_price)
    assert (gain.high - gain.low) / 3.29 == pytest.approx(np.hypot(*daily), rel=0.3)
    assert "No block of 'slot' had both 1 and 2" in " ".join(found.warnings)

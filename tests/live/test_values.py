import numpy as np
import pandas as pd
import pytest
from shop import create, day

import priceprobe as pp

PRICES = [30, 10, 20]
VISITORS, SALES = [3000] * 3, np.array([200, 300, 250])


def asked(test, count, at=None, tag=""):
    ids = np.array([f"{tag}{each}" for each in range(count)])
    return ids, np.array([offer.price for offer in test.ask_many(ids, at)])


def test_the_latest_value_stands_and_a_bare_sale_keeps_it(tmp_path):
    test = create(tmp_path, [10], cost=4)
    asked(test, 6)
    test.tell("0", value=31.5), test.tell("0", units=3)
    test.tell("1", value=20), test.tell("1", value=-2.5), test.tell("1", True)
    test.tell("2", True)
    test.tell("3", value=9), test.tell("3", False)
    test.tell("4", value=9), test.tell("4", False), test.tell("4", True)
    test.tell("5", value=0)
    history = test.history()
    assert history.bought.tolist() == [True, True, True, False, True, False]
    assert history.value.tolist() == [18, -2.5, 6, 0, 6, 0]
    assert history.units.tolist() == [3, 1, 1, 0, 1, 0]
    assert test.report().daily.profit.tolist() == [27.5 / 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bought": [True, False], "value": [5, 5]}, "the id '1', value 5 is a value with no sale"),
        ({"units": [2, -1]}, "the id '1', units -1 is negative"),
        ({"value": [2, np.nan]}, "the id '1', value nan is not a finite"),
        ({"value": [2, None]}, "the id '1', value nan is not a finite"),
        ({"value": 2, "units": 1}, "Both value= and units="),
        ({"revenue": 2}, "takes bought= or value= or units="),
    ],
)
def test_a_bad_report_stores_nothing(tmp_path, options, message):
    test = create(tmp_path, PRICES)
    with pytest.raises(ValueError, match=message):
        test.tell_many(asked(test, 2)[0], **options)
    assert not test.counts().sales.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": [1, 2, 3]}, "price 20, value 3 is a value with no sale"),
        ({"units": [1, -2, 0]}, "price 10, units -2 is negative"),
        ({"value": {30: 5.0}}, "nothing for price 10"),
        ({"value": [1, 2]}, "give 3 numbers"),
        ({"revenue": [1, 2, 0]}, "is for auctions"),
        ({}, "recorded with value=, which this revision would lose"),
    ],
)
def test_a_bad_record_stores_nothing(tmp_path, options, message):
    test = create(tmp_path, PRICES)
    test.record(day(0), VISITORS, [1, 1, 0], value={10: -4, 30: 8})
    with pytest.raises(ValueError, match=message):
        test.record(day(0), VISITORS, [1, 1, 0], **options)
    assert test.records().value.tolist() == [8, -4, 0]


def test_asks_records_and_fit_agree(tmp_path):
    (tmp_path / "daily").mkdir()
    rng, options = np.random.default_rng(0), {"matures": 0, "limits": pp.Limits(control=30)}
    test, daily = create(tmp_path, PRICES, **options), create(tmp_path / "daily", PRICES, **options)
    for today in range(10):
        ids, price = asked(test, 900, day(today), f"{today}-")
        value = (rng.random(900) < 0.3) * np.where(price == 10, 60, price) * rng.gamma(2, 0.5, 900)
        test.tell_many(ids, value=value, at=day(today))
        sums = pd.DataFrame({"n": 1, "sales": value > 0, "value": value}).groupby(price).sum()
        daily.record(day(today), sums.n, sums.sales, day(today), value=sums.value)
    daily.export(tmp_path / "days.csv")
    reports = test.report(), daily.report()
    fits = (
        pp.fit(test.history(), value="value"),
        pp.fit(tmp_path / "days.csv", "price", "sales", "visitors", value="value"),
    )
    for fit in (*fits, *(each.fit for each in reports)):
        np.testing.assert_allclose(fit.curve.profit, [18, 6, 9], rtol=0.1)
    history = test.history().groupby("price").value.agg(["mean", "size"])
    for report in reports:
        assert report.stop and report.best_price == 10
        assert report.earned.gain == pytest.approx((history["mean"] - history["mean"][30]) @ history["size"], rel=0.1)
    widths = [each.earned.high - each.earned.low for each in reports]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)
    test.refresh()
    assert test.allocation().idxmax() == 10


def test_noisy_values_hold_back_a_stop(tmp_path):
    def report(noise):
        (tmp_path / str(noise)).mkdir()
        test = create(tmp_path / str(noise), PRICES, matures=0)
        for today in range(12):
            value = SALES * [30, 17, 20] * (1 + noise * (-1) ** (today + np.arange(3)))
            test.record(day(today), VISITORS, SALES, day(today), value=value)
        return test.report()

    sure, unsure = report(0), report(0.6)
    assert sure.stop and not unsure.stop
    assert np.diff(unsure.curve[["low", "high"]]).min() > 2 * np.diff(sure.curve[["low", "high"]]).max()


@pytest.mark.parametrize("first", [1, 0, -3], ids=["paid", "free", "subsidised"])
def test_young_subscribers_are_not_undervalued(tmp_path, first):
    """Those at 10 renew for longer. That price is tried mostly on late days, whose value so far is small."""
    test, kept = create(tmp_path, PRICES, matures=6), np.array([0.3, 0.95, 0.5])
    by_age = np.array(PRICES) * (first - 1 + (kept ** np.arange(7)[:, None]).cumsum(0))
    for then in range(14):
        size = np.array([1, 10 if then > 9 else 1, 1])
        for age in range(min(13 - then, 6) + 1):
            test.record(day(then), VISITORS * size, SALES * size, day(then + age), value=SALES * size * by_age[age])
    np.testing.assert_allclose(test.report().curve.value, by_age[-1], atol=3)


def test_renewals_lengthen_the_wait_and_a_corrected_slip_does_not_set_their_size(tmp_path):
    test = create(tmp_path, PRICES, matures=1)
    for then in range(12):
        for age in range(min(11 - then, 4) + 1):
            value = SALES * PRICES * (1 + age) + [0, 1e8 * ((then, age) == (2, 0)), 0]
            test.record(day(then), VISITORS, SALES, day(then + age), value=value)
    report = test.report()
    assert report.matures == 4
    np.testing.assert_allclose(report.curve.value, 5 * np.array(PRICES), rtol=0.03)


def test_days_with_no_values_are_not_taken_at_the_margin(tmp_path):
    test = create(tmp_path, PRICES)
    for today in range(8):
        test.record(day(today), VISITORS, SALES, day(today), **({"value": SALES * 200.0} if today > 3 else {}))
    report = test.report()
    np.testing.assert_allclose(report.curve.value, 200, rtol=0.03)
    assert "No value or units were given for 2026-03-01 to 2026-03-04" in report.warnings[-1]


@pytest.mark.parametrize(("value", "spent"), [([30, 2, 2], True), ([1e7, 40, 40], False)], ids=["loss", "huge order"])
def test_the_loss_budget_counts_values(tmp_path, value, spent):
    test = create(tmp_path, PRICES, limits=pp.Limits(control=30, loss_budget=1000))
    for today in range(4):
        test.record(day(today), VISITORS, [200] * 3, day(today), value=200 * np.array([30.0, 30, 30]))
    assert test.allocation()[30] < 1
    test.record(day(4), VISITORS, [200] * 3, day(4), value=200 * np.array(value))
    assert (test.allocation()[30] == 1) == spent


def test_a_renewal_stays_with_the_offer_that_made_the_sale(tmp_path):
    test = create(tmp_path, [10, 20])
    ids, price = asked(test, 20, day(0))
    buyer = ids[price == 10][0]
    test.tell(buyer, value=10, at=day(0))
    test.pause(20, everyone=True)
    test.ask(buyer, day(1)), test.tell(buyer, value=25, at=day(2))
    assert test.report().daily.profit[0] == 25 / 20


def test_a_prior_brings_its_values(tmp_path):
    table = pd.DataFrame({"price": np.repeat(PRICES, 400), "net": np.tile([0, 1], 600) * np.repeat([5, 90, 5], 400)})
    test = create(tmp_path, PRICES, prior=pp.fit(table, value="net"))
    assert test.allocation()[10] > 0.9
    test.add_price(15)
    assert test.report().best_price == 10


def test_a_baseline_learns_from_values(tmp_path):
    test = create(tmp_path, PRICES, policy="ucb1")
    test.record(day(0), VISITORS, SALES, value=SALES * [30, 90, 20])
    test.refresh()
    assert test.allocation()[10] == 1


def first_price(floor, rng):
    top = rng.random((len(floor), 2)).max(1)
    return (top >= floor) * (top**2 + floor**2) / (2 * top)


def test_first_price_floors_by_auction_and_by_day(tmp_path):
    test, rng = create(tmp_path, None, reserves=[0, 0.5, 0.8], auction="first-price"), np.random.default_rng(0)
    ids, floor = asked(test, 3000, day(0))
    with pytest.raises(ValueError, match=f"between 0 and its reserve, 0.5, for the id '{ids[floor == 0.5][0]}'"):
        test.tell_many(ids, revenue=np.where(floor == 0.5, 0.4, 0))
    test.tell_many(ids, revenue=(paid := first_price(floor, rng)), at=day(0))
    np.testing.assert_array_equal(test.history().set_index("id").revenue[ids], paid)
    for options, message in [({}, "give revenue="), ({"revenue": [333, 300, 300]}, "floor 0.5, revenue 300 is under")]:
        with pytest.raises(ValueError, match=message):
            test.record(day(1), [1000] * 3, [1000, 750, 360], **options)
    test.record(day(1), [1000] * 3, [1000, 750, 360], day(1), revenue=[333, 417, 291])
    report = test.report()
    np.testing.assert_allclose(report.curve.profit, [0.333, 0.417, 0.291], atol=0.02)
    assert report.recommendation().startswith("Stop and use floor 0.5")
    assert "during the test only" in report.warnings[-1]


def test_a_first_price_auction_is_not_decided_as_second_price(tmp_path):
    test = create(tmp_path, None, reserves=[0, 0.5, 0.8], auction="second-price")
    ids, floor = asked(test, 3000, day(0))
    test.tell_many(ids, revenue=first_price(floor, np.random.default_rng(0)), at=day(0))
    assert "does not seem to be second-price" in test.report().recommendation()


def test_one_refund_does_not_reprice_the_other_sales(tmp_path):
    test = create(tmp_path, [10, 20], limits=pp.Limits(control=10))
    for today in range(4):
        ids, price = asked(test, 600, day(today), f"{today}-")
        test.tell_many(ids[::3], True, at=day(today))
    before = test.report().earned.gain
    test.tell(ids[::3][price[::3] == 20][0], value=2, at=day(3))
    report = test.report()
    assert report.earned.gain == pytest.approx(before - 18, abs=5)
    assert "No sale of 2026-03-01, 2026-03-02, 2026-03-03 was told with a value" in report.warnings[-1]


def test_a_priors_values_give_way_to_sales_with_none(tmp_path):
    table = pd.DataFrame({"price": np.repeat(PRICES, 40), "net": np.tile([0, 1], 60) * np.repeat([5, 90, 5], 40)})
    test = create(tmp_path, PRICES, prior=pp.fit(table, value="net"))
    test.record(day(0), VISITORS, SALES)
    report = test.report()
    assert report.best_price == 30 and "The prior has values" in report.warnings[0]


@pytest.mark.parametrize("size", [3, 8])
def test_a_day_of_big_baskets_is_no_huge_order(tmp_path, size):
    test, visitors = create(tmp_path, PRICES, limits=pp.Limits(control=30)), np.array([1000, 8000, 1000])
    for today in range(7):
        value = visitors / 10 * [30, 40, 20] * (size if today == 5 else 1)
        test.record(day(today), visitors, visitors / 10, day(today), value=value, shares=visitors)
    assert test.report().earned.gain == pytest.approx((6 + size) * (8000 - 1000))


def test_a_huge_loss_spends_the_budget(tmp_path):
    test = create(tmp_path, PRICES, limits=pp.Limits(control=30, loss_budget=5000))
    for today in range(5):
        test.record(day(today), VISITORS, [200] * 3, day(today), value=[6000, 6000 - 1e5 * (today == 4), 6000])
    assert test.allocation()[30] == 1


def test_values_that_come_in_one_batch_during_the_day(tmp_path):
    test = create(tmp_path, PRICES, matures=2)
    for today in range(8):
        noon = f"{day(today)}T{'12' if today == 7 else '23'}:59"
        test.record(day(today), VISITORS, SALES, noon, value=SALES * PRICES)
        if today >= 2:
            test.record(day(today - 2), VISITORS, SALES, noon, value=SALES * PRICES * [1, 4, 1])
    np.testing.assert_allclose(test.report().curve.value, [30, 40, 20], rtol=0.03)


def test_a_prior_in_units_follows_the_new_cost(tmp_path):
    table = pd.DataFrame({"price": np.repeat(PRICES, 400), "units": np.tile([0, 3], 600)})
    test = create(tmp_path, PRICES, cost=15, prior=pp.fit(table, units="units", cost=5))
    np.testing.assert_allclose(test.report().curve.value, [45, -15, 15], rtol=0.03)


def test_an_export_is_not_fitted_without_its_values(tmp_path):
    test = create(tmp_path, PRICES)
    test.record(day(0), VISITORS, SALES, units=2 * SALES)
    with pytest.raises(ValueError, match="Pass units='units'"):
        pp.fit(test.records(), sales="sales", visitors="visitors")


def test_young_subscribers_do_not_narrow_the_band(tmp_path):
    def sd(young):
        (tmp_path / str(young)).mkdir()
        test = create(tmp_path / str(young), [10], matures=5)
        for then in range(4):
            test.record(day(then), [1000], [100], day(then), value=[1000])
            test.record(day(then), [1000], [100], day(then + 5), value=[1500])
        test.record(day(8), [1000 * young], [100 * young], day(8), value=[1000 * young])
        return test.report().fit.earning.worth.std()

    renewed_by_half = 10 * np.sqrt(0.25 / 400)
    assert renewed_by_half < sd(100) < 3 * renewed_by_half


def test_earned_from_totals_allows_for_the_spread_of_values(tmp_path):
    rng, test = np.random.default_rng(0), create(tmp_path, [10, 20], limits=pp.Limits(control=10))
    for today in range(60):
        test.record(day(today), [100, 100], [100, 100], day(today), value=rng.gamma(100, 10, 2))
    sd = 10 * np.sqrt(2 * 6000)
    assert 2.5 * sd < test.report().earned.high - test.report().earned.gain < 4.5 * sd

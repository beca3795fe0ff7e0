import numpy as np
import pytest
from shop import create, day

import priceprobe as pp

PRICES, VISITORS, SALES = [40, 10, 20], [1000] * 3, [110, 600, 400]


@pytest.fixture
def test(tmp_path):
    """1,110 units are sold on the first day, which leaves 1,000 for 10,000 visitors."""
    test = create(tmp_path, PRICES, stock=2110, horizon=13_000, limits=pp.Limits(control=20))
    test.record(day(0), VISITORS, SALES, day(0))
    test.refresh()
    return test


def test_scarce_stock_goes_at_the_dearer_price(test):
    report = test.report()
    assert (report.best_price, test.allocation().idxmax()) == (40, 40)
    np.testing.assert_allclose(report.curve.profit, [4, 1, 2], rtol=0.03)
    assert (report.stock.left, report.stock.customers) == (1000, 10_000)
    assert report.stock.sell_out == pytest.approx(1000 / 0.11, rel=0.06)
    assert 0.6 < report.stock.sells_out < 0.95 and report.stock.low == 0 < report.stock.high
    assert "it sells out in about" in report.recommendation()


def test_the_control_would_have_sold_out_too(test):
    assert test.report().earned.gain == pytest.approx(110 * 20 - 600 * 10)
    test.record(day(1), [5000, 0, 500], [550, 0, 200], day(1), shares=[10, 0, 1])
    assert test.report().earned.gain == pytest.approx(660 * 20 - 600 * 10)


def test_a_refill_and_a_correction_move_the_price(test):
    test.add_stock(9000)
    test.refresh()
    report = test.report()
    assert (report.best_price, test.allocation().idxmax()) == (20, 20)
    assert report.stock.leftover == pytest.approx(6000, rel=0.03) and report.stock.sell_out is None
    test.set_stock(50, horizon=600)
    assert (test.report().best_price, test.report().stock.left, test.report().stock.customers) == (40, 50, 600)
    test.set_stock(None)
    assert test.report().stock is None


def test_a_change_of_stock_is_in_the_next_allocation(test):
    test.set_auto_refresh(True)
    test.add_stock(9000)
    assert test.allocation().idxmax() == 20


def test_sales_beyond_the_stock_are_kept_and_reported(test):
    test.record(day(1), VISITORS, SALES, day(1))
    report = test.report()
    assert (test.counts().sales.sum(), report.stock.left) == (2220, -110)
    assert any("110 more units were sold than the recorded stock of 2,110" in each for each in report.warnings)


def test_days_with_nothing_to_sell_say_nothing_of_demand(test):
    test.set_stock(0)
    for today in (1, 2):
        test.record(day(today), VISITORS, [0, 0, 0], day(today))
    test.add_stock(5000)
    report = test.report()
    assert set(report.set_aside.values()) == {"the stock was sold out"} and len(report.set_aside) == 2
    np.testing.assert_allclose(report.fit.curve.demand, [0.6, 0.4, 0.11], atol=0.02)
    assert not any("broken" in each for each in report.warnings)


def test_units_and_returns_count_against_the_stock(tmp_path):
    test = create(tmp_path, [10], stock=20, horizon=100)
    test.ask_many(["a", "b", "c"])
    test.tell("a", units=5), test.tell("b", value=70), test.tell("c", units=4), test.tell("c", units=1.5)
    assert test.report().stock.left == 12.5


def test_bad_stock_is_refused(tmp_path):
    for options, message in [({"stock": 5}, "give horizon= too"), ({"stock": np.nan, "horizon": 9}, "stock must be")]:
        with pytest.raises(ValueError, match=message):
            create(tmp_path, PRICES, **options)
    test = create(tmp_path, PRICES)
    for call, message in [(test.add_stock, "no stock to add"), (test.set_stock, "give horizon= too")]:
        with pytest.raises(ValueError, match=message):
            call(5)


@pytest.fixture
def sold_out(tmp_path):
    """The stock runs out a tenth of the way into the sixth day, and two empty days follow."""
    test = create(tmp_path, PRICES, stock=5 * 1110 + 111, horizon=40_000, policy="uniform")
    for today, share in enumerate([1, 1, 1, 1, 1, 0.1, 0, 0]):
        test.record(day(today), VISITORS, np.round(share * np.array(SALES)), day(today))
    return test


def test_running_out_is_no_collapse_in_demand(sold_out):
    sold_out.add_stock(4000)
    np.testing.assert_allclose(sold_out.report().fit.curve.demand, [0.6, 0.4, 0.11], atol=0.01)


def test_a_refund_or_a_late_record_does_not_undo_a_sell_out(sold_out):
    sold_out.record(day(0), VISITORS, [100, 600, 400], day(7))
    sold_out.add_stock(4000)
    sold_out.record(day(8), VISITORS, [0, 0, 0], day(8))
    assert list(sold_out.report().set_aside.values()) == ["the stock was sold out"] * 3


def test_a_value_does_not_put_units_back(tmp_path):
    test = create(tmp_path, [10], stock=200, horizon=1000)
    test.ask("a"), test.tell("a", units=8), test.tell("a", value=70)
    test.record(day(0), [100], [10], day(0), units=[80])
    test.record(day(0), [100], [9], day(1), value=[650])
    assert test.report().stock.left == 200 - 8 - 72


def test_a_policy_of_your_own_is_told_the_opening_stock(tmp_path):
    class Watching(pp.policies.Uniform):
        def observe(self, outcomes):
            left.append(self.setting.stock.after(outcomes))

    left = []
    pp.register("watching", Watching)
    test = create(tmp_path, PRICES, stock=2110, horizon=13_000, policy="watching")
    test.record(day(0), VISITORS, SALES, day(0))
    test.refresh()
    assert (left[-1].units, left[-1].customers) == (1000, 10_000)


def test_a_delivery_does_not_give_the_control_back_its_lost_customers(tmp_path):
    test = create(tmp_path, [10, 20], stock=600, horizon=5000, limits=pp.Limits(control=10), policy="uniform")
    for today in range(4):
        test.record(day(today), [100, 900], [60, 90], day(today), shares=[1, 9])
    assert "nothing to decide" in test.report().recommendation() and not test.report().stop
    test.add_stock(2000)
    assert test.report().earned.gain == pytest.approx(360 * 10)

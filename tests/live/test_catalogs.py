"""One live test for many groups."""

import json
import subprocess
import sys

import goods
import numpy as np
import pandas as pd
import pytest
from goods import day

import priceprobe as pp


@pytest.fixture
def create(tmp_path):
    made = []

    def make(table, where=None, **options):
        options = {"by": "sku", "features": "category", "seed": 0, "auto_refresh": False, "matures": 0} | options
        made.append(pp.Experiment.create(where or tmp_path / f"{len(made)}.db", catalog=table, **options))
        return made[-1]

    yield make
    for test in made:
        test.close()


def run(test, table, days, seed=0, start=0, refresh=True):
    """Gives the true gain over the list prices."""
    rng, gain = np.random.default_rng(seed), 0.0
    over = (
        goods.profit(table) - goods.profit(table)[table["price"] == table["list_price"]].to_numpy().repeat(5)
    ).to_numpy()
    for today in range(start, start + days):
        visitors, sales = goods.serve(test, table, rng)
        test.record(day(today), visitors, sales, as_of=day(today))
        gain += visitors.to_numpy() @ over
        if refresh:
            test.refresh()
    return gain


def test_offers_are_sticky_independent_across_groups_and_told_by_group(create, where):
    table = goods.catalog(3)
    test = create(table, where)
    first, second = ([each.price for each in test.ask_many(range(600), group=sku)] for sku in ("S0", "S1"))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.12 and set(first) == set(table["price"][:5])
    assert test.ask(7, group="S0") == pytest.approx((first[7], 0.2))
    test.tell(7, True, group="S1")
    test.tell_many([8, 8], units=[2, 0], group=["S0", "S1"])
    assert test.counts().groupby("sku")["sales"].sum().tolist() == [1, 1, 0]
    sold = test.history().query("bought").set_index("sku")
    assert sold["id"].to_dict() == {"S0": "8", "S1": "7"} and sold["value"]["S0"] == pytest.approx(
        2 * (first[8] - table["cost"][0])
    )
    with pytest.raises(pp.UnknownVisitor, match="'7' in group 'S2'"):
        test.tell(7, True, group="S2")
    test.refresh()
    assert test.report().price_list["visitors"].tolist() == [600, 600, 0]


def test_it_learns_the_prices_and_says_stop_and_a_new_group_starts_from_its_relatives(create):
    table = goods.catalog(30, traffic=2000)
    test = create(table[:-10])
    gain = run(test, table[:-10], 6)
    report = test.report()
    assert report.stop and goods.score(table[:-10], report.best_price) > 0.995
    assert report.earned.modelled and report.earned.gain == pytest.approx(gain, rel=0.3)
    test.add_groups(table[-10:])
    test.refresh()
    shares = test.allocation().to_numpy()[-10:].reshape(2, 5)
    assert shares[0, 3:].sum() > 0.8 and shares[1, :2].sum() > 0.8


def test_asks_and_records_of_the_same_traffic_give_the_same_report(create):
    table, rng = goods.catalog(6), np.random.default_rng(0)
    asked, recorded = (create(table, limits=pp.Limits("list_price")) for _ in range(2))
    skus, demand = table["sku"].unique().repeat(300), table.set_index(["sku", "price"])["demand"]
    prices = [each.price for each in asked.ask_many(range(1800), day(0), group=skus)]
    asked.tell_many(
        range(1800), rng.random(1800) < demand[list(zip(skus, prices, strict=True))].to_numpy(), at=day(0), group=skus
    )
    recorded.record(day(0), asked.counts(), as_of=day(0))
    pd.testing.assert_frame_equal(asked.report().curve, recorded.report().curve)
    assert vars(asked.report().earned) == pytest.approx(vars(recorded.report().earned))


def test_earned_is_unbiased_on_a_long_tail(create):
    table = goods.catalog(1500, traffic=5).assign(demand=lambda t: 3 * t["demand"].clip(upper=0.3))
    test = create(table, limits=pp.Limits("list_price"), policy="ts")
    gain = run(test, table, 4)
    earned = test.report().earned
    assert not earned.modelled and earned.low < gain < earned.high


def test_earned_follows_its_formula(create):
    table = pd.DataFrame({"sku": ["a", "a", "b", "b"], "price": [10, 20, 1, 3], "control": [10, 10, 3, 3]})
    test = create(table, features=None)
    test.record(day(0), [50, 50, 40, 60], [10, 8, 20, 6])
    assert test.report().earned.gain == pytest.approx((160 - 100) + (20 - 18))


def test_earned_is_not_swayed_by_how_many_visitors_the_control_happened_to_get(create):
    test = create(pd.DataFrame({"sku": "a", "price": [10, 20], "control": 10}), features=None)
    test.record(day(0), [480, 520], [240, 130])
    assert test.report().earned.gain == pytest.approx(0, abs=1e-6)


def test_it_does_not_stop_on_young_days_that_the_matured_ones_do_not_bear_out(create):
    table = goods.catalog(10, traffic=200)
    test = create(table, matures=5)
    run(test, table, 1, refresh=False)
    run(test, table.assign(traffic=400_000), 1, start=5, refresh=False)
    assert test.report().curve["sales"].sum() > 10_000 and 0 < test.report().confidence < 0.9
    test.set_stopping(matures=0)
    assert test.report().stop


def test_a_retired_best_price_gives_way_to_the_next_best(create):
    table = goods.catalog(4, slopes=(-4.5,), traffic=50_000)
    test = create(table)
    test.retire_price(table["price"][0], group="S0")
    run(test, table, 1)
    assert test.allocation()["S0"].iloc[1] == 1 and test.report().best_price["S0"] == table["price"][1]


def test_one_loss_budget_sends_every_group_to_its_control(create):
    table = goods.catalog(8, slopes=(-1.5,), traffic=500)
    table["demand"] *= np.where(table["price"] == table["list_price"], 3, 1)
    test = create(table, limits=pp.Limits(loss_budget=5000))
    run(test, table, 1, refresh=False)
    assert test.allocation().tolist() == [0, 0, 1, 0, 0] * 8 and "budget is spent" in repr(test.report())
    test.set_limits(loss_budget=1e9)
    assert test.allocation().tolist() == pytest.approx([0.2] * 40)


def test_limits_prices_and_pauses_by_group(create, where):
    table = goods.catalog(3).assign(price=[7, 8, 10, 12, 15] * 3, list_price=10, cost=3)
    test = create(table, where)
    held = test.ask("v", group="S2")
    test.set_limits(control=8, control_share=0.6, group="S0")
    test.retire_price(15, group="S1")
    test.add_price(9, group="S1")
    test.retire_group("S2")
    assert test.allocation().groupby("sku").agg(list).to_dict() == {
        "S0": pytest.approx([0.1, 0.6, 0.1, 0.1, 0.1]),
        "S1": pytest.approx([0.2, 0.2, 0.2, 0.2, 0, 0.2]),
    }
    assert test.ask("v", group="S2") == held
    test.tell("v", True, group="S2")
    with pytest.raises(pp.InputError, match="'S2' was retired"):
        test.ask("new", group="S2")
    test.ask_many(range(20), group="S1")
    test.pause(everyone=True)
    assert {each.price for each in test.ask_many(range(40), group=["S1"] * 20 + ["S0"] * 20)} == {10, 8}
    with pytest.raises(pp.InputError, match="'S1' is paused with the whole test"):
        test.resume(group="S1")
    test.pause(group="S1")
    test.resume(group="S1")
    test.add_groups(table[10:12])
    assert test.allocation()[lambda each: each > 0].groupby("sku").size().tolist() == [1, 1, 1]


def test_a_record_revises_only_its_own_groups_and_a_table_holds_many_days(create, tmp_path):
    table = goods.catalog(3)
    test, rows = create(table), table[["sku", "price"]].assign(visitors=50, sales=2)
    test.ask("v", day(0), group="S2")
    test.record(day(0), rows[:5])
    test.record(day(0), rows[5:10])
    test.record(day(0), rows[:5].assign(sales=3))
    assert test.counts().groupby("sku")[["visitors", "sales"]].sum().to_numpy().tolist() == [
        [250, 15],
        [250, 10],
        [1, 0],
    ]
    days = pd.concat([rows.assign(Date=each) for each in ("13.03.2026", "02.03.2026")]).rename(columns=str.upper)
    days.to_csv(tmp_path / "days.csv", sep=";", decimal=",", index=False)
    test.record(tmp_path / "days.csv")
    for number in (46094, 20260313):
        test.record(rows.assign(day=number))
    assert test.records()["day"].unique().tolist() == ["2026-03-01", "2026-03-02", "2026-03-13"]
    test.export(tmp_path / "out.csv", records=True)
    fits = pp.fit(tmp_path / "out.csv", sales="sales", visitors="visitors", by="sku")
    assert {sku: each.sales for sku, each in fits.items()} == {"S0": 35, "S1": 30, "S2": 20}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.replace({"sku": {"S1": "S9"}}), "Unknown group 'S9'"),
        (lambda t: t.assign(price=t["price"].mask(t.index == 16, 77)), "'S1' has no price 77"),
        (lambda t: pd.concat([t, t[16:17]]), "group 'S1' at price .* is a duplicate"),
        (lambda t: t.assign(sales=t["sales"].mask(t.index == 16, 99)), "group 'S1' at price .*sales 99 exceed"),
        (lambda t: t.assign(sku=t["sku"].mask(t.index == 16)), "Row 16, column 'sku'"),
        (lambda t: t.assign(day=np.repeat(["01/03/2026", "02/03/2026"], 10)), "day or the month first"),
    ],
)
def test_a_bad_record_is_refused_by_name_and_no_day_is_stored(create, change, message):
    table = goods.catalog(2)
    test, rows = create(table), table[["sku", "price"]].assign(visitors=50, sales=2)
    with pytest.raises(pp.InputError, match=message):
        test.record(change(pd.concat([rows.assign(day=day(0)), rows.assign(day=day(1))], ignore_index=True)))
    assert test.records().empty


def test_bad_groups_are_refused_and_nothing_is_stored(create, tmp_path):
    table = goods.catalog(2)
    for bad, options, message in [
        (pd.concat([table, table[:1]]), {}, "duplicate price"),
        (table.assign(cost=range(10)), {}, "'cost'.*'S0'"),
        (table, {"limits": pp.Limits(control=12345)}, "group 'S0', its control, 12345"),
        (table, {"model": "nothing"}, "Unknown model"),
        (table.assign(stock=5), {}, "horizon="),
    ]:
        with pytest.raises(pp.InputError, match=message):
            create(bad, **options)
    assert not list(tmp_path.glob("*.db"))
    test = create(table)
    for group, message in [
        ("S7", "Unknown group 'S7'"),
        (None, "group= must be a value of 'sku'"),
        (("S0", "x"), "must be"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            test.ask_many(["a", "b"], group=["S0", group])
    with pytest.raises(pp.InputError, match="'S0' is in the test already"):
        test.add_groups(goods.catalog(3))
    assert test.history().empty and len(test.allocation()) == 10


def test_one_price_a_day_holds_through_refits_and_returning_visitors_get_it(create, where):
    table = goods.catalog(30)
    test = create(table, where, one_price=True)
    monday = test.prices(day(0))
    assert {each.price for each in test.ask_many(range(30), day(0), group="S3")} == {monday["S3"]}
    test.tell(0, True, at=day(0), group="S3")
    test.refresh()
    pd.testing.assert_series_equal(test.prices(day(0)), monday)
    tuesday = test.prices(day(1))
    assert (tuesday != monday).any() and test.ask(1, day(1), group="S3").price == tuesday["S3"]
    test.tell(1, True, at=day(1), group="S3")
    assert test.history().query("id == '1'")["bought"].tolist() == [False, True]
    today = test.prices()
    test.pause()
    assert test.prices().tolist() == table["list_price"][::5].tolist()
    test.resume()
    pd.testing.assert_series_equal(test.prices(), today)
    test.retire_price(today["S3"], group="S3")
    assert test.prices()["S3"] != today["S3"] and test.ask("v", group="S3").price == test.prices()["S3"]


def test_late_sales_at_dear_prices_are_allowed_for_and_delay_the_stop(create):
    table = goods.catalog(20, slopes=(-1,), traffic=1000)
    test, rng = create(table, matures=3), np.random.default_rng(0)
    log = [goods.serve(test, table, rng) for _ in range(6)]
    late = (table["price"] > table["list_price"]).to_numpy()
    for today in range(6):
        for then, (visitors, sales) in list(enumerate(log))[max(today - 3, 0) : today + 1]:
            test.record(
                day(then), visitors, (sales * np.where(late & (today - then < 3), 0.2, 1)).round(), as_of=day(today)
            )
        if today == 2:
            assert not test.report().stop
    assert test.report().curve["profit"][late].sum() == pytest.approx(goods.profit(table)[late].sum(), rel=0.06)


def test_an_outage_is_set_aside_and_lost_traffic_blocks_a_stop(create):
    table = goods.catalog(20, traffic=3000)
    test = create(table)
    run(test, table, 4, refresh=False)
    visitors, sales = goods.serve(test, table, np.random.default_rng(1))
    test.record(day(4), visitors, 0 * sales, as_of=day(4))
    assert list(test.report().set_aside) == [day(4)] and not test.report().stop
    test.record(day(4), visitors, sales, as_of=day(4))
    assert test.report().stop
    test.record(day(4), visitors // np.tile([1, 1, 1, 1, 2], 20), sales, as_of=day(4))
    assert not test.report().stop and "150% of the list price had" in repr(test.report())


def test_values_move_the_prices_and_stock_is_paced_by_group(create):
    table = goods.catalog(12, slopes=(-1,), traffic=2000)
    test = create(
        table.assign(stock=np.where(table["sku"] == "S0", 900, np.nan)), horizon=240_000, limits=pp.Limits("list_price")
    )
    visitors, sales = goods.serve(test, table, np.random.default_rng(0))
    units = (sales * np.tile([6, 3, 1, 1, 1], 12)).rename("units")
    test.record(day(0), visitors, sales, units=units)
    relative = test.report().price_list.eval("best_price / list_price")
    assert relative["S0"] > 1 and (relative[1:] < 1).all()
    with pytest.raises(pp.InputError, match="would lose"):
        test.record(day(0), visitors, sales)
    test.add_stock({"S0": 1e6})
    test.refresh()
    assert test.allocation()["S0"].iloc[:2].sum() > 0.8
    test.set_stock(0, group="S1")
    assert "sold out in group 'S1'" in repr(test.report())


def test_groups_that_come_and_go_are_no_outage(create):
    table = goods.catalog(20, traffic=400)
    table["demand"] *= np.where(table.index < 10, 3, 0.02)
    test = create(table[:50])
    run(test, table[:50], 3, refresh=False)
    test.add_groups(table[50:])
    test.retire_group(["S0", "S1"])
    rng = np.random.default_rng(0)
    for today in range(3, 6):
        test.record(day(today), *goods.serve(test, table, rng))
    report = test.report()
    assert (
        not report.set_aside
        and list(report.price_list.index[:1]) == ["S2"]
        and report.price_list["visitors"]["S19"] == 1200
    )


def test_one_groups_record_leaves_the_others_their_counts_values_asks_and_age(create):
    table = goods.catalog(10, traffic=3000)
    test = create(table, matures=14)
    visitors, sales = goods.serve(test, table, np.random.default_rng(0))
    test.record(day(0), visitors[5:], sales[5:], day(1), value=3.0 * sales[5:])
    test.record(day(0), visitors[:5], sales[:5], day(30), shares=test.allocation())
    assert test.counts()["sales"].tolist() == sales.tolist() and test.report().confidence == 0
    with pytest.raises(pp.InputError, match="would lose"):
        test.record(day(0), visitors, sales)
    test.ask_many(range(900), day(1), group="S1")
    test.tell_many(range(90), True, at=day(1), group="S1")
    test.record(day(1), visitors[:5], 0 * sales[:5], day(1))
    assert not test.report().set_aside and test.report().price_list["visitors"]["S1"] == 3900


def test_a_tables_own_times_and_shares_count(create):
    table = goods.catalog(4)
    test, rows = (
        create(table, matures=14),
        table[["sku", "price"]].assign(day=day(0), visitors=[9000, 1000, 1000, 1000, 1000] * 4),
    )
    test.record(rows.assign(sales=90, As_of="2026-03-09", part=[9, 1, 1, 1, 1] * 4), shares="part")
    test.record(rows.assign(sales=40, As_of="2026-03-02"))
    report = test.report()
    assert set(test.counts()["sales"]) == {90} and report.confidence == 0 and "does not match" not in repr(report)


def test_earned_leaves_out_groups_whose_control_had_no_chance_and_trusts_no_share_that_counts_contradict(create):
    table = goods.catalog(2, traffic=2000)
    test, rng = create(table, limits=pp.Limits("list_price")), np.random.default_rng(0)
    test.pause(table["price"][0], group="S0")
    test.pause(group="S1")
    test.record(day(0), *goods.serve(test, table, rng))
    test.ask_many(range(500), day(1), group="S0")
    test.tell_many(range(50), True, at=day(1), group="S0")
    assert test.report().earned.gain == 0
    history = create(table, limits=pp.Limits("list_price"))
    history.record(day(0), [0, 0, 500, 0, 0] * 2, [0, 0, 50, 0, 0] * 2)
    assert history.report().earned.gain == 0


def test_stock_that_is_sold_off_cheaply_counts_against_the_budget(create):
    table = pd.DataFrame({"sku": ["a", "a", "b", "b"], "price": [5, 20] * 2, "control": 20, "stock": 100})
    test = create(table, features=None, horizon=40_000, limits=pp.Limits(20, loss_budget=1000))
    test.record(day(0), [500] * 4, [90, 10] * 2)
    assert test.report().earned.gain == pytest.approx(-2 * 90 * 15) and test.allocation().tolist() == [0, 1] * 2


def test_a_pause_of_the_whole_test_holds_new_groups_and_its_end_leaves_a_groups_own(create):
    table = goods.catalog(3).assign(landed=lambda t: 2 * t["cost"])
    test = create(table[:10], cost="landed")
    test.pause(table["price"][0], group="S0")
    test.pause()
    test.add_groups(table[10:])
    assert test.allocation().tolist() == [1, 0, 0, 0, 0] + [0, 0, 1, 0, 0] * 2
    test.resume()
    assert test.allocation().tolist() == pytest.approx([1, 0, 0, 0, 0] + [0.2] * 10)
    test.retire_group("S0")
    with pytest.raises(pp.InputError, match="'S0' had the category 'C0', not 'new'"):
        test.add_groups(table[:5].assign(category="new"))
    test.add_groups(table[1:3])
    assert test.ask("v", group="S0").probability == 0.5
    test.ask("v", group="S2")
    test.tell("v", units=1, group="S2")
    sale = test.history().iloc[-1]
    assert sale["value"] == pytest.approx(sale["price"] - table["landed"][10])


def test_sales_that_come_late_in_one_category_leave_the_others_alone(create):
    table = goods.catalog(20, slopes=(-1, -1), traffic=1000)
    test, rng = create(table, matures=2), np.random.default_rng(0)
    log = [goods.serve(test, table, rng) for _ in range(5)]
    late = ((table["price"] > table["list_price"]) & (table["category"] == "C0")).to_numpy()
    for today in range(5):
        for then, (visitors, sales) in list(enumerate(log))[max(today - 2, 0) : today + 1]:
            test.record(day(then), visitors, (sales * np.where(late & (today - then < 2), 0.1, 1)).round(), day(today))
    ratio = (test.report().curve["profit"] / goods.profit(table))[table["price"] > table["list_price"]]
    assert ratio.groupby(table["category"]).mean().tolist() == pytest.approx([1, 1], abs=0.07)


def test_labels_stay_text_in_pages_and_exports(create, tmp_path):
    table = goods.catalog(2).replace({"sku": {"S0": "</script><b>", "S1": "=1+1"}})
    test = create(table)
    assert "Keep going" in test.report().recommendation()
    run(test, table, 1)
    test.report().html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    assert "<b>" not in page and [each[0] for each in data["labels"]] == ["</script><b>", "=1+1"]
    test.export(tmp_path / "out.csv")
    assert '"\'=1+1"' in (tmp_path / "out.csv").read_text()
    test.export(tmp_path / "out.xlsx")
    assert pd.read_excel(tmp_path / "out.xlsx")["sku"].iloc[-1] == "=1+1"


def test_asking_and_telling_load_nothing_heavy(tmp_path):
    program = f"""
import sys, pandas as pd, priceprobe as pp
table = pd.DataFrame({{"a": ["x", "x", "y"], "b": 1, "price": [1, 2, 3], "list_price": [1, 1, 3]}})
limits = pp.Limits(loss_budget=9)
test = pp.Experiment.create({str(tmp_path / "t.db")!r}, catalog=table, by=["a", "b"], limits=limits, auto_refresh=False)
test.ask_many(range(200), group=("x", "1")), test.tell(0, True, group=("x", 1))
assert test.counts()["sales"].sum() == 1
for name in "torch", "numba", "matplotlib", "jinja2", "scipy.optimize", "scipy.sparse", "scipy.stats":
    assert name not in sys.modules, name
"""
    subprocess.run([sys.executable, "-c", program], check=True)

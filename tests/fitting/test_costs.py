import numpy as np
import pandas as pd
import pytest

import priceprobe as pp

TABLE = pd.DataFrame({"price": [16, 20, 24], "visitors": 20_000, "sales": [900, 600, 400]})


def fit(table, **options):
    return pp.fit(table, sales="sales", visitors="visitors", **options)


def test_a_cost_column_is_the_same_as_its_number():
    by_column, by_number = fit(TABLE.assign(cost="$17"), cost="cost"), fit(TABLE, cost=17)
    assert by_column.best_price == 24 and by_column.curve.equals(by_number.curve) and by_column.market().cost == 17


def test_a_cost_may_differ_by_group_or_by_one_products_price_but_not_within_either():
    table = pd.concat([TABLE.assign(sku="a", cost=2)[::-1], TABLE.assign(sku="b", cost=17)[1:]])
    fits = fit(table, by="sku", cost="cost")
    np.testing.assert_array_equal(np.concatenate([each.margin for each in fits.values()]), [14, 18, 22, 3, 7])
    np.testing.assert_array_equal(fit(TABLE.assign(cost=[1, 2, 3])[::-1], cost="cost").margin, [15, 18, 21])
    with pytest.raises(ValueError, match="cost at price 20 is 17 here and 2 above"):
        fit(table, cost="cost")


@pytest.mark.parametrize("name", ["cost", "Unit Cost (USD)", "unitCost", "COGS", "cost_per_unit"])
def test_a_cost_column_is_not_passed_over(name):
    table = TABLE.assign(**{name: 17})
    with pytest.raises(ValueError, match="no cost was given"):
        fit(table)
    assert fit(table, cost=0).best_price == 16 and fit(table, margin=[-1, 3, 7]).best_price == 24


@pytest.mark.parametrize("cost", ["40%", "€8"])
def test_a_cost_in_another_unit_is_refused(cost):
    with pytest.raises(ValueError, match="prices' currency"):
        fit(TABLE.assign(price=["$16", "$20", "$24"], cost=cost), cost="cost")


def test_other_columns_are_no_costs():
    assert fit(TABLE.assign(costume=1, cost_centre="north")).best_price == 16
    assert fit(TABLE.rename(columns={"price": "cost"}), price="cost").best_price == 16


@pytest.mark.parametrize(("cost", "said", "unsaid"), [(0, "revenue", "profit"), (8, "profit", "revenue")])
def test_without_a_cost_it_is_called_revenue(cost, said, unsaid, tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", TABLE["price"], cost, auto_refresh=False)
    test.record("2026-03-01", TABLE["visitors"], TABLE["sales"])
    found = fit(TABLE, cost=cost or None)
    found.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for words in (repr(found), repr(test.report()), found.plot()[1].get_ylabel(), page):
        assert said in words.lower() and unsaid not in words.lower()
    assert "profit" in found.curve


def test_every_household_of_the_malaria_study_is_read(shared):
    found = pp.fit(shared / "data" / "malaria_act.csv", "price", "bought")
    assert (found.visitors, found.sales) == (2789, 1059)

"""``simulate`` on a catalog."""

import goods
import numpy as np
import pandas as pd
import pytest

import priceprobe as pp
from priceprobe import envs, policies


def study(table, chosen, days=10, runs=2, market=None, **options):
    daily = int(table.groupby("sku")["traffic"].first().sum())
    market = envs.Catalog(table, "sku", "category", **market or {})
    return pp.simulate(market, chosen, days * daily, daily, runs, progress=False, **options)


def test_scores_match_closed_forms_over_the_catalog_and_by_group(tmp_path):
    table = (
        goods.catalog(4)
        .assign(traffic=lambda t: 2000 * (1 + t.index // 5))
        .drop(index=[0, 7])
        .sample(frac=1, random_state=0)
    )
    found = study(table, {"even": "uniform", "lowest": policies.Fixed()})
    by_group = goods.profit(table).groupby(table["sku"])
    traffic, lowest = (
        table.groupby("sku")["traffic"].first(),
        goods.profit(table)[table.groupby("sku")["price"].idxmin()],
    )
    assert found.summary()["pct_best_arm"]["even"] == pytest.approx(
        100 * (by_group.mean() @ traffic) / (by_group.max() @ traffic), abs=0.2
    )
    np.testing.assert_allclose(
        found.by_group()["pct_best_arm"]["lowest"].sort_index(), 100 * lowest.to_numpy() / by_group.max()
    )
    assert set(table.index[found.plays("lowest")[0] > 0]) == set(lowest.index)
    found.save(tmp_path / "study.npz")
    pd.testing.assert_frame_equal(pp.Study.load(tmp_path / "study.npz").by_group(), found.by_group())
    assert found.plot_plays().get_xlabel() == "Price over the list price"


def test_auto_pools_and_any_other_policy_runs_on_each_group():
    chosen = {"auto": "auto", "alone": policies.Auto(pp.models.Pooled(None)), "ts": "ts", "gp": "gp-ucb"}
    regret = 100 - study(goods.catalog(60), chosen).summary()["pct_best_arm"]
    assert regret["auto"] < 0.5 * regret["alone"] < 0.5 * regret["ts"] and regret["gp"] < 40


def test_a_catalog_of_one_earns_what_one_product_does():
    table = goods.catalog(1, slopes=(-3,), traffic=200)
    product = envs.PostedPrice(table["price"], demand=table["demand"], cost=table["cost"][0])
    alone = pp.simulate(product, "auto", 2000, 200, 250, progress=False).summary()["pct_best_arm"]
    assert study(table, "auto", runs=250).summary()["pct_best_arm"].item() == pytest.approx(alone.item(), abs=1.5)


def test_limits_hold_in_every_group():
    table = goods.catalog(6, traffic=1000)
    plays = (
        study(table, policies.Fixed(), limits=pp.Limits("list_price", 0.3, floor=0.05))
        .plays("Fixed")
        .sum(0)
        .reshape(6, 5)
    )
    np.testing.assert_allclose(plays / plays.sum(1, keepdims=True), [[0.55, 0.05, 0.3, 0.05, 0.05]] * 6, atol=0.02)


def test_one_price_gives_each_group_one_price_a_batch():
    plays = study(goods.catalog(20), "uniform", days=1, market={"one_price": True}).plays("uniform").reshape(2, 20, 5)
    assert ((plays > 0).sum(-1) == 1).all() and (plays > 0).any((0, 1)).all()


def test_auto_learns_values_and_paces_stock():
    table = goods.catalog(30, slopes=(-1,), traffic=60)
    value = (table["price"] - table["cost"]) * (table["price"] / table["list_price"]) ** -2.5
    assert study(table.assign(value=value, value_sd=value), "auto").summary()["pct_best_arm"].item() > 92
    limited = study(
        goods.catalog(30, slopes=(-3,), traffic=100).assign(stock=50), {"auto": "auto", "lowest": policies.Fixed()}
    )
    assert limited.summary()["pct_best_arm"].tolist() == pytest.approx([90, 45], abs=8)


def test_demand_can_change_by_period():
    table = goods.catalog(2).assign(later=lambda t: t["demand"] / 2)
    best = study(table, "uniform", 2, 50, {"demand": ["demand", "later"], "period": 60}).raw("uniform")["best"].mean(0)
    assert best[-1] / best[len(best) // 2 - 1] == pytest.approx(1.5, abs=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[6:7]]), "group 'S1' has the duplicate price"),
        (lambda t: t.assign(demand=5), "above 1"),
        (lambda t: t.drop(columns="traffic"), "traffic"),
        (lambda t: t.assign(traffic=range(len(t))), "'traffic'.*'S0'"),
        (lambda t: t.rename(columns={"cost": "unit cost"}), "'unit cost'"),
    ],
)
def test_bad_tables_are_refused_by_name(change, message):
    with pytest.raises(pp.InputError, match=message):
        envs.Catalog(change(goods.catalog(2)), "sku")


def test_a_catalog_can_be_swept():
    market = envs.Catalog(goods.catalog(2), "sku")
    found = pp.sweep(market, settings={"policy": ["uniform", policies.Fixed()]}, horizon=100, batch_size=50, runs=2)
    assert found["pct_best_arm"].nunique() == 2


@pytest.mark.parametrize("budget", [0, 5])
def test_a_loss_budget_is_refused_and_not_ignored(budget):
    with pytest.raises(pp.InputError, match="loss_budget"):
        pp.simulate(envs.Catalog(goods.catalog(2), "sku"), limits=pp.Limits(loss_budget=budget))

"""The pooled model, against dense algebra, quadrature and NUTS."""

import json
from pathlib import Path

import goods
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special

import priceprobe as pp
from priceprobe import models
from priceprobe.data.catalogs import CatalogTable
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.models.catalog.demand import fit_demand
from priceprobe.models.catalog.effects import Effects
from priceprobe.models.catalog.own_time import level_sds
from priceprobe.models.catalog.values import _quasi
from priceprobe.seeding import seeded


@pytest.mark.parametrize("sizes", [(1, 4), (1, 2, 3, 7)])
def test_effects_equal_dense_algebra(sizes):
    groups, terms = 15, 3
    with seeded(0):
        codes = [torch.cat([torch.arange(size), torch.randint(size, (groups - size,))]) for size in sizes]
        roots = torch.randn(len(sizes), 2, terms, terms).double()
        factor, shift = torch.randn(2, groups, terms, 2).double(), torch.randn(2, groups, terms).double()
        effects = Effects(codes, roots, factor @ factor.mT, shift)
        draws = effects.sample(40_000).of(torch.arange(groups))[1].flatten(0, 1)
    design = torch.cat(
        [torch.kron(torch.eye(n)[c].double(), root[1]) for n, c, root in zip(sizes, codes, roots, strict=True)], 1
    )
    inner = torch.linalg.inv(
        torch.eye(design.shape[1]) + design.T @ torch.block_diag(*(factor @ factor.mT)[1]) @ design
    )
    covariance = design @ inner @ design.T
    mean, blocks = effects.sums()
    torch.testing.assert_close(mean[1].flatten(), covariance @ shift[1].flatten())
    torch.testing.assert_close(
        blocks[1], covariance.view(groups, terms, groups, terms).diagonal(0, 0, 2).movedim(-1, 0)
    )
    assert (draws.cov() - covariance).abs().max() < 0.04 * covariance.max()
    own = torch.cat([each[1].diagonal(0, 1, 2).flatten() for _, each in effects.layers()])
    torch.testing.assert_close(own, inner.diag())


@pytest.mark.parametrize(("seen", "weight"), [(3.0, 0.5), (40.0, 2.0), (-2.0, 30.0), (0.0, 5.0)])
def test_the_likelihood_of_values_matches_quadrature(seen, weight):
    grid = np.linspace(-8, 8, 40_001)
    score = weight * (seen - np.sinh(1.5 + grid)) / np.cosh(1.5 + grid)
    density = special.softmax(np.cumsum(score) * (grid[1] - grid[0]) - grid**2 / (2 * 0.3))
    mean, sd = density @ grid, np.sqrt(density @ grid**2 - (density @ grid) ** 2)
    base, seen, weight, zero, variance = torch.tensor([[1.5], [seen], [weight], [0], [0.3]], dtype=torch.float64)
    _, found, spread = _quasi(base, seen, weight, (torch.tensor([0]),), zero, variance, zero)
    assert float(found) == pytest.approx(mean, abs=0.03 * sd) and float(spread.sqrt()) == pytest.approx(sd, rel=0.05)


def logits(model, table, **options):
    fits = pp.fit(table, visitors="n", by="sku", features="category", cost="cost", model=model, **options)
    return special.logit(np.hstack([each.draws for each in fits.values()]))


def test_fast_inference_agrees_with_nuts_on_the_pyro_model():
    """The reference is `logits` of ``PyroHierarchy(models.hierarchy, pp.NUTS(1, 300, 200, 5))`` with seeds 1 and 2.

    Its two chains differ by 0.6 sd, so the bounds are wide. benchmarks/catalogs.py runs longer ones.
    """
    slow = json.loads(Path(__file__).with_name("nuts.json").read_text())
    fast = logits(None, goods.split(goods.catalog(9, slopes=(-1, -2, -3)), 150))
    assert np.sqrt(np.mean(((fast.mean(0) - slow["mean"]) / slow["sd"]) ** 2)) < 0.4
    assert np.mean(fast.std(0) / slow["sd"]) == pytest.approx(1, abs=0.15)


def test_a_hierarchy_runs_under_nuts_and_says_when_its_chains_are_too_short():
    with pytest.warns(pp.NumericalWarning):
        logits(models.PyroHierarchy(models.hierarchy, pp.NUTS(1, 10, 10, 3)), goods.split(goods.catalog(3), 150))


def by_category(groups, visitors, sales):
    category = groups.layers["category"]
    slope = pyro.sample("slope", dist.Normal(-2.0, 3.0).expand([category.max() + 1]).to_event(1))
    log_odds = (
        pyro.sample("level", dist.Normal(-2.0, 2.0)) + slope[category, None] * torch.tensor(groups.relative).log()
    )
    pyro.sample("sales", dist.Binomial(visitors, logits=log_odds).to_event(2), obs=sales)
    return log_odds.sigmoid()


def test_a_users_program_sees_all_groups_and_runs_by_name(tmp_path):
    table = goods.catalog(20, own=0)
    pp.register("by-category", models.PyroHierarchy(by_category, inference=250))
    found = logits("by-category", goods.split(table, 300)).mean(0).reshape(20, -1)
    np.testing.assert_allclose((found[:2, -1] - found[:2, 0]) / np.log(1.5 / 0.7), [-1, -4.5], atol=0.5)
    with pp.Experiment.create(
        tmp_path / "t.db", catalog=table, by="sku", features="category", model="by-category", auto_refresh=False
    ) as test:
        test.record(goods.day(0), goods.split(table, 300).rename(columns={"n": "visitors", "bought": "sales"}))
        assert goods.score(table, test.report().best_price) > 0.99
    with pytest.raises(pp.ModelError, match="shape"):
        logits(models.PyroHierarchy(lambda *given: by_category(*given)[0]), goods.split(table, 10))


def test_the_amount_of_sharing_is_learned():
    for own in (0.1, 1.0):
        table = goods.split(goods.catalog(200, slopes=(-3, -5), own=own), 2000)
        found = pp.fit(table, visitors="n", by="sku", features="category", cost="cost").explained
        assert found["slope_sd"].tolist() == pytest.approx([1, own], rel=0.2, abs=0.15)
        assert found["level_sd"].iloc[-1] == pytest.approx(0.3, abs=0.07)


def test_a_stray_breaks_free_ample_data_stands_and_a_thin_group_follows_its_category():
    table = goods.catalog(60)
    table.loc[table["sku"] == "S0", "demand"] = [0.3, 0.29, 0.28, 0.02, 0.018]
    table.loc[table["sku"] == "S2", "demand"] = [0.2, 0.1, 0.05, 0.02, 0.005]
    visitors = table["sku"].map({"S0": 200_000, "S2": 400, "S4": 1, "S5": 1}).fillna(200).astype(int)
    fits = pp.fit(counts := goods.split(table, visitors), visitors="n", by="sku", features="category", cost="cost")
    np.testing.assert_allclose(fits["S0"].curve["demand"], counts["bought"][:5] / 200_000, rtol=0.02)
    slopes = {sku: np.diff(special.logit(fits[sku].draws[:, [0, -1]])).mean() / np.log(1.5 / 0.7) for sku in fits}
    assert (
        slopes["S2"] < -3.5
        and slopes["S4"] == pytest.approx(-1, abs=0.5)
        and slopes["S5"] == pytest.approx(-4.5, abs=0.7)
    )


def demand_after(table, visitors, demand):
    """The posterior mean, given ``(days, rows)`` visitors and true demand."""
    groups = CatalogTable.read(table, "sku", "category").groups
    counts = (
        groups.laid_out(each)[None] * 1.0 for each in (visitors, np.random.default_rng(0).binomial(visitors, demand))
    )
    with seeded(0):
        return next(fit_demand(models.Pooled(), groups, CatalogCounts.of(*counts)).draws(200)).mean((0, 1)).numpy()


def test_a_days_level_is_shared_and_not_credited_to_its_prices():
    table, sale = goods.catalog(150, slopes=(-1,)), np.arange(12)[:, None] % 3 == 0
    visitors = np.where(sale, np.tile([12, 1, 1, 1, 1], 150), np.tile([1, 2, 3, 5, 5], 150))
    found = demand_after(table, visitors, special.expit(special.logit(table["demand"].to_numpy()) + sale))
    assert np.log(found[:, 0] / found[:, -1]).mean() == pytest.approx(0.7, abs=0.2)


def test_a_change_across_the_catalog_is_followed_where_no_group_could_show_it():
    before, after = (goods.catalog(150, slopes=(slope,)) for slope in (-1, -4))
    found = demand_after(
        before, np.full((26, 750), 3), np.where(np.arange(26)[:, None] < 20, before["demand"], after["demand"])
    )
    np.testing.assert_allclose(found.mean(0), after["demand"].to_numpy().reshape(-1, 5).mean(0), rtol=0.2)


def test_a_lasting_change_in_level_is_followed():
    table = goods.catalog(150)
    found = demand_after(
        table, np.full((26, 750), 3), np.where(np.arange(26)[:, None] < 20, 1, 0.15) * table["demand"].values
    )
    assert found.mean() == pytest.approx(0.15 * table["demand"].mean(), rel=0.3)


def test_a_refit_from_an_earlier_answer_takes_in_news_that_is_slight_for_each_group():
    groups = CatalogTable.read(goods.catalog(400, slopes=(-1,)), "sku", None).groups
    visitors = torch.full((1, 400, 5), 20.0, dtype=torch.float64)
    sales = visitors * torch.tensor([0.06, 0.055, 0.05, 0.045, 0.04])
    later = sales * torch.tensor([1.1, 1.05, 1, 0.95, 0.9])
    warm = models.Pooled().posterior(groups, visitors, later, models.Pooled().posterior(groups, visitors, sales))
    with seeded(0):
        np.testing.assert_allclose(next(warm.draws(200)).mean((0, 1, 2)), later[0, 0] / 20, rtol=0.02)


def test_a_categorys_own_good_days_are_not_credited_to_their_prices():
    table, days = goods.catalog(150, slopes=(-1, -1)), np.arange(12)[:, None]
    sale = (days % 3 == 0) & (table["category"] == "C0").to_numpy()
    visitors = np.where(sale, np.tile([12, 1, 1, 1, 1], 150), np.tile([1, 2, 3, 5, 5], 150))
    found = demand_after(table, visitors, special.expit(special.logit(table["demand"].to_numpy()) + sale))
    assert np.log(found[::2, 0] / found[::2, -1]).mean() == pytest.approx(0.7, abs=0.25)


def test_groups_that_are_too_small_to_show_unsteady_days_show_them_together():
    groups, rng = CatalogTable.read(goods.catalog(300), "sku", None).groups, np.random.default_rng(0)
    visitors = 40 * rng.multinomial(1, [0.2] * 5, (1, 20, 300))
    for sd in (0, 0.3):
        sales = rng.binomial(visitors, special.expit(-2.5 + rng.normal(0, sd, (1, 20, 300, 1))))
        assert np.median(level_sds(groups, CatalogCounts.of(visitors * 1.0, sales * 1.0))) == pytest.approx(
            sd, abs=0.08
        )


def test_bands_allow_for_unsteady_days_where_each_day_has_one_price():
    table, rng = goods.catalog(60, own=1), np.random.default_rng(0)
    groups = CatalogTable.read(table, "sku", "category").groups
    visitors, truth = 2000 * rng.multinomial(1, [0.2] * 5, (1, 15, 60)), special.logit(groups.laid_out(table["demand"]))
    sales = rng.binomial(visitors, special.expit(truth + rng.normal(0, 0.3, (1, 15, 60, 1))))
    with seeded(0):
        draws = next(fit_demand(models.Pooled(), groups, CatalogCounts.of(visitors * 1.0, sales * 1.0)).draws(400))
    low, high = np.quantile(draws[:, 0].logit().diff().numpy(), [0.05, 0.95], 0)
    assert ((low < np.diff(truth)) & (np.diff(truth) < high)).mean() > 0.85 and (high - low).mean() < 0.5


def test_a_group_with_a_cliff_among_smooth_relatives_stands_alone():
    table = goods.catalog(30)
    table.loc[:4, "demand"] = [0.5, 0.5, 0.5, 0.002, 0.002]
    groups, counts = CatalogTable.read(table, "sku", "category").groups, goods.split(table, 3000)
    visitors, sales = (torch.from_numpy(groups.laid_out(counts[name] * 1.0))[None] for name in ("n", "bought"))
    alone = models.Pooled().posterior(groups, visitors, sales).hierarchy.chances[-1, 0]
    assert alone[0] > 0.9 and alone[1:].max() < 0.1


def test_a_change_in_one_group_is_followed():
    table = goods.catalog(20)
    demand = np.tile(table["demand"], (20, 1))
    demand[15:, :5] = [0.1, 0.05, 0.02, 0.01, 0.003]
    np.testing.assert_allclose(demand_after(table, np.full((20, 100), 1000), demand)[0], demand[-1, :5], rtol=0.35)


@pytest.mark.parametrize("seed", range(6))
def test_any_small_catalog_gives_probabilities_whatever_the_order_of_its_rows(seed):
    rng = np.random.default_rng(seed)
    rows = [
        (f"g{group}", group % 2, price, n, rng.binomial(n, rng.choice([0, 0.03, 0.5, 1])))
        for group in range(rng.integers(1, 7))
        for price in rng.choice([0, 0.5, 9, 9.99, 10, 30, 2000], rng.integers(1, 6), replace=False)
        for n in [int(10 ** rng.uniform(0, 6))]
    ]
    table = pd.DataFrame(rows, columns=["sku", "kind", "price", "n", "bought"])
    curves = [pp.fit(each, visitors="n", by="sku", features="kind").curve for each in (table, table[::-1])]
    first, second = (each.sort_values(["sku", "price"], ignore_index=True) for each in curves)
    assert first[["demand", "low", "high"]].stack().between(0, 1).all()
    assert ((first["demand"] - second["demand"]).abs() <= 0.1 * (first["high"] - first["low"]) + 1e-4).all()

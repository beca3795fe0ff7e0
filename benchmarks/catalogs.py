"""Catalogs: how much pooling earns, whether its intervals hold, how it predicts real data, and how it scales."""

import resource
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from multiprocessing import get_context
from pathlib import Path

import joblib
import markets
import numpy as np
import pandas as pd
from common import main, scores, show, studies, with_errors
from scipy import special

import priceprobe as pp
from priceprobe import models, policies

#: The pooled model and its policy were tuned on other seeds.
SEED, DAYS, LONGEST = 2031, 60, 120
FAMILIES = "elastic", "valuations", "cliffs"
#: Each market's ``by`` and ``features``, and its runs.
SHARED = {
    "retail": (["sku"], ["category"], 24),
    "strays": (["sku"], ["category"], 24),
    "juice": (["store", "brand"], [], 6),
    "segments": (["country", "channel"], [], 200),
    "alike": (["country", "channel"], [], 200),
    "unrelated": (["sku"], ["category"], 12),
}


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(markets.DATA.parent / "markets" / f"{name}.csv")


def case(table: pd.DataFrame, by: list[str], features: list[str]) -> markets.Case:
    daily = int(table.groupby(by)["traffic"].first().sum())
    return markets.Case(pp.envs.Catalog(table, by, features), DAYS * daily, daily)


def profit(table: pd.DataFrame) -> pd.Series:
    return table["demand"] * (table["price"] - table["cost"])


def generated(seed: int, family: str, groups: int = 120) -> pd.DataFrame:
    """A synthetic catalog with two crossed features and lists of different lengths, in which some groups stray."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    category, region = rng.integers(6, size=groups), rng.integers(3, size=groups)
    stray = rng.random(groups) < rng.uniform(0, 0.15)

    def effect(sd: float) -> np.ndarray:
        own = rng.normal(0, sd * rng.uniform(0.2, 0.7), groups) + stray * rng.normal(0, 2 * sd, groups)
        return rng.normal(0, sd, 6)[category] + rng.normal(0, sd / 3, 3)[region] + own

    level, first, second = rng.uniform(-4, -2) + effect(0.5), effect(0.3), effect(0.2)
    usual, cost = np.exp(rng.uniform(1.5, 6, groups)).round(), rng.uniform(0.1, 0.6, groups)
    traffic, tables = np.exp(rng.normal(3.3, 1.2, groups)).round() + 1, []
    for group in range(groups):
        x = 1.13 ** np.arange(-rng.integers(2, 5), rng.integers(3, 6))
        if family == "elastic":
            log_odds = -2 * np.exp(first[group]) * np.log(x)
        elif family == "valuations":
            log_odds = 0.7 + special.log_ndtr((first[group] - np.log(x)) / (0.4 * np.exp(second[group])))
        else:
            log_odds = -np.exp(second[group]) * (x - 1) - 1.2 * special.expit(
                (np.log(x) - 0.1 - first[group] / 2) / 0.03
            )
        about = {"sku": f"P{group}", "category": category[group], "region": region[group], "traffic": traffic[group]}
        about |= {"list_price": usual[group], "cost": round(usual[group] * cost[group], 2)}
        tables.append(about | {"price": (usual[group] * x).round(2), "demand": special.expit(level[group] + log_odds)})
    return pd.DataFrame(tables).explode(["price", "demand"], ignore_index=True).infer_objects()


RIVALS = {"A/B": policies.ABTest(14 / DAYS), "alone": policies.Auto(models.Pooled(None))}


def shared(options) -> None:
    rows = []
    for name, (by, features, runs) in SHARED.items():
        cases = {name: case(read(name), by, features)}
        found = studies(options, cases, {"auto": "auto"}, runs, seed=SEED)
        rows.append(
            with_errors(*scores(studies(options, cases, RIVALS, max(runs // 4, 2), seed=SEED) | found), digits=2)
        )
    show(pd.concat(rows))


def unseen(options) -> None:
    """Mean and worst over generated catalogs of each family."""
    cases = {
        (family, each): case(generated(SEED + each, family), ["sku"], ["category", "region"])
        for family in FAMILIES
        for each in range(5)
    }
    found = studies(options, cases, RIVALS | {"auto": "auto"}, 2, seed=SEED)
    table = pd.Series(
        {(*name, label): study.summary()["pct_best_arm"].item() for (name, label), study in found.items()}
    )
    show(table.groupby(level=[0, 2]).agg(lambda each: f"{each.mean():.1f} (worst {each.min():.1f})").unstack())


def _live(name: str, seed: int, limits: pp.Limits | None, through_ask: bool) -> dict[str, float]:
    (by, features, _), table, rng = SHARED[name], read(name), np.random.default_rng([SEED, seed])
    truth, group = table.set_index([*by, "price"])["demand"], table.groupby(by, sort=False).ngroup().to_numpy()
    traffic, each = table["traffic"].groupby(group).first().to_numpy(), profit(table)
    over = each - each[table["price"] == table["list_price"]].to_numpy()[group]
    came = table.drop_duplicates(by).loc[lambda rows: rows.index.repeat(traffic), by]
    options = {"limits": limits, "matures": 0, "auto_refresh": False, "seed": seed}
    with (
        tempfile.TemporaryDirectory() as folder,
        pp.Experiment.create(Path(folder, "t.db"), catalog=table, by=by, features=features, **options) as test,
    ):
        for today in (date(2026, 1, 1) + timedelta(day) for day in range(DAYS)):
            if through_ask:
                ids = [f"{today} {number}" for number in range(len(came))]
                offered = came.assign(price=[offer.price for offer in test.ask_many(ids, today, group=came)])
                bought = rng.random(len(ids)) < truth[pd.MultiIndex.from_frame(offered)].to_numpy()
                test.tell_many(np.array(ids)[bought], True, at=today, group=came[bought])
            else:
                shares = test.allocation().to_numpy().reshape(len(traffic), -1)
                visitors = rng.multinomial(traffic, shares / shares.sum(1, keepdims=True)).ravel()
                test.record(today, visitors, rng.binomial(visitors, table["demand"]), as_of=today)
            test.refresh()
        visitors, report = test.counts()["visitors"], test.report()
    earned, gain, best = report.earned, visitors @ over, each.groupby(group).max() @ traffic
    found = {"score": 100 * (visitors @ each) / (DAYS * best), "earned covers": earned.low <= gain <= earned.high}
    return found | {"earned error, %": 100 * (earned.gain - gain) / (DAYS * best)}


def live(options) -> None:
    """Through `Experiment`, with a refit each evening."""
    ways = {
        "segments, record": ("segments", 100, None, False),
        "segments, ask and tell": ("segments", 40, None, True),
        "segments, with controls": ("segments", 10, pp.Limits("list_price"), False),
    }
    rows = {}
    for label, (name, runs, *rest) in ways.items():
        jobs = (joblib.delayed(_live)(name, seed, *rest) for seed in range(options.runs or runs))
        found = pd.DataFrame(joblib.Parallel(options.workers)(jobs)).astype(float)
        rows[f"{label} ({len(found)} runs)"] = found.mean().map("{:.2f}".format) + found.sem().map(" ± {:.2f}".format)
    show(pd.DataFrame(rows).T)


def _until_stop(family: str, seed: int) -> dict[str, float]:
    table, rng = generated(SEED + seed, family, 40), np.random.default_rng([SEED, seed])
    traffic, each = 15 * table["traffic"], profit(table)
    options = {"features": ["category", "region"], "matures": 0, "auto_refresh": False, "seed": seed}
    with (
        tempfile.TemporaryDirectory() as folder,
        pp.Experiment.create(Path(folder, "t.db"), catalog=table, by="sku", **options) as test,
    ):
        for day in range(30):
            today, visitors = date(2026, 1, 1) + timedelta(day), rng.poisson(traffic * test.allocation().to_numpy())
            test.record(today, visitors, rng.binomial(visitors, table["demand"]), as_of=today)
            if (report := test.report()).stop:
                chosen = (traffic * each)[table["price"] == table["sku"].map(report.best_price)].sum()
                return {"day": day + 1, "score": 100 * chosen / (traffic * each).groupby(table["sku"]).max().sum()}
            test.refresh()
    return {}


def stops(options) -> None:
    """Generated catalogs of 40 busy groups, read daily for up to 30 days."""
    rows = {}
    for family in FAMILIES:
        jobs = (joblib.delayed(_until_stop)(family, seed) for seed in range(options.runs or 12))
        found = pd.DataFrame(ends := joblib.Parallel(options.workers)(jobs)).dropna()
        rows[family] = {"stopped": f"{len(found)} of {len(ends)}", "median day": found["day"].median()}
        rows[family] |= {"within 2%": (found["score"] >= 98).sum(), "worst": found["score"].min()}
    show(pd.DataFrame(rows).T)


def _forecasts(family: str, seed: int) -> list[dict[str, float]]:
    rng = np.random.default_rng([SEED, seed, FAMILIES.index(family)])
    table = generated(SEED + seed, family, rng.choice([6, 20, 60]))
    traffic, found = rng.uniform(8, 30) * table["traffic"], {}
    options = {"features": ["category", "region"], "matures": 7 * (seed % 2), "auto_refresh": False, "seed": seed}
    with (
        tempfile.TemporaryDirectory() as folder,
        pp.Experiment.create(Path(folder, "t.db"), catalog=table, by="sku", **options) as test,
    ):
        for day in range(1, LONGEST + 1):
            today, visitors = date(2026, 1, 1) + timedelta(day), rng.poisson(traffic * test.allocation().to_numpy())
            test.record(today, visitors, rng.binomial(visitors, table["demand"]), as_of=today)
            if (report := test.report()).stop:
                break
            found[day] = report.days_left
            test.refresh()
    # Of a test that is cut off, only a forecast that has run out by then is known to be right or wrong.
    return [
        {"day": then, "of": name, "met": report.stop and day <= then + left}
        for then in found.keys() & {3, 10, 30}
        for name, left in found[then]._asdict().items()
        if then + left <= LONGEST
    ]


def days_left(options) -> None:
    """How often generated catalogs stop within the forecast that was made on some day."""
    jobs = (joblib.delayed(_forecasts)(family, seed) for family in FAMILIES for seed in range(options.runs or 14))
    found = pd.DataFrame([row for own in joblib.Parallel(options.workers)(jobs) for row in own])
    show(found.groupby(["day", "of"])["met"].agg(lambda met: f"{met.sum()} of {len(met)}").unstack())


def _even_split(table: pd.DataFrame, by: list[str], features: list[str], seed: int) -> dict[str, float]:
    rng = np.random.default_rng([SEED, seed])
    visitors = (28 * table["traffic"] / table.groupby(by)["price"].transform("size")).round().astype(int)
    counts = table.drop(columns=["demand", "traffic"]).assign(
        n=visitors, bought=rng.binomial(visitors, table["demand"])
    )
    fits = pp.fit(counts, visitors="n", by=by, features=features, cost="cost", seed=seed)
    inside = table["demand"].between(fits.curve["low"], fits.curve["high"])
    chosen = table["price"] == table.join(fits.best_price, on=by)["best_price"]
    money = profit(table) * counts.groupby(by)["n"].transform("sum")
    gain = money[chosen].sum() - money[table["price"] == table["list_price"]].sum()
    found = {"long tail": inside[table["traffic"] <= 30].mean(), "best sellers": inside[table["traffic"] >= 300].mean()}
    return found | {
        "total gain": fits.gain.low <= gain <= fits.gain.high,
        "claimed": fits.gain.gain / 28,
        "true": gain / 28,
    }


def coverage(options) -> None:
    """After an even split of 28 days. The long tail has up to 30 visitors a day, and best sellers 300 or more."""
    tables = {name: (read(name), *SHARED[name][:2]) for name in ("retail", "strays", "unrelated", "segments", "alike")}
    tables |= {family: (generated(SEED, family, 300), ["sku"], ["category", "region"]) for family in FAMILIES}
    rows = {}
    for name, own in tables.items():
        jobs = (
            joblib.delayed(_even_split)(*own, seed)
            for seed in range(options.runs or (200 if name in ("retail", "strays") else 40))
        )
        rows[name] = pd.DataFrame(joblib.Parallel(options.workers)(jobs)).mean()
    show(pd.DataFrame(rows).T.map(lambda value: f"{value:.1%}" if value <= 1 else f"{value:,.0f}"))


def _held_out(rows: pd.DataFrame, by: list[str], fold: int) -> pd.DataFrame:
    held = np.random.default_rng(SEED).permutation(len(rows)) % 10 == fold
    train, test = rows[~held], rows[held]
    curves = {name: pp.fit(train, by=by, pool=pool).curve for name, pool in (("pooled", True), ("separate", False))}
    common = pp.fit(train[["price", "bought"]]).curve
    found = pd.DataFrame({"common": np.interp(test["price"], common["price"], common["demand"])}, test.index)
    for name, curve in curves.items():
        own = dict(iter(curve.groupby(by)))
        for label, part in test.groupby(by):
            found.loc[part.index, name] = np.interp(part["price"], own[label]["price"], own[label]["demand"])
    return -np.log(found.where(test["bought"] == 1, 1 - found, axis=0))


def field(options) -> None:
    """Log loss per held-out row in ten folds, and its difference from the pooled fit's with a standard error."""
    malaria, loans = (pd.read_csv(markets.DATA / f"{name}.csv") for name in ("malaria_act", "loan_offers"))
    sets = {"malaria": (malaria, ["stratum"])}
    sets |= {
        f"loans, {name}": (loans.rename(columns={"rate": "price", name: "bought"}), ["risk", "wave"])
        for name in ("applied", "tookup")
    }
    rows = {}
    for name, (table, by) in sets.items():
        jobs = (joblib.delayed(_held_out)(table[[*by, "price", "bought"]], by, fold) for fold in range(10))
        loss = pd.concat(joblib.Parallel(options.workers)(jobs))
        more = loss.drop(columns="pooled").sub(loss["pooled"], axis=0)
        rows[name] = {"pooled": f"{loss['pooled'].mean():.5f}"} | dict(
            more.mean().map("{:+.5f}".format) + more.sem().map(" ± {:.5f}".format)
        )
    show(pd.DataFrame(rows).T)


def nuts(options) -> None:
    """The fast posterior of the log odds against a long chain on `models.hierarchy`, for twelve groups of `retail`."""
    table = read("retail").query("category in ['C0', 'C3', 'C6']").groupby("category").head(32)
    visitors = 28 * table["traffic"] // 8
    counts = table.drop(columns=["demand", "traffic"]).assign(
        n=visitors, bought=np.random.default_rng(SEED).binomial(visitors, table["demand"])
    )
    draws = []
    for model in (None, models.PyroHierarchy(models.hierarchy, pp.NUTS(2, 400, 300, 7, 0.9))):
        fits = pp.fit(counts, visitors="n", by="sku", features="category", cost="cost", model=model)
        draws.append(special.logit(np.hstack([each.draws for each in fits.values()])))
    gap, ratio = (draws[0].mean(0) - draws[1].mean(0)) / draws[1].std(0), draws[0].std(0) / draws[1].std(0)
    show(
        pd.DataFrame({"gap in means, in sds": np.abs(gap), "ratio of sds": ratio})
        .describe()
        .loc[["mean", "min", "max"]]
    )


def _timed(groups: int) -> dict[str, float]:
    """After 28 recorded days. With no groups, it is one product."""
    table, rng, found = generated(SEED, "valuations", max(groups, 1)), np.random.default_rng(SEED), {}
    given = (
        {"catalog": table, "by": "sku", "features": ["category", "region"]} if groups else {"prices": table["price"]}
    )
    pp.fit(table[:40].assign(bought=1)[["sku", "price", "bought"]], by="sku")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with (
        tempfile.TemporaryDirectory() as folder,
        pp.Experiment.create(Path(folder, "t.db"), auto_refresh=False, **given) as test,
    ):
        for today in (date(2026, 1, 1) + timedelta(day) for day in range(28)):
            visitors, start = (
                rng.poisson(table["traffic"] / table.groupby("sku")["price"].transform("size")),
                time.perf_counter(),
            )
            test.record(today, visitors, rng.binomial(visitors, table["demand"]), as_of=today)
            found["record, s"] = time.perf_counter() - start
        for name, work in (("refit, s", test.refresh), ("report, s", test.report)):
            found[name] = min(timeit.repeat(work, number=1, repeat=2))
        skus, start = rng.choice(table["sku"], 10_000).tolist(), time.perf_counter()
        for id, sku in enumerate(skus):
            test.ask(id, group=sku if groups else None)
        found["ask, µs"] = 1e6 * (time.perf_counter() - start) / len(skus)
    return found | {"memory, MB": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024}


def scale(options) -> None:
    rows = {}
    for groups in (0, 1000, 3000, 10_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            rows[f"{groups:,} groups" if groups else "one product"] = fresh.submit(_timed, groups).result()
    show(pd.DataFrame(rows).T)


if __name__ == "__main__":
    main(
        __doc__,
        {each.__name__: each for each in (shared, unseen, live, stops, days_left, coverage, field, nuts, scale)},
    )

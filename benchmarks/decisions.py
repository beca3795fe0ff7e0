"""Live tests read every day: how often a stop is right, what `earned` and `days_left` are worth, and a refit's cost.

All markets are synthetic. The comparison with vw-estimators runs if that package is installed.
"""

import tempfile
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import joblib
import markets
import numpy as np
import pandas as pd
import torch
from common import main, show
from scipy import special
from speed import seconds

import priceprobe as pp

DAYS = pd.date_range("2026-01-01", periods=150)
FOUR, FLAT = np.array([24.0, 29, 34, 39]), np.array([1.10, 1.16, 1.21, 1.17])
KINDS = "plain", "lags", "returns", "promotions"
#: The stopping rule was tuned on other seeds.
SEED = 2029


@dataclass
class Shop:
    """``reported`` is ``(ages, prices)``: the share of those who ever buy that count as a sale at each age."""

    prices: np.ndarray
    demand: np.ndarray
    daily: int
    control: float
    cost: float = 0.0
    matures: int = 0
    days: int = 60
    reported: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    lift: np.ndarray = field(default_factory=lambda: np.ones(len(DAYS)))

    def rate(self, day: int) -> np.ndarray:
        return special.expit(special.logit(self.demand) + np.log(self.lift[day]))

    def profit(self, day: int) -> np.ndarray:
        return self.rate(day) * self.reported[-1] * (self.prices - self.cost)


def generated(index: int, sales: float | None = None) -> Shop:
    """One of `envs.random_market`, with 20 to 400 sales a day, and of one of `KINDS` in turn."""
    market, rng = pp.envs.random_market(SEED, index).market, np.random.default_rng([SEED, index])
    prices, demand, kind = market.prices, market.demand[0], KINDS[index % len(KINDS)]
    sales = sales or np.exp(rng.uniform(np.log(20), np.log(400)))
    daily = round(sales / demand[(demand * market.margin).argmax()])
    shop = Shop(prices, demand, daily, rng.choice(prices), market.cost, 14, 90)
    along, age = np.linspace(0, 1, len(prices)), np.arange(11)[:, None]
    if kind == "lags":
        waiting = (rng.uniform(0.1, 0.5) + rng.uniform(0, 0.35) * along) ** (age + 1)
        shop.reported = (1 - waiting) / (1 - waiting[-1])
    elif kind == "returns":
        shop.reported = 1 - (age == 10) * (rng.uniform(0, 0.1) + rng.uniform(0, 0.3) * along)
    elif kind == "promotions":
        start, day = rng.integers(21), np.arange(len(DAYS))
        shop.lift = np.where((day >= start) & (day < start + 7), rng.uniform(1.3, 2.5), 1) * np.where(
            day % 7 < 5, 1, 1.3
        )
    return shop


def sales_by_age(shop: Shop, buyers: np.ndarray, rng) -> np.ndarray:
    """Each buyer has a rank, and counts while the share reported is above it."""
    levels = np.broadcast_to(shop.reported, (len(shop.reported), len(buyers)))
    ranks = [np.sort(rng.random(each)) for each in buyers]
    return np.array([each.searchsorted(level) for each, level in zip(ranks, levels.T, strict=True)]).T


def drive(shop: Shop, seed: int, to_the_end: bool = False) -> dict:
    """Record and read each evening, until the report says stop."""
    rng, log, truth, ahead, significant = np.random.default_rng([SEED, seed]), [], 0.0, {}, False
    control = shop.prices.searchsorted(shop.control)
    with tempfile.TemporaryDirectory() as folder:
        options = {"limits": pp.Limits(control=shop.control), "matures": shop.matures, "auto_refresh": False}
        test = pp.Experiment.create(Path(folder) / "t.db", shop.prices, shop.cost, seed, **options)
        for today in range(shop.days):
            shares = test.allocation().to_numpy()
            visitors = rng.multinomial(shop.daily, shares / shares.sum())
            log.append((visitors, sales_by_age(shop, rng.binomial(visitors, shop.rate(today)), rng), shares))
            for age, (shown, sold, _) in enumerate(log[::-1][: len(shop.reported)]):
                if not age or (shop.reported[age] != shop.reported[age - 1]).any():
                    test.record(DAYS[today - age], shown, sold[age], as_of=DAYS[today])
            truth += visitors @ (shop.profit(today) - shop.profit(today)[control])
            test.refresh()
            report = test.report()
            significant |= report.earned.low > 0
            if report.stop and not to_the_end:
                break
            if today + 1 in (3, 7, 14, 28) and not to_the_end:
                ahead[today + 1] = report.days_left
        test.close()
    profit, best = (
        np.mean([shop.profit(day) for day in range(today + 1)], 0),
        shop.prices.searchsorted(report.best_price),
    )
    found = {"stopped": report.stop, "days": today + 1, "right": profit[best] >= 0.98 * profit.max()}
    found |= {"covered": report.earned.low <= truth <= report.earned.high, "significant": significant}
    found |= {"claimed": report.gain.gain / profit.max(), "gain": (profit[best] - profit[control]) / profit.max()}
    found |= {"ahead": ahead, "horizon": shop.days}
    if report.stop and find_spec("estimators"):
        found["width"] = (report.earned.high - report.earned.low) / peer_width(shop, log, control)
    return found


def peer_width(shop: Shop, log: list, control: int) -> float:
    """That of vw-estimators' 90% confidence sequence for what the control alone would have earned.

    It takes a visitor at a time, so it is given each day's sums directly. Its running mean then moves once a day.
    """
    from estimators.bandits.cs import IntervalImpl

    margin = shop.prices - shop.cost
    peer, low, high = IntervalImpl(min(margin.min(), 0), margin.max(), adjust=False), min(margin.min(), 0), margin.max()
    for visitors, sales, shares in log:
        weight, shown, money = 1 / shares[control], visitors[control], sales[-1, control] * margin[control]
        peer.t += int(visitors.sum())
        peer.sumw += weight * shown
        peer.sumwr += weight * money
        peer.sumwsq += weight**2 * shown
        peer.sumwsqr += weight**2 * money
        peer.sumwsqrsq += weight**2 * money * margin[control]
        total, weights = sum(peer.sumwr.partials), sum(peer.sumw.partials)
        for side, scaled in (("low", total - weights * low), ("high", weights * high - total)):
            mean = (scaled / (high - low) + 0.5) / (peer.t + 1)
            for name, value in (
                ("wrxhat{}", weight * money),
                ("wxhat{}", weight * shown),
                ("xhat{}sq", visitors.sum() * mean),
            ):
                getattr(peer, "sum" + name.format(side)).__iadd__(value * mean)
    return peer.t * float(np.diff(peer.get(0.1))[0])


def summary(rows: list[dict]) -> dict:
    """A forecast is overrun if the test was still running after it; one beyond the horizon cannot be."""
    table = pd.DataFrame(rows)
    stopped = table[table["stopped"]]
    late = [
        [day + bound < row.days + (not row.stopped) * 0.5 for bound in bounds]
        for row in table.itertuples()
        for day, bounds in row.ahead.items()
    ]
    return {
        "tests": len(table),
        "stopped": f"{table['stopped'].mean():.0%}",
        "right": f"{stopped['right'].mean():.1%} ± {stopped['right'].astype(float).sem():.1%}",
        "median days": stopped["days"].median(),
        "`earned` covers": f"{stopped['covered'].mean():.0%}",
        "width over vw's: median, most": "{:.2f}, {:.2f}".format(
            *stopped.get("width", pd.Series([np.nan])).quantile([0.5, 1])
        ),
        "claimed gain over true": f"{stopped['claimed'].sum() / stopped['gain'].sum():.2f}",
        "`days_left` overrun: median, 90th": "{:.0%}, {:.0%}".format(*np.mean(late or [[np.nan] * 2], 0)),
    }


def driven(options, shops: list[Shop], **how) -> list[dict]:
    return joblib.Parallel(options.workers)(joblib.delayed(drive)(shop, seed, **how) for seed, shop in enumerate(shops))


def four(profit: np.ndarray, daily: int = 5000) -> Shop:
    return Shop(FOUR, profit / FOUR, daily, 29)


def near_ties(options):
    """Through `simulate`, which is quick enough for many runs."""
    runs, rows = options.runs or 2000, {}
    cases = {"near-ties": np.random.default_rng(SEED).normal(1.15, 0.045, (runs, 4)), "flat": FLAT[None]}
    for name, profit in cases.items():
        market, limits = pp.envs.PostedPrice(FOUR, scenarios=profit / FOUR), pp.Limits(control=29)
        study = pp.simulate(
            market, "auto", 305_000, 5000, runs, SEED, limits=limits, stop=True, workers=options.workers
        )
        rows[name] = study.decisions().iloc[0, :4]
    show(pd.DataFrame(rows).T.round(3).astype(str))


def flat(options):
    show(pd.DataFrame({"flat": summary(driven(options, [four(FLAT)] * (options.runs or 200)))}))


def shops(options):
    found = driven(options, [generated(index) for index in range(options.runs or 240)])
    rows = {kind: summary(found[index :: len(KINDS)]) for index, kind in enumerate(KINDS)}
    show(pd.DataFrame(rows | {"all": summary(found)}))


def ample(options):
    show(
        pd.DataFrame(
            {"10,000 sales a day": summary(driven(options, [generated(i, 1e4) for i in range(options.runs or 60)]))}
        )
    )


def equal(options):
    cases = [four(np.full(4, 1.15), daily) for daily in (600, 5000)] * ((options.runs or 200) // 2)
    significant = pd.Series([each["significant"] for each in driven(options, cases, to_the_end=True)], dtype=float)
    print(f"`earned` was ever above 0 in {significant.mean():.1%} ± {significant.sem():.1%} of {len(cases)} tests")


def refits(options):
    """Each test has 20 days. The first call is timed too, as nothing may be left to catch up on."""
    rows = {}
    for auction in (False, True):
        prices = markets.RESERVES if auction else markets.SHELF
        for size in (2000, 10_000, 10**6):
            rng = np.random.default_rng(0)
            with tempfile.TemporaryDirectory() as folder:
                how = {"reserves": prices, "auction": "second-price"} if auction else {"prices": prices}
                limits = pp.Limits(control=prices[3])
                test = pp.Experiment.create(Path(folder) / "t.db", seed=0, limits=limits, auto_refresh=False, **how)
                for day, ids in enumerate(np.arange(size).reshape(20, -1)):
                    offered = np.array([each.price for each in test.ask_many(ids, DAYS[day])])
                    if auction:
                        second, top = np.sort(rng.random((len(ids), 2))).T
                        test.tell_many(ids, revenue=np.maximum(offered, second) * (top >= offered), at=DAYS[day])
                    else:
                        buyers = rng.random(len(ids)) < markets.shop_demand(49)[prices.searchsorted(offered)]
                        test.tell_many(ids[buyers], True, at=DAYS[day])
                times = {"first refit": seconds(test.refresh, 1), "refit": seconds(test.refresh, 7)}
                times["report"] = seconds(lambda test=test: repr(test.report()), 7)
                test.close()
            rows[f"{size:,} {'auctions' if auction else 'visitors'}"] = {f"{k}, ms": 1000 * v for k, v in times.items()}
    # The smallest tests only load the code.
    show(pd.DataFrame(rows).T.drop(["2,000 visitors", "2,000 auctions"]))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(__doc__, {each.__name__: each for each in (near_ties, flat, shops, ample, equal, refits)})

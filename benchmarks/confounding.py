"""Blocks in auction logs, people in surveys, and refusals for confounding, on synthetic data with known answers."""

import numpy as np
import pandas as pd
from common import main, show
from scipy import integrate, stats

import priceprobe as pp

FLOORS, PRICES = np.array([0.5, 1, 2, 3, 4]), np.arange(10, 58, 4)
LOG = {"reserve": "floor", "revenue": "paid", "auction": "second-price"}


def revenue(scale):
    """``(blocks, floors)`` for two lognormal bidders: the floor when the top bid meets it, and the second's excess."""
    bids = np.geomspace(FLOORS, 500, 400)
    above = stats.lognorm.sf(bids, 0.5, scale=scale[:, None, None])
    return FLOORS * (1 - (1 - above[:, 0]) ** 2) + integrate.trapezoid(above**2, bids[None], axis=1)


def auction_log(rng, scale, size, single=False):
    """Blocks with higher bids get higher floors; or with ``single``, one floor each at random."""
    tilt = np.exp(0.6 * stats.zscore(np.log(scale))[:, None] * np.arange(-2, 3))
    mix = np.eye(5)[rng.permutation(len(scale)) % 5] if single else tilt / tilt.sum(1, keepdims=True)
    block = np.repeat(np.arange(len(scale)), size)
    floor = FLOORS[(mix.cumsum(1)[block, :-1] < rng.random((len(block), 1))).sum(1)]
    second, top = np.sort(rng.lognormal(0, 0.5, (len(block), 2)) * scale[block, None]).T
    return pd.DataFrame({"block": block, "floor": floor, "paid": np.maximum(floor, second) * (top >= floor)})


def auctions(options):
    """The largest bias over the floors, as a share of the best revenue, and the 90% bands' coverage."""
    cases = {
        "2 slots of 5,000 auctions, bids 5 times apart": (lambda rng: np.array([1, 5.0]), 5000),
        "2 slots of 200": (lambda rng: np.array([1, 5.0]), 200),
        "14 days of 3,000, sd of log bids 0.1": (lambda rng: rng.lognormal(0.7, 0.1, 14), 3000),
        "300 days of 200, sd 0.4": (lambda rng: rng.lognormal(0.7, 0.4, 300), 200),
        "300 days of 20, sd 0.4": (lambda rng: rng.lognormal(0.7, 0.4, 300), 20),
        "300 days of 5, sd 0.4": (lambda rng: rng.lognormal(0.7, 0.4, 300), 5),
        "60 days of 200, sd 0.2, one floor a day": (lambda rng: rng.lognormal(0.7, 0.2, 60), 200, True),
    }
    rows = {}
    for name, (scales, *design) in cases.items():
        found = {"pooled": [], "rows": [], "totals": []}
        for seed in range(options.runs or 40):
            rng = np.random.default_rng(seed)
            scale = scales(rng)
            log, truth = auction_log(rng, scale, *design), revenue(scale).mean(0)
            totals = log.groupby(["block", "floor"])["paid"].agg(n="size", sold=np.count_nonzero, paid="sum")
            fits = (
                pp.fit(log, ignore="block", **LOG),
                pp.fit(log, block="block", **LOG),
                pp.fit(totals, visitors="n", sales="sold", block="block", **LOG),
            )
            for kept, curve in zip(found.values(), (fit.curve for fit in fits), strict=True):
                kept.append(
                    [(curve["revenue"] - truth) / truth.max(), (curve["low"] <= truth) & (truth <= curve["high"])]
                )
        means = {how: np.mean(kept, 0) for how, kept in found.items()}
        rows[name] = {how: f"{abs(bias).max():.1%}, {covered.mean():.0%}" for how, (bias, covered) in means.items()}
    show(pd.DataFrame(rows).T)


def survey(rng, people, design):
    """The rows and the true demand. Noisy people have an error of their own at each price."""
    centre, spread, noise = rng.uniform(26, 38), rng.uniform(10, 18), 8 * ("noisy" in design)
    rows = pd.DataFrame({"who": np.repeat(range(people), len(PRICES)), "price": np.tile(PRICES, people)})
    rows["bought"] = rng.normal(centre, spread, people)[rows["who"]] + rng.normal(0, noise, len(rows)) >= rows["price"]
    if "random" in design:
        rows = rows.sample(frac=1, random_state=rng).groupby("who").head(4)
    if "ladder" in design:
        rows = rows[rows.groupby("who")["bought"].shift(fill_value=True)]
    return rows, stats.norm.sf(PRICES, centre, np.hypot(spread, noise))


def people(options):
    """Coverage of the 90% bands with ``person=``, and in brackets with the rows taken as independent."""
    rows = {}
    for design in ("all 12 prices", "all 12, noisy", "4 at random", "4 at random, noisy", "ladder to the first no"):
        rows[design] = {}
        for count in (30, 100, 1000):
            covered = []
            for seed in range(options.runs or 200):
                table, truth = survey(np.random.default_rng(seed), count, design)
                curves = pp.fit(table, person="who").curve, pp.fit(table, ignore="who").curve
                truth = truth[np.isin(PRICES, table["price"])]
                covered.append([((each["low"] <= truth) & (truth <= each["high"])).mean() for each in curves])
            rows[design][f"{count:,} people"] = "{:.0%} ({:.0%})".format(*np.mean(covered, 0))
    show(pd.DataFrame(rows).T)


def refusals(options):
    """Randomised tests with six left-out columns that all predict sales."""
    rows = {}
    for size in (300, 3000, 30_000):
        refused = warned = 0
        runs = options.runs or 200
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            table = pd.DataFrame({f"label {count}": rng.integers(count, size=size) for count in (2, 8, 150)})
            level = sum(rng.normal(0, 0.5, 150)[column] for _, column in table.items())
            table["income"], table["age"] = rng.lognormal(size=size), rng.integers(18, 80, size)
            table["date"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(day := rng.integers(30, size=size), "D")
            level += np.log(table["income"]) / 2 + table["age"] / 50 + rng.normal(0, 0.3, 30)[day]
            table["price"] = rng.choice(PRICES[:: rng.integers(1, 7)], size)
            table["bought"] = rng.logistic(size=size) < level - 1 - table["price"] / 20
            try:
                warned += any("left out" in each or "allowed for" in each for each in pp.fit(table).warnings)
            except (pp.ConfoundingError, pp.RepeatedAnswers):
                refused += 1
        rows[f"{size:,} visitors"] = {"tests": runs, "refused": refused, "warned": warned}
    show(pd.DataFrame(rows).T)


if __name__ == "__main__":
    main(__doc__, {"auctions": auctions, "people": people, "refusals": refusals})

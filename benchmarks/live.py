"""The live experiment: profit through its own API, and speed."""

import tempfile
from pathlib import Path

import joblib
import markets
import numpy as np
import pandas as pd
import torch
from common import main, show
from speed import seconds

import priceprobe as pp

DAYS = pd.date_range("2026-03-01", periods=60)


def drive(name: str, daily: bool, seed: int) -> float:
    """One test of 60 days, refreshed each night. Returns its % of the best price's profit."""
    market, rng = markets.shops()[name].market, np.random.default_rng(seed)
    lags, earned, possible = len(market.delay), 0.0, 0.0
    visitors, sales, late = np.zeros((60, 9)), np.zeros((60, 60 + lags, 9)), [[] for _ in range(60 + lags)]
    with tempfile.TemporaryDirectory() as folder:
        test = pp.Experiment.create(
            Path(folder) / "test.db", market.prices, 8, seed, horizon=60_000, auto_refresh=False
        )
        for today, date in enumerate(DAYS):
            demand, ids = market.demand[today % len(market.demand)], [f"{today}-{each}" for each in range(1000)]
            if daily:
                arm = rng.choice(9, 1000, p=test.allocation())
            else:
                arm = market.prices.searchsorted([offer.price for offer in test.ask_many(ids, date)])
            buyers = np.flatnonzero(rng.random(1000) < demand[arm])
            visitors[today] = np.bincount(arm, minlength=9)
            for buyer, lag in zip(buyers, rng.choice(lags, len(buyers), p=market.delay), strict=True):
                sales[today, today + lag :, arm[buyer]] += 1
                late[today + lag].append(ids[buyer])
            if daily:
                for day in range(max(0, today - lags + 1), today + 1):
                    test.record(DAYS[day], visitors[day], sales[day, today], as_of=date)
            else:
                test.tell_many(late[today], True, at=date)
            test.refresh()
            earned += visitors[today] @ (demand * market.margin)
            possible += 1000 * (demand * market.margin).max()
        test.close()
    return 100 * earned / possible


def shops(options):
    keys = [(name, daily) for name in ("shop", "late", "promo") for daily in (False, True)]
    runs = options.runs or 12
    jobs = (joblib.delayed(drive)(*key, seed) for key in keys for seed in range(runs))
    found = pd.DataFrame(np.reshape(joblib.Parallel(options.workers)(jobs), (6, runs)), pd.MultiIndex.from_tuples(keys))
    text = found.mean(axis=1).map("{:.1f}".format) + found.sem(axis=1).map(" ± {:.1f}".format)
    show(text.unstack(sort=False).rename(columns={False: "sales-only reports", True: "daily counts"}))


def speed(options):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        study = optuna.create_study(storage=f"sqlite:///{folder}/optuna.db", sampler=optuna.samplers.RandomSampler(0))
        space = {"price": optuna.distributions.CategoricalDistribution(markets.SHELF.tolist())}
        rows = {
            "Optuna, random sampler": seconds(lambda: [study.tell(study.ask(space), 1) for _ in range(100)], 3) * 10
        }
        test = pp.Experiment.create(Path(folder) / "test.db", markets.SHELF, auto_refresh=False)
        names, held = (f"{hash(str(each)):x}" for each in range(10**9)), 0

        def serve():
            for _ in range(1000):
                name = next(names)
                test.ask(name)
                test.tell(name, True)

        for size in (10_000, 10**6):
            while held < size:
                held += len(test.ask_many([next(names) for _ in range(10_000)]))
            rows[f"priceprobe at {size:,} visitors"] = seconds(serve, 3)
        test.close()
    show(pd.Series(rows).to_frame("ms per ask and tell"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(__doc__, {each.__name__: each for each in (shops, speed)})

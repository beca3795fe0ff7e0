"""Simulating and planning."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from own_models import Plain, logistic
from river import bandit
from scipy import stats

import priceprobe as pp
from features import inputs
from features.inputs import BIDDERS, BIDS, COST, PRICES, RESERVES, SEED, demand
from features.rows import Row, Work, Yardstick
from priceprobe import envs, models, policies

#: Customers in a run, and between its updates.
HORIZON, BATCH = 3000, 50
#: Auctions in a run, with an update after each.
ROUNDS = 500
#: In a catalog, days and each group's visitors a day.
DAYS, DAILY = 10, 40
#: Days in a plan, and posterior draws in each day's check of a Bayesian A/B test.
PLANNED, DRAWS = 45, 1000


def river(horizon: int, batch: int) -> Yardstick:
    """One run, or one group of a catalog. Its customers are drawn beforehand."""

    def prepare(_: int) -> Work:
        sold = np.random.default_rng(SEED).random((horizon // batch, 1, batch)) < demand(PRICES)[:, None]
        rewards, arms = (sold * (PRICES / PRICES.max())[:, None]).tolist(), list(range(len(PRICES)))

        def run() -> None:
            policy = bandit.UCB(delta=1, seed=SEED)
            for by_arm in rewards:
                arm = policy.pull(arms)
                for reward in by_arm[arm]:
                    policy.update(arm, reward)

        return run

    return Yardstick("river's UCB, as many customers", prepare, linear=True)


def shop(**options) -> envs.PostedPrice:
    return envs.PostedPrice(PRICES, **{"demand": demand(PRICES), "cost": COST} | options)


def second_price() -> envs.SecondPriceAuction:
    return envs.SecondPriceAuction(RESERVES, envs.Bidders(BIDS, BIDDERS))


def first_price() -> envs.FirstPriceAuction:
    return envs.FirstPriceAuction(RESERVES, envs.Bidders(BIDS, BIDDERS))


def simulated(name: str, market: Callable, policy="auto", horizon=HORIZON, batch=BATCH, large=20, **options) -> Row:
    def prepare(runs: int) -> Work:
        study = partial(pp.simulate, market(), policy, horizon, batch, runs, SEED, workers=1, progress=False, **options)
        return lambda: study().summary()

    return Row(f"simulate: {name}", prepare, river(horizon, batch), 1, large, "runs")


def in_catalog(name: str, **options) -> Row:
    def prepare(groups: int) -> Work:
        market = envs.Catalog(inputs.catalog(groups), "sku", "aisle", **options)
        daily = DAILY * groups
        return lambda: pp.simulate(market, "auto", DAYS * daily, daily, 1, SEED, workers=1, progress=False).summary()

    return Row(f"simulate: {name}", prepare, river(DAYS * DAILY, DAILY), 5, 100, "groups")


def rehearse_ab_test(_: int) -> Work:
    rng = np.random.default_rng(SEED)

    def run() -> None:
        sales = rng.binomial(100, demand(PRICES), (PLANNED, len(PRICES))).cumsum(0)
        for day, sold in enumerate(sales, 1):
            (PRICES * rng.beta(1 + sold, 1 + 100 * day - sold, (DRAWS, len(PRICES)))).argmax(1)

    return run


def planned(runs: int) -> Work:
    return lambda: pp.plan(PRICES, 0.06, 700, COST, days=PLANNED, runs=runs).to_dict()


def swept(runs: int) -> Work:
    options = {"horizon": HORIZON // 2, "batch_size": BATCH, "runs": runs, "workers": 1, "progress": False}
    return partial(pp.sweep, shop(), settings={"policy": ["ts", "auto"]}, **options)


@cache
def finished(runs: int) -> pp.Study:
    return pp.simulate(shop(), "ts", HORIZON, BATCH, runs, workers=1, progress=False)


def study_file(runs: int) -> Work:
    study = finished(runs)
    return lambda: (study.save("study.npz"), pp.Study.load("study.npz"))


def numpy_file(runs: int) -> Work:
    totals = finished(runs).raw("ts")
    return lambda: (np.savez_compressed("totals.npz", **totals), dict(np.load("totals.npz")))


def simulate_command(table: inputs.Table, columns: str, prices: np.ndarray, horizon: int, batch: int) -> Callable:
    options = f"{columns} --prices {inputs.listed(prices)} --policies auto --horizon {horizon} --batch-size {batch}"
    return lambda runs: f"simulate {inputs.file(table, 5000)} {options} --runs {runs}"


POSTED = simulated("posted price, auto", shop)
AUCTION = simulated("second-price, auto", second_price, horizon=ROUNDS, batch=1)
PLAN = Row("plan", planned, Yardstick("NumPy rehearses a Bayesian A/B test", rehearse_ab_test, True), 2, 5, "runs")
VALUES = [stats.lognorm(0.7, scale=price - COST) for price in PRICES]
ROWS = [
    POSTED,
    POSTED.as_command(simulate_command(inputs.valuations, "--wtp wtp", PRICES, HORIZON, BATCH)),
    *(simulated(f"posted price, {name}", shop, name) for name in ("ts", "gp-ts", "gp-ts-m")),
    simulated("0.3% conversion, gp-ts-m", partial(shop, demand=demand(PRICES) / 20), "gp-ts-m"),
    simulated("values", partial(shop, value=VALUES)),
    simulated("stock", partial(shop, stock=100)),
    simulated("late sales and returns", partial(shop, delay=[0.5, 0.3, 0.2], returns=0.1)),
    simulated("limits and stopping", shop, limits=pp.Limits(control=21), stop=True),
    simulated("own Pyro model", shop, policies.Policy(partial(models.PyroModel, program=logistic)), large=5),
    simulated("own ExactGP", shop, policies.Policy(Plain), large=5),
    AUCTION,
    AUCTION.as_command(simulate_command(inputs.bids, "--top top --second second", RESERVES, ROUNDS, 1)),
    *(simulated(f"second-price, {name}", second_price, name, ROUNDS, 1) for name in ("bmab-spar", "kl-ucb")),
    simulated("first-price, auto", first_price),
    in_catalog("catalog"),
    in_catalog("catalog, one price a day", one_price=True),
    Row("sweep", swept, river(HORIZON, BATCH), 1, 20, "runs"),
    Row("save and load a study", study_file, Yardstick("NumPy's compressed file", numpy_file), 1, 100, "runs"),
    PLAN,
    PLAN.as_command(
        lambda runs: (
            f"plan --prices {inputs.listed(PRICES)} --conversion 0.06 --visitors 700 --cost {COST} "
            f"--days {PLANNED} --runs {runs}"
        )
    ),
]

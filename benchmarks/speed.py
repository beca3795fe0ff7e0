"""Wall time against the usual alternatives, side by side on one thread. Run it on an idle machine."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import markets
import numpy as np
import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from common import main, show
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy import stats

import priceprobe as pp


def seconds(work, repeats: int = 1) -> float:
    """The quickest of some repeats."""
    found = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        found.append(time.perf_counter() - start)
    return min(found)


def botorch_loop(market, horizon: int = 2500, batch: int = 10, seed: int = 0) -> np.ndarray:
    """Refit a SingleTaskGP every batch and price by one draw. Returns the plays."""
    torch.manual_seed(seed)
    x, demand = torch.tensor(market.prices / market.prices.max())[:, None], torch.tensor(market.demand[0])
    visitors, sales, arm = 0 * x, 0 * x, torch.randint(len(x), ())
    for _ in range(horizon // batch):
        visitors[arm] += batch
        sales[arm] += (torch.rand(batch) < demand[arm]).sum()
        seen = visitors[:, 0] > 0
        with warnings.catch_warnings(action="ignore"):
            model = SingleTaskGP(x[seen], (sales / visitors)[seen], (0.25 / visitors)[seen])
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            arm = (torch.tensor(market.margin) * model.posterior(x).sample()[0, :, 0]).argmax()
    return visitors[:, 0].numpy()


def study(market, policy: str, horizon: int, batch: int, runs: int, workers: int = 1):
    return lambda: pp.simulate(market, policy, horizon, batch, runs, workers=workers, progress=False)


def posted(options):
    market = markets.posted()["b22-10"].market
    botorch_loop(market, 20), study(market, "gp-ts-m", 20, 10, 1)()
    loop = np.mean([seconds(lambda seed=seed: botorch_loop(market, seed=seed)) for seed in range(2)])
    rows = {"plain BoTorch loop": loop}
    for name, runs in itertools.product(["gp-ts-m", "auto"], [250, 1]):
        rows[f"{name}, {runs} run(s)"] = seconds(study(market, name, 2500, 10, runs), 2) / runs
    table = pd.Series(rows).to_frame("seconds per run")
    show(table.assign(**{"times faster": loop / table["seconds per run"]}))


def generated(options):
    cases = [pp.envs.random_market(markets.REPORTING_SEED, index) for index in range(60)]
    study(cases[0].market, "gp-ts-m", 20, 10, 1)()
    took = pd.Series([seconds(study(c.market, "gp-ts-m", c.horizon, c.batch_size, options.runs or 50)) for c in cases])
    slowest = cases[took.idxmax()]
    show(pd.Series({"median": took.median(), "slowest": took.max()}).to_frame("seconds"))
    print(f"The slowest has {len(slowest.market.prices)} prices and {slowest.horizon:,} customers.")


def auction(options):
    from river import bandit

    # Both sides get their bids ready drawn.
    arms, rounds = list(range(30)), 20_000
    pairs = np.sort(np.random.default_rng(0).random((rounds, 2)))[:, ::-1]
    market, (top, second) = pp.envs.SecondPriceAuction(markets.RESERVES, pairs), pairs.T.tolist()

    def river():
        policy = bandit.UCB(delta=1, seed=0)
        for low, high in zip(second, top, strict=True):
            arm = policy.pull(arms)
            policy.update(arm, max(arm / 29, low) * (high >= arm / 29))

    def microseconds(name: str, rounds: int, runs: int) -> float:
        return 1e6 * seconds(study(market, name, rounds, 1, runs), 3) / rounds

    rows = {"river UCB": 1e6 * seconds(river, 3) / rounds}
    for name in ("auto", "kl-ucb", "bmab-spar-alt2", "ucb1", "bmab-spar"):
        rows[f"{name}, per decision of 200 runs"] = microseconds(name, 4000, 200) / 200
    for name, runs in itertools.product(["bmab-spar", "auto"], [20, 1]):
        rows[f"{name}, per round of {runs} run(s)"] = microseconds(name, rounds, runs)
    table = pd.Series(rows).to_frame("µs")
    show(table.assign(**{"times faster": table.iloc[0, 0] / table.iloc[:, 0]}))


def start_up(options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test.csv").write_text("price,visitors,sales\n10,100,30\n20,100,20\n30,100,5\n")
        fit = ["-m", "priceprobe", "fit", "test.csv", "--visitors", "visitors", "--sales", "sales"]

        def command(words: list[str], repeats: int = 3) -> float:
            settings = {"cwd": folder, "env": os.environ | {"NUMBA_CACHE_DIR": folder}, "capture_output": True}
            return seconds(lambda: subprocess.run([sys.executable, *words], check=True, **settings), repeats)

        rows = {
            "priceprobe --help": command(["-m", "priceprobe", "--help"]),
            "import torch": command(["-c", "import torch"]),
            "priceprobe fit, first after installing": command(fit, 1),
            "priceprobe fit": command(fit),
        }
    show(pd.Series(rows).to_frame("seconds"))


def peak_memory(horizon: int, runs: int = 200) -> tuple[float, float]:
    """Seconds, and peak resident GB, of BMAB-SPAR in a new process."""
    code = f"""
import resource, time, numpy, priceprobe as pp, scipy.stats
market = pp.envs.SecondPriceAuction(numpy.linspace(0, 1, 30), pp.envs.Bidders(scipy.stats.uniform(), 2))
pp.simulate(market, "bmab-spar", 10, runs=1)
start = time.perf_counter()
pp.simulate(market, "bmab-spar", {horizon}, runs={runs})
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""
    took, peak = subprocess.check_output([sys.executable, "-c", code]).split()
    return float(took), float(peak)


def customers(options):
    show(pd.DataFrame({f"200 runs of {n:,}": peak_memory(n) for n in (45_000, 450_000)}, ["seconds", "peak GB"]).T)


def prices(options):
    rows = {
        name: {
            f"{count} prices, s": seconds(
                study(pp.envs.PostedPrice(markets.grid(count), stats.beta(2, 2)), name, 2500, 10, 100)
            )
            for count in (10, 100)
        }
        for name in ("ts", "gp-ts-m", "auto")
    }
    show(pd.DataFrame(rows).T)


def workers(options):
    market = markets.posted()["b22-10"].market
    rows = {f"{count} worker(s)": seconds(study(market, "gp-ts-m", 2500, 10, 8000, count)) for count in (1, 2)}
    show(pd.Series(rows).to_frame("seconds for 8,000 runs of gp-ts-m"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(__doc__, {each.__name__: each for each in (posted, generated, auction, start_up, customers, prices, workers)})

"""Wall time against the usual alternatives, side by side on one thread. Run it on an idle machine."""

import subprocess
import sys
import time
import warnings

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
    rows = {"plain BoTorch loop": (loop, 1)}
    for name, runs, target in [("gp-ts-m", 250, 300), ("auto", 250, 200), ("gp-ts-m", 1, 10)]:
        rows[f"{name}, {runs} run(s)"] = seconds(study(market, name, 2500, 10, runs), 2) / runs, target
    table = pd.DataFrame(rows, ["seconds per run", "target"]).T
    show(table.assign(**{"times faster": loop / table["seconds per run"]}))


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

    rows = {"river UCB": (1e6 * seconds(river, 3) / rounds, 1)}
    for name, target in [("ucb1", 50), ("bmab-spar", 20)]:
        rows[name] = 1e6 * seconds(study(market, name, rounds, 1, 200), 3) / (200 * rounds), target
    table = pd.DataFrame(rows, ["µs per decision and update", "target"]).T
    show(table.assign(**{"times faster": table.iloc[0, 0] / table.iloc[:, 0]}))


def start_up(options):
    commands = {"priceprobe --help": ["-m", "priceprobe", "--help"], "import torch": ["-c", "import torch"]}
    rows = {
        name: seconds(lambda words=words: subprocess.run([sys.executable, *words], check=True, capture_output=True), 3)
        for name, words in commands.items()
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
    main(__doc__, {each.__name__: each for each in (posted, auction, start_up, customers, prices, workers)})

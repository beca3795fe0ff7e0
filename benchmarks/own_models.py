"""Users' own models: how near their inference comes to an exact answer, and how fast their studies run."""

import time

import gpytorch
import joblib
import markets
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from common import main, show
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size
from scipy import special, stats
from speed import botorch_loop, seconds

import priceprobe as pp
from priceprobe import models, policies

X = markets.grid(10)
#: Synthetic demand of each program's own form.
DEMAND = {
    "logistic": special.expit(0.3 - 5 * (X - 0.5)),
    "classes": 0.5 * special.expit((0.3 - X) / 0.06) + 0.3 * special.expit((0.75 - X) / 0.09),
    "threshold": special.expit(1 - 2 * X - (X > 0.55)),
}


def observed(demand, visitors, sales):
    pyro.sample("sales", dist.Binomial(visitors, demand).to_event(1), obs=sales)
    return demand


def logistic(x, visitors, sales):
    level, slope = pyro.sample("level", dist.Normal(0.0, 2.0)), pyro.sample("slope", dist.LogNormal(1.0, 1.0))
    return observed((level - slope * (x - 0.5)).sigmoid(), visitors, sales)


def classes(x, visitors, sales):
    share = pyro.sample("share", dist.Dirichlet(torch.ones(3)))
    with pyro.plate("classes", 2):
        worth, width = pyro.sample("worth", dist.Uniform(0.0, 1.0)), pyro.sample("width", dist.LogNormal(-2.5, 0.5))
    return observed(share[:2] @ ((worth[:, None] - x) / width[:, None]).sigmoid(), visitors, sales)


def threshold(x, visitors, sales):
    level, drop = pyro.sample("level", dist.Normal(0.0, 2.0)), pyro.sample("drop", dist.LogNormal(0.0, 1.0))
    place = pyro.sample("place", dist.Categorical(torch.ones(len(x))))
    return observed((level - 2 * x - drop * (torch.arange(len(x)) >= place)).sigmoid(), visitors, sales)


def by_nuts(program, visitors, sales):
    """Mean, sd and effective draws of demand from Pyro's own NUTS."""
    torch.set_default_dtype(torch.float64)
    pyro.set_rng_seed(0)
    data = [torch.tensor(each, dtype=torch.float64) for each in (X, visitors, sales)]
    kernel = NUTS(program, full_mass=True, jit_compile=True, ignore_jit_warnings=True, target_accept_prob=0.9)
    chain = MCMC(kernel, 6000, 1000, disable_progbar=True)
    chain.run(*data)
    sites = chain.get_samples()
    draws = torch.stack([pyro.condition(program, {k: v[i] for k, v in sites.items()})(*data) for i in range(6000)])
    return draws.mean(0).numpy(), draws.std(0).numpy(), f"NUTS, ESS {effective_sample_size(draws[None]).min():,.0f}"


def by_enumeration(_, visitors, sales):
    """Every place of `threshold`, on a grid of its other two unknowns that holds all the posterior's mass."""
    steps = np.linspace(-1, 1, 301) * min(1, 30 / np.sqrt(visitors.sum()))
    level, log_drop, place = (each.reshape(-1, 1) for each in np.meshgrid(1 + 4 * steps, 5 * steps, range(len(X))))
    rates = special.expit(level - 2 * X - np.exp(log_drop) * (np.arange(len(X)) >= place))
    log_prior = (stats.norm.logpdf(level, 0, 2) + stats.norm.logpdf(log_drop))[:, 0]
    weights = special.softmax(log_prior + stats.binom.logpmf(sales, visitors, rates).sum(1))
    return weights @ rates, np.sqrt(weights @ rates**2 - (weights @ rates) ** 2), "enumeration"


def _accuracy(program, reference, total):
    visitors = np.full(len(X), total // len(X))
    table = pd.DataFrame({"price": X, "n": visitors})
    table["bought"] = np.random.default_rng(7).binomial(visitors, DEMAND[program.__name__])
    start = time.perf_counter()
    draws = pp.fit(table, visitors="n", model=lambda prices: models.PyroModel(prices, program)).draws
    took = time.perf_counter() - start
    mean, sd, name = reference(program, visitors, table["bought"].to_numpy())
    errors = np.abs(draws.mean(0) - mean) / sd, 100 * np.abs(draws.std(0) / sd - 1)
    return name, *(each.max() for each in errors), took


def accuracy(options):
    cases = [
        (program, reference, total)
        for program, reference in [(logistic, by_nuts), (classes, by_nuts), (threshold, by_enumeration)]
        for total in (100, 10**6)
    ]
    rows = joblib.Parallel(options.workers)(joblib.delayed(_accuracy)(*each) for each in cases)
    columns = ["against", "worst error of a mean, in sds", "worst error of an sd, %", "seconds to fit"]
    show(pd.DataFrame(rows, [f"{each[0].__name__}, {each[2]:,} visitors" for each in cases], columns))


class Plain(gpytorch.models.ExactGP):
    def __init__(self, train_x, train_y, likelihood):
        super().__init__(train_x, train_y, likelihood)
        self.mean_module = gpytorch.means.ConstantMean()
        self.covar_module = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean_module(x), self.covar_module(x))


def speed(options):
    market = markets.posted()["b22-10"].market
    entrants = {
        "logistic": policies.Policy(models.PyroModel(X, logistic)),
        "classes": policies.Policy(models.PyroModel(X, classes)),
        "ExactGP": policies.Policy(Plain),
    }
    botorch_loop(market, 20), pp.simulate(market, entrants, 20, 10, 1)
    loop, rows = np.mean([seconds(lambda seed=seed: botorch_loop(market, seed=seed)) for seed in range(2)]), {}
    for name, policy in entrants.items():
        for runs in (100, 1):
            start = time.perf_counter()
            study = pp.simulate(market, policy, 2500, 10, runs, workers=1, progress=False)
            took = (time.perf_counter() - start) / runs
            rows[f"{name}, {runs} run(s)"] = took, loop / took, study.summary()["pct_best_arm"].iloc[0]
    show(pd.DataFrame(rows, ["seconds per run", "times faster than the loop", "score"]).T)
    print(f"The loop takes {loop:.1f} s.")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(__doc__, {each.__name__: each for each in (accuracy, speed)})

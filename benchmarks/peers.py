"""Profit and time against other libraries, on the same markets. Each peer learns from margin × sale per visitor."""

import time

import markets
import numpy as np
import pandas as pd
import torch
from common import main, show
from speed import botorch_loop

import priceprobe as pp


def play(case, seed: int, choose, learn) -> np.ndarray:
    """Plays per price, with one price per batch as in the papers."""
    rng, plays = np.random.default_rng(seed), np.zeros(len(case.market.prices))
    for _ in range(case.horizon // case.batch_size):
        arm = int(choose())
        learn(arm, rng.random(case.batch_size) < case.market.demand[0, arm])
        plays[arm] += case.batch_size
    return plays


def rewards(case) -> np.ndarray:
    return case.market.margin / case.market.margin.max()


def mabwiser(case, seed: int) -> np.ndarray:
    """Thompson sampling, with the binarizer that its docs ask for where rewards are not 0 or 1."""
    from mabwiser.mab import MAB, LearningPolicy

    rng, reward = np.random.default_rng([seed, 1]), rewards(case)
    policy = LearningPolicy.ThompsonSampling(binarizer=lambda arm, value: value > rng.random())
    bandit = MAB(list(range(len(reward))), policy, seed=seed)
    bandit.fit([], [])
    return play(case, seed, bandit.predict, lambda arm, sold: bandit.partial_fit([arm] * len(sold), sold * reward[arm]))


def bayesianbandits(case, seed: int) -> np.ndarray:
    """Thompson sampling on a Beta per price, with the margin as each arm's reward function."""
    from bayesianbandits import Agent, Arm, DirichletClassifier, ThompsonSampling

    arms = [
        Arm(arm, lambda draws, margin=margin: margin * draws[..., 1], DirichletClassifier({0: 1.0, 1: 1.0}))
        for arm, margin in enumerate(rewards(case))
    ]
    agent = Agent(arms, ThompsonSampling(), random_seed=seed)
    return play(case, seed, lambda: agent.pull()[0], lambda arm, sold: agent.update(sold.astype(int)))


def river(case, seed: int) -> np.ndarray:
    """Thompson sampling on a Gaussian per price, its distribution for rewards that are not 0 or 1."""
    from river import bandit, proba

    reward = rewards(case)
    policy, arms = bandit.ThompsonSampling(proba.Gaussian(), burn_in=20, seed=seed), list(range(len(reward)))
    return play(
        case, seed, lambda: policy.pull(arms), lambda arm, sold: [policy.update(arm, y) for y in sold * reward[arm]]
    )


def botorch(case, seed: int) -> np.ndarray:
    return botorch_loop(case.market, case.horizon, case.batch_size, seed)


def singly(case, seed: int) -> np.ndarray:
    """``auto`` one run at a time, as the peers must go."""
    return pp.simulate(case.market, "auto", case.horizon, case.batch_size, 1, seed).plays("auto")[0]


#: Each entrant is a function that plays one run, or a policy's name for one study, with its number of runs.
ENTRANTS = {
    "BoTorch loop": (botorch, 3),
    "MABWiser": (mabwiser, 10),
    "bayesianbandits": (bayesianbandits, 10),
    "river": (river, 10),
    "ts": ("ts", 50),
    "gp-ts-m": ("gp-ts-m", 50),
    "auto": ("auto", 50),
    "auto, one run at a time": (singly, 5),
}


def peers(options):
    cells = {}
    # A short run each, so that no import is timed.
    brief = markets.Case(markets.posted()["b22-10"].market, 20, 10)
    for entrant in (botorch, mabwiser, bayesianbandits, river, singly):
        entrant(brief, 0)
    for name in ("b22-10", "b29-100", "step-20", "low3-9"):
        case = markets.posted()[name]
        profit = case.market.demand[0] * case.market.margin
        for label, (entrant, runs) in ENTRANTS.items():
            start = time.perf_counter()
            if isinstance(entrant, str):
                plays = pp.simulate(case.market, entrant, case.horizon, case.batch_size, runs, workers=1).plays(entrant)
            else:
                plays = np.array([entrant(case, seed) for seed in range(runs)])
            score, took = pd.Series(100 * plays @ profit / profit.max() / case.horizon), time.perf_counter() - start
            cell = f"{score.mean():.1f} ± {score.sem():.1f}, {1000 * took / runs:,.0f} ms"
            cells.setdefault(name, {})[f"{label} ({runs} runs)"] = cell
    show(pd.DataFrame(cells))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(__doc__, {"peers": peers})

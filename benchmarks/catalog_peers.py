"""Vowpal Wabbit and bayesianbandits on the catalogs, each with features that all groups share and a daily update."""

import joblib
import numpy as np
import pandas as pd
from catalogs import DAYS, SEED, SHARED, profit, read
from common import main, show
from scipy import sparse


class Market:
    """Arrays are ``(groups, prices)``."""

    def __init__(self, name: str) -> None:
        table, (by, features, _) = read(name), SHARED[name]
        self.groups = table.drop_duplicates(by)
        self.labels = self.groups[[*by, *features]].astype(str).assign(group=range(len(self.groups)))
        self.labels = self.labels.drop(columns=by if len(by) == 1 else [])
        columns = table["demand"], profit(table), table["price"] - table["cost"], table["price"] / table["list_price"]
        self.demand, self.profit, self.margin, self.relative = (
            each.to_numpy().reshape(len(self.groups), -1) for each in columns
        )


class Wabbit:
    """As in its tutorial on personalisation: action-dependent features, crossed with those of the context."""

    def __init__(self, market: Market, arguments: str, seed: int) -> None:
        import vowpalwabbit

        self.market, self.rng = market, np.random.default_rng(seed)
        self.model = vowpalwabbit.Workspace(f"--cb_explore_adf -q UA --quiet --random_seed {seed} {arguments}")
        self.contexts = [
            f"shared |User {' '.join(f'{k}={v}' for k, v in row.items())}" for row in market.labels.to_dict("records")
        ]
        self.actions = [
            [f"|Action step={step} x:{x:.4f} xx:{x * x:.4f}" for step, x in enumerate(row)]
            for row in np.log(market.relative)
        ]

    def shares(self) -> np.ndarray:
        self.last = np.array(
            [self.model.predict([context, *own]) for context, own in zip(self.contexts, self.actions, strict=True)]
        )
        return self.last

    def learn(self, visitors: np.ndarray, sales: np.ndarray) -> None:
        """A visitor at a time, in random order. The cost is minus the profit, in units of the group's top margin."""
        reward = self.market.margin / self.market.margin.max(1, keepdims=True)
        events = np.repeat(np.arange(2 * visitors.size), np.stack([visitors - sales, sales]).ravel())
        for sold, group, step in zip(
            *np.unravel_index(self.rng.permutation(events), (2, *visitors.shape)), strict=True
        ):
            lines = [self.contexts[group], *self.actions[group]]
            lines[1 + step] = f"0:{-sold * reward[group, step]:.4f}:{self.last[group, step]:.6f} {lines[1 + step]}"
            self.model.learn(lines)


class Bandits:
    """As in its hybrid bandits: one logistic learner for all arms, on a sparse design, with Thompson sampling."""

    def __init__(self, market: Market, prior: float | str, seed: int) -> None:
        import bayesianbandits as bb

        x, labels = np.log(market.relative).ravel(), pd.get_dummies(market.labels.astype(str)).assign(all=True)
        indicators = sparse.csr_array(labels.to_numpy(float))[np.arange(len(labels)).repeat(market.relative.shape[1])]
        # A column's scale is that of its prior, so the catalog's curve is free and a group's own is drawn in.
        scale = np.where(labels.columns == "all", 6, np.where(labels.columns.str.startswith("group_"), 0.6, 1.5))
        self.design = sparse.hstack(
            [indicators * scale * each[:, None] for each in (0.6 + 0 * x, x, x**2)], format="csc"
        )
        kind, alpha = (bb.EmpiricalBayesGLM, 4.0) if prior == "learned" else (bb.BayesianGLM, prior)
        self.market, self.model = (
            market,
            kind(
                alpha=alpha,
                link="logit",
                sparse=True,
                random_state=seed,
                approximator=bb.LaplaceApproximator(n_iter=30),
            ),
        )

    def shares(self) -> np.ndarray:
        draws = self.model.sample(self.design, 50).reshape(50, *self.market.margin.shape) * self.market.margin
        return np.eye(draws.shape[-1])[draws.argmax(-1)].mean(0)

    def learn(self, visitors: np.ndarray, sales: np.ndarray) -> None:
        counts = np.stack([visitors - sales, sales]).reshape(2, -1)
        sold, row = counts.nonzero()
        self.model.partial_fit(
            sparse.csc_array(self.design[row]), sold.astype(float), sample_weight=counts[sold, row].astype(float)
        )


SETTINGS = {
    Wabbit: [
        "--epsilon 0.2",
        "--epsilon 0.05",
        "--epsilon 0.1 -l 0.01",
        "--squarecb",
        "--squarecb -l 0.01",
        "--squarecb -l 0.001",
    ],
    Bandits: [1.0, 4.0, 16.0, "learned"],
}


def score(peer: type, setting, name: str, seed: int) -> float:
    market, rng, earned = Market(name), np.random.default_rng([SEED, seed]), 0.0
    player, traffic = peer(market, setting, seed), market.groups["traffic"].to_numpy()
    for _ in range(DAYS):
        shares = player.shares()
        visitors = rng.multinomial(traffic, shares / shares.sum(1, keepdims=True))
        player.learn(visitors, rng.binomial(visitors, market.demand))
        earned += (visitors * market.profit).sum()
    return 100 * earned / (DAYS * traffic @ market.profit.max(1))


def compare(options, peer: type, small: int, large: int) -> None:
    """Each setting on ``segments``, and the best of them on every market, with other seeds."""

    def runs(setting, name: str, seeds: range) -> pd.Series:
        return pd.Series(
            joblib.Parallel(options.workers)(joblib.delayed(score)(peer, setting, name, seed) for seed in seeds)
        )

    tried = {setting: runs(setting, "segments", range(100, 100 + small // 2)).mean() for setting in SETTINGS[peer]}
    best = max(tried, key=tried.get)
    show(pd.Series(tried).to_frame("segments"))
    found = {
        name: runs(best, name, range(options.runs or (small if len(Market(name).groups) < 100 else large)))
        for name in SHARED
    }
    show(
        pd.DataFrame(
            {best: {name: f"{each.mean():.1f} ± {each.sem():.1f} ({len(each)} runs)" for name, each in found.items()}}
        )
    )


if __name__ == "__main__":
    main(
        __doc__,
        {
            "vw": lambda options: compare(options, Wabbit, 8, 2),
            "bayesianbandits": lambda options: compare(options, Bandits, 40, 4),
        },
    )

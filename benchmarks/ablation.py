"""What each tuned number of the default policy earns: it is switched off, or moved far, one at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from functools import cache, partial
from unittest import mock

import calibration
import joblib
import markets
import numpy as np
import pandas as pd
from common import main, show
from scipy import stats

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.analysis import lag
from priceprobe.models import bid_prior, censored
from priceprobe.models.prior import DemandSettings
from priceprobe.models.time import drift, levels
from priceprobe.models.time.timing import Timing
from priceprobe.policies import acquisitions, refits

OFF, NEVER = 1e-6, 1e9
AUCTIONS = ("auctions", "generated auctions", "rare bids", "regimes")
#: For each class of settings and each number in it: another value, and the markets on which it should matter.
CHANGES = {
    DemandSettings: {
        "level": (2.0, "bands"),
        "level_sd": (1.0, "bands"),
        "slope": (0.3, "bands"),
        "small_sd": (2.0, "bands"),
        "large_sd": (0.2, "bands"),
        "lengthscale": (0.1, "bands"),
        "flat_slope": (3.0, "flat"),
        "flat_weight": (1e-300, "flat"),
        "rising_weight": (1e-300, "bands"),
        "steps_weight": (1e-300, "bands"),
    },
    models.Steps: {"length": (0.1, "bands"), "slope": (0.3, "bands"), "steepening": (1.0, "bands")},
    policies.LookAhead: {"payback": (0.5, "posted"), "urgency": (0.05, "posted")},
    policies.Reach: {"least": (NEVER, "dear"), "visitors": (1e9, "far")},
    acquisitions.Outlook: {
        "times": (NEVER, "auctions"),
        "batches": (1, "changing"),
        "least_noise": (1.0, "auctions"),
        "early_share": (0.0, "auctions"),
        "early_auctions": (NEVER, "generated auctions"),
    },
    refits.Schedule: {"growth": (0.4, "posted"), "most": (NEVER, "regimes")},
    Timing: {
        "calm_sd": (OFF, "busy"),
        "event_odds": (1e-300, "changing"),
        "promotion_sd": (OFF, "promoted"),
        "lift_sd": (1.0, "changing"),
        "change_sd": (0.2, "changing"),
        "sure": (1.1, "changing"),
        "remembered": (OFF, "seasons"),
    },
    lag.LagSettings: {
        "recount": (0.0, "late"),
        "doubt": (OFF, "late"),
        "level_sd": (OFF, "late"),
        "price_sd": (OFF, "returns"),
    },
    bid_prior.BidSettings: {
        "line_sd": (3.0, "auctions"),
        "rare_weight": (1e-300, "auctions"),
        "low_reserve": (1.0, "auctions"),
        "neighbour": (OFF, "generated auctions"),
        "hazard_weight": (OFF, "generated auctions"),
        "alarm": (NEVER, "regimes"),
        "large_bid": (NEVER, "rare bids"),
    },
}


def suites() -> dict[str, list[markets.Case]]:
    posted, shops, dear = markets.posted(), markets.shops(), 10.0 ** np.arange(6)
    generated = [envs.random_auction(markets.TUNING_SEED, index).market for index in (0, 6, 14)]
    bidders = [envs.SecondPriceAuction(markets.RESERVES, each) for each in markets.bids().values()][:3]
    regimes = [[[9, 1], [8, 1]], [[3, 1], [2, 0]]]
    wobbly = markets.shop_demand(49) * np.random.default_rng(0).lognormal(0, 0.03, (40, len(markets.SHELF)))
    heavy = envs.Bidders(stats.lognorm(1.8), 2)
    returned = {"demand": [0.05, 0.04, 0.034], "returns": [0.08, 0.15, 0.4], "returned_after": 20}
    return {
        "posted": [posted[name] for name in ("b29-10", "b22-10", "b92-10", "bimodal-20")],
        "flat": [posted["low1-9"]],
        "dear": [markets.Case(envs.PostedPrice(dear, demand=[0.5, 0.2, 0.001, 0, 0, 0]), 20_000, 100)],
        "far": [markets.Case(envs.PostedPrice([1, 30], demand=[0.2, 0.02]), 40_000, 100)],
        "changing": [shops["drop"], shops["rise"]],
        "seasons": [next(iter(markets.seasons().values()))],
        "promoted": [shops["promo"]],
        "late": [shops["late"]],
        "returns": [markets.Case(envs.PostedPrice([40, 50, 60], cost=20, **returned), 360_000, 6000)],
        "busy": [markets.Case(envs.PostedPrice(markets.SHELF, demand=wobbly, cost=8, period=10**5), 4 * 10**6, 10**5)],
        "auctions": [markets.Case(each, 10_000, 25) for each in bidders],
        "generated auctions": [markets.Case(each, 10_000, 25) for each in generated],
        "rare bids": [markets.Case(envs.SecondPriceAuction(4 * markets.RESERVES, heavy), 20_000, 25)],
        "regimes": [markets.Case(envs.SecondPriceAuction([0, 2, 8], regimes, period=40_000), 80_000, 100)],
    }


@contextmanager
def policy_with(kind: type | None, change: dict, suite: str) -> Iterator[tuple[policies.Auto, object]]:
    """The default policy and its model, but for a change to one class of settings."""

    def changed(settings):
        return replace(settings, **change) if type(settings) is kind else settings

    demand = partial(models.LogitGP, prior=[changed(each) for each in changed(DemandSettings()).prior()])
    bids = partial(models.CensoredBids, prior=changed(censored.BIDS).prior())
    # The default model resists dear prices on its own, so the reach is tried on one that does not.
    model = "beta" if suite == "dear" else bids if suite in AUCTIONS else demand
    shared = [(acquisitions, "OUTLOOK"), (censored, "BIDS"), (bid_prior, "BIDS"), (lag, "LAG")]
    shared += [(refits, name) for name in ("REFITS", "AUCTION_REFITS", "CHANGE_CHECKS")]
    with ExitStack() as stack:
        for module, name in shared + [(each, "TIMING") for each in (drift, levels)]:
            stack.enter_context(mock.patch.object(module, name, changed(getattr(module, name))))
        yield policies.Auto(model, changed(policies.LookAhead(reach=changed(policies.Reach())))), model


@cache
def interval_scores(model, count: int) -> np.ndarray:
    """For each generated market, the log of its bands' width plus 20 times their misses, a proper score at 90%."""
    found = (calibration.fitted(markets.TUNING_SEED, index, model) for index in range(count))
    misses = ((each.high - each.low + 20 * (each.truth - each.truth.clip(each.low, each.high)).abs()) for each in found)
    return np.log([each.sum() for each in misses])


def loss(kind: type | None, change: dict, suite: str, runs: int) -> tuple[float, float]:
    """Geometric mean regret in %, or for ``bands`` their interval score in % of the default's, and its error."""
    with policy_with(kind, change, suite) as (policy, model):
        if suite == "bands":
            ratio = pd.Series(interval_scores(model, 3 * runs) - interval_scores(None, 3 * runs))
            return 100 * np.exp(ratio.mean()), 100 * np.exp(ratio.mean()) * ratio.sem()
        cases, runs = suites()[suite], runs // 4 if suite in AUCTIONS else runs
        options = {"runs": runs, "workers": 1, "progress": False}
        rows = pd.concat(pp.simulate(c.market, policy, c.horizon, c.batch_size, **options).summary() for c in cases)
    regret = 100 - rows["pct_best_arm"]
    typical = np.exp(np.log(regret).mean())
    return typical, typical * np.linalg.norm(rows["pct_best_arm_se"] / regret) / len(cases)


def ablation(options):
    for kind in (DemandSettings, policies.Reach, acquisitions.Outlook, Timing, lag.LagSettings, bid_prior.BidSettings):
        assert set(CHANGES[kind]) == {field.name for field in fields(kind)}, f"{kind} has a number with no ablation"
    trials = {
        f"`{kind.__name__}.{name}`": (kind, {name: value}, suite)
        for kind, changes in CHANGES.items()
        for name, (value, suite) in changes.items()
    }
    work = {suite: (None, {}, suite) for _, _, suite in trials.values()} | trials
    jobs = (joblib.delayed(loss)(*each, options.runs or 48) for each in work.values())
    found = dict(zip(work, joblib.Parallel(options.workers)(jobs), strict=True))
    rows = {}
    for label, (kind, change, suite) in trials.items():
        ((name, value),) = change.items()
        usual = getattr(refits.REFITS if kind is refits.Schedule else kind(), name)
        tried = "off" if value <= OFF or value >= NEVER else f"{value:g}"
        rows[label] = f"{usual:g}", tried, suite, *("{:.2f} ± {:.2f}".format(*found[each]) for each in (suite, label))
    show(pd.DataFrame(rows, ["value", "changed to", "markets", "loss", "loss when changed"]).T)
    print(f"{len(rows)} tuned numbers")


if __name__ == "__main__":
    main(__doc__, {"ablation": ablation})

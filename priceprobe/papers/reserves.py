"""The simulations of Rhuggenaath, Akcay, Zhang and Kaymak, over 200 runs. Our SPAR updates are reconstructions."""

from typing import Any

import numpy as np
from scipy import stats

from priceprobe import envs
from priceprobe.envs.bids import EBAY_CLUSTERS
from priceprobe.papers.context import Context, Output, gather
from priceprobe.policies import NonStationarySPAR

_GENERIC = ["ts", "mossa", "ucb1", "ucb2", "ucb-v", "ocucb", "kl-ucb"]
_DRIFT = ["bmab-spar-ns", "rpzb", "exp3-bgz", "exp3-s", "exp3-p", "shiftband", "m-ucb", "auto"]
#: Table EC.3: exploration, threshold, block and window.
_SETTINGS = {
    "bmab-spar-ns": (0.015, 0.003, 500, 1000),
    "A": (0.005, 0.005, 500, 1000),
    "B": (0.005, 0.005, 1000, 2000),
    "C": (0.05, 0.001, 500, 1000),
    "D": (0.05, 0.001, 1000, 2000),
    "E": (0.05, 0.001, 500, 2000),
    "F": (0.005, 0.001, 500, 2000),
    "G": (0.05, 0.005, 500, 2000),
    "H": (0.05, 0.005, 1000, 3000),
    "I": (0.005, 0.001, 750, 4000),
    "J": (0.005, 0.001, 1000, 4000),
    "K": (0.005, 0.001, 500, 4000),
    "L": (0.005, 0.001, 1500, 4000),
    "M": (0.05, 0.005, 1500, 4000),
    "N": (0.05, 0.005, 1000, 4000),
}
#: Our eBay-1 to 4: clusters in order of the relative gap between the bids.
_BY_GAP = {"eBay-1": range(6), "eBay-2": (3, 4, 5), "eBay-3": (0, 1, 2), "eBay-4": (2, 3, 4)}


def _auction(bids: Any, count: int = 30, **options: Any) -> envs.SecondPriceAuction:
    return envs.SecondPriceAuction(np.linspace(0, 1, count), bids, **options)


def _by_gap(context: Context) -> dict[str, envs.Mixture]:
    parts = envs.clusters(context.bids.values, gap=True)
    return {name: envs.Mixture([parts[index] for index in chosen]) for name, chosen in _BY_GAP.items()}


def _stationary(context: Context, heading: str, sets: dict[str, envs.Mixture], policies: list[str]) -> Output:
    marks = [context.size(each, each // 200) for each in (1000, 5000, 7500, 10_000, 20_000, 40_000)]
    studies = {
        f"{name}, K = {count}": context.simulate(_auction(bids, count), policies, marks[-1], 1, 200, horizons=marks)
        for count in (30, 60)
        for name, bids in sets.items()
    }
    return gather(studies, heading, "revenue_rate", 4, context.bids.source)


def alternatives(context: Context) -> Output:
    """ALT1 and ALT2 (Figures EC.1 to EC.4). Our eBay-1 to 4 are clustered on the gap between bids."""
    policies = ["bfph", "bmab-spar", "bmab-spar-alt1", "bmab-spar-alt2", "mossa", "ts", "auto"]
    return _stationary(context, "Other selection rules", _by_gap(context), policies)


def stationary(context: Context) -> Output:
    """All stationary policies on our eBay-1 to 4 (Tables EC.4 to EC.11)."""
    return _stationary(context, "Stationary bids", _by_gap(context), ["bfph", "rpzb", "bmab-spar", *_GENERIC, "auto"])


def clustering(context: Context) -> Output:
    """eBay-5 to eBay-8 (Figures EC.18 to EC.21)."""
    sets = {name.replace("eb", "eB"): envs.ebay_mixture(context.bids.values, name) for name in EBAY_CLUSTERS}
    return _stationary(context, "Clusters of bids", sets, ["bfph", "rpzb", "bmab-spar", *_GENERIC, "auto"])


def warm_start(context: Context) -> Output:
    """Unscored earlier rounds, on our eBay-1 with 30 reserves (Table EC.1)."""
    market, marks = _auction(_by_gap(context)["eBay-1"]), [250, context.size(500, 250), context.size(40_000, 250)]
    studies = {
        f"H = {rounds}": context.simulate(
            market, ["bmab-spar", *_GENERIC, "auto"], marks[-1], 1, 200, horizons=marks, warm_start=rounds
        )
        for rounds in (0, 250, 500, 1000)
    }
    return gather(studies, "Warm starts", "revenue_rate", 4, context.bids.source)


def _drifting(context: Context, heading: str, names: list[str], policies: Any) -> Output:
    """Four regimes, forwards (set 1) or backwards (set 2), as they are (A) or with bids a third as large (B)."""
    pairs = envs.trim_and_scale(context.bids.values)
    top, second = pairs.T
    high, gap = pairs[top >= 0.4], pairs[(top >= 0.15) & (second <= 0.6 * top)]
    marks = [context.size(each, each // 375) for each in (40_000, 100_000, 200_000, 300_000, 400_000, 450_000)]
    studies = {}
    for name in names:
        size = 1 if name[0] == "A" else 1 / 3
        regimes = [size * high, size * pairs, envs.Bidders(stats.uniform(0, size), 2), size * gap]
        market = _auction(regimes[:: 1 if name[1] == "1" else -1], period=marks[-1] // 4)
        studies[f"Set {name}"] = context.simulate(market, policies, marks[-1], 1, 200, horizons=marks)
    return gather(studies, heading, "revenue_rate", 2, f"{context.bids.source}, with a synthetic regime")


def sensitivity(context: Context) -> Output:
    """The 15 settings of BMAB-SPAR-NS on our drifting set A1 (Table EC.3, Figure EC.22)."""
    policies = {label: NonStationarySPAR(*values) for label, values in _SETTINGS.items()}
    return _drifting(context, "Settings of BMAB-SPAR-NS", ["A1"], policies | {"exp3-bgz": "exp3-bgz", "auto": "auto"})


def drifting(context: Context) -> Output:
    """All drift policies on our four drifting sets (Tables EC.12 to EC.15)."""
    return _drifting(context, "Drifting bids", ["A1", "A2", "B1", "B2"], _DRIFT)

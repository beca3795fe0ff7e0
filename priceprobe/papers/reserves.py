"""The simulations of Rhuggenaath, Akcay, Zhang and Kaymak, over 200 runs. Our SPAR updates are reconstructions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe import envs
from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError
from priceprobe.envs.recipes import EBAY_CLUSTERS
from priceprobe.papers.context import Context, Output
from priceprobe.papers.figures import curves, panels, share_legend
from priceprobe.plotting import line_style
from priceprobe.policies import NonStationarySPAR
from priceprobe.simulation.study import Study

_RUNS = 200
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


def _marks(context: Context) -> tuple[list[int], list[int], list[int]]:
    """The horizons of Tables EC.4 to EC.11, and the warm starts and the horizons of Table EC.1."""
    if context.quick:
        return [25, 50, 75, 100, 125, 150], [0, 25, 50, 100], [25, 50, 150]
    return [1000, 5000, 7500, 10_000, 20_000, 40_000], [0, 250, 500, 1000], [250, 500, 40_000]


def _steady(context: Context, sets: dict[str, envs.Mixture], policies: list[str]) -> dict[str, Study]:
    """A warm start only changes which rounds are scored, so one run of the longest length serves every table."""
    horizons, starts, spans = _marks(context)
    marks = [*horizons, *starts[1:], *(start + span for start in starts for span in spans)]
    return {
        f"{name}, K = {count}": context.simulate(_auction(bids, count), policies, max(marks), 1, _RUNS, horizons=marks)
        for count in (30, 60)
        for name, bids in sets.items()
    }


def _table(context: Context, studies: dict[str, Study], source: str, horizons: list[int] | None = None) -> pd.DataFrame:
    """Each market's table in the form of EC.4 to EC.15, one below another."""
    table = pd.concat({name: study.table(horizons) for name, study in studies.items()}, names=["market"])
    table.columns = [f"{metric} {horizon}" for metric, horizon in table.columns]
    return table.reset_index().assign(runs=context.runs(_RUNS), data=source)


def _stationary(context: Context, heading: str, sets: dict[str, envs.Mixture], policies: list[str]) -> Output:
    studies, source = _steady(context, sets, policies), context.bids.source
    figure = curves(studies, f"{heading} ({source})", "revenue_rate", 4)
    return _table(context, studies, source, _marks(context)[0]), figure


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
    """Unscored earlier rounds, on our eBay-1 to 4 (Table EC.1, Figures EC.5 to EC.16)."""
    _, starts, spans = _marks(context)
    studies = _steady(context, _by_gap(context), ["bmab-spar", *_GENERIC, "auto"])
    figure, axes = panels(list(studies), 4, f"Warm starts ({context.bids.source})")
    tables = {}
    for ax, (name, study) in zip(axes, studies.items(), strict=True):
        for index, policy in enumerate(study.policies):
            rates = {f"H {h}, RR {span}": rate_between(study, policy, h, h + span) for h in starts for span in spans}
            table = tables[name, policy] = pd.DataFrame(rates).agg(["mean", "std"])
            ax.plot(starts, table.iloc[0, :: len(spans)], marker="o", ms=3, label=policy, **line_style(index))
        ax.set(xlabel="Unscored rounds, H", ylabel=f"Revenue rate in the next {spans[0]}", xticks=starts)
    share_legend(figure, axes)
    table = pd.concat(tables, names=["market", "policy", "statistic"]).reset_index()
    return table.assign(runs=context.runs(_RUNS), data=context.bids.source), figure


def rate_between(study: Study, policy: str, start: int, end: int) -> Array:
    """``(runs,)`` revenue rate between two checkpoints, of which the first may be 0."""
    places = np.append(0, study.checkpoints).searchsorted([start, end])
    totals = study.raw(policy)
    revenue, bids = (np.diff(np.pad(totals[name], ((0, 0), (1, 0)))[:, places]) for name in ("revenue", "worth"))
    return (revenue / np.where(bids > 0, bids, np.inf))[:, 0]


def _drifting(context: Context, policies: Any) -> tuple[dict[str, Study], str]:
    """Four regimes, forwards (set 1) or backwards (set 2), as they are (A) or with bids a third as large (B)."""
    pairs = envs.trim_and_scale(context.bids.values)
    top, second = pairs.T
    high, gap = pairs[top >= 0.4], pairs[(top >= 0.15) & (second <= 0.6 * top)]
    if not len(gap):
        raise InputError(
            f"One regime takes the dearer auctions whose second bid is at most 60% of the top bid, and "
            f"{context.bids.source} has none; give more varied bids, or run the other studies by name."
        )
    marks = [context.size(each, each // 1250) for each in (40_000, 100_000, 200_000, 300_000, 400_000, 450_000)]
    studies = {}
    for site, size in ("A", 1), ("B", 1 / 3):
        regimes = [size * high, size * pairs, envs.Bidders(stats.uniform(0, size), 2), size * gap]
        for number, order in (1, regimes), (2, regimes[::-1]):
            market = _auction(order, period=marks[-1] // 4)
            studies[f"Set {site}{number}"] = context.simulate(market, policies, marks[-1], 1, _RUNS, horizons=marks)
    return studies, f"{context.bids.source}, with a synthetic regime"


def drifting(context: Context) -> Output:
    """All drift policies on our four drifting sets (Tables EC.12 to EC.15)."""
    studies, source = _drifting(context, _DRIFT)
    return _table(context, studies, source), curves(studies, f"Drifting bids ({source})", "revenue_rate", 2)


def sensitivity(context: Context) -> Output:
    """The 15 settings of BMAB-SPAR-NS on our four drifting sets (Table EC.3, Figures EC.22 to EC.27)."""
    settings = {label: NonStationarySPAR(*values) for label, values in _SETTINGS.items()}
    rivals = {name: name for name in ("rpzb", "exp3-bgz", "auto")}
    studies, source = _drifting(context, settings | rivals)
    figure, axes = panels(list(studies), 2, f"Settings of BMAB-SPAR-NS ({source})")
    for ax, study in zip(axes, studies.values(), strict=True):
        summary = study.summary()
        rate, error = summary["revenue_rate"], 1.96 * summary["revenue_rate_se"][list(settings)]
        ax.errorbar(["base", *list(settings)[1:]], rate[list(settings)], error, fmt="o", ms=4, label="bmab-spar-ns")
        for index, name in enumerate(rivals, 1):
            ax.axhline(rate[name], label=name, **line_style(index))
        ax.set(xlabel="Setting", ylabel=f"Revenue rate after {study.horizon:,}")
    share_legend(figure, axes)
    return _table(context, studies, source), figure

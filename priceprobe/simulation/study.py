"""The results of `simulate`."""

import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from priceprobe.analysis.summary import TOLERANCE
from priceprobe.core.checks import Array, as_count, unknown
from priceprobe.core.errors import FormatError, InputError
from priceprobe.core.groups import Groups
from priceprobe.core.mechanisms import mechanism_of
from priceprobe.data.groups import as_index
from priceprobe.simulation.job import CHUNK, Job
from priceprobe.simulation.replay import Run, replay

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT = 1
METRICS = ("pct_optimal", "pct_best_arm", "mean_revenue", "revenue_rate")


@dataclass(frozen=True)
class Rows:
    """A catalog's groups by their ``labels``, and the ``relative`` price of each row's band."""

    labels: pd.Index
    relative: Array

    @classmethod
    def of(cls, groups: Groups) -> "Rows":
        return cls(groups.labels, groups.by_row(groups.band_prices[groups.bands]))

    def state(self) -> dict[str, Any]:
        return {"by": list(self.labels.names), "labels": self.labels.tolist(), "relative": self.relative.tolist()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Rows":
        return cls(as_index(state["labels"], state["by"]), np.array(state["relative"]))


class Study:
    """Every run's running totals at each checkpoint, and its plays per price.

    The metrics are cumulative from the first scored customer:

    - ``pct_best_arm``: expected profit of the prices played, as % of the best listed price's. With stock, as % of
      the best mix of prices that it would last for.
    - ``pct_optimal``: the same against the best price on or off the list, where the market knows it.
    - ``mean_revenue``: realised revenue per customer (the auction paper's average cumulative return). Where sales
      have values, it is their sum.
    - ``revenue_rate``: revenue over the sum of top bids, or of valuations.
    """

    def __init__(
        self,
        kind: str,
        prices: Array,
        checkpoints: Any,
        results: dict[str, dict[str, Array]],
        horizons: list[int],
        jobs: Sequence[Job] = (),
        rows: Rows | None = None,
    ) -> None:
        self._rows = rows
        self.kind, self.prices, self.checkpoints = kind, prices, checkpoints
        self.horizon = int(checkpoints[-1])
        self.horizons = sorted({*horizons, self.horizon})
        self._results, self._jobs = results, {job.key: job for job in jobs}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the results alone, as a saved study does."""
        return vars(self) | {"_jobs": {}}

    @property
    def policies(self) -> list[str]:
        """Their labels."""
        return list(self._results)

    def raw(self, policy: str) -> dict[str, Array]:
        """The arrays behind the metrics, each with a row per run."""
        if policy not in self._results:
            raise unknown("policy", policy, self._results)
        return self._results[policy]

    def plays(self, policy: str) -> Any:
        """``(runs, prices)`` customers offered each price, or in a catalog each row of its table."""
        return self.raw(policy)["plays"].astype(np.int64)

    def metric(self, policy: str, name: str = "pct_best_arm") -> Array:
        """``(runs, checkpoints)`` values of one metric."""
        totals = self.raw(policy)
        if name == "mean_revenue":
            return totals["revenue"] / self.checkpoints
        if name == "revenue_rate":
            return totals["revenue"] / np.where(totals["worth"] > 0, totals["worth"], np.inf)
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
        return _as_percent(totals["expected"], totals["best" if name == "pct_best_arm" else "optimum"])

    def over_time(self) -> pd.DataFrame:
        """A row per policy and checkpoint: each metric's mean over runs, and its standard error in ``*_se``."""
        frames = []
        for policy in self.policies:
            columns: dict[str, Any] = {"policy": policy, "customers": self.checkpoints}
            for name in METRICS:
                runs = pd.DataFrame(self.metric(policy, name))
                columns |= {name: runs.mean(skipna=False), f"{name}_se": runs.sem(skipna=False)}
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def summary(self, at: int | None = None) -> pd.DataFrame:
        """The metrics by policy, at the horizon or after ``at`` customers."""
        rows = self.over_time()
        rows = rows[rows["customers"] == self.checkpoints[self._place(self.horizon if at is None else at)]]
        return rows.drop(columns="customers").set_index("policy")

    def by_group(self) -> pd.DataFrame:
        """For a catalog, by policy and group: ``pct_best_arm`` over all runs, and the ``regret`` per run in money."""
        if self._rows is None:
            raise InputError("This study is of one product; use summary(), or simulate an envs.Catalog.")
        frames = {}
        for policy, totals in self._results.items():
            earned, possible = totals["group_expected"].mean(0), totals["group_best"].mean(0)
            columns = {"pct_best_arm": _as_percent(earned, possible), "regret": possible - earned}
            frames[policy] = pd.DataFrame(columns, self._rows.labels)
        return pd.concat(frames, names=["policy"])

    def table(self, horizons: Iterable[int] | None = None) -> pd.DataFrame:
        """Average cumulative return (ACR) and revenue rate (RR), laid out like the auction paper's tables."""
        horizons = self.horizons if horizons is None else list(horizons)
        places = [self._place(each) for each in horizons]
        columns = pd.MultiIndex.from_product([["ACR", "RR"], horizons], names=["metric", "horizon"])
        blocks = {
            policy: pd.DataFrame(
                np.hstack([self.metric(policy, name)[:, places] for name in ("mean_revenue", "revenue_rate")]),
                columns=columns,
            ).agg(["mean", "std"])
            for policy in self.policies
        }
        return pd.concat(blocks, names=["policy", "statistic"])

    def decisions(self) -> pd.DataFrame:
        """By policy, for a study with ``stop=True`` or ``limits=``.

        ``stopped`` and ``overspent`` are shares of runs. Among the runs that stopped, ``visitors`` is the median number
        needed, ``visitors_90`` its 90th percentile, and ``right`` the share within the rule's tolerance of the best
        final profit.
        """
        rows = {}
        for policy, totals in self._results.items():
            if "choice" in totals:
                needed, profit = pd.Series(totals["stopped"]), totals["profit"]
                top, chosen = profit.max(1), profit[np.arange(len(profit)), totals["choice"].astype(int)]
                tolerance = totals.get("tolerance", TOLERANCE)
                rows[policy] = {
                    "stopped": needed.notna().mean(),
                    "visitors": needed.dropna().median(),
                    "visitors_90": needed.quantile(0.9),
                    "right": pd.Series(chosen >= top - tolerance * np.abs(top))[needed.notna()].mean(),
                    "overspent": np.isfinite(totals["overspent"]).mean(),
                }
        if not rows:
            raise InputError("No run of this study could stop; pass stop=True or limits= to simulate.")
        return pd.DataFrame(rows).T.rename_axis("policy")

    def replay(self, policy: str | None = None, run: int = 0) -> Run:
        """One run again, step by step. It takes as long as the policy took for its chunk of up to 250 runs."""
        if self._rows is not None:
            raise InputError("A catalog's run cannot be replayed; see by_group() and plays().")
        policy = self.policies[0] if policy is None else policy
        plays = self.raw(policy)["plays"]
        if as_count(run, "run", low=0) >= len(plays):
            raise InputError(f"run={run} is not among this study's {len(plays)}, which are numbered from 0.")
        chunk, row = divmod(int(run), CHUNK)
        job = self._jobs.get((policy, chunk))
        if job is None:
            raise InputError("A saved study holds no policy or market to replay; run simulate again with its seed.")
        if job.policy is None:
            raise InputError(f"{policy!r} is a yardstick and takes no steps; replay one of the policies.")
        return replay(job, job.policy, row, plays[int(run)])

    def plot(self, metric: str = "pct_optimal", ax: "Axes | None" = None) -> "Axes":
        """A metric over time, with 95% bands and the ceiling that the price list allows."""
        from priceprobe.simulation.plots import plot_over_time

        means = dict(iter(self.over_time().groupby("policy", sort=False)))
        totals = self.raw(self.policies[0])
        ceiling = _as_percent(totals["best"], totals["optimum" if metric == "pct_optimal" else "best"]).mean(0)
        return plot_over_time(means, metric, ceiling, mechanism_of(self.kind), ax)

    def plot_plays(self, ax: "Axes | None" = None) -> "Axes":
        """The share of customers that each policy offered each price."""
        from priceprobe.simulation.plots import plot_plays

        shares = {policy: self.plays(policy).mean(0) / self.horizon for policy in self.policies}
        if self._rows is None:
            return plot_plays(self.prices, shares, mechanism_of(self.kind), ax)
        prices, band = np.unique(self._rows.relative, return_inverse=True)
        ax = plot_plays(
            prices,
            {name: np.bincount(band, each).astype(float) for name, each in shares.items()},
            mechanism_of(self.kind),
            ax,
        )
        ax.set_xlabel("Price over the list price")
        return ax

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy ``.npz`` archive, with no pickle in it."""
        names = {policy: list(totals) for policy, totals in self._results.items()}
        header = {"priceprobe_study": FORMAT, "kind": self.kind, "horizons": self.horizons, "policies": names}
        header |= {} if self._rows is None else {"catalog": self._rows.state()}
        arrays: dict[str, Any] = {
            f"{index}/{name}": values
            for index, totals in enumerate(self._results.values())
            for name, values in totals.items()
        }
        with open(path, "wb") as file:
            np.savez_compressed(
                file, header=json.dumps(header, default=str), prices=self.prices, checkpoints=self.checkpoints, **arrays
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Study":
        """Read what `save` wrote."""
        try:
            with np.load(path, allow_pickle=False) as stored:
                arrays = dict(stored)
            header = json.loads(str(arrays["header"]))
            version = header["priceprobe_study"]
        except (OSError, KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise FormatError(f"{path} is not a study saved by Study.save ({type(error).__name__}).") from None
        if version > FORMAT:
            raise FormatError(f"{path} has format {version} and this release reads {FORMAT}; upgrade priceprobe.")
        results = {
            policy: {name: arrays[f"{index}/{name}"] for name in names}
            for index, (policy, names) in enumerate(header["policies"].items())
        }
        rows = Rows.from_state(header["catalog"]) if "catalog" in header else None
        return cls(header["kind"], arrays["prices"], arrays["checkpoints"], results, header["horizons"], rows=rows)

    def _place(self, customers: int) -> int:
        found = np.flatnonzero(self.checkpoints == customers)
        if not found.size:
            raise InputError(f"The study was not scored at {customers}; pass horizons=[{customers}] to simulate.")
        return int(found[0])

    def __repr__(self) -> str:
        runs = len(self.plays(self.policies[0]))
        return f"Study of {runs:,} runs of {self.horizon:,} customers\n{self.summary().round(3).to_string()}"

    def _repr_html_(self) -> str:
        return self.summary().round(3).to_html()


def _as_percent(earned: Array, possible: Array) -> Array:
    """Where no profit was possible, a policy that lost nothing scores 100 and one that did has no percentage."""
    spare = np.where(np.isclose(earned, possible, rtol=1e-9, atol=0), 100.0, np.nan)
    return np.divide(100 * earned, possible, out=spare, where=possible > 0)

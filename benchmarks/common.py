"""What the benchmark scripts share."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import priceprobe as pp


def arguments(description: str, tables: dict[str, Callable]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)} (default: all)")
    parser.add_argument("--runs", type=int, help="runs per study, instead of each table's own number")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--keep", type=Path, help="save each study here, and reuse any saved under the same name")
    return parser.parse_args()


def main(description: str, tables: dict[str, Callable]) -> None:
    options = arguments(description, tables)
    for name in options.tables or tables:
        start = time.perf_counter()
        print(f"\n## {name}\n", flush=True)
        tables[name](options)
        print(f"\n({time.perf_counter() - start:.0f} s)", flush=True)


def _study(name: str, case, label: str, policy, runs: int, keep: Path | None, extra: dict) -> pp.Study:
    path = keep / f"{name} {label} {runs}.npz" if keep else None
    if path and path.exists():
        return pp.Study.load(path)
    study = pp.simulate(
        case.market, {label: policy}, case.horizon, case.batch_size, runs, workers=1, progress=False, **extra
    )
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        study.save(path)
    return study


def studies(options, cases: dict, policies, runs: int, **extra) -> dict[tuple[str, str], pp.Study]:
    """A study per (market, policy). They share a seed, and so their customers."""
    policies = policies if isinstance(policies, dict) else {name: name for name in policies}
    keys = [(name, label) for name in cases for label in policies]
    work = joblib.delayed(_study)
    runs = options.runs or runs
    jobs = (work(name, cases[name], label, policies[label], runs, options.keep, extra) for name, label in keys)
    return dict(zip(keys, joblib.Parallel(options.workers)(jobs), strict=True))


def scores(found: dict, metric: str = "pct_best_arm", at: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Means and standard errors, market by policy."""
    rows = pd.DataFrame({key: study.summary(at).iloc[0] for key, study in found.items()}).T
    markets, policies = (rows.index.get_level_values(level).unique() for level in (0, 1))
    return tuple(rows[column].unstack().loc[markets, policies] for column in (metric, f"{metric}_se"))


def with_errors(mean: pd.DataFrame, error: pd.DataFrame, digits: int = 1) -> pd.DataFrame:
    return mean.map(f"{{:.{digits}f}}".format) + error.map(f" ± {{:.{digits}f}}".format)


def show(table: pd.DataFrame) -> None:
    """Print as a Markdown table."""
    rows = [["", *table.columns], ["---"] * (table.shape[1] + 1), *table.itertuples()]
    for row in rows:
        cells = (f"{each:.3g}" if isinstance(each, float | np.floating) else str(each) for each in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()

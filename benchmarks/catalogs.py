"""Catalogs: how much pooling earns, whether its intervals hold, how it predicts real data, and how it scales."""

import numpy as np
import pandas as pd
from scipy import special

FAMILIES = "elastic", "valuations", "cliffs"


def generated(seed: int, family: str, groups: int = 120) -> pd.DataFrame:
    """A synthetic catalog with two crossed features and lists of different lengths, in which some groups stray."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    category, region = rng.integers(6, size=groups), rng.integers(3, size=groups)
    stray = rng.random(groups) < rng.uniform(0, 0.15)

    def effect(sd: float) -> np.ndarray:
        own = rng.normal(0, sd * rng.uniform(0.2, 0.7), groups) + stray * rng.normal(0, 2 * sd, groups)
        return rng.normal(0, sd, 6)[category] + rng.normal(0, sd / 3, 3)[region] + own

    level, first, second = rng.uniform(-4, -2) + effect(0.5), effect(0.3), effect(0.2)
    usual, cost = np.exp(rng.uniform(1.5, 6, groups)).round(), rng.uniform(0.1, 0.6, groups)
    traffic, tables = np.exp(rng.normal(3.3, 1.2, groups)).round() + 1, []
    for group in range(groups):
        x = 1.13 ** np.arange(-rng.integers(2, 5), rng.integers(3, 6))
        if family == "elastic":
            log_odds = -2 * np.exp(first[group]) * np.log(x)
        elif family == "valuations":
            log_odds = 0.7 + special.log_ndtr((first[group] - np.log(x)) / (0.4 * np.exp(second[group])))
        else:
            log_odds = -np.exp(second[group]) * (x - 1) - 1.2 * special.expit((np.log(x) - 0.1 - first[group] / 2) / 0.03)
        about = {"sku": f"P{group}", "category": category[group], "region": region[group], "traffic": traffic[group]}
        about |= {"list_price": usual[group], "cost": round(usual[group] * cost[group], 2)}
        tables.append(about | {"price": (usual[group] * x).round(2), "demand": special.expit(level[group] + log_odds)})
    return pd.DataFrame(tables).explode(["price", "demand"], ignore_index=True).infer_objects()

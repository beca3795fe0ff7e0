"""Synthetic catalogs whose truth is known."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
from scipy import special

STEPS = np.array([0.7, 0.85, 1.0, 1.2, 1.5])


def catalog(groups=40, seed=0, slopes=(-1.0, -4.5), own=0.2, traffic=30):
    """Log odds that are linear in log price, with a slope for each category."""
    rng = np.random.default_rng(seed)
    category, usual = np.arange(groups) % len(slopes), rng.choice([10.0, 40.0, 200.0], groups)
    level, slope = rng.normal(-2.5, 0.3, groups), np.take(slopes, category) + rng.normal(0, own, groups)
    about = {"sku": [f"S{each}" for each in range(groups)], "category": [f"C{each}" for each in category]}
    about |= {"list_price": usual, "cost": 0.3 * usual, "traffic": traffic}
    table = pd.DataFrame(about).loc[np.arange(groups).repeat(len(STEPS))].reset_index(drop=True)
    demand = special.expit(level[:, None] + slope[:, None] * np.log(STEPS))
    return table.assign(price=(usual[:, None] * STEPS).ravel().round(2), demand=demand.ravel())


def profit(table):
    return table["demand"] * (table["price"] - table["cost"])


def at(table, prices):
    """Each group's true profit per visitor at its price."""
    return profit(table)[table["price"] == table["sku"].map(prices)].to_numpy()


def score(table, prices):
    return at(table, prices).sum() / profit(table).groupby(table["sku"]).max().sum()


def split(table, visitors, seed=0):
    """An even split with this many visitors at each price."""
    counts = table.assign(n=visitors)
    counts["bought"] = np.random.default_rng(seed).binomial(counts["n"], counts["demand"])
    return counts.drop(columns=["demand", "traffic"])


def day(number):
    return date(2026, 3, 1) + timedelta(number)


def serve(test, table, rng, lift=1.0):
    """A day's visitors and sales under the test's allocation, indexed like it."""
    shares = test.allocation()
    truth = table.set_index(["sku", "price"]).loc[shares.index]
    by_group = shares.groupby(level="sku", sort=False)
    visitors = by_group.transform(lambda own: rng.multinomial(truth["traffic"][own.index[0]], own / own.sum()))
    return visitors.astype(int), pd.Series(rng.binomial(visitors.astype(int), lift * truth["demand"]), shares.index)

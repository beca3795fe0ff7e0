"""From raw bids to a market's: the top two of a log, and the auction paper's trimming and clustering."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans, vq

from priceprobe.core.checks import Array, as_array, unknown
from priceprobe.core.errors import InputError
from priceprobe.envs.bids import Mixture, Pairs

#: The clusters, in order of mean top bid, that each data set of Table EC.2 draws from.
EBAY_CLUSTERS = {"ebay-5": range(6), "ebay-6": (0, 1), "ebay-7": (4, 5), "ebay-8": (2, 3)}


def trim_and_scale(pairs: Any) -> Array:
    """Drop the pairs whose top bid is above the 95th percentile, and divide by the largest bid left."""
    pairs = Pairs(pairs).pairs
    kept = pairs[pairs[:, 0] <= np.percentile(pairs[:, 0], 95)]
    return kept / (kept.max() or 1)


def clusters(pairs: Any, gap: bool = False, seed: int = 0) -> list[Array]:
    """Six k-means clusters of the trimmed and scaled pairs, by mean top bid.

    With ``gap`` they are clustered on top bid and relative gap (top − second) / top, and ordered by mean gap.
    """
    pairs = trim_and_scale(pairs)
    top, second = pairs.T
    features = np.column_stack([top, (top - second) / np.maximum(top, 1e-300)]) if gap else pairs
    centers = kmeans(features, min(6, len(features)), rng=seed)[0]
    if len(centers) < 6:
        raise InputError(f"These {len(pairs)} bid pairs form only {len(centers)} clusters; 6 need more varied bids.")
    labels = vq(features, centers)[0]
    return [pairs[labels == label] for label in centers[:, 1 if gap else 0].argsort()]


def ebay_mixture(pairs: Any, name: str, seed: int = 0) -> Mixture:
    """The paper's recipe for ``"ebay-5"`` to ``"ebay-8"``, on any table of bid pairs. Bids come out in [0, 1]."""
    if name.lower() not in EBAY_CLUSTERS:
        raise unknown("data set", name, EBAY_CLUSTERS)
    parts = clusters(pairs, seed=seed)
    return Mixture([parts[index] for index in EBAY_CLUSTERS[name.lower()]])


def top_two(log: pd.DataFrame, auction: str = "auction", bidder: str | None = "bidder", bid: str = "bid") -> Array:
    """``(auctions, 2)`` top and second bid from a row per bid, in order of first appearance.

    Only each bidder's highest bid counts; with ``bidder=None`` every row is another bidder. An auction with one
    bidder has second bid 0.
    """
    for column in filter(None, (auction, bidder, bid)):
        if column not in log:
            raise unknown("column", column, log.columns)
        missing = log[column].isna().to_numpy()
        if missing.any():
            raise InputError(f"Row {log.index[missing.argmax()]} has no {column!r}; fill it in or drop the row.")
    amounts = as_array(log[bid], bid)
    if (amounts < 0).any():
        raise InputError(f"Row {log.index[amounts.argmin()]} has the negative bid {amounts.min():g}; correct it.")
    who = np.arange(len(log)) if bidder is None else log[bidder].to_numpy()
    best = pd.Series(amounts).groupby([pd.factorize(log[auction])[0], who]).max().droplevel(1)
    best = best.sort_values(ascending=False)
    rank = best.groupby(level=0).cumcount().to_numpy()
    pairs = np.zeros((best.index.nunique(), 2))
    pairs[best.index[rank < 2], rank[rank < 2]] = best[rank < 2]
    return pairs

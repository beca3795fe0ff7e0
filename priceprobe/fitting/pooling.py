"""Pooling blocks whose mixes of prices are alike."""

import numpy as np
import scipy

from priceprobe.core.checks import Array
from priceprobe.data.bands import BANDS
from priceprobe.fitting.association import associate
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import Counts, Rows

#: With this many sales a block's level is known to 7%, so that one of any consequence is hardly drawn in.
_AMPLE = 200
#: The share of visitors who must be in blocks with several prices. The rest would be pooled by their one price.
_COMPARING = 0.5


def counts_in_blocks(rows: Rows) -> list[Counts]:
    """Each group's counts, `pooled_by_mix` if its blocks confound its prices."""
    given = rows.counts()
    if rows.block is None or max(len(each.visitors) for each in given) <= BANDS:
        return given
    confounded = associate(rows, rows.block, None).confounded
    return [pooled_by_mix(each) if pool else each for each, pool in zip(given, confounded, strict=True)]


def pooled_by_mix(counts: Counts) -> Counts:
    """Many thin blocks, pooled into a few whose mixes of prices are alike.

    A thin block's level is drawn towards the average, which leaves part of the confounding. Blocks with the same mix
    cannot confound one another, and together they have the sales for a level that stands.
    """
    size = counts.visitors.sum(1, keepdims=True)
    comparing = size[(counts.visitors > 0).sum(1) > 1].sum()
    events = min(counts.sales.sum(), size.sum() - counts.sales.sum())
    if len(size) <= BANDS or events >= _AMPLE * len(size) or comparing < _COMPARING * size.sum():
        return counts
    member = alike_in_mix(counts.visitors, BANDS)
    pool = np.eye(member.max() + 1)[member].T
    return Counts(counts.prices, pool @ counts.visitors, pool @ counts.sales)


def alike_in_mix(visitors: Array, pools: int) -> Codes:
    """A pool for each row of ``(blocks, prices)`` visitors, of at most ``pools``."""
    hierarchy = scipy.cluster.hierarchy
    tree = hierarchy.linkage(visitors.cumsum(1) / visitors.sum(1, keepdims=True).clip(min=1), "ward")
    return crossed(hierarchy.fcluster(tree, pools, "maxclust").astype(np.intp))

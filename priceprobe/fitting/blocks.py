"""The blocks of a fit: those that were named, and a column of dates."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy

from priceprobe.analysis.text import amount
from priceprobe.data.bands import BANDS
from priceprobe.data.dates import periods
from priceprobe.fitting.association import associate
from priceprobe.fitting.counts import LEAST_BLOCK, MAX_BLOCKS, Codes, Counts, Rows, crossed
from priceprobe.fitting.covariates import Covariate

#: With this many sales a block's level is known to 7%, so that one of any consequence is hardly drawn in.
_AMPLE = 200


@dataclass(frozen=True)
class Blocks:
    """``rows`` with their blocks.

    Attributes:
        dates: The column of dates, if it is among the blocks.
        held: The blocks within which other columns are compared.
        notes: What the user should know of them.
    """

    rows: Rows
    dates: Covariate | None
    held: Codes | None
    notes: tuple[str, ...] = ()


def with_dates(rows: Rows, columns: list[Covariate], design_effect: float = 1.0) -> Blocks:
    """Add the column of dates that is likeliest to confound the price, if there is one."""
    dated = [(each, *_periods(rows, each)) for each in columns if each.days is not None]
    if not dated:
        return Blocks(rows, None, rows.block)
    tests = [associate(rows, codes, rows.block, design_effect) for *_, codes in dated]
    chosen = min(range(len(dated)), key=lambda at: (tests[at].chance.min(), -tests[at].explained[-1]))
    (dates, period, codes), test = dated[chosen], tests[chosen]
    blocked = replace(rows, block=crossed(rows.block, codes))
    apart = unlinked(blocked, f"{period} in {dates.name!r}") if not unlinked(rows, "block") else []
    # Needless blocks would thin out those that were named, and pass off a few people's tastes as a day's level.
    if (rows.block is not None or rows.person is not None) and not test.confounded.any():
        return Blocks(rows, None, rows.block, tuple(apart))
    note = (
        f"Both the mix of prices and demand changed with {dates.name!r}, so each {period} was allowed for as a block. "
        f"Pass ignore={dates.name!r} to pool them."
    )
    held = blocked.block if test.confounded.any() and not apart else rows.block
    return Blocks(blocked, dates, held, tuple(apart or [note] * test.material))


def _periods(rows: Rows, dates: Covariate) -> tuple[str, Codes]:
    """The shortest period that gives blocks few and large enough, or else the longest that tells any dates apart."""
    assert dates.days is not None
    found: tuple[str, Codes] | None = None
    for period, codes in periods(dates.days):
        if found and not codes.any():
            break
        found, block = (period, codes), crossed(rows.group, rows.block, codes)
        group = np.zeros(block.max() + 1, np.intp)
        group[block] = 0 if rows.group is None else rows.group
        if np.bincount(group).max() <= MAX_BLOCKS and rows.visitors.sum() >= LEAST_BLOCK * len(group):
            break
    assert found
    return found


def unlinked(rows: Rows, block: str) -> list[str]:
    """A warning if no chain of blocks links two prices of a group, so that any gap may be the blocks' own."""
    if rows.block is None:
        return []
    seen = rows.visitors > 0
    group = np.zeros(seen.sum(), np.intp) if rows.group is None else rows.group[seen]
    price, label = crossed(group, rows.price[seen]), crossed(group, rows.block[seen])
    prices, nodes = price.max() + 1, price.max() + label.max() + 2
    link = np.unique(price * nodes + label + prices)
    graph = sparse.coo_array((np.ones(len(link), bool), np.divmod(link, nodes)), (nodes, nodes))
    part = sparse.csgraph.connected_components(graph, directed=False)[1][:prices]
    owner, value = np.zeros(prices, np.intp), np.zeros(prices)
    owner[price], value[price] = group, rows.prices[rows.price[seen]]
    gaps = np.flatnonzero((np.diff(part) != 0) & (np.diff(owner) == 0))
    if not gaps.size:
        return []
    whose = "" if rows.group is None else f" in group {rows.groups[owner[gaps[0]]]!r}"
    low, high = map(amount, value[gaps[0] : gaps[0] + 2])
    return [
        f"No {block} had both {low} and {high}{whose}, or links them through other prices. The gap between them may "
        "come from when or where each ran, unless that was chosen at random."
    ]


def pooled_by_mix(counts: Counts) -> Counts:
    """Many thin blocks, pooled into a few whose mixes of prices are alike.

    A thin block's level is drawn towards the average, which leaves part of the confounding. Blocks with the same mix
    cannot confound one another, and together they have the sales for a level that stands.
    """
    size = counts.visitors.sum(1, keepdims=True)
    comparing = size[(counts.visitors > 0).sum(1) > 1].sum()
    events = min(counts.sales.sum(), size.sum() - counts.sales.sum())
    if len(size) <= BANDS or events >= _AMPLE * len(size) or comparing < size.sum() / 2:
        return counts
    tree = hierarchy.linkage(counts.visitors.cumsum(1) / size, "ward")
    member = crossed(hierarchy.fcluster(tree, BANDS, "maxclust").astype(np.intp))
    pool = np.eye(member.max() + 1)[member].T
    return Counts(counts.prices, pool @ counts.visitors, pool @ counts.sales)


def in_words(names: list[Hashable]) -> str:
    """As an argument would be typed."""
    return repr(names[0] if len(names) == 1 else names)

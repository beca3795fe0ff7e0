"""Whether a fit's blocks compare every price with the others."""

import numpy as np
import scipy

from priceprobe.analysis.text import amount
from priceprobe.fitting.codes import crossed
from priceprobe.fitting.counts import Rows


def unlinked(rows: Rows, block: str) -> list[str]:
    """A warning if no chain of blocks links two prices of a group, so that any gap may be the blocks' own."""
    if rows.block is None:
        return []
    seen = rows.visitors > 0
    group = rows.group_codes[seen]
    price, label = crossed(group, rows.price[seen]), crossed(group, rows.block[seen])
    prices, nodes = price.max() + 1, price.max() + label.max() + 2
    link = np.unique(price * nodes + label + prices)
    graph = scipy.sparse.coo_array((np.ones(len(link), bool), np.divmod(link, nodes)), (nodes, nodes))
    part = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][:prices]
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

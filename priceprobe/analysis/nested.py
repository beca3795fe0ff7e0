"""Blocks that share no price, such as stores with a price list each.

No comparison at one price can show that their levels differ. But if their lists interleave, the curve does: pooled, it
would zigzag from one block's prices to another's. Lists that lie side by side show nothing, as a jump between them
could as well be a cliff in demand.
"""

import numpy as np
import scipy

from priceprobe.core.checks import Array

#: The curve is a quadratic with coefficients of this sd, and each price lies off it by a quirk.
_CURVE_SD, _QUIRK_SD = 2.0, 0.1
#: Candidate sds of the levels. At 0 the blocks are pooled.
LEVEL_SDS = np.array([0.0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6])


def level_sd(seen: Array, prices: Array, estimate: Array, variance: Array) -> float:
    """The posterior root mean square of the levels; or 0 unless ``(blocks, prices)`` ``seen`` counts interleave.

    ``estimate`` is each price's pooled log odds or log value, with that ``variance``.
    """
    tried = seen.any(0)
    if (seen[:, tried] > 0).all(1).any():
        return 0.0
    links = scipy.sparse.csr_array(seen[:, tried] > 0, dtype=float)
    parts, part = scipy.sparse.csgraph.connected_components(links.T @ links, directed=False)
    if np.count_nonzero(np.diff(part[prices[tried].argsort()])) < parts:
        return 0.0
    x, weight = np.interp(prices[tried], (prices.min(), prices.max()), (-1, 1)), 1 / (variance[tried] + _QUIRK_SD**2)
    y, evidence = estimate[tried] - np.average(estimate[tried], weights=weight), []
    for sd in LEVEL_SDS:
        design = np.hstack([_CURVE_SD * np.vander(x, 3), sd * np.eye(parts)[part]])
        inner, score = design.T @ (weight[:, None] * design) + np.eye(design.shape[1]), design.T @ (weight * y)
        evidence.append((score @ np.linalg.solve(inner, score) - np.linalg.slogdet(inner)[1]) / 2)
    return float(np.sqrt(np.average(LEVEL_SDS**2, weights=np.exp(np.array(evidence) - max(evidence)))))

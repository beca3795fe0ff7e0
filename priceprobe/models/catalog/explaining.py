"""What a hierarchy has learned of its features, as tables."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from priceprobe.models.catalog.basis import level_and_slope
from priceprobe.models.catalog.hierarchy import Hierarchy

OWN = "(the group itself)"
_PARTS = "level", "slope"


def _by_feature(hierarchy: Hierarchy) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For the first run: each value's share of the groups, and its effect's ``(values, 2)`` mean and variance."""
    reading, found = level_and_slope(hierarchy.groups), []
    layers = zip(
        hierarchy.groups.layers.values(), hierarchy.variances.features, hierarchy.feature_effects(), strict=True
    )
    for codes, root, (mean, covariance) in layers:
        loading, share = reading @ root[0], torch.from_numpy(np.bincount(codes) / len(codes))[:, None]
        mean, variance = mean[0] @ loading.mT, (loading @ covariance[0] @ loading.mT).diagonal(0, -2, -1)
        # What all the values have in common cannot be told from the catalog's own curve, and is no difference.
        common = (loading.square().sum(-1) * share.square().sum()).minimum(variance.amin(0))
        found.append((share, mean - (share * mean).sum(0), variance - common))
    return found


def explained(hierarchy: Hierarchy | None) -> pd.DataFrame:
    """The sd between groups that each feature accounts for, in level and in slope, and its share of the variance."""
    names, variances = [], np.zeros((0, len(_PARTS)))
    if hierarchy is not None:
        kinds = hierarchy.variances.kinds[:2, 0]
        own = (level_and_slope(hierarchy.groups) @ hierarchy.variances.own[:, 0]).square().sum(-1)
        shared = [(share * (mean.square() + variance)).sum(0) for share, mean, variance in _by_feature(hierarchy)]
        names, variances = (
            [*hierarchy.groups.layers, OWN],
            torch.stack([*shared, (kinds * own).sum(0) / kinds.sum()]).numpy(),
        )
    columns = {f"{part}_sd": np.sqrt(each) for part, each in zip(_PARTS, variances.T, strict=True)}
    columns |= {f"{part}_share": each / each.sum() for part, each in zip(_PARTS, variances.T, strict=True)}
    return pd.DataFrame(columns, pd.Index(names, name="feature"))


def effects(hierarchy: Hierarchy | None) -> pd.DataFrame:
    """What each value of each feature adds to the level and to the slope, against the average group."""
    rows = []
    if hierarchy is not None:
        for name, (_, mean, _) in zip(hierarchy.groups.layers, _by_feature(hierarchy), strict=True):
            values = hierarchy.groups.features[name].categories
            rows += [(name, value, *each) for value, each in zip(values, mean.tolist(), strict=True)]
    return pd.DataFrame(rows, columns=["feature", "value", *_PARTS]).set_index(["feature", "value"])

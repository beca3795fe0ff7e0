"""The prior of a hierarchy: how much groups are expected to share, before the data says."""

from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.core.checks import as_number, as_positive
from priceprobe.models.catalog.basis import TERMS

#: The sds of the bends and of the jump at the list price, over that of the slope. The catalog's curve has all the data
#: behind it, and so may be rougher.
_SHAPES, _CATALOG_SHAPES = (0.33, 0.11, 0.05, 0.03, 0.02), (0.5, 0.22, 0.15, 0.09, 0.05)


@dataclass(frozen=True)
class Sharing:
    """A group's curve is the catalog's, plus an effect for its value of each feature, plus its own.

    Each pair holds the sd of a level and that of a slope, which bends follow. For demand they are in log odds. All but
    the catalog's are first guesses at what is then learned, with the correlations between level, slope and bends.

    Attributes:
        level: The catalog's prior mean, and ``slope`` that of its rise per unit of log price.
        catalog: The doubt about those.
        feature: Between the values of a feature.
        close: Of a group that keeps close to its relatives.
        loose: Of a group that strays from them. A group may also stand alone, and then has the one-product model.
        quirk: The sd of what one price of one group does on its own.
        firmness: Each guess at an sd counts as this many groups or values that are known exactly.
        kinds: The guess at how many groups are close, loose and alone counts as these numbers of groups.
    """

    level: float = -2.5
    slope: float = -1.5
    catalog: tuple[float, float] = (3.0, 2.0)
    feature: tuple[float, float] = (0.5, 0.7)
    close: tuple[float, float] = (0.3, 0.3)
    loose: tuple[float, float] = (1.0, 2.0)
    quirk: float = 0.04
    firmness: float = 2.0
    kinds: tuple[float, float, float] = (3.0, 0.7, 0.3)

    def __post_init__(self) -> None:
        for name in ("level", "slope"):
            as_number(getattr(self, name), name)
        for name in ("catalog", "feature", "close", "loose", "quirk", "firmness", "kinds"):
            for value in torch.tensor(getattr(self, name)).reshape(-1).tolist():
                as_positive(value, name)

    @property
    def mean(self) -> Tensor:
        return torch.tensor([self.level, self.slope, *[0.0] * (TERMS - 2)], dtype=torch.float64)

    def roots(self, *layers: str) -> Tensor:
        """``(layers, TERMS, TERMS)`` roots of the covariances that are guessed for some of the pairs."""
        sds = []
        for name in layers:
            (level, slope), shapes = getattr(self, name), _CATALOG_SHAPES if name == "catalog" else _SHAPES
            sds.append([level, slope, *(slope * each for each in shapes)])
        return torch.tensor(sds, dtype=torch.float64).reshape(-1, TERMS).diag_embed()

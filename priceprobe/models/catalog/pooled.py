"""The default model of a catalog's demand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from priceprobe.core.groups import Batch, Groups
from priceprobe.models.catalog.alone import Alone
from priceprobe.models.catalog.base import CatalogModel
from priceprobe.models.catalog.effects import EffectDraws
from priceprobe.models.catalog.hierarchy import ALONE, FULL_FIT, LOOSE, ROUGH_FIT, Hierarchy
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.inference.mixture import make_falling
from priceprobe.models.inference.tilts import Moments, binomial_moments
from priceprobe.models.latent import ceiling
from priceprobe.models.prior import DEMAND_PRIOR, Prior, smooth_parts

#: A group that stands alone with under this probability is not fitted again for the sake of so few draws.
_NEGLIGIBLE = 0.01
#: A rise is clear at this many posterior sds: in a group's own curve, and in what it shares. Some draws tell that.
_OWN_RISE, _SHARED_RISE, _TELLING_DRAWS = 2.5, 2.0, 100


def _likelihood(visitors: Tensor, sales: Tensor, at: tuple[Tensor, ...], *normal: Tensor) -> Moments:
    return binomial_moments(*normal, visitors[at], sales[at])  # type: ignore[call-arg]


def fit_rates(start: Hierarchy, visitors: Tensor, sales: Tensor, alone: Tensor | None, tolerance: float) -> Hierarchy:
    """`Hierarchy.fitted` on log odds."""
    return start.fitted(visitors > 0, partial(_likelihood, visitors, sales), alone, tolerance)


@dataclass(frozen=True)
class Pooled(CatalogModel):
    """Groups share the level, slope and bends of their log odds, as far as the data shows that they do.

    Args:
        sharing: The prior of the hierarchy. With ``None``, every group stands alone.
        prior: That of a group which stands alone, as for `LogitGP`.
    """

    sharing: Sharing | None = field(default_factory=Sharing)
    prior: Prior = DEMAND_PRIOR

    def __post_init__(self) -> None:
        smooth_parts(self.prior)

    def posterior(self, groups: Groups, visitors: Tensor, sales: Tensor, earlier: Any = None) -> "PooledDemand":
        warm = isinstance(earlier, PooledDemand)
        alone, hierarchy = earlier.alone if warm else Alone(groups, self.prior), None
        if self.sharing is not None and len(groups) > 1:
            start = earlier.hierarchy if warm else earlier
            if start is None or start.sharing != self.sharing:
                start = Hierarchy.before_data(groups, self.sharing, len(visitors))
            hierarchy = fit_rates(
                start, visitors, sales, alone.evidence(visitors, sales), ROUGH_FIT if warm else FULL_FIT
            )
        return PooledDemand(groups, visitors, sales, alone, hierarchy)


@dataclass(frozen=True)
class PooledDemand:
    """A `CatalogBelief`. With no ``hierarchy``, every group stands alone."""

    groups: Groups
    visitors: Tensor
    sales: Tensor
    alone: Alone
    hierarchy: Hierarchy | None

    def draws(self, n: int) -> Iterator[Tensor]:
        hierarchy = self.hierarchy
        shared = hierarchy.effects.sample(n) if hierarchy else None
        for index, batch in enumerate(self.groups.batches):
            logits = self.visitors.new_zeros(n, len(self.visitors), len(batch.members), batch.size)
            apart = torch.ones(logits.shape[:-1], dtype=torch.bool)
            if hierarchy is not None and shared is not None:
                curves, common, apart = kin_logits(hierarchy, shared, batch, n)
                logits = falling(curves.minimum(ceiling(batch.of(self.visitors), batch.of(self.sales))), common)
            if (wanted := apart.any(0)).any():
                own = self.alone.fit(index, self.visitors, self.sales, wanted).logits(n)
                logits[:, wanted] = own.where(apart[:, wanted][..., None], logits[:, wanted])
            yield logits.sigmoid_()


def kin_logits(hierarchy: Hierarchy, shared: EffectDraws, batch: Batch, n: int) -> tuple[Tensor, Tensor, Tensor]:
    """``(n, runs, members, prices)`` draws, their shared part, and a mask of those in which a group is alone."""
    chances = hierarchy.chances[:, :, batch.members].movedim(0, -1).clone()
    chances[..., ALONE] *= chances[..., ALONE] > _NEGLIGIBLE
    kind = torch.multinomial(chances.flatten(0, 1), n, replacement=True).view(*chances.shape[:2], n)
    curves, common = hierarchy.curves(shared, batch, kind == LOOSE)
    return curves.movedim(-1, 0), common.movedim(-1, 0), (kind == ALONE).movedim(-1, 0)


def falling(curves: Tensor, common: Tensor) -> Tensor:
    """Draws that only fall, unless a group's own or those that it shares clearly rise, as at a charm price."""
    kept = (_largest_rise(curves) < _OWN_RISE) & (_largest_rise(common) < _SHARED_RISE)
    chosen = curves[:, kept]
    curves[:, kept] = make_falling(chosen, (chosen - chosen.mean(0)).square().mean(0) + 1e-12)
    return curves


def _largest_rise(curves: Tensor) -> Tensor:
    """``(runs, members)`` that of the mean from any cheaper price, or from the one before, in posterior sds."""
    curves = curves[:_TELLING_DRAWS]
    lowest = curves.mean(0).cummin(-1).indices
    rises = torch.cat([curves - curves.gather(-1, lowest.expand_as(curves)), curves.diff()], -1)
    mean = rises.mean(0)
    return (mean / ((rises - mean).square().mean(0).sqrt() + 1e-12)).amax(-1)

"""Second-price auctions in many slots. Both parts of `CensoredBids` rest on binomial counts, and each is pooled."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.groups import Groups
from priceprobe.models.auction import AuctionDraws
from priceprobe.models.catalog.hierarchy import FULL_FIT, Hierarchy
from priceprobe.models.catalog.pooled import falling, fit_rates, kin_logits
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.censored import CensoredBids

WIN_SHARING, HAZARD_SHARING = Sharing(level=0.0), Sharing(level=-1.5, catalog=(3.0, 4.0), quirk=0.15)


class PooledBids:
    """``slots`` has each group's own model, or ``None`` for a group that takes no part. ``wins`` is the top bid's."""

    def __init__(self, groups: Groups, slots: list[CensoredBids | None]) -> None:
        self._groups, self._slots = groups, slots
        counts = torch.zeros(2, 2, 1, *groups.prices.shape, dtype=torch.float64)
        alone = torch.zeros(2, 1, len(groups), dtype=torch.float64)
        for group, slot in enumerate(slots):
            if slot is not None:
                own, curve = slot.binomials(), slot.curve()
                counts[:, :, :, group, : len(slot.prices)] = own
                inside, lower = curve.hazard.concentration1, curve.hazard.concentration0
                prior = inside - own[1, 1], lower - (own[1, 0] - own[1, 1])
                alone[0, :, group] = curve.wins.log_weights.logsumexp(-1)
                alone[1, :, group] = (_log_beta(inside, lower) - _log_beta(*prior)).sum(-1)
        self.wins, self._hazards = (
            fit_rates(
                Hierarchy.before_data(groups, sharing, 1), counts[part, 0], counts[part, 1], alone[part], FULL_FIT
            )
            for part, sharing in enumerate((WIN_SHARING, HAZARD_SHARING))
        )

    def draws(self, n: int) -> Iterator[tuple[int, AuctionDraws]]:
        """For each group that takes part, jointly with the others."""
        shared = [each.effects.sample(n) for each in (self.wins, self._hazards)]
        for batch in self._groups.batches:
            wins, common, wins_apart = kin_logits(self.wins, shared[0], batch, n)
            hazards, _, hazards_apart = kin_logits(self._hazards, shared[1], batch, n)
            wins, hazards = falling(wins, common).sigmoid(), hazards.sigmoid()
            for row, group in np.ndenumerate(batch.members):
                if (slot := self._slots[group]) is not None:
                    (hazard, cell, win), at = slot.curve().parts(n), (slice(None), slice(None), *row)
                    hazard = hazard.where(hazards_apart[at][..., None], hazards[at])
                    yield int(group), slot.draws_from(hazard, cell, win.where(wins_apart[at][..., None], wins[at]))


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()

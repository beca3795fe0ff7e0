"""The one-product model on each group of a catalog."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.groups import Batch, Groups
from priceprobe.models.inference.mixture import LogitMixture
from priceprobe.models.latent import QUICK, LatentGP
from priceprobe.models.prior import Prior, price_features

#: Lists whose prices are in the same proportions to this many decimals share the work on their prior.
_DECIMALS = 3


@dataclass(frozen=True)
class _Lists:
    latent: LatentGP
    #: ``(members,)`` each group's list in it.
    own: Tensor


class Alone:
    """The ``prior`` of a `LogitGP`, on the lists of each of `Groups.batches`."""

    def __init__(self, groups: Groups, prior: Prior) -> None:
        self._groups, self._lists = groups, []
        for batch in groups.batches:
            prices = batch.of(groups.prices)
            features = price_features(torch.from_numpy(prices / prices[:, -1:].clip(min=1e-300)))
            rounded = features.flatten(1).numpy().round(_DECIMALS)
            _, first, own = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
            self._lists.append(_Lists(LatentGP(features[first], prior, QUICK.knots), torch.from_numpy(own)))

    def fit(self, index: int, visitors: Tensor, sales: Tensor, wanted: Tensor) -> LogitMixture:
        """A row for each of the ``(runs, members)`` that are ``wanted`` in one batch, given all groups' counts."""
        batch, lists = self._groups.batches[index], self._lists[index]
        latent = lists.latent.of_lists(lists.own.expand_as(wanted)[wanted])
        return latent.fit(batch.of(visitors)[wanted], batch.of(sales)[wanted], accuracy=QUICK)

    def evidence(self, visitors: Tensor, sales: Tensor) -> Tensor:
        """``(runs, groups)`` log marginal likelihood."""
        found = torch.zeros_like(visitors[..., 0])
        for index, batch in enumerate(self._groups.batches):
            seen = _seen(batch, visitors)
            if seen.any():
                own = self.fit(index, visitors, sales, seen).log_weights.logsumexp(-1)
                found[:, batch.members] = found[:, batch.members].masked_scatter(seen, own)
        return found


def _seen(batch: Batch, visitors: Tensor) -> Tensor:
    return batch.of(visitors).any(-1)

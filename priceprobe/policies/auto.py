"""The default policy, for both markets. docs/auto.md gives the reasons."""

import numpy as np
from torch import Tensor

from priceprobe.core.schedule import Schedule
from priceprobe.models.registry import ModelSource
from priceprobe.policies.acquisitions import Acquisition
from priceprobe.policies.base import Setting
from priceprobe.policies.caution import LARGE_BATCH
from priceprobe.policies.lookahead import LookAhead
from priceprobe.policies.policy import Policy
from priceprobe.policies.settling import SETTLING

#: Refits follow the growth of the data, but never lie so far apart that a change in demand would cost much.
REFITS = Schedule(growth=0.04, most=500)
#: Every auction informs every reserve, so a plan for many rounds earns as much as one for a few.
AUCTION_REFITS = Schedule(growth=0.25, fewest=3, most=500)


class Auto(Policy):
    """`LookAhead` on `LogitGP` for posted prices, and on `CensoredBids` for auctions.

    In a test that has a stopping rule, it also gives the leader's last challengers the traffic to be ruled out.

    Args:
        model: Another model, in any form that `Policy` takes, such as ``fit.model`` or a registered name.
        acquisition: Another acquisition.
    """

    def __init__(self, model: ModelSource | None = None, acquisition: Acquisition | None = None) -> None:
        super().__init__(model, acquisition or LookAhead())

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._refits = AUCTION_REFITS if setting.mechanism.sees_revenue else REFITS
        self._seen_at_fit: int | None = None

    def shares(self, seen: int, batch: int) -> Tensor:
        if not seen and batch >= LARGE_BATCH and self.source is None and self.acquisition == LookAhead():
            # The prior alone would stake a whole day on the dearest prices. A live test starts evenly too.
            return self.setting.zeros() + 1 / len(self.setting.prices)
        if self._refits.due(seen, self._seen_at_fit) or self._pace_is_stale(seen):
            self._seen_at_fit = seen
            # The shares stand until the next refit, so they are planned for all the customers until then.
            self._shares = super().shares(seen, max(batch, round(self._refits.wait(seen))))
            if self.setting.stopping and seen:
                unproven = seen <= self.setting.matures * batch
                self._shares = SETTLING(self._shares, self._modelled, self.setting.stopping, unproven)
        return self._shares

    def _pace_is_stale(self, seen: int) -> bool:
        """Stock is paced by the customers left, so refits come closer together again towards the end."""
        stock, since = self.setting.stock, seen - (self._seen_at_fit or 0)
        return stock is not None and since > 0 and since >= self._refits.wait(np.max(stock.customers) - seen)

    def __repr__(self) -> str:
        return "Auto()" if self.source is None else f"Auto({self.source!r})"

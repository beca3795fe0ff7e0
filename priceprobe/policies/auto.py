"""The default policy, for both markets. docs/auto.md gives the reasons."""

from torch import Tensor

from priceprobe.models.registry import ModelSource
from priceprobe.policies.acquisitions import Acquisition
from priceprobe.policies.base import Setting
from priceprobe.policies.caution import LARGE_BATCH
from priceprobe.policies.lookahead import LookAhead
from priceprobe.policies.policy import Policy
from priceprobe.policies.refits import AuctionRefits, Refits
from priceprobe.policies.settling import SETTLING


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
        self._refits = AuctionRefits(self.model) if setting.mechanism.sees_revenue else Refits(setting.stock)

    def shares(self, seen: int, batch: int) -> Tensor:
        if not seen and batch >= LARGE_BATCH and self.source is None and self.acquisition == LookAhead():
            # The prior alone would stake a whole day on the dearest prices. A live test starts evenly too.
            return self.setting.zeros() + 1 / len(self.setting.prices)
        if self._refits.due(seen):
            # The shares stand until the next refit, so they are planned for all the customers until then.
            self._shares = super().shares(seen, max(batch, round(self._refits.start(seen))))
            if self.setting.stopping and seen:
                unproven = seen <= self.setting.matures * batch
                self._shares = SETTLING(self._shares, self._modelled, self.setting.stopping, unproven)
        return self._shares

    def __repr__(self) -> str:
        return "Auto()" if self.source is None else f"Auto({self.source!r})"

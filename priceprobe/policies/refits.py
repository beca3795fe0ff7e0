"""When `Auto` plans afresh."""

import numpy as np
from torch import Tensor

from priceprobe.core.schedule import Schedule
from priceprobe.core.stock import Stock
from priceprobe.models.base import PriceModel

#: Refits follow the growth of the data, but never lie so far apart that a change in demand would cost much.
REFITS = Schedule(growth=0.04, most=500)
#: Every auction informs every reserve, so a plan for many rounds earns about as much as one for a few.
AUCTION_REFITS = Schedule(growth=0.3, fewest=2, most=500)
#: Such a plan ends early if the model has seen the bidders change. Asking it costs far less than a refit.
CHANGE_CHECKS = Schedule(growth=0.04, fewest=50, most=500)


class Refits:
    """Those of posted prices."""

    def __init__(self, stock: Stock | None) -> None:
        self._stock = stock
        self._seen_at_fit: int | None = None

    def due(self, seen: int) -> bool:
        if REFITS.due(seen, self._seen_at_fit):
            return True
        # Stock is paced by the customers left, so refits come closer together again towards the end.
        since = seen - (self._seen_at_fit or 0)
        return self._stock is not None and since > 0 and since >= REFITS.wait(np.max(self._stock.customers) - seen)

    def start(self, seen: int) -> float:
        """Note a refit, and give the customers until the next."""
        self._seen_at_fit = seen
        return REFITS.wait(seen)


class AuctionRefits:
    """They follow the growth of the data that the model still counts, and so come often again after a change."""

    def __init__(self, model: PriceModel) -> None:
        self._model, self._forgotten_at_fit = model, model.visitors.new_zeros(model.runs)
        self._seen_at_check, self._next = 0, 0.0

    def due(self, seen: int) -> bool:
        if not self._seen_at_check <= seen < self._next:
            return True
        if not CHANGE_CHECKS.due(seen, self._seen_at_check):
            return False
        self._seen_at_check = seen
        return bool((self._forgotten() >= self._forgotten_at_fit + 1).any())

    def start(self, seen: int) -> float:
        """Note a refit, and give the auctions until the next."""
        self._seen_at_check, self._forgotten_at_fit = seen, self._forgotten()
        wait = AUCTION_REFITS.wait(max(seen - float(self._forgotten_at_fit.max()), 0))
        self._next = seen + wait
        return wait

    def _forgotten(self) -> Tensor:
        """``(runs,)`` the auctions that the model no longer counts."""
        return self._model.visitors.sum(-1) - self._model.effective_counts().visitors.sum(-1)

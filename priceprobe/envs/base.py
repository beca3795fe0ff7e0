"""What `simulate` needs of a market."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.core.mechanisms import Mechanism, mechanism_of

#: Customers drawn at a time. It is fixed, so the customers do not depend on how they are batched or scored.
TAPE = 1024
#: Smaller batches are read faster if the customers are stored one after another, and not run by run.
_WIDE_BATCH = 8


@dataclass(frozen=True)
class Truth:
    """Expected profit per customer while demand stands still."""

    profit: Array  # (runs or 1, prices)
    optimum: Array  # (runs or 1,) at the best price on or off the grid
    best: Array | None = None  # (runs or 1,) on the grid, if that is not the highest profit


class Traffic(ABC):
    """The stream of customers for a batch of runs, and the running yardsticks that score a policy on it.

    A subclass implements `enter`, `draw`, `respond` and `score`.
    """

    def __init__(self, runs: int, period: int | None, rng: np.random.Generator, device: torch.device) -> None:
        self.runs, self.period, self.rng, self.device = runs, period, rng, device
        self.served = 0
        #: The customers that there will be in all, and how many are served together.
        self.horizon, self.batch_size = 0, 1
        self._tape = torch.empty(0, runs, 0)
        self._cursor = 0
        self._scored = 0
        self._totals = np.zeros((2, runs))
        self._rates = np.zeros((2, runs))

    @abstractmethod
    def enter(self, phase: int) -> Truth:
        """Move to the ``phase``-th period."""

    @abstractmethod
    def draw(self, n: int) -> NDArray[np.float64]:
        """``(fields, runs, n)`` private traits of the next customers."""

    @abstractmethod
    def respond(self, customers: Tensor, arm: Tensor) -> Tensor:
        """``(runs, n)`` what the seller sees when ``(fields, runs, n)`` customers get the prices at ``arm``.

        That is 1 or 0 for a sale at a posted price, and the revenue in an auction.
        """

    @abstractmethod
    def score(self, customers: Tensor, arm: Tensor) -> Tensor:
        """``(4, runs, n)`` expected profit, revenue, top bid (or mean valuation) and realised profit."""

    def reports(self, customers: Tensor, arm: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each change to a customer's count of sales: ``(runs, n)`` batches until it is known, and its size."""
        return [(torch.zeros_like(arm), self.respond(customers, arm))]

    def value(self, customers: Tensor, arm: Tensor) -> Tensor:
        """``(runs, n)`` what a sale to each would be worth, in a market that is ``valued``."""
        raise NotImplementedError(f"{type(self).__name__} is the traffic of a valued market, and needs value().")

    def admit(self, customers: Tensor, arm: Tensor) -> Tensor | None:
        """Take their purchases from the stock, and give ``(runs, n)`` 1 for each who found some; or ``None``."""
        return None

    def respond_to_all(self, customers: Tensor) -> Tensor | None:
        """``(runs, n, prices)`` what `respond` would give at each price. With it, some policies run much faster."""
        return None

    def tensor(self, array: NDArray[np.float64]) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.device)

    def available(self) -> int:
        """How many customers `take` can give at once."""
        if self._cursor == self._tape.shape[-1]:
            phase, into = divmod(self.served, self.period) if self.period else (0, self.served)
            if not into:
                self._settle()
                truth = self.enter(phase)
                best = truth.profit.max(-1) if truth.best is None else truth.best
                self._rates[0], self._rates[1] = best, np.maximum(best, truth.optimum)
                self.profit = self.tensor(truth.profit).expand(self.runs, -1)
            drawn = self.draw(min(TAPE, self.period - into) if self.period else TAPE)
            if self.batch_size < _WIDE_BATCH:
                self._tape = torch.from_numpy(drawn.transpose(2, 0, 1).copy()).to(self.device).permute(1, 2, 0)
            else:
                self._tape = torch.from_numpy(drawn.copy()).to(self.device)
            self._cursor = 0
        return self._tape.shape[-1] - self._cursor

    def peek(self, n: int, taken: int) -> Tensor:
        """Up to ``n`` customers, from the last few that were ``taken`` on. Those to come stay to be taken."""
        if not taken:
            self.available()
        return self._tape[..., self._cursor - taken :][..., :n]

    def take(self, n: int) -> Tensor:
        """The next ``n`` customers, at most `available`."""
        self._cursor += n
        self.served += n
        return self._tape.narrow(2, self._cursor - n, n)

    def yardsticks(self) -> Array:
        """``(2, runs)`` expected profit so far at the best grid price, and at the best price of all."""
        self._settle()
        return self._totals.copy()

    def restart_yardsticks(self) -> None:
        """End the warm start."""
        self._settle()
        self._totals[:] = 0

    def _settle(self) -> None:
        self._totals += (self.served - self._scored) * self._rates
        self._scored = self.served


class Market(ABC):
    """A market draws outcomes, and knows the true expected profit for scoring."""

    kind: Literal["posted", "auction", "first-price"]
    prices: Array
    margin: Array
    #: What the seller gets for an unsold item.
    unsold: float = 0.0
    #: Batches until every outcome is known.
    final_after: int = 0
    #: Whether each sale has a value of its own.
    valued: bool = False
    #: The units that each run has to sell, if they are limited.
    stock: int | None = None

    @property
    def mechanism(self) -> Mechanism:
        return mechanism_of(self.kind)

    @abstractmethod
    def open(self, runs: int, rng: np.random.Generator, device: torch.device) -> Traffic:
        """Start ``runs`` independent streams of customers."""

    def require(self, customers: int) -> None:  # noqa: B027
        """Refuse a study that needs more customers than the market has."""

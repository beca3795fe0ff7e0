"""The protocol between a driver and a policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError, ModelError
from priceprobe.core.mechanisms import Mechanism, mechanism_of
from priceprobe.core.stock import Stock
from priceprobe.core.stopping import Stopping
from priceprobe.models.inference.noise import positions_at
from priceprobe.outcomes import Outcomes, still_takes_groups

#: Draws behind shares that are estimated by sampling.
SPLIT_DRAWS = 256
#: Those that scaled money is rounded to.
SCALED_DECIMALS = 12


@dataclass(frozen=True)
class Setting:
    """All that a policy is told about its market.

    Attributes:
        kind: ``"posted"``, ``"auction"`` (second-price) or ``"first-price"``.
        prices: ``(prices,)`` prices or reserves, in the user's currency and order.
        margin: ``(prices,)`` profit per sale. In an auction, the reserves.
        runs: Independent runs to advance at once.
        horizon: Customers in all, if known.
        unsold: The worth of an unsold item.
        stopping: The rule by which the test will end, if it has one.
        matures: Batches until the first outcomes are final, or infinity if none is yet and the day is not known.
        valued: Whether sales come with `Outcomes.values`, so that ``margin`` is only a first guess at their worth.
        stock: What there is to sell from here on, if that is limited.
    """

    kind: str
    prices: Tensor
    margin: Tensor
    runs: int = 1
    horizon: int | None = None
    unsold: float = 0.0
    stopping: Stopping | None = None
    matures: float = 0
    valued: bool = False
    stock: Stock | None = None

    @cached_property
    def mechanism(self) -> Mechanism:
        return mechanism_of(self.kind)

    @cached_property
    def scale(self) -> float:
        """The largest price."""
        return float(self.prices.max()) or 1.0

    @cached_property
    def ascending(self) -> Tensor:
        """Positions of the prices from lowest to highest."""
        return self.prices.argsort()

    def scaled(self, money: Tensor, scale: float | None = None) -> Tensor:
        """Money over the largest price, rounded so that cents and dollars give the very same numbers."""
        return money.div(scale or self.scale).round_(decimals=SCALED_DECIMALS)

    def zeros(self) -> Tensor:
        """``(runs, prices)``"""
        return self.prices.new_zeros(self.runs, self.prices.shape[0])

    def only(self, arm: Tensor) -> Tensor:
        """Shares that put all of each run's traffic on the price at position ``arm``, ``(runs or 1,)``."""
        return self.zeros().scatter_(1, arm.view(-1, 1).expand(self.runs, 1), 1.0)

    def profit_of(self, auctions: Outcomes) -> Tensor:
        """``(runs, rounds)`` what each auction paid, or the worth of its item if that went unsold."""
        arm, paid = auctions.rounds()
        return torch.where((paid > 0) | (self.prices[arm] == 0), paid, self.unsold) if self.unsold else paid

    def money_of(self, sales: Outcomes) -> Tensor:
        """``(runs, prices)`` what a block's sales brought over the worth of the items unsold."""
        if sales.values is None:
            return sales.sales * (self.margin - self.unsold)
        count, total = self.margin.new_tensor(sales.values.by_price(*sales.sales.shape)[:2])
        return torch.where(count != 0, total * sales.sales / count, total + sales.sales * self.margin) - (
            self.unsold * sales.sales
        )

    def known_horizon(self, who: str) -> int:
        if self.horizon is None:
            raise InputError(f"{who} is tuned to the number of customers in all; give horizon=.")
        return self.horizon


class BasePolicy(ABC):
    """Chooses how to share traffic among prices. A subclass implements `shares` and `observe`."""

    #: The markets it can run in. A first-price auction counts as a posted price whose sales have values.
    kinds: tuple[str, ...] = ("posted", "auction")
    #: Whether its state follows from the outcomes alone, so that a live test can rebuild it from the log.
    replayable = True
    #: Whether it must be told the horizon even once a live test has run past it.
    needs_horizon = False
    #: False if nothing in it takes gradients, which lets torch skip some bookkeeping on every operation.
    autograd = True
    #: Whether it can learn from `Outcomes.groups`. If not, each refit of a live auction test reads every round.
    takes_groups = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.takes_groups = still_takes_groups(cls)

    def start(self, setting: Setting) -> None:
        """Prepare for new runs. A subclass extends this to set up its state."""
        if not {setting.kind, setting.mechanism.learns_as.kind} & set(self.kinds):
            raise ModelError(f"{type(self).__name__} cannot run in a {setting.kind} market, only in: {self.kinds}.")
        self.setting = setting

    @abstractmethod
    def shares(self, seen: int, batch: int) -> Tensor:
        """``(runs, prices)`` probabilities for the next ``batch`` customers, after ``seen`` earlier ones."""

    @abstractmethod
    def observe(self, outcomes: Outcomes) -> None:
        """Learn from a block, or from a revision of an earlier one."""

    def model_source(self) -> Any:
        """The model that it prices by, in any form that `Policy` takes, or ``None``."""
        return None

    def judge(self) -> Any:
        """The model for its stopping rule, loss budget and report. ``None`` is the default one."""
        return self.model_source()

    def extras(self) -> dict[str, Array]:
        """Figures of the policy's own for a `Study` to keep, each with a row per run."""
        return {}

    def __repr__(self) -> str:
        plain = {
            k: v for k, v in vars(self).items() if isinstance(v, int | float | str) and k[0] != "_" and k != "autograd"
        }
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in plain.items())})"


class OnePricePolicy(BasePolicy):
    """A policy that always puts a whole batch on one price. `simulate` asks for it directly, which is quicker."""

    @abstractmethod
    def best(self, seen: int) -> Tensor:
        """``(runs, 1)`` position of each run's next price."""

    def shares(self, seen: int, batch: int) -> Tensor:
        return self.setting.only(self.best(seen))


class LoopPolicy(BasePolicy):
    """An auction policy that can play many single rounds in one compiled loop, which `simulate` then asks for."""

    @abstractmethod
    def rounds_at_once(self) -> int:
        """How many of the next rounds it can play so, which may be 0."""

    @abstractmethod
    def choices(self, revenues: Tensor) -> Tensor:
        """``(runs, rounds)`` what `shares` and `observe` would choose in turn. It learns nothing until told of them.

        Of the ``(runs, rounds, reserves)`` revenues, it may read only those of its choices so far.
        """


def winners(scores: Tensor) -> Tensor:
    """``(runs, prices)`` share of the ``(draws, runs, prices)`` scores in which each price comes first."""
    best = scores.max(-1).indices.T
    if scores.shape[0] == 1:
        return scores.new_zeros(scores.shape[1:]).scatter_(1, best, 1.0)
    return torch.zeros_like(scores[0]).scatter_add_(1, best, scores.new_ones(best.shape)) / len(scores)


def require_shape(shares: Any, shape: tuple[int, int], label: str) -> None:
    if not isinstance(shares, Tensor) or shares.shape != shape:
        raise ModelError(
            f"Policy {label!r} must return a tensor of shares of shape (runs, prices) = {shape}, "
            f"not {getattr(shares, 'shape', type(shares))}."
        )


def require_sums(least: float, sums: Tensor, label: str) -> None:
    """Refuse shares, given the smallest of them and each run's sum."""
    low, high = (each.item() for each in sums.aminmax())
    if not (least >= 0 and low > 1 - 1e-5 and high < 1 + 1e-5):
        raise ModelError(
            f"Policy {label!r} gave shares as low as {least:g} that sum to between {low:g} and {high:g}; "
            "each run's must be 0 or more and sum to 1."
        )


def pick(shares: Tensor) -> Tensor:
    """``(runs,)`` one price per run, drawn from ``shares``."""
    return positions_at(shares.cumsum(-1), torch.rand_like(shares[:, -1:]).T)[:, 0]

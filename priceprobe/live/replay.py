"""A test's sound days, given to its policy and to its model."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import sqlalchemy as sa
import torch

from priceprobe import policies
from priceprobe.analysis.earning import Earning
from priceprobe.core import specs
from priceprobe.core.checks import Array, positions
from priceprobe.core.errors import InputError, ModelError
from priceprobe.core.stock import Stock, as_stock
from priceprobe.core.values import Values
from priceprobe.fitting import worth
from priceprobe.fitting.auctions import from_model
from priceprobe.fitting.counts import Counts
from priceprobe.fitting.floors import FloorFit
from priceprobe.fitting.posterior import DRAWS, draws_of, sold_before
from priceprobe.fitting.result import Fit
from priceprobe.live import rounds
from priceprobe.live.accounts import Accounts
from priceprobe.live.days import Days
from priceprobe.live.plan import Plan
from priceprobe.live.store import events
from priceprobe.live.store.transactions import Transactions
from priceprobe.models import AuctionModel, PriceModel, loading, saving
from priceprobe.models.registry import ModelSource, build, value_model_of
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import require_shape, require_sums
from priceprobe.seeding import derive, one_thread, seeded

#: The traffic that one allocation is taken to serve, at the least.
_LEAST_BATCH = 1000


def next_batch(seen: int, days: int) -> int:
    """The visitors whom the next allocation is taken to serve: those of an average day."""
    return max(_LEAST_BATCH, seen // max(days, 1))


def live_policy(plan: Plan) -> policies.BasePolicy:
    """The plan's policy, splitting traffic where it can."""
    split = {"split": True} if policies.can_split(plan.policy, plan.kind) else {}
    policy = policies.make(plan.policy, plan.kind, **split | plan.options)
    if not policy.replayable:
        raise InputError(f"Policy {plan.policy!r} cannot be rebuilt from a log of outcomes; choose another.")
    return policy


def first_shares(plan: Plan, model: ModelSource | None, prior: Any) -> tuple[list[float], dict[str, Any]]:
    """The shares before any traffic, and the chosen model as a record. Refuses what could not run or be stored."""
    record: dict[str, Any] = {}
    if model is not None or prior is not None:
        if live_policy(plan).model_source() is not None:
            raise InputError(f"model= and prior= would replace the model of {plan.policy!r}; drop them, or use 'auto'.")
        chosen = build(model if prior is None else _model_of(prior), sorted(plan.prices), plan.mechanism)
        if chosen.runs > 1:
            raise InputError(f"This model holds {chosen.runs} runs; a live test starts from a model with one.")
        record = saving.describe(chosen)
        if prior is not None and model is not None and specs.name_key(str(model)) != record.get("name"):
            raise InputError(f"prior= brings its own model, which is not {model!r}; drop one of them.")
    return _trial(plan, plan.prices, record).tolist(), record


def require_room_for(plan: Plan, first_prices: list[float], record: dict[str, Any]) -> None:
    """Refuse a plan with a new price that the test's model or policy cannot take."""
    try:
        _trial(plan, first_prices, record)
    except (RuntimeError, IndexError) as error:
        raise ModelError(
            f"This test's model does not run on the prices {plan.prices} ({error}); write it for any number of prices."
        ) from error


def _trial(plan: Plan, first_prices: list[float], record: dict[str, Any]) -> Array:
    with seeded(plan.seed), one_thread(), torch.no_grad():
        return Replay(plan, first_prices, record).shares()


def _model_of(prior: Any) -> PriceModel:
    if not isinstance(prior, Fit | PriceModel):
        raise InputError(f"prior must be a Fit or a model with one run, not {prior!r}.")
    model = prior.model if isinstance(prior, Fit) else prior
    if model.mechanism != prior.mechanism.learns_as:
        raise InputError("This prior cannot start a test: it is a fit to totals, and a row per auction is needed.")
    return model


@dataclass(frozen=True)
class Replay:
    """Some of a test's ``days``, or none, as outcomes on the plan's prices."""

    plan: Plan
    #: The prices that the test was created with.
    first_prices: list[float]
    prior: dict[str, Any]
    days: Days | None = None
    #: For reading single auctions, if a model or policy cannot take them in groups.
    transaction: Transactions | None = None
    matured_only: bool = False

    @classmethod
    def read(cls, connection: sa.Connection, days: Days, transaction: Transactions) -> "Replay":
        first_prices, prior = events.every(connection, "plan")[0]["prices"], events.latest(connection, "prior")
        return cls(days.log.plan, first_prices, prior, days, transaction)

    def matured(self) -> "Replay":
        return replace(self, matured_only=True)

    @property
    def _rows(self) -> Any:
        return self.days.matured if self.days and self.matured_only else slice(None)

    @cached_property
    def totals(self) -> Array:
        """``(2, prices)`` visitors and sales, by ascending price."""
        return self.days.counts[self._rows].sum(0) if self.days else np.zeros((2, len(self.plan.prices)))

    @cached_property
    def values(self) -> Values:
        """By ascending price."""
        return self.days.values(self._rows) if self.days else Values.joined([])

    @property
    def stock(self) -> Stock | None:
        """By ascending price."""
        return self.days.stock if self.days else as_stock(self.plan.stock, self.plan.horizon)

    @property
    def valued(self) -> bool:
        """Whether sales have values. Those of a prior stand in only until the test has sales of its own."""
        return (
            self.plan.mechanism.valued
            or bool(self.days and self.days.valued)
            or (self.brings_values and not self._sold)
        )

    @property
    def brings_values(self) -> bool:
        """Whether the prior holds some."""
        return bool(np.any((self.prior.get("value_model", {}).get("data") or {}).get("sales", 0)))

    @property
    def _sold(self) -> bool:
        return bool(self.days and self.days.counts[:, 1].any())

    def blocks(self, learner: Any) -> list[Outcomes]:
        """In order of time, and in the form that this model or policy takes."""
        if not self.days or not self.transaction:
            return []
        if not self.plan.mechanism.sees_revenue:
            counts = self.days.weighed[self._rows][..., self.days.order.argsort()]
            blocks = [Outcomes(*each) for each in torch.from_numpy(counts[:, :, None])]
            if self.days.valued and not isinstance(learner, PriceModel):
                values, rows = self.values.moved(self.days.order, counts.shape[-1]), np.arange(len(self.days.dates))
                own = (replace(values, error=None).where(values.keys[1] == row) for row in rows[self._rows])
                blocks = [replace(block, values=each) for block, each in zip(blocks, own, strict=True)]
            return [each for each in blocks if each.visitors.any()]
        dates = self.days.dates[self._rows][self.days.told[self._rows]]
        if learner.takes_groups:
            return rounds.grouped(self.days.log, dates)
        with self.transaction() as connection:
            return rounds.singly(self.days.log, dates, connection)

    def setting(self, among: Any, needs_horizon: bool) -> policies.Setting:
        plan, seen = self.plan, self.totals[0].sum()
        prices, margin = (torch.tensor(each, dtype=torch.float64)[among] for each in (plan.prices, plan.margin))
        horizon = plan.horizon_after(seen, needs_horizon)
        waiting = np.inf if self.days and not self.days.matured.any() else 0
        stock = self.stock and self.stock.at(np.argsort(plan.prices).argsort()[among])
        return policies.Setting(
            plan.kind, prices, margin, 1, horizon, plan.unsold, plan.stopping, waiting, self.valued, stock
        )

    def start(self, source: ModelSource | None) -> PriceModel:
        """The test's own model if it has one, or else that of ``source``, before any of the test's data."""
        prices, mechanism = sorted(self.plan.prices), self.plan.mechanism
        if self.prior:
            source = loading.rebuild(self.prior)
        elif live_policy(self.plan).judge() is None:
            return build(source, prices, mechanism)
        # A user's model keeps the scale that it began with, or a new top price would change what its priors say.
        return build(source, sorted(self.first_prices), mechanism).widened(prices)

    def fed(self, model: PriceModel) -> PriceModel:
        """``model`` with every block added."""
        place = torch.from_numpy(positions(self.plan.prices, model.prices.numpy()))
        for block in self.blocks(model):
            model.observe_revisions([block.moved(place, len(model.prices))])
        prices, margin = np.array(sorted(zip(self.plan.prices, self.plan.margin, strict=True))).T
        model.value_model = (
            worth.fed(value_model_of(model, prices, margin), prices, self.values) if self.valued else None
        )
        return model

    def shares(self) -> Array:
        """What the policy wants now, over all the plan's prices."""
        policy, active = live_policy(self.plan), torch.from_numpy(self.plan.active)
        setting = self.setting(self.plan.active, policy.needs_horizon)
        if isinstance(policy, policies.Policy):
            policy.source = self.fed(self.start(policy.source))
            policy.start(setting)
        else:
            blocks = [block.among(active) for block in self.blocks(policy)]
            policy.start(replace(setting, stock=setting.stock and setting.stock.before(blocks)))
            for block in blocks:
                policy.observe(block)
        seen = int(self.totals[0].sum())
        wanted = policy.shares(seen, next_batch(seen, len(self.days.dates) if self.days else 0))
        require_shape(wanted, (1, int(active.sum())), self.plan.policy)
        require_sums(float(wanted.min()), wanted.sum(-1), self.plan.policy)
        shares = np.zeros(len(active))
        shares[self.plan.active] = wanted[0].numpy()
        return shares

    def fit(self) -> Fit:
        """The posterior at the plan's prices, ascending."""
        plan, model = self.plan, self.start(live_policy(self.plan).judge())
        order = np.argsort(plan.prices)
        prices, (visitors, sales) = np.take(plan.prices, order), self.totals
        counts = Counts(prices, visitors[None], sales[None])
        options: dict[str, Any] = {"seed": plan.seed, "sold_before": sold_before(model), "offered": plan.active[order]}
        self.fed(model)
        if plan.mechanism.sees_revenue:
            paid = Accounts(self.days).revenue[self._rows].sum(0) if self.days else 0 * sales
            return from_model(cast(AuctionModel, model), counts, paid, unsold=plan.unsold, **options)
        margin, draws = np.take(plan.margin, order), draws_of(model, [counts], DRAWS)[0]
        sold = worth.Worth(Earning(margin, plan.unsold, self.stock))
        if model.value_model is not None:
            sold = replace(sold, net=True).learned(model.value_model, prices, self.values, DRAWS)
        options |= {"notes": tuple(model.concerns()), "worth": sold}
        result = FloorFit if plan.mechanism.is_auction else Fit
        return result(counts, margin, plan.cost, draws, partial(list, [model]), **options)

    def seed(self) -> int:
        return derive(self.plan.seed, self.totals.tolist())

    def decide(self) -> list[float | None]:
        """The share wanted for each price that is not retired."""
        with seeded(self.seed()), one_thread(), torch.no_grad():
            pairs = zip(self.shares().tolist(), self.plan.active, strict=True)
        return [share if active else None for share, active in pairs]

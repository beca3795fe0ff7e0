"""Replay the log into the policy and the model."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sa
import torch

from priceprobe import policies
from priceprobe.core import specs
from priceprobe.core.checks import Array, positions
from priceprobe.core.errors import InputError, ModelError
from priceprobe.fitting.auctions import from_model
from priceprobe.fitting.counts import Counts
from priceprobe.fitting.posterior import draws_of, sold_before
from priceprobe.fitting.result import DRAWS, Fit
from priceprobe.live.log import Log, offers
from priceprobe.live.plan import Plan
from priceprobe.live.store import events
from priceprobe.models import AuctionModel, PriceModel, loading, saving
from priceprobe.models.registry import ModelSource, build
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import require_shape, require_sums
from priceprobe.seeding import derive, one_thread, seeded

_AUCTION_BLOCKS = 200
#: The traffic that one allocation is taken to serve, at the least.
_LEAST_BATCH = 1000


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
        return Replay(plan, first_prices, record, [], np.zeros((3, len(plan.prices))), 0).shares()


def _model_of(prior: Any) -> PriceModel:
    if not isinstance(prior, Fit | PriceModel):
        raise InputError(f"prior must be a Fit or a model with one run, not {prior!r}.")
    model = prior.model if isinstance(prior, Fit) else prior
    if model.mechanism != prior.mechanism:
        raise InputError("This prior cannot start a test: it is a fit to totals, and a row per auction is needed.")
    return model


@dataclass(frozen=True)
class Replay:
    """Everything in the log, as outcomes on the plan's prices."""

    plan: Plan
    #: The prices that the test was created with.
    first_prices: list[float]
    prior: dict[str, Any]
    blocks: list[list[Outcomes]]  # each block's revisions
    totals: Array  # (3, prices): visitors, sales and auction revenue
    days: int

    @classmethod
    def read(cls, connection: sa.Connection, log: Log) -> "Replay":
        plan, days, prior = log.plan, log.days, events.latest(connection, "prior")
        first_prices = events.every(connection, "plan")[0]["prices"]
        totals = np.vstack([log.totals(), np.zeros(len(plan.prices))])
        if not plan.mechanism.sees_revenue:
            blocks = [
                [Outcomes(torch.tensor(n[None]), torch.tensor(s[None]), index, age) for age, n, s in day.revisions]
                for index, day in enumerate(days)
            ]
            return cls(plan, first_prices, prior, blocks, totals, len(days))
        made = offers(connection, ZoneInfo(plan.timezone))
        # A reserve that was added since the log was read waits for the next refit.
        made = made[(made["move"] == 0) & made["price"].isin(plan.prices)]
        arm, paid = positions(made["price"], np.array(plan.prices)), made["value"].fillna(0).to_numpy(float)
        totals[2] = np.bincount(arm, paid, len(plan.prices))
        size = max(100, len(arm) // _AUCTION_BLOCKS)
        parts = zip(*(torch.tensor(each[None]).split(size, dim=1) for each in (arm, paid)), strict=True)
        prices = torch.tensor(plan.prices, dtype=torch.float64)
        blocks = [[Outcomes.of_auctions(prices, *part)] for part in parts] if len(arm) else []
        return cls(plan, first_prices, prior, blocks, totals, len(days))

    def setting(self, among: Any, needs_horizon: bool) -> policies.Setting:
        plan, seen = self.plan, self.totals[0].sum()
        prices, margin = (torch.tensor(each, dtype=torch.float64)[among] for each in (plan.prices, plan.margin))
        horizon = plan.horizon if plan.horizon and (plan.horizon > seen or needs_horizon) else None
        return policies.Setting(plan.kind, prices, margin, 1, horizon, plan.unsold)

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
        for revisions in self.blocks:
            model.observe_revisions([each.moved(place, len(model.prices)) for each in revisions])
        return model

    def shares(self) -> Array:
        """What the policy wants now, over all the plan's prices."""
        policy, active = live_policy(self.plan), torch.from_numpy(self.plan.active)
        setting = self.setting(active, policy.needs_horizon)
        if isinstance(policy, policies.Policy):
            policy.source = self.fed(self.start(policy.source))
            policy.start(setting)
        else:
            policy.start(setting)
            for revisions in self.blocks:
                policy.observe(revisions[-1].among(active))
        seen = int(self.totals[0].sum())
        wanted = policy.shares(seen, max(_LEAST_BATCH, seen // max(self.days, 1)))
        require_shape(wanted, (1, int(active.sum())), self.plan.policy)
        require_sums(float(wanted.min()), wanted.sum(-1), self.plan.policy)
        shares = np.zeros(len(active))
        shares[self.plan.active] = wanted[0].numpy()
        return shares

    def fit(self) -> Fit:
        """The posterior at the plan's prices, ascending."""
        plan, model = self.plan, self.start(live_policy(self.plan).judge())
        order = np.argsort(plan.prices)
        prices, (visitors, sales, paid) = np.take(plan.prices, order), self.totals[:, order]
        counts = Counts(prices, visitors[None], sales[None])
        options: dict[str, Any] = {"seed": plan.seed, "sold_before": sold_before(model), "offered": plan.active[order]}
        self.fed(model)
        if plan.mechanism.sees_revenue:
            return from_model(cast(AuctionModel, model), counts, paid, unsold=plan.unsold, **options)
        margin, draws = np.take(plan.margin, order), draws_of(model, [counts], DRAWS)[0]
        return Fit(counts, margin, plan.cost, draws, partial(list, [model]), notes=tuple(model.concerns()), **options)

    def seed(self) -> int:
        return derive(self.plan.seed, self.totals.tolist())

    def decide(self) -> tuple[list[float | None], bool]:
        """The share wanted for each price that is not retired, and whether the loss budget is spent."""
        limits, overspent = self.plan.limits, False
        with seeded(self.seed()), one_thread(), torch.no_grad():
            shares = self.shares()
            if limits.loss_budget is not None:
                fit = self.fit()
                overspent = bool(limits.overspent(fit.profit.mean(0), fit.counts.visitors[0], fit.prices))
        pairs = zip(shares.tolist(), self.plan.active, strict=True)
        return [share if active else None for share, active in pairs], overspent

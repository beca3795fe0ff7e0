"""Replay the log into the policy and the model."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sa
import torch

from priceprobe import policies
from priceprobe.core.checks import Array, positions
from priceprobe.core.errors import InputError
from priceprobe.fitting.auctions import AuctionFit, from_model
from priceprobe.fitting.counts import Counts
from priceprobe.fitting.result import DRAWS, Fit
from priceprobe.live.log import Log, offers
from priceprobe.live.plan import Plan
from priceprobe.live.store import events
from priceprobe.models import CensoredBids, PriceModel, saving
from priceprobe.outcomes import Outcomes
from priceprobe.policies.policy import default_model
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


def first_shares(plan: Plan, prior: Any) -> tuple[list[float], dict[str, Any]]:
    """The shares before any traffic, and the prior as a record. Refuses a policy or prior that could not run."""
    model = prior.model if isinstance(prior, Fit) else prior
    if model is not None and not (isinstance(model, PriceModel) and model.runs == 1):
        raise InputError(f"prior must be a Fit or a model with one run, not {prior!r}.")
    auction = isinstance(model, CensoredBids)
    if model is not None and (auction != (plan.kind == "auction") or (isinstance(prior, AuctionFit) and not auction)):
        raise InputError(
            "This prior cannot start this test. Posted prices need a demand fit, and reserves need a fit to a log "
            "with a row per auction."
        )
    if model is not None and plan.policy != "auto":
        raise InputError(f"prior= brings its own model, which would replace that of {plan.policy!r}; use 'auto'.")
    record = {} if model is None else saving.describe(model)
    with seeded(plan.seed), one_thread():
        return Replay(plan, record, [], np.zeros((3, len(plan.prices))), 0).shares().tolist(), record


@dataclass
class Replay:
    """Everything in the log, as outcomes on the plan's prices."""

    plan: Plan
    prior: dict[str, Any]
    blocks: list[list[Outcomes]]  # each block's revisions
    totals: Array  # (3, prices): visitors, sales and auction revenue
    days: int

    @classmethod
    def read(cls, connection: sa.Connection, log: Log) -> "Replay":
        plan, days, prior = log.plan, log.days, events.latest(connection, "prior")
        totals = np.vstack([log.totals(), np.zeros(len(plan.prices))])
        if plan.kind == "posted":
            blocks = [
                [Outcomes(torch.tensor(n[None]), torch.tensor(s[None]), index, age) for age, n, s in day.revisions]
                for index, day in enumerate(days)
            ]
            return cls(plan, prior, blocks, totals, len(days))
        made = offers(connection, ZoneInfo(plan.timezone))
        # A reserve that was added since the log was read waits for the next refit.
        made = made[(made["move"] == 0) & made["price"].isin(plan.prices)]
        arm, paid = positions(made["price"], np.array(plan.prices)), made["value"].fillna(0).to_numpy(float)
        totals[2] = np.bincount(arm, paid, len(plan.prices))
        size = max(100, len(arm) // _AUCTION_BLOCKS)
        parts = zip(*(torch.tensor(each[None]).split(size, dim=1) for each in (arm, paid)), strict=True)
        prices = torch.tensor(plan.prices, dtype=torch.float64)
        blocks = [[Outcomes.of_auctions(prices, *part)] for part in parts] if len(arm) else []
        return cls(plan, prior, blocks, totals, len(days))

    def setting(self, among: Any) -> policies.Setting:
        plan, seen = self.plan, self.totals[0].sum()
        prices, margin = (torch.tensor(each, dtype=torch.float64)[among] for each in (plan.prices, plan.margin))
        horizon = plan.horizon if plan.horizon and (plan.horizon > seen or plan.policy != "auto") else None
        return policies.Setting(plan.kind, prices, margin, 1, horizon, plan.unsold)

    def model(self, source: Any = None) -> PriceModel:
        """The prior's model, or else that of ``source`` or the default, holding every block."""
        setting = self.setting(slice(None))
        if self.prior:
            model = saving.rebuild(self.prior).extended(setting.prices)
        else:
            model = source(setting.prices) if source else default_model(setting)
        if isinstance(model, CensoredBids):
            model.unsold = self.plan.unsold
        place = torch.from_numpy(positions(setting.prices, model.prices.numpy()))
        for revisions in self.blocks:
            model.observe_revisions([each.moved(place, len(model.prices)) for each in revisions])
        return model

    def shares(self) -> Array:
        """What the policy wants now, over all the plan's prices."""
        policy, active = live_policy(self.plan), torch.from_numpy(self.plan.active)
        if isinstance(policy, policies.Policy):
            policy.source = self.model(policy.source)
            policy.start(self.setting(active))
        else:
            policy.start(self.setting(active))
            for revisions in self.blocks:
                policy.observe(revisions[-1].among(active))
        seen = int(self.totals[0].sum())
        shares = np.zeros(len(active))
        shares[self.plan.active] = policy.shares(seen, max(_LEAST_BATCH, seen // max(self.days, 1)))[0].numpy()
        return shares

    def fit(self) -> Fit:
        """The posterior at the plan's prices, ascending."""
        plan, model = self.plan, self.model()
        order = np.argsort(plan.prices)
        prices, (visitors, sales, paid) = np.take(plan.prices, order), self.totals[:, order]
        counts = Counts(prices, visitors[None], sales[None])
        if isinstance(model, CensoredBids):
            return from_model(model, counts, paid)
        draws = model.sample(DRAWS, prices=prices).clamp(0, 1).numpy()
        return Fit(
            counts,
            np.take(plan.margin, order),
            plan.cost,
            draws,
            lambda: [model],
            seed=plan.seed,
            informed=bool(self.prior.get("data")),
        )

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

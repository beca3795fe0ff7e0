"""The default auction model: every round informs every reserve, through what it shows of both bids.

A round at reserve r shows the second bid exactly if revenue is above r. Otherwise it shows that the second bid is
at most r, and whether the top bid reached r. With G(r) = P(second ≤ r) and q(r) = P(top ≥ r | second ≤ r),

    revenue(r) = E[second; second > r] + r·G(r)·q(r).

The second bid is left-censored at a reserve chosen before the bids were drawn, so its reverse hazards between
reserves have unbiased Beta posteriors. A mixture of GPs across reserves gives q. Some of them are centred on what
G implies if bidders are independent, so that where they are, the second bids tell of the top bids too.
"""

from dataclasses import replace
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from priceprobe.core.checks import TIE, as_number, positions
from priceprobe.models import format_1
from priceprobe.models.auction import AuctionDraws, AuctionModel
from priceprobe.models.bid_prior import (
    BIDS,
    WIN_PRIOR,
    hazard_prior,
    implied_log_odds,
    reserve_features,
    second_at_most,
    typical_reserve,
)
from priceprobe.models.caching import WarmStart, until_data_changes, until_prior_changes
from priceprobe.models.effective import EffectiveCounts
from priceprobe.models.inference.mixture import Sites
from priceprobe.models.latent import FINE, QUICK, Accuracy, LatentGP
from priceprobe.models.prior import Prior, smooth_parts
from priceprobe.models.revenue_curve import RevenueCurve
from priceprobe.models.time.history import MERGED_AT_ONCE, Slot
from priceprobe.models.timed import TimedModel
from priceprobe.outcomes import Outcomes

_KNOTS, _MEMORY = 40, 16
#: Batches of rounds that may wait to become a slot.
_MOST_WAITING = 1000

# The statistics kept per reserve. Cell j holds second bids above reserve j, up to and at the next reserve.
(_ROUNDS, _SOLD, _REVENUE, _SQUARES, _UNSOLD_OR_AT, _AT, _IN_CELL, _CELL_SUM, _CELL_SQUARES, _AT_NEXT) = range(10)


class CensoredBids(TimedModel, AuctionModel):
    """Expected profit at each reserve of a second-price auction, from (reserve, revenue) alone.

    Args:
        reserves: In any currency and order.
        unsold: The worth of an unsold item. In a policy or a live test, that of the market stands in its place.
        prior: The mixture of GPs on the log odds of q.
        drift: Whether to forget the rounds before a clear change in revenue or fill rate at the same reserves.
    """

    # Its priors are about the top reserve, whichever that is.
    keeps_scale = False
    takes_groups = True
    _sites: WarmStart[Sites] = WarmStart()

    def __init__(self, reserves: Any, unsold: float = 0.0, prior: Prior = WIN_PRIOR, drift: bool = True) -> None:
        super().__init__(reserves)
        smooth_parts(prior)
        self.unsold, self.prior, self.drift = as_number(unsold, "unsold", low=0), tuple(prior), drift

    def reset(self, runs: int | None = None) -> Self:
        self._pending: list[Outcomes] = []
        return super().reset(runs)

    def slots(self) -> list[Slot]:
        self._digest()
        return super().slots()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state | {"history": format_1.with_statistics(state["history"], _AT_NEXT + 1)})

    def observe_revisions(self, revisions: list[Outcomes]) -> None:
        super().observe_revisions(revisions)
        self._digest()

    def update_rounds(self, reserve: Any, revenue: Any) -> Self:
        super().update_rounds(reserve, revenue)._digest()
        return self

    def absorb(self, increment: Outcomes) -> None:
        super().absorb(increment)
        self._pending.append(increment)
        if len(self._pending) >= _MOST_WAITING:
            self._digest()

    @until_data_changes
    def belief(self) -> RevenueCurve:
        curve = self._fit(self._sites, QUICK)
        self._sites = curve.wins.sites
        return curve

    def earnings(self, unsold: float) -> RevenueCurve:
        return replace(self.belief(), unsold=unsold / self.scale)

    @until_data_changes
    def curve(self) -> RevenueCurve:
        """The posterior, worked out afresh and to a tighter tolerance than a policy needs."""
        return self._fit(None, FINE)

    def joint_draws(self, n: int) -> AuctionDraws:
        return self.draws_from(*self.curve().parts(n))

    def draws_from(self, hazard: Tensor, cell_noise: Tensor, wins: Tensor) -> AuctionDraws:
        """Given draws of the `RevenueCurve.parts`."""
        curve, at_most = replace(self.curve(), unsold=0.0), second_at_most(hazard)
        fill, cell = 1 - at_most * (1 - wins), curve.cell.loc + curve.cell.scale * cell_noise
        second_bids = (1 - at_most)[..., curve.order], cell[..., curve.order] * self.scale
        return AuctionDraws(curve.profit(hazard, cell_noise, wins) * self.scale, fill[..., curve.order], second_bids)

    def effective_counts(self) -> EffectiveCounts:
        total = self._statistics()
        return EffectiveCounts(self.x[self.order], total[_ROUNDS], total[_SOLD], order=self._sorting()[1])

    def curves(self, n: int, prices: Tensor) -> Tensor:
        return self.curve().sample((n,))[..., positions(prices, self.prices.cpu().numpy(), "reserve")] * self.scale

    @until_data_changes
    def _statistics(self) -> Tensor:
        """``(statistics, runs, reserves)`` over the rounds that have not been forgotten."""
        total = self.visitors.new_zeros(_AT_NEXT + 1, *self.visitors.shape)
        for slot in self.slots():
            total += slot.counts.to(total)
        return total

    @until_prior_changes
    def _latent(self) -> LatentGP:
        return LatentGP(reserve_features(self.x[self.order])[None], self.prior, _KNOTS)

    def binomials(self) -> Tensor:
        """``(2, 2, runs, reserves)`` the trials and successes behind q, and those behind the hazards. Ascending."""
        total = self._statistics()
        # At reserve 0 a sale and no sale both pay nothing, so those rounds say nothing of q.
        wins = total[[_UNSOLD_OR_AT, _AT]] * (self.x[self.order] > 0)
        # A round is at risk in cell j if it could have shown a bid there and did not show a higher one.
        at_risk = (total[_UNSOLD_OR_AT] + total[_IN_CELL]).cumsum(-1)
        return torch.stack([wins, torch.stack([at_risk, total[_IN_CELL]])])

    def _fit(self, sites: Sites | None, accuracy: Accuracy) -> RevenueCurve:
        reserves, total = self.x[self.order], self._statistics()
        (trials, successes), (at_risk, inside) = self.binomials()
        lower = at_risk - inside
        prior_inside, prior_lower = hazard_prior(inside, at_risk)
        hazard = dist.Beta(inside + prior_inside, lower + prior_lower, validate_args=False)
        at_next = total[_AT_NEXT] / hazard.concentration1
        implied = [implied_log_odds(hazard.mean, at_next, gp.bidders) for gp in smooth_parts(self.prior)]
        wins = self._latent().fit(trials, successes, None, sites, accuracy, torch.stack(implied, 1))
        # Bids in the last cell, or in one far wider than the rest, are expected near its lower end.
        width = reserves.diff(append=reserves[-1:] + typical_reserve(reserves)).clamp(max=typical_reserve(reserves))
        middle, count = reserves + width / 2, inside + 1
        mean = (total[_CELL_SUM] + middle) / count
        scatter = ((total[_CELL_SQUARES] + middle.square()) / count - mean.square()).clamp(min=0)
        cell = dist.Normal(mean, ((scatter + width.square() / 12 / count) / count).sqrt(), validate_args=False)
        return RevenueCurve(reserves, hazard, cell, wins, float(self.unsold / self.scale), self._sorting()[1])

    def _digest(self) -> None:
        """Turn the waiting rounds into one slot of statistics."""
        if not self._pending:
            return
        waiting, self._pending = Outcomes.joined(self.prices, self._pending), []
        arm, paid = waiting.rounds()
        reserves, arm, paid = self.x[self.order], self.order.argsort()[arm], self.scaled(paid)
        cell = torch.searchsorted(reserves * (1 + TIE), paid.contiguous()) - 1
        seen, sold, clipped = cell >= arm, paid >= reserves[arm] / 2, paid.clamp(max=BIDS.large_bid)
        at_next = torch.searchsorted(reserves * (1 - TIE), paid.contiguous()) - 1 > cell
        squares = torch.where(clipped < paid, clipped.square(), waiting.squared(paid))
        columns = [torch.ones_like(paid), sold, clipped, squares, ~seen, sold & ~seen]
        columns += [seen, seen * paid, seen * waiting.squared(paid), seen & at_next]
        counts = paid.new_zeros(len(columns), *self.visitors.shape)
        for row, column in enumerate(columns):
            place = arm if row < _IN_CELL else cell.clamp(min=0)
            counts[row].scatter_add_(1, place, waiting.counted(column.to(paid.dtype)))
        self.history.add(counts)
        if self.drift and len(self.history.slots) > 1:
            kept = self._since_change(torch.stack([slot.counts[: _SQUARES + 1] for slot in self.history.slots], 2))
            if not kept.all():
                self.history.forget(kept[..., None])
        if self.history.mergeable() >= _MEMORY + MERGED_AT_ONCE:
            self.history.merge(_MEMORY)

    @staticmethod
    def _since_change(slots: Tensor) -> Tensor:
        """``(runs, slots)`` mask of the slots after the clearest change, comparing like reserve with like."""
        running = slots.cumsum(2)
        old, total = running[:, :, :-1], running[:, :, -1:]
        rounds = total[_ROUNDS].clamp(min=1)
        mean = total[[_SOLD, _REVENUE]] / rounds
        variance = (total[[_SOLD, _SQUARES]] / rounds - mean.square()).clamp(min=0)
        excess = old[_SOLD : _REVENUE + 1].sum(-1) - (old[_ROUNDS] @ mean.mT)[..., 0]
        noise = ((old[_ROUNDS] - old[_ROUNDS].square() / rounds) @ variance.mT)[..., 0]
        # The extra variance keeps one or two rare, large bids from passing for a change.
        extra = torch.stack(
            [torch.ones_like(noise[0, :, :1]), (total[_SQUARES].sum(-1) / rounds.sum(-1) * BIDS.large_bid**2)]
        )
        size, split = (excess.abs() / (noise + extra + 1e-12).sqrt()).amax(0).max(-1, keepdim=True)
        return (size < BIDS.alarm) | (torch.arange(slots.shape[2], device=slots.device) > split)

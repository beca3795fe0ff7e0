"""The default demand model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from priceprobe.analysis.lag import Lag
from priceprobe.core.checks import TIE, as_count
from priceprobe.core.errors import InputError
from priceprobe.models import format_1
from priceprobe.models.base import PriceModel
from priceprobe.models.caching import WarmStart, until_data_changes, until_prior_changes
from priceprobe.models.effective import EffectiveCounts
from priceprobe.models.inference.mixture import LogitMixture, Sites
from priceprobe.models.latent import FINE, QUICK, Accuracy, LatentGP
from priceprobe.models.prior import DEMAND_PRIOR, Prior, TrainableComponent, price_features, smooth_parts
from priceprobe.models.time.drift import relevance
from priceprobe.models.time.history import MAX_LAG, MERGED_AT_ONCE
from priceprobe.models.time.levels import block_levels
from priceprobe.models.timed import TimedModel
from priceprobe.models.training import Marginal, Method, Training, train
from priceprobe.outcomes import Outcomes

#: The knots double each time the visitors grow sixfold beyond the first few thousand.
_FEW_VISITORS, _GROWTH, _MOST_KNOTS = 5000, 6, 160
#: The weight that the untrained components keep, for a product unlike those in the training data.
_UNTRAINED = 0.1


class LogitGP(TimedModel):
    """A mixture of GPs and steps on the log odds of buying, with a binomial likelihood. Most of them only fall.

    Each `update` is a block with a level of its own, so a promotion is not credited to the prices that ran in it.
    Blocks that give their ``age`` teach the model how late sales and returns come at each price.

    Args:
        prices: In any currency and order.
        prior: The mixture's parts: one or more `Component`, and at most one `Steps`.
        drift: Whether to forget the blocks before a lasting change in demand.
        memory: Older blocks are merged into this many slots.
        knots: How many prices the GPs are resolved at: 80, or 20 in a policy, doubling as data grows, up to 160.
    """

    features: Tensor
    lag: Lag
    separates_blocks = True
    _sites: WarmStart[tuple[int, Sites]] = WarmStart()

    def __init__(
        self,
        prices: Any,
        prior: Prior = DEMAND_PRIOR,
        drift: bool = True,
        memory: int = 10,
        knots: int | None = None,
    ) -> None:
        super().__init__(prices)
        if any(gp.bidders for gp in smooth_parts(prior)):
            raise InputError("bidders= is for the prior of CensoredBids; drop it from this Component.")
        self.prior, self.drift, self.memory = tuple(prior), drift, as_count(memory, "memory")
        self.knots = None if knots is None else as_count(knots, "knots", low=2)
        self.register_buffer("features", price_features(self.x[None, self.order]))

    def reset(self, runs: int | None = None) -> Self:
        super().reset(runs)
        self.lag = Lag(*self.visitors.shape)
        return self

    def price_each_run(self, prices: Tensor) -> Self:
        """Give each run ascending ``(runs, prices)`` of its own, so that many products fit as one batch.

        Only `own_curves` and `belief` speak for them; prices passed to other methods still mean the shared list.
        """
        self.features = price_features(prices / prices[:, -1:].clamp(min=1e-300))
        self._prior_cache.clear()
        return self.reset(len(prices))

    def own_curves(self, n: int) -> Tensor:
        """``(n, runs, prices)`` draws at each run's own prices."""
        return self.mixture().sample((n,))

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"lag": self.lag.state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        lag = state["lag"]
        if isinstance(lag, list):
            lag = format_1.lag_by_price(lag, self.sales[:, self.order].cpu().numpy())
            self.features = price_features(self.x[None, self.order])
        self.lag.restore(lag)

    def observe(self, outcomes: Outcomes) -> None:
        earlier = self._ledger.open.get(outcomes.block)
        if earlier is not None:
            self._learn_lag(earlier, outcomes)
        super().observe(outcomes)

    def observe_revisions(self, revisions: list[Outcomes]) -> None:
        for earlier, later in pairwise(revisions):
            self._learn_lag(earlier, later)
        super().observe_revisions(revisions)

    def _learn_lag(self, earlier: Outcomes, later: Outcomes) -> None:
        if earlier.age is not None:
            ages = earlier.age, earlier.age + 1 if later.age is None else later.age
            counts = (torch.stack([each.visitors, each.sales])[None, ..., self.order] for each in (earlier, later))
            self.lag.revise(np.minimum(ages, MAX_LAG), *(each.cpu().numpy() for each in counts))

    def spread(self, runs: int) -> Self:
        lag = self.lag
        super().spread(runs)
        self.lag = lag.repeated(runs)
        return self

    def _blocks_held(self) -> list[Outcomes]:
        visitors, sales = (each[..., self.order.argsort()].unbind(1) for each in self._blocks())
        return [Outcomes(n, s, timed=slot.timed) for n, s, slot in zip(visitors, sales, self.slots(), strict=True)]

    def absorb(self, increment: Outcomes) -> None:
        super().absorb(increment)
        counts = torch.stack([increment.visitors, increment.sales])[..., self.order]
        self.history.add(counts, increment.block, increment.age, increment.timed)
        waiting = 2 * self.lag.longest + 2
        if increment.timed and self.history.mergeable(waiting) >= self.memory + MERGED_AT_ONCE:
            self._merge(waiting)

    @until_data_changes
    def belief(self) -> LogitMixture:
        knots, earlier = self._resolution(QUICK), self._sites
        mixture = self._fit(earlier[1] if earlier and earlier[0] == knots else None, QUICK)
        self._sites = knots, mixture.sites
        return mixture

    @until_data_changes
    def mixture(self) -> LogitMixture:
        """The posterior, worked out afresh and to a tighter tolerance than a policy needs."""
        return self._fit(None, FINE)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        x, listed = self.scaled(prices), self.x[self.order]
        outside = (x < listed[0] - TIE) | (x > listed[-1] + TIE) | x.isnan()
        if outside.any():
            raise InputError(
                f"Price {prices[outside][0]:g} is outside the model's range, {self.prices.min():g} to "
                f"{self.prices.max():g}; list it among the prices, with no visitors, to extrapolate."
            )
        logits = self.mixture().logits(n)
        if len(listed) == 1:
            return logits.sigmoid().expand(-1, -1, len(x))
        below = (torch.searchsorted(listed, x.detach().contiguous(), right=True) - 1).clamp(0, len(listed) - 2)
        passed = ((x - listed[below]) / listed.diff()[below]).clamp(0, 1)
        # The change between two listed prices may come early or late: its odds of having come are lognormal.
        early = passed * torch.randn_like(logits).exp_()[..., below]
        return logits[..., below].lerp(logits[..., below + 1], early / (early + 1 - passed)).sigmoid()

    @until_data_changes
    def effective_counts(self) -> EffectiveCounts:
        """The counts, allowing for lag and drift, and the blocks' levels."""
        if not self.history.slots:
            return super().effective_counts()
        visitors, sales = self._blocks()
        if self.drift and any(slot.timed for slot in self.history.slots[1:]):
            weight = self._relevance(visitors, sales)[0]
            visitors, sales = visitors * weight, sales * weight
        prices = None if any(slot.timed for slot in self.history.slots) else self.features[..., 0]
        levels = block_levels(visitors, sales, prices) if visitors.shape[1] > 1 else None
        return EffectiveCounts(self.x[self.order], visitors.sum(1), sales.sum(1), levels, self._sorting()[1])

    def learn(self, batches: Sequence[PriceModel], method: Method) -> Training:
        """Trains the first GP of the prior, on the Gaussian sites that stand for the counts."""
        alike = cast(Sequence[LogitGP], batches)
        data = [(each.features.expand(each.runs, -1, -1), *each.sites()) for each in alike]
        component = TrainableComponent(smooth_parts(self.prior)[0], sum(each.runs for each in alike))
        total = sum(each.weight for each in self.prior)
        untrained = [replace(each, weight=_UNTRAINED * each.weight / total) for each in self.prior]

        def options(drawn: list[dict[str, Any]]) -> dict[str, Any]:
            return {"prior": (*(component.at(each, (1 - _UNTRAINED) / len(drawn)) for each in drawn), *untrained)}

        return train(Marginal(component, data, options, mixes=True), method)

    def sites(self) -> tuple[Tensor, Tensor]:
        """``(runs, prices)`` precision and value of the log odds that stand for the counts, by ascending price."""
        mixture, levels = self.mixture(), self.effective_counts().levels
        weights = mixture.log_weights[:, None, : len(mixture.strict)].softmax(-1)
        precision, shift = (
            (weights @ each.unflatten(0, (self.runs, -1))[..., : len(self.prices)])[:, 0] for each in mixture.sites
        )
        value = torch.where(precision > 1e-6, shift / precision, 0)
        return precision, value if levels is None else value - levels.offset

    def _fit(self, sites: Sites | None, accuracy: Accuracy) -> LogitMixture:
        counts = self.effective_counts()
        latent = self._latent(self._resolution(accuracy))
        mixture = latent.fit(counts.visitors, counts.sales, counts.levels, sites, accuracy)
        return replace(mixture, order=self._sorting()[1])

    def _resolution(self, accuracy: Accuracy) -> int:
        """Detail between knots can only be learned from much data, and costs the cube of their number."""
        doublings = math.log(max(float(self.visitors.sum(-1).max()) / _FEW_VISITORS, 1), _GROWTH)
        return min(self.knots or min(accuracy.knots * 2 ** math.ceil(doublings), _MOST_KNOTS), len(self.prices))

    @until_prior_changes
    def _latent(self, knots: int) -> LatentGP:
        return LatentGP(self.features, self.prior, knots)

    def _blocks(self) -> tuple[Tensor, Tensor]:
        """``(runs, slots, prices)`` counts, with the young ones weighed by what is still to come."""
        counts = self.history.stacked().to(self.prices)
        if self.lag.longest:
            ages = [MAX_LAG if slot.age is None else slot.age for slot in self.history.slots]
            known = counts.transpose(1, 2).cpu().numpy()
            reported = self.lag.reported(ages, self.lag.trust(ages, *known))
            counts = counts.new_tensor(np.stack(reported.weigh(*known))).transpose(1, 2)
        return torch.maximum(counts[0], counts[1]), counts[1]

    def _relevance(self, visitors: Tensor, sales: Tensor) -> tuple[Tensor, Tensor]:
        timed = torch.tensor([slot.timed for slot in self.history.slots[1:]], device=visitors.device)
        return relevance(visitors, sales, self.features[0, :, 1], timed)

    def _merge(self, waiting: int) -> None:
        if self.drift:
            # A change is made final only once it lies among the blocks to be merged. A later one may yet prove brief.
            weight = self._relevance(*self._blocks())[1]
            recent = (weight[:, self.history.mergeable(waiting) - 1, None] < 1).any(-1, keepdim=True)
            self.history.forget(weight.masked_fill(recent, 1))
        visitors, sales = self._blocks()
        rates = block_levels(visitors, sales).rates

        def combine(group: list[int]) -> Tensor:
            # Visitors of a lifted block count for more, so that merging does not confound level with price.
            traffic = visitors[:, group].sum(-1, keepdim=True) + 1e-12
            usual = (traffic * rates[:, group]).sum(1) / traffic.sum(1)
            return torch.stack([(visitors[:, group] * rates[:, group]).sum(1) / usual, sales[:, group].sum(1)])

        self.history.merge(self.memory, waiting, combine)

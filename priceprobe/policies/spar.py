"""BMAB-SPAR (Rhuggenaath, Akcay, Zhang and Kaymak).

The selection rules are the supplement's. The updates and the drifting variant are reconstructions.
"""

import math
from collections import deque
from typing import Any, cast

import torch
from torch import Tensor

from priceprobe.core.checks import TIE, as_count, as_number, unknown
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import POSTED
from priceprobe.models.conjugate import BetaBernoulli, NormalRevenue
from priceprobe.models.inference.noise import next_seed, normal_noise
from priceprobe.models.registry import ModelSource, build
from priceprobe.models.settings import is_built_in
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import SPLIT_DRAWS, LoopPolicy, Setting, pick, winners
from priceprobe.policies.spar_rounds import NOISE, Terms, evidence_of, play_rounds, score, untried_score

#: The compiled loop plays up to so many rounds at once, and fewer where runs × rounds × reserves would pass the second.
_MOST_ROUNDS, _MOST_CELLS = 128, 2**20


class SPAR(LoopPolicy):
    """Plays the reserve with the highest (chance of a sale) × (revenue given a sale).

    No sale is a failure for every reserve at or above the one set. A sale for y is a success for every reserve
    up to y, and y counts as a revenue for those from the one set up to y.

    Args:
        rule: ``"index"`` takes the posterior mean plus variance of the chance; ``"alt1"`` samples the chance;
            ``"alt2"`` also samples the revenue, with variance 1 / times selected.
        sale_model: The posterior of a sale. A model on the reserves, or a function that makes one.
        revenue_model: The posterior of revenue given a sale, likewise.
        split: Spread a batch over many samples of the rule.
    """

    kinds = ("auction",)
    takes_groups = True

    def __init__(
        self,
        rule: str = "index",
        sale_model: ModelSource = BetaBernoulli,
        revenue_model: ModelSource = NormalRevenue,
        split: bool = False,
    ) -> None:
        if rule not in NOISE:
            raise unknown("rule", rule, list(NOISE))
        if split and rule == "index":
            raise InputError("The 'index' rule has one best reserve and cannot split; use 'alt1' or 'alt2'.")
        self.rule, self.split, self._sources = rule, split, (sale_model, revenue_model)
        self.autograd = self._sources != (BetaBernoulli, NormalRevenue)

    def start(self, setting: Setting) -> None:
        super().start(setting)
        # Each is told a count and a sum per reserve, as a model of posted prices is.
        built = (build(source, setting.prices, POSTED) for source in self._sources)
        self.sale, self.revenue = (each.to(setting.prices.device).spread(setting.runs) for each in built)
        for model in (self.sale, self.revenue):
            if model.prices.shape != setting.prices.shape or not torch.allclose(
                model.prices, setting.prices, rtol=TIE, atol=0
            ):
                raise InputError(f"The model's reserves {model.prices.tolist()} must be the market's, in order.")
        self.selected = setting.zeros()
        self._untried = untried_score(setting.prices / setting.scale)
        self._loop_rounds = min(max(_MOST_CELLS // self.selected.numel(), 1), _MOST_ROUNDS)
        self._floors = (setting.prices * (1 - TIE)).cpu().numpy()

    def scores(self, draws: int = 1) -> Tensor:
        """``(draws, runs, reserves)`` values of the rule, as a fraction of the top reserve."""
        sale, revenue = self.sale.belief(), self.revenue.belief().mean
        chance = (sale.variance + sale.mean).unsqueeze(0) if self.rule == "index" else sale.sample((draws,))
        doubt = normal_noise(*chance.shape).to(chance) if self.rule == "alt2" else 0.0
        return score(chance, revenue, doubt, self.selected.clamp(min=1), self.setting.unsold / self.setting.scale)

    def shares(self, seen: int, batch: int) -> Tensor:
        scores = self.scores(min(batch, SPLIT_DRAWS) if self.split else 1)
        return winners(torch.where(self.selected == 0, self._untried, scores))

    def observe(self, outcomes: Outcomes) -> None:
        arms, paid = outcomes.rounds()
        counts = outcomes.counted(torch.ones_like(paid, dtype=torch.float64))
        self.selected.scatter_add_(1, arms, counts)
        trials, sales, revenues, total = evidence_of(arms, paid, counts, self._floors, self.setting.scale).unbind(1)
        self.sale.observe(Outcomes(trials, sales))
        self.revenue.observe(Outcomes(revenues, total))

    def rounds_at_once(self) -> int:
        default_models = (type(self.sale), type(self.revenue)) == (BetaBernoulli, NormalRevenue)
        return self._loop_rounds if default_models and is_built_in(type(self)) else 0

    def choices(self, revenues: Tensor) -> Tensor:
        sale, revenue, setting = cast(BetaBernoulli, self.sale), cast(NormalRevenue, self.revenue), self.setting
        forced = self._forced()[:, : revenues.shape[1]]
        noise = normal_noise(self._loop_rounds, setting.runs, NOISE[self.rule] * len(setting.prices))
        held = self._totals().transpose(0, 1), self.selected
        terms = Terms(sale.a, sale.b, revenue.prior_count, setting.scale, setting.unsold / setting.scale)
        return play_rounds(revenues, forced, noise, next_seed(), *held, revenue.x, self._floors, terms)

    def _forced(self) -> Tensor:
        """``(runs, rounds)`` the reserves to play in the next rounds, or −1 where the rule chooses."""
        return torch.full((self.setting.runs, self._loop_rounds), -1)

    def _totals(self) -> Tensor:
        return torch.stack([self.sale.visitors, self.sale.sales, self.revenue.visitors, self.revenue.sales])


class NonStationarySPAR(SPAR):
    """BMAB-SPAR-NS. The five values are published; what each one does is our reading of its name.

    Args:
        explore: The chance of a uniformly random reserve (p_ex).
        threshold: A change is declared when mean revenue, as a fraction of the top reserve, differs by more than
            this between the last two blocks (τ).
        block: Rounds per block (q).
        window: Evidence from this many latest rounds is never discounted (w), rounded up to whole blocks.
        discount: On a change, older evidence is multiplied by this once for each round of the block (κ).
        options: As for `SPAR`.
    """

    def __init__(
        self,
        explore: float = 0.015,
        threshold: float = 0.003,
        block: int = 500,
        window: int = 1000,
        discount: float = 0.99,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.explore, self.discount = (as_number(explore, "explore", 0, 1), as_number(discount, "discount", 0, 1))
        self.threshold = as_number(threshold, "threshold", low=0)
        self.block, self.window = as_count(block, "block"), as_count(window, "window")

    def start(self, setting: Setting) -> None:
        super().start(setting)
        # The models' totals at the start of each block in the window.
        self._marks = deque([self._totals()], maxlen=math.ceil(self.window / self.block))
        self._even = setting.zeros() + self.explore / len(setting.prices)
        self._paid: list[Tensor] = []
        self._rounds = 0
        self._last_mean: Tensor | None = None

    def rounds_at_once(self) -> int:
        return min(super().rounds_at_once(), self.block - self._rounds)

    def _forced(self) -> Tensor:
        forced = super()._forced()
        exploring = torch.rand(forced.shape) < self.explore
        return torch.where(exploring, torch.randint_like(forced, len(self.setting.prices)), forced)

    def shares(self, seen: int, batch: int) -> Tensor:
        shares = self._even.add(super().shares(seen, batch), alpha=1 - self.explore)
        return shares if self.split or batch == 1 else self.setting.only(pick(shares))

    def observe(self, outcomes: Outcomes) -> None:
        super().observe(outcomes)
        self._paid.append(outcomes.rounds()[1])
        self._rounds += self._paid[-1].shape[1]
        if self._rounds < self.block:
            return
        mean = self.setting.scaled(torch.cat(self._paid, 1)).mean(1)
        if self._last_mean is not None:
            changed = ((mean - self._last_mean).abs() > self.threshold)[:, None]
            lost = self._marks[0] * changed * (1 - self.discount**self._rounds)
            self.sale.observe(Outcomes(-lost[0], -lost[1]))
            self.revenue.observe(Outcomes(-lost[2], -lost[3]))
            for mark in self._marks:
                mark -= lost
        self._marks.append(self._totals())
        self._last_mean, self._paid, self._rounds = mean, [], 0

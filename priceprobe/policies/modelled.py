"""A model at work in a market, which may list fewer prices than it does, or in another order."""

from typing import Any

import torch
from torch import Tensor

from priceprobe.analysis.deciding import Standing, standing
from priceprobe.analysis.summary import Summary, dearest_sold
from priceprobe.core.checks import Mask, positions
from priceprobe.core.stopping import Stopping
from priceprobe.models.beliefs import Belief, Selected
from priceprobe.models.checking import contradictions, counts_at, counts_confirm
from priceprobe.models.registry import ModelSource, build
from priceprobe.outcomes import Outcomes
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.base import Setting
from priceprobe.policies.objectives import objective_for

_SUMMARY_DRAWS = 1000


class Modelled:
    """A model of its own for ``setting.runs`` runs, each starting from whatever data ``source`` holds."""

    def __init__(self, source: ModelSource | None, setting: Setting) -> None:
        self.setting, device = setting, setting.prices.device
        self.model = build(source, setting.prices, setting.mechanism).to(device).spread(setting.runs)
        self.objective = objective_for(setting, self.model)
        place = positions(setting.prices, self.model.prices.cpu().numpy())
        same = place.tolist() == list(range(len(self.model.prices)))
        self._place = None if same else torch.from_numpy(place).to(device)

    def observe(self, outcomes: Outcomes) -> None:
        self.model.observe(outcomes if self._place is None else outcomes.moved(self._place, len(self.model.prices)))

    def belief(self) -> Belief:
        """The objective's, at the market's prices."""
        belief = self.objective.belief(self.model)
        return belief if self._place is None else Selected(belief, self._place)

    def profit(self, n: int) -> Tensor:
        """``(n, runs, prices)`` draws of profit per customer, in the user's currency."""
        return self.belief().sample((n,)).clamp(*self.objective.limits) * self.objective.margin

    def summary(self) -> Summary:
        """What the posterior says of each of the market's prices."""
        model, setting = self.model, self.setting
        arrays = self.profit(_SUMMARY_DRAWS), setting.prices, setting.margin, model.prices, model.sales
        profit, prices, margin, listed, sales = (each.cpu().numpy() for each in arrays)
        return Summary(profit, prices, margin, dearest_sold(listed, sales), sales.sum(-1))

    def standing(self, summary: Summary, runs: Mask, leader: Any, stopping: Stopping) -> Standing:
        """That of each ``leader`` in some of the runs of its `summary`."""
        own = counts_at(self.model, summary.prices)
        return standing(summary.of(runs), own and own.of(runs), leader[runs], stopping)

    def trusted(self, best: dict[int, int], stopping: Stopping) -> list[bool]:
        """For some runs and their best prices: whether the data agrees with the model, or alone confirms that price."""
        prices, order = (each.cpu().numpy() for each in self.model.prices.sort())
        estimates = [each.cpu().numpy()[:, order] for each in self.objective.estimates(self.model)]
        offered, margin = self.setting.prices.cpu().numpy(), self.setting.margin.cpu().numpy()
        return [
            not contradictions(self.model, run, prices, *(each[run] for each in estimates))
            or counts_confirm(self.model, run, offered, margin, position, stopping)
            for run, position in best.items()
        ]

    def progress(self, seen: int, batch: int) -> Progress:
        offered = slice(None) if self._place is None else self._place
        return Progress(
            seen, batch, self.setting.horizon, self.model.effective_counts(), offered, self.setting.mechanism
        )

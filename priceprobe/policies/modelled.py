"""A model at work in a market, which may list fewer prices than it does, or in another order."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from priceprobe.analysis.deciding import Standing, standing
from priceprobe.analysis.earning import Earning
from priceprobe.analysis.summary import Summary, dearest_sold
from priceprobe.core.checks import Mask, positions
from priceprobe.core.stopping import Stopping
from priceprobe.models.beliefs import Belief, Selected
from priceprobe.models.checking import contradictions, counts_at, counts_confirm
from priceprobe.models.registry import ModelSource, build
from priceprobe.outcomes import Outcomes
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.base import Setting
from priceprobe.policies.net import NetProfit
from priceprobe.policies.objectives import objective_for

_SUMMARY_DRAWS = 1000


class Modelled:
    """A model of its own for ``setting.runs`` runs, each starting from whatever data ``source`` holds."""

    def __init__(self, source: ModelSource | None, setting: Setting) -> None:
        self.setting, device = setting, setting.prices.device
        self.model = build(source, setting.prices, setting.mechanism).to(device).spread(setting.runs)
        self.objective = objective_for(setting, self.model)
        self.net = NetProfit(setting, self.model) if setting.valued or setting.stock else None
        self.model.value_model = self.net and self.net.value_model
        #: ``(prices,)`` money per unit of the belief that an acquisition gets.
        self.margin = self.objective.margin if self.net is None else torch.full_like(setting.margin, self.net.unit)
        place = positions(setting.prices, self.model.prices.cpu().numpy())
        same = place.tolist() == list(range(len(self.model.prices)))
        self._place = None if same else torch.from_numpy(place).to(device)

    def observe(self, outcomes: Outcomes) -> None:
        if self.net is not None:
            self.net.observe(outcomes)
        if outcomes.values is not None:
            outcomes = replace(outcomes, values=None)
        self.model.observe(outcomes if self._place is None else outcomes.moved(self._place, len(self.model.prices)))

    def _belief(self) -> Belief:
        """The objective's, at the market's prices."""
        belief = self.objective.belief(self.model)
        return belief if self._place is None else Selected(belief, self._place)

    def summary(self) -> Summary:
        """What the posterior says of each of the market's prices."""
        model, setting = self.model, self.setting
        draws = self._belief().sample((_SUMMARY_DRAWS,)).clamp(*self.objective.limits)
        # NumPy keeps this layout, in which it takes each draw's best price several times as fast.
        draws = draws.permute(1, 2, 0).contiguous().permute(2, 0, 1)
        arrays = draws, self.objective.margin, setting.prices, setting.margin, model.prices, model.sales
        values, worth, prices, margin, listed, sales = (each.cpu().numpy() for each in arrays)
        earning = Earning(worth) if self.net is None else self.net.earning(_SUMMARY_DRAWS)
        summary = Summary(
            earning(values),
            prices,
            earning.mean_worth if earning.valued else margin,
            dearest_sold(listed, sales),
            sales.sum(-1),
        )
        return summary if setting.mechanism.sees_revenue else replace(summary, rates=values, earning=earning)

    def standing(self, summary: Summary, runs: Mask, leader: Any, stopping: Stopping) -> Standing:
        """That of each ``leader`` in some of the runs of its `summary`."""
        own = counts_at(self.model, summary.prices)
        return standing(summary.of(runs), own and own.of(runs), leader[runs], stopping)

    def trusted(self, best: dict[int, int], stopping: Stopping) -> list[bool]:
        """For some runs and their best prices: whether the data agrees with the model, or alone confirms that price."""
        prices, order = (each.cpu().numpy() for each in self.model.prices.sort())
        estimates = [each.cpu().numpy()[:, order] for each in self.objective.estimates(self.model)]
        offered, margin = self.setting.prices.cpu().numpy(), self.setting.margin.cpu().numpy()
        earning = Earning(margin, self.setting.unsold, self.net.stock if self.net else None)
        runs = np.arange(self.setting.runs)
        return [
            not contradictions(self.model, run, prices, *(each[run] for each in estimates))
            or counts_confirm(self.model, run, offered, earning.of(runs == run), position, stopping)
            for run, position in best.items()
        ]

    def for_acquisition(self, seen: int, batch: int) -> tuple[Belief, Progress]:
        """A belief whose product with `margin` is profit, and where the runs stand."""
        belief, noise = (self._belief(), None) if self.net is None else self.net.belief(self._belief())
        offered, setting = slice(None) if self._place is None else self._place, self.setting
        counts = self.model.effective_counts()
        return belief, Progress(seen, batch, setting.horizon, counts, offered, setting.mechanism, noise)

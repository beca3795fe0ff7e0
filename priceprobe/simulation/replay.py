"""One run of a study, step by step."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from priceprobe.core.checks import Array, as_count
from priceprobe.core.errors import InputError
from priceprobe.models.base import PriceModel
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, Setting
from priceprobe.policies.modelled import Modelled
from priceprobe.simulation import chunk
from priceprobe.simulation.job import Job

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Run:
    """One run of one policy, from `Study.replay`. A step is a batch of customers, and step 0 is before the first.

    Attributes:
        history: A row for each step and each price offered in it: ``step``, the ``customers`` served by its end,
            ``price``, ``visitors``, and the ``sales`` known at the end of the step.
        steps: How many there are, those of a warm start included.
    """

    history: pd.DataFrame
    steps: int
    _policy: BasePolicy
    _setting: Setting
    #: What the policy was told in each step. The last is that step's own block; the others revise earlier ones.
    _told: list[list[Outcomes]]

    def model(self, step: int | None = None) -> PriceModel:
        """The policy's model after ``step`` steps, or all. If it has none, the default model on the same outcomes."""
        modelled = Modelled(self._policy.model_source(), self._setting)
        for told in self._told[: self._step(step)]:
            for outcomes in told:
                modelled.observe(outcomes)
        return modelled.model.unbatched()

    def plot(self, step: int | None = None, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        """The prices offered up to a step, beside the posterior after it."""
        from priceprobe.simulation.plots import plot_offers

        shown = self.history[self.history["step"] <= self._step(step)]
        extent = self.history["customers"].max(), self._setting.prices.numpy()
        left, right = plot_offers(shown, *extent, self._setting.mechanism, axes)
        return left, self.model(step).plot(ax=right)

    def _step(self, step: int | None) -> int:
        if step is not None and as_count(step, "step", low=0) > self.steps:
            raise InputError(f"step={step} is past the end of this run; give 0 to {self.steps}.")
        return self.steps if step is None else int(step)

    def __repr__(self) -> str:
        return f"Run of {self.steps:,} steps\n{self.history}"


def replay(job: Job, policy: BasePolicy, row: int, plays: Array) -> Run:
    """Run a chunk again, and keep what one of its runs was told. ``plays`` is what that run did the first time."""
    told: list[list[Outcomes]] = []
    result = chunk.run(job, watch=lambda outcomes: told.append([each.of_run(row) for each in outcomes]))
    if not np.array_equal(result["plays"][row], plays):
        raise InputError(
            f"Policy {job.label!r} or its market does not behave as it did in this study; run simulate again, and "
            "draw any random numbers from torch's generator."
        )
    visitors, sales = (
        np.stack([getattr(step[-1], name)[0].numpy() for step in told]) for name in ("visitors", "sales")
    )
    step, arm = visitors.nonzero()
    columns = {"step": step + 1, "customers": visitors.sum(1).cumsum()[step], "price": job.market.prices[arm]}
    history = pd.DataFrame(columns | {"visitors": visitors[step, arm], "sales": sales[step, arm]})
    setting = replace(chunk.setting_of(job, torch.device("cpu")), runs=1)
    return Run(history.astype({"customers": int, "visitors": int, "sales": int}), len(told), policy, setting, told)

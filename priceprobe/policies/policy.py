"""A model and an acquisition, as a policy."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from priceprobe.checks import positions
from priceprobe.models.base import PriceModel
from priceprobe.outcomes import Outcomes
from priceprobe.policies.acquisitions import Acquisition, Progress, Thompson
from priceprobe.policies.base import BasePolicy, Setting, pick

#: A model, or a function (such as a model class) that makes one from the prices.
ModelSource = PriceModel | Callable[[Tensor], PriceModel]


def started_model(source: ModelSource, setting: Setting) -> PriceModel:
    """A model of its own for ``setting.runs`` runs, holding whatever data ``source`` holds."""
    model = copy.deepcopy(source) if isinstance(source, torch.nn.Module) else source(setting.prices)
    if not isinstance(model, PriceModel):
        raise ValueError(
            f"{type(model).__name__} is not a PriceModel. Wrap a BoTorch GP as "
            "models.BoTorchModel(prices, SingleTaskGP), and a Pyro model as models.PyroModel(prices, program)."
        )
    if len(model.prices) != len(setting.prices):
        raise ValueError(
            f"The model has {len(model.prices)} prices and the market {len(setting.prices)}; give both the same."
        )
    return model.to(setting.prices.device).spread(setting.runs)


class Policy(BasePolicy):
    """Price by an acquisition on a demand model's posterior.

    Args:
        model: A model on the market's prices, or a function that makes one. Data it holds is kept as a prior.
        acquisition: Thompson sampling by default.
        random_start: While there is no data, pick the price uniformly at random, as the paper's GP policies do.
    """

    kinds: tuple[str, ...] = ("posted",)

    def __init__(self, model: ModelSource, acquisition: Acquisition | None = None, random_start: bool = False):
        self.source, self.acquisition, self.random_start = model, acquisition or Thompson(), random_start

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.model = started_model(self.source, setting)
        # The model may list the prices in another order than the market does.
        order = positions(self.model.prices, setting.prices.cpu().numpy(), "The model's price")
        self._order = torch.from_numpy(order).to(setting.prices.device)
        self._back = self._order.argsort()
        self._margin = setting.scaled(setting.margin)[self._order]

    def shares(self, seen: int, batch: int) -> Tensor:
        if self.random_start and not seen and not self.model.visitors.any():
            return self.setting.only(pick(self.setting.zeros() + 1))
        shares = self.acquisition(self.model.belief(), self._margin, Progress(seen, batch, self.setting.horizon))
        return shares.index_select(-1, self._back)

    def observe(self, outcomes: Outcomes) -> None:
        visitors, sales = (each.index_select(1, self._order) for each in (outcomes.visitors, outcomes.sales))
        arm = None if outcomes.arm is None else self._back[outcomes.arm]
        self.model.observe(replace(outcomes, visitors=visitors, sales=sales, arm=arm))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r}, {self.acquisition!r})"

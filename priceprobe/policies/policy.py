"""A model and an acquisition, as a policy."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from priceprobe.core.checks import positions
from priceprobe.core.errors import InputError
from priceprobe.models import Belief, CensoredBids, LogitGP, PriceModel
from priceprobe.outcomes import Outcomes
from priceprobe.policies.acquisitions import Acquisition, Progress, Thompson
from priceprobe.policies.base import BasePolicy, Setting, pick

#: A model, or a function (such as a model class) that makes one from the prices.
ModelSource = PriceModel | Callable[[Tensor], PriceModel]


def default_model(setting: Setting) -> PriceModel:
    return LogitGP(setting.prices) if setting.kind == "posted" else CensoredBids(setting.prices, setting.unsold)


def started_model(source: ModelSource | None, setting: Setting) -> PriceModel:
    """A model of its own for ``setting.runs`` runs, holding whatever data ``source`` holds."""
    source = default_model(setting) if source is None else source
    model = copy.deepcopy(source) if isinstance(source, torch.nn.Module) else source(setting.prices)
    if not isinstance(model, PriceModel):
        raise InputError(
            f"{type(model).__name__} is not a PriceModel. Wrap a BoTorch GP as "
            "models.BoTorchModel(prices, SingleTaskGP), and a Pyro model as models.PyroModel(prices, program)."
        )
    return model.to(setting.prices.device).spread(setting.runs)


class _Some:
    """A belief at some of its prices."""

    def __init__(self, belief: Belief, place: Tensor) -> None:
        self._belief, self._place = belief, place

    def __getattr__(self, name: str) -> Any:
        return getattr(self._belief, name)[..., self._place]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._belief.sample(sample_shape)[..., self._place]


class Policy(BasePolicy):
    """Price by an acquisition on a demand model's posterior.

    Args:
        model: A model that lists the market's prices, or a function that makes one. Data it holds is kept as a prior.
            By default `LogitGP`.
        acquisition: Thompson sampling by default.
        random_start: While there is no data, pick the price uniformly at random, as the paper's GP policies do.
    """

    kinds: tuple[str, ...] = ("posted",)

    def __init__(
        self, model: ModelSource | None = None, acquisition: Acquisition | None = None, random_start: bool = False
    ):
        self.source, self.acquisition, self.random_start = model, acquisition or Thompson(), random_start

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.model = started_model(self.source, setting)
        # The model may list the prices in another order than the market does, and list more.
        place = positions(setting.prices, self.model.prices.cpu().numpy(), "The model lacks a price: the market's")
        same = place.tolist() == list(range(len(self.model.prices)))
        self._place = None if same else torch.from_numpy(place).to(setting.prices.device)
        self._margin = setting.scaled(setting.margin)

    def shares(self, seen: int, batch: int) -> Tensor:
        if self.random_start and not seen and not self.model.visitors.any():
            return self.setting.only(pick(self.setting.zeros() + 1))
        belief = self.model.belief() if self._place is None else _Some(self.model.belief(), self._place)
        return self.acquisition(belief, self._margin, Progress(seen, batch, self.setting.horizon))

    def observe(self, outcomes: Outcomes) -> None:
        self.model.observe(outcomes if self._place is None else outcomes.moved(self._place, len(self.model.prices)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r}, {self.acquisition!r})"

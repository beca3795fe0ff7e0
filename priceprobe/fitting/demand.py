"""Demand curves from a test of posted prices."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from priceprobe.analysis.earning import Earning
from priceprobe.core.checks import Array
from priceprobe.core.mechanisms import POSTED
from priceprobe.core.stock import Stock
from priceprobe.fitting.costs import Margins
from priceprobe.fitting.counts import Counts, Rows
from priceprobe.fitting.people import SurveyFit, answers_of
from priceprobe.fitting.pooling import counts_in_blocks
from priceprobe.fitting.posterior import batches, draws_for, draws_of, loaded, sold_before
from priceprobe.fitting.result import Fit
from priceprobe.fitting.worth import Worth, worth_of
from priceprobe.models.base import PriceModel
from priceprobe.models.inference.nuts import NUTS
from priceprobe.models.registry import ModelSource, build
from priceprobe.models.training import Training, as_method


@dataclass(frozen=True)
class Demand:
    """Fits the groups of a table, by the model from ``source``."""

    source: ModelSource | None
    margins: Margins
    train: str | NUTS | None
    seed: int
    #: Each group's.
    stocks: list[Stock | None]
    result: type[Fit] = Fit

    def separates_blocks(self, prices: Array) -> bool:
        return build(self.source, prices, POSTED).separates_blocks

    def untrained(self, source: ModelSource | None) -> "Demand":
        return replace(self, source=source, train=None)

    def __call__(self, rows: Rows, groups: list[int]) -> list[Fit]:
        given, answers = counts_in_blocks(rows), answers_of(rows)
        effective = [each.effective(counts) for each, counts in zip(answers, given, strict=True)] if answers else given
        # Draws can be stretched afterwards, but hyperparameters and levels must be learned from what the data is worth.
        fitted = effective if self.train or rows.block is not None else given
        first = build(self.source, given[groups[0]].prices, POSTED)
        together = [[groups[at] for at in batch] for batch in batches(first, [given[index] for index in groups])]
        training = None
        if self.train is not None:
            holding = [loaded(self.source, [fitted[index] for index in batch]) for batch in together]
            training = holding[0].learn(holding, as_method(self.train))
        size, fits = draws_for(len(groups)), {}
        own_rows = rows.members() if rows.worth is not None else None
        for batch in together:
            counts = [fitted[index] for index in batch]
            members = _members(self.source, counts, training)
            draws = np.concatenate([draws_of(each, counts, size // len(members)) for each in members], 1)
            for run, index in enumerate(batch):
                alone = members if len(groups) == 1 else None
                prices, margin = given[index].prices, self.margins[index][0]
                worth = Worth(Earning(margin, stock=self.stocks[index]))
                if own_rows is not None:
                    worth = worth_of(rows, own_rows[index], prices, margin, first, draws.shape[1], self.stocks[index])
                fits[index] = (partial(SurveyFit, answers[index], fitted[index]) if answers else self.result)(
                    given[index],
                    *self.margins[index],
                    draws[run],
                    partial(_models, self.source, effective[index], fitted[index], training, alone),
                    training,
                    tuple(dict.fromkeys(members[0].concerns(run))),
                    self.seed,
                    sold_before(first),
                    worth=worth,
                )
        return [fits[index] for index in groups]


def _members(source: ModelSource | None, counts: list[Counts], training: Training | None) -> list[PriceModel]:
    """The models whose draws, taken together, are the posterior."""
    if training is None:
        return [loaded(source, counts)]
    return [training.fitted] if training.fitted else [loaded(source, counts, **each) for each in training.members]


def _models(
    source: ModelSource | None,
    effective: Counts,
    fitted: Counts,
    training: Training | None,
    members: list[PriceModel] | None,
) -> list[PriceModel]:
    """One group's model to keep, and then its members if those differ from it."""
    members = members or _members(source, [fitted], training)
    if len(members) == 1 and effective is fitted:
        return members
    return [loaded(source, [effective], **(training.options if training else {})), *members]

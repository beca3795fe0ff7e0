"""Revenue curves from an auction log. With blocks, every reserve is judged on the same mix of traffic."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch

from priceprobe.core.checks import Array
from priceprobe.core.errors import LimitError
from priceprobe.core.mechanisms import POSTED, SECOND_PRICE
from priceprobe.envs.bids import Scenarios
from priceprobe.fitting.association import associate
from priceprobe.fitting.auctions import AuctionFit, from_model
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import MAX_BLOCKS, Counts, Rows
from priceprobe.fitting.diagnostics import listed
from priceprobe.fitting.logs import PREMIUM_DISPERSION
from priceprobe.fitting.posterior import DRAWS, draws_of, loaded, sold_before
from priceprobe.fitting.result import Fit
from priceprobe.fitting.strata import Cells, level_ratios, stratify
from priceprobe.models import AuctionModel, CensoredBids, PriceModel
from priceprobe.models.registry import ModelSource, build

#: Blocks are pooled unless both their reserves and their revenue differ with a p-value under this. Keeping them apart
#: needlessly costs little, so it asks for less than a warning does.
_DIFFERENT = 0.05


@dataclass(frozen=True)
class Reserves:
    """Fits the groups of a log, by the model from ``source``. With ``totals``, that is a model of the fill rate."""

    source: ModelSource | None
    totals: bool
    seed: int

    def separates_blocks(self, reserves: Array) -> bool:
        """Data that a model brings is of no stratum, and would be counted in each."""
        return not self._new_model(reserves).visitors.any()

    def untrained(self, source: ModelSource | None) -> "Reserves":
        return replace(self, source=source)

    def _new_model(self, reserves: Array) -> PriceModel:
        if self.totals:
            return build(self.source, reserves, POSTED)
        # A log's rows need not be in order of time.
        source = partial(CensoredBids, drift=False) if self.source is None else self.source
        return build(source, reserves, SECOND_PRICE)

    def __call__(self, rows: Rows, groups: list[int]) -> list[Fit]:
        members, apart = rows.members(), np.zeros(len(rows.groups), bool)
        if rows.block is not None:
            test = associate(rows, rows.block, None)
            apart = np.maximum(test.price, test.outcome) < _DIFFERENT
        found: list[Fit] = []
        for index in groups:
            log = _Log.of(rows, members[index], apart[index])
            found.append(self._standardised(log) if log.block.any() else self._pooled(log))
        return found

    def _pooled(self, log: "_Log") -> AuctionFit:
        counts, reserves, earned = log.counts, log.reserves, log.cells.paid.sum(0)
        if not self.totals:
            new = cast(AuctionModel, self._new_model(reserves))
            before = sold_before(new)
            return from_model(new.update_rounds(reserves[log.reserve], log.paid), counts, earned, sold_before=before)
        model, sales = loaded(self.source, [counts]), counts.sales[0]
        fill = draws_of(model, [counts], DRAWS)[0]
        # What a sale pays above its reserve, with one sale's worth of weight on the average over all reserves.
        premium = (earned - reserves * sales).clip(min=0)
        mean, shape = (premium + premium.sum() / max(sales.sum(), 1)) / (sales + 1), (sales + 1) / PREMIUM_DISPERSION
        noise = torch.distributions.Gamma(torch.tensor(shape), torch.tensor(shape)).sample((DRAWS,)).numpy()
        return AuctionFit(counts, earned, fill, fill * (reserves + mean * noise), model)

    def _standardised(self, log: "_Log") -> AuctionFit:
        """The strata's curves, weighted by their traffic."""
        rng, cells = np.random.default_rng(self.seed), log.cells
        imputed = stratify(cells, rng)
        size, notes, plain = DRAWS // len(imputed), [], []
        # Revenue, the fill rate, the chance of a second bid above each reserve, and its mass up to the next.
        curves, has_bids = np.zeros((4, len(imputed), size, len(log.reserves))), True
        for draw, stratum in enumerate(imputed):
            for code in range(stratum.max() + 1):
                part, own = self._pooled(log.only(stratum[log.block] == code)), cells.of(stratum == code)
                share = own.auctions.sum() / cells.auctions.sum()
                bids, has_bids = np.zeros((2, DRAWS, len(log.reserves))), part.bids is not None
                if part.bids is not None:
                    bids = np.stack([part.bids.above, part.bids.second * _mass(part.bids.above)])
                ratios = level_ratios(own, part.profit.mean(0), part.draws.mean(0), bids[1].mean(0), size, rng)
                for total, values, ratio in zip(curves[:2, draw], (part.profit, part.draws), ratios, strict=True):
                    total += share * values[:size] * (1 if ratio is None else ratio)
                curves[2:, draw] += share * bids[:, :size]
                if not draw:
                    notes += [*part.notes, *_unseen(own, share)]
                    plain += [part] * all(each is None for each in ratios)
        revenue, fill, above, second = curves.reshape(4, -1, len(log.reserves))
        fill = fill.clip(max=1)
        mixed = Scenarios(log.reserves, fill, above, second / _mass(above).clip(min=1e-300)) if has_bids else None
        model = self._pooled(log.balanced(imputed[0], rng, self.totals)).model
        options = {"bids": mixed, "notes": tuple(dict.fromkeys(notes))}
        return _Standardised(plain, log.counts, cells.paid.sum(0), fill, revenue, model, **options)


class _Standardised(AuctionFit):
    """Its check of fit is that of each stratum that needs no levels: the ``plain`` ones."""

    def __init__(self, plain: list[AuctionFit], *fit: Any, **options: Any) -> None:
        super().__init__(*fit, **options)
        self.contradictions = [words for each in plain for words in each.contradictions][:1]


def _mass(above: Array) -> Array:
    return -np.diff(above, append=0)


def _unseen(cells: Cells, share: float) -> list[str]:
    missing = cells.reserves[cells.auctions.sum(0) == 0]
    if not missing.size:
        return []
    return [
        f"Blocks with {share:.0%} of the auctions, whose bids are unlike the rest, never ran at {listed(missing)}; "
        "their part of the curve there leans on the reserves nearby."
    ]


@dataclass(frozen=True)
class _Log:
    """One group's rows. ``reserve`` is each row's position in ``reserves``."""

    reserves: Array
    reserve: Codes
    block: Codes
    auctions: Array
    sales: Array
    paid: Array
    squares: Array

    @classmethod
    def of(cls, rows: Rows, at: Codes, blocked: bool) -> "_Log":
        reserves = rows.prices[np.bincount(rows.price[at], minlength=len(rows.prices)) > 0]
        block = crossed(rows.block[at]) if blocked and rows.block is not None else 0 * at
        if block.max() >= MAX_BLOCKS:
            raise LimitError(f"The log has {block.max() + 1:,} blocks, over {MAX_BLOCKS:,}; use fewer, larger ones.")
        sums = (each[at] for each in (rows.visitors, rows.sales, *rows.outcome))
        log = cls(reserves, crossed(rows.price[at]), block, *sums)
        if not blocked:
            return log
        # Blocks are sorted by content, so that neither the order of rows nor the spelling of labels matters.
        content = np.hstack([log.cells.paid.astype(np.float32), log.cells.sales, log.cells.auctions])
        return replace(log, block=np.lexsort(content.T).argsort()[block])

    @cached_property
    def cells(self) -> Cells:
        shape = self.block.max(initial=0) + 1, len(self.reserves)
        key = np.ravel_multi_index((self.block, self.reserve), shape)
        sums = self.auctions, self.sales, self.paid, self.squares
        return Cells(self.reserves, *(np.bincount(key, each, np.prod(shape)).reshape(shape) for each in sums))

    @property
    def counts(self) -> Counts:
        return Counts(self.reserves, self.cells.auctions.sum(0)[None], self.cells.sales.sum(0)[None])

    def only(self, rows: np.ndarray) -> "_Log":
        kept = self.reserve, self.block, self.auctions, self.sales, self.paid, self.squares
        return _Log(self.reserves, *(each[rows] for each in kept))

    def balanced(self, stratum: Codes, rng: np.random.Generator, totals: bool) -> "_Log":
        """As many of the auctions as can be kept with the same mix of strata at every reserve."""
        auctions = np.eye(stratum.max() + 1)[stratum].T @ self.cells.auctions
        share = auctions.sum(1, keepdims=True) / auctions.sum()
        # A stratum may fall short by one auction, so that a tiny one does not empty a reserve.
        kept = (share * ((auctions + 1) / share).min(0) / auctions.clip(min=1)).clip(max=1)
        kept = kept[stratum[self.block], self.reserve]
        if not totals:
            return self.only(rng.random(len(kept)) < kept)
        return replace(self, auctions=self.auctions * kept, sales=self.sales * kept)

"""Revenue curves for all the slots of a second-price log, which share what they show of the bids."""

from dataclasses import dataclass
from typing import Any, cast

from priceprobe.core.checks import Array
from priceprobe.fitting.auctions import AuctionFit, from_draws
from priceprobe.fitting.catalog import Described, catalog_counts
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.posterior import draws_for
from priceprobe.fitting.reserves import Reserves
from priceprobe.fitting.result import Fit
from priceprobe.fitting.together import by_group
from priceprobe.models import CensoredBids, Pooled
from priceprobe.models.catalog.bids import WIN_SHARING, PooledBids
from priceprobe.models.catalog.demand import fit_demand
from priceprobe.models.catalog.hierarchy import Hierarchy


@dataclass(frozen=True)
class Slots:
    """Pools the fits of the ``separate`` fitter. A slot whose blocks confound its reserves keeps its own."""

    described: Described
    separate: Reserves

    def separates_blocks(self, reserves: Array) -> bool:
        return True

    def untrained(self, source: Any) -> Reserves:
        return self.separate

    def pooled(self, rows: Rows) -> tuple[list[Fit], Hierarchy | None]:
        groups, size = self.described.groups, draws_for(len(rows.groups))
        own = cast(list[AuctionFit], self.separate(rows, list(range(len(groups)))))
        fits: list[Fit] = list(own)
        if len(groups) == 1:
            return fits, None
        counts, plain = catalog_counts(rows), [type(each) is AuctionFit for each in own]
        reach = groups.dearest_within_reach(counts.totals(groups)[1][0].numpy())
        if self.separate.totals:
            demand = fit_demand(Pooled(WIN_SHARING), groups, counts)
            for index, (fit, fill) in enumerate(zip(own, by_group(groups, demand, size), strict=True)):
                revenue = fill * (fit.profit / fit.draws.clip(min=1e-300))[:size]
                if plain[index]:
                    fits[index] = AuctionFit(fit.counts, fit.paid, fill, revenue, fit.model, sold_before=reach[index])
            return fits, getattr(demand.belief, "hierarchy", None)
        bids = PooledBids(
            groups, [cast(CensoredBids, fit.model) if ok else None for fit, ok in zip(own, plain, strict=True)]
        )
        for index, joint in bids.draws(size):
            fit = own[index]
            fits[index] = from_draws(
                joint, cast(CensoredBids, fit.model), fit.counts, fit.paid, sold_before=reach[index]
            )
        return fits, bids.wins

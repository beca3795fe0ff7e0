"""The auction model's priors: on the second bid's hazards, and on q, the chance that the top bid meets a reserve."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.core.checks import Array
from priceprobe.models.prior import Component, DemandSettings, Steps

_RARE = 1e-12
#: The fewest that give a second bid, and enough that more would hardly differ. Some may bid nothing.
_BIDDERS = 2, 10
#: Enough that interpolating between them moves the log odds of q by less than 0.001.
_TABLE_ROWS = 4000


@dataclass(frozen=True)
class BidSettings:
    """The numbers behind the auction model. The rest of its prior on q is that of `DemandSettings`.

    Attributes:
        line_sd: Of the level, slope and bend of the log odds of q. Reserves span the bids, so these vary little.
        rare_weight: Of `Steps`, for bids that heap, and of a GP that may rise, for a mix of cheap and dear items.
        low_reserve: Reserves below this share of the median count as alike. Above it, ratios matter.
        neighbour: A cell's hazard is centred on those of the cells nearby, each counting this much less than the last.
        hazard_weight: That prior is worth this many second bids in all.
        alarm: Standard errors between the rounds before and after a point in time that count as a change.
        large_bid: In top reserves. The alarm caps revenue here, so that a few rare bids do not pass for a change.
    """

    line_sd: float = 1.1
    rare_weight: float = 0.05
    low_reserve: float = 0.1
    neighbour: float = 0.5
    hazard_weight: float = 20.0
    alarm: float = 5.0
    large_bid: float = 2.0

    def prior(self) -> tuple[Component | Steps, ...]:
        """The log odds of q are near those of independent bidders, or else they most likely fall."""
        usual = DemandSettings()
        near, wide, bend = usual.small_sd, self.line_sd, usual.lengthscale
        falling = Component(wide, bend, level=usual.level, level_sd=wide, slope=usual.slope, slope_sd=wide)
        implied = Component(near, bend, "matern12", level=0, level_sd=near, slope=0, slope_sd=near)
        rough = replace(falling, sd=usual.large_sd, lengthscale=bend / 2)
        rare = replace(rough, strict=False, weight=self.rare_weight), Steps(weight=self.rare_weight)
        return *(replace(implied, strict=False, bidders=n) for n in _BIDDERS), falling, rough, *rare


BIDS = BidSettings()
WIN_PRIOR = BIDS.prior()


def typical_reserve(reserves: Tensor) -> Tensor:
    """A typical reserve, which neither a zero nor a very dear one can move far."""
    return reserves[reserves > 0].median() if reserves.any() else reserves.new_tensor(1.0)


def reserve_features(reserves: Tensor) -> Tensor:
    """``(reserves, 2)`` position and trend. Bids are spread by ratios, so q changes fastest at low reserves."""
    trend = (reserves + BIDS.low_reserve * typical_reserve(reserves)).log()
    even = torch.linspace(0, 1, len(reserves)).to(reserves)
    position = (trend - trend[0]) / (trend[-1] - trend[0]).clamp(min=1e-300)
    return torch.stack([(position + even) / 2, trend - trend.quantile(0.5)], -1)


def hazard_prior(inside: Tensor, at_risk: Tensor) -> tuple[Tensor, Tensor]:
    """Beta parameters centred on what the cells nearby show.

    Cells under the usual reserve are rarely seen. With a vague prior, a few rounds without a bid in one would rule
    out the reserves below it for good.
    """
    cells = inside.shape[-1]
    place = torch.arange(cells).to(inside)
    near = BIDS.neighbour ** (place[:, None] - place).abs().clamp(max=200)
    # If bids were spread evenly over the cells, the hazard of cell j would be 1 / (j + 2).
    even, vague, weight = 1 / (place + 2), 1 / (cells + 1), min(1, BIDS.hazard_weight / cells)
    hazard = (even * (inside @ near + vague) / (at_risk * even @ near + vague)).clamp(max=1 - vague)
    return weight * hazard / even + vague, weight * (1 - hazard) / even


def second_at_most(hazard: Tensor) -> Tensor:
    """G, the chance that the second bid is at most each reserve."""
    return (1 - hazard).flip(-1).cumprod(-1).flip(-1)


def implied_log_odds(hazard: Tensor, at_next: Tensor, bidders: int | None) -> Tensor:
    """``(runs, reserves)`` log odds of q among independent ``bidders``, given each cell's share of bids at its top.

    If each bids below r with chance F, the second bid is below r with the chance that Beta(n − 1, 2) is below F. That
    gives F, and the top bid is below r with chance Fⁿ.
    """
    if bidders is None:
        return torch.zeros_like(hazard)
    at_most = second_at_most(hazard).clamp(min=_RARE)
    below = (at_most * (1 - pad(hazard * at_next, (1, 0))[..., :-1])).clamp(_RARE, 1 - _RARE)
    none_above = np.interp(below.logit().cpu().numpy(), *_top_given_second(bidders))
    return -(hazard.new_tensor(none_above).exp_() / at_most).logit(_RARE)


@cache
def _top_given_second(bidders: int) -> tuple[Array, Array]:
    """A table from the log odds that the second bid is below some amount to the log chance that the top one is."""
    log_odds = np.linspace(special.logit(_RARE), -special.logit(_RARE), _TABLE_ROWS)
    return log_odds, bidders * np.log(special.betaincinv(bidders - 1, 2, special.expit(log_odds)))

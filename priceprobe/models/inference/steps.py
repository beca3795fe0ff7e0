"""The exact posterior of a curve that falls in stretches, on a grid of log odds.

The curve is a hidden Markov chain along the prices. Its state is the kind of stretch and the cell of the grid, and
from one price to the next its log rate drops by an exponential amount. An exponential forgets how far it has come, so
the sum over all higher cells is a running total, and a step costs as much as the cells and not their square.

Here the grid measures depth, the log odds against buying, which ascends as demand falls.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.models.inference.algebra import dot
from priceprobe.models.inference.noise import position_at, uniform_noise

#: The grid has about one cell per standard error within this many of each price's log odds.
_WINDOW = 3.5
#: It always covers these depths, in cells this wide at most, and then has one wide cell for no demand to speak of.
_COVERED, _WIDEST, _LAST_WIDTH = (-6.0, 9.0), 0.5, 6.0
_MOST_CELLS = 400
#: Exponents that double precision holds with room to spare.
_LARGEST_EXPONENT, _TINY = 300.0, 1e-300


@dataclass(frozen=True)
class StepChain:
    """The chain's prior.

    Attributes:
        level: The mean of the log odds at the lowest price, with sd ``level_sd``.
        lasts: ``(runs or 1, prices − 1, kinds)`` chance that a stretch goes on to the next price. If it does
            not, the next is of any kind with equal chance.
        drop: Likewise, the mean fall in the log rate on the way there.
        trend: ``(runs or 1, prices)`` log odds that are added to the chain's.
        outlier: The chance that a price which sold has a rate of its own, with the prior of the lowest price.
    """

    level: float
    level_sd: float
    lasts: Tensor
    drop: Tensor
    trend: Tensor
    outlier: float

    def of_lists(self, chosen: Tensor) -> "StepChain":
        return replace(self, lasts=self.lasts[chosen], drop=self.drop[chosen], trend=self.trend[chosen])


class StepPosterior:
    """The chain after ``(runs, prices)`` counts whose log odds are the curve's plus ``offset``."""

    def __init__(self, chain: StepChain, trials: Tensor, successes: Tensor, offset: Tensor, fineness: float) -> None:
        failures, offset, self._trend = (trials - successes).clamp(min=0), offset + chain.trend, chain.trend
        self._edges, self._lasts = (
            _edges(successes, failures, offset, fineness),
            chain.lasts.expand(len(trials), -1, -1),
        )
        width = self._edges.diff()
        depth = self._edges[:, :-1] + width / 2
        logit = (offset[..., None] if offset.any() else 0) - depth[:, None]
        log_likelihood = (-failures[..., None] * softplus(logit)).addcmul_(successes[..., None], -softplus(-logit))
        top = log_likelihood.amax(-1, keepdim=True)
        likelihood = log_likelihood.sub_(top).exp_()

        fallen = softplus(self._edges, threshold=40)
        centred = (fallen - fallen[:, -1:] / 2)[:, None, None]
        # A drop too small for the exponents becomes a larger one that happens less often.
        size = torch.maximum(chain.drop[..., None], centred[..., -1:] / _LARGEST_EXPONENT)
        growth = (centred * size.reciprocal().div_(math.log(2))).exp2_()
        start = (width.log() - ((depth + chain.level) / chain.level_sd).square() / 2).softmax(-1)
        self._own = likelihood * start[:, None]
        # An untried price is no outlier, or every dear one would be worth a try.
        chance = chain.outlier * (successes > 0)[..., None].to(start)
        apart = chance * self._own.sum(-1, keepdim=True)
        likelihood = likelihood.mul_(1 - chance).add_(apart)
        self._apart = apart / (likelihood + _TINY)
        self._states, self._arrived, self._stays, totals = _filter(
            likelihood, start, self._lasts, chain.drop.expand_as(self._lasts), fallen.diff(), growth
        )
        #: ``(runs,)`` log marginal likelihood.
        self.evidence = (top[..., 0] + totals.log()).sum(1)

    def logits(self, runs: Tensor) -> Tensor:
        """``(draws, prices)`` a joint draw for each of these runs."""
        filtered = self._states, self._arrived, self._stays, self._lasts
        uniform = uniform_noise(len(runs), self._own.shape[1], 3)
        depths = _depths(runs, *filtered, self._apart, self._own.cumsum(-1), self._edges, uniform)
        return self._trend.expand(len(self._edges), -1).index_select(0, runs) - depths


@on_tensors
def _filter(
    likelihood: Array, start: Array, lasts: Array, drop: Array, height: Array, growth: Array
) -> tuple[Array, Array, Array, Array]:
    """Go from the cheapest price up. ``growth`` is exp(−log rate / size of a drop) at the cells' edges.

    Gives three ``(runs, prices, kinds, cells)``: the state given the counts so far, a running total of what left the
    cells above on the way here, and the chance of having stayed in the cell. Then the chance of each price's counts.
    """
    runs, prices, cells = likelihood.shape
    kinds = lasts.shape[-1]
    shape = runs, prices, kinds, cells
    states, arrived, stays, totals = np.empty(shape), np.empty(shape), np.empty(shape), np.empty((runs, prices))
    ended, leaving, decay = np.empty(cells), np.empty(cells), np.zeros(cells + 1)
    for run in range(runs):
        for price in range(prices):
            state, before = states[run, price], states[run, price - 1]
            ended.fill(0.0)
            for kind in range(kinds if price else 0):
                for cell in range(cells):
                    ended[cell] += (1 - lasts[run, price - 1, kind]) / kinds * before[kind, cell]
            total = 0.0
            for kind in range(kinds):
                here, came, stayed = state[kind], arrived[run, price, kind], stays[run, price, kind]
                if price:
                    goes_on, falls = lasts[run, price - 1, kind], drop[run, price - 1, kind]
                    grown = growth[run, price - 1, kind]
                    # The curve is anywhere in its cell with equal chance, and nothing leaves the last one.
                    for cell in range(cells):
                        decay[cell] = 1 / grown[cell]
                    for cell in range(cells):
                        here[cell] = goes_on * before[kind, cell] + ended[cell]
                    for cell in range(cells):
                        leaving[cell] = here[cell] * falls / height[run, cell] * (grown[cell + 1] - grown[cell])
                    left = 0.0
                    for cell in range(cells):
                        came[cell], left = left, left + leaving[cell]
                    for cell in range(cells):
                        kept = max(here[cell] - leaving[cell] * decay[cell + 1], 0.0)
                        here[cell] = kept + came[cell] * (decay[cell] - decay[cell + 1])
                        stayed[cell] = kept / (here[cell] + _TINY)
                else:
                    for cell in range(cells):
                        here[cell] = start[run, cell] / kinds
                total += dot(here, likelihood[run, price], cells)
            totals[run, price] = total
            # Where the counts rise too far for a double to hold their chance, the evidence is 0 and nothing is drawn.
            for kind in range(kinds if total > _TINY else 0):
                for cell in range(cells):
                    state[kind, cell] *= likelihood[run, price, cell] / total
    return states, arrived, stays, totals


@on_tensors
def _depths(
    runs: Positions,
    states: Array,
    arrived: Array,
    stays: Array,
    lasts: Array,
    apart: Array,
    own: Array,
    edges: Array,
    uniform: Array,
) -> Array:
    """Draws that are made from the dearest price down, from ``(draws, prices, 3)`` ``uniform`` ones.

    Those choose the cell at the price before, its kind, and whether a price is ``apart``. ``own`` is a running sum.
    """
    _, prices, kinds, cells = states.shape
    depths, earlier, last = np.empty((len(runs), prices)), np.empty(kinds), np.empty(kinds * cells)
    for draw, run in enumerate(runs):
        if not draw or run != runs[draw - 1]:
            total = 0.0
            for index in range(kinds * cells):
                total += states[run, -1, index // cells, index % cells]
                last[index] = total
        # The cheapest price has none before it, so its two spare draws start the path.
        kind, cell = divmod(position_at(last, uniform[draw, 0, 0]), cells)
        for price in range(prices - 1, -1, -1):
            shown, chance = cell, apart[run, price, cell]
            if uniform[draw, price, 2] < chance:
                shown = position_at(own[run, price], uniform[draw, price, 2] / chance)
            width = edges[run, shown + 1] - edges[run, shown]
            depths[draw, price] = edges[run, shown] + uniform[draw, 0, 1] * width
            if not price:
                break
            stay = stays[run, price, kind, cell]
            if uniform[draw, price, 0] >= stay:
                point = (uniform[draw, price, 0] - stay) / (1 - stay) * arrived[run, price, kind, cell]
                while cell and arrived[run, price, kind, cell] > point:
                    cell -= 1
            total = 0.0
            for each in range(kinds):
                goes_on = lasts[run, price - 1, each]
                total += states[run, price - 1, each, cell] * ((1 - goes_on) / kinds + goes_on * (each == kind))
                earlier[each] = total
            kind = position_at(earlier, uniform[draw, price, 1])
    return depths


def _edges(successes: Tensor, failures: Tensor, offset: Tensor, fineness: float) -> Tensor:
    """``(runs, cells + 1)`` depths. Cells are narrow where the prices' counts, taken together, are precise."""
    depth = ((failures + 0.5) / (successes + 0.5)).log() + offset
    window = _WINDOW * (1 / (successes + 0.5) + 1 / (failures + 0.5)).sqrt()
    precision = successes * failures / (successes + failures + _TINY)
    points, order = torch.cat([depth - window, depth + window, depth.new_tensor([_COVERED] * len(depth))], 1).sort()
    pooled = pad(torch.cat([precision, -precision], 1), (0, 2)).gather(1, order).cumsum(1)[:, :-1]
    density = (pooled.clamp(min=0) + _WIDEST**-2).sqrt()
    passed = pad((density * points.diff()).cumsum(1), (1, 0))
    cells = min(int(passed[:, -1].max() * fineness), _MOST_CELLS)
    even = passed[:, -1:] * torch.linspace(0, 1, cells).to(passed)
    piece = (torch.searchsorted(passed, even) - 1).clamp(0, density.shape[1] - 1)
    edges = points.gather(1, piece) + (even - passed.gather(1, piece)) / density.gather(1, piece)
    return torch.cat([edges, edges[:, -1:] + _LAST_WIDTH], 1)

"""The exact posterior of a curve that falls in stretches, on a grid of log odds.

The curve is a hidden Markov chain along the prices. Its state is the kind of stretch and the cell of the grid, and
from one price to the next its log rate drops by an exponential amount. An exponential forgets how far it has come, so
the sum over all higher cells is a running total, and a step costs as much as the cells and not their square.

Here the grid measures depth, the log odds against buying, which ascends as demand falls.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

#: The grid has about one cell per standard error within this many of each price's log odds.
_WINDOW = 3.5
#: It always covers these depths, in cells this wide at most, and then has one wide cell for no demand to speak of.
_COVERED, _WIDEST, _LAST_WIDTH = (-6.0, 9.0), 0.5, 6.0
_MOST_CELLS = 400
#: Exponents that double precision holds with room to spare.
_LARGEST_EXPONENT, _TINY = 300.0, 1e-300
#: Wider than the range of a double's logarithm, so that several sorted rows laid end to end stay sorted.
_ROW_GAP = 2000.0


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


class _Step(NamedTuple):
    """What a draw needs to go back one price. Each is ``(runs, kinds, cells)``."""

    #: The state at the cheaper price, given the counts up to it, and split by whether its stretch goes on.
    continued: Tensor
    ended: Tensor
    #: On one scale: the weight of arriving in a cell from any cell above, and that of having been there already.
    arrived: Tensor
    stayed: Tensor


class StepPosterior:
    """The chain after ``(runs, prices)`` counts whose log odds are the curve's plus ``offset``."""

    def __init__(self, chain: StepChain, trials: Tensor, successes: Tensor, offset: Tensor, fineness: float) -> None:
        failures, offset, self._trend = (trials - successes).clamp(min=0), offset + chain.trend, chain.trend
        self._edges, kinds = _edges(successes, failures, offset, fineness), chain.lasts.shape[-1]
        width = self._edges.diff()
        depth = self._edges[:, :-1] + width / 2
        logit = (offset[..., None] if offset.any() else 0) - depth[:, None]
        log_likelihood = -failures[..., None] * softplus(logit) - successes[..., None] * softplus(-logit)
        top = log_likelihood.amax(-1, keepdim=True)
        likelihood = (log_likelihood - top).exp_()

        fallen = softplus(self._edges, threshold=40)[:, None]
        centred, height = fallen - fallen[..., -1:] / 2, fallen.diff()
        # A drop too small for the exponents becomes a larger one that happens less often.
        size = torch.maximum(chain.drop, centred[..., -1:] / _LARGEST_EXPONENT)
        start = (width.log() - ((depth + chain.level) / chain.level_sd).square() / 2).softmax(-1)
        # An untried price is no outlier, or every dear one would be worth a try.
        chance = chain.outlier * (successes > 0)[..., None].to(start)
        self._own = likelihood * start[:, None]
        apart = chance * self._own.sum(-1, keepdim=True)
        likelihood = (1 - chance) * likelihood + apart
        self._apart = apart / (likelihood + _TINY)
        self._steps: list[_Step] = []
        state, totals = (start[:, None] / kinds).expand(-1, kinds, -1), []
        for price in range(trials.shape[1]):
            if price:
                lasts, drop, scale = (each[:, price - 1, :, None] for each in (chain.lasts, chain.drop, size))
                state = self._advance(state, lasts, drop / height, (centred / scale).exp_())
            weighed = state * likelihood[:, price, None]
            totals.append(weighed.sum((1, 2), keepdim=True))
            # Where the counts rise too far for a double to hold their chance, the evidence is 0 and nothing is drawn.
            state = torch.where(totals[-1] > 0, weighed / totals[-1], state)
        self._last = state
        #: ``(runs,)`` log marginal likelihood.
        self.evidence = (top + torch.cat(totals, 1).log()).sum((1, 2))

    def _advance(self, state: Tensor, lasts: Tensor, drop_per_height: Tensor, growth: Tensor) -> Tensor:
        """The state at the next price. ``growth`` is exp(−log rate / size of a drop) at the cells' edges."""
        continued, ended = lasts * state, (1 - lasts) * state
        state = continued + ended.mean(1, keepdim=True)
        # The curve is anywhere in its cell with equal chance, and nothing leaves the last one.
        decay = growth.reciprocal()
        decay[..., -1] = 0
        leaving = state * drop_per_height * growth.diff()
        stayed = torch.addcmul(state, leaving, decay[..., 1:], value=-1).clamp_(min=0)
        arrived, landing = pad(leaving[..., :-1].cumsum(-1), (1, 0)), -decay.diff()
        self._steps.append(_Step(continued, ended, arrived, stayed / landing))
        return torch.addcmul(stayed, arrived, landing)

    def logits(self, n: int) -> Tensor:
        """``(runs, n, prices)`` joint draws, made from the dearest price down."""
        runs, kinds, cells = self._last.shape
        state = torch.multinomial(self._last.flatten(1), n, replacement=True)
        kind, path = state // cells, [state % cells]
        rows = _ROW_GAP * torch.arange(kinds).to(self._last)
        for step in reversed(self._steps):
            first, uniform = kind * cells, self._last.new_empty(2, runs, n).uniform_()
            point = uniform[0] * (step.arrived + step.stayed).flatten(1).gather(1, first + path[-1])
            totals = ((step.arrived + _TINY).log_() + rows[:, None]).flatten(1)
            source = torch.searchsorted(totals, (point + _TINY).log_() + rows.take(kind), right=True) - 1 - first
            path.append(torch.minimum(source, path[-1]))
            ended = step.ended.cumsum(1).gather(2, path[-1][:, None].expand(-1, kinds, -1))
            continued = kinds * step.continued.flatten(1).gather(1, first + path[-1])
            earlier = (ended <= (uniform[1] * (ended[:, -1] + continued))[:, None]).sum(1)
            kind = torch.where(earlier == kinds, kind, earlier)
        cell = torch.stack(path[::-1], 1)
        apart = self._apart.gather(2, cell)
        run, price, draw = (apart > torch.rand_like(apart)).nonzero(as_tuple=True)
        if len(run):
            cell[run, price, draw] = torch.multinomial(self._own[run, price], 1)[:, 0]
        chosen = cell.mT.flatten(1)
        low, width = (each.gather(1, chosen).view(runs, n, -1) for each in (self._edges, self._edges.diff()))
        return self._trend[:, None] - torch.addcmul(low, width, low.new_empty(runs, n, 1).uniform_())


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

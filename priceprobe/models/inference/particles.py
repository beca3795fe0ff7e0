"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), for a batch of independent targets.

Particles start from the prior and take in the likelihood a power at a time. After each step they are resampled, and
moved by Metropolis steps whose proposals are shaped by the particles themselves, so that nothing needs a gradient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from priceprobe.core.errors import NumericalError

#: Takes ``(rows, n, d)`` points and which rows they are. Gives log prior, log likelihood and the quantities wanted.
Target = Callable[[Tensor, Tensor], tuple[Tensor, ...]]

#: Particles are resampled when their effective number falls to this share.
KEPT = 0.5
_SMALLEST_POWER, _BISECTIONS, _MOST_STAGES = 1e-16, 12, 400
#: Steps are scaled towards this share of accepted moves.
_ACCEPTANCE = 0.3
#: Each jump is shortened at random by up to this factor, for targets that are narrower in some places than in others.
_SHORTEST_JUMP = 0.05
#: The share of jumps that go the whole way between two particles, which can carry one from mode to mode.
_MODE_JUMPS = 0.1


@dataclass(frozen=True)
class Effort:
    """Moves go on until the correlation with where they began is under ``correlation``, or for ``rounds``."""

    correlation: float
    rounds: int


@dataclass(frozen=True)
class Particles:
    """``(rows, n, ...)`` of each."""

    points: Tensor
    log_prior: Tensor
    log_likelihood: Tensor
    results: Tensor
    log_weight: Tensor

    @classmethod
    def at(cls, points: Tensor, target: Target, rows: Tensor) -> "Particles":
        prior, likelihood, results = target(points, rows)
        return cls(points, prior, likelihood, results, torch.zeros_like(prior))

    def each(self, change: Callable[..., Tensor], *others: "Particles") -> "Particles":
        """``change`` applied to every field, and to the same field of ``others``."""
        return Particles(*(change(*(getattr(one, field.name) for one in (self, *others))) for field in fields(self)))

    def __getitem__(self, index: Any) -> "Particles":
        return self.each(lambda values: values[index])

    def with_rows(self, rows: Tensor, other: "Particles") -> "Particles":
        return self.each(lambda whole, part: whole.index_copy(0, rows, part), other)

    def resampled(self) -> "Particles":
        """As many particles of equal weight, by systematic resampling."""
        rows, n = self.log_weight.shape
        bounds = self.log_weight.softmax(-1).cumsum(-1)
        ranks = (torch.arange(n).to(bounds) + torch.rand_like(bounds[:, :1])) / n * bounds[:, -1:]
        chosen = torch.searchsorted(bounds, ranks).clamp_(max=n - 1)
        kept = self[torch.arange(rows, device=chosen.device)[:, None], chosen]
        return replace(kept, log_weight=torch.zeros_like(bounds))


def effective_share(log_weight: Tensor) -> Tensor:
    """``(rows,)`` effective number of particles, over their number. It is 0 if none has any weight."""
    return (1 / log_weight.softmax(-1).square().sum(-1) / log_weight.shape[-1]).nan_to_num(0)


class Sampler:
    """``spans`` is ``(2, d)``: the least and greatest value of each discrete coordinate, and NaN for the others."""

    def __init__(self, target: Target, spans: Tensor, effort: Effort) -> None:
        self.target, self.effort, self.discrete = target, effort, ~spans[0].isnan()
        self.low, self.high = spans[0].nan_to_num(-math.inf, neginf=-math.inf), spans[1].nan_to_num(math.inf, math.inf)
        self.proposals = [self._jump, *[self._redraw] * bool((~self.discrete).any())]
        self.proposals += [self._switch] * math.ceil(int(self.discrete.sum()) / 4)

    def temper(self, start: Particles, rows: Tensor) -> tuple[Particles, Tensor]:
        """From weighted draws of the prior to the posterior, and each row's log evidence."""
        if not (start.log_weight + start.log_likelihood).isfinite().any(-1).all():
            raise NumericalError(
                "The data is impossible under every draw from the program's prior; check that it gives "
                "probabilities from 0 to 1 and no NaN, and widen its priors."
            )
        cloud, (power, evidence) = start, start.log_prior.new_zeros(2, len(rows))
        scales = power.new_ones(len(rows), len(self.proposals))
        for _ in range(_MOST_STAGES):
            active = (power < 1).nonzero()[:, 0]
            if not len(active):
                return cloud, evidence
            part, left = cloud[active], 1 - power[active]
            step = _next_power(part, left)
            part = replace(part, log_weight=part.log_weight + step[:, None] * part.log_likelihood)
            evidence[active] += part.log_weight.logsumexp(-1)
            power[active] = torch.where(step < left, power[active] + step, 1)
            part, scales[active] = self.move(part.resampled(), rows[active], power[active], scales[active])
            cloud = cloud.with_rows(active, part)
        raise NumericalError(
            f"The particles did not reach the posterior in {_MOST_STAGES} stages; try inference='nuts'."
        )

    def move(
        self, start: Particles, rows: Tensor, power: Tensor, scales: Tensor | None = None
    ) -> tuple[Particles, Tensor]:
        """Metropolis moves under prior × likelihood to the ``power``, and the step sizes that they ended with."""
        scales = power.new_ones(len(rows), len(self.proposals)) if scales is None else scales.clone()
        cloud, active = start, torch.arange(len(rows), device=rows.device)
        for _ in range(self.effort.rounds):
            part = cloud[active]
            for kind, propose in enumerate(self.proposals):
                points, log_ratio = propose(part.points, scales[active, kind, None, None])
                inside = ((points >= self.low) & (points <= self.high)).all(-1)
                tried = Particles.at(points.where(inside[..., None], part.points), self.target, rows[active])
                gain = tried.log_prior - part.log_prior + log_ratio
                gain += power[active, None] * (tried.log_likelihood - part.log_likelihood)
                accepted = (torch.rand_like(gain).log() < gain) & inside
                part = _where(accepted, tried, part)
                scales[active, kind] *= (2 * (accepted.to(gain).mean(-1) - _ACCEPTANCE)).exp()
                scales.clamp_(max=1)
            cloud = cloud.with_rows(active, part)
            active = active[_correlation(start[active], part) > self.effort.correlation]
            if not len(active):
                break
        return cloud, scales

    def _jump(self, points: Tensor, scale: Tensor) -> tuple[Tensor, Tensor | float]:
        """Differential evolution (ter Braak, 2006): a step along the difference of two other particles."""
        rows, n, d = points.shape
        first, second = (points[:, torch.randperm(n, device=points.device)] for _ in range(2))
        shortening, choice = torch.rand(2, rows, n, 1, dtype=points.dtype, device=points.device)
        length = 2 * 2.38 / math.sqrt(2 * d) * scale * _SHORTEST_JUMP**shortening * ~self.discrete
        return points + length.where(choice > _MODE_JUMPS, 1) * (first - second), 0.0

    def _redraw(self, points: Tensor, scale: Tensor) -> tuple[Tensor, Tensor | float]:
        """Preconditioned Crank–Nicolson (Cotter et al., 2013): part of a new draw from the particles' own Gaussian."""
        free = points[..., ~self.discrete]
        mean = free.mean(1, keepdim=True)
        covariance = (free - mean).mT @ (free - mean) / free.shape[1]
        jitter = (1e-9 * covariance.diagonal(dim1=1, dim2=2) + 1e-30).diag_embed()
        factor = torch.linalg.cholesky(covariance + jitter)
        old = torch.linalg.solve_triangular(factor.mT, free - mean, upper=True, left=False)
        new = (1 - scale.square()).sqrt() * old + scale * torch.randn_like(old)
        moved = points.clone()
        moved[..., ~self.discrete] = mean + new @ factor.mT
        return moved, (new.square() - old.square()).sum(-1) / 2

    def _switch(self, points: Tensor, scale: Tensor) -> tuple[Tensor, Tensor | float]:
        """One discrete coordinate takes another value: the next one, or one as far away as particles lie apart."""
        places = self.discrete.nonzero()[:, 0]
        place = places[torch.randint(len(places), (*points.shape[:2], 1), device=points.device)]
        low, width = self.low[place], (self.high - self.low + 1)[place]
        bounded = width.isfinite()
        reach = torch.where(bounded, width - 1, 1 + 2 * points.std(1).gather(1, place[..., 0])[..., None])
        distance, side = torch.rand(2, *place.shape, dtype=points.dtype, device=points.device)
        value = points.gather(2, place) + (1 + (reach * distance.square()).floor()) * (2 * (side < 0.5) - 1)
        return points.scatter(2, place, torch.where(bounded, low + (value - low) % width, value)), 0.0


def _where(mask: Tensor, one: Particles, other: Particles) -> Particles:
    return one.each(lambda a, b: torch.where(mask if a.ndim == 2 else mask[..., None], a, b), other)


def _next_power(cloud: Particles, left: Tensor) -> Tensor:
    """The largest further power of the likelihood, up to ``left``, that keeps enough particles effective."""

    def bearable(step: Tensor) -> Tensor:
        return effective_share(cloud.log_weight + step[:, None] * cloud.log_likelihood) >= KEPT

    low, high = torch.full_like(left, _SMALLEST_POWER), left
    for _ in range(_BISECTIONS):
        middle = (low * high).sqrt()
        enough = bearable(middle)
        low, high = middle.where(enough, low), high.where(enough, middle)
    return left.where(bearable(left), low)


def _correlation(start: Particles, now: Particles) -> Tensor:
    """``(rows,)`` how much the particles still follow their start: in the likelihood, or on average in the results."""

    def between(old: Tensor, new: Tensor) -> Tensor:
        old, new = old - old.mean(1, keepdim=True), new - new.mean(1, keepdim=True)
        return ((old * new).sum(1) / (old.square().sum(1) * new.square().sum(1)).sqrt()).nan_to_num(0)

    return between(start.log_likelihood, now.log_likelihood).maximum(between(start.results, now.results).mean(-1))

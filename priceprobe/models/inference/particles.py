"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), for a batch of independent targets.

Particles start from the prior and take in the likelihood a power at a time. After each step they are resampled, and
moved by Metropolis steps whose proposals are shaped by the particles themselves, so that nothing needs a gradient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from priceprobe.core.errors import NumericalError
from priceprobe.models.inference.clusters import Clusters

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
#: A round of moves switches one discrete coordinate for every so many that there are.
_PER_SWITCH = 4
#: Moves that each have a step size: jumps, redraws from one Gaussian, and redraws from clusters.
_KINDS = _JUMP, _WHOLE, _LOCAL = range(3)
#: Clusters are fitted again after this many rounds, and there are at most this many.
_REFIT, _CLUSTERS = 3, 12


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
        self._switches = math.ceil(int(self.discrete.sum()) / _PER_SWITCH)

    def temper(self, start: Particles, rows: Tensor) -> tuple[Particles, Tensor]:
        """From weighted draws of the prior to the posterior, and each row's log evidence."""
        if not (start.log_weight + start.log_likelihood).isfinite().any(-1).all():
            raise NumericalError(
                "The data is impossible under every draw from the program's prior. Check that its probabilities lie "
                "in [0, 1], that a price with no visitors gives no NaN, and that its priors are wide enough."
            )
        cloud, (power, evidence) = start, start.log_prior.new_zeros(2, len(rows))
        scales = power.new_ones(len(rows), len(_KINDS))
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
        scales = power.new_ones(len(rows), len(_KINDS)) if scales is None else scales.clone()
        cloud, active = start, torch.arange(len(rows), device=rows.device)
        fitted: dict[int, list[Clusters]] = {}
        for index in range(self.effort.rounds):
            part, step = cloud[active], partial(self._step, rows[active], power[active])
            part, accepted = step(part, *self._jump(part.points, scales[active, _JUMP, None, None]))
            scales[active, _JUMP] = _adapted(scales[active, _JUMP], accepted)
            fitted = fitted if index % _REFIT else {}
            for kind in self._redraws(scales[active]):
                if kind not in fitted:
                    halves = cloud.points[..., ~self.discrete].chunk(2, 1)
                    fitted[kind] = [Clusters.through(each, 1 if kind == _WHOLE else _CLUSTERS) for each in halves]
                own = [each[active] for each in fitted[kind]]
                part, accepted = step(part, *self._redraw(part.points, own, scales[active, kind, None, None]))
                scales[active, kind] = _adapted(scales[active, kind], accepted)
            for _ in range(self._switches):
                part = step(part, self._switch(part.points), 0.0)[0]
            cloud = cloud.with_rows(active, part)
            active = active[_correlation(start[active], part) > self.effort.correlation]
            if not len(active):
                break
        return cloud, scales

    def _redraws(self, scales: Tensor) -> list[int]:
        """One Gaussian is best while it fits, which shows in its taking full steps. After that, clusters help."""
        if self.discrete.all():
            return []
        return [_WHOLE] if (scales[:, _WHOLE] == 1).all() else [_LOCAL, _WHOLE, _LOCAL]

    def _step(
        self, rows: Tensor, power: Tensor, old: Particles, points: Tensor, log_ratio: Tensor | float
    ) -> tuple[Particles, Tensor]:
        """The particles after a Metropolis test of the proposed ``points``, and each row's share accepted."""
        inside = ((points >= self.low) & (points <= self.high)).all(-1)
        new = Particles.at(points.where(inside[..., None], old.points), self.target, rows)
        gain = new.log_prior - old.log_prior + power[:, None] * (new.log_likelihood - old.log_likelihood) + log_ratio
        accepted = (torch.rand_like(gain).log() < gain) & inside
        return _where(accepted, new, old), accepted.to(gain).mean(-1)

    def _jump(self, points: Tensor, scale: Tensor) -> tuple[Tensor, Tensor | float]:
        """Differential evolution (ter Braak, 2006): a step along the difference of two other particles."""
        rows, n, d = points.shape
        first, second = (points[:, torch.randperm(n, device=points.device)] for _ in range(2))
        shortening, choice = torch.rand(2, rows, n, 1, dtype=points.dtype, device=points.device)
        length = 2 * 2.38 / math.sqrt(2 * d) * scale * _SHORTEST_JUMP**shortening * ~self.discrete
        return points + length.where(choice > _MODE_JUMPS, 1) * (first - second), 0.0

    def _redraw(self, points: Tensor, halves: list[Clusters], scale: Tensor) -> tuple[Tensor, Tensor | float]:
        """Preconditioned Crank–Nicolson (Cotter et al., 2013) in clusters of the other half of the particles.

        Clusters fitted to the very particles that they move would hold those too close together.
        """
        pairs = zip(reversed(halves), points[..., ~self.discrete].chunk(2, 1), strict=True)
        free, log_ratio = (
            torch.cat(each, 1) for each in zip(*(fit.redrawn(own, scale) for fit, own in pairs), strict=True)
        )
        moved = points.clone()
        moved[..., ~self.discrete] = free
        return moved, log_ratio

    def _switch(self, points: Tensor) -> Tensor:
        """One discrete coordinate takes another value: the next one, or one as far away as particles lie apart."""
        places = self.discrete.nonzero()[:, 0]
        place = places[torch.randint(len(places), (*points.shape[:2], 1), device=points.device)]
        low, width = self.low[place], (self.high - self.low + 1)[place]
        bounded = width.isfinite()
        reach = torch.where(bounded, width - 1, 1 + 2 * points.std(1).gather(1, place[..., 0])[..., None])
        distance, side = torch.rand(2, *place.shape, dtype=points.dtype, device=points.device)
        value = points.gather(2, place) + (1 + (reach * distance.square()).floor()) * (2 * (side < 0.5) - 1)
        return points.scatter(2, place, torch.where(bounded, low + (value - low) % width, value))


def _adapted(scale: Tensor, accepted: Tensor) -> Tensor:
    return (scale * (2 * (accepted - _ACCEPTANCE)).exp()).clamp(max=1)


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

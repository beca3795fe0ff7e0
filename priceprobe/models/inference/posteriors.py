"""A Pyro program's posterior for each run: by particles for all runs at once, or by NUTS for one at a time."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Protocol

import pyro
import torch
from torch import Tensor

from priceprobe.core.errors import NumericalWarning
from priceprobe.models.inference.nuts import NUTS, Chains
from priceprobe.models.inference.particles import KEPT, Effort, Particles, Sampler, Target, effective_share
from priceprobe.models.inference.programs import Function, Program, returned, running

#: Independent sets of particles per run. How far they disagree shows how good the inference is.
_ISLANDS = 4
#: Particles per run: the most, the least however many runs there are, and those of a program that runs in a loop.
_MOST, _LEAST, _LOOPED = 6000, 1000, 400
#: Particles over all runs, between those bounds.
_BUDGET = 30_000
#: Draws from the prior that are made one by one. Moves then make as many different ones as are needed.
_PRIOR_DRAWS = 400
_THOROUGH, _SECOND_TRY, _QUICK = Effort(0.3, 15), Effort(0.1, 60), Effort(0.6, 4)
#: The sd of the islands' means, in posterior sds, beyond which they disagree; small islands are allowed more.
_DISAGREEMENT, _CHANCE_DISAGREEMENT = 0.2, 5.5
#: A run that one batch leaves with under this share of its particles effective starts again from the prior.
_COLLAPSED = 0.1


class Posterior(Protocol):
    """Equally weighted draws."""

    @property
    def results(self) -> Tensor:
        """``(runs, draws, prices)`` what the program returned."""

    def chains(self, run: int) -> Chains: ...

    def concerns(self, run: int) -> list[str]: ...

    def results_at(self, chosen: Tensor, x: Tensor, visitors: Tensor, sales: Tensor) -> Tensor:
        """`results` of the ``(runs, n)`` ``chosen`` draws on another list of prices."""


class ParticleFilter:
    """What does not depend on the data: the program, and particles from its prior."""

    def __init__(self, program: Program) -> None:
        self.program, self.spans = program, program.spans()
        drawn = program.prior_draws(_PRIOR_DRAWS)[None]
        target, row = self._target(*(each[None] for each in program.made_up)), drawn.new_zeros(1, dtype=torch.long)

        def prior_alone(points: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
            prior = target(points, rows)[0]
            return prior, torch.zeros_like(prior), points

        self._prior = Particles.at(drawn, prior_alone, row)
        if program.over_particles:
            copies = self._prior[:, torch.arange(_MOST) % _PRIOR_DRAWS]
            self._prior = Sampler(prior_alone, self.spans, _THOROUGH).move(copies, row, drawn.new_ones(1))[0]

    def fit(self, visitors: Tensor, sales: Tensor, least: int) -> "ParticlePosterior":
        """The posterior after ``(runs, prices)`` counts, from at least ``least`` particles per run."""
        distinct, which = torch.stack([visitors, sales], 1).unique(dim=0, return_inverse=True)
        size = min(max(_BUDGET // len(distinct), _LEAST), _MOST) if self.program.over_particles else _LOOPED
        size = math.ceil(max(size, least) / _ISLANDS)
        limit = max(_DISAGREEMENT, _CHANCE_DISAGREEMENT / math.sqrt(size))
        cloud, disagreement = self._islands(distinct, size, _THOROUGH, limit)
        again = (disagreement > limit).nonzero()[:, 0]
        if len(again) and self.program.over_particles:
            better, disagreement[again] = self._islands(distinct[again], size, _SECOND_TRY, limit)
            cloud = cloud.with_rows(again, better)
        poor = disagreement.where(disagreement > limit, 0)
        return ParticlePosterior(self.program, cloud[which], visitors.clone(), sales.clone(), poor[which])

    def _islands(self, counts: Tensor, size: int, effort: Effort, limit: float) -> tuple[Particles, Tensor]:
        """Each run's islands together, and how far their means lie apart in posterior sds."""
        runs = len(counts)
        rows = torch.arange(runs, device=counts.device).repeat_interleave(_ISLANDS)
        cloud, evidence = self._from_prior(self._target(*counts.unbind(1)), rows, size, effort)
        results = cloud.results.unflatten(0, (runs, _ISLANDS))
        within = results.var(2).mean(1) + (1e-9 * results.mean((1, 2))).square()
        disagreement = (results.mean(2).var(1) / within).nan_to_num(0).amax(-1).sqrt()
        # Where they disagree, some have missed a mode, and their evidence says so. Otherwise it adds only noise.
        evidence = evidence * (disagreement > limit).repeat_interleave(_ISLANDS)
        weighted = replace(cloud, log_weight=evidence[:, None].expand(-1, size))
        return weighted.each(lambda values: values.reshape(runs, -1, *values.shape[2:])).resampled(), disagreement

    def _from_prior(self, target: Target, rows: Tensor, size: int, effort: Effort) -> tuple[Particles, Tensor]:
        # Neighbouring rows, as the islands of a run are, descend from different draws of the prior.
        place = torch.randint(self._prior.points.shape[1] // _ISLANDS, (len(rows), size), device=rows.device)
        drawn = self._prior[0, _ISLANDS * place + torch.arange(len(rows), device=rows.device)[:, None] % _ISLANDS]
        start = Particles.at(drawn.points, target, rows)
        # This is 0 unless the program sets its prior from the counts.
        start = replace(
            start, log_weight=(start.log_prior - drawn.log_prior).nan_to_num(-math.inf, -math.inf, -math.inf)
        )
        return Sampler(target, self.spans, effort).temper(start, rows)

    def restart(self, visitors: Tensor, sales: Tensor, size: int) -> Particles:
        """A policy's particles, anew from the prior."""
        rows = torch.arange(len(visitors), device=visitors.device)
        return self._from_prior(self._target(visitors, sales), rows, size, _QUICK)[0]

    def advance(self, old: Particles, visitors: Tensor, sales: Tensor) -> Particles:
        """Particles for earlier counts, brought up to date: reweighted, and moved where too few still count."""
        target, rows = self._target(visitors, sales), torch.arange(len(visitors), device=visitors.device)
        new = Particles.at(old.points, target, rows)
        change = new.log_prior + new.log_likelihood - old.log_prior - old.log_likelihood
        cloud = replace(new, log_weight=(old.log_weight + change).nan_to_num(-math.inf, -math.inf, -math.inf))
        share = effective_share(cloud.log_weight)
        collapsed, thin = rows[share < _COLLAPSED], rows[(share >= _COLLAPSED) & (share < KEPT)]
        if len(thin):
            sampler = Sampler(target, self.spans, _QUICK)
            cloud = cloud.with_rows(thin, sampler.move(cloud[thin].resampled(), thin, visitors.new_ones(len(thin)))[0])
        if len(collapsed):
            cloud = cloud.with_rows(collapsed, self.restart(visitors[collapsed], sales[collapsed], old.points.shape[1]))
        return cloud

    def _target(self, visitors: Tensor, sales: Tensor) -> Target:
        return lambda points, rows: self.program.evaluate(points, visitors[rows], sales[rows])


@dataclass(frozen=True)
class ParticlePosterior:
    program: Program
    particles: Particles
    visitors: Tensor
    sales: Tensor
    #: ``(runs,)`` how far the islands disagree, in posterior sds, or 0 where that is within chance.
    disagreement: Tensor

    def __post_init__(self) -> None:
        for message in self.concerns(int(self.disagreement.argmax())):
            warnings.warn(message, NumericalWarning, stacklevel=2)

    @property
    def results(self) -> Tensor:
        return self.particles.results

    def chains(self, run: int) -> Chains:
        """Each island is a chain. Where they disagree, a chain holds the particles of one or more of the best."""
        points = self.particles.points[run].unflatten(0, (_ISLANDS, -1))
        shuffled = points[:, torch.randperm(points.shape[1], generator=torch.Generator().manual_seed(0))]
        values = self.program.values(shuffled.flatten(0, 1), self.visitors[run], self.sales[run])
        return Chains({name: each.unflatten(0, (_ISLANDS, -1)) for name, each in values.items()})

    def concerns(self, run: int) -> list[str]:
        if not self.disagreement[run]:
            return []
        return [
            f"The inference is poor: independent sets of particles disagree by {self.disagreement[run]:.2g} posterior "
            "sds, so the curve and its band may be wrong. Raise particles=, or tighten the priors."
        ]

    def results_at(self, chosen: Tensor, x: Tensor, visitors: Tensor, sales: Tensor) -> Tensor:
        return self.program.evaluate(self.particles.points.take_along_dim(chosen[..., None], 1), visitors, sales, x)[2]


class NutsPosterior:
    def __init__(self, function: Function, nuts: NUTS, x: Tensor, visitors: Tensor, sales: Tensor) -> None:
        self.function = function
        with running():
            self._chains = [nuts.run((x, *counts), model=function) for counts in zip(visitors, sales, strict=True)]
        self.results = self.results_at(
            torch.arange(nuts.chains * nuts.draws).expand(len(sales), -1), x, visitors, sales
        )
        for message in dict.fromkeys(each for run in range(len(visitors)) for each in self.concerns(run)):
            warnings.warn(message, NumericalWarning, stacklevel=2)

    def chains(self, run: int) -> Chains:
        return self._chains[run]

    def concerns(self, run: int) -> list[str]:
        return self._chains[run].concerns()

    def results_at(self, chosen: Tensor, x: Tensor, visitors: Tensor, sales: Tensor) -> Tensor:
        def replayed(run: int, draw: int) -> Tensor:
            values = {name: each.flatten(0, 1)[draw] for name, each in self._chains[run].draws.items()}
            return returned(pyro.condition(self.function, values)(x, visitors[run], sales[run]), x)

        with running():
            return torch.stack(
                [torch.stack([replayed(run, each) for each in own]) for run, own in enumerate(chosen.tolist())]
            )

"""A Pyro program as a price model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import TIE, as_count, as_number, positions, unknown
from priceprobe.core.errors import ModelError
from priceprobe.core.schedule import Schedule
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Weighted
from priceprobe.models.caching import WarmStart, until_data_changes, until_prior_changes
from priceprobe.models.inference.nuts import NUTS, Chains
from priceprobe.models.inference.particles import Particles
from priceprobe.models.inference.posteriors import NutsPosterior, ParticleFilter, ParticlePosterior, Posterior
from priceprobe.models.inference.programs import Function, Program
from priceprobe.models.training import Method, Training
from priceprobe.seeding import derive, seeded

#: Beyond this many latent numbers, NUTS does better than particles.
_MOST_LATENTS = 60
#: A policy keeps at least this many particles for each latent number.
_PER_LATENT = 16
_NUTS_DEPTH = 7


class PyroModel(PriceModel):
    """Any Pyro model, fitted for all runs at once by sequential Monte Carlo.

    Args:
        program: Takes one run's scaled prices, visitors and sales, each ``(prices,)``, and returns the demand at
            each price. As BMAB-SPAR's revenue model it gets the count and sum of revenues, and returns their mean.
        draws: Under NUTS, the draws kept for each run, after ``warmup`` more.
        refit: Under NUTS, a policy refits once the data has grown by this fraction. Particles follow every update.
        inference: ``"particles"``, ``"nuts"``, or the fields of a `NUTS` as a dict. By default particles, unless the
            program has no discrete site and either has over 60 latent numbers or cannot be traced by ``vmap``.
        particles: The least number for each run. A policy keeps about this many, and a fit uses up to 6,000 unless you
            ask for more.
    """

    #: The particles of the last `belief`.
    _particles: WarmStart[Particles] = WarmStart()
    #: The visitors at the last run of NUTS, and its results.
    _last: WarmStart[tuple[float, Tensor]] = WarmStart()

    def __init__(
        self,
        prices: Any,
        program: Function,
        draws: int = 200,
        warmup: int = 200,
        refit: float = 0.5,
        inference: str | dict[str, Any] | None = None,
        particles: int = 128,
    ) -> None:
        super().__init__(prices)
        if not callable(program):
            raise ModelError(f"program must be a function of the scaled prices, visitors and sales, not {program!r}.")
        if not isinstance(inference, dict) and inference not in (None, "particles", "nuts"):
            raise unknown("kind of inference", inference, ["particles", "nuts"])
        self.program, self.draws, self.warmup = program, as_count(draws, "draws", 4), as_count(warmup, "warmup")
        self.refit, self.inference = as_number(refit, "refit", low=0), inference
        self.particles = as_count(particles, "particles", _PER_LATENT)
        usual = {"chains": 1, "draws": self.draws, "warmup": self.warmup, "max_tree_depth": _NUTS_DEPTH}
        self._nuts = NUTS(**(inference if isinstance(inference, dict) else usual))

    @until_data_changes
    def belief(self) -> Weighted:
        particles = self._filter()
        if particles is not None and self._particles is not None:
            with torch.no_grad():
                cloud = self._particles = particles.advance(self._particles, self.visitors, self.sales)
            return Weighted(cloud.results, cloud.log_weight.softmax(-1))
        seen, last = float(self.visitors.sum()), self._last
        if last is None or Schedule(self.refit).due(seen, last[0]):
            posterior = self._posterior()
            last = self._last = seen, posterior.results
            if isinstance(posterior, ParticlePosterior):
                kept = max(self.particles, _PER_LATENT * posterior.program.size)
                self._particles = posterior.particles[:, torch.randperm(last[1].shape[1])[:kept]]
        return Weighted(last[1], torch.ones_like(last[1][..., 0]) / last[1].shape[1])

    def curves(self, n: int, prices: Tensor) -> Tensor:
        posterior, x = self._posterior(), self.scaled(prices)
        size = posterior.results.shape[1]
        # Every draw is used once before any is used again.
        chosen = torch.randperm(size, device=x.device)[:n]
        distance, nearest = (x[:, None] - self.x).abs().min(-1)
        unlisted = (distance > TIE * x) | x.requires_grad
        results = self._between(posterior, chosen, x) if unlisted.any() else posterior.results[:, chosen][..., nearest]
        return results[:, torch.arange(n, device=x.device) % results.shape[1]].transpose(0, 1)

    def chains(self, run: int = 0) -> Chains:
        return self._posterior().chains(run)

    def concerns(self, run: int = 0) -> list[str]:
        return self._posterior().concerns(run)

    def learn(self, batches: Sequence[PriceModel], method: Method) -> Training:
        """Every unknown of a program has a posterior already, so all that training can do is to sample it by NUTS."""
        if method is None or len(batches) > 1 or self.runs > 1:
            raise ModelError(
                "A Pyro model learns all its parameters as it is fitted, for each group alone; drop train=, "
                "or for one group use train='nuts'."
            )
        options = {"inference": asdict(method)}
        fitted = self.like(**options).update(self.visitors[0], self.sales[0])
        return Training(fitted.chains().table().assign(on_bound=False), fitted.chains(), options, [options], fitted)

    @until_prior_changes
    def _filter(self) -> ParticleFilter | None:
        """``None`` if the program is one for NUTS."""
        with seeded(0, self.prices.device), torch.no_grad():
            try:
                program = Program(self.program, self.x)
            except NotImplementedError:
                # An improper prior has no draws to start particles from.
                return None
            discrete = [name for name, latent in program.latents.items() if latent.span is not None]
            if self.inference not in (None, "particles"):
                if discrete:
                    raise ModelError(f"NUTS cannot draw the discrete site {discrete[0]!r}; drop train= and inference=.")
                return None
            program.vectorise(program.prior_draws(4).unflatten(0, (2, 2)))
            suited = program.over_particles and program.size <= _MOST_LATENTS and not program.shaped_by_counts()
            return ParticleFilter(program) if suited or discrete or self.inference else None

    @until_data_changes
    def _posterior(self) -> Posterior:
        particles = self._filter()
        # Seeded by the data, so that the fit is the same whenever it is asked for.
        with seeded(derive(self.visitors.tolist(), self.sales.tolist()), self.prices.device), torch.no_grad():
            if particles is None:
                return NutsPosterior(self.program, self._nuts, self.x, self.visitors, self.sales)
            return particles.fit(self.visitors, self.sales, self.particles)

    def _between(self, posterior: Posterior, chosen: Tensor, x: Tensor) -> Tensor:
        """``(runs, draws, len(x))`` results of the program on a longer list, whose new prices had no visitors."""
        merged = torch.cat([self.x, x])
        order = merged.argsort(stable=True) if (self.x.diff() > 0).all() else torch.arange(len(merged), device=x.device)
        counts = [torch.nn.functional.pad(each, (0, len(x)))[:, order] for each in (self.visitors, self.sales)]
        # The same draws serve unless they belong to particular prices, which shows as an error or as another result.
        with suppress(RuntimeError, IndexError, ModelError):
            results = posterior.results_at(chosen, merged[order], *counts)[..., order.argsort()]
            if torch.allclose(results[..., : len(self.x)], posterior.results[:, chosen], rtol=1e-6, atol=0):
                return results[..., len(self.x) :]
        wanted = (x.detach() * self.scale).cpu().numpy()
        if wanted.max() > self.scale * (1 + TIE):
            raise ModelError(f"This program has unknowns for each price, so it cannot predict above {self.scale:g}.")
        listed = self.prices.cpu().numpy()
        new = np.unique(wanted[~np.isclose(wanted[:, None], listed, rtol=TIE, atol=0).any(1)])
        try:
            longer = self.extended(np.append(listed, new)).spread(self.runs)
            results = longer._posterior().results[..., positions(wanted, longer.prices.cpu().numpy())]
        except (RuntimeError, IndexError) as error:
            raise ModelError(
                f"The program does not run on more prices than those listed ({error}), so it cannot predict between "
                "them; write it for any number of prices."
            ) from error
        return results[:, torch.randperm(results.shape[1])[: len(chosen)]]

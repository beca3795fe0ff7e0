"""A Pyro program as a price model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import TIE, as_count, as_number, positions, unknown
from priceprobe.core.errors import ModelError
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Weighted
from priceprobe.models.caching import WarmStart, until_data_changes, until_prior_changes, until_refit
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
#: Two fits are of one model if their means differ by under this many posterior sds, over the root of their draws.
_SAME_MODEL = 12.0


class PyroModel(PriceModel):
    """Any Pyro model, fitted for all runs at once by sequential Monte Carlo.

    Args:
        program: Takes one run's scaled prices in ascending order, visitors and sales, each ``(prices,)``, and returns
            the demand at each price. As BMAB-SPAR's revenue model it gets the count and sum of revenues, and returns
            their mean.
        draws: Under NUTS, the draws kept for each run, after ``warmup`` more.
        refit: A policy fits anew once the data has grown by this fraction. In between, particles follow every update.
        inference: ``"particles"``, ``"nuts"``, or the fields of a `NUTS` as a dict. By default particles, unless the
            program has no discrete site and either has over 60 latent numbers or cannot be traced by ``vmap``.
        particles: The least number for each run. A policy keeps about this many, and a fit uses up to 6,000 unless you
            ask for more.
    """

    #: The particles of the last restart, and those of the last `belief`.
    _particles: WarmStart[tuple[Particles | Tensor, Particles]] = WarmStart()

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
        fresh, old, particles = self._scheduled(), self._particles, self._filter()
        if particles is not None and old is not None and old[0] is fresh:
            with torch.no_grad():
                cloud = particles.advance(old[1], *self._counts())
        elif isinstance(fresh, Particles):
            cloud = fresh
        else:
            return self._evenly(fresh)
        self._particles = fresh, cloud
        # The first belief is the thorough posterior that the particles were taken from.
        if old is None:
            return self._evenly(self._posterior().results)
        return Weighted(cloud.results[..., self._sorting()[1]], cloud.log_weight.softmax(-1))

    @until_refit
    def _scheduled(self) -> Particles | Tensor:
        """New particles, which can find a mode that the old ones have lost, or new results from NUTS."""
        particles = self._filter()
        if particles is None:
            return self._posterior().results
        size = max(self.particles, _PER_LATENT * particles.program.size)
        if self._particles is None:
            thorough = cast(ParticlePosterior, self._posterior()).particles
            return thorough[:, torch.randperm(thorough.points.shape[1])[:size]]
        with torch.no_grad():
            return particles.restart(*self._counts(), size)

    def _evenly(self, results: Tensor) -> Weighted:
        return Weighted(results[..., self._sorting()[1]], torch.ones_like(results[..., 0]) / results.shape[1])

    def curves(self, n: int, prices: Tensor) -> Tensor:
        posterior, x, listed = self._posterior(), self.scaled(prices), self.x[self._sorting()[0]]
        # Every draw is used once before any is used again.
        chosen = torch.rand_like(posterior.results[..., 0]).argsort(-1)[:, :n]
        results = posterior.results.take_along_dim(chosen[..., None], 1)
        distance, nearest = (x[:, None] - listed).abs().min(-1)
        if (distance > TIE * x).any() or x.requires_grad:
            carried = self._carried_over(chosen, results, x)
            results = self._fitted_again(x)[:, chosen[0]] if carried is None else carried
        else:
            results = results[..., nearest]
        return results[:, torch.arange(n, device=x.device) % results.shape[1]].transpose(0, 1)

    def chains(self, run: int = 0) -> Chains:
        return self._posterior().chains(run)

    def concerns(self, run: int = 0) -> list[str]:
        program = self._program()
        return self._posterior().concerns(run) + [
            f"The program's pyro.param {name!r} is not learned or saved, and stays at the value in Pyro's store. To "
            "learn it, give it a prior with pyro.sample."
            for name in (program.constants if program else [])
        ]

    def learn(self, batches: Sequence[PriceModel], method: Method) -> Training:
        """Every sample site has a posterior already, so all that training can do is to draw from it by NUTS."""
        if method is None or len(batches) > 1 or self.runs > 1:
            raise ModelError(
                "A Pyro model learns all its sample sites as it is fitted, for each group alone; drop train=, "
                "or for one group use train='nuts'."
            )
        options = {"inference": asdict(method)}
        fitted = self.like(**options).update(self.visitors[0], self.sales[0])
        return Training(fitted.chains().table().assign(on_bound=False), fitted.chains(), options, [options], fitted)

    def _counts(self) -> tuple[Tensor, Tensor]:
        """Visitors and sales by ascending price, as the program gets them."""
        return self.visitors[:, self._sorting()[0]], self.sales[:, self._sorting()[0]]

    @until_prior_changes
    def _program(self) -> Program | None:
        """``None`` if a prior is improper, and so cannot be drawn from."""
        with seeded(0, self.prices.device), suppress(NotImplementedError):
            return Program(self.program, self.x[self._sorting()[0]])
        return None

    @until_prior_changes
    def _filter(self) -> ParticleFilter | None:
        """``None`` if the program is one for NUTS."""
        program = self._program()
        if program is None:
            return None
        discrete = [name for name, latent in program.latents.items() if latent.span is not None]
        if self.inference not in (None, "particles"):
            if discrete:
                raise ModelError(f"NUTS cannot draw the discrete site {discrete[0]!r}; drop train= and inference=.")
            return None
        with seeded(0, self.prices.device), torch.no_grad():
            program.vectorise(program.prior_draws(4).unflatten(0, (2, 2)))
            suited = program.over_particles and program.size <= _MOST_LATENTS and not program.shaped_by_counts()
            return ParticleFilter(program) if suited or discrete or self.inference else None

    @until_data_changes
    def _posterior(self) -> Posterior:
        program, particles, counts = self._program(), self._filter(), self._counts()
        # Seeded by the data, so that the fit is the same whenever it is asked for.
        with seeded(derive([each.tolist() for each in counts]), self.prices.device), torch.no_grad():
            if particles is not None:
                return particles.fit(*counts, self.particles)
            function = program.function if program else self.program
            return NutsPosterior(function, self._nuts, self.x[self._sorting()[0]], *counts)

    def _carried_over(self, chosen: Tensor, listed: Tensor, x: Tensor) -> Tensor | None:
        """``(runs, n, len(x))`` results of the chosen draws, with ``x`` added to the list as prices with no visitors.

        ``None`` if the draws belong to particular prices, which shows as an error or as a change in ``listed``.
        """
        merged, size = torch.cat([self.x[self._sorting()[0]], x]), len(self.x)
        order = merged.argsort(stable=True)
        counts = [torch.nn.functional.pad(each, (0, len(x)))[:, order] for each in self._counts()]
        with suppress(RuntimeError, IndexError, ModelError):
            results = self._posterior().results_at(chosen, merged[order], *counts)[..., order.argsort()]
            if torch.allclose(results[..., :size], listed, rtol=1e-6, atol=0):
                return results[..., size:]
        return None

    def _fitted_again(self, x: Tensor) -> Tensor:
        """``(runs, draws, len(x))`` results of a fit on a list that has ``x`` too, if that is still the same model."""
        wanted = (x.detach() * self.scale).cpu().numpy()
        try:
            longer = self.widened(np.unique(wanted))
            results, listed = longer._posterior().results, np.sort(longer.prices.cpu().numpy())
        except (RuntimeError, IndexError) as error:
            raise ModelError(
                f"The program does not run on more prices than those listed ({error}), so it cannot predict between "
                "them; write it for any number of prices."
            ) from error
        before, after = self._posterior().results, results[..., positions(self.prices.sort().values, listed)]
        # Enough for the Monte Carlo error of both fits.
        allowed = _SAME_MODEL / math.sqrt(before.shape[1]) * before.std(1) + 1e-9
        if ((before.mean(1) - after.mean(1)).abs() > allowed).any():
            raise ModelError(
                "The program changes its answer at the listed prices when others are added, so it cannot predict "
                "between them; write it in terms of x, and not of each price's place in the list."
            )
        return results[..., positions(wanted, listed)]

"""Fast inference in the hierarchy that `Sharing` describes, and `programs.hierarchy` states in Pyro.

Each round has three steps, all linear in the groups. Every group is fitted as each kind, by expectation propagation,
under what the other groups say of its shared effects. Its Gaussian messages, weighted by the chance of each kind, then
give those effects exactly. Last, the variances and the kinds' shares move to the mode of their marginal posterior.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from priceprobe.core.errors import NumericalWarning
from priceprobe.core.groups import Batch, Groups
from priceprobe.models.catalog.basis import TERMS, basis
from priceprobe.models.catalog.effects import EffectDraws, Effects, inverse_root, times
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.inference.propagation import propagate
from priceprobe.models.inference.tilts import Moments

#: Takes the index of some ``(runs, groups, prices)`` cells, and a normal's mean and variance there, and a first guess
#: at the mode. Gives the moments of that normal times the cells' likelihood.
Likelihood = Callable[[tuple[Tensor, ...], Tensor, Tensor, Tensor], Moments]

CLOSE, LOOSE, ALONE = range(3)
#: How near its fixed point a hierarchy must come, in posterior sds. A policy refits so often that it needs less.
FULL_FIT, ROUGH_FIT = 0.01, 0.03
#: Rounds stop once the curves move by less than the tolerance, in posterior sds. They warn if that is still this much.
_MOST_ROUNDS, _ROUGH = 100, 0.2
#: No variance changes by more than this factor in a round.
_LARGEST_STEP = 4.0
#: How near its fixed point each group's own fit is brought in a round, in posterior sds.
_OWN_TOLERANCE = 0.1


@dataclass(frozen=True)
class Variances:
    """What is learned of the sharing, in each run.

    Attributes:
        features: ``(features, runs, terms, terms)`` roots of the covariance between each one's values.
        own: ``(2, runs, terms, terms)`` those of a close and a loose group's own effect.
        quirk: ``(runs, 1, 1)`` a variance.
        kinds: ``(3, runs, 1)`` the share of groups that are close, loose and alone.
    """

    features: Tensor
    own: Tensor
    quirk: Tensor
    kinds: Tensor


@dataclass(frozen=True)
class Hierarchy:
    """A posterior. Tensors start with ``(2, runs, groups)``, for a group as close and as loose.

    Attributes:
        precision: With ``shift``, the Gaussian sites that stand for each price's data and quirk.
        chances: ``(3, runs, groups)`` that a group is of each kind.
        mean: Of the smooth curve at each price, with its ``variance``.
    """

    groups: Groups
    sharing: Sharing
    design: Tensor
    variances: Variances
    precision: Tensor
    shift: Tensor
    chances: Tensor
    mean: Tensor
    variance: Tensor

    @classmethod
    def before_data(cls, groups: Groups, sharing: Sharing, runs: int) -> "Hierarchy":
        features, own = (
            sharing.roots(*layers)[:, None].expand(-1, runs, -1, -1)
            for layers in (["feature"] * len(groups.layers), ["close", "loose"])
        )
        kinds = own.new_tensor(sharing.kinds)[:, None, None].expand(-1, runs, 1) / sum(sharing.kinds)
        variances = Variances(features, own, own.new_full((runs, 1, 1), sharing.quirk**2), kinds)
        none = own.new_zeros(2, runs, *groups.prices.shape)
        return cls(groups, sharing, basis(groups), variances, none, none, kinds.expand(-1, -1, len(groups)), none, none)

    def fitted(self, seen: Tensor, likelihood: Likelihood, alone: Tensor | None, tolerance: float) -> "Hierarchy":
        """The posterior given the cells that were ``seen``, found from this one.

        ``alone`` is the ``(runs, groups)`` log evidence of each group under its own model, if it may have one.
        """
        found = replace(self, precision=self.precision * seen, shift=self.shift * seen)
        for _ in range(_MOST_ROUNDS):
            before, found = found, found._round(seen, likelihood, alone)
            moved = (found.mean - before.mean).square() / found.variance
            moved += (found.variance / before.variance.clamp(min=1e-12)).log().square()
            error = float((found.chances[:2] * moved.mean(-1)).sum(0).mean(-1).max().sqrt())
            if error < tolerance:
                return found
        if not error < _ROUGH:
            message = f"Pooling stopped while the curves still moved by {error:.1f} sd; the posterior is rough."
            warnings.warn(message, NumericalWarning, stacklevel=2)
        return found

    @cached_property
    def _evidence(self) -> tuple[Tensor, Tensor]:
        """The sites as a precision and a shift on a group's terms, about the catalog's prior mean."""
        pull = self.shift - self.precision * (self.design @ self.sharing.mean)
        return (self.design.mT * self.precision[..., None, :]) @ self.design, times(self.design.mT, pull)

    @cached_property
    def _own_root(self) -> Tensor:
        """That of the covariance of a group's own effect, if the shared ones were known."""
        root = self.variances.own[:, :, None]
        return root @ inverse_root(root.mT @ self._evidence[0] @ root)

    @cached_property
    def _messages(self) -> tuple[Tensor, Tensor]:
        precision, shift = self._evidence
        lost, weight = precision @ self._own_root, self.chances[:2, ..., None]
        shift = shift - times(lost, times(self._own_root.mT, shift))
        return (weight[..., None] * (precision - lost @ lost.mT)).sum(0), (weight * shift).sum(0)

    @cached_property
    def _widest_last(self) -> list[int]:
        sizes = [int(each.max()) for each in self.groups.layers.values()]
        return sorted(range(len(sizes)), key=sizes.__getitem__)

    @cached_property
    def effects(self) -> Effects:
        order, everyone = self._widest_last, torch.zeros(len(self.groups), dtype=torch.long)
        layers, top = list(self.groups.layers.values()), self.sharing.roots("catalog").expand_as(self.variances.own[0])
        codes, roots = [torch.from_numpy(layers[each]) for each in order], self.variances.features[order]
        # With no feature, an effect of no size stands in for the widest.
        return Effects(
            [everyone, *(codes or [everyone])],
            torch.cat([top[None], roots if order else 0 * top[None]]),
            *self._messages,
        )

    def feature_effects(self) -> list[tuple[Tensor, Tensor]]:
        """`Effects.layers` for the features, in the order of `Groups.layers`."""
        found = self.effects.layers()[1:]
        return [found[self._widest_last.index(feature)] for feature in range(len(self._widest_last))]

    def _round(self, seen: Tensor, likelihood: Likelihood, alone: Tensor | None) -> "Hierarchy":
        (mean, covariance), (precision, shift) = self.effects.sums(), self._messages
        without = torch.linalg.inv(torch.eye(TERMS).to(mean) - covariance @ precision)
        mean, covariance = times(without, mean - times(covariance, shift)), without @ covariance
        own = self.variances.own[:, :, None]
        root = torch.linalg.cholesky((covariance + covariance.mT) / 2 + own @ own.mT)
        design, offset = self.design @ root, times(self.design, mean + self.sharing.mean).expand_as(self.shift)

        sites = self.precision.flatten(0, 2), self.shift.flatten(0, 2)
        fit = propagate(design.flatten(0, 2), offset.flatten(0, 2), self._tilt(seen, likelihood), sites, _OWN_TOLERANCE)
        fit.warn_if_unsettled(self.chances[:2].flatten())
        center, posterior_root = fit.center.view(*root.shape[:-1]), fit.root.view_as(root)
        apart = torch.full_like(mean[..., 0], -torch.inf) if alone is None else alone
        chances = (torch.cat([fit.evidence.view(center.shape[:-1]), apart[None]]) + self.variances.kinds.log()).softmax(
            0
        )
        curve = offset + times(design, center), (design @ posterior_root).square().sum(-1)
        # What is left of a mismatch is little for one group, but adds up over many. So their sites all move on.
        found = Hierarchy(
            self.groups,
            self.sharing,
            self.design,
            self.variances,
            fit.matched[:, 0].reshape_as(offset),
            fit.matched[:, 1].reshape_as(offset),
            chances,
            *curve,
        )
        # A group's own effect, in units of its prior sd, is this part of what was fitted.
        part = torch.linalg.solve_triangular(root, own, upper=False).mT
        effect = times(part, center), part @ (torch.eye(TERMS).to(mean) - posterior_root @ posterior_root.mT) @ part.mT
        return replace(found, variances=found._learned(self.feature_effects(), *effect, seen.any(-1)))

    def _tilt(self, seen: Tensor, likelihood: Likelihood) -> Callable[[Tensor, Tensor, Tensor, Tensor], Moments]:
        runs, groups, _ = seen.shape

        def tilt(rows: Tensor, mean: Tensor, variance: Tensor, start: Tensor) -> Moments:
            run, group = rows // groups % runs, rows % groups
            at = row, price = seen[run, group].nonzero(as_tuple=True)
            log_z, new_mean, new_variance = torch.zeros_like(mean), mean.clone(), variance.clone()
            if len(row):
                wide = variance[at] + self.variances.quirk[run[row], 0, 0]
                log_z[at], moved, narrowed = likelihood((run[row], group[row], price), mean[at], wide, start[at])
                share = variance[at] / wide
                new_mean[at] += share * (moved - mean[at])
                new_variance[at] -= share.square() * (wide - narrowed)
            return log_z, new_mean, new_variance

        return tilt

    def _learned(
        self, shared: list[tuple[Tensor, Tensor]], own_mean: Tensor, own_known: Tensor, seen: Tensor
    ) -> Variances:
        sharing, old, weight = self.sharing, self.variances, self.chances[:2, ..., None]
        known = (weight[..., None] * own_known).sum(2)
        guess = sharing.roots("close", "loose")[:, None]
        own = _rescaled(old.own, (weight * own_mean).mT @ own_mean, known, guess, sharing.firmness)
        features = old.features.clone()
        for root, (mean, covariance) in zip(features, shared, strict=True):
            known = (torch.eye(TERMS).to(mean) - covariance).sum(1)
            root[:] = _rescaled(root, mean.mT @ mean, known, sharing.roots("feature"), sharing.firmness)
        misses = (self.shift - self.precision * self.mean).square(), self.precision - self.precision**2 * self.variance
        squares, known = (old.quirk * (weight * each).sum((0, 2, 3))[:, None, None] for each in misses)
        quirk = _rescaled(old.quirk.sqrt(), squares, known, old.quirk.new_full((1, 1), sharing.quirk), sharing.firmness)
        kinds = (self.chances * seen).sum(-1, keepdim=True) + seen.new_tensor(sharing.kinds, dtype=own.dtype)[
            :, None, None
        ]
        return Variances(features, own, quirk.square(), kinds / kinds.sum(0))

    def curves(self, shared: EffectDraws, batch: Batch, loose: Tensor) -> tuple[Tensor, Tensor]:
        """``(runs, members, prices, draws)`` curves, and their shared part, as loose where ``loose`` says so."""
        members, design = torch.from_numpy(batch.members), self.design[batch.members, : batch.size]
        (precision, shift), root = (each[:, :, members] for each in self._evidence), self._own_root[:, :, members]
        # Given the shared effects, the curve and its quirks are linear in them and in standard normal noise.
        quirk, own = self.variances.quirk[..., None], design @ root
        kept = 1 - quirk * batch.of(self.precision)[..., None]
        center = (design @ self.sharing.mean)[..., None] + own @ root.mT @ shift[..., None]
        center = kept * center + quirk * batch.of(self.shift)[..., None]
        loading, sd = (
            kept * torch.cat([design - own @ root.mT @ precision, own], -1),
            (quirk * kept).clamp(min=0).sqrt(),
        )
        sums = shared.of(members)
        inputs, noise = torch.cat([sums, _normal(sums.shape)], 2), _normal((*center.shape[1:-1], sums.shape[-1]))
        found = (center[CLOSE] + loading[CLOSE] @ inputs).addcmul_(sd[CLOSE], noise)
        run, group, draw = loose.nonzero(as_tuple=True)
        center, loading, sd = (each[LOOSE, run, group] for each in (center, loading, sd))
        own = center[..., 0] + times(loading, inputs[run, group, :, draw]) + sd[..., 0] * noise[run, group, :, draw]
        found[run, group, :, draw] = own
        return found, design @ (sums + self.sharing.mean[:, None])


def _normal(shape: tuple[int, ...]) -> Tensor:
    """torch draws single precision several times faster."""
    return torch.randn(shape, dtype=torch.float32).double()


def _power(matrix: Tensor, power: float, most: float = torch.inf) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp(min=1e-12).pow(power).clamp(1 / most, most)[..., None, :] @ vectors.mT


def _rescaled(root: Tensor, squares: Tensor, known: Tensor, guess: Tensor, firmness: float) -> Tensor:
    """A covariance's ``root`` after one step of MacKay's rule, which has the fixed point of EM and gets there sooner.

    In units of ``root``, the effects' means have these summed ``squares``, and this much variance is ``known``.
    """
    guess = torch.linalg.solve(root, guess.expand_as(root))
    squares, known = squares + firmness * guess @ guess.mT, known + firmness * torch.eye(root.shape[-1]).to(root)
    half, inverse = _power(known, 0.5), _power(known, -0.5)
    return root @ _power(inverse @ _power(half @ squares @ half, 0.5) @ inverse, 1, _LARGEST_STEP**0.5)

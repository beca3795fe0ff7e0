"""The blocks of an auction log, pooled into a few strata, each of which gets a revenue curve of its own.

Blocks differ in the scale of their bids, which moves the whole curve and not just its height. So the strata are the
classes of a mixture in which each has its own mix of reserves, fill rates and prices paid. A small block's class is
uncertain, and is drawn several times. Within a stratum blocks differ so little that a level each is enough.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from priceprobe.core.checks import Array
from priceprobe.data.bands import BANDS
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import LEAST_BLOCK

#: More strata would each be too thin for a curve, and the levels take up what these leave.
_MOST_STRATA = 8
#: Draws of uncertain classes. Each costs a fit per stratum, and more would barely steady the band.
_IMPUTATIONS = 5
#: Strata whose revenue differs by less than this ratio are left to the levels, if one of them lacks a reserve.
_ALIKE = 1.25
#: Steps of EM. Classes that have not settled by then are still sound strata.
_STEPS = 100
#: EM has settled once the log likelihood moves by less than this.
_SETTLED = 0.01
#: Rounds of redrawing blocks and classes between two imputations.
_SWEEPS = 5
#: One imputation is enough if fewer blocks than this are expected to be in the wrong class.
_MISPLACED = 0.5
#: What a class has in each band of reserves: a share of the auctions, a fill rate and a mean premium.
_PARAMETERS = 3


@dataclass(frozen=True)
class Cells:
    """``(blocks, reserves)`` auctions, sales, revenue, and the sum of each auction's revenue squared."""

    reserves: Array
    auctions: Array
    sales: Array
    paid: Array
    squares: Array

    def of(self, blocks: np.ndarray) -> "Cells":
        return Cells(self.reserves, *(each[blocks] for each in (self.auctions, self.sales, self.paid, self.squares)))


class _Mixture:
    """Over bands of reserves: multinomial auctions, binomial sales, and gamma amounts paid above the reserve."""

    def __init__(self, cells: Cells) -> None:
        starts = np.unique(np.arange(len(cells.reserves)) * BANDS // len(cells.reserves), return_index=True)[1]
        premium = (cells.paid - cells.sales * cells.reserves).clip(min=0)
        squares = cells.squares - 2 * cells.reserves * premium - cells.sales * cells.reserves**2
        self.auctions, self.sales, self.premium, self.squares, self.paid = (
            np.add.reduceat(each, starts, 1) for each in (cells.auctions, cells.sales, premium, squares, cells.paid)
        )
        self.size = self.auctions.sum(1)
        # A small block's mix of reserves says which class it is like. A large one's own outcomes say it better.
        self.mix = self.auctions * np.minimum(1, LEAST_BLOCK / self.size)[:, None]

    def step(self, member: Array) -> tuple[Array, float]:
        """From ``(blocks, classes)`` chances to better ones, and the log likelihood."""
        mix, auctions, sales, premium, squares = (
            member.T @ each for each in (self.mix, self.auctions, self.sales, self.premium, self.squares)
        )
        # Each class leans on one average auction, so that it has a rate where it has no data.
        fill = (sales + (sales.sum(0) + 0.5) / (auctions.sum(0) + 1)) / (auctions + 1)
        usual = (premium.sum(0) + premium.sum() / max(sales.sum(), 1)) / (sales.sum(0) + 1)
        mean = ((premium + usual) / (sales + 1)).clip(min=1e-12)
        dispersion = max((squares / mean**2).sum() / max(sales.sum(), 1) - 1, 1)
        log = (
            np.log((member.sum(0) + 0.5) / len(member))
            + self.mix @ np.log((mix + 0.5) / (mix + 0.5).sum(1, keepdims=True)).T
            + self.sales @ np.log(fill).T
            + (self.auctions - self.sales) @ np.log1p(-fill).T
            - (self.premium @ (1 / mean).T + self.sales @ np.log(mean).T) / dispersion
        )
        # The gamma's constant depends on the dispersion, so likelihoods are compared over that of a single class.
        pooled = usual.clip(min=1e-12)
        single = -(self.premium @ (1 / pooled) + self.sales @ np.log(pooled)).sum() / dispersion
        return special.softmax(log, 1), float(special.logsumexp(log, 1).sum() - single)

    def fit(self, classes: int) -> tuple[Array, float]:
        """The chances, and the Bayesian information criterion, which is lower for a better number of classes."""
        expected = self.auctions @ (self.paid.sum(0) / self.auctions.sum(0).clip(min=1))
        height = np.log(
            (self.paid.sum(1) + expected.mean() / self.size.mean()) / (expected + expected.mean() / self.size.mean())
        )
        # One start has classes of equal size, and one of equal width, which finds a few blocks that stand apart.
        starts = height.argsort().argsort() / len(height), (height - height.min()) / (np.ptp(height) + 1e-9)
        found = []
        for start in starts:
            member, likelihood = np.eye(classes)[(start * classes).astype(int)], -np.inf
            for _ in range(_STEPS):
                before, (member, likelihood) = likelihood, self.step(member)
                if abs(likelihood - before) < _SETTLED:
                    break
            parameters = classes * _PARAMETERS * self.auctions.shape[1]
            found.append((member, parameters * np.log(len(member)) - 2 * likelihood))
        return min(found, key=lambda each: each[1])


def stratify(cells: Cells, rng: np.random.Generator) -> list[Codes]:
    """Equally likely codes of each block's stratum."""
    # Blocks that each ran one reserve cannot be compared but through it.
    if ((cells.auctions > 0).sum(1) < 2).all():
        return [np.zeros(len(cells.auctions), np.intp)]
    mixture = _Mixture(cells)
    fits = (mixture.fit(classes) for classes in range(1, min(len(cells.auctions), _MOST_STRATA) + 1))
    member = min(fits, key=lambda each: each[1])[0]
    found = []
    for _ in range(1 if (1 - member.max(1)).sum() < _MISPLACED else _IMPUTATIONS):
        # Redrawing the classes as well as the blocks carries some of the doubt about the classes too.
        for _ in range(_SWEEPS):
            drawn = (member.cumsum(1)[:, :-1] < rng.random((len(member), 1))).sum(1)
            member = mixture.step(np.eye(member.shape[1])[drawn])[0]
        found.append(_joined(cells, crossed(drawn)))
    return found


def _joined(cells: Cells, stratum: Codes) -> Codes:
    """A stratum that lacks a reserve joins the one most like it, unless they are far apart."""
    while stratum.any():
        auctions, paid = (np.eye(stratum.max() + 1)[stratum].T @ each for each in (cells.auctions, cells.paid))
        shared = auctions[:, None] * auctions / (auctions[:, None] + auctions).clip(min=1)
        earned = (shared * (paid / auctions.clip(min=1))[:, None]).sum(-1) + 1e-300
        lacking = ((auctions[:, None] == 0) & (auctions > 0)).any(-1)
        gap = np.where(lacking, np.abs(np.log(earned) - np.log(earned.T)), np.inf)
        # Two that share no reserve join last.
        gap[lacking & ~shared.any(-1)] = np.log(_ALIKE)
        one, other = np.unravel_index(gap.argmin(), gap.shape)
        if gap[one, other] > np.log(_ALIKE):
            break
        stratum = crossed(np.where(stratum == one, other, stratum))
    return stratum


def level_ratios(
    cells: Cells, revenue: Array, fill: Array, second: Array, n: int, rng: np.random.Generator
) -> list[Array | None]:
    """``(n, reserves)`` draws of the mean over all blocks, against that over those in which each reserve ran.

    There is one for revenue and one for the fill rate, or ``None`` where there are no blocks to compare.
    ``second`` is the revenue from second bids up to the next reserve, if the model learns that from all lower reserves.
    """
    auctions = cells.auctions.sum(0)
    lower = np.triu(auctions[:, None] / auctions.cumsum().clip(min=1))
    borrowed = lower @ np.tril(second[:, None] / revenue.clip(min=1e-300))
    sources = borrowed + np.diag(1 - borrowed.sum(0))
    # Higher bids raise what a sale pays, and matter most at a reserve where the fill rate falls steeply.
    slope = np.gradient(fill, cells.reserves) if len(fill) > 1 else 0 * fill
    premium = (cells.paid.sum(0) / cells.sales.sum(0).clip(min=1) - cells.reserves).clip(min=0)
    elasticity = 1 + (-slope * cells.reserves**2).clip(min=0) / (fill * (cells.reserves + premium)).clip(min=1e-12)
    return [
        _ratios(cells.auctions, cells.paid, cells.squares, elasticity, sources, n, rng),
        _ratios(cells.auctions, cells.sales, cells.sales, 1 - fill, np.eye(len(fill)), n, rng),
    ]


def _ratios(
    auctions: Array, total: Array, squares: Array, elasticity: Array, sources: Array, n: int, rng: np.random.Generator
) -> Array | None:
    """Each block has a normal level, which times the ``elasticity`` moves the log of the mean at each reserve.

    Each column of ``sources`` says how much a reserve's estimate rests on the auctions at each reserve.
    """
    count = auctions.sum(0).clip(min=1)
    mean = total.sum(0) / count
    # One more auction's worth of variance keeps a reserve at which all paid alike from seeming exact.
    variance = ((squares.sum(0) - count * mean**2).clip(min=0) + mean**2) / count + 1e-300
    weight = auctions * (mean * elasticity) ** 2 / variance
    score = ((total - auctions * mean) * mean * elasticity / variance).sum(1)
    information = np.diag(weight.sum(1)) - (weight / weight.sum(0).clip(min=1e-300)) @ weight.T
    # The levels' variance by moments: each block's score has variance I + τ² I² for information I.
    known = information.diagonal() > 1e-9
    scale = information.diagonal()[known]
    if not known.any():
        return None
    tau2 = max((score[known] ** 2 / scale - 1).sum() / ((information[known] ** 2).sum(1) / scale).sum(), 0)
    # Small blocks' levels are drawn towards a trend in their mix of reserves, or some confounding would remain.
    mix = auctions @ np.linspace(0, 1, len(count)) / auctions.sum(1)
    trend = (mix - mix.mean()) * ((auctions > 0).sum(1) > 1)
    root = np.column_stack([np.sqrt(tau2) * np.eye(len(score)), trend])
    factor = linalg.cholesky(root.T @ information @ root + np.eye(len(score) + 1), lower=True)
    traffic = auctions.sum(1, keepdims=True) / auctions.sum()
    gap = (auctions / count - traffic) * (auctions.sum(0) > 0) @ sources
    gap, score = (linalg.solve_triangular(factor, root.T @ each, lower=True) for each in (gap, score))
    noise = rng.standard_normal((n, min(gap.shape))) @ np.linalg.qr(gap, mode="r")
    # The levels are a first-order correction, which says nothing of factors beyond e. Their noise has mean 1, so that
    # doubt alone does not favour a reserve.
    shift = (elasticity * (score @ gap)).clip(-1, 1)
    return np.exp(-shift) * n * special.softmax((elasticity * noise).clip(-1, 1), 0)

"""People who answer at several prices. Their answers are correlated, whichever model is fitted to them.

A model takes the rates at each price as independent, with variances D. Its posterior covariance V is then
S D S' plus what its prior leaves open, where S = V / D says how the estimate moves with the rates. The rates'
true covariance Σ is estimated over people, and the draws are stretched to have the sandwich V + S (Σ - D) S'.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from priceprobe.analysis.earning import Earning
from priceprobe.core.checks import Array
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import Counts, Rows
from priceprobe.fitting.posterior import interpolation
from priceprobe.fitting.result import Fit


@dataclass(frozen=True)
class Answers:
    """How the answers of one group hang together.

    Attributes:
        covariance: ``(prices, prices)`` of the rates, over the standard errors that independent rows would give.
        design_effect: How many answers are worth one independent answer, about the curve's height.
    """

    covariance: Array
    design_effect: float

    @classmethod
    def of(cls, person: Codes, price: Codes, visitors: Array, sales: Array) -> "Answers":
        """From rows with visitors. The codes of people and prices may have gaps."""
        person, price = crossed(person), crossed(price)
        prices = price.max() + 1
        shown, sold = np.bincount(price, visitors, prices), np.bincount(price, sales, prices)
        rate = (sold + 0.5) / (shown + 1)
        error = np.sqrt(shown * rate * (1 - rate)).clip(min=1e-12)
        seen = sold / shown.clip(min=1)
        people = person.max() + 1
        residual = scipy.sparse.csr_array(
            ((sales - visitors * seen[price]) / error[price], (person, price)), (people, prices)
        )
        # What each answer adds alone is known to be binomial, so only pairs of answers are counted.
        pairs = (residual.T @ residual).toarray() - np.diag(shown * seen * (1 - seen) / error**2)
        # They are estimated, so the variance is that of Student's t.
        covariance = np.eye(prices) + pairs * people / max(people - 3, 1)
        return cls(covariance, max(float(error @ covariance @ error / (error @ error)), 1.0))

    def effective(self, counts: Counts) -> Counts:
        """The counts of independent visitors who would say as much of the curve's height."""
        return Counts(counts.prices, counts.visitors / self.design_effect, counts.sales / self.design_effect)

    def stretched(self, draws: Array, fitted: Counts, visitors: Array, prices: Array | None = None) -> Array:
        """Draws from a model of the ``fitted`` counts, with the covariance that the ``visitors``' answers warrant.

        They are at the tested prices, and then at any further ``prices``.
        """
        tested, shown = len(fitted.prices), fitted.visitors.sum(0)
        # On the arcsine scale a rate's variance is 1 / 4n, whatever the rate.
        angle, unit = np.arcsin(np.sqrt(draws)), 2 * np.sqrt(shown.clip(min=1e-12))
        deviation = (angle - angle.mean(0))[:, :tested] * unit
        variance, axes = np.linalg.eigh(deviation.T @ deviation / len(draws))
        sd = np.sqrt(variance.clip(min=1e-12))
        response = axes * np.minimum(sd, 1 / sd)
        excess = self.covariance * shown.sum() / visitors.sum() - np.eye(tested)
        ratio, turned = np.linalg.eigh(np.eye(tested) + response.T @ excess @ response)
        stretch = (turned * (np.sqrt(ratio.clip(min=0)) - 1)) @ turned.T
        change = (deviation @ (axes / sd)) @ stretch @ (axes * sd).T / unit
        at = fitted.prices if prices is None else np.append(fitted.prices, prices)
        found = np.sin((angle + change @ interpolation(at, fitted.prices)).clip(0, np.pi / 2)) ** 2
        # A curve that fell still falls.
        order = at.argsort(kind="stable")
        falling = np.flatnonzero((np.diff(draws[:, order]) <= 1e-12).all(1))
        found[falling[:, None], order] = -np.sort(-found[falling])
        return found


def answers_of(rows: Rows) -> list[Answers] | None:
    """One per group, if the rows have people."""
    if rows.person is None:
        return None
    return [Answers.of(rows.person[at], rows.price[at], rows.visitors[at], rows.sales[at]) for at in rows.members()]


def design_effect(rows: Rows) -> float:
    """That of the average group."""
    answers = answers_of(rows)
    return float(np.mean([each.design_effect for each in answers])) if answers else 1.0


class SurveyFit(Fit):
    """A `Fit` to people's answers. Its draws and models came from the ``fitted`` counts."""

    def __init__(
        self,
        answers: Answers,
        fitted: Counts,
        counts: Counts,
        margin: Array,
        cost: float | None,
        draws: Array,
        *rest: Any,
        **options: Any,
    ) -> None:
        super().__init__(counts, margin, cost, answers.stretched(draws, fitted, counts.visitors), *rest, **options)
        self._answers, self._fitted = answers, fitted

    def _at(self, prices: Any) -> tuple[Array, Array, Earning]:
        prices, _, earning = super()._at(prices)
        draws = super()._at(np.append(self.prices, prices))[1]
        draws = self._answers.stretched(draws, self._fitted, self.counts.visitors, prices)
        return prices, draws[:, len(self.prices) :], earning

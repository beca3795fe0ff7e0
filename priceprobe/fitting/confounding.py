"""Left-out columns that predict both the price and the outcome: a refusal if the best price hangs on one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from priceprobe.analysis.summary import CONFIDENCE, TOLERANCE
from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array
from priceprobe.core.errors import ConfoundingError
from priceprobe.data.groups import as_typed
from priceprobe.fitting.association import associate
from priceprobe.fitting.blocks import Blocks, spans_of, with_dates
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import MAX_BLOCKS, Rows
from priceprobe.fitting.covariates import Covariate
from priceprobe.fitting.result import Fit


@dataclass(frozen=True)
class Check:
    """Holds a fit's best prices against those that ``block=`` would give with each left-out column.

    Attributes:
        rows: With only the blocks that were ``named``.
        refit: Fits the groups at some positions, by a model that separates blocks.
        own_model: Whether that is the model that the user chose.
        pooled: Whether the groups are fitted together, and their prices are then judged together too.
    """

    rows: Rows
    named: list[Hashable]
    refit: Callable[[Rows, list[int]], list[Fit]]
    own_model: bool
    design_effect: float = 1.0
    pooled: bool = False

    def settle(self, fits: list[Fit], blocks: Blocks, columns: list[Covariate]) -> list[str]:
        """The warnings, unless a column overturns a best price."""
        warned: dict[Hashable, Covariate] = {}
        overturning: dict[Hashable, tuple[float, str, Covariate]] = {}
        for column in columns:
            if column is blocks.dates or column.name in overturning:
                continue
            # A day's level is mostly shared, and so does not allow for what only some groups had that day.
            held = self.rows.block if self.pooled and column.times is None else blocks.held
            test = associate(self.rows, self._levels(column, blocks), held, self.design_effect)
            groups = np.flatnonzero(test.confounded).tolist()
            if groups and not column.sign and (found := self._overturned(fits, groups, blocks, column)):
                overturning[column.name] = (*found, column)
            elif test.material:
                warned.setdefault(column.name, column)
        if overturning:
            _, change, column = max(overturning.values(), key=lambda each: each[0])
            others = [name for name in overturning if name != column.name]
            also = f" The same holds for {', '.join(map(repr, others))}." * bool(others)
            raise ConfoundingError(
                f"The column {column.name!r} was left out, but it predicts both the {fits[0].mechanism.price_name} "
                f"and the outcome, and allowing for it {change}.{also} {self._mends(column)}"
            )
        return [
            f"The column {name!r} was left out, but it predicts both the {fits[0].mechanism.price_name} offered and "
            f"sales, so the pooled curve may be too steep or too flat. {self._mends(column)}"
            for name, column in warned.items()
        ]

    def _levels(self, column: Covariate, blocks: Blocks) -> Codes:
        """Timestamps are checked by the time of day too."""
        if column.times is None:
            return column.codes
        spans = spans_of(replace(self.rows, block=blocks.held), column, self.design_effect)
        return column.codes if spans is None else spans.codes

    def _overturned(
        self, fits: list[Fit], groups: list[int], blocks: Blocks, column: Covariate
    ) -> tuple[float, str] | None:
        """The largest share of profit that is clearly lost in any of the groups, and that change in words."""
        # Where the model pools, its best price may differ from the default model's for reasons of its own.
        plain = [None] * len(groups) if self.own_model else self.refit(self.rows, groups)
        found, refitted = [], self.refit(self._with(column, blocks), groups)
        if self.pooled and (loss := _disagreement([fits[index] for index in groups], refitted)) > TOLERANCE:
            found.append((loss, f"changes the price list, and the two fits disagree by {loss:.0%} of the profit"))
        for index, before, after in zip(groups, plain, refitted, strict=True):
            pooled = fits[index].best
            if (loss := _clear_loss(*_pair(after, pooled))) and not (before and _clear_loss(*_pair(before, pooled))):
                whose = "" if self.rows.group is None else f" of group {self.rows.groups[index]!r}"
                change = (
                    f"moves the best {after.mechanism.price_name}{whose} from {amount(fits[index].best_price)} to "
                    f"{amount(after.best_price)}, as the first earns {loss:.0%} less"
                )
                found.append((loss, change))
        return max(found, default=None)

    def _with(self, column: Covariate, blocks: Blocks) -> Rows:
        """The rows in the blocks that they would have if the column were named too."""
        if column.times is not None:
            return with_dates(replace(self.rows, block=blocks.held), [column], self.design_effect).rows
        block = crossed(self.rows.block, column.codes)
        rows = replace(self.rows, block=block if block.max() < MAX_BLOCKS else column.codes)
        if blocks.dates is None or blocks.held is self.rows.block:
            return rows
        dated = with_dates(rows, [blocks.dates], self.design_effect).rows
        return dated if crossed(dated.block).max() < MAX_BLOCKS else rows

    def _mends(self, column: Covariate) -> str:
        name, model = repr(column.name), "" if self.own_model else " and the default model"
        if column.sign == "step":
            return (
                f"Some rows have a value in it with which hardly anyone bought. If it is a step towards buying, pass "
                f"ignore={name}; if it was fixed before the price was shown, drop those rows."
            )
        if column.sign == "late":
            return (
                "Only buyers have its last dates, so buying seems to change it and it was not made a block. Add the "
                f"date on which the price was shown; if this is that date, pass block={name}{model}."
            )
        by = "by= on bands of it" if column.measure or column.times is not None else f"by={name}"
        doubt = "It all but determines who bought, so it may well follow from buying. " * (column.sign == "decisive")
        return (
            f"{doubt}Fit with block={as_typed([*self.named, column.name])}{model} for one curve, or {by} for a curve "
            f"each. If it follows from the price or from buying, pass ignore={name}."
        )


def _pair(fit: Fit, position: int) -> Array:
    """``(2, draws)`` profit at the best price and at another."""
    return fit.profit[:, [fit.best, position]].T


def _disagreement(before: list[Fit], after: list[Fit]) -> float:
    """How far two fits differ on what the one's prices gain over the other's, as a share of all the profit."""
    pairs = [*zip(before, after, strict=True), *zip(after, before, strict=True)]
    best, other = np.sum([fit.visitors * _pair(fit, rival.best).mean(1) for fit, rival in pairs], 0)
    return float(2 * (best - other) / max(abs(best), abs(other), 1e-300))


def _clear_loss(best: Array, other: Array) -> float:
    """The share of the best profit that the other forgoes, or 0 unless it is very probably material."""
    clear = (other < best - TOLERANCE * np.abs(best)).mean() >= CONFIDENCE
    return float((best - other).mean() / max(np.abs(best).mean(), np.abs(other).mean())) if clear else 0.0

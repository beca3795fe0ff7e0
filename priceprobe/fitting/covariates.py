"""Which of the columns left out of a fit could have been fixed before the price was offered, and their levels."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe.core.checks import Array
from priceprobe.data.bands import BANDS, in_bands, named_as_id, named_as_people
from priceprobe.data.cells import distinct_cells, guess_numbers, sample_of
from priceprobe.data.dates import periods, read_days
from priceprobe.data.labels import spelled_alike
from priceprobe.data.table import Mask
from priceprobe.fitting.counts import LEAST_BLOCK, MAX_BLOCKS, Codes, Rows, crossed

#: The share of rows that may break a rule, as refunds and slips of typing do, while it still counts as holding.
EXCEPTIONS = 0.05
#: Rows that decide what kind a column is. More would only cost time.
_ROWS = 20_000


@dataclass(frozen=True)
class Covariate:
    """A left-out column.

    Attributes:
        codes: Each row's level.
        days: Each row's date, in a column of dates.
        measure: Whether it has too many values for each to be a group.
        step: Whether every buyer has one level, as with a click. It may then follow from the price.
    """

    name: Hashable
    codes: Codes
    days: Array | None = None
    measure: bool = False
    step: bool = False


def covariates(rows: Rows) -> list[Covariate]:
    """The left-out columns, less row numbers, ids and consequences of buying."""
    some = np.flatnonzero(rows.visitors) if rows.left_out else np.arange(0)
    if len(some) > _ROWS:
        some = np.random.default_rng(0).choice(some, _ROWS, replace=False)
    return [found for column in rows.left_out if holds_labels(column) for found in _readings(column, rows, some)]


def holds_labels(column: pd.Series) -> bool:
    """Lists and the like cannot be told apart."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return all(map(pd.api.types.is_hashable, sample_of(column)))
    return (
        column.dtype != object
        or pd.api.types.infer_dtype(column) == "string"
        or all(map(pd.api.types.is_hashable, column))
    )


def _readings(column: pd.Series, rows: Rows, some: Codes) -> Iterator[Covariate]:
    """Whole numbers may be a measure or codes, so they are read both ways."""
    days = read_days(column)
    values = guess_numbers(column) if days is None else days
    seen = pd.factorize(column.iloc[some] if values is None else values[some], use_na_sentinel=False)[0]
    distinct, (buyers, others) = seen.max() + 1, _tallies(seen, rows, some)
    empty = np.bincount(seen, column.iloc[some].notna() if values is None else np.nan_to_num(values[some]) != 0) == 0
    if _follows_buying(buyers, others, empty, rows.paid is not None):
        return
    if days is not None:
        if len(pd.unique(days)) > 1:
            yield Covariate(column.name, next(periods(days))[1], days)
        return
    if distinct < 2 or (named_as_people(column.name) and rows.visitors[some].sum() < LEAST_BLOCK * distinct):
        return
    step = _confined(buyers, others)
    if values is None:
        if distinct <= MAX_BLOCKS and distinct < len(some):
            codes, cells = distinct_cells(column)
            yield Covariate(column.name, np.append(spelled_alike(cells.tolist()) + 1, 0)[codes], step=step)
        return
    if _worked_out(seen, values[some], rows, some):
        return
    whole = not (values[some][np.isfinite(values[some])] % 1).any()
    is_id = whole and (named_as_id(column.name) or distinct == len(some))
    labels = distinct <= BANDS or (whole and distinct <= min(MAX_BLOCKS, len(some) / 2))
    if distinct > BANDS and not is_id:
        yield Covariate(column.name, in_bands(values), measure=not labels, step=step)
    if labels:
        yield Covariate(column.name, pd.factorize(values, use_na_sentinel=False)[0], step=step)


def _tallies(levels: Codes, rows: Rows, some: Codes) -> Array:
    """Buyers and others in each level. At a reserve of 0, an auction that paid nothing has no buyer."""
    bought = rows.sales[some] * (rows.outcome[0][some] > 0)
    return np.stack([np.bincount(levels, each) for each in (bought, rows.visitors[some] - bought)], dtype=float)


def _confined(these: Array, those: Array) -> bool:
    """Whether ``these`` keep to one level, while ``those`` are found in others too."""
    elsewhere = np.arange(len(these)) != these.argmax()
    share = these.sum() / (these + those).sum()
    return bool(these[elsewhere].sum() < EXCEPTIONS * share * (these + those)[elsewhere].sum())


def _follows_buying(buyers: Array, others: Array, empty: Mask, auction: bool) -> bool:
    """Whether the levels tell buyers from others, or only buyers have any but the usual one."""
    size = buyers + others
    rate, repeats = buyers.sum() / size.sum(), size.sum() - len(size)
    if repeats >= len(size) and (buyers * others / size).sum() < EXCEPTIONS * rate * (1 - rate) * repeats:
        return True
    # A slot may be so sought after that it always sells. It is no consequence unless the rest are empty or unsold.
    usual = others.argmax()
    return _confined(others, buyers) and (not auction or empty[usual] or buyers[usual] <= EXCEPTIONS * size[usual])


def _worked_out(levels: Codes, values: Array, rows: Rows, some: Codes) -> bool:
    """Whether numbers follow the outcome at each price, as revenue in another unit does, or a rate beside counts."""
    if levels.max() < 2 or (rows.paid is None and not rows.summed):
        return False
    price = crossed(None if rows.group is None else rows.group[some], rows.price[some])
    if rows.summed:
        return not _labels_rows(levels, price)

    def ranks(numbers: Array) -> Array:
        ranked = stats.rankdata(np.nan_to_num(numbers))
        ranked -= (np.bincount(price, ranked) / np.bincount(price))[price]
        return ranked / max(np.linalg.norm(ranked), 1e-300)

    return bool(abs(ranks(values) @ ranks(rows.outcome[0][some])) > 1 - EXCEPTIONS)


def _labels_rows(levels: Codes, price: Codes) -> bool:
    """Counts are laid out by their labels, so rows share one more often across prices than within a price.

    Where labels have price lists of their own they may not; but then none is a stray, as a tally's extremes are.
    """

    def pairs(codes: Codes) -> float:
        size = np.bincount(codes).astype(float)
        return float(size @ (size - 1))

    cell = crossed(levels, price)
    within, alike = pairs(price), pairs(cell)
    across, shared = pairs(0 * price) - within, pairs(levels) - alike
    return shared >= len(levels) / 2 and (shared * within > alike * across or np.bincount(cell).min() > 1)

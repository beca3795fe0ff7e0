"""Which of the columns left out of a fit could have been fixed before the price was offered, and their levels."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array
from priceprobe.data.bands import BANDS, in_bands, named_as_id, named_as_people
from priceprobe.data.cells import distinct_cells, guess_numbers, sample_of
from priceprobe.data.dates import hours_of, periods, read_times
from priceprobe.data.labels import spelled_alike
from priceprobe.data.table import Mask
from priceprobe.fitting.codes import Codes, crossed, sampled
from priceprobe.fitting.counts import LEAST_BLOCK, MAX_BLOCKS, Rows

#: The share of rows that may break a rule, as refunds and slips of typing do, while it still counts as holding.
EXCEPTIONS = 0.05
#: Those who skip a step, or whose step went unrecorded, buy at under this share of the rate of those who took it.
_SKIPPING = 0.1
#: A column that leaves under this share of the outcome's variance unexplained all but determines it.
_UNDECIDED = 0.25
#: How often chance alone ends a test with a run of buyers that is taken for a date that buying changes.
_LATE_BY_CHANCE = 1e-6
#: Rows that an average label needs. With fewer, whole numbers are ids and not codes.
_LEAST_ROWS = 2

#: How a column shows that it may follow from the price or from buying: nearly every buyer took it as a step, such as a
#: click; it all but determines who bought; or only buyers have its last dates.
Sign = Literal["step", "decisive", "late"]


@dataclass(frozen=True)
class Covariate:
    """A left-out column.

    Attributes:
        codes: Each row's level.
        times: Each row's date and time of day, in a column of dates.
        measure: Whether it has too many values for each to be a group.
        sign: Why it may be a consequence, if it may. It is then neither a block nor grounds for a refusal.
    """

    name: Hashable
    codes: Codes
    times: Array | None = None
    measure: bool = False
    sign: Sign | None = None


def covariates(rows: Rows) -> list[Covariate]:
    """The left-out columns, less row numbers, ids and consequences of buying."""
    some = sampled(np.flatnonzero(rows.visitors)) if rows.left_out else np.arange(0)
    return [found for column in rows.left_out if holds_labels(column) for found in _readings(column, rows, some)]


def named_times(rows: Rows, named: list[Hashable]) -> list[Covariate]:
    """The named blocks that are timestamps, whose days may hide a time of day."""
    read = [(name, read_times(rows.table.column(name))) for name in named]
    return [
        _dated(name, times)
        for name, times in read
        if times is not None and len(times) == len(rows.price) and hours_of(times).any()
    ]


def _dated(name: Hashable, times: Array, sign: Sign | None = None) -> Covariate:
    """A column of dates, whose levels are its days."""
    _, days = next(periods(np.floor(times)))
    return Covariate(name, days, times, sign=sign)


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
    times = read_times(column)
    days = None if times is None else np.floor(times)
    values = guess_numbers(column) if days is None else days
    seen = pd.factorize(column.iloc[some] if values is None else values[some], use_na_sentinel=False)[0]
    distinct, (buyers, others) = seen.max() + 1, _tallies(seen, rows, some)
    empty = np.bincount(seen, column.iloc[some].notna() if values is None else np.nan_to_num(values[some]) != 0) == 0
    if _follows_buying(buyers, others, empty, rows.paid is not None):
        return
    if times is not None:
        if len(pd.unique(times)) > 1:
            yield _dated(column.name, times, "late" if _ends_with_buyers(times, rows) else None)
        return
    if distinct < 2 or (named_as_people(column.name) and rows.visitors[some].sum() < LEAST_BLOCK * distinct):
        return
    step = _confined(buyers, others) or (rows.paid is None and _leaky_step(buyers, others, empty))

    def read_as(codes: Codes, measure: bool = False) -> Covariate:
        bought, did_not = _tallies(crossed(codes[some]), rows, some)
        decisive = rows.paid is None and _determines(bought, did_not, _UNDECIDED)
        return Covariate(column.name, codes, None, measure, "step" if step else "decisive" if decisive else None)

    if values is None:
        if distinct <= MAX_BLOCKS and distinct < len(some):
            codes, cells = distinct_cells(column)
            yield read_as(np.append(spelled_alike(cells.tolist()) + 1, 0)[codes])
        return
    if _worked_out(seen, values[some], rows, some):
        return
    whole = not (values[some][np.isfinite(values[some])] % 1).any()
    is_id = whole and (named_as_id(column.name) or distinct == len(some))
    labels = distinct <= BANDS or (whole and distinct <= min(MAX_BLOCKS, len(some) / _LEAST_ROWS))
    if distinct > BANDS and not is_id:
        yield read_as(in_bands(values), measure=not labels)
    if labels:
        yield read_as(pd.factorize(values, use_na_sentinel=False)[0])


def _tallies(levels: Codes, rows: Rows, some: Codes) -> Array:
    """Buyers and others in each level. At a reserve of 0, an auction that paid nothing has no buyer."""
    bought = rows.sales[some] * (rows.outcome[0][some] > 0)
    return np.stack([np.bincount(levels, each) for each in (bought, rows.visitors[some] - bought)], dtype=float)


def _confined(these: Array, those: Array) -> bool:
    """Whether ``these`` keep to one level, while ``those`` are found in others too."""
    elsewhere = np.arange(len(these)) != these.argmax()
    share = these.sum() / (these + those).sum()
    return bool(these[elsewhere].sum() < EXCEPTIONS * share * (these + those)[elsewhere].sum())


def _leaky_step(buyers: Array, others: Array, empty: Mask) -> bool:
    """Whether all but a few buyers took a step, and those who did not seldom buy.

    The step is one level; or any value, such as a cart's, where most who did not buy have none.
    """
    size = buyers + others
    took = ~empty if others[empty].sum() > others[~empty].sum() else np.arange(len(size)) == buyers.argmax()
    seen, missed = buyers[took].sum(), buyers[~took].sum()
    return bool(missed < EXCEPTIONS * buyers.sum() and missed * size[took].sum() < _SKIPPING * seen * size[~took].sum())


def _determines(buyers: Array, others: Array, unexplained: float) -> bool:
    """Whether the levels leave less than that share of the variance in who bought."""
    size = buyers + others
    rate, repeats = buyers.sum() / size.sum(), size.sum() - len(size)
    return bool(repeats >= len(size) and (buyers * others / size).sum() < unexplained * rate * (1 - rate) * repeats)


def _ends_with_buyers(times: Array, rows: Rows) -> bool:
    """Whether the dates run on past the last visitor who did not buy, for more buyers than their prices explain."""
    unsold = times[(rows.sales < rows.visitors) & np.isfinite(times)]
    if rows.paid is not None or not unsold.size:
        return False
    late, price = (times > unsold.max()) & (rows.sales > 0), crossed(rows.group, rows.price)
    rate = np.bincount(price, rows.sales) / np.bincount(price, rows.visitors).clip(min=1)
    sales = rows.sales[late]
    return bool(sales.sum() >= LEAST_BLOCK and sales @ np.log(rate[price[late]]) < np.log(_LATE_BY_CHANCE))


def _follows_buying(buyers: Array, others: Array, empty: Mask, auction: bool) -> bool:
    """Whether the levels tell buyers from others, or only buyers have any but the usual one."""
    if _determines(buyers, others, EXCEPTIONS):
        return True
    # A slot may be so sought after that it always sells. It is no consequence unless the rest are empty or unsold.
    size, usual = buyers + others, others.argmax()
    return _confined(others, buyers) and (not auction or empty[usual] or buyers[usual] <= EXCEPTIONS * size[usual])


def _worked_out(levels: Codes, values: Array, rows: Rows, some: Codes) -> bool:
    """Whether numbers follow the outcome at each price, as revenue in another unit does, or a rate beside counts."""
    if levels.max() < 2 or (rows.paid is None and not rows.summed):
        return False
    price = crossed(None if rows.group is None else rows.group[some], rows.price[some])
    if rows.summed:
        return not _labels_rows(levels, price)

    def ranks(numbers: Array) -> Array:
        ranked = pd.Series(np.nan_to_num(numbers)).rank().to_numpy(copy=True)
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
    return shared >= len(levels) / _LEAST_ROWS and (shared * within > alike * across or np.bincount(cell).min() > 1)

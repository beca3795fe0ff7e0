"""Blocks from a column of dates: its days or longer periods, and its times of day."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from priceprobe.data.bands import BANDS
from priceprobe.data.dates import HOURS, hours_of, periods
from priceprobe.fitting.association import associate, price_bands
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import LEAST_BLOCK, MAX_BLOCKS, Rows
from priceprobe.fitting.covariates import Covariate
from priceprobe.fitting.linkage import unlinked
from priceprobe.fitting.pooling import alike_in_mix


@dataclass(frozen=True)
class Blocks:
    """``rows`` with their blocks.

    Attributes:
        dates: The column of dates, if it is among the blocks.
        held: The blocks within which other columns are compared.
        notes: What the user should know of them.
    """

    rows: Rows
    dates: Covariate | None
    held: Codes | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spans:
    """A column of dates cut into spans of time, such as days. ``codes`` is each row's."""

    dates: Covariate
    unit: str
    codes: Codes


def with_dates(
    rows: Rows, columns: list[Covariate], design_effect: float = 1.0, named: Sequence[Hashable] = ()
) -> Blocks:
    """Add the date of the offer, if the mix of prices changed with it. A column that was ``named`` needs no note."""
    spans = _of_the_offer(rows, [each for each in columns if each.times is not None and not each.sign], design_effect)
    if spans is None:
        return Blocks(rows, None, rows.block)
    name, test = spans.dates.name, associate(rows, spans.codes, rows.block, design_effect)
    blocked = replace(rows, block=crossed(rows.block, spans.codes))
    apart = unlinked(blocked, f"{spans.unit} in {name!r}") if not unlinked(rows, "block") else []
    # Needless blocks would thin out those that were named, and pass off a few people's tastes as a day's level.
    if (rows.block is not None or rows.person is not None) and not test.confounded.any():
        return Blocks(rows, None, rows.block, tuple(apart))
    note = (
        f"Both the mix of prices and demand changed with {name!r}, so each {spans.unit} was allowed for as a block. "
        f"Pass ignore={name!r} to pool them."
    )
    notes = apart or [note] * (test.material and name not in named)
    return Blocks(blocked, spans.dates, rows.block if apart else blocked.block, tuple(notes))


def _of_the_offer(rows: Rows, dated: list[Covariate], design_effect: float) -> Spans | None:
    """The earliest column that predicts the price, unless a later one says more of it.

    A date that buying changes is later than the offer, and says nothing more of the price than the offer's date does.
    """
    found: Spans | None = None
    for dates in sorted(dated, key=lambda each: np.nanmean(each.times) if each.times is not None else np.inf):
        if spans := spans_of(rows, dates, design_effect):
            held = None if found is None else crossed(rows.block, found.codes)
            if held is None or associate(rows, spans.codes, held, design_effect).predicts_price:
                found = spans
    return found


def spans_of(rows: Rows, dates: Covariate, design_effect: float = 1.0) -> Spans | None:
    """Periods if they predict the price, and times of day if those confound it; or else ``None``."""
    assert dates.times is not None
    unit, period = _periods(rows, dates)
    found = None
    if period.any() and associate(rows, period, rows.block, design_effect).predicts_price:
        found = Spans(dates, unit, period)
    hour = crossed(hours_of(dates.times))
    if not hour.any():
        return found

    def confounds(codes: Codes) -> bool:
        held = rows.block if found is None else crossed(rows.block, found.codes)
        return bool(associate(rows, codes, held, design_effect).confounded.any())

    if confounds(hour):
        if found is None:
            found = Spans(dates, "time of day", _with_hours(rows, 0 * period, hour))
        else:
            found = Spans(dates, f"{unit} and time of day", _with_hours(rows, period, hour))
    # A sale of a few hours that does not come back every day.
    single = crossed(dates.codes, hour)
    if dates.codes.any() and _room(rows, single)[0] >= 1 and confounds(single):
        found = Spans(dates, "hour", single)
    return found


def _periods(rows: Rows, dates: Covariate) -> tuple[str, Codes]:
    """The shortest period that gives blocks few and large enough, or else the longest that tells any dates apart."""
    assert dates.times is not None
    found: tuple[str, Codes] | None = None
    for period, codes in periods(np.floor(dates.times)):
        if found and not codes.any():
            break
        found = period, codes
        if min(_room(rows, codes)) >= 1:
            break
    assert found
    return found


def _with_hours(rows: Rows, period: Codes, hour: Codes) -> Codes:
    """Each period cut by the hour. Where there is no room for that, hours with like mixes of prices go together."""
    few, large = _room(rows, period)
    parts = max(min(few, max(large, 2)), 1)
    if parts >= HOURS:
        return crossed(period, hour)
    visitors = np.bincount(hour * BANDS + price_bands(rows), rows.visitors, (hour.max() + 1) * BANDS)
    return crossed(period, alike_in_mix(visitors.reshape(-1, BANDS).astype(float), parts)[hour])


def _room(rows: Rows, codes: Codes) -> tuple[int, int]:
    """Into how many parts each block could be cut while they stay few enough, and while they stay large enough."""
    block = crossed(rows.group, rows.block, codes)
    group = np.zeros(block.max() + 1, np.intp)
    group[block] = rows.group_codes
    return int(MAX_BLOCKS // np.bincount(group).max()), int(rows.visitors.sum() // (LEAST_BLOCK * len(group)))

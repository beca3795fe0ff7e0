"""How a survey was asked: whether a column holds its people, and whether their answers chose the next price."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import special

from priceprobe.core.checks import Array
from priceprobe.core.errors import RepeatedAnswers
from priceprobe.data.bands import named_as_people
from priceprobe.data.dates import read_days
from priceprobe.data.table import name_key
from priceprobe.fitting.codes import SAMPLED_ROWS, Codes, crossed, sampled
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.covariates import EXCEPTIONS, holds_labels

#: Fewer labels than this, each with a row or two per price, could be anything.
_LEAST_PEOPLE = 10
#: Rows at one price that a person may have on average. A village or a store has more.
_REPEATS = 3
#: How often independent rows are taken for people's, or prices asked at random for a ladder.
_FALSE_ALARM = 1e-3
#: Other rows that share a row's label, on average, below which the labels are ids of single rows.
_LEAST_SHARED = 0.25
#: How many times too high a sample may put that number.
_SAMPLING_SLACK = 2
#: The share of rows that must have a label, and the share whose label must meet several prices.
_MOST = 0.5


def require_people(rows: Rows, blocks: list[Hashable]) -> None:
    """Refuse a table in which the same people plainly answered at several prices, unless they were ignored."""
    if rows.person is not None or rows.summed:
        return
    named = [rows.table.column(name) for name in blocks if named_as_people(name)]
    kept = {name_key(each.name) for each in rows.left_out}
    found = [each.name for each in [*named, *rows.table.left_out([])] if _holds_people(each, rows)]
    # An id that was ignored speaks for the e-mail address beside it.
    if found and all(name_key(name) in kept or name in [each.name for each in named] for name in found):
        name = max(found, key=named_as_people)
        raise RepeatedAnswers(
            f"The column {name!r} seems to hold people who each answered at several prices, so the rows are not "
            f"independent and the band would be too narrow. Pass person={name!r} (--person), or ignore={name!r} if "
            "they are not people."
        )


def _holds_people(column: pd.Series, rows: Rows) -> bool:
    if not holds_labels(column):
        return False
    if len(column) > SAMPLED_ROWS:
        # A sample shows how many others share a row's label: next to none for an id, and a great many for a store.
        seen = column.iloc[sampled(np.arange(len(column)))].value_counts().to_numpy()
        shared = seen @ (seen - 1) * len(column) / SAMPLED_ROWS**2
        if not _LEAST_SHARED < shared < _SAMPLING_SLACK * _REPEATS * sum(map(len, rows.listed)):
            return False
    labels = pd.factorize(column)[0]
    at = np.flatnonzero(labels >= 0)
    if labels.max() + 1 < _LEAST_PEOPLE or len(at) < _MOST * len(labels):
        return False
    group = None if rows.group is None else rows.group[at]
    person, price = crossed(group, labels[at]), crossed(group, rows.price[at])
    cell = crossed(person, price)
    repeats, answers = np.bincount(cell), np.bincount(person)
    if (repeats[cell] < answers[person]).mean() < _MOST or repeats.mean() > _REPEATS:
        return False
    if named_as_people(column.name):
        return True
    # With no name to go by, they must meet a price twice far more seldom than chance would have it...
    size = len(at) if group is None else np.bincount(group)[group]
    by_chance = answers @ (answers - 1) / 2 * (np.bincount(price)[price] / size).mean()
    if (
        by_chance < _LEAST_PEOPLE
        or repeats @ (repeats - 1) / 2 > EXCEPTIONS * by_chance
        or read_days(column) is not None
    ):
        return False
    # ...and their answers must hang together, which those of a count of the rows at each price do not.
    residual = _residual(rows.sales[at], price)
    pairs, variance = ((np.bincount(person, each) ** 2).sum() - each @ each for each in (residual, residual**2))
    alike = special.ndtr(-pairs / np.sqrt(2 * abs(variance) + 1e-9)) < _FALSE_ALARM
    return alike or _steered(person, price, price, rows.sales[at])


def _residual(values: Array, cell: Codes) -> Array:
    return values - (np.bincount(cell, values) / np.bincount(cell))[cell]


def _steered(person: Codes, price: Codes, cell: Codes, sales: Array) -> bool:
    """Whether, at a given price, those who said yes were asked dearer prices than those who said no."""
    surprise, steps = _residual(sales, cell), []
    # The next question in the order of the rows; then whether any was dearer, and any cheaper.
    for order in (person.argsort(kind="stable"), np.lexsort((price, person)), np.lexsort((-price, person))):
        step = np.zeros(len(person))
        step[order[:-1]] = np.sign(np.diff(price[order])) * (np.diff(person[order]) == 0)
        steps.append(_residual(step, cell))
    noise = np.sqrt(np.bincount(cell, surprise**2) / (np.bincount(cell) - 1).clip(min=1))[cell]
    found = [surprise @ step / (np.linalg.norm(noise * step) + 1e-9) for step in steps]
    return bool(special.ndtr(-max(found)) < _FALSE_ALARM / len(steps))


def with_implied_answers(rows: Rows) -> Rows:
    """The rows, and after them the answers that a price ladder did not need to ask for."""
    if rows.person is None or rows.summed:
        return rows
    source, price, sales = [np.arange(len(rows.price))], [rows.price], [rows.sales]
    for label, at in zip(rows.groups, rows.members(), strict=True):
        if not at.size:
            continue
        person, (listed, place) = crossed(rows.person[at]), np.unique(rows.price[at], return_inverse=True)
        people, yes = person.max() + 1, rows.sales[at] > 0
        if people == len(at) or crossed(person, place).max() + 1 == people * len(listed):
            continue
        highest, lowest = np.full(people, -1), np.full(people, len(listed))
        np.maximum.at(highest, person[yes], place[yes])
        np.minimum.at(lowest, person[~yes], place[~yes])
        if (lowest != highest + 1).mean() <= EXCEPTIONS:
            unasked = np.ones((people, len(listed)), bool)
            unasked[person, place] = False
            who, where = unasked.nonzero()
            would, would_not = where < highest[who], where > lowest[who]
            implied = would != would_not
            source.append(at[np.unique(person, return_index=True)[1]][who[implied]])
            price.append(listed[where[implied]])
            sales.append(would[implied].astype(float))
        elif _steered(person, place, crossed(place, None if rows.block is None else rows.block[at]), rows.sales[at]):
            whose = "" if rows.group is None else f"In group {label!r}: "
            raise RepeatedAnswers(
                f"{whose}People who said yes were asked dearer prices than those who said no, and their answers do not "
                "settle the prices that they were not asked, so the curve would be biased. If this is a price ladder, "
                "keep only each person's first answer. If kinds of people got different prices, name that column "
                "in block=."
            )
    row = np.concatenate(source)
    if len(row) == len(rows.price):
        return rows
    rows.table.notes.append(
        f"People were not asked every price, so {len(row) - len(rows.price):,} answers were filled in: yes below a "
        "price that the person accepted, and no above one that they refused."
    )
    block, group, owner = (None if each is None else each[row] for each in (rows.block, rows.group, rows.person))
    # A column that changes within a person, such as the number of the question, is a part of the ladder.
    own = crossed(group, owner)
    first = np.unique(own, return_index=True)[1][own]
    left_out = [each.iloc[first] for each in rows.left_out]
    counts = np.concatenate(price), rows.visitors[row], np.concatenate(sales)
    worth = None if rows.worth is None else np.append(rows.worth, np.full(len(row) - len(rows.worth), np.nan))
    return Rows(
        rows.table, rows.prices, *counts, block, group, rows.groups, left_out, owner, None, worth, rows.in_units
    )

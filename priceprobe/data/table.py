"""A user's table, and what its columns are wanted for."""

import re
import unicodedata
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priceprobe.core.checks import Array, unknown
from priceprobe.core.errors import DataError, InputError, MissingColumn

Mask = NDArray[np.bool_]

#: The column for a cell beyond the header's last, where an analytics export names its row of totals.
OVERFLOW = "(beyond the header)"
_ROWS_NAMED = 3


def name_key(name: object) -> str:
    """A column's name with letter case, spacing, _ for a space and Unicode spelling taken out."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").split()).casefold()


def name_words(name: object) -> str:
    """`name_key`, with the words of unitCost and unit-cost set apart."""
    return name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", " ", str(name)))


@dataclass(frozen=True)
class Columns:
    """The names of the wanted columns, by role. ``None`` stands for one that is not wanted."""

    price: Hashable | None = None
    #: Whole numbers, or yes and no.
    counts: tuple[Hashable | None, ...] = ()
    #: Money that a row of totals would add up.
    amounts: tuple[Hashable | None, ...] = ()
    labels: tuple[Hashable | None, ...] = ()
    cost: Hashable | None = None

    @property
    def numbers(self) -> list[Hashable]:
        return [each for each in (self.price, *self.counts, *self.amounts, self.cost) if each is not None]

    @property
    def summed(self) -> list[Hashable]:
        """The columns in which to look for totals: the counts, which add up exactly, or else the amounts."""
        return [each for each in (self.counts if any(map(_given, self.counts)) else self.amounts) if _given(each)]

    @property
    def names(self) -> list[Hashable]:
        return [*self.numbers, *filter(_given, self.labels)]

    @property
    def keys(self) -> set[str]:
        return set(map(name_key, self.names))


def index_names(index: pd.Index) -> list[Hashable | None]:
    """What each level is called as a column, as by ``reset_index``; or ``None`` if it only numbers the rows."""
    names = pd.DataFrame(index=index[:0]).reset_index(allow_duplicates=True).columns
    numbered = (
        given is None and index[:0].get_level_values(at).dtype.kind in "iu" for at, given in enumerate(index.names)
    )
    return [None if each else name for name, each in zip(names, numbered, strict=True)]


def _given(name: Hashable | None) -> bool:
    return name is not None


@dataclass
class Table:
    """Rows under a header. The index is what a message should call each row."""

    rows: pd.DataFrame
    wanted: Columns
    unit: Literal["Row", "Line"] = "Row"
    #: The decimal mark, if the user gave it.
    decimal: str | None = None
    #: Whether 1.299 is a fraction. Where commas are decimal marks, files are not separated by them.
    point_is_decimal: bool = False
    #: By `name_key`: the currencies, or %, that a column's numbers are written or shown with.
    units: dict[str, set[str]] = field(default_factory=dict)
    #: Columns as numbers, kept so that each is parsed once.
    parsed: dict[Hashable, Array] = field(default_factory=dict)
    #: What was left out or assumed, in words.
    notes: list[str] = field(default_factory=list)

    def column(self, name: Hashable) -> pd.Series:
        """A column by name. Only where two have the same `name_key` must the spelling be exact."""
        labels = list(self.rows.columns)
        found = [i for i, label in enumerate(labels) if label == name]
        found = found or [i for i, label in enumerate(labels) if name_key(label) == name_key(name)]
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are called {name!r}; rename all but one.")
        if not found:
            raise MissingColumn(*unknown("column", name, [each for each in labels if each != OVERFLOW]).args)
        return self.rows.iloc[:, found[0]]

    def has(self, name: str) -> bool:
        return sum(name_key(label) == name_key(name) for label in self.rows.columns) == 1

    def others(self) -> list[pd.Series]:
        """The columns that were not asked for."""
        used = {self.column(name).name for name in self.wanted.names}
        return [column for name, column in self.rows.items() if name not in used]

    def left_out(self, ignored: list[Hashable]) -> list[pd.Series]:
        """`others`, and any labels in a DataFrame's index, less those ``ignored``."""
        index = self.rows.index
        levels = [
            pd.Series(index.get_level_values(position), name=name)
            for position, name in enumerate(index_names(index))
            if name is not None and name not in self.rows.columns
        ]
        columns = [*self.others(), *levels]
        for name in ignored:
            if name_key(name) in self.wanted.keys:
                raise InputError(f"The column {name!r} is both used and ignored; take it out of ignore=.")
            if not any(name_key(each.name) == name_key(name) for each in columns):
                raise MissingColumn(*unknown("column", name, [*self.rows.columns, *(x.name for x in levels)]).args)
        return [each for each in columns if name_key(each.name) not in set(map(name_key, ignored))]

    def only(self, positions: int | list[int]) -> Mask:
        chosen = np.zeros(len(self.rows), bool)
        chosen[positions] = True
        return chosen

    def place(self, rows: Mask | int) -> str:
        """Such as "Line 5", or "Lines 5, 9, 13 and 20 more"."""
        names = self.rows.index[[rows] if isinstance(rows, int) else rows]
        more = f" and {len(names) - _ROWS_NAMED:,} more" * (len(names) > _ROWS_NAMED)
        return f"{self.unit}{'s' * (len(names) > 1)} {', '.join(map(str, names[:_ROWS_NAMED]))}{more}"

    def leave_out(self, rows: Mask, what: str | None = None) -> None:
        """Drop these rows, with a note of ``what`` they are unless they held nothing."""
        if not rows.any():
            return
        if what:
            self.notes.append(f"{self.place(rows)} {'were' if rows.sum() > 1 else 'was'} left out: {what}.")
        self.rows = self.rows[~rows]
        self.parsed = {name: values[~rows] for name, values in self.parsed.items()}

    def warn(self) -> Self:
        """Give the notes as Python warnings, for a result that has no warnings of its own."""
        for note in self.notes:
            warnings.warn(note, stacklevel=3)
        return self

    def units_of(self, name: Hashable) -> set[str]:
        return self.units.setdefault(name_key(name), set())

    def differs_in_currency(self, name: Hashable) -> bool:
        """Whether a column that has been read is in another unit than the prices. $ and USD may be one."""
        own, priced = ("".join(self.units_of(each)) for each in (name, self.wanted.price))
        return own != priced and (own == "%" or bool(own and priced and len(own) == len(priced)))

    def reordered(self, order: NDArray[np.intp]) -> "Table":
        parsed = {name: values[order] for name, values in self.parsed.items()}
        return replace(self, rows=self.rows.iloc[order], parsed=parsed)

    def fault(self, name: Hashable, bad: Mask, problem: str) -> DataError:
        """The error for a column's ``bad`` cells. ``problem`` is about the first."""
        first, count = self.place(int(bad.argmax())), int(bad.sum())
        tally = f"That is the first of {count:,} bad cells" if count > 1 else "That is the 1 bad cell"
        return DataError(f"{first}, column {self.column(name).name!r}: {problem} {tally} in {len(bad):,} rows.")

"""Finding the header under whatever stands above it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from priceprobe.core.errors import DataError
from priceprobe.data.table import Columns, name_key

#: The header must start among this many first rows.
PREAMBLE = 50

Place = TypeVar("Place")


def find_header(candidates: Sequence[tuple[Place, Sequence[Any]]], wanted: Columns) -> tuple[Place, list[str]]:
    """The first (place, cells) with most of the wanted names. With none of them, the widest, for the error."""
    keys = wanted.keys
    rows = [(place, ["" if cell is None else str(cell).strip() for cell in cells]) for place, cells in candidates]
    if not any(any(names) for _, names in rows):
        raise DataError("The file is empty; check that the right data was exported.")

    def merit(row: tuple[Place, list[str]]) -> tuple[int, int]:
        found, width = len(keys.intersection(map(name_key, row[1]))), sum(map(bool, row[1]))
        # A title of one cell may be the very name that is wanted.
        return found, width > 1 if found else width

    return max(rows, key=merit)

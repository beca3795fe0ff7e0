"""Finding the header under whatever stands above it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from priceprobe.data.table import Columns, name_key

#: The header must start among this many first rows.
PREAMBLE = 50

Place = TypeVar("Place")


def find_header(candidates: Sequence[tuple[Place, Sequence[Any]]], wanted: Columns) -> tuple[Place, list[str]]:
    """The first (place, cells) with most of the wanted names, and among those the most names of any kind."""
    keys = wanted.keys
    rows = [(place, ["" if cell is None else str(cell).strip() for cell in cells]) for place, cells in candidates]
    if not any(any(names) for _, names in rows):
        raise ValueError("The file is empty; check that the right data was exported.")
    return max(rows, key=lambda row: (len(keys.intersection(map(name_key, row[1]))), sum(map(bool, row[1]))))

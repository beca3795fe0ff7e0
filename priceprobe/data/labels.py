"""Columns as labels. A label is the same however its file stores or spells it."""

import re
import unicodedata
from collections.abc import Hashable
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priceprobe.data.cells import distinct_cells, problem_with
from priceprobe.data.table import Table

_WHOLE = re.compile(r"^(\d+)\.0$")
#: A label that is its own key, unless it ends in .0. Most ids are such, and there may be millions.
_PLAIN = r"[A-Za-z0-9][!-~]*"
#: With more labels than this, it pays to see first whether all are plain.
_MANY = 500
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff\u00ad"))


def label_key(cell: Any) -> str:
    """The label as plain text: 1001 and "1001" are one, and so are an é of one character and of two."""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime):
        cell = cell.isoformat(" ").removesuffix(" 00:00:00")
    text = _WHOLE.sub(r"\1", str(cell).strip())
    if not text.isascii():
        # Wide letters and ligatures become plain ones, but m² must not become m2.
        plain = (each if unicodedata.category(each) == "No" else unicodedata.normalize("NFKC", each) for each in text)
        text = unicodedata.normalize("NFC", "".join(plain).translate(_INVISIBLE))
    return " ".join(text.split())


def _are_plain(cells: pd.Index, fold_case: bool) -> bool:
    """Whether distinct cells are sure to be distinct labels as they stand."""
    if cells.inferred_type != "string":
        return cells.inferred_type == "integer"
    text = pd.Series(cells, dtype="string[pyarrow]")
    plain = text.str.fullmatch(_PLAIN).all() and not text.str.endswith(".0").any()
    return bool(plain and (not fold_case or text.str.lower().is_unique))


def spelled_alike(cells: list[Any], fold_case: bool = True) -> NDArray[np.intp]:
    """A code per cell, which is shared by those that are one label."""
    keys = [label_key(cell) for cell in cells]
    return pd.factorize(np.array([key.casefold() for key in keys] if fold_case else keys, object))[0]


def read_labels(table: Table, name: Hashable, fold_case: bool = True) -> tuple[NDArray[np.intp], list[Any]]:
    """A code per row and the labels, in order of first appearance."""
    codes, distinct = distinct_cells(table.column(name))
    cells = distinct.tolist()
    if len(cells) > _MANY and codes.min() >= 0 and _are_plain(distinct, fold_case):
        return codes, cells
    bad = np.array([*(problem_with(cell) is not None for cell in cells), True])[codes]
    if bad.any():
        raise table.fault(name, bad, str(problem_with(table.column(name).iloc[int(bad.argmax())])))
    merged = spelled_alike(cells, fold_case)
    first = (cells[index] for index in np.unique(merged, return_index=True)[1])
    return merged[codes], [
        unicodedata.normalize("NFC", each.strip()) if isinstance(each, str) else each for each in first
    ]

"""The columns that name a table's groups, and those that hold one value for each."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array, Positions
from priceprobe.core.errors import InputError, LimitError
from priceprobe.core.groups import MAX_GROUPS
from priceprobe.data.cells import cells_where, is_blank, read_numbers
from priceprobe.data.labels import label_key, read_labels
from priceprobe.data.table import Table, name_key

#: A column's name, or several.
Names = Hashable | Iterable[Hashable] | None


def as_names(names: Names) -> list[Hashable]:
    if names is None:
        return []
    return list(dict.fromkeys(names)) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def as_typed(names: list[Hashable]) -> str:
    """Names as an argument would be typed."""
    return repr(names[0] if len(names) == 1 else names)


def group_key(label: Any) -> tuple[str, ...]:
    """What every spelling of a group's label has in common."""
    return tuple(map(label_key, label if isinstance(label, tuple | list) else [label]))


def as_index(labels: list[Any], by: list[Hashable]) -> pd.Index:
    """Labels, which for several columns are tuples."""
    return (
        pd.MultiIndex.from_tuples(list(map(tuple, labels)), names=by) if len(by) > 1 else pd.Index(labels, name=by[0])
    )


def read_groups(table: Table, by: list[Hashable]) -> tuple[Positions, list[Any]]:
    """Each row's group, and the labels in order of first appearance."""
    columns = [read_labels(table, name, fold_case=False) for name in by]
    group = np.zeros(len(table.rows), np.intp)
    for codes, labels in columns:
        group = pd.factorize(group * len(labels) + codes)[0]
        alike = pd.Series(labels, dtype=object).astype(str).str.casefold().str.rstrip(".").duplicated(keep=False)
        if alike.any():
            table.notes.append(
                f"The group {labels[alike.argmax()]!r} differs from another only in letter case or a full stop. They "
                "were kept apart; spell them alike if they are one."
            )
    if group.max() >= MAX_GROUPS:
        raise LimitError(f"by={by!r} gives {group.max() + 1:,} groups, over {MAX_GROUPS:,}; work on them in parts.")
    first = np.unique(group, return_index=True)[1]
    parts = [[labels[code] for code in codes[first]] for codes, labels in columns]
    return group, parts[0] if len(by) == 1 else list(zip(*parts, strict=True))


def read_features(table: Table, names: list[Hashable], group: Positions, labels: list[Any]) -> dict[Hashable, Any]:
    """Each group's value of each feature."""
    found = {}
    for name in names:
        codes, values = read_labels(table, name)
        mend = "a feature has one value for each group, so correct it, or add the column to by="
        found[name] = np.array(values, object)[_one_each(table, name, codes, group, labels, mend)]
    return found


def read_per_group(table: Table, name: Hashable, group: Positions, labels: list[Any]) -> Array:
    """Each group's amount in a column."""
    return _one_each(table, name, read_numbers(table, name), group, labels, "give one for each group")


def read_money(table: Table, name: Hashable, group: Positions, labels: list[Any]) -> Array:
    """`read_per_group`, in the prices' currency."""
    found = read_per_group(table, name, group, labels)
    require_same_currency(table, name)
    return found


def read_stock(table: Table, name: Hashable, group: Positions, labels: list[Any]) -> Array:
    """`read_per_group`, where a group whose cells are all empty has no limit."""
    limited = np.bincount(group, ~cells_where(table.column(name), is_blank, True)) > 0
    found, kept = np.full(len(labels), np.inf), limited[group].nonzero()[0]
    if len(kept):
        own = [label for label, has in zip(labels, limited, strict=True) if has]
        found[limited] = read_per_group(
            table.reordered(kept), name, np.unique(group[kept], return_inverse=True)[1], own
        )
    return found


def require_same_currency(table: Table, name: Hashable) -> None:
    if table.differs_in_currency(name):
        problem = f"this is in {''.join(table.units_of(name))}; give it as an amount in the prices' currency."
        raise table.fault(name, np.ones(len(table.rows), bool), problem)


def _one_each(table: Table, name: Hashable, values: Any, group: Positions, labels: list[Any], mend: str) -> Any:
    first = np.unique(group, return_index=True)[1]
    differs = ~np.isclose(values, values[first][group], rtol=TIE, atol=0)
    if differs.any():
        row = int(differs.argmax())
        here, above = (str(table.column(name).iloc[each]) for each in (row, first[group[row]]))
        raise table.fault(name, differs, f"group {labels[group[row]]!r} has {here!r} here and {above!r} above; {mend}.")
    return values[first]


def feature_names(features: Names, by: list[Hashable]) -> list[Hashable]:
    """Those that are not ``by`` columns, which are features already."""
    if not by and as_names(features):
        raise InputError(f"features={features!r} describe groups; name the column of those in by= too.")
    return [name for name in as_names(features) if name_key(name) not in map(name_key, by)]

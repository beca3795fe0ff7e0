"""A table of a price test as rows: one per visitor or totals, with or without what the sales were worth."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from priceprobe.core.checks import Array
from priceprobe.core.errors import DataError, InputError
from priceprobe.core.values import faults, require_one_measure
from priceprobe.data.cells import read_numbers, read_signed
from priceprobe.data.files import Source, read_table
from priceprobe.data.groups import Names, as_names, read_groups
from priceprobe.data.labels import read_labels
from priceprobe.data.superseded import is_export
from priceprobe.data.table import Columns, Table, name_key
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.labelling import labelled

#: The column of sales, unless the user names another.
BOUGHT = "bought"


@dataclass(frozen=True)
class SaleColumns:
    """The columns that say what happened, as `fit` takes them."""

    price: Hashable
    sales: Hashable | None = None
    visitors: Hashable | None = None
    value: Hashable | None = None
    units: Hashable | None = None

    @property
    def worth(self) -> Hashable | None:
        require_one_measure(self.value, self.units)
        return self.units if self.value is None else self.value


def read_rows(
    data: Source,
    named: SaleColumns,
    block: Names = None,
    by: Names = None,
    decimal: str | None = None,
    cost: Hashable | None = None,
    person: Hashable | None = None,
    ignore: Names = None,
    about_groups: Names = None,
) -> Rows:
    sales, visitors, worth = named.sales, named.visitors, named.worth
    if sales is None and worth is not None and visitors is not None:
        raise InputError(f"Totals of {worth!r} need the number of sales behind them; name that column in sales=.")
    sales = BOUGHT if sales is None and worth is None else sales
    wanted = Columns(
        named.price,
        (visitors, sales),
        (worth,),
        (*as_names(block), *as_names(by), person, *as_names(about_groups)),
        cost,
    )
    table = read_table(data, wanted, decimal)
    if sales is None and table.has(BOUGHT) and name_key(BOUGHT) not in {*wanted.keys, *map(name_key, as_names(ignore))}:
        sales, table.wanted = BOUGHT, replace(wanted, counts=(None, BOUGHT))
    if as_names(by) and visitors is not None:
        group, shown = read_groups(replace(table, notes=[]), as_names(by))[0], read_numbers(table, visitors)
        empty = np.bincount(group, shown + (0 if sales is None else read_numbers(table, sales)))[group] == 0
        table.leave_out(empty & (not empty.all()), "the group had no visitors")
    prices, given = read_numbers(table, named.price), None if sales is None else read_numbers(table, sales)
    amounts = None if worth is None else _read_worth(table, worth, given, named.units is not None)
    sold = np.asarray(amounts != 0, float) if given is None else given
    shown = np.ones_like(sold) if visitors is None else read_numbers(table, visitors)
    if worth is None:
        _refuse_unused_worth(table, ignore)
    elif visitors is None and sold.all():
        table.notes.append("Every row is a sale. If these are only the orders, add the visitors who bought nothing.")
    if (sold > shown).any():
        row = int((sold > shown).argmax())
        mend = (
            "write 1 for a buyer and 0 for others, or name the column of visitors, or pass a quantity as units="
            if visitors is None
            else "count every buyer as a visitor"
        )
        raise table.fault(sales, sold > shown, f"sales ({sold[row]:g}) exceed visitors ({shown[row]:g}); {mend}.")
    rows = replace(
        labelled(table, prices, shown, sold, block, by, ignore), worth=amounts, in_units=named.units is not None
    )
    return rows if person is None else replace(rows, person=read_labels(table, person, fold_case=False)[0])


def _refuse_unused_worth(table: Table, ignore: Names) -> None:
    """In a live test's export, these columns can mean nothing else."""
    for name in ("value", "units") if is_export(table) else ():
        if table.has(name) and name not in map(name_key, as_names(ignore)):
            raise DataError(
                f"The test that wrote this table was told each sale's {name}, which would be left out. Pass "
                f"{name}={name!r} (--{name}), or ignore={name!r} to count sales alone."
            )


def _read_worth(table: Table, name: Hashable, sales: Array | None, in_units: bool) -> Array:
    amounts = read_signed(table, name, None if sales is None else sales == 0)
    shown_as, everywhere = "".join(table.units_of(name)), np.ones(len(amounts), bool)
    if in_units and shown_as:
        raise table.fault(
            name, everywhere, f"the numbers are shown with {shown_as}, so they are not units; use value=."
        )
    if table.differs_in_currency(name):
        raise table.fault(name, everywhere, f"the values are in {shown_as}; give them in the prices' currency.")
    for bad, problem in faults(amounts, amounts != 0 if sales is None else sales, in_units):
        if bad.any():
            raise table.fault(name, bad, f"{amounts[bad][0]:g} {problem}")
    return amounts

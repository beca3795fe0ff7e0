"""An auction log as rows: one per auction, or totals per reserve."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from priceprobe.core.checks import TIE
from priceprobe.core.errors import InputError
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import Source, read_table
from priceprobe.data.table import Columns
from priceprobe.fitting.counts import Names, Rows, as_names, labelled

#: Totals hide how much the price paid above the reserve varies. Its variance is taken as this × its mean squared.
PREMIUM_DISPERSION = 2.0


def read_log(
    data: Source,
    reserve: Hashable | None,
    revenue: Hashable | None,
    auctions: Hashable | None,
    sales: Hashable | None,
    block: Names,
    by: Hashable | None,
    ignore: Names,
    decimal: str | None,
) -> Rows:
    if reserve is None or revenue is None or (auctions is None) != (sales is None):
        raise InputError(
            "Name the columns reserve= and revenue=; for totals per reserve, also visitors= (auctions) and sales=."
        )
    wanted = Columns(reserve, counts=(auctions, sales), amounts=(revenue,), labels=(*as_names(block), by))
    table = read_table(data, wanted, decimal)
    floor, paid = read_numbers(table, reserve), read_numbers(table, revenue)
    if auctions is None:
        shown, sold, slack = np.ones_like(paid), ((paid > 0) | (floor == 0)).astype(float), TIE
    else:
        # Ad servers round their totals.
        shown, sold, slack = read_numbers(table, auctions), read_numbers(table, sales), 0.005
    for bad, problem in [
        (sold > shown, "there are more sales than auctions; check the two columns."),
        ((sold == 0) & (paid > 0), "there is revenue but no sale; check the column of sales."),
        (
            paid < sold * floor * (1 - slack),
            "a sale paid less than its reserve. Give gross revenue, in the reserve's unit (not one per thousand), "
            "and 0 for an unsold item.",
        ),
    ]:
        if bad.any():
            row = int(bad.argmax())
            raise table.fault(revenue, bad, f"at revenue {paid[row]:g} and reserve {floor[row]:g}, {problem}")
    squares = paid**2
    if auctions is not None:
        count = sold.clip(min=1)
        squares = squares / count + (count - 1) * PREMIUM_DISPERSION * (paid / count - floor * (sold > 0)) ** 2
    return replace(labelled(table, floor, shown, sold, block, by, ignore), paid=(paid, squares))

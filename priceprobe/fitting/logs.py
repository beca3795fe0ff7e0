"""An auction log as rows: one per auction, or totals per reserve."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from priceprobe.analysis.second_price import contradiction
from priceprobe.core.checks import TIE
from priceprobe.core.errors import DataError, InputError
from priceprobe.core.mechanisms import Mechanism
from priceprobe.core.values import ROUNDING
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import Source, read_table
from priceprobe.data.groups import Names, as_names
from priceprobe.data.table import Columns
from priceprobe.fitting.codes import crossed
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.labelling import labelled

#: Totals hide how much the price paid above the reserve varies. Its variance is taken as this × its mean squared.
PREMIUM_DISPERSION = 2.0


def read_log(
    data: Source,
    reserve: Hashable | None,
    revenue: Hashable | None,
    auctions: Hashable | None,
    sales: Hashable | None,
    block: Names,
    by: Names,
    ignore: Names,
    decimal: str | None,
    mechanism: Mechanism,
    about_groups: Names = None,
) -> Rows:
    if reserve is None or revenue is None or (auctions is None) != (sales is None):
        raise InputError(
            "Name the columns reserve= and revenue=; for totals per reserve, also visitors= (auctions) and sales=."
        )
    wanted = Columns(
        reserve,
        counts=(auctions, sales),
        amounts=(revenue,),
        labels=(*as_names(block), *as_names(by), *as_names(about_groups)),
    )
    table = read_table(data, wanted, decimal)
    floor, paid = read_numbers(table, reserve), read_numbers(table, revenue)
    if auctions is None:
        shown, sold, slack = np.ones_like(paid), ((paid > 0) | ((floor == 0) & mechanism.sees_revenue)) * 1.0, TIE
    else:
        shown, sold, slack = read_numbers(table, auctions), read_numbers(table, sales), ROUNDING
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
    rows = labelled(table, floor, shown, sold, block, by, ignore)
    if not mechanism.sees_revenue:
        return replace(rows, worth=paid)
    squares = paid**2
    if auctions is not None:
        count = sold.clip(min=1)
        squares = squares / count + (count - 1) * PREMIUM_DISPERSION * (paid / count - floor * (sold > 0)) ** 2
    return replace(rows, paid=(paid, squares))


def require_second_price(rows: Rows, randomised: bool) -> None:
    """Refuse a row per auction whose revenue no second-price auction would give."""
    for label, at, reserves in zip(rows.groups, rows.members(), rows.listed, strict=True):
        if found := contradiction(reserves, crossed(rows.price[at]), rows.outcome[0][at], randomised):
            whose = "" if rows.group is None else f" of group {label!r}"
            raise DataError(
                f"The revenue{whose} contradicts auction='second-price': {found}. If winners paid their own bids, or "
                "if you are not sure, pass auction='first-price', which assumes only that reserves were randomised. "
                "If reserves differed by slot or day, name that column in block=."
            )

"""Reading a test."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.experiment.shared import Out, Where, show_rows
from priceprobe.cli.output import Json, announce, show
from priceprobe.core.errors import InputError


def allocation(
    where: Where,
    refresh: Annotated[bool, Option("--refresh", help="Refit first, even if that is not due.")] = False,
    weights: Annotated[int | None, Option(help="Add whole numbers with this total, for a flag tool: 100.")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Print the share of traffic that each price should get."""
    from priceprobe.live.weights import as_weights

    with pp.Experiment.open(where) as test:
        if refresh:
            test.refresh()
        rows = test.allocation().to_frame()
        rows = rows if weights is None else rows.assign(weight=as_weights(rows["share"], weights))
        show_rows(test, rows.reset_index(), "allocation", as_json, out)


def prices(
    where: Where,
    day: Annotated[str | None, Argument(help="2026-03-01.  [default: today]")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """With one price a day, print each group's."""
    with pp.Experiment.open(where) as test:
        show_rows(test, test.prices(day).reset_index(), "prices", as_json, out)


def status(where: Where, as_json: Json = False) -> None:
    """Print whether the test is paused, and how its refits are going."""
    with pp.Experiment.open(where) as test:
        found = test.status()
    plain = asdict(found) | {"refitted": found.refitted.isoformat(timespec="seconds")}
    show("\n".join(f"{name}: {value}" for name, value in plain.items()), plain, as_json)


def report(
    where: Where,
    html: Annotated[Path | None, Option("--html", "--report", help="Write a self-contained page here.")] = None,
    price_list: Annotated[Path | None, Option(help="For a catalog, write a row per group here.")] = None,
    as_json: Json = False,
) -> None:
    """Print profit at each price, and whether to stop."""
    with pp.Experiment.open(where) as test:
        if price_list and not test.by:
            raise InputError(f"--price-list {price_list} is for a catalog, and this test has one product; drop it.")
        found = test.report()
        if price_list:
            test.write(cast("pp.CatalogReport", found).price_list.reset_index(), price_list)
    if html:
        found.html(html)
    show(found, found.to_dict(), as_json)
    for path in filter(None, (html, price_list)):
        announce(path, as_json)


def export(
    where: Where,
    file: Annotated[Path, Argument(help="A name ending in .csv, .xlsx or .parquet.")],
    records: Annotated[bool, Option("--records", help="The daily counts, even if there are offers too.")] = False,
    as_json: Json = False,
) -> None:
    """Write every offer with its probability, outcome and times; or, if there are none, the daily counts."""
    with pp.Experiment.open(where) as test:
        rows = test.export(file, records)
    show(f"Saved {rows:,} rows to {file}", {"path": str(file), "rows": rows}, as_json)

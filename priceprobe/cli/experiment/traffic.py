"""Offers, outcomes and daily counts."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.experiment.shared import ROWS, Group, Where, label
from priceprobe.cli.output import Json, number_or_column, numbers, show
from priceprobe.core.errors import InputError

At = Annotated[str | None, Option(help="When it happened: 2026-03-01T14:30, or Unix seconds.  [default: now]")]
Id = Annotated[str, Argument(help="The visitor's id.")]
#: Eight digits are a date, such as 20260301, and a longer number is seconds.
_DATE_DIGITS = 8


def _time(text: str | None) -> float | str | None:
    return number_or_column(text) if text and len(text.strip()) > _DATE_DIGITS else text


def ask(where: Where, id: Id, group: Group = None, at: At = None, as_json: Json = False) -> None:
    """Print a visitor's price. The first call records the visit, and later ones give the same price."""
    with pp.Experiment.open(where) as test:
        offer = test.ask(id, _time(at), group=label(group))
    show(f"{offer.price:.15g}", offer._asdict(), as_json)


def tell(
    where: Where,
    id: Id,
    bought: Annotated[bool | None, Option("--bought/--not-bought", help="Whether the visitor bought.")] = None,
    value: Annotated[float | None, Option(help="The profit that the sale has brought so far.")] = None,
    units: Annotated[float | None, Option(help="Or the units that it took.")] = None,
    revenue: Annotated[float | None, Option(help="In an auction, what was paid.")] = None,
    group: Group = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Report a visitor's outcome. The report with the latest time stands."""
    with pp.Experiment.open(where) as test:
        test.tell(id, bought, value=value, units=units, revenue=revenue, at=_time(at), group=label(group))
    show("Stored.", {"stored": 1}, as_json)


def record(
    where: Where,
    day: Annotated[str | None, Argument(help="The day of the visits: 2026-03-01.")] = None,
    visitors: Annotated[str | None, Option(help="At each price, in the order of the allocation: 410,380,210.")] = None,
    sales: Annotated[str | None, Option(help="Their sales so far: 19,12,3.")] = None,
    file: Annotated[Path | None, Option(help="Or a table: day, any group, price, visitors, sales.")] = None,
    value: Annotated[str | None, Option(help="The profit of those sales so far, at each price: 610,505.5,98.")] = None,
    units: Annotated[str | None, Option(help="Or the units that they took.")] = None,
    revenue: Annotated[str | None, Option(help="In a first-price auction, what they paid.")] = None,
    as_of: Annotated[str | None, Option(help="When the counts were taken.  [default: now]")] = None,
    shares: Annotated[
        str | None, Option(help="The split that served, if not the test's: 50,25,25, or a column.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Stand even in place of far more visitors from ask.")] = False,
    as_json: Json = False,
) -> None:
    """Store or revise a day's counts, and print the totals."""
    given = {"visitors": visitors, "sales": sales, "value": value, "units": units, "revenue": revenue}
    if any(each is not None for each in given.values()) if file else None in (day, visitors, sales):
        raise InputError("Give either a day with --visitors and --sales, or a table with --file.")
    parts: dict[str, Any] = {"visitors": file if day else None, "shares": shares}
    if not file:
        listed = given | {"shares": shares}
        parts = {name: numbers(each, f"--{name}") for name, each in listed.items() if each is not None}
    with pp.Experiment.open(where) as test:
        test.record(day or file, as_of=_time(as_of), replace=replace, **parts)
        counts = test.counts()
        show(counts.to_string(index=False, max_rows=ROWS), {"counts": counts.to_dict("records")}, as_json)

"""``priceprobe experiment ...``"""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option, Typer

import priceprobe as pp
from priceprobe.cli.output import (
    By,
    Confidence,
    ControlShare,
    Features,
    Json,
    LeastSales,
    LossBudget,
    Matures,
    Tolerance,
    ValueModel,
    announce,
    chosen_model,
    number_or_column,
    numbers,
    show,
)
from priceprobe.core.errors import InputError
from priceprobe.core.stopping import Stopping

app = Typer(help="Run a test on real traffic.", no_args_is_help=True, rich_markup_mode=None)
Where = Annotated[str, Argument(help="The experiment: a file's path, or a PostgreSQL address.")]
Out = Annotated[Path | None, Option(help="Write the table here too: .csv, .xlsx or .parquet.")]
_LABEL = "The group's label, with a value for each --by column."
#: Rows that are printed as text.
_ROWS = 2000
Dates = Annotated[list[str], Argument(help="One or more dates: 2026-03-01.")]


def _show_allocation(test: "pp.Experiment", as_json: bool, out: Path | None = None) -> None:
    _show_rows(test, test.allocation().reset_index(), "allocation", as_json, out)


def _show_rows(test: "pp.Experiment", rows: Any, name: str, as_json: bool, out: Path | None) -> None:
    text = rows.to_string(index=False, max_rows=_ROWS, formatters={"price": "{:.10g}".format, "share": "{:.1%}".format})
    if out:
        test.write(rows, out)
    show(
        text + "\nFor every row, use --json, or --out with allocation or prices." * (len(rows) > _ROWS),
        {name: rows.to_dict("records")},
        as_json,
    )
    if out:
        announce(out, as_json)


@app.command()
def create(
    where: Where,
    prices: Annotated[str | None, Option(help="The prices, or with --auction the reserves: 19,29,39.")] = None,
    catalog: Annotated[Path | None, Option(help="Or a file with a row for each group and price.")] = None,
    by: By = None,
    features: Features = None,
    one_price: Annotated[bool, Option("--one-price", help="Each group shows everyone one price a day.")] = False,
    cost: Annotated[str | None, Option(help="Unit cost, or its column in the catalog.")] = None,
    auction: Annotated[str | None, Option(help="The auction's type: second-price or first-price.")] = None,
    policy: Annotated[str, Option(help="A policy's name.")] = "auto",
    model: Annotated[str | None, Option(help="A model's name, built in or from a plugin.")] = None,
    value_model: ValueModel = None,
    prior: Annotated[Path | None, Option(help="A model from 'priceprobe fit --save' to start from.")] = None,
    control: Annotated[str | None, Option(help="Today's price, which keeps a share. In a catalog: list_price.")] = None,
    control_share: ControlShare = 0.1,
    floor: Annotated[float, Option(help="The least share of any price.")] = 0.0,
    cap: Annotated[float, Option(help="The greatest share of any price.")] = 1.0,
    loss_budget: LossBudget = None,
    matures: Matures = None,
    tolerance: Tolerance = Stopping.tolerance,
    confidence: Confidence = Stopping.confidence,
    least_sales: LeastSales = Stopping.least_sales,
    horizon: Annotated[int | None, Option(help="Visitors expected in all.")] = None,
    stock: Annotated[float | None, Option(help="The units that there are for those visitors.")] = None,
    timezone: Annotated[str, Option(help="Where a day begins and ends.")] = "UTC",
    seed: Annotated[int | None, Option(help="With an id, it decides the offer.  [default: drawn]")] = None,
    as_json: Json = False,
) -> None:
    """Start a test, and print its first allocation."""
    with pp.Experiment.create(
        where,
        None if prices is None else numbers(prices, "--prices"),
        number_or_column(cost),
        seed,
        catalog=catalog,
        by=by or None,
        features=features or None,
        one_price=one_price,
        auction=auction,
        policy=policy,
        model=chosen_model(model, value_model),
        prior=prior and pp.models.load(prior),
        horizon=horizon,
        stock=stock,
        limits=pp.Limits(cast(Any, number_or_column(control)), control_share, floor, cap, loss_budget),
        matures=matures,
        stopping=Stopping(tolerance, confidence, least_sales),
        timezone=timezone,
    ) as test:
        _show_allocation(test, as_json)


@app.command()
def record(
    where: Where,
    day: Annotated[str | None, Argument(help="The day of the visits: 2026-03-01.")] = None,
    visitors: Annotated[str | None, Option(help="At each price, in the order of the allocation: 410,380,210.")] = None,
    sales: Annotated[str | None, Option(help="Their sales so far: 19,12,3.")] = None,
    file: Annotated[Path | None, Option(help="Or for a catalog, a table: day, group, price, visitors, sales.")] = None,
    value: Annotated[str | None, Option(help="The profit of those sales so far, at each price: 610,505.5,98.")] = None,
    units: Annotated[str | None, Option(help="Or the units that they took.")] = None,
    revenue: Annotated[str | None, Option(help="In a first-price auction, what they paid.")] = None,
    as_of: Annotated[str | None, Option(help="When the counts were taken.  [default: now]")] = None,
    shares: Annotated[str | None, Option(help="The split that served the day, if not the test's: 50,25,25.")] = None,
    replace: Annotated[bool, Option("--replace", help="Stand even in place of far more visitors from ask.")] = False,
    as_json: Json = False,
) -> None:
    """Store or revise a day's counts, and print the totals."""
    given = {"visitors": visitors, "sales": sales, "value": value, "units": units, "revenue": revenue, "shares": shares}
    lists = {name: numbers(each, f"--{name}") for name, each in given.items() if each is not None}
    if lists if file else None in (day, visitors, sales):
        raise InputError("Give either a day with --visitors and --sales, or --file alone.")
    with pp.Experiment.open(where) as test:
        table = {"visitors": file} if day and file else {}
        test.record(day or file, as_of=as_of, replace=replace, **cast(Any, lists | table))
        counts = test.counts()
        show(counts.to_string(index=False, max_rows=_ROWS), {"counts": counts.to_dict("records")}, as_json)


@app.command()
def add_groups(
    where: Where,
    catalog: Annotated[Path, Argument(help="A file like the test's first catalog.")],
    cost: Annotated[str | None, Option(help="Unit cost, or its column.")] = None,
    as_json: Json = False,
) -> None:
    """Add groups to a catalog's test, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.add_groups(catalog, number_or_column(cost))
        _show_allocation(test, as_json)


@app.command()
def retire_group(where: Where, group: Annotated[list[str], Argument(help=_LABEL)], as_json: Json = False) -> None:
    """Take a group out of a catalog's test, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.retire_group(tuple(group))
        _show_allocation(test, as_json)


@app.command()
def prices(
    where: Where,
    day: Annotated[str | None, Argument(help="2026-03-01.  [default: today]")] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """With one price a day, print each group's."""
    with pp.Experiment.open(where) as test:
        _show_rows(test, test.prices(day).reset_index(), "prices", as_json, out)


@app.command()
def exclude(where: Where, days: Dates, as_json: Json = False) -> None:
    """Set days aside, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.exclude(days)
        _show_allocation(test, as_json)


@app.command()
def restore(where: Where, days: Dates, as_json: Json = False) -> None:
    """Count days that were set aside, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.restore(days)
        _show_allocation(test, as_json)


@app.command()
def stock(
    where: Where,
    left: Annotated[float | None, Option(help="The units left after the sales recorded so far.")] = None,
    horizon: Annotated[int | None, Option(help="With --left, the visitors still to come.")] = None,
    add: Annotated[float | None, Option(help="Or the units of a delivery.")] = None,
    group: Annotated[list[str] | None, Option(help=_LABEL)] = None,
    as_json: Json = False,
) -> None:
    """Correct or refill the stock, and print the new allocation."""
    if (left is None) == (add is None) or (left is None and horizon is not None):
        raise InputError("Give either --left, with --horizon if that has changed, or --add.")
    with pp.Experiment.open(where) as test:
        own = tuple(group) if group else None
        test.set_stock(left, horizon, group=own) if add is None else test.add_stock(add, group=own)
        _show_allocation(test, as_json)


@app.command()
def stopping(
    where: Where,
    matures: Annotated[int | None, Option(help="Days until an outcome is final.")] = None,
    tolerance: Annotated[float | None, Option(help="Stop on a price within this share of the best profit.")] = None,
    confidence: Annotated[float | None, Option(help="How sure a stop must be.")] = None,
    least_sales: Annotated[int | None, Option(help="Matured sales that a stop needs.")] = None,
    as_json: Json = False,
) -> None:
    """Change the stopping rule, and print what the report then says."""
    given = {"matures": matures, "tolerance": tolerance, "confidence": confidence, "least_sales": least_sales}
    with pp.Experiment.open(where) as test:
        test.set_stopping(**{name: value for name, value in given.items() if value is not None})
        found = test.report()
    show(found.recommendation(), found.to_dict(), as_json)


@app.command()
def allocation(
    where: Where,
    refresh: Annotated[bool, Option("--refresh", help="Refit first, even if that is not due.")] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Print the share of traffic that each price should get."""
    with pp.Experiment.open(where) as test:
        if refresh:
            test.refresh()
        _show_allocation(test, as_json, out)


@app.command()
def report(
    where: Where,
    html: Annotated[Path | None, Option("--html", "--report", help="Write a self-contained page here.")] = None,
    price_list: Annotated[Path | None, Option(help="For a catalog, write a row per group here.")] = None,
    as_json: Json = False,
) -> None:
    """Print profit at each price, and whether to stop."""
    with pp.Experiment.open(where) as test:
        found = test.report()
        if price_list and not hasattr(found, "price_list"):
            raise InputError(f"--price-list {price_list} is for a catalog, and this test has one product; drop it.")
        if price_list:
            test.write(found.price_list.reset_index(), price_list)
    if html:
        found.html(html)
    show(found, found.to_dict(), as_json)
    for path in filter(None, (html, price_list)):
        announce(path, as_json)


@app.command()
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

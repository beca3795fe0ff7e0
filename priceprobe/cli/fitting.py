"""``priceprobe fit``"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.output import (
    FOLDER,
    Decimal,
    Folder,
    Json,
    Seed,
    ValueModel,
    announce,
    chosen_model,
    save_figure,
    show,
)
from priceprobe.core.errors import InputError


def _number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def fit(
    file: Annotated[Path, Argument(help="CSV, TSV, Excel or Parquet: a row per visitor, or counts per price.")],
    price: Annotated[str, Option(help="The column of prices.")] = "price",
    sales: Annotated[str | None, Option(help="The column of who bought, or how many.  [default: bought]")] = None,
    visitors: Annotated[str | None, Option(help="The column of visitors or auctions, if rows are counts.")] = None,
    block: Annotated[
        list[str] | None, Option(help="A column, such as the store, whose values differ in level. Repeat for several.")
    ] = None,
    person: Annotated[str | None, Option(help="The column of people, if each answered at several prices.")] = None,
    ignore: Annotated[list[str] | None, Option(help="A column to leave out unchecked. Repeat for several.")] = None,
    by: Annotated[str | None, Option(help="A column, such as the product, whose values each get a curve.")] = None,
    cost: Annotated[str | None, Option(help="Unit cost, or its column. With none, revenue is maximised.")] = None,
    value: Annotated[str | None, Option(help="The column of what each row's sales brought, net of costs.")] = None,
    units: Annotated[str | None, Option(help="Or the column of how many units they took.")] = None,
    stock: Annotated[float | None, Option(help="Units left to sell, with --horizon.")] = None,
    horizon: Annotated[int | None, Option(help="The visitors that the stock must last for.")] = None,
    value_model: ValueModel = None,
    model: Annotated[str | None, Option(help="logit-gp (the default), monotone-gp, gp, beta or a plugin's.")] = None,
    train: Annotated[str | None, Option(help="Train the hyperparameters: marginal or nuts.")] = None,
    reserve: Annotated[str | None, Option(help="For an auction log, the column of reserves.")] = None,
    revenue: Annotated[str | None, Option(help="For an auction log, the column of revenue.")] = None,
    auction: Annotated[str | None, Option(help="The auction's type: second-price or first-price.")] = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    as_json: Json = False,
    report: Annotated[Path | None, Option(help="Write a self-contained HTML page here.")] = None,
    save: Annotated[Path | None, Option(help="Write the fitted model here, as JSON.")] = None,
    out: Folder = FOLDER,
) -> None:
    """Fit a demand curve to a price test, or a revenue curve to an auction log."""
    for target in (report, save):
        if target and target.resolve() == file.resolve():
            raise InputError(f"{target} is the input file and would be overwritten; choose another name.")
    columns: dict[str, Any] = {"by": by, "person": person, "ignore": ignore, "reserve": reserve, "revenue": revenue}
    columns |= {"value": value, "units": units, "stock": stock, "horizon": horizon}
    options = {"model": chosen_model(model, value_model), "train": train, "auction": auction, "decimal": decimal}
    found = pp.fit(file, price, sales, visitors, _number_or_column(cost), block, seed=seed, **columns, **options)
    if report:
        found.report(report, f"Price test: {file.name}")
    if save:
        found.save(save)
    show(found, found.to_dict(), as_json)
    for path in filter(None, (report, save)):
        announce(path, as_json)
    if by is None and not as_json:
        save_figure(found.plot()[0], out / f"{file.stem}-fit.png")

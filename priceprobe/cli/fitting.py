"""``priceprobe fit``"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.output import (
    FOLDER,
    By,
    Decimal,
    Features,
    Folder,
    Json,
    Seed,
    ValueModel,
    announce,
    chosen_model,
    number_or_column,
    save_figure,
    show,
)
from priceprobe.core.errors import InputError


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
    by: By = None,
    features: Features = None,
    list_price: Annotated[
        str | None, Option(help="The column of each group's usual price.  [default: list_price]")
    ] = None,
    pool: Annotated[bool | None, Option(help="Whether groups learn from each other.  [default: pool]")] = None,
    price_list: Annotated[
        Path | None, Option(help="With --by, write a row per group: .csv, .xlsx or .parquet.")
    ] = None,
    cost: Annotated[str | None, Option(help="Unit cost, or its column. With none, revenue is maximised.")] = None,
    value: Annotated[str | None, Option(help="The column of what each row's sales brought, net of costs.")] = None,
    units: Annotated[str | None, Option(help="Or the column of how many units they took.")] = None,
    stock: Annotated[str | None, Option(help="Units left to sell, with --horizon. With --by, their column.")] = None,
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
    if price_list and not by:
        raise InputError(f"--price-list {price_list} has a row per group; name their column with --by.")
    for target in (report, save, price_list):
        if target and target.resolve() == file.resolve():
            raise InputError(f"{target} is the input file and would be overwritten; choose another name.")
    columns: dict[str, Any] = {"by": by, "person": person, "ignore": ignore, "reserve": reserve, "revenue": revenue}
    columns |= {"value": value, "units": units, "stock": number_or_column(stock), "horizon": horizon}
    columns |= {"features": features, "list_price": list_price, "pool": pool}
    options = {"model": chosen_model(model, value_model), "train": train, "auction": auction, "decimal": decimal}
    found = pp.fit(file, price, sales, visitors, number_or_column(cost), block, seed=seed, **columns, **options)
    if report:
        found.report(report, f"Price test: {file.name}")
    if save:
        found.save(save)
    if price_list:
        found.export(price_list)
    show(found, found.to_dict(), as_json)
    for path in filter(None, (report, save, price_list)):
        announce(path, as_json)
    if not by and not as_json:
        save_figure(found.plot()[0], out / f"{file.stem}-fit.png")

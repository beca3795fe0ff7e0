"""`fit`: a table in, a curve and a best price out."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from priceprobe.core.checks import as_count
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import auction_of
from priceprobe.data.files import Source
from priceprobe.data.groups import Names, as_names, as_typed, feature_names
from priceprobe.fitting import costs
from priceprobe.fitting.blocks import with_dates
from priceprobe.fitting.catalog import Described
from priceprobe.fitting.confounding import Check
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.covariates import covariates, named_times
from priceprobe.fitting.demand import Demand
from priceprobe.fitting.floors import FloorFit
from priceprobe.fitting.groups import Fits
from priceprobe.fitting.linkage import unlinked
from priceprobe.fitting.logs import read_log, require_second_price
from priceprobe.fitting.people import design_effect
from priceprobe.fitting.reserves import Reserves
from priceprobe.fitting.result import Fit
from priceprobe.fitting.sales import SaleColumns, read_rows
from priceprobe.fitting.slots import Slots
from priceprobe.fitting.surveys import require_people, with_implied_answers
from priceprobe.fitting.together import AllGroups
from priceprobe.fitting.worth import stocks
from priceprobe.models import CatalogModel, Pooled
from priceprobe.models.inference.nuts import NUTS
from priceprobe.models.registry import ModelSource, Valued, catalog_model
from priceprobe.seeding import seeded


def fit(
    data: Source,
    price: Hashable = "price",
    sales: Hashable | None = None,
    visitors: Hashable | None = None,
    cost: float | Hashable | None = None,
    block: Names = None,
    *,
    margin: Any = None,
    value: Hashable | None = None,
    units: Hashable | None = None,
    stock: float | Hashable | None = None,
    horizon: int | None = None,
    by: Names = None,
    features: Names = None,
    list_price: Hashable | None = None,
    pool: bool | None = None,
    person: Hashable | None = None,
    ignore: Names = None,
    model: ModelSource | None = None,
    train: str | NUTS | None = None,
    reserve: Hashable | None = None,
    revenue: Hashable | None = None,
    auction: str | None = None,
    decimal: str | None = None,
    seed: int = 0,
) -> Any:
    """Fit a demand curve to a price test, or a revenue curve to an auction log.

    Args:
        data: A DataFrame, or a CSV, TSV, Excel or Parquet file, which may be compressed.
        price: The column of prices offered.
        sales: The column that says who bought (``"bought"`` by default), or with ``visitors`` how many did.
        visitors: The column of visitors (or auctions), where each row is a count.
        cost: Unit cost, as a number or a column. With none, the best price is that of the most revenue, and a table
            that has a column of costs is refused.
        margin: In place of a cost: a mapping from price to profit per sale, or a list with one per price, in the
            order of the rows if each price has one, and otherwise ascending.
        value: The column of what each row's sales brought, net of all costs. With no column of sales, any amount
            but 0 is a sale.
        units: In place of ``value``, the column of how many units were bought, each at the margin.
        stock: Units left to sell to ``horizon`` more visitors. Profit is then that of one price kept until the end.
            With ``by``, it is the column of each group's units.
        horizon: The visitors that the stock must last for, over all groups.
        block: A column or a list of them, such as a village or an ad slot, whose values differ in demand. There is
            one curve, for the same mix of them at every price. A column of dates is allowed for unasked.
        by: A column such as a product, or a list of them, whose values each get a curve of their own.
        features: Columns of labels that describe the groups, such as a category. Several ``by`` columns are too.
        list_price: The column of each group's usual price, by default ``"list_price"``. Prices are compared across
            groups as shares of it, and gains are measured from it. With none, the middle tested price stands in.
        pool: Whether groups learn from each other. They do, unless ``model`` or ``train`` is for one product.
        person: The column of people, where each answered at several prices.
        ignore: A column or a list of them to leave out, with no check for dates, people or confounding.
        model: ``"logit-gp"`` (the default), ``"monotone-gp"``, ``"gp"``, ``"beta"``, a registered name, or any
            model, model class or ``ExactGP`` subclass. `models.Valued` also chooses the model of values. With
            ``by``, it can be a `models.CatalogModel`.
        train: ``"marginal"``, ``"nuts"`` or a `NUTS` trains the hyperparameters; with ``by``, one set for all groups.
        reserve: For auctions, the column of reserves.
        revenue: For auctions, the column of what was paid.
        auction: The auction's type, which must be stated: ``"second-price"`` or ``"first-price"``.
        decimal: ``"."`` or ``","``, where a number such as 1,299 could be read either way.
        seed: For the posterior draws.

    Returns:
        A `Fit`, or with ``by`` a `Fits`: a mapping from each group's label to its `Fit`.

    Raises:
        ConfoundingError: Allowing for a column that was left out clearly overturns the best price.
        RepeatedAnswers: A column holds people and ``person`` is not given, or a price ladder left gaps.
    """
    seed, named = as_count(seed, "seed", low=0), as_names(block)
    if horizon is not None and stock is None:
        raise InputError(
            f"horizon={horizon!r} is the visitors that a stock must last for; give stock= too, or drop it."
        )
    names, shared = as_names(by), feature_names(features, as_names(by))
    together = _pooling_model(names, pool, model, train, list_price)
    source, about_groups = None if together else model, [*shared, list_price, costs.cost_column(stock)]
    separate: Demand | Reserves
    if any(each is not None for each in (reserve, revenue, auction)):
        mechanism = auction_of(auction)
        unfit = {"cost": cost or None, "margin": margin, "person": person, "value": value, "units": units}
        for name, given in (unfit | {"stock": stock, "train": train if mechanism.sees_revenue else None}).items():
            if given is not None:
                raise InputError(f"{name}= does not apply to an auction log; drop it.")
        if mechanism.sees_revenue and together not in (None, Pooled()):
            raise InputError(f"model={model!r} is for the chance of a sale; drop it for a second-price log.")
        rows = read_log(data, reserve, revenue, visitors, sales, named, names, ignore, decimal, mechanism, about_groups)
        margins = costs.margins(rows, 0, None)
        if mechanism.sees_revenue:
            separate = Reserves(source, visitors is not None, seed)
        else:
            separate = Demand(source, margins, train, seed, [None] * len(margins), FloorFit)
    else:
        outcome = SaleColumns(price, sales, visitors, value, units)
        rows = read_rows(data, outcome, named, names, decimal, costs.cost_column(cost), person, ignore, about_groups)
        if isinstance(model, Valued) and rows.worth is None:
            raise InputError("This model is for sales with a value; name their column in value= or units=.")
        if stock is not None and value is not None:
            rows.table.notes.append("Each sale is taken to use one unit of the stock. If some used more, give units=.")
        require_people(rows, named)
        margins = costs.margins(rows, cost, margin)
        separate = Demand(source, margins, train, seed, stocks(rows, stock, horizon))
        rows = with_implied_answers(rows)
    described = Described.read(rows, names, margins, shared, list_price) if names else None
    fitter = _pooling(together, described, separate) if together and described else separate
    return _fitted(rows, fitter, separate, described, source, block, ignore, seed)


def _fitted(
    rows: Rows,
    fitter: Demand | Reserves | AllGroups | Slots,
    separate: Demand | Reserves,
    described: Described | None,
    source: ModelSource | None,
    block: Names,
    ignore: Names,
    seed: int,
) -> Fit | Fits:
    """The fit, once it has been checked against the columns that were left out."""
    named, separates = as_names(block), fitter.separates_blocks(rows.listed[0])
    if named and not separates:
        raise InputError(
            f"This model pools all blocks, so block={block!r} would do nothing; drop it or use the default model."
        )
    columns, repeats = covariates(rows), design_effect(rows)
    blocks = with_dates(rows, [*columns, *named_times(rows, named)] if separates else [], repeats, named)
    with seeded(seed):
        pooled = fitter.pooled(blocks.rows) if isinstance(fitter, AllGroups | Slots) else None
        fits = pooled[0] if pooled else separate(blocks.rows, list(range(len(rows.groups))))
        refit = fitter.untrained(source if separates else None)
        check = Check(rows, named, refit, separates, repeats, pooled=isinstance(fitter, AllGroups))
        found = check.settle(fits, blocks, columns)
    if isinstance(separate, Reserves) and not separate.totals:
        require_second_price(rows, randomised=blocks.rows.block is None and not found and ignore is None)
    training = fits[0].training
    notes = [*rows.table.notes, *unlinked(rows, f"block of {as_typed(named)}"), *blocks.notes, *found]
    notes += training.warnings() if training else []
    if described:
        judge = _pooling(Pooled(), described, separate.untrained(None))
        return Fits(described, fits, partial(_judged, pooled, judge, blocks.rows, seed), notes)
    fits[0].notes = tuple(dict.fromkeys([*notes, *fits[0].notes]))
    return fits[0]


def _pooling_model(
    by: list[Hashable], pool: bool | None, model: Any, train: Any, list_price: Any
) -> CatalogModel | None:
    """The model of all groups, if they are to be pooled."""
    if not by:
        if pool or list_price is not None:
            raise InputError("pool= and list_price= are for many groups; name their column in by= too.")
        return None
    found = catalog_model(model) if train is None or model is not None else None
    if found and train is not None:
        raise InputError(f"model={model!r} learns what the groups share as it is fitted; drop train=.")
    if pool and not found:
        raise InputError("With this model= or train=, each group is fitted alone; drop that, or drop pool=True.")
    return found if pool is None or pool else None


def _pooling(model: CatalogModel, described: Described, separate: Demand | Reserves) -> AllGroups | Slots:
    return Slots(described, separate) if isinstance(separate, Reserves) else AllGroups(model, described, separate)


def _judged(pooled: Any, judge: AllGroups | Slots, rows: Rows, seed: int) -> Any:
    with seeded(seed):
        return pooled or judge.pooled(rows)

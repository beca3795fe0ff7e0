"""`fit`: a table in, a curve and a best price out."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from priceprobe.core.checks import Array, as_count
from priceprobe.core.errors import InputError
from priceprobe.data.files import Source
from priceprobe.fitting import costs
from priceprobe.fitting.auctions import fit_auctions
from priceprobe.fitting.counts import Counts, read_rows
from priceprobe.fitting.diagnostics import confounders
from priceprobe.fitting.groups import Fits
from priceprobe.fitting.posterior import ModelChoice, batches, draws_of, loaded, new_model
from priceprobe.fitting.result import DRAWS, Fit
from priceprobe.models import PriceModel
from priceprobe.models.training import train as train_models
from priceprobe.seeding import seeded


def fit(
    data: Source,
    price: Hashable = "price",
    sales: Hashable | None = None,
    visitors: Hashable | None = None,
    cost: float | Hashable | None = None,
    block: Hashable | None = None,
    *,
    margin: Any = None,
    by: Hashable | None = None,
    model: ModelChoice | None = None,
    train: str | None = None,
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
        block: A column, such as a village or a day, whose values each get a level of their own under one curve.
        by: A column, such as a product, whose values each get a curve of their own.
        model: ``"logit-gp"`` (the default), ``"monotone-gp"``, ``"gp"``, ``"beta"``, or any model or model class.
        train: ``"marginal"`` or ``"nuts"`` trains the hyperparameters; with ``by``, one set for all groups.
        reserve: For auctions, the column of reserves; ``revenue`` is the column of what was paid.
        auction: The auction's type, which must be stated and be ``"second-price"``.
        decimal: ``"."`` or ``","``, where a number such as 1,299 could be read either way.
        seed: For the posterior draws.

    Returns:
        A `Fit`, or with ``by`` a `Fits`: a mapping from each group's label to its `Fit`.
    """
    seed = as_count(seed, "seed", low=0)
    if any(each is not None for each in (reserve, revenue, auction)):
        extra = {"cost": cost or None, "margin": margin, "block": block, "model": model, "train": train}
        for name, value in extra.items():
            if value is not None:
                raise InputError(f"{name}= does not apply to an auction log; drop it.")
        with seeded(seed):
            return fit_auctions(data, reserve, revenue, auction, visitors, sales, by, decimal)

    choice = "logit-gp" if model is None else model
    rows = read_rows(
        data, price, "bought" if sales is None else sales, visitors, block, by, decimal, costs.cost_column(cost)
    )
    groups = rows.counts()
    margins, notes = costs.margins(rows, groups, cost, margin), [*rows.table.notes, *confounders(rows)]
    if block is not None and not new_model(choice, groups[0].prices).separates_blocks:
        raise InputError(
            f"This model pools all blocks, so block={block!r} would do nothing; drop it or use 'logit-gp'."
        )
    together = [(batch, [groups[index] for index in batch]) for batch in batches(choice, groups)]
    training = None
    draws: dict[int, Array] = {}
    with seeded(seed):
        if train is not None:
            training = train_models([loaded(choice, counts) for _, counts in together], train)
            notes += training.warnings()
        members = training.members if training else [{}]
        # Many groups get fewer draws each, which keeps the Monte Carlo error of p_best under 0.025.
        size = max(400, min(DRAWS, 25 * DRAWS // len(groups))) // len(members)
        for indices, counts in together:
            parts = [draws_of(loaded(choice, counts, **options), counts, size) for options in members]
            draws.update(zip(indices, np.concatenate(parts, 1), strict=True))
    informed = isinstance(choice, PriceModel) and bool(choice.visitors.any())
    settings = [training.options, *members] if training else [{}]
    fits = {
        label: Fit(
            groups[index],
            *margins[index],
            draws[index],
            partial(_models, choice, groups[index], settings),
            training,
            tuple(notes) if by is None else (),
            seed,
            informed,
        )
        for index, label in enumerate(rows.groups)
    }
    return fits[None] if by is None else Fits(by, fits, notes)


def _models(choice: ModelChoice, counts: Counts, settings: list[dict[str, Any]]) -> list[PriceModel]:
    return [loaded(choice, [counts], **options) for options in settings]

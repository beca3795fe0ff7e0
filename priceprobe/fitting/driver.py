"""`fit`: a table in, a curve and a best price out."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from priceprobe.core.checks import as_count
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import POSTED
from priceprobe.data.files import Source
from priceprobe.fitting import costs
from priceprobe.fitting.auctions import fit_auctions
from priceprobe.fitting.counts import Counts, read_rows
from priceprobe.fitting.diagnostics import confounders
from priceprobe.fitting.groups import Fits
from priceprobe.fitting.posterior import batches, draws_of, loaded, sold_before
from priceprobe.fitting.result import DRAWS, Fit
from priceprobe.models.base import PriceModel
from priceprobe.models.inference.nuts import NUTS
from priceprobe.models.registry import ModelSource, build
from priceprobe.models.training import Training, as_method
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
        block: A column, such as a village or a day, whose values each get a level of their own under one curve.
        by: A column, such as a product, whose values each get a curve of their own.
        model: ``"logit-gp"`` (the default), ``"monotone-gp"``, ``"gp"``, ``"beta"``, a registered name, or any
            model, model class or ``ExactGP`` subclass.
        train: ``"marginal"``, ``"nuts"`` or a `NUTS` trains the hyperparameters; with ``by``, one set for all groups.
        reserve: For auctions, the column of reserves; ``revenue`` is the column of what was paid.
        auction: The auction's type, which must be stated and be ``"second-price"``.
        decimal: ``"."`` or ``","``, where a number such as 1,299 could be read either way.
        seed: For the posterior draws.

    Returns:
        A `Fit`, or with ``by`` a `Fits`: a mapping from each group's label to its `Fit`.
    """
    seed = as_count(seed, "seed", low=0)
    if any(each is not None for each in (reserve, revenue, auction)):
        extra = {"cost": cost or None, "margin": margin, "block": block, "train": train}
        for name, value in extra.items():
            if value is not None:
                raise InputError(f"{name}= does not apply to an auction log; drop it.")
        with seeded(seed):
            return fit_auctions(data, reserve, revenue, auction, visitors, sales, by, decimal, model)

    rows = read_rows(
        data, price, "bought" if sales is None else sales, visitors, block, by, decimal, costs.cost_column(cost)
    )
    groups = rows.counts()
    margins, notes = costs.margins(rows, groups, cost, margin), [*rows.table.notes, *confounders(rows)]
    first = build(model, groups[0].prices, POSTED)
    if block is not None and not first.separates_blocks:
        raise InputError(
            f"This model pools all blocks, so block={block!r} would do nothing; drop it or use 'logit-gp'."
        )
    together = [(batch, [groups[index] for index in batch]) for batch in batches(first, groups)]
    with seeded(seed):
        training = None
        if train is not None:
            holding = [loaded(model, counts) for _, counts in together]
            training = holding[0].learn(holding, as_method(train))
            notes += training.warnings()
        # Many groups get fewer draws each, which keeps the Monte Carlo error of p_best under 0.025.
        size, fits = max(400, min(DRAWS, 25 * DRAWS // len(groups))), {}
        for indices, counts in together:
            members = _members(model, counts, training)
            draws = np.concatenate([draws_of(each, counts, size // len(members)) for each in members], 1)
            for run, index in enumerate(indices):
                own = [*(notes if by is None else []), *members[0].concerns(run)]
                models = partial(_models, model, groups[index], training, members if len(groups) == 1 else None)
                fits[index] = Fit(
                    groups[index],
                    *margins[index],
                    draws[run],
                    models,
                    training,
                    tuple(dict.fromkeys(own)),
                    seed,
                    sold_before(first),
                )
    return fits[0] if by is None else Fits(by, {label: fits[index] for index, label in enumerate(rows.groups)}, notes)


def _members(source: ModelSource | None, counts: list[Counts], training: Training | None) -> list[PriceModel]:
    """The models whose draws, taken together, are the posterior."""
    if training is None:
        return [loaded(source, counts)]
    return [training.fitted] if training.fitted else [loaded(source, counts, **each) for each in training.members]


def _models(
    source: ModelSource | None, counts: Counts, training: Training | None, members: list[PriceModel] | None
) -> list[PriceModel]:
    """One group's model to keep, and then its members if those differ from it."""
    members = members or _members(source, [counts], training)
    return (
        members if training is None or len(members) == 1 else [loaded(source, [counts], **training.options), *members]
    )

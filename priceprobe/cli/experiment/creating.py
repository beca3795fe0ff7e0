"""Starting a test."""

import json
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

import priceprobe as pp
from priceprobe.cli.experiment.shared import Where, show_allocation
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
    chosen_model,
    number_or_column,
    numbers,
)
from priceprobe.core.errors import InputError
from priceprobe.core.patience import TIMEOUT
from priceprobe.core.stopping import Stopping


def create(
    where: Where,
    prices: Annotated[str | None, Option(help="The prices to test: 19,29,39.")] = None,
    reserves: Annotated[str | None, Option(help="Or an auction's reserves.")] = None,
    catalog: Annotated[Path | None, Option(help="Or a file with a row for each group and price.")] = None,
    by: By = None,
    features: Features = None,
    one_price: Annotated[bool, Option("--one-price", help="Each group shows everyone one price a day.")] = False,
    cost: Annotated[str | None, Option(help="Unit cost, or its column in the catalog.")] = None,
    margin: Annotated[str | None, Option(help="Or the profit of a sale at each price: 11,20,28.")] = None,
    auction: Annotated[str | None, Option(help="The auction's type: second-price or first-price.")] = None,
    unsold: Annotated[float, Option(help="In an auction, the worth of an unsold item.")] = 0.0,
    policy: Annotated[str, Option(help="A policy's name.")] = "auto",
    option: Annotated[list[str] | None, Option(help="A setting of the policy: NAME=VALUE. Repeat for more.")] = None,
    model: Annotated[str | None, Option(help="A model's name, built in or registered.")] = None,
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
    auto_refresh: Annotated[bool, Option(help="Refit as data arrives. If not, run 'refresh'.")] = True,
    timeout: Annotated[float, Option(help="Seconds to wait for the database.")] = TIMEOUT,
    as_json: Json = False,
) -> None:
    """Start a test, and print its first allocation."""
    with pp.Experiment.create(
        where,
        None if prices is None else numbers(prices, "--prices"),
        number_or_column(cost),
        seed,
        margin=None if margin is None else numbers(margin, "--margin"),
        catalog=catalog,
        by=by or None,
        features=features or None,
        one_price=one_price,
        reserves=None if reserves is None else numbers(reserves, "--reserves"),
        auction=auction,
        unsold=unsold,
        policy=policy,
        options=_options(option or []),
        model=chosen_model(model, value_model),
        prior=prior and pp.models.load(prior),
        horizon=horizon,
        stock=stock,
        limits=pp.Limits(cast(Any, number_or_column(control)), control_share, floor, cap, loss_budget),
        matures=matures,
        stopping=Stopping(tolerance, confidence, least_sales),
        timezone=timezone,
        auto_refresh=auto_refresh,
        timeout=timeout,
    ) as test:
        show_allocation(test, as_json)


def _options(pairs: list[str]) -> dict[str, Any]:
    """A value is JSON where it can be, and otherwise text."""
    found = {}
    for pair in pairs:
        name, sign, text = (each.strip() for each in pair.partition("="))
        if not (name and sign):
            raise InputError(f"--option {pair!r} must be a name and a value, such as kernel=matern52.")
        try:
            found[name] = json.loads(text)
        except ValueError:
            found[name] = text
    return found

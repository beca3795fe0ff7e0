"""Changing a test that is under way."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.experiment.shared import Group, Where, label, show_allocation
from priceprobe.cli.output import Json, LossBudget, number_or_column, show
from priceprobe.core.errors import InputError

Dates = Annotated[list[str], Argument(help="One or more dates: 2026-03-01.")]
Price = Annotated[float, Argument(help="The price.")]
Everyone = Annotated[bool, Option("--everyone", help="For returning visitors too.")]


def _stated(**options: Any) -> dict[str, Any]:
    """Those that were given on the command line."""
    return {name: value for name, value in options.items() if value is not None}


def refresh(where: Where, as_json: Json = False) -> None:
    """Refit now, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.refresh()
        show_allocation(test, as_json)


def pause(
    where: Where,
    price: Annotated[float | None, Option(help="The price to serve.  [default: the control, if there is one]")] = None,
    everyone: Everyone = False,
    group: Group = None,
    as_json: Json = False,
) -> None:
    """Give every new visitor one price, and print the allocation."""
    with pp.Experiment.open(where) as test:
        test.pause(price, everyone=everyone, group=label(group))
        show_allocation(test, as_json, wait=False)


def resume(where: Where, group: Group = None, as_json: Json = False) -> None:
    """End a pause, and print the allocation."""
    with pp.Experiment.open(where) as test:
        test.resume(group=label(group))
        show_allocation(test, as_json)


def add_price(
    where: Where,
    price: Price,
    margin: Annotated[float | None, Option(help="Its profit, if the test was created with margins.")] = None,
    group: Group = None,
    as_json: Json = False,
) -> None:
    """Add a price, or bring back a retired one, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.add_price(price, margin, group=label(group))
        show_allocation(test, as_json)


def retire_price(
    where: Where, price: Price, everyone: Everyone = False, group: Group = None, as_json: Json = False
) -> None:
    """Offer a price to no new visitor, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.retire_price(price, everyone=everyone, group=label(group))
        show_allocation(test, as_json)


def limits(
    where: Where,
    control: Annotated[str | None, Option(help="Today's price. In a catalog: list_price.")] = None,
    control_share: Annotated[float | None, Option(help="The control's least share.")] = None,
    floor: Annotated[float | None, Option(help="The least share of any price.")] = None,
    cap: Annotated[float | None, Option(help="The greatest share of any price.")] = None,
    loss_budget: LossBudget = None,
    group: Group = None,
    as_json: Json = False,
) -> None:
    """Change the guardrails, and print the new allocation."""
    changes = _stated(
        control=number_or_column(control), control_share=control_share, floor=floor, cap=cap, loss_budget=loss_budget
    )
    with pp.Experiment.open(where) as test:
        test.set_limits(group=label(group), **changes)
        show_allocation(test, as_json)


def add_groups(
    where: Where,
    catalog: Annotated[Path, Argument(help="A file like the test's first catalog.")],
    cost: Annotated[str | None, Option(help="Unit cost, or its column.")] = None,
    as_json: Json = False,
) -> None:
    """Add groups to a catalog's test, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.add_groups(catalog, number_or_column(cost))
        show_allocation(test, as_json)


def retire_group(
    where: Where,
    group: Annotated[list[str], Argument(help="The group's label, with a value for each --by column.")],
    as_json: Json = False,
) -> None:
    """Take a group out of a catalog's test, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.retire_group(tuple(group))
        show_allocation(test, as_json)


def exclude(where: Where, days: Dates, as_json: Json = False) -> None:
    """Set days aside, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.exclude(days)
        show_allocation(test, as_json)


def restore(where: Where, days: Dates, as_json: Json = False) -> None:
    """Count days that were set aside, and print the new allocation."""
    with pp.Experiment.open(where) as test:
        test.restore(days)
        show_allocation(test, as_json)


def stock(
    where: Where,
    left: Annotated[float | None, Option(help="The units left after the sales recorded so far.")] = None,
    horizon: Annotated[int | None, Option(help="With --left, the visitors still to come.")] = None,
    add: Annotated[float | None, Option(help="Or the units of a delivery.")] = None,
    group: Group = None,
    as_json: Json = False,
) -> None:
    """Correct or refill the stock, and print the new allocation."""
    if (left is None) == (add is None) or (left is None and horizon is not None):
        raise InputError("Give either --left, with --horizon if that has changed, or --add.")
    with pp.Experiment.open(where) as test:
        if add is None:
            test.set_stock(left, horizon, group=label(group))
        else:
            test.add_stock(add, group=label(group))
        show_allocation(test, as_json)


def stopping(
    where: Where,
    matures: Annotated[int | None, Option(help="Days until an outcome is final.")] = None,
    tolerance: Annotated[float | None, Option(help="Stop on a price within this share of the best profit.")] = None,
    confidence: Annotated[float | None, Option(help="How sure a stop must be.")] = None,
    least_sales: Annotated[int | None, Option(help="Matured sales that a stop needs.")] = None,
    as_json: Json = False,
) -> None:
    """Change the stopping rule, and print what the report then says."""
    changes = _stated(matures=matures, tolerance=tolerance, confidence=confidence, least_sales=least_sales)
    with pp.Experiment.open(where) as test:
        test.set_stopping(**changes)
        found = test.report()
    show(found.recommendation(), found.to_dict(), as_json)

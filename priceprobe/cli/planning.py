"""``priceprobe plan``"""

from typing import Annotated

from typer import Option

import priceprobe as pp
from priceprobe.cli.output import (
    Confidence,
    Control,
    ControlShare,
    Cost,
    Json,
    LeastSales,
    LossBudget,
    Seed,
    Tolerance,
    numbers,
    show,
)
from priceprobe.core.mechanisms import POSTED
from priceprobe.core.stopping import Stopping


def plan(
    prices: Annotated[str, Option(help="The prices to test: 19,29,39.")],
    conversion: Annotated[float, Option(help="Roughly the share who buy at the control or the median price: 0.03.")],
    visitors: Annotated[int, Option(help="New visitors a day.")],
    cost: Cost = 0.0,
    control: Control = None,
    control_share: ControlShare = 0.1,
    loss_budget: LossBudget = None,
    matures: Annotated[int, Option(help="Days until an outcome is final.")] = POSTED.matures,
    tolerance: Tolerance = Stopping.tolerance,
    confidence: Confidence = Stopping.confidence,
    least_sales: LeastSales = Stopping.least_sales,
    days: Annotated[int, Option(help="The longest that the test may run.")] = 120,
    runs: Annotated[int, Option(help="Rehearsals.")] = 60,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Say how long a live test would take and what it would cost, before any data."""
    forecast = pp.plan(
        numbers(prices, "--prices"),
        conversion,
        visitors,
        cost,
        limits=pp.Limits(control, control_share, loss_budget=loss_budget),
        matures=matures,
        stopping=Stopping(tolerance, confidence, least_sales),
        days=days,
        runs=runs,
        seed=seed,
    )
    show(forecast, forecast.to_dict(), as_json)

"""What `tell` and `record` are given about sales, checked and in the form that is stored."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core import checks
from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import Mechanism
from priceprobe.core.values import as_worth, require_floors_met, require_one_measure
from priceprobe.live import inputs

REVENUE_IS_FOR_AUCTIONS = "revenue= is for auctions; give the profit of the day's sales as value=, or their units=."


@dataclass(frozen=True)
class Given:
    """The arguments about an outcome, each ``None`` if it was left out."""

    bought: Any = None
    revenue: Any = None
    value: Any = None
    units: Any = None

    def named(self) -> dict[str, Any]:
        """Those that were not left out."""
        return {name: each for name, each in vars(self).items() if each is not None}

    def told(self, mechanism: Mechanism, ids: list[str], source: Any) -> list[dict[str, float | None]]:
        """For each id, the columns of its report."""
        given = self.named()
        allowed = ["revenue"] if mechanism.is_auction else ["bought", "value", "units"]
        if not given or given.keys() - set(allowed):
            takes = "= or ".join(allowed)
            had = f"; the id {ids[0]!r} has {' and '.join(given) or 'none'}" if ids else ""
            raise InputError(
                f"In this {mechanism.kind} test, tell takes {takes}= and nothing else about the outcome{had}."
            )
        require_one_measure(self.value, self.units)
        each = {name: inputs.for_each(values, ids, name, source) for name, values in given.items()}
        columns: dict[str, Any] = {}
        if "revenue" in each:
            paid = checks.as_amounts(each["revenue"], "revenue")
            columns = {"value": paid} if mechanism.sees_revenue else {"value": (paid > 0) * 1.0, "worth": paid}
        if "bought" in each:
            columns["value"] = np.array([inputs.as_bought(bought) for bought in each["bought"]])
        for name, column in (("value", "worth"), ("units", "units")):
            if name in each:
                columns[column] = as_worth(each[name], columns.get("value"), name, [f"the id {id!r}" for id in ids])
                columns.setdefault("value", (columns[column] != 0) * 1.0)
        rows = zip(*(each.tolist() for each in columns.values()), strict=True)
        return [{"worth": None, "units": None} | dict(zip(columns, row, strict=True)) for row in rows]

    def recorded(self, mechanism: Mechanism, sales: Array, prices: Array) -> dict[str, list[float]]:
        """A day's totals at each price, under ``"value"`` or ``"units"``, if any were given."""
        require_one_measure(self.value, self.units)
        given = self.named()
        if mechanism.is_auction and (len(given) != 1 or "units" in given):
            raise InputError("A first-price test needs the day's revenue at each floor; give revenue= and no more.")
        if not mechanism.is_auction and "revenue" in given:
            raise InputError(REVENUE_IS_FOR_AUCTIONS)
        if not given:
            return {}
        [(name, totals)], rows = given.items(), [f"{mechanism.price_name} {each:g}" for each in prices]
        amounts = as_worth(_by_price(totals, name, prices, sales), sales, name, rows)
        if mechanism.is_auction:
            require_floors_met(amounts, sales, prices, rows)
        return {"units" if name == "units" else "value": amounts.tolist()}


def told_each(mechanism: Mechanism, ids: list[str], given: list[Given]) -> list[dict[str, float | None]]:
    """`Given.told`, where each id has arguments of its own. Those that name the same ones are checked together."""
    alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, each in enumerate(given):
        alike[tuple(each.named())].append(index)
    found: dict[int, dict[str, float | None]] = {}
    for names, own in alike.items():
        together = Given(**{name: [getattr(given[index], name) for index in own] for name in names})
        found |= dict(zip(own, together.told(mechanism, [ids[index] for index in own], None), strict=True))
    return [found[index] for index in range(len(ids))]


def _by_price(totals: Any, name: str, prices: Array, sales: Array) -> Array:
    """A price may be left out, but only if nothing sold there."""
    found = inputs.by_price(totals, name, prices, checks.as_array)
    if isinstance(totals, Mapping | pd.Series):
        ones = pd.Series(1.0, totals.index if isinstance(totals, pd.Series) else list(totals))
        if (missing := (inputs.by_price(ones, name, prices) == 0) & (sales > 0)).any():
            raise InputError(f"{name} has nothing for price {prices[missing][0]:g}, which has sales; give its total.")
    return found

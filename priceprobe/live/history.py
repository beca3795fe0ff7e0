"""The log, read back as a table of offers."""

from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
import sqlalchemy as sa

from priceprobe.live import told
from priceprobe.live.plan import Plan
from priceprobe.live.store import tallies, visitors
from priceprobe.live.tally import money_of


def offers(connection: sa.Connection, zone: ZoneInfo) -> pd.DataFrame:
    """Every offer in order of time. The one that holds a visitor's outcome has its ``value`` and ``told_at``."""
    reports = visitors.reports_around(connection, 0, tallies.latest(connection).report)
    standing = told.changes(reports, zone).drop_duplicates("visit", keep="last")
    outcomes = standing.set_index(["visit", "move"])[["value", "worth", "units", "at"]].astype(float)
    outcomes = outcomes.rename(columns={"at": "told_at"})
    later, made = visitors.later_offers(connection), visitors.first_offers(connection)
    made = pd.concat([made, later]) if len(later) else made
    return made.sort_values(["at", "visit", "move"]).join(outcomes, on=["visit", "move"]).reset_index(drop=True)


def outcome_columns(made: pd.DataFrame, plan: Plan) -> dict[str, Any]:
    """Those of `Experiment.history`, for the `offers` that were ``made``."""
    if plan.mechanism.is_auction:
        return {"revenue": made["value" if plan.mechanism.sees_revenue else "worth"].fillna(0)}
    found: dict[str, Any] = {"bought": made["value"] > 0}
    if made["worth"].notna().any() or made["units"].notna().any():
        found["value"] = money_of(made, plan)
    return found | ({"units": made["units"].fillna(1) * found["bought"]} if made["units"].notna().any() else {})

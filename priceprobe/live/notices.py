"""What a report says about how the test is running."""

import numpy as np

from priceprobe.analysis.broken import WEEK
from priceprobe.analysis.text import amount
from priceprobe.live.days import EXCLUDED, SOLD_OUT, Days
from priceprobe.live.tally import MOST_ROWS, STATED
from priceprobe.live.times import day_name
from priceprobe.live.traffic import Mismatch

PRIOR_VALUES_UNUSED = (
    "The prior has values, but this test's sales were told with none, so each is taken to be worth its margin. "
    "Give value= or units=."
)
#: Runs of days that a notice names, and the longest run whose days it lists one by one.
_RUNS_NAMED, _LONGEST_LISTED = 5, 3
#: The tally is said to be behind once it has missed this many upkeeps.
_UPKEEPS_MISSED = 5


def notices(days: Days, failure: str | None, mismatch: Mismatch | None, mislabelled: str | None) -> list[str]:
    log, found = days.log, []
    plan, later_sales = log.plan, round(log.later_sales["count"].sum())
    if plan.paused is not None:
        who = "every new visitor" if plan.recalled_through is None else "everyone"
        found.append(f"The test is paused: {who} gets {amount(plan.paused)}.")
    if plan.overspent:
        found.append("The loss budget is spent: every new visitor gets the control. Raise it with set_limits to go on.")
    if failure:
        found.append(f"The last background refit failed, so the shares are out of date: {failure}")
    if log.untallied > _UPKEEPS_MISSED * MOST_ROWS:
        found.append(
            f"The tally is {log.untallied:,} entries behind the log, so refits are slow and only they check the loss "
            "budget. If this lasts, the priceprobe logger of the servers has the cause."
        )
    found += _about_days(days) + _about_sales(days)
    if mislabelled:
        found.append(
            f"The revenue contradicts auction='second-price': {mislabelled}. If winners pay their own bids, start a "
            "test with auction='first-price'."
        )
    if later_sales:
        found.append(
            f"Sales to visitors who had been moved by a pause or a retirement for everyone ({later_sales:,}) "
            "are in counts() and history() but not in this report, as only first offers are made at random."
        )
    if log.replaced:
        found.append(
            f"The record for {listed(sorted(log.replaced))} stands in place of the visitors from ask "
            f"({sum(log.replaced.values()):,}), who would otherwise count twice."
        )
    if mismatch:
        found.append(
            f"The traffic recorded for {listed(mismatch.days)} does not match the shares that were set: "
            f"{amount(plan.prices[mismatch.position])}{'% of the list price' * plan.catalog} had "
            f"{mismatch.visitors:,.0f} visitors where "
            f"{mismatch.expected:,.0f} were due. Visitors lost at one price bias the result, so check the feature flag "
            "and the query. Then record again: with the right counts, with shares= if the flag had other shares, or "
            "with zeros to drop a day."
        )
    return found


def window(days: Days) -> str:
    when = "at once" if not days.window else f"after {days.window} day{'s' * (days.window > 1)}"
    young, who = int(days.counts[~days.matured, 0].sum()), days.plan.mechanism.customer
    waiting = f"; {young:,} {who}{' is' if young == 1 else 's are'} younger" if young else ""
    return f"Outcomes are taken as final {when}{waiting}."


def _about_days(days: Days) -> list[str]:
    plan, found = days.log.plan, []
    for reason in dict.fromkeys(days.set_aside.values()):
        named = listed([day for day, why in days.set_aside.items() if why == reason])
        mend = "" if reason in (EXCLUDED, SOLD_OUT) else " If those counts are real, bring them back with restore()."
        found.append(f"Set aside, as {reason}: {named}.{mend}")
    if days.trouble:
        if plan.catalog:
            effect = f"The shares hold, and after {WEEK} days of this any group with a control serves that."
        elif plan.limits.control is None:
            effect = "The shares hold until the counts recover."
        elif plan.blind:
            effect = "Every new visitor gets the control until the counts recover."
        else:
            effect = f"The shares hold, and after {WEEK} days of this every new visitor gets the control."
        found.append(f"The counts have been broken since {day_name(days.trouble[0])}; check the tracking. {effect}")
    if days.window > plan.window:
        found.append(
            f"Outcomes have changed as late as day {days.window} after the visit, so the test waits that long, not "
            f"{plan.window} days. To wait longer, or if those were corrections, call set_stopping(matures=...)."
        )
    return found


def _about_sales(days: Days) -> list[str]:
    found, stock = [], days.stock
    untold = [each.day for each in days.sound if each.values is None and each.counts[-1, 1].any()]
    if days.valued and untold:
        found.append(
            f"No value or units were given for {listed(untold)}, so those sales are taken to be like the other days'."
        )
    cells = days.log.cells
    if days.valued and (stated := cells["day"][cells["bucket"] >= STATED]).size:
        bare = [each.day for each in days.sound if each.day < stated.min() and each.counts[-1, 1].any()]
        if bare := sorted({*bare} & {*cells["day"]}):
            found.append(
                f"No sale of {listed(bare)} was told with a value or units, so each counts at its margin. If they were "
                "worth more or less, tell their amounts, or exclude those days."
            )
    if stock is not None and len(days.dates) and np.isin(days.dates, days.ran_out).all():
        found.append("The stock ran out on every day so far, so demand may be higher than it seems.")
    if stock is not None and stock.units < 0:
        found.append(
            f"{amount(-stock.units)} more units were sold than the recorded stock of {amount(days.plan.stock or 0)}. "
            "They all count; correct the stock with set_stock()."
        )
    if stock is not None and stock.customers <= 0 < stock.units:
        found.append(
            f"The {days.plan.horizon:,} visitors that were expected have come, so the {amount(stock.units)} units left "
            "are no longer paced. If more will come, say how many with set_stock(..., horizon=)."
        )
    return found


def listed(days: list[int]) -> str:
    """Ascending days by name. A long run of them is a range, and only the last few runs are named."""
    runs: list[list[int]] = []
    for day in days:
        if not runs or runs[-1][-1] != day - 1:
            runs.append([])
        runs[-1].append(day)
    named = [
        f"{day_name(run[0])} to {day_name(run[-1])}" if len(run) > _LONGEST_LISTED else ", ".join(map(day_name, run))
        for run in runs[-_RUNS_NAMED:]
    ]
    earlier = sum(map(len, runs[:-_RUNS_NAMED]))
    return ", ".join(named) + f" and {earlier} earlier" * (earlier > 0)

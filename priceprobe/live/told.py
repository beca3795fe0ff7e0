"""Which of a visitor's reports stands."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from priceprobe.core import revisions
from priceprobe.live import times

#: Seconds ahead beyond which a clock is in another time zone, and not merely drifting.
_FAST_CLOCK = 600


def changes(told: pd.DataFrame, zone: ZoneInfo) -> pd.DataFrame:
    """Of reports in the order of the calls, those that changed an outcome, by time. A visitor's last stands."""
    if not told["visit"].duplicated().any():
        return told
    told = told[~_overtaken(told)]
    told = told.iloc[revisions.in_order(told["visit"], told["counts_from"], times.midnights(told["day"], zone))]
    changed = told["value"] != told.groupby("visit")["value"].shift()
    # A bare "bought" leaves a sale's value as it was. A new value keeps the sale's units, and its offer.
    revalued = (told["value"] > 0) & (told["worth"].notna() | told["units"].notna())
    first = pd.Series(np.where(changed, np.arange(len(told)), 0)).groupby(told["visit"].to_numpy()).cummax()
    kept = {name: told[name].to_numpy()[first] for name in ("move", "paid")}
    return told.assign(**kept, units=told["units"].groupby(first.to_numpy()).ffill())[changed | revalued]


def _overtaken(told: pd.DataFrame) -> pd.Series:
    """Reports from a fast clock count from the call, but that clock still tells a repeat or a straggler."""
    lead = told["at"] - told["counts_from"]
    fast = told[(lead > _FAST_CLOCK) & (lead <= times.AHEAD)].astype({"at": float})
    newest_before = fast.groupby("visit")["at"].cummax().groupby(fast["visit"]).shift()
    same = ["visit", "at", "value", "worth", "units"]
    # However slightly a report was ahead, its repeat would count from later than it did.
    was_ahead = told[same].assign(lead=lead).groupby(same, dropna=False)["lead"].transform("first")
    repeat = told.duplicated(same) & (was_ahead > 0) & (was_ahead <= times.AHEAD)
    return repeat | (fast["at"] < newest_before).reindex(told.index, fill_value=False)

"""What calls send and get back. A field's description is also the mend in an error about it."""

from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from priceprobe.core.values import MAX_VALUE
from priceprobe.live import inputs, times
from priceprobe.live.weights import MAX_TOTAL, PERCENT

MAX_CALLS = 10_000
#: More visitors than this, at one price on one day, are a mistake.
_MAX_COUNT = 10**12
_ANY_ZONE = ZoneInfo("UTC")


def _possible(time: str | float) -> str | float:
    times.as_moment(time, _ANY_ZONE)
    return time


def _readable(day: str) -> str:
    times.as_days([day], _ANY_ZONE)
    return day


def _field(description: str, **rules: Any) -> Any:
    return Field(description=description, **rules)


Label = str | int | float | bool
Group = Annotated[
    Label | tuple[Label, ...] | None, _field("In a catalog, the group's label, or a list of one for each `by` column.")
]
Id = Annotated[
    str | int, AfterValidator(inputs.as_id), _field("The visitor's id, as text or a whole number.", examples=["v17"])
]
Time = Annotated[
    Annotated[str | float, AfterValidator(_possible)] | None,
    _field("A time as 2026-03-01T14:30:00Z or as Unix seconds. By default it is now."),
]
Date = Annotated[str, AfterValidator(_readable)]
Amount = Annotated[float, Field(ge=0, le=MAX_VALUE)]
Value = Annotated[
    Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)] | None,
    _field(f"The profit that was made so far, net of all costs, as a number within ±{MAX_VALUE:g}."),
]
Units = Annotated[Amount | None, _field(f"The units that were kept, as a number from 0 to {MAX_VALUE:g}.")]
Revenue = Annotated[Amount | None, _field(f"In an auction, what was paid, as a number from 0 to {MAX_VALUE:g}.")]
Count = Annotated[int, _field(f"A whole number from 0 to {_MAX_COUNT:g}.", ge=0, le=_MAX_COUNT)]
_MANY = f"A list of up to {MAX_CALLS:,} objects, each as for one call. All are stored, or none."


class Body(BaseModel):
    """Nothing is converted or ignored, as a misspelt field could lose a sale."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Ask(Body):
    id: Id
    group: Group = None
    at: Time = None


class Tell(Ask):
    bought: Annotated[bool | None, _field("Whether the visitor bought, as true or false.", examples=[True])] = None
    value: Value = None
    units: Units = None
    revenue: Revenue = None


class AskMany(Body):
    calls: Annotated[list[Ask], _field(_MANY, max_length=MAX_CALLS, fail_fast=True)]


class TellMany(Body):
    calls: Annotated[list[Tell], _field(_MANY, max_length=MAX_CALLS, fail_fast=True)]


class Counts(Body):
    group: Group = None
    price: Annotated[Amount, _field("One of the test's prices, as a number.")]
    visitors: Count
    sales: Count
    value: Value = None
    units: Units = None
    revenue: Revenue = None
    share: Annotated[Amount | None, _field("The price's weight in the flag, if it was not the test's own.")] = None


class Record(Body):
    day: Annotated[Date, _field("The day of the visits, as 2026-03-01.", examples=["2026-03-01"])]
    rows: Annotated[list[Counts], _field("A list with the counts of each price.", min_length=1, fail_fast=True)]
    as_of: Time = None
    replace: Annotated[bool, _field("True, for counts that stand in place of far more visitors from ask.")] = False


class Resume(Body):
    group: Group = None


class Pause(Resume):
    price: Annotated[Amount | None, _field("One of the test's prices, as a number. By default the control.")] = None
    everyone: Annotated[bool, _field("True, for returning visitors to get that price too.")] = False


class Day(Body):
    day: Annotated[Date | None, _field("A date, as 2026-03-01. By default it is today.")] = None


class Weights(BaseModel):
    model_config = ConfigDict(extra="forbid")

    total: Annotated[
        int, _field(f"What each group's weights add up to: a whole number from 1 to {MAX_TOTAL:,}.", ge=1, le=MAX_TOTAL)
    ] = PERCENT


class Offered(BaseModel):
    price: float
    probability: float


class Offers(BaseModel):
    offers: list[Offered]


class Stored(BaseModel):
    stored: Annotated[int, _field("The number of calls or rows.")]


class Priced(BaseModel):
    group: Group = None
    price: float


class Prices(BaseModel):
    prices: list[Priced]


class Share(Priced):
    share: float
    weight: int


class Allocation(BaseModel):
    allocation: list[Share]
    pending: Annotated[bool, _field("True while the shares do not yet allow for the latest record.")]
    refitted: datetime


class Problem(BaseModel):
    detail: Annotated[str, _field("The cause and the mend.")]
    field: Annotated[str | None, _field("The part of the body that is at fault, where it is a single one.")]

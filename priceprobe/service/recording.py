"""The call that stores a day's counts.

A large catalog's day takes seconds to parse, with the interpreter's lock held. So another process does that, as even a
thread would hold up every `ask`.
"""

from http import HTTPStatus
from typing import Any, NoReturn

import pandas as pd
from fastapi import Request
from pydantic.json_schema import SkipJsonSchema

from priceprobe.data.groups import group_key
from priceprobe.live.experiment import Experiment
from priceprobe.service.bodies import Record, Stored
from priceprobe.service.reading import MIB, checked
from priceprobe.service.refusals import Refusal
from priceprobe.service.routing import OwnerRoute, Test

#: The bytes up to which a body is parsed in the server's own process, as that of any other call is.
_PARSED_HERE = MIB


class _RecordRoute(OwnerRoute):
    def parse(self, request: Request, model: Any, body: bytes) -> Any:
        return checked(Record, body) if len(body) <= _PARSED_HERE else body


router = _RecordRoute.router("Owner")


@router.post("/v1/tests/{name}/record", response_model=Stored)
async def record(test: Test, body: Record | SkipJsonSchema[bytes]) -> dict[str, Any]:
    """Store a day's counts, or revise them. A price that is left out of its group had no visitors."""
    if isinstance(body, bytes):
        return {"stored": await test.own_job(_parse_and_record, body)}
    return {"stored": await test.call(_record, test.experiment, body)}


def _parse_and_record(test: Experiment, body: bytes) -> int:
    return _record(test, checked(Record, body))


def _record(test: Experiment, body: Record) -> int:
    """Each column goes in as a Series that is indexed like the allocation. Gives the number of rows."""
    places = [(*(() if row.group is None else group_key(row.group)), row.price) for row in body.rows]
    first: dict[tuple[Any, ...], int] = {}
    for index, place in enumerate(places):
        if len(place) != len(test.by) + 1:
            mend = f"give a label for each of {list(test.by)}" if test.by else "this test has one product, so drop it"
            _refuse(f"rows[{index}].group", f"is {body.rows[index].group!r}; {mend}.")
        if (body.rows[index].share is None) != (body.rows[0].share is None):
            _refuse(f"rows[{index}].share", "is given in only one of this row and the first; give it in all or none.")
        if first.setdefault(place, index) != index:
            _refuse(f"rows[{index}].price", f"is a duplicate of rows[{first[place]}]; add up their counts.")
    table = pd.DataFrame(map(vars, body.rows)).drop(columns=["group", "price"]).rename(columns={"share": "shares"})
    table.index = pd.MultiIndex.from_tuples(places) if test.by else pd.Index([price for (price,) in places])
    columns: dict[Any, Any] = {name: each.dropna() for name, each in table.items() if each.notna().any()}
    test.record(body.day, as_of=body.as_of, replace=body.replace, **columns)
    return len(body.rows)


def _refuse(field: str, problem: str) -> NoReturn:
    raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, f"{field} {problem}", field)

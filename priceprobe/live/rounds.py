"""A test's auctions as outcomes for a model or a policy: in groups from the tally, or one by one from the log."""

from collections.abc import Collection

import numpy as np
import sqlalchemy as sa
import torch

from priceprobe.analysis.second_price import contradiction
from priceprobe.core.checks import positions
from priceprobe.live.history import offers
from priceprobe.live.log import Log
from priceprobe.live.store import visitors
from priceprobe.outcomes import Outcomes

#: Single rounds come in this many blocks, of at least these rounds.
_BLOCKS, _FEWEST = 200, 100
#: The auction's type is checked on the earliest auctions, whose reserves vary most.
_CHECKED = 5000


def grouped(log: Log, days: Collection[int]) -> list[Outcomes]:
    """A block for each day and each of the tally's runs of auctions."""
    cells = log.cells[log.cells["day"].isin(days)]
    if cells["age"].any() or (cells["paid"] >= 0).any():
        cells = cells.groupby(["day", "block", "price", "bucket"], as_index=False).sum()
    cells = cells[cells["count"] > 0]
    count, total, squares = (cells[name].to_numpy() for name in ("count", "total", "squares"))
    mean = total / count * (cells["bucket"].to_numpy() > 0)
    relative_square = np.divide(squares / count, mean**2, out=np.ones_like(mean), where=mean > 0)
    sizes = cells.groupby(["day", "block"]).size().tolist()
    columns = cells["price"].to_numpy()[None], mean[None], np.stack([count, relative_square])[:, None]
    return _blocks(log, columns, sizes)


def singly(log: Log, days: Collection[int], connection: sa.Connection) -> list[Outcomes]:
    made = offers(connection, log.plan.zone)
    made = made[(made["move"] == 0) & made["day"].isin(days) & made["price"].isin(log.plan.prices)]
    columns = positions(made["price"], np.array(log.plan.prices)), made["value"].fillna(0).to_numpy(float)
    return _blocks(log, tuple(each[None] for each in columns), max(_FEWEST, len(made) // _BLOCKS))


def mislabelled(log: Log, connection: sa.Connection) -> str | None:
    """What speaks against a second-price test being one."""
    if not log.plan.mechanism.sees_revenue or not log.days:
        return None
    first = visitors.first_auctions(connection, _CHECKED)
    return contradiction(*np.unique(first["price"], return_inverse=True), first["value"].to_numpy())


def _blocks(log: Log, columns: tuple[np.ndarray, ...], sizes: int | list[int]) -> list[Outcomes]:
    if not columns[0].size:
        return []
    reserves = torch.tensor(log.plan.prices, dtype=torch.float64)
    parts = zip(*(torch.tensor(each).split(sizes, dim=-1) for each in columns), strict=True)
    return [Outcomes.of_auctions(reserves, *part) for part in parts]

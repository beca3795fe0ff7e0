"""How a sale comes about: what the seller sees, what things are called, and which model is the default."""

from dataclasses import dataclass

from priceprobe.core.checks import unknown


@dataclass(frozen=True)
class Mechanism:
    """A way of selling.

    Attributes:
        kind: Its name, as stored in files.
        sees_revenue: Whether an outcome is what each customer paid, and a model's belief is revenue per customer.
            If not, an outcome is a sale or none, and a belief is the chance of a sale.
        outcome: What `Experiment.tell` and `Experiment.history` call an outcome.
        default_model: The name of the model to use when none is chosen.
        price_name: What a price is called. ``customer`` and ``rate_name`` name a customer and the chance of a sale.
        matures: The days until an outcome is final, unless the user says.
    """

    kind: str
    sees_revenue: bool
    outcome: str
    default_model: str
    price_name: str
    customer: str
    rate_name: str
    matures: int


POSTED = Mechanism("posted", False, "bought", "logit-gp", "price", "visitor", "demand", 14)
SECOND_PRICE = Mechanism("auction", True, "revenue", "censored-bids", "reserve", "auction", "fill rate", 0)
_BY_KIND = {each.kind: each for each in (POSTED, SECOND_PRICE)}


def mechanism_of(kind: str) -> Mechanism:
    if kind not in _BY_KIND:
        raise unknown("kind of market", kind, _BY_KIND)
    return _BY_KIND[kind]

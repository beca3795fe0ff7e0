"""How a sale comes about: what the seller sees, what things are called, and which model is the default."""

from dataclasses import dataclass

from priceprobe.core.checks import unknown
from priceprobe.core.errors import InputError


@dataclass(frozen=True)
class Mechanism:
    """A way of selling.

    Attributes:
        kind: Its name, as stored in files.
        sees_revenue: Whether an outcome is what each customer paid, and a model's belief is revenue per customer.
            If not, an outcome is a sale or none, and a belief is the chance of a sale. The sale may have a value.
        outcome: What `Experiment.tell` and `Experiment.history` call an outcome.
        default_model: The name of the model to use when none is chosen.
        price_name: What a price is called. ``customer`` and ``rate_name`` name a customer and the chance of a sale.
        matures: The days until an outcome is final, unless the user says.
        is_auction: Whether the seller is told revenue, and may have another use for an unsold item.
        valued: Whether every sale has a value. The models and policies are then those of posted prices.
    """

    kind: str
    sees_revenue: bool
    outcome: str
    default_model: str
    price_name: str
    customer: str
    rate_name: str
    matures: int
    is_auction: bool = False
    valued: bool = False

    @property
    def learns_as(self) -> "Mechanism":
        """The way of selling whose models and policies it uses. A floor is a price, and the winning bid a value."""
        return POSTED if self.valued else self


POSTED = Mechanism("posted", False, "bought", "logit-gp", "price", "visitor", "demand", 14)
SECOND_PRICE = Mechanism("auction", True, "revenue", "censored-bids", "reserve", "auction", "fill rate", 0, True)
FIRST_PRICE = Mechanism("first-price", False, "revenue", "logit-gp", "floor", "auction", "fill rate", 0, True, True)
#: What a model of a sale's value is for. No market has this kind.
VALUE = Mechanism("value", False, "value", "value-gp", "price", "sale", "value of a sale", POSTED.matures)
_BY_KIND = {each.kind: each for each in (POSTED, SECOND_PRICE, FIRST_PRICE)}
_AUCTIONS = {"secondprice": SECOND_PRICE, "firstprice": FIRST_PRICE}


def auction_of(name: str | None) -> Mechanism:
    """The auction that a user named."""
    found = _AUCTIONS.get("".join(filter(str.isalnum, str(name).lower())))
    if found is None:
        raise InputError(
            f"auction={name!r}: state the auction's type, 'second-price' or 'first-price'. Bidders answer a reserve "
            "differently in each, so a guess could give a confidently wrong one."
        )
    return found


def mechanism_of(kind: str) -> Mechanism:
    if kind not in _BY_KIND:
        raise unknown("kind of market", kind, _BY_KIND)
    return _BY_KIND[kind]

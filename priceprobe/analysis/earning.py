"""From the chance of a sale to profit per customer, given what a sale is worth and any stock."""

from dataclasses import dataclass, replace

import numpy as np

from priceprobe.analysis.stock import sales_per_customer
from priceprobe.core.checks import Array, Mask
from priceprobe.core.stock import Stock


@dataclass(frozen=True)
class Earning:
    """What a customer brings.

    Attributes:
        worth: That of a sale: ``(prices,)`` margins, or ``(draws, ..., prices)`` draws of the mean value.
        unsold: That of no sale.
        stock: If it is limited, profit is that of keeping one price for all the customers to come.
    """

    worth: Array
    unsold: float = 0.0
    stock: Stock | None = None

    def __call__(self, rates: Array) -> Array:
        """Profit per customer, from ``(draws, ..., prices)`` demand."""
        sold = rates if self.stock is None else sales_per_customer(rates, self.stock)
        reused = self.valued and len(rates) != len(self.worth)
        brought = sold * (self.worth[np.arange(len(rates)) % len(self.worth)] if reused else self.worth)
        return brought + (1 - sold) * self.unsold if self.unsold else brought

    @property
    def valued(self) -> bool:
        return self.worth.ndim > 1

    @property
    def mean_worth(self) -> Array:
        return self.worth.mean(0) if self.valued else self.worth

    def of(self, runs: Mask) -> "Earning":
        return Earning(
            self.worth[:, runs] if self.valued else self.worth, self.unsold, self.stock and self.stock.of(runs)
        )

    def at(self, prices: Array, listed: Array) -> "Earning":
        """Interpolated between the ascending ``listed`` prices."""
        place = np.interp(prices, listed, np.arange(len(listed)))
        below, above = np.floor(place).astype(int), np.ceil(place).astype(int)

        def between(values: Array) -> Array:
            return values[..., below] + (place - below) * (values[..., above] - values[..., below])

        stock = self.stock and replace(self.stock, per_sale=between(self.stock.per_sale + np.zeros_like(listed)))
        return Earning(between(self.worth), self.unsold, stock)

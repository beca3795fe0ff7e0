"""Random posted-price markets, so that nothing is tuned to a fixed benchmark. All of it is synthetic."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from priceprobe.core.checks import Array
from priceprobe.envs.posted import PostedPrice

SHAPES = ("logistic", "lognormal", "exponential", "elastic", "stepped", "segmented")


@dataclass(frozen=True)
class Generated:
    """A market, with a study size at which its best price can be learned."""

    market: PostedPrice
    shape: str
    conversion: float
    horizon: int
    batch_size: int


def random_market(seed: int, index: int = 0, conversion: float | None = None) -> Generated:
    """The ``index``-th market of the family ``seed``.

    It has 3 to 100 prices on an even or geometric grid, one of `SHAPES`, and in half the cases a unit cost. Its
    best price may lie inside the grid or at either end. ``conversion`` is the demand at the lowest price; by default
    it is log-uniform from 0.3% to 90%.
    """
    rng = np.random.default_rng([seed, index])
    count = round(np.exp(rng.uniform(np.log(3), np.log(100))))
    lowest = rng.choice([1 / count, rng.uniform(0.1, 0.6)])
    x = np.geomspace(lowest**2, 1, count) if rng.random() < 0.15 else np.linspace(lowest, 1, count)
    shape = str(rng.choice(SHAPES, p=[0.2, 0.15, 0.1, 0.1, 0.2, 0.25]))
    # Where demand gives way: mostly inside the grid, sometimes below or above it.
    middle = np.interp(rng.uniform(-0.15, 1.15), [-0.15, *np.linspace(0, 1, count), 1.15], [0.6 * x[0], *x, 2.0])
    curve = np.maximum(_curve(shape, x / middle, rng), 1e-12)
    drawn = np.exp(rng.uniform(np.log(0.003), np.log(0.9)))
    conversion = float(drawn if conversion is None else conversion)
    demand = conversion * curve / curve[0]
    top = 10 ** rng.uniform(0, 3)
    cost = rng.choice([0, rng.uniform(0.1, 0.9)]) * x[0] * top
    best = ((x * top - cost) * demand).argmax()
    batch = int(np.clip(round(4 / demand[best], -1), 10, 2000))
    return Generated(PostedPrice(x * top, demand=demand, cost=cost), shape, conversion, 250 * batch, batch)


def _curve(shape: str, z: Array, rng: np.random.Generator) -> Array:
    if shape == "logistic":
        return special.expit((1 - z) * rng.uniform(2, 10))
    if shape == "lognormal":
        return special.ndtr(-np.log(z) / rng.uniform(0.2, 1))
    if shape == "exponential":
        return np.exp(-z)
    if shape == "elastic":
        return (1 + z) ** -rng.uniform(1.5, 4)
    groups = rng.integers(2, 5)
    centres, sizes = np.exp(rng.uniform(-1.2, 0.6, (groups, 1))), rng.dirichlet(np.ones(groups))
    if shape == "stepped":
        return sizes @ (z <= centres) + 0.01
    return sizes @ special.ndtr((centres - z) / (centres * rng.uniform(0.04, 0.2, (groups, 1))))

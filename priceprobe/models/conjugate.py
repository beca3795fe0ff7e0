"""Independent conjugate posteriors per price. Each states itself as a Pyro model and solves it in closed form."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from priceprobe.compiled import formula
from priceprobe.core.checks import as_positive
from priceprobe.models.base import PriceModel
from priceprobe.models.inference.noise import beta_draws


class BetaBernoulli(PriceModel):
    """The chance of a sale at each price, with a Beta(``a``, ``b``) prior and nothing shared between prices."""

    def __init__(self, prices: Any, a: float = 1.0, b: float = 1.0) -> None:
        super().__init__(prices)
        self.a, self.b = as_positive(a, "a"), as_positive(b, "b")

    def program(self, prices: Tensor, visitors: Tensor, sales: Tensor) -> Tensor:
        """The generative model of one run, in the form `PyroModel` takes."""
        with pyro.plate("prices", len(prices)):
            demand = pyro.sample("demand", dist.Beta(prices.new_tensor(self.a), prices.new_tensor(self.b)))
            pyro.sample("sales", dist.Binomial(visitors, demand), obs=sales)
        return demand

    def belief(self) -> "_Beta":
        return _Beta(self.sales + self.a, self.visitors + (self.a + self.b))

    def distribution(self) -> dist.Beta:
        """The posterior as a Pyro distribution of shape ``(runs, prices)``."""
        return self.belief().distribution()


class NormalRevenue(PriceModel):
    """Mean revenue given a sale at each reserve, as a fraction of the largest reserve.

    Here ``visitors`` counts the revenues seen and ``sales`` is their sum. A revenue is Normal around the mean
    with sd ``noise_sd``. The prior is Normal around the reserve with sd ``prior_sd``; the default is so vague
    that the mean is the reserve until there is data and the sample mean afterwards, as in BMAB-SPAR.
    """

    def __init__(self, prices: Any, prior_sd: float = 1e3, noise_sd: float = 1.0) -> None:
        super().__init__(prices)
        self.prior_sd, self.noise_sd = as_positive(prior_sd, "prior_sd"), as_positive(noise_sd, "noise_sd")

    def program(self, prices: Tensor, count: Tensor, total: Tensor) -> Tensor:
        """The generative model of one run, in the form `PyroModel` takes."""
        seen = count.clamp(min=1e-12)
        with pyro.plate("prices", len(prices)):
            mean = pyro.sample("revenue", dist.Normal(prices, self.prior_sd))
            pyro.sample("average", dist.Normal(mean, self.noise_sd / seen.sqrt()).mask(count > 0), obs=total / seen)
        return mean

    def belief(self) -> "_Normal":
        mean = shrunk_mean(self.sales, self.visitors, self.x, self.prior_count)
        return _Normal(mean, self.visitors + self.prior_count, self.noise_sd)

    @property
    def prior_count(self) -> float:
        """The revenues that the prior is worth."""
        return (self.noise_sd / self.prior_sd) ** 2

    def distribution(self) -> dist.Normal:
        """The posterior as a Pyro distribution of shape ``(runs, reserves)``."""
        return self.belief().distribution()


@formula
def beta_variance(mean: Any, trials: Any) -> Any:
    return mean * (1 - mean) / (trials + 1)


@formula
def shrunk_mean(total: Any, count: Any, prior_mean: Any, prior_count: float) -> Any:
    return (total + prior_count * prior_mean) / (count + prior_count)


# Building a Pyro distribution takes longer than a whole round of an index rule, so these wait until a draw.
class _Beta:
    def __init__(self, successes: Tensor, trials: Tensor) -> None:
        self.successes, self.trials, self.mean = successes, trials, successes / trials

    @property
    def variance(self) -> Tensor:
        return beta_variance(self.mean, self.trials)

    def distribution(self) -> dist.Beta:
        return dist.Beta(self.successes, self.trials - self.successes, validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = beta_draws(self.successes, self.trials - self.successes, torch.Size(sample_shape).numel())
        return draws.transpose(0, 1).reshape(*sample_shape, *self.trials.shape)


class _Normal:
    def __init__(self, mean: Tensor, count: Tensor, noise_sd: float) -> None:
        self.mean, self.count, self.noise_sd = mean, count, noise_sd

    @property
    def variance(self) -> Tensor:
        return self.noise_sd**2 / self.count

    def distribution(self) -> dist.Normal:
        return dist.Normal(self.mean, self.variance.sqrt(), validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.distribution().sample(sample_shape)

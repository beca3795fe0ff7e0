"""The monotone GP paper's illustrations, and the quantities in its regret bound."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.envs import PostedPrice
from priceprobe.models import DemandGP, MonotoneGP
from priceprobe.models.inference.basis import hats, integrated_hats
from priceprobe.papers.context import Context, Output
from priceprobe.papers.figures import panels
from priceprobe.papers.pricing import BETAS, grid
from priceprobe.policies import Policy, Setting


def draws(context: Context) -> Output:
    """Draws from a GP before and after data (Figure EC.1)."""
    prices, tested, rates = np.arange(101) / 100, [5, 20, 25, 40, 70], [0.9, 0.75, 0.85, 0.6, 0.3]
    # The figure's noise variance is 0.0016, which is 0.25 over this many visitors.
    visitors, sales = np.zeros((2, 101))
    visitors[tested], sales[tested] = 0.25 / 0.0016, np.multiply(rates, 0.25 / 0.0016)
    prior = DemandGP(prices, lengthscale=0.2, signal_sd=0.08**0.5, mean=0.5, anchor=0)
    figure, axes = panels(["Prior", "Posterior"], 2, "Draws from a Gaussian process, with 95% bands")
    table = {"price": prices}
    for ax, name, model in zip(
        axes, ("prior", "posterior"), (prior, prior.like().update(visitors, sales)), strict=True
    ):
        mean, sd = model.belief().mean[0].numpy(), model.belief().variance[0].sqrt().numpy()
        table |= {f"{name}_mean": mean, f"{name}_sd": sd}
        ax.fill_between(prices, mean - 1.96 * sd, mean + 1.96 * sd, color="0.85")
        ax.plot(prices, model.sample(5, seed=0).T, lw=1)
        ax.set(xlabel="Price", ylabel="Demand", ylim=(-0.3, 1.3))
    axes[1].scatter(prices[tested], rates, color="black", zorder=3)
    return pd.DataFrame(table), figure


def basis(context: Context) -> Output:
    """The hat functions on five knots, and their integrals (Figure EC.2)."""
    x, knots = torch.linspace(0, 1, 101, dtype=torch.float64), torch.linspace(0, 1, 5, dtype=torch.float64)
    figure, axes = panels(["Basis functions", "Their integrals"], 2, "The basis of the monotone GP")
    table = {"price": x.numpy()}
    for ax, name, values in zip(axes, ("hat", "integral"), (hats(x, knots), integrated_hats(x, knots)), strict=True):
        table |= {f"{name}_{index}": column.numpy() for index, column in enumerate(values.T)}
        ax.plot(x, values)
        ax.set(xlabel="Price")
    return pd.DataFrame(table), figure


class _Watched(Policy):
    """GP-TS-M that notes, at the given numbers of customers, the terms of Theorem EC.1."""

    def __init__(self, best: int, times: list[int], draws: int) -> None:
        super().__init__(MonotoneGP, random_start=True)
        self.best, self.times, self.draws = best, times, draws

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.notes: list[Tensor] = []

    def shares(self, seen: int, batch: int) -> Tensor:
        model = self.model
        if seen in self.times and isinstance(model, MonotoneGP):
            joint, price = model.joint(), model.prices[self.best, None]
            # Both means go through the basis, so that their gap is due to the constraint alone.
            free = joint.mean @ model.basis[:, self.best]
            gap = free - model.curves(self.draws, price).mean(0)[:, 0]
            monotone = (joint.sample((self.draws,))[..., 1:] <= 0).all(-1).double().mean(0)
            exact = [model.exact_gp(run) for run in range(min(model.runs, 20))]
            ratios = [gp.covar_module(*gp.train_inputs).to_dense() / gp.likelihood.noise for gp in exact]
            information = torch.stack([(each + torch.eye(len(each))).logdet() / 2 for each in ratios]).mean()
            self.notes.append(torch.stack([gap, monotone, information.expand_as(gap)]))
        return super().shares(seen, batch)

    def extras(self) -> dict[str, Array]:
        return dict(zip(("gap", "monotone", "information"), torch.stack(self.notes, -1).numpy(), strict=True))


def regret_bound(times: Array, information: Array, gap: Array, prices: int) -> Array:
    """The second line of Theorem EC.1, with the information gained so far for γ and 0.25 for σ₀²."""
    width = times * information * math.log(5) * np.log(times**2 * prices / math.sqrt(2 * math.pi))
    return np.sqrt(width) + (gap * np.diff(times, prepend=0)).cumsum() + 1


def decay(context: Context) -> Output:
    """The decay of E_t, Assumption 1 and the regret bound (Figure EC.3, Theorem EC.1). The markets are ours."""
    last = context.size(2500, 150)
    times = np.unique(np.geomspace(1, last / 10, 16).round().astype(int) * 10)
    titles = [f"{name}: {what}" for what in ("|E_t|", "P(monotone)", "regret") for name in BETAS]
    figure, axes = panels(titles, 3, "Terms of the regret bound for GP-TS-M on 10 prices (synthetic)")
    frames = []
    for column, (name, wtp) in enumerate(BETAS.items()):
        market = PostedPrice(grid(10), wtp)
        policy = _Watched(int((market.demand * market.margin).argmax()), times.tolist(), context.size(200, 50))
        study = context.simulate(market, {"gp-ts-m": policy}, last + 10, 10, 1000, horizons=times)
        raw = {key: values.mean(0) for key, values in study.raw("gp-ts-m").items()}
        # The paper fits a line through every update, so each time counts for the updates nearest to it.
        slope, level = np.polyfit(np.log(times), np.log(np.abs(raw["gap"])), 1, w=np.gradient(times) ** 0.5)
        regret = (raw["best"] - raw["expected"])[study.checkpoints.searchsorted(times)]
        bound = regret_bound(times, raw["information"], raw["gap"], len(market.prices))
        columns = {
            "E_t": raw["gap"],
            "E_t_se": pd.DataFrame(study.raw("gp-ts-m")["gap"]).sem(),
            "exponent": -slope,
            "p_monotone": raw["monotone"],
            "regret": regret,
            "bound": bound,
        }
        frames.append(pd.DataFrame({"market": name, "customers": times, **columns}))
        top, middle, bottom = axes[column::3]
        top.loglog(times, np.abs(raw["gap"]), "k.-")
        top.loglog(times, np.exp(level) * times**slope, ":", label=f"exponent {-slope:.2f}")
        middle.semilogx(times, raw["monotone"], "k.-")
        bottom.loglog(times, bound, label="bound")
        bottom.loglog(times, regret, "k.-", label="regret")
        top.legend(), bottom.legend(), bottom.set(xlabel="Customers")
    return pd.concat(frames).assign(runs=context.runs(1000), data="synthetic"), figure

"""A live test over time."""

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates, ticker
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from priceprobe.analysis.text import amount
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import Mechanism
from priceprobe.plotting import new_axes

#: More prices than this get a colour bar in place of a legend.
_LISTED = 10
_HALF_DAY = pd.Timedelta(hours=12)


def panels(daily: pd.DataFrame) -> int:
    return 2 + ("earned" in daily)


def plot_days(
    daily: pd.DataFrame, shares: pd.DataFrame, mechanism: Mechanism, earnings: str, axes: list[Axes] | None = None
) -> list[Axes]:
    """From a `Report`'s tables of those names."""
    if daily.empty:
        raise InputError("This test has no visitors yet, so there are no days to plot.")
    if axes is None:
        axes = list(plt.subplots(1, panels(daily), figsize=(4.6 * panels(daily), 3.5), layout="constrained")[1])
    day, aside = pd.DatetimeIndex(daily["day"]), ~daily["state"].isin(["matured", "young"]).to_numpy()
    _plot_shares(axes[0], day, shares, mechanism)
    for state, colour in (("matured", "C0"), ("young", "#9ecae1")):
        if (rows := (daily["state"] == state).to_numpy()).any():
            axes[1].bar(day[rows], daily["profit"][rows], color=colour, label=state)
    if aside.any():
        axes[1].bar(day[aside], daily["profit"][aside], color="0.4")
    axes[1].set(ylabel=f"{earnings.capitalize()} per {mechanism.customer}")
    if "earned" in daily:
        known = daily[~aside].set_index("day")
        axes[2].fill_between(
            known.index, known["low"], known["high"], alpha=0.25, lw=3 * (len(known) == 1), label="90% interval"
        )
        axes[2].plot(known["earned"], marker="." if len(known) < _LISTED else "", label="estimate")
        axes[2].axhline(0, color="0.3", lw=0.8)
        axes[2].set(ylabel="Earned over the control, in all")
        axes[2].yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: amount(round(value, 6))))
    for ax in axes[1:]:
        ax.margins(y=0.25)
        for index, each in enumerate(day[aside]):
            label = "set aside" if not index else None
            ax.axvspan(each - _HALF_DAY, each + _HALF_DAY, color="C3", alpha=0.15, lw=0, label=label)
        ax.legend(fontsize="small", loc="upper left", ncols=3, framealpha=1, columnspacing=1)
    for ax in axes:
        new_axes(ax).set_axisbelow(True)
        ax.set_xlim(day[0] - 2 * _HALF_DAY, day[-1] + 2 * _HALF_DAY)
        ax.xaxis.set_major_locator(dates.DayLocator(interval=(day[-1] - day[0]).days // 4 + 1))
        ax.xaxis.set_major_formatter(dates.DateFormatter("%d %b"))
    return axes


def _plot_shares(ax: Axes, day: pd.DatetimeIndex, shares: pd.DataFrame, mechanism: Mechanism) -> None:
    prices, name = shares.columns.to_numpy(float), mechanism.price_name.capitalize()
    name = name if shares.columns.name == "price" else str(shares.columns.name)
    few = len(prices) <= _LISTED
    scale = ScalarMappable(Normalize(prices[0], prices[-1]), "viridis")
    colours = colormaps["viridis"](np.linspace(0, 1, len(prices))) if few else scale.to_rgba(prices)
    every = shares.set_axis(day).asfreq("D", fill_value=0)
    edges = (every.index - _HALF_DAY).append(every.index[-1:] + _HALF_DAY)
    steps = np.vstack([every, every.iloc[-1:]]).T
    ax.stackplot(edges, steps, step="post", colors=colours, labels=list(map(amount, prices)), lw=0)
    ax.set(ylabel=f"Share of {mechanism.customer}s", ylim=(0, 1))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    if few:
        ax.legend(title=name, fontsize="small", reverse=True, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    else:
        ax.figure.colorbar(scale, ax=ax, label=name)

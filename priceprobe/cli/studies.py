"""``priceprobe demo`` and ``simulate``"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.output import FOLDER, Cost, Decimal, Folder, Json, Seed, numbers, save_figure, show
from priceprobe.core.errors import InputError

_POSTED, _AUCTION = ["ts", "gp-ts", "gp-ts-m", "auto"], ["rpzb", "mossa", "bmab-spar", "auto"]
#: The default grid runs evenly up to this percentile of the valuations or top bids, with this many prices or reserves.
_PERCENTILE, _PRICES, _RESERVES = 95, 20, 30
#: The sets of column options that each describe a table.
_LAYOUTS = {"wtp"}, {"top", "second"}, {"bid", "auction_id"}, {"bid", "auction_id", "bidder"}


def _present(study: Any, name: str, out: Path, as_json: bool = False) -> None:
    summary = study.summary()
    plain = summary.astype(object).where(summary.notna(), None).to_dict("index")
    table = summary[["pct_optimal", "pct_best_arm", "pct_best_arm_se", "mean_revenue"]]
    show(table.round({"mean_revenue": 4} | dict.fromkeys(table.columns[:3], 1)).to_string(), plain, as_json)
    save_figure(study.plot(), out / f"{name}-profit.png", as_json)
    save_figure(study.plot_plays(), out / f"{name}-plays.png", as_json)


def demo(out: Folder = FOLDER) -> None:
    """Compare policies in both markets, on synthetic customers."""
    import numpy as np
    from scipy import stats

    print("Posted prices: 10 prices, Beta(2, 9) valuations, 2,500 customers in batches of 10, 50 runs", flush=True)
    shop = pp.envs.PostedPrice(np.arange(1, 11) / 10, wtp=stats.beta(2, 9))
    _present(pp.simulate(shop, _POSTED, 2500, 10, runs=50), "posted", out)
    print("\nReserve prices: 30 reserves, two uniform bidders, 1,000 auctions, 30 runs", flush=True)
    slot = pp.envs.SecondPriceAuction(np.linspace(0, 1, 30), pp.envs.Bidders(stats.uniform(), 2))
    _present(pp.simulate(slot, _AUCTION, 1000, runs=30), "auction", out)
    print("\npct_best_arm is profit as % of the best listed price's; pct_optimal, of the best of all prices.")


def simulate(
    file: Annotated[Path, Argument(help="A table of valuations, of top and second bids, or of single bids.")],
    wtp: Annotated[str | None, Option(help="The column of valuations, for a posted price.")] = None,
    top: Annotated[str | None, Option(help="The column of top bids, with --second.")] = None,
    second: Annotated[str | None, Option(help="The column of second bids.")] = None,
    bid: Annotated[str | None, Option(help="The column of single bids, with --auction-id.")] = None,
    auction_id: Annotated[str | None, Option(help="The column that says which auction a bid was in.")] = None,
    bidder: Annotated[str | None, Option(help="The column that says who bid, if anyone bid twice.")] = None,
    prices: Annotated[str | None, Option(help="Prices or reserves: 19,29,39.  [default: an even grid]")] = None,
    policies: Annotated[str | None, Option(help="Names with commas between.  [default: auto and three more]")] = None,
    cost: Cost = 0.0,
    horizon: Annotated[int, Option(help="Customers or auctions per run.")] = 2500,
    batch_size: Annotated[int, Option(help="Customers between updates.")] = 10,
    runs: Annotated[int, Option(help="Independent repeats.")] = 100,
    replay: Annotated[bool, Option("--replay", help="Take the auctions in order, not at random.")] = False,
    decimal: Decimal = None,
    seed: Seed = 0,
    as_json: Json = False,
    out: Folder = FOLDER,
) -> None:
    """Compare policies on your own valuations or bids."""
    import numpy as np

    from priceprobe.data import samples

    columns = {"wtp": wtp, "top": top, "second": second, "bid": bid, "auction_id": auction_id, "bidder": bidder}
    if {option for option, name in columns.items() if name} not in _LAYOUTS:
        raise InputError("Name the columns: --wtp; or --top and --second; or --bid and --auction-id (and --bidder).")
    if (wtp and replay) or (not wtp and cost):
        raise InputError("--cost is for valuations and --replay is for bids; drop the one that does not apply.")
    if wtp:
        values = samples.read_valuations(file, wtp, decimal)
    elif top and second:
        values = samples.read_pairs(file, top, second, decimal)
    else:
        values = pp.envs.top_two(samples.read_bids(file, auction_id, bidder, bid, decimal))
    highest = np.percentile(values if wtp else values[:, 0], _PERCENTILE) or 1.0
    even = np.linspace(0, highest, _PRICES + 1)[1:] if wtp else np.linspace(0, highest, _RESERVES)
    grid = numbers(prices, "--prices") if prices else even
    market = (
        pp.envs.PostedPrice(grid, values, cost=cost)
        if wtp
        else pp.envs.SecondPriceAuction(grid, values, "replay" if replay else "resample")
    )
    names = [each.strip() for each in policies.split(",")] if policies else _POSTED if wtp else _AUCTION
    _present(pp.simulate(market, names, horizon, batch_size, runs, seed), file.stem, out, as_json)

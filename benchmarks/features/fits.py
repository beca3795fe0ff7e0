"""Fitting, comparing, training, saving and reporting."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyro
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from matplotlib.figure import Figure
from own_models import Plain, logistic

import priceprobe as pp
from features.inputs import (
    SEED,
    Table,
    auctions,
    baskets,
    catalog_counts,
    counts,
    described,
    file,
    read,
    survey,
    visitors,
)
from features.rows import Row, Work, Yardstick
from priceprobe import models

#: Posterior draws at each price of one product, and of each group in a catalog.
DRAWS, GROUP_DRAWS = 4000, 400
#: The length of a short chain, and of its warm-up.
STEPS = 20
ROWS_OF, PRICES_OF, GROUPS_OF = (700, 50_000, "rows"), (6, 100, "prices"), (5, 100, "groups")
SECOND_PRICE = {"reserve": "floor", "revenue": "paid", "auction": "second-price"}
CATALOG = {"visitors": "n", "by": "sku", "features": "aisle"}


@cache
def plain(table: Table, ending: str = "csv") -> Yardstick:
    """The least that a Bayesian analysis of the file takes."""

    def prepare(size: int) -> Work:
        path, rng = file(table, size, ending), np.random.default_rng(SEED)

        def work() -> None:
            rows = read(path)
            keys = [name for name in ("sku", "price", "floor") if name in rows]
            total = rows.groupby(keys)["bought" if "bought" in rows else "paid"].sum().to_numpy()
            rng.beta(1 + total, size, (GROUP_DRAWS if "sku" in rows else DRAWS, len(total)))

        return work

    return Yardstick("pandas reads and sums, NumPy draws Betas", prepare)


def fitted(name: str, table: Table, sizes: tuple = ROWS_OF, ending="csv", yardstick=None, **options) -> Row:
    def prepare(size: int) -> Work:
        path = file(table, size, ending)
        return lambda: repr(pp.fit(path, **options))

    return Row(f"fit: {name}", prepare, yardstick or plain(table, ending), *sizes)


def botorch_fit(prices: int) -> Work:
    price, shown, sold = torch.tensor(counts(prices).to_numpy()).T[..., None]

    def work() -> None:
        model = SingleTaskGP(price / price.max(), sold / shown, 0.25 / shown)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        model.posterior(price / price.max()).sample(torch.Size([DRAWS]))

    return work


def pyro_chain(prices: int) -> Work:
    price, shown, sold = torch.tensor(counts(prices).to_numpy()).T

    def work() -> None:
        pyro.set_rng_seed(SEED)
        chain = pyro.infer.MCMC(pyro.infer.NUTS(logistic), STEPS, STEPS, disable_progbar=True)
        chain.run(price / price.max(), shown, sold)

    return work


def on_file(call: Callable, table: Table, **options) -> Callable[[int], Work]:
    return lambda size: partial(call, file(table, size), **options)


def after_fit(use: Callable, table: Table, **options) -> Callable[[int], Work]:
    return lambda size: partial(use, pp.fit(file(table, size), **options))


def on_table(name: str, use: Callable, table: Table) -> Yardstick:
    return Yardstick(name, lambda size: partial(use, table(size)))


def save_and_load(fit: pp.Fit) -> None:
    fit.save("model.json")
    models.load("model.json")


def as_json(table) -> None:
    Path("table.json").write_text(json.dumps(table.to_dict("list")))
    json.loads(Path("table.json").read_text())


def plot(table) -> None:
    figure = Figure()
    for axes in figure.subplots(1, 2):
        axes.plot(table["price"], table["bought"])
    figure.savefig("plot.png")


BOTORCH, PYRO = Yardstick("BoTorch fits a GP", botorch_fit), Yardstick("Pyro's NUTS on a logistic curve", pyro_chain)
BY_FIT = Yardstick("`fit`", fitted("", counts, visitors="n").prepare)
PLOT, HTML = on_table("Matplotlib saves two panels", plot, counts), "pandas writes the rows as HTML"
CHECKED = fitted("5 left-out columns", described)
LOG = fitted("second-price log", auctions, **SECOND_PRICE)
POOLED = fitted("catalog", catalog_counts, GROUPS_OF, **CATALOG)
FEW_PRICES = (6, 20, "prices")
ROWS = [
    *(fitted(ending, visitors, ending=ending) for ending in ("csv", "csv.gz", "parquet")),
    fitted("xlsx", visitors, (700, 3000, "rows"), "xlsx"),
    CHECKED,
    CHECKED.as_command(lambda rows: f"fit {file(described, rows)}"),
    fitted("block", described, block="store", ignore=["visit_id", "time", "device", "age"]),
    fitted("person", survey, person="respondent"),
    fitted("value", baskets, value="net", ignore=["units", "unit_cost"]),
    fitted("units, cost, stock", baskets, units="units", cost="unit_cost", stock=900, horizon=9000, ignore="net"),
    *(fitted(name, counts, PRICES_OF, visitors="n", model=name) for name in ("logit-gp", "monotone-gp", "gp", "beta")),
    fitted("train=marginal", counts, FEW_PRICES, yardstick=BOTORCH, visitors="n", train="marginal"),
    fitted("train=nuts", counts, (3, 4, "prices"), yardstick=PYRO, visitors="n", train=pp.NUTS(1, STEPS, STEPS)),
    fitted("own ExactGP", counts, FEW_PRICES, yardstick=BOTORCH, visitors="n", model=Plain),
    fitted(
        "own Pyro model",
        counts,
        FEW_PRICES,
        yardstick=PYRO,
        visitors="n",
        model=partial(models.PyroModel, program=logistic),
    ),
    LOG,
    LOG.as_command(lambda rows: f"fit {file(auctions, rows)} --reserve floor --revenue paid --auction second-price"),
    fitted("second-price log, block", auctions, block="slot", **SECOND_PRICE),
    fitted("second-price log, by", auctions, by="slot", **SECOND_PRICE),
    fitted("first-price log", auctions, **SECOND_PRICE | {"auction": "first-price"}),
    POOLED,
    POOLED.as_command(lambda groups: f"fit {file(catalog_counts, groups)} --visitors n --by sku --features aisle"),
    fitted("catalog, pool=False", catalog_counts, GROUPS_OF, pool=False, **CATALOG),
    Row("compare", on_file(pp.compare, counts, visitors="n"), BY_FIT, *PRICES_OF),
    Row(
        "save and load a model",
        after_fit(save_and_load, counts, visitors="n"),
        on_table("the counts as JSON", as_json, counts),
        *PRICES_OF,
    ),
    Row("a fit's page", after_fit(lambda fit: fit.report("fit.html"), counts, visitors="n"), PLOT, *PRICES_OF),
    Row(
        "a catalog fit's page",
        after_fit(lambda fits: fits.report("fits.html"), catalog_counts, **CATALOG),
        on_table(HTML, lambda table: table.to_html("table.html"), catalog_counts),
        *GROUPS_OF,
    ),
]

"""A catalog's findings as text, in a notebook, and as HTML."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from priceprobe.analysis.price_list import PriceList
from priceprobe.analysis.text import amount, figure, in_notebook
from priceprobe.core.checks import Array, Mask
from priceprobe.core.mechanisms import Mechanism

#: Text shows this many groups, those with most to gain, and this many warnings.
_ROWS, _WARNINGS = 30, 20
#: Significant digits of the curves on the page.
_DIGITS = 4


@dataclass(frozen=True)
class Findings:
    """What a fit and a live report both show. Counts and ``offered`` are ``(groups, prices)``."""

    prices: PriceList
    visitors: Array
    sales: Array
    offered: Mask
    words: list[str]
    warnings: list[str]
    explained: pd.DataFrame
    earnings: str
    mechanism: Mechanism

    def table(self) -> pd.DataFrame:
        return self.prices.table(self.visitors.sum(1), self.sales.sum(1))

    def to_dict(self) -> dict[str, Any]:
        tables = {"price_list": self.table(), "explained": self.explained}
        plain = {name: _records(each) for name, each in tables.items()}
        return {"recommendation": "\n".join(self.words)} | self.prices.to_dict() | plain

    def _for_people(self) -> pd.DataFrame:
        table = self.table().drop(columns="p_gain")
        table = table if len(table) <= _ROWS else table.sort_values("total_gain", ascending=False).head(_ROWS)
        formats = {"list_price": amount, "best_price": amount, "p_best": "{:.0%}".format}
        formats |= dict.fromkeys(["visitors", "sales"], "{:,}".format)
        text = table.apply(lambda column: column.map(formats.get(column.name, figure), na_action="ignore"))
        return text.fillna("").reset_index(allow_duplicates=True)

    def _lines(self) -> list[str]:
        hidden = int(self.prices.shown.sum()) - _ROWS
        more = [f"The table leaves out the {hidden:,} groups with least to gain; price_list has them all."]
        return [*self.words, *self._about_features(), *more * (hidden > 0)]

    def _about_features(self) -> list[str]:
        return [
            f"{name} accounts for {row.level_share:.0%} of the differences in level between groups, and "
            f"{row.slope_share:.0%} of those in how they answer to price."
            for name, row in self.explained.iloc[:-1].iterrows()
            if self.sales.any()
        ]

    def _warnings(self, more: Sequence[str]) -> list[str]:
        found = [*self.warnings, *more]
        return found[:_WARNINGS] + [f"There are {len(found) - _WARNINGS:,} more."] * (len(found) > _WARNINGS)

    def as_text(self, more: Sequence[str] = ()) -> str:
        parts = [self._for_people().to_string(index=False), "\n".join(self._lines())]
        return "\n\n".join(parts + [f"Warning: {each}" for each in self._warnings(more)])

    def in_notebook(self, more: Sequence[str] = ()) -> str:
        return in_notebook("\n".join(self._lines()), self._warnings(more), self._for_people())

    def as_html(self, notes: list[list[str]] | None = None, history: Any = None) -> Markup:
        """``notes`` are each group's own warnings."""
        from priceprobe.analysis.page import render

        groups, shown, table = self.prices.groups, self.prices.shown, self.table()
        labels = groups.labels.to_frame(index=False)
        labels = labels.assign(**{str(name): each for name, each in groups.features.items() if name not in labels})
        said = {text: index for index, text in enumerate(dict.fromkeys(text for own in notes or [] for text in own))}
        curves = [groups.prices, self.visitors, self.sales, self.offered]
        curves += [_rounded(self.prices.columns[name]) for name in ("profit", "low", "high", "p_best")]
        data = {
            "names": list(map(str, labels.columns)),
            "by": groups.labels.nlevels,
            "labels": labels[shown].astype(str).to_numpy().tolist(),
            "figures": json.loads(table.to_json(orient="values", double_precision=12)),
            "curves": [
                [row[:size] for row in own]
                for own, size in zip(np.stack(curves, 1)[shown].tolist(), groups.sizes[shown], strict=True)
            ],
            "texts": list(said),
            "notes": [[said[text] for text in own] for own in notes or []],
            "words": {
                "earnings": f"{self.earnings} per {self.mechanism.customer}",
                "priceName": self.mechanism.price_name,
                "customers": f"{self.mechanism.customer}s",
            },
        }
        return render(
            "catalog.html", history, findings=self, features=self._about_features(), top=self._for_people(), data=data
        )


def _rounded(values: Array) -> Array:
    scale = 10.0 ** (_DIGITS - 1 - np.floor(np.log10(np.abs(values).max(1, keepdims=True).clip(min=1e-12))))
    return (values * scale).round() / scale


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """As JSON holds them, with the labels under ``group``."""
    rows = json.loads(table.to_json(orient="split", date_format="iso", double_precision=15))
    name = "feature" if table.index.names == ["feature"] else "group"
    return [
        {name: label} | dict(zip(rows["columns"], row, strict=True))
        for label, row in zip(rows["index"], rows["data"], strict=True)
    ]

"""Numbers and tables as people read them."""

import html
import math

import pandas as pd

_MOST_DECIMALS, _NOTEBOOK_ROWS = 6, 60


def amount(value: float) -> str:
    """A price as people write it."""
    return f"{value:,.10g}"


def figure(value: float) -> str:
    """An estimate to three digits, or to the unit, with no exponent."""
    digits = min(max(2 - math.floor(math.log10(abs(value))), 0), _MOST_DECIMALS) if value else 0
    return f"{value:z,.{digits}f}"


def percent(share: float) -> str:
    """A setting, with all its digits."""
    return f"{100 * share:g}%"


def confidence_percent(confidence: float) -> str:
    """An estimate from draws is never quite sure, and must not be rounded up to the bar."""
    return f"{min(math.floor(100 * confidence), 99)}%"


def as_text(curve: pd.DataFrame) -> pd.DataFrame:
    """A table of results as people read it. The first column holds the prices."""
    formats = {curve.columns[0]: amount, "p_best": "{:.0%}".format}
    formats |= dict.fromkeys(["visitors", "auctions", "sales"], "{:,.0f}".format)
    return curve.apply(lambda column: column.map(formats.get(column.name, figure)))


def in_notebook(words: str, warnings: list[str], table: pd.DataFrame) -> str:
    answer, *details = map(html.escape, words.splitlines())
    notes = "".join(f"<p>{each}</p>" for each in [*details, *(f"Warning: {html.escape(each)}" for each in warnings)])
    return f"<p><b>{answer}</b></p>{notes}{table.to_html(index=False, max_rows=_NOTEBOOK_ROWS)}"

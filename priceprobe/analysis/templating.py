"""The templates that the report's page and the dashboard share. They escape whatever they are given."""

import functools

import jinja2

from priceprobe.analysis.text import amount


@functools.cache
def environment(*packages: str) -> jinja2.Environment:
    """With the templates of any further ``packages``."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (*packages, "priceprobe.analysis")])
    pages = jinja2.Environment(loader=loader, autoescape=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.filters["amount"] = amount
    return pages

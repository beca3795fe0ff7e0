"""Pages that show their output must print exactly that.

After a change that shifts seeded results, ``python tests/test_tutorial.py`` rewrites the output, and with Chromium the
picture of the report. Then check that the words around them still hold.
"""

import ast
import contextlib
import io
import re
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = [DOCS / "first-test.md", DOCS / "reading-a-report.md"]
EXAMPLE = re.compile(r"(?P<block>```python\n(?P<code>.*?)```\n)(?:\n```text\n.*?```\n)?", re.S)


def with_fresh_output(page, folder):
    """The page's text, with each example followed by what it prints when they are run in order in the folder."""
    names = {"__name__": "example"}

    def run(example):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example["code"], page.name, "exec"), names)
        output = re.sub(r" +\n", "\n", printed.getvalue())
        return example["block"] + (f"\n```text\n{output}```\n" if output else "")

    with contextlib.chdir(folder):
        return EXAMPLE.sub(run, page.read_text(encoding="utf-8"))


def portable(text):
    """Without a plan's figures. Over thousands of refits, another processor's rounding leads to other random draws."""
    return EXAMPLE.sub(lambda each: re.sub(r"-?\d[\d,.]*", "…", each[0]) if "pp.plan(" in each[0] else each[0], text)


def is_pinned(package):
    return f"{package}=={version(package).partition('+')[0]}" in (ROOT / "constraints.txt").read_text().split()


@pytest.mark.skipif(not all(map(is_pinned, ["torch", "numpy"])), reason="other versions draw other random numbers")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_prints_the_output_that_it_shows(page, tmp_path):
    shown = page.read_text(encoding="utf-8")
    assert EXAMPLE.search(shown)
    fresh = with_fresh_output(page, tmp_path)
    assert portable(fresh) == portable(shown), "to rewrite the page, run python tests/test_tutorial.py"


def texts_in(node):
    """The strings of a piece of code, with … for each value that is put into one. Docstrings are left out."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def test_the_words_that_the_manual_quotes_from_reports_are_in_the_source():
    files = (ROOT / "priceprobe").rglob("*.py")
    source = "\n".join(text for file in files for text in texts_in(ast.parse(file.read_bytes())))
    quotes = re.findall("“(.*?)”", (DOCS / "reading-a-report.md").read_text(encoding="utf-8"))
    patterns = {quote: ".*".join(re.escape(part.strip()) for part in quote.strip("… ").split("…")) for quote in quotes}
    assert quotes and [quote for quote, pattern in patterns.items() if not re.search(pattern, source)] == []


def photograph(html, picture):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1000, "height": 800})
        tab.goto(html.as_uri())
        tab.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for each in PAGES:
            each.write_text(with_fresh_output(each, scratch), encoding="utf-8")
        photograph(Path(scratch, "first.html"), DOCS / "first-report.png")

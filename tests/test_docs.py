"""The manual's examples run, its links hold, and its two references cover the product."""

import inspect
import re
from pathlib import Path

import pytest
import typer.main
from matplotlib import pyplot as plt

import priceprobe as pp
from priceprobe import testing
from priceprobe.cli import app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]
#: test_tutorial.py runs these, and checks their output too.
TUTORIALS = "first-test.md", "reading-a-report.md"


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"```python\n(.*?)```", read(page), flags=re.S)


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.S)


def anchors(page):
    """Those that a code host gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(command, name):
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {word}")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page.name not in TUTORIALS], ids=lambda page: page.name
)
def test_examples_run_and_their_own_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "example"})
    plt.close("all")


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_the_api_reference_lists_every_public_name():
    packages = [getattr(pp, name) for name in pp.__all__ if inspect.ismodule(getattr(pp, name))]
    public = {f"priceprobe.{name}" for name in pp.__all__} - {package.__name__ for package in packages}
    # A name that the top level exports too is listed there alone.
    public |= {f"{each.__name__}.{name}" for each in packages for name in each.__all__ if name not in pp.__all__}
    public |= {f"priceprobe.testing.{name}" for name in vars(testing) if name.startswith("check_")}
    assert sorted(re.findall(r"^::: (\S+)", read(DOCS / "api.md"), flags=re.M)) == sorted(public)


def test_the_command_reference_is_current():
    """If this fails, `make docs` writes the page again."""
    parts = re.split(r"^#+ `(.*)`\n", read(DOCS / "cli.md"), flags=re.M)
    sections = dict(zip(["priceprobe", *parts[1::2]], parts[::2], strict=True))
    found = dict(commands(typer.main.get_command(app), "priceprobe"))
    assert sections.keys() == found.keys()
    for name, command in found.items():
        listed = " ".join(re.findall(r"^\* `(.*?)`", sections[name], flags=re.M))
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"}
        assert set(re.findall(r"--[\w-]+", listed)) == flags | {"--help"}, name
        for each in (command, *command.params):
            assert " ".join((each.help or "").split()) in " ".join(sections[name].split()), (name, each.name)

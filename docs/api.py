"""Write api.md from the docstrings."""

import inspect
import re
from pathlib import Path

import priceprobe as pp
from priceprobe import testing
from priceprobe.models.protocol import BoTorchProtocol

RESULTS = (pp.Study, pp.Run, pp.Fit, pp.Fits, pp.Experiment, pp.Report, pp.CatalogReport, pp.Forecast)
WITH_METHODS = (*RESULTS, pp.models.PriceModel, pp.models.AuctionModel, pp.models.ValueModel, pp.policies.BasePolicy)
WITH_METHODS += (pp.models.CatalogModel, pp.models.Groups)


def call(name: str, thing: object) -> str:
    try:
        parameters = [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]
    except (TypeError, ValueError):
        return name
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return name + re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", re.sub(r"prior=\(Component.*\)\), ", "prior=…, ", text))


def words(thing: object) -> str:
    text = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
    text = re.sub(r"^(Args|Attributes|Returns):$", r"*\1*\n", text, flags=re.M)
    text = re.sub(r"\n {8}", " ", re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.M))
    return re.sub(r"^ +", "", text, flags=re.M)


def entry(name: str, thing: object) -> str:
    source = thing.__init__ if inspect.isclass(thing) else thing
    plain = thing in RESULTS or getattr(thing, "_is_protocol", False)
    lines = [f"### {name}", *[f"`{call(name, source)}`"] * (not plain and inspect.isfunction(source)), words(thing)]
    members = {each: getattr(thing, each) for each in vars(thing) if each[0] != "_"} if thing in WITH_METHODS else {}
    if thing is pp.models.PriceModel:
        members |= {each: getattr(thing, each) for each in vars(BoTorchProtocol) if each[0] != "_"}
    described = {each: member for each, member in members.items() if callable(member) or hasattr(member, "__get__")}
    lines.append(
        "\n".join(f"- `{call(each, member)}` {summary(member)}".rstrip() for each, member in described.items())
    )
    return "\n\n".join(filter(None, lines))


def summary(member: object) -> str:
    return " ".join(words(member).split("\n\n*Returns")[0].split()).replace(" *Args* ", "").replace("- `", "\n  - `")


def reference() -> str:
    first = "simulate", "sweep", "Study", "Run", "fit", "Fit", "Fits", "compare", "NUTS", "register"
    first += "Experiment", "Offer", "Report", "CatalogReport", "Limits", "Stopping", "plan", "Forecast"
    sections = {"priceprobe": {name: getattr(pp, name) for name in (*first, *pp.__all__) if name not in pp._PACKAGES}}
    for module in (pp.envs, pp.models, pp.policies):
        sections[module.__name__] = {name: getattr(module, name) for name in module.__all__}
    sections["priceprobe.testing"] = {"check_model": testing.check_model, "check_policy": testing.check_policy}
    parts = ["# API reference", "`python docs/api.py` writes this page from the docstrings."]
    for title, names in sections.items():
        parts += [f"## {title}", *(entry(name, thing) for name, thing in names.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")

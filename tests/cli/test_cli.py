import inspect
import io
import json
import subprocess
import sys

import goods
import pandas as pd
import pytest
import typer

import priceprobe as pp
from priceprobe.cli import app, main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, visitors):
    monkeypatch.chdir(tmp_path)
    visitors.to_csv("test.csv", index=False)

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["priceprobe", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == status
        return capsys.readouterr()

    return command


def test_fit_prints_a_table_and_saves_a_figure(run, tmp_path):
    printed = run("fit test.csv --price price --sales bought --cost 20").out
    assert "Best price: 40." in printed
    assert (tmp_path / printed.split("Saved ")[1].strip()).stat().st_size > 10_000


def test_fit_loads_only_what_it_needs(run):
    command = [sys.executable, "-X", "importtime", "-m", "priceprobe", "fit", "test.csv", "--json"]
    times = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in times.splitlines()}
    assert "torch" in loaded
    assert not loaded & {"matplotlib", "jinja2", "scipy.stats._stats_py", "openpyxl", "sqlalchemy", "priceprobe.papers"}


def test_blocks_people_and_ignored_columns(run, visitors):
    visitors.assign(user=visitors.index // 4, shop=visitors.index % 3, web=visitors.index % 2).to_csv("wide.csv")
    assert "person='user'" in run("fit wide.csv --json", status=1).err
    assert "'shops'" in run("fit wide.csv --json --ignore shops --ignore user", status=1).err
    assert "'webs'" in run("fit wide.csv --json --block webs --block shop", status=1).err
    assert json.loads(run("fit wide.csv --json --person user --block shop --block web").out)["best_price"] == 30


def test_json_is_all_that_is_on_standard_output(run, tmp_path):
    found = json.loads(run("fit test.csv --json --report page.html").out)
    assert list(found) == ["best_price", "visitors", "sales", "curve", "warnings"]
    assert (found["best_price"], found["visitors"], len(found["curve"])) == (30, 4000, 5)
    assert (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv", "no file"),
        ("fit test.csv --sales sold", "price, bought"),
        ("fit test.csv --report test.csv", "overwritten"),
        ("simulate test.csv --wtp price --policies gp-tsm", "Did you mean"),
        ("experiment report test.csv", "not a priceprobe experiment"),
    ],
)
def test_errors_are_one_message(run, line, message):
    printed = run(line, status=1)
    assert printed.out == "" and message in printed.err and printed.err.count("\n") == 1


def test_simulate_on_valuations_and_on_bids(run, tmp_path):
    found = json.loads(run("simulate test.csv --wtp price --prices 10,30 --policies uniform --runs 20 --json").out)
    assert found["uniform"]["pct_best_arm"] == pytest.approx(100 * (10 + 18) / 2 / 18, abs=1.5)
    (tmp_path / "bids.csv").write_text("lot,who,bid\n1,a,5\n1,b,3\n1,a,9\n")
    line = "simulate bids.csv --bid bid --auction-id lot --bidder who --policies rpzb --runs 1 --horizon 10 --json"
    assert json.loads(run(line).out)["rpzb"]["mean_revenue"] == 3


def test_an_experiment_from_start_to_export(run):
    run("experiment create test.db --prices 19,29 --cost 8")
    run("experiment record test.db 2026-03-01 --visitors 5000,5000 --sales 200,190")
    assert json.loads(run("experiment allocation test.db --json").out)["allocation"][1]["share"] > 0.9
    assert json.loads(run("experiment report test.db --json --html page.html").out)["stop"] is True
    assert json.loads(run("experiment export test.db days.csv --json").out)["rows"] == 2


def test_output_survives_a_console_that_cannot_show_a_label(run, tmp_path, monkeypatch):
    (tmp_path / "shops.csv").write_text("shop,price,bought,unit cost\n東京,5,1,2\n東京,9,0,2\n", encoding="utf-8")
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", console)
        patch.setattr(sys, "stderr", None)
        run("fit shops.csv --by shop --cost unit_cost")
        run("fit shops.csv", status=1)
    assert rb"\u6771\u4eac" in console.buffer.getvalue()


@pytest.mark.parametrize("command", ["", "fit", "simulate", "reproduce", "experiment create", "experiment record"])
def test_help(run, command):
    assert "--help" in run(f"{command} --help").out


def test_a_test_is_planned_and_its_days_and_rule_are_changed(run):
    planned = json.loads(run("plan --prices 19,29 --conversion 0.05 --visitors 900000 --matures 2 --runs 5 --json").out)
    assert 3 <= planned["days"]["median"] <= 6
    run("experiment create t.db --prices 19,29 --control 19 --matures 3 --least-sales 700")
    counts = "--visitors 4000,4000 --sales 200,200 --shares 1,1"
    for day in "12":
        run(f"experiment record t.db 2026-03-0{day} {counts} --as-of 2026-03-09")
    run("experiment exclude t.db 2026-03-02")
    report = json.loads(run("experiment report t.db --json").out)
    assert (report["stop"], report["matures"], report["earned"]["gain"]) == (False, 3, 2000)
    assert list(report["set_aside"]) == ["2026-03-02"] and report["days_left"]["median"] == 4
    assert "Stop and use price 29" in run("experiment stopping t.db --least-sales 100").out
    run("experiment restore t.db 2026-03-02")
    assert json.loads(run("experiment report t.db --json").out)["earned"]["gain"] == 4000


def test_values_stock_and_floors(run, visitors):
    visitors.assign(n=visitors.bought * (60 - visitors.price) ** 2 / 100).to_csv("units.csv", index=False)
    assert json.loads(run("fit units.csv --units n --value-model mean-value --json").out)["best_price"] in (10, 20)
    assert json.loads(run("fit test.csv --stock 10 --horizon 500 --json").out)["best_price"] == 50
    run("experiment create shop.db --prices 10,20 --stock 100 --horizon 5000")
    run("experiment record shop.db 2026-03-01 --visitors 100,100 --sales 9,5 --units 20,6.5")
    run("experiment stock shop.db --add 10")
    assert json.loads(run("experiment report shop.db --json").out)["stock"]["left"] == 83.5
    run("experiment create ads.db --prices 0,1 --auction first-price")
    run("experiment record ads.db 2026-03-01 --visitors 900,900 --sales 900,500 --revenue 300,700")
    assert json.loads(run("experiment report ads.db --json").out)["best_price"] == 1


def test_a_catalog_is_created_recorded_reported_and_fitted_from_files(run, tmp_path):
    table = goods.catalog(6)
    table[:25].to_csv("catalog.csv", index=False)
    table[25:].to_excel("new.xlsx", index=False)
    counts = goods.split(table, 2000).rename(columns={"n": "visitors", "bought": "sales"})
    counts.assign(day="2026-03-01").to_csv("day.csv", index=False)
    run("experiment create t.db --catalog catalog.csv --by sku --features category --control list_price")
    assert "Unknown group 'S5'" in run("experiment record t.db --file day.csv", status=1).err
    run("experiment add-groups t.db new.xlsx")
    assert len(json.loads(run("experiment record t.db --file day.csv --json").out)["counts"]) == 30
    run("experiment retire-group t.db S2")
    run("experiment allocation t.db --out shares.csv")
    assert pd.read_csv("shares.csv").groupby("sku")["share"].sum().to_dict() == pytest.approx(
        dict.fromkeys(["S0", "S1", "S3", "S4", "S5"], 1)
    )
    report = json.loads(run("experiment report t.db --json --html page.html --price-list live.csv").out)
    assert report["gain"]["low"] > 0 and report["earned"]["modelled"] is False
    run("experiment export t.db out.csv")
    assert len(pd.read_csv("out.csv")) == 30
    run("fit day.csv --sales sales --visitors visitors --by sku --features category --cost cost --price-list fit.csv")
    for name, sold in (("live.csv", table.query("sku != 'S2'")), ("fit.csv", table)):
        assert set(pd.read_csv(name)["sku"]) == set(sold["sku"])
        assert goods.score(sold, pd.read_csv(name).set_index("sku")["best_price"]) > 0.98


def test_asking_telling_and_pausing(run):
    run("experiment create t.db --prices 19,29,39 --margin 9,17,25 --control 29 --no-auto-refresh --seed 0")
    price = run("experiment ask t.db v17 --at 1772359200").out
    assert json.loads(run("experiment ask t.db v17 --json").out)["price"] == float(price)
    run("experiment tell t.db v17 --units 2 --at 2026-03-02T09:00")
    run("experiment tell t.db v17 --not-bought --at 2026-03-02T08:00")
    assert "Unknown id 'v18'" in run("experiment tell t.db v18 --bought", status=1).err
    row = pp.Experiment.open("t.db").history().iloc[0]
    assert (row["price"], row["value"]) == (float(price), 2 * {19: 9, 29: 17, 39: 25}[float(price)])
    assert row["asked_at"] == pd.Timestamp("2026-03-01T10:00Z")
    run("experiment add-price t.db 49 --margin 30")
    run("experiment pause t.db --price 49 --everyone")
    assert (
        run("experiment ask t.db v17").out == "49\n" and json.loads(run("experiment status t.db --json").out)["paused"]
    )
    run("experiment resume t.db")
    assert run("experiment ask t.db v17").out == price
    run("experiment retire-price t.db 49")
    shares = json.loads(run("experiment limits t.db --control-share 0.5 --json").out)["allocation"]
    assert [each["share"] for each in shares] == [0.25, 0.5, 0.25, 0]


def test_a_file_of_days_is_recorded_refitted_and_given_as_weights(run, tmp_path):
    def weights(more=""):
        found = json.loads(run(f"experiment allocation t.db --weights 1000 --json {more}").out)
        return [each["weight"] for each in found["allocation"]]

    (tmp_path / "days.csv").write_text("day,price,visitors,sales\n2026-03-01,19,900,90\n2026-03-01,29,900,9\n")
    run("experiment create t.db --prices 19,29 --no-auto-refresh")
    run("experiment record t.db --file days.csv")
    assert weights() == [500, 500]
    run("experiment refresh t.db")
    assert weights("--out flag.csv") == pd.read_csv("flag.csv")["weight"].tolist() == [1000, 0]
    run("experiment create u.db --prices 1,2 --policy gp-ts-m --option kernel=matern52 --option split=true")
    assert pp.Experiment.open("u.db")._plan().options == {"kernel": "matern52", "split": True}


def test_create_ask_and_tell_have_every_option_of_python():
    commands = typer.main.get_command(app).commands["experiment"].commands
    spelled = {"options": "option", "limits": "loss_budget", "stopping": "tolerance"}
    for name in ("create", "ask", "tell", "pause", "resume"):
        in_python = {spelled.get(each, each) for each in inspect.signature(getattr(pp.Experiment, name)).parameters}
        assert in_python - {"self"} <= {each.name for each in commands[name].params}

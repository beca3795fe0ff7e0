"""The tally against the whole log, replayed."""

import time
from collections import Counter

import numpy as np
import pytest
import sqlalchemy as sa
import torch
from shop import day

import priceprobe as pp
from priceprobe import models, policies
from priceprobe.core import specs
from priceprobe.live import rounds, serving, tally, times, upkeep
from priceprobe.live.log import Log
from priceprobe.live.store import events, schema


def read(test):
    with test._store.transaction() as connection:
        return Log.read(connection)


def forget(test):
    with test._store.transaction() as connection:
        connection.execute(schema.tally.delete())


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_calls_leaves_the_tally_of_the_whole_log(where, seed, monkeypatch):
    monkeypatch.setattr(tally, "_CHUNK", 37)
    test, rng = pp.Experiment.create(where, [29, 19], seed=0, auto_refresh=False), np.random.default_rng(seed)
    first, said = {}, {}
    for step in range(40):
        ids, today = rng.choice(300, 12, replace=False).tolist(), step // 8
        for id, offer in zip(ids, test.ask_many(ids, day(today)), strict=True):
            first.setdefault(id, (today, offer.price))
        told, values = rng.choice(list(first), 10, replace=False).tolist(), (rng.random(10) < 0.6).tolist()
        when = time.mktime(day(6).timetuple()) + rng.uniform(1, 2e5, 10)
        test.tell_many(told, values, at=when.tolist())
        for id, *report in zip(told, when, values, strict=True):
            said[id] = max(said.get(id, report), report)
        if step == 20:
            test.add_price(25)
        if rng.random() < 0.4:
            upkeep.run(test._store)
    log = read(test)
    shown, sold = Counter(first.values()), Counter(first[id] for id, (_, bought) in said.items() if bought)
    expected = [[[each[d, price] for price in (29, 19, 25)] for each in (shown, sold)] for d in range(5)]
    assert [each.counts[-1].tolist() for each in log.days] == expected
    forget(test)
    np.testing.assert_allclose(log.tally.cells, read(test).tally.cells, atol=1e-9)


def test_a_row_that_commits_late_is_not_passed_over(new_schema):
    test = pp.Experiment.create(new_schema(), [19], auto_refresh=False)
    with test._store.transaction() as slow:
        serving.ask(slow, 0, ["slow"], [times.now(test._zone)], [events.latest(slow, "allocation")], [{}])
        test.ask("quick")
        upkeep.run(test._store)
    upkeep.run(test._store)
    assert test.counts()["visitors"][0] == 2


@pytest.fixture(scope="module")
def auctions(tmp_path_factory):
    """Heaped and rare large bids, corrections, and a reserve that is added part way."""
    path, rng = tmp_path_factory.mktemp("auctions") / "test.db", np.random.default_rng(0)
    test = pp.Experiment.create(path, reserves=[4, 0, 2], auction="second-price", seed=0, auto_refresh=False)
    for number, ids in enumerate(np.arange(30_000).reshape(3, -1)):
        reserve = np.array([each.price for each in test.ask_many(ids, day(number))])
        second, top = np.sort(rng.lognormal(1, 0.8, (len(ids), 2)).round(1)).T
        test.tell_many(ids, revenue=np.maximum(reserve, second) * (top >= reserve), at=day(number))
        test.tell_many(ids[:40], revenue=0, at=day(number + 1))
        test.add_price(5 + number)
    return test


def both_forms(test):
    log = read(test)
    with test._store.transaction() as connection:
        days = [each.day for each in log.days]
        return log.plan.prices, rounds.grouped(log, days), rounds.singly(log, days, connection)


def test_grouped_auctions_teach_the_default_model_what_single_ones_do(auctions):
    reserves, *forms = both_forms(auctions)
    found = []
    for blocks in forms:
        model = models.CensoredBids(reserves, drift=False)
        for block in blocks:
            model.observe_revisions([block])
        found.append(torch.cat([model._statistics(), model._sums]))
    torch.testing.assert_close(*found)
    assert sum(each.arm.shape[1] for each in forms[0]) < 3000


@pytest.mark.parametrize(
    ("name", "held"), [("bmab-spar", lambda p: p.scores()), ("kl-ucb", lambda p: p.total / p.pulls)]
)
def test_grouped_auctions_teach_a_policy_what_single_ones_do(auctions, name, held):
    reserves, *forms = both_forms(auctions)
    found = []
    for blocks in forms:
        policy = policies.make(name, "auction")
        policy.start(policies.Setting("auction", *[torch.tensor(reserves, dtype=torch.float64)] * 2))
        for block in blocks:
            policy.observe(block)
        found.append(held(policy))
    assert policy.takes_groups
    torch.testing.assert_close(*found, equal_nan=True)


def test_code_that_reads_single_rounds_gets_them(tmp_path, monkeypatch):
    seen = []

    class Watching:
        def observe(self, outcomes):
            seen.extend(outcomes.rounds()[1][0].tolist())

    class Mine(Watching, policies.Uniform):
        pass

    monkeypatch.setattr(specs, "_registered", {})
    pp.register("mine", Mine)
    test = pp.Experiment.create(
        tmp_path / "t.db", reserves=[1], auction="second-price", policy="mine", auto_refresh=False
    )
    test.ask_many(["a", "c"])
    test.tell_many(["a", "c"], revenue=[1.25, 1.5])
    test.refresh()
    assert seen == [1.25, 1.5]


def test_a_tally_that_falls_behind_is_reported(tmp_path, monkeypatch):
    test = pp.Experiment.create(tmp_path / "t.db", [19], auto_refresh=False)
    with monkeypatch.context() as patch:
        patch.setattr(tally.Tally, "store", None)
        test.ask_many(range(21_000))
    assert "21,000 entries behind" in test.report().warnings[-1]
    test.ask_many(range(21_000, 25_000))
    assert "behind" not in " ".join(test.report().warnings)


def test_a_refit_reads_no_visit_that_has_been_tallied(auctions):
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    sa.event.listen(auctions._store.backend.engine, "before_cursor_execute", note)
    auctions.refresh()
    assert auctions.report().curve["visitors"].sum() == 30_000
    assert statements and not [each for each in statements if "probability" in each]

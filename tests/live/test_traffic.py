import time
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import priceprobe as pp
from priceprobe.live import served, traffic

DAYS = pd.date_range("2026-03-01", periods=30)


def mismatch(shares, visitors):
    records = [{"day": day, "visitors": each, **served.stated(np.array(shares))} for day, each in enumerate(visitors)]
    return traffic.mismatch(records, len(shares))


@pytest.mark.parametrize(
    ("shares", "size", "days", "kept"),
    [
        ([0.05] * 20, 10**6, 1, 0.82),
        ([0.025] * 40, 10**6, 1, 0.82),
        ([0.01, 0.49, 0.5], 2000, 1, 0),
        ([0.9, 0.05, 0.05], 50_000, 1, 0.82),
        ([0.25] * 4, 400, 30, 0.82),
        ([1 / 3] * 3, 10**6, 1, 0.93),
    ],
)
def test_visitors_lost_at_one_price_are_found(shares, size, days, kept):
    rng = np.random.default_rng(0)
    visitors = rng.multinomial(size, shares, days)
    assert mismatch(shares, visitors) is None
    visitors[:, 0] = rng.binomial(visitors[:, 0], kept)
    assert mismatch(shares, visitors) is not None


def test_sound_traffic_raises_few_alarms():
    rng = np.random.default_rng(0)
    cases = [(rng.dirichlet(np.full(rng.integers(2, 12), 0.5)), 10 ** rng.integers(1, 7)) for _ in range(150)]
    assert sum(mismatch(shares, rng.multinomial(size, shares, 12)) is not None for shares, size in cases) <= 1


@pytest.mark.parametrize(
    ("shares", "flag"),
    [
        ([1 / 3] * 3, [33, 33, 34]),
        ([1 / 7] * 7, [14, 14, 15, 14, 14, 15, 14]),
        ([0.004, 0.014, 0.982], [0, 1, 98]),
        ([0, 0.5, 0.5], [0.1, 50, 50]),
    ],
)
def test_whole_percentages_and_a_few_strays_are_no_mismatch(shares, flag):
    assert mismatch(shares, np.random.default_rng(0).multinomial(10**5, np.divide(flag, sum(flag)), 20)) is None


def test_a_mismatch_blocks_stop_until_the_day_is_explained(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", [19, 29, 39], auto_refresh=False)
    test.record("2026-03-01", [10_000, 5000, 5000], [500, 1000, 100])
    report = test.report()
    assert not report.stop and report.confidence > 0.99 and "Do not decide" in report.recommendation()
    assert (
        "2026-03-01 does not match the shares that were set: 19 had 10,000 visitors where 6,667" in report.warnings[-1]
    )
    test.record("2026-03-01", [10_000, 5000, 5000], [500, 1000, 100], shares={29: 25, 19: 50, 39: 25})
    test.record("2026-03-01", [10_000, 5000, 5000], [510, 1020, 100])
    assert test.report().stop and test.records()["share"].tolist()[-3:] == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("flag_set_every", [1, 4])
def test_each_record_holds_the_allocation_that_served_it(tmp_path, flag_set_every):
    test, rng, flags = (
        pp.Experiment.create(tmp_path / "t.db", [19, 29], auto_refresh=False),
        np.random.default_rng(0),
        [],
    )
    for number, day in enumerate(DAYS[:8]):
        flags.append(flags[-1] if number % flag_set_every else test.allocation().to_numpy())
        visitors = rng.multinomial(20_000, flags[-1])
        test.record(day, visitors, visitors // 10)
        test.set_limits(control=19, control_share=0.55 + 0.05 * number)
    test.record(DAYS[0], [10_000, 10_000], [5, 5])
    records = test.records().merge(test.allocations(), on=["allocation", "price"], how="left")
    np.testing.assert_allclose(records[["share_x", "share_y"]].T, [np.ravel([*flags, flags[0]])] * 2)
    assert not [each for each in test.report().warnings if "traffic" in each]


def test_a_flag_that_changed_during_the_day_is_no_mismatch(tmp_path):
    test, today = pp.Experiment.create(tmp_path / "t.db", [19, 29, 39], auto_refresh=False), time.time()
    test.pause(29)
    day = pd.Timestamp(today, unit="s").date()
    test.record(day, [10_000, 80_000, 10_000], [100] * 3)
    np.testing.assert_allclose(test.records()["share"], [0.1, 0.8, 0.1])
    assert not [each for each in test.report().warnings if "traffic" in each]
    test.record(day, [10_000, 80_000, 8200], [100] * 3)
    assert "does not match" in test.report().warnings[-1]


@pytest.mark.parametrize(
    ("hour", "kept", "sound"), [(0.01, 1, True), (0.01, 0.82, False), (2, 1, True), (2, 0.6, False)]
)
def test_an_allocation_explains_no_more_traffic_than_its_hours_allow(hour, kept, sound):
    start = DAYS[1].timestamp()
    allocations = [
        {"seq": 1, "at": start - 9e4, "shares": [0.5, 0.5]},
        {"seq": 2, "at": start + 3600 * hour, "shares": [0.8, 0.2]},
    ]
    visitors = 24_000 * (np.array([hour, 24 - hour]) / 24 @ [each["shares"] for each in allocations]) * [kept, 1]
    record = {"day": DAYS[1].toordinal(), "visitors": visitors.round(), "at": start + 9e4}
    record |= served.inferred(record, allocations, 2, {}, ZoneInfo("UTC"))
    assert (traffic.mismatch([record], 2) is None) == sound


def test_a_flag_that_is_set_every_third_morning_is_no_mismatch():
    start, shares = DAYS[0].timestamp(), np.linspace([0.5, 0.5], [0.95, 0.05], 9)
    allocations = [
        {"seq": n + 1, "at": start + 86_400 * (n + 1 / 3), "shares": list(each)} for n, each in enumerate(shares)
    ]
    records = [{}]
    for n, day in enumerate(DAYS[:9]):
        visitors = 30_000 * (shares[max(n - 1, 0) // 3 * 3] + 2 * shares[n // 3 * 3]) / 3
        record = {"day": day.toordinal(), "visitors": visitors.round(), "at": start + 86_400 * (n + 1.3)}
        records.append(record | served.inferred(record, allocations[: n + 1], n + 1, records[-1], ZoneInfo("UTC")))
    assert traffic.mismatch(records[1:], 2) is None


def test_a_mismatch_does_not_clear_as_sound_days_follow():
    assert mismatch([0.5, 0.5], [[435, 565]]).days == mismatch([0.5, 0.5], [[435, 565]] + [[500, 500]] * 99).days == [0]

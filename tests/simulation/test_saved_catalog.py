"""The fixture is synthetic, was written by release 0.2.0, and must never be rewritten."""

import json
from pathlib import Path

import pandas as pd

import priceprobe as pp

HERE = Path(__file__).parent


def test_a_saved_study_of_a_catalog_opens_whole():
    study = pp.Study.load(HERE / "format-1-catalog.npz")
    expected = json.loads((HERE / "format-1-catalog.json").read_text())
    for name, table in {"summary": study.summary(), "by_group": study.by_group()}.items():
        stored = pd.DataFrame(expected[name])
        pd.testing.assert_frame_equal(table.reset_index()[stored.columns], stored)
    assert {policy: study.plays(policy).tolist() for policy in study.policies} == expected["plays"]

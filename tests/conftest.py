from pathlib import Path

import hypothesis
import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch

matplotlib.use("Agg")
torch.set_num_threads(1)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real data and reference figures in ../shared are absent")
    return folder


@pytest.fixture
def visitors():
    """A synthetic price test with a row per visitor. Profit peaks at 30."""
    rng = np.random.default_rng(0)
    price = rng.choice([10.0, 20.0, 30.0, 40.0, 50.0], 4000)
    return pd.DataFrame({"price": price, "bought": (rng.random(4000) < 0.6 - price / 100).astype(int)})

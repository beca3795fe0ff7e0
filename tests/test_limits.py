import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from priceprobe import Limits

PRICES = np.array([10.0, 20, 30, 40])


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.floats(0, 0.2), st.floats(0.3, 1))
def test_shares_meet_every_limit(weights, floor, cap):
    shares = Limits(20, 0.3, floor, cap).apply(np.array(weights) / max(sum(weights), 1), PRICES)
    assert shares.sum() == pytest.approx(1, abs=1e-9)
    assert shares.min() >= floor - 1e-12 and shares.max() <= cap + 1e-12 and shares[1] >= 0.3


def test_free_shares_keep_their_proportions():
    np.testing.assert_allclose(Limits(floor=0.1).apply(np.array([0.75, 0.25, 0, 0]), PRICES), [0.6, 0.2, 0.1, 0.1])


@pytest.mark.parametrize("limits", [{"floor": 0.3}, {"cap": 0.2}, {"control": 25}, {"loss_budget": 5}, {"cap": 2}])
def test_impossible_limits_are_refused(limits):
    with pytest.raises(ValueError, match=next(iter(limits))):
        Limits(**limits).bounds(PRICES)

import numpy as np

from priceprobe.analysis import misfit


def test_groups_checked_together_are_judged_as_each_is_alone():
    rng = np.random.default_rng(0)
    visitors = rng.integers(50, 400, (200, 7)) * (rng.random((200, 7)) < rng.random((200, 1)))
    rates = rng.uniform(0.02, 0.3, visitors.shape)
    sales = rng.binomial(visitors, rates * rng.uniform(0.6, 1.5, (200, 1)))
    alone = [
        bool(misfit.contradicted_rates(np.arange(7.0), shown, sold, rate[None]))
        for shown, sold, rate in zip(visitors, sales, rates, strict=True)
    ]
    assert 20 < sum(alone) < 180 and not visitors.any(1).all()
    assert misfit.contradicted_groups(visitors, sales, rates).tolist() == alone

"""Each rule against an example worked by hand."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, special

from priceprobe import policies
from priceprobe.policies import Outcomes, Progress, Setting


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def played(name, rounds, reserves=(0, 5, 10), horizon=1000, **options):
    """The policy after ``rounds`` of (position of the reserve, revenue)."""
    policy = policies.make(name, "auction", **options)
    policy.start(Setting("auction", tensor(reserves), tensor(reserves), 1, horizon))
    for arm, revenue in rounds:
        policy.observe(Outcomes.of_auctions(tensor(reserves), torch.tensor([[arm]]), tensor([[revenue]])))
    return policy


def kl_bound(mean, room):
    return optimize.brentq(lambda q: special.rel_entr([mean, 1 - mean], [q, 1 - q]).sum() - room, mean, 1 - 1e-15)


# The first arm has rewards 0.2 and 0.6: mean 0.4, variance 0.04. It is round 100 of 1,000, with 3 arms.
@pytest.mark.parametrize(
    ("name", "index"),
    [
        ("ucb1", 0.4 + 2.145966),  # √(2·4.60517/2)
        ("mossa", 0.4 + 0.879595),  # √(0.55·ln(100/6)/2)
        ("ocucb", 0.4 + 2.119811),  # √(3·ln 20/2)
        ("ucb2", 0.4 + 1.109263 - 0.000554),  # √(1.001·ln(50e)/4)
        ("ucb-v", 0.4 + 0.429193 + 6.907755),  # √(0.04·4.60517) + 1.5·4.60517
        ("kl-ucb", kl_bound(0.4, math.log(100) / 2)),
    ],
)
def test_index(name, index):
    policy = played(name, [(0, 2), (0, 6)])
    assert policy.index(policy.total / policy.pulls, policy.pulls, 100)[0, 0] == pytest.approx(index, abs=1e-5)
    assert policy.shares(2, 1).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("mean", [0, 0.001, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("n", [5, 100, 1e6])
def test_kl_ucb_solves_its_equation(mean, n):
    found = policies.KLUCB().index(tensor(mean), tensor(n), 1000).item()
    assert found == pytest.approx(kl_bound(mean, math.log(1000) / n), abs=1e-6)


def test_ucb2_stays_for_a_whole_epoch():
    policy = played("ucb2", [(0, 9)] * 4 + [(1, 0)] * 4 + [(2, 0)] * 4, alpha=1.0)
    choices = []
    for seen in range(12, 17):
        choices.append(policy.shares(seen, 1).argmax().item())
        policy.observe(Outcomes.of_auctions(tensor([0, 5, 10]), torch.tensor([choices[-1:]]), tensor([[0]])))
        policy.total[0, 1] = 100
    assert choices == [0, 0, 0, 0, 1]


def test_posted_ucb():
    policy = policies.make("ucb")
    policy.start(Setting("posted", tensor([5, 10]), tensor([5, 10])))
    policy.observe(Outcomes(tensor([[2000, 0]]), tensor([[400, 0]])))
    # V = 0.25·0.16 + √(2·7.6009/2000) = 0.127183; the untried price counts as one sale in one.
    np.testing.assert_allclose(policy.index(2000)[0], [0.5 * (0.2 + 0.021985), 1 + 1.378487], atol=1e-5)


def test_gp_ucb_bonus():
    # β = 0.4·ln(2·100²·π²/0.6) = 5.0815, so the bonus is 2.2542 sds.
    for sd, winner in [(0.1 / 2.25, 1), (0.1 / 2.26, 0)]:
        posterior = torch.distributions.Normal(tensor([[0.5, 0.4]]), tensor([[1e-9, sd]]))
        assert policies.UpperConfidenceBound()(posterior, tensor([1, 1]), Progress(90, 10)).argmax() == winner


@pytest.mark.parametrize(
    ("name", "gamma", "rate", "bonus", "mixing"),
    [
        ("exp3-s", 0.154981, 0.051660, 0, math.e / 1000),
        ("exp3-bgz", 0.319260, 0.106420, 0, math.e / 1000),
        ("exp3-p", 0.088938, 0.009882, 0.121117, 0),
        ("shiftband", 0.619924, 0.103321, 0.363818, 0.001),
    ],
)
def test_exponential_weights_after_one_round(name, gamma, rate, bonus, mixing):
    weights = np.exp(rate * (np.array([0, 0.8, 0]) + bonus) * 3) + mixing
    expected = (1 - gamma) * weights / weights.sum() + gamma / 3
    np.testing.assert_allclose(played(name, [(1, 8)]).shares(1, 1)[0], expected, atol=1e-5)


def test_thompson_flips_a_coin_for_each_reward():
    policy = played("ts", [(0, 3)] * 500)
    assert policy.total[0, 0] % 1 == 0 and abs(policy.total[0, 0] - 150) < 40


def test_m_ucb_restarts_when_the_halves_of_the_window_differ():
    # b = √(50·ln(6·10⁶)) = 27.9, so the 28th reward of 1 after a run of zeros restarts it.
    before, after = (played("m-ucb", [(0, 0)] * 100 + [(0, 10)] * ones, window=100) for ones in (27, 28))
    assert (before.pulls.sum(), after.pulls.sum()) == (127, 0)


def test_spar_updates_and_index():
    policy = played("bmab-spar", [(1, 0), (0, 7), (1, 5), (2, 12)])
    assert (policy.sale.sales.tolist(), policy.sale.visitors.tolist()) == ([[3, 3, 1]], [[3, 4, 2]])
    # Beta(4, 1), Beta(4, 2) and Beta(2, 2); mean revenues 7, 6 and 12.
    index = [(4 / 5 + 4 / 150) * 0.7, (4 / 6 + 8 / 252) * 0.6, (1 / 2 + 4 / 80) * 1.2]
    np.testing.assert_allclose(policy.scores()[0, 0], index, atol=1e-5)


def test_spar_alternatives_sample_the_chance_and_then_the_revenue():
    first, second = (played(f"bmab-spar-alt{i}", [(0, 7)] * 4).scores(50_000)[:, 0, 0] for i in (1, 2))
    # Beta(5, 1) has mean 5/6 and second moment 5/7; the revenue has mean 0.7 and variance 0 or 1/4.
    assert (first.mean(), first.square().mean()) == pytest.approx((0.7 * 5 / 6, 0.49 * 5 / 7), abs=0.005)
    assert second.square().mean() == pytest.approx((0.49 + 0.25) * 5 / 7, abs=0.01)


def test_spar_ns_discounts_only_what_is_older_than_the_window_and_only_on_a_change():
    options = {"block": 10, "window": 20, "discount": 0.9}
    steady, changed = (played("bmab-spar-ns", [(0, 1)] * 30 + [(0, last)] * 10, **options) for last in (1, 3))
    assert (steady.sale.visitors[0, 0], changed.sale.visitors[0, 0]) == pytest.approx((40, 20 + 20 * 0.9**10))


def test_unknown_names_and_options_are_refused_helpfully():
    with pytest.raises(ValueError, match="Did you mean 'gp-ts-m'"):
        policies.make("gp_ts_m")
    with pytest.raises(ValueError, match="not for posted markets"):
        policies.make("bmab-spar")
    with pytest.raises(ValueError, match="alpha"):
        policies.make("ucb1", alpha=2)

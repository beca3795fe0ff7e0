"""The compiled short cuts choose what the plain rules would."""

import numpy as np
import pytest
import torch
from scipy import stats

import priceprobe as pp
from priceprobe import envs, policies

RESERVES = [6, 0, 2, 9, 4, 7.5]


def auction(**options):
    return envs.SecondPriceAuction(RESERVES, envs.Bidders(stats.uniform(0, 10), 2), **options)


class RoundByRound(policies.SPAR):
    """A user's subclass is asked for every round."""


class DriftingRoundByRound(policies.NonStationarySPAR):
    pass


class EveryIndex(policies.KLUCB):
    def index(self, mean, n, t):
        return super().index(mean, n, t)


@pytest.mark.parametrize("unsold", [0, 3])
@pytest.mark.parametrize(
    ("quick", "plain"),
    [
        (policies.SPAR(), RoundByRound()),
        (policies.NonStationarySPAR(0, block=50, window=70), DriftingRoundByRound(0, block=50, window=70)),
        (policies.KLUCB(), EveryIndex()),
    ],
)
def test_a_rule_without_chance_plays_the_same_either_way(quick, plain, unsold):
    study = pp.simulate(auction(unsold=unsold), {"quick": quick, "plain": plain}, 1100, runs=4, warm_start=37)
    np.testing.assert_array_equal(study.plays("quick"), study.plays("plain"))


@pytest.mark.parametrize(
    ("quick", "plain"),
    [
        (policies.SPAR("alt1"), RoundByRound("alt1")),
        (policies.SPAR("alt2"), RoundByRound("alt2")),
        (policies.NonStationarySPAR(0.3), DriftingRoundByRound(0.3)),
    ],
)
def test_a_rule_with_chance_plays_each_reserve_as_often_either_way(quick, plain):
    study = pp.simulate(auction(), {"quick": quick, "plain": plain}, 150, runs=1000, workers=1)
    difference = study.plays("quick") - study.plays("plain")
    assert (np.abs(difference.mean(0)) <= 4 * stats.sem(difference)).all()


def test_looped_rounds_do_not_depend_on_the_checkpoints_and_can_be_replayed():
    plain, marked = (pp.simulate(auction(), "bmab-spar-alt2", 300, runs=3, horizons=at) for at in ([], [7, 131]))
    np.testing.assert_array_equal(plain.plays("bmab-spar-alt2"), marked.plays("bmab-spar-alt2"))
    run = plain.replay("bmab-spar-alt2", 1)
    assert run.steps == 300
    assert (
        run.history.groupby("price")["visitors"].sum()[RESERVES].tolist() == plain.plays("bmab-spar-alt2")[1].tolist()
    )


def test_draws_that_are_not_numbers_are_an_error_and_not_a_choice():
    belief = torch.distributions.Normal(torch.tensor([[0.5, torch.nan]]).double(), 0.1, validate_args=False)
    with pytest.raises(pp.NumericalError, match="NaN"):
        policies.LookAhead()(belief, torch.ones(2).double(), policies.Progress(100, 10))


def test_a_subclass_of_an_index_rule_can_give_shares_of_its_own():
    class Last(policies.KLUCB):
        def shares(self, seen, batch):
            return self.setting.only(torch.tensor([5]))

    assert pp.simulate(auction(), Last(), 20, runs=1).plays("Last").tolist() == [[0, 0, 0, 0, 0, 20]]

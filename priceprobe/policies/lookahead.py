"""The default acquisition: information-directed sampling that knows how many customers are left."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from priceprobe.core.checks import as_count, as_positive
from priceprobe.models.beliefs import Belief
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.caution import Reach, blocks_differ, linked

_TINY = 1e-100


@dataclass(frozen=True)
class LookAhead:
    """Gives each portion of a batch to the price that settles the most regret for the regret that it costs.

    Profit counts as a share of each draw's best, so that a few draws with huge sales do not decide. The leader is the
    price with the highest expected share, and its rivals are the prices that beat it in some draws. A visitor at any
    price helps to settle a rival as far as the draws in which that rival wins differ from the rest at that price. This
    is Russo and Van Roy's information ratio, with information weighted by what is at stake. A stake is the square
    root of a rival's lead, so that a likely rival counts for more than a long shot, which rests on the prior's tails.

    Attributes:
        payback: What a portion settles must repay its cost this many times over before the customers run out.
        urgency: The share of the leader's regret that counts as a cost of staying with it. Below 1, exploring waits
            while the leader's own visitors still teach much.
        draws: From the posterior, for each decision.
        portions: Shares are multiples of one over this.
        reach: How prices far above the dearest that sold are discounted.
    """

    payback: float = 4.0
    urgency: float = 0.5
    draws: int = 200
    portions: int = 10
    reach: Reach = field(default_factory=Reach)

    def __post_init__(self) -> None:
        as_positive(self.payback, "payback")
        as_positive(self.urgency, "urgency")
        as_count(self.draws, "draws", low=2)
        as_count(self.portions, "portions")

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        values = posterior.sample((self.draws,)).transpose(0, 1)
        profit, reach = values * margin, torch.as_tensor(self.reach(progress)).to(values)
        if (reach < 1).any():
            # What a reserve earns when nothing sells is not in doubt.
            sure = profit.amin(1, keepdim=True) * progress.mechanism.sees_revenue
            profit = sure.lerp(profit, reach[:, None])
        profit = profit / profit.abs().amax(-1, keepdim=True).clamp(min=_TINY)
        top, winner = profit.max(-1, keepdim=True)
        regret = top.mean(1) - profit.mean(1)
        least, leader = regret.min(1, keepdim=True)
        stake = (top - profit.gather(2, leader[:, None].expand_as(top))).sqrt()
        rivals = _Rivals(progress.signal(values), winner, stake, progress.share * progress.batch / self.portions)

        # The plan starts with the whole batch at the leader, and each portion may then move to a better use.
        doubt, extra = least.clamp(min=_TINY), regret - least
        hurdle = self.payback * doubt * progress.batch / max(progress.after, 1e-9)
        settled, cost = rivals.try_out(leader, self.portions) + hurdle, self.urgency * doubt * self.portions
        shares = torch.zeros_like(regret)
        for portion in range(self.portions):
            gain = rivals.gains().scatter_(1, leader, 0.0)
            chosen = ((settled + gain) / (cost + extra)).argmax(1, keepdim=True)
            if portion % 2:
                chosen = leader.where(blocks_differ(progress, leader), chosen)
            if torch.equal(chosen, leader) and not portion % 2:
                break
            settled, cost = settled + rivals.try_out(chosen, chosen != leader), cost + extra.gather(1, chosen)
            shares.scatter_add_(1, chosen, torch.ones_like(cost))
        shares.scatter_add_(1, leader, self.portions - shares.sum(1, keepdim=True))
        return linked(shares / self.portions, progress, 1 / self.portions)


class _Rivals:
    """What is at stake with each rival, per draw, as portions of a batch settle it.

    Args:
        signal: ``(runs, draws, prices)`` on a scale where one customer's noise is 1.
        winner: ``(runs, draws, 1)`` each draw's best price, and ``stake`` is what hangs on it.
        size: The customers in a portion.
    """

    def __init__(self, signal: Tensor, winner: Tensor, stake: Tensor, size: Tensor | float) -> None:
        signal = signal - signal.mean(1, keepdim=True)
        self._variance, self._size = signal.square().mean(1), size
        wins = torch.zeros_like(signal).scatter_(2, winner, (stake > 0).to(signal)).mT
        count = wins.sum(2, keepdim=True).clamp(min=1)
        # A rival's few draws differ from the rest by chance too, at prices that say nothing of it.
        by_chance = self._variance[:, None] / count
        #: ``(runs, rivals, prices)`` evidence per customer, as a Kullback–Leibler divergence.
        self._divergence = ((wins @ signal / count).square_() - by_chance).clamp_(min=0) / 2
        self._owed = wins @ stake / signal.shape[1]
        self._planned = torch.zeros_like(self._variance)

    def _worth(self, more: Tensor | float) -> Tensor:
        """``(runs, prices)`` what ``more`` customers add. A price tells no more once its own demand is known."""
        before, after = self._planned, self._planned + more
        return after / (1 + self._variance * after) - before / (1 + self._variance * before)

    def gains(self) -> Tensor:
        """``(runs, prices)`` what one more portion would settle."""
        return -(self._owed.mT @ (self._divergence * -self._worth(self._size)[:, None]).expm1_())[:, 0]

    def try_out(self, price: Tensor, portions: Tensor | int) -> Tensor:
        """Plan some portions at each run's ``(runs, 1)`` price, and give what they settle."""
        more = torch.zeros_like(self._planned).scatter_(1, price, 1.0) * self._size * portions
        settled = self._owed * -(self._divergence @ -self._worth(more)[..., None]).expm1_()
        self._owed, self._planned = self._owed - settled, self._planned + more
        return settled.sum(1)

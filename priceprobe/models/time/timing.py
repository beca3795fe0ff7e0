"""The tuned numbers behind block levels and changes in demand."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """None of these depends on how long a block is. Sds are in log odds.

    Attributes:
        calm_sd: Level and slope wander this much with no event. Without it, ample data would always find a change.
        event_odds: Against calm: of a promotion, of a change, and of each sd that the blocks' levels may have.
        promotion_sd: Of the fall in level as a promotion ends, which the blocks' levels absorb.
        lift_sd: Of the rise as one begins. It is less, as a real rise taken for one leaves dearer prices untried.
        change_sd: Of a change's shift in both level and slope, which makes older data misleading.
        sure: A change this probable is taken as given, and the search goes on for a later one.
        remembered: After a change, each price's older visitors count up to this many sales' worth. They still show
            which prices are hopeless, so these are not all tried afresh.
    """

    calm_sd: float = 0.06
    event_odds: float = 0.1
    promotion_sd: float = 0.5
    lift_sd: float = 0.3
    change_sd: float = 1.5
    sure: float = 0.98
    remembered: float = 1.0


TIMING = Timing()

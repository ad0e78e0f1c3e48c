"""The order of lanes and the ends of batches, chosen by the schedule."""

from collections.abc import Callable

from sagacity.actors.lanes import Lane
from sagacity.actors.wiring import Pace
from sagacity.testing.plan import Choices

_EIGHTHS_HELD = (0, 1, 1, 7)


class PlannedPace(Pace):
    def __init__(self, choices: Choices, turn_ended: Callable[[Lane], None]) -> None:
        self._choices = choices
        self._turn_ended = turn_ended
        self._is_open = True

    def arrange(self, asked: list[Lane], others: list[Lane]) -> list[list[Lane]]:
        """Shuffle the lanes, and leave some for a later batch, as one short of time would."""
        lanes = sorted(asked + others, key=lambda lane: self._choices.pick(64, lane.address))
        return [[lane for lane in lanes if not self._is_held(lane)] or lanes[:1]]

    def _is_held(self, lane: Lane) -> bool:
        # A race needs one lane to lag through many turns of others, which even odds seldom give.
        eighths = _EIGHTHS_HELD[self._choices.trait(len(_EIGHTHS_HELD), lane.address)]
        return not lane.behavior.job_size and self._choices.pick(8, "held", lane.address) < eighths

    def begin_slice(self) -> None:
        self._is_open = True

    def allows_turn(self) -> bool:
        return self._is_open

    def allows_round(self, done: int) -> bool:
        return self._is_open and done < 4 and not self._choices.pick(2, "round")

    def turn_ended(self, lane: Lane) -> None:
        self._is_open = self._choices.pick(4, "batch", lane.address) < 3
        self._turn_ended(lane)

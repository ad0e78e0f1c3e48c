"""The order of lanes and the ends of batches, chosen by the schedule."""

from collections.abc import Callable

from sagacity.engine.lanes import Lane
from sagacity.engine.wiring import BatchPolicy
from sagacity.testing.plan import Choices

_EIGHTHS_HELD = (0, 0, 1, 7)
_TURNS_PER_BATCH = (2, 8, 32, 64)


class PlannedBatchPolicy(BatchPolicy):
    def __init__(self, choices: Choices, turn_ended: Callable[[Lane], None]) -> None:
        self._choices = choices
        self._turn_ended = turn_ended
        self._is_open = True
        self._batch_turns = _TURNS_PER_BATCH[choices.trait(len(_TURNS_PER_BATCH), "batch")]

    def arrange(self, asked: list[Lane], others: list[Lane]) -> list[list[Lane]]:
        """Shuffle the lanes, and leave some for a later batch, as one short of time would."""
        lanes = asked + others
        if len(lanes) < 2:
            return [lanes]
        if self._choices.is_lazy:
            return [_laziest(lanes)]
        lanes.sort(key=lambda lane: self._choices.pick(64, lane.address))
        return [[lane for lane in lanes if not self._is_held(lane)] or lanes]

    def _is_held(self, lane: Lane) -> bool:
        # A race needs one lane to lag through many turns of others, which even odds seldom give.
        eighths = _EIGHTHS_HELD[self._choices.trait(len(_EIGHTHS_HELD), lane.address)]
        if not eighths or lane.behavior.job_size:
            return False
        return self._choices.pick(8, "held", lane.address) < eighths

    def begin_slice(self) -> None:
        self._is_open = True

    def allows_turn(self) -> bool:
        return self._is_open

    def allows_round(self, done: int) -> bool:
        return self._is_open and done < 4 and self._choices.pick(self._batch_turns, "round") != 1

    def turn_ended(self, lane: Lane) -> None:
        self._is_open = self._choices.pick(self._batch_turns, "batch", lane.address) != 1
        self._turn_ended(lane)


def _laziest(lanes: list[Lane]) -> list[Lane]:
    """Callers first, then the newest of the messages that are nearest to their first cause.

    Most races show in this order, and go on showing as commands are taken out of the test. It is
    the first that Hypothesis tries when it shrinks, so it leads to the shortest stories.
    """

    def distance(lane: Lane) -> int:
        has_caller = not lane.entries or lane.entries[-1].reply is not None
        return -1 if has_caller else lane.entries[0].message.hops

    turns = sorted((lane for lane in reversed(lanes) if not lane.behavior.job_size), key=distance)
    return turns[:1] + [lane for lane in lanes if lane.behavior.job_size]

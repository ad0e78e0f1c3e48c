"""The order of lanes and the ends of batches, chosen by the schedule."""

from collections.abc import Callable
from typing import Any

from sagacity.components.protocols import RunsJobs
from sagacity.components.state import copy_of
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Lane
from sagacity.model import Address, Message
from sagacity.observability.reports import TurnReport
from sagacity.testing.plan import Choices
from sagacity.testing.world import is_interrupt

_EIGHTHS_HELD = (0, 0, 1, 7)
_TURNS_PER_BATCH = (2, 8, 32, 64)


class PlannedBatchPolicy(BatchPolicy):
    def __init__(
        self,
        choices: Choices,
        round_ended: Callable[[list[tuple[TurnReport, Any]]], None],
        *,
        keeps_states: bool,
    ) -> None:
        self._choices, self._round_ended, self._keeps_states = choices, round_ended, keeps_states
        self._left: dict[int, tuple[Message, Any]] = {}
        """The state that each turn left, by the identity of its message, which is kept alive."""
        self.evicted: list[Address] = []
        self.turn_ended = self._turn_ended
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
        if not eighths or isinstance(lane.behavior, RunsJobs):
            return False
        return self._choices.pick(8, "held", lane.address) < eighths

    def begin_slice(self) -> None:
        self._is_open = True

    def allows_turn(self) -> bool:
        return self._is_open

    def allows_replay(self) -> bool:
        return self._choices.pick(4, "replay") != 3

    def allows_round(self, done: int) -> bool:
        return self._is_open and done < 4 and self._choices.pick(self._batch_turns, "round") != 1

    def is_interrupt(self, error: BaseException) -> bool:
        return is_interrupt(error)

    def _turn_ended(self, lane: Lane, message: Message) -> None:
        self._is_open = self._choices.pick(self._batch_turns, "batch", lane.address) != 1
        if lane.actor is not None and lane.actor.state is not None:
            if self._keeps_states and lane.behavior.revision is None:  # A run's state is our own.
                self._left[id(message)] = message, copy_of(lane.actor.state)
            if self._choices.strikes("eviction"):
                self.evicted.append(lane.address)

    def round_ended(self, reports: list[TurnReport]) -> None:
        left, self._left = self._left, {}
        self._round_ended([(turn, left.get(id(turn.message), (0, None))[1]) for turn in reports])


def _laziest(lanes: list[Lane]) -> list[Lane]:
    """Callers first, then the newest of the messages that are nearest to their first cause.

    Most races show in this order, and go on showing as commands are taken out of the test. It is
    the first that Hypothesis tries when it shrinks, so it leads to the shortest stories.
    """

    def distance(lane: Lane) -> int:
        has_caller = not lane.entries or lane.entries[-1].reply is not None
        return -1 if has_caller else lane.entries[0].message.hops

    jobs = [lane for lane in lanes if isinstance(lane.behavior, RunsJobs)]
    turns = [lane for lane in reversed(lanes) if not isinstance(lane.behavior, RunsJobs)]
    return sorted(turns, key=distance)[:1] + jobs

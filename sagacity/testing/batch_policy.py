"""The simulation's batch policy: the plan chooses the order of lanes and where batches end."""

from typing import Any

from sagacity.components.copies import copy_of
from sagacity.components.protocols import RunsJobs
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.model import Address, Message
from sagacity.observability.reports import TurnReport
from sagacity.testing.plan import Choices
from sagacity.testing.store import FaultyStore
from sagacity.testing.world import is_interrupt

_EIGHTHS_HELD = (0, 0, 1, 7)
"""The possible odds, in eighths, that a lane is left for a later batch. Each lane draws one."""
_TURNS_PER_BATCH = (2, 8, 32, 64)
"""The possible mean sizes of a batch. A simulation draws one."""


class PlannedBatchPolicy(BatchPolicy):
    """A `BatchPolicy` that takes its decisions from the plan's choices instead of from a clock.

    It also copies each actor's state after a turn, for the audit, and picks actors to evict.
    """

    rest = 0  # A rest would move the virtual clock, by which tests tell the time.

    def __init__(
        self,
        choices: Choices,
        store: FaultyStore,
        *,
        keeps_states: bool,
    ) -> None:
        self._choices, self._store, self._keeps_states = choices, store, keeps_states
        self._states_after: dict[int, tuple[Message, Any]] = {}
        """Each turn's message and the actor's state after that turn, by `id()` of the message.

        Holding the message keeps its `id()` from being reused.
        """
        self.evicted: list[Address] = []
        """The actors that the process is to evict once the current batch has ended."""
        self.turn_ended = self._turn_ended
        self._has_time_left = True
        self._batch_turns = _TURNS_PER_BATCH[choices.trait(len(_TURNS_PER_BATCH), "batch")]

    def arrange(self, asked: list[Lane], others: list[Lane]) -> list[list[Lane]]:
        """Shuffle the lanes, and leave some for later, as a batch that ran out of time would."""
        lanes = asked + others
        if len(lanes) < 2:
            return [lanes]
        if self._choices.is_lazy:
            return [_laziest(lanes)]
        lanes.sort(key=lambda lane: self._choices.pick(64, lane.address))
        return [[lane for lane in lanes if not self._is_held(lane)] or lanes]

    def _is_held(self, lane: Lane) -> bool:
        """Choose whether to leave a lane for a later batch."""
        # Many races need one lane to lag through many turns of the others. Equal odds for all lanes
        # would seldom give that, so each lane has its own odds.
        eighths = _EIGHTHS_HELD[self._choices.trait(len(_EIGHTHS_HELD), lane.address)]
        if not eighths or isinstance(lane.behavior, RunsJobs):
            return False
        return self._choices.pick(8, "held", lane.address) < eighths

    def begin_slice(self) -> None:
        self._has_time_left = True

    def allows_turn(self) -> bool:
        return self._has_time_left

    def allows_replay(self) -> bool:
        return self._choices.pick(4, "replay") != 3

    def allows_round(self, done: int) -> bool:
        return (
            self._has_time_left and done < 4 and self._choices.pick(self._batch_turns, "round") != 1
        )

    def is_interrupt(self, error: BaseException) -> bool:
        return is_interrupt(error)

    def _turn_ended(self, lane: Lane, message: Message) -> None:
        self._has_time_left = self._choices.pick(self._batch_turns, "batch", lane.address) != 1
        if lane.actor is not None and lane.actor.state is not None:
            # Only workflows have a revision. A run's state is changed by Sagacity's code and not
            # the user's, so it needs no audit.
            if self._keeps_states and lane.behavior.revision is None:
                self._states_after[id(message)] = message, copy_of(lane.actor.state)
            if self._choices.strikes("eviction"):
                self.evicted.append(lane.address)

    def round_ended(self, reports: list[TurnReport]) -> None:
        states = {key: state for key, (_, state) in self._states_after.items()}
        self._states_after = {}
        self._store.round_ended([(turn, states.get(id(turn.message))) for turn in reports])

    def lone_turns_ended(self, lanes: Lanes, reports: list[TurnReport]) -> None:
        last = {turn.message.address: turn for turn in reports if turn.result == "accepted"}
        states = {}
        for address, turn in last.items():
            if self._keeps_states and (actor := lanes[address].actor):
                states[id(turn)] = copy_of(actor.state)
            if self._choices.strikes("eviction"):
                self.evicted.append(address)
        self._store.lone_turns_ended([(turn, states.get(id(turn))) for turn in reports])


def _laziest(lanes: list[Lane]) -> list[Lane]:
    """Choose the lanes to run under `Plan(order=1)`, which delays each consequence the longest.

    The result is every job's lane, and one other lane: a lane with a waiting caller if there is
    one, or else the newest of the lanes whose next message is the fewest hops from its first cause.

    Most races appear in this order, and still appear as commands are removed from the test.
    Hypothesis tries this order early when it shrinks a failure, which gives the shortest stories.
    """

    def distance(lane: Lane) -> int:
        return -1 if lane.entries[-1].reply is not None else lane.entries[0].message.hops

    jobs = [lane for lane in lanes if isinstance(lane.behavior, RunsJobs)]
    turns = [
        lane for lane in reversed(lanes) if lane.entries and not isinstance(lane.behavior, RunsJobs)
    ]
    return sorted(turns, key=distance)[:1] + jobs

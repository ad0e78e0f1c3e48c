"""The policy for the order in which lanes run, and for when a batch ends."""

import time
from collections.abc import Callable

from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.model import Message
from sagacity.observability.reports import TurnReport


class BatchPolicy:
    """Limits the work of a batch by time. A simulation overrides it to make other choices."""

    turn_ended: Callable[[Lane, Message], None] | None = None
    """An optional hook, called after each turn, with which a simulation inspects the actor."""

    rest = 30_000
    """For how many microseconds the scheduler puts off work that is cheaper in bulk, such as the
    feeding of subscribers after several lone commands have committed."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = 0.0

    def arrange(self, asked: list[Lane], others: list[Lane]) -> list[list[Lane]]:
        """Split a round's lanes into groups that each get a time slice, so that the lanes with
        callers' messages (`asked`) and the other lanes cannot starve each other."""
        return [asked, others]

    def begin_slice(self) -> None:
        self._deadline = time.perf_counter() + self._seconds

    def allows_turn(self) -> bool:
        return time.perf_counter() < self._deadline

    def allows_replay(self) -> bool:
        """Whether actors may keep replaying events under the lock: for a quarter of a slice."""
        return time.perf_counter() < self._deadline - self._seconds * 0.75

    def allows_round(self, done: int) -> bool:
        """Whether a batch that has run `done` rounds may run another before it commits."""
        return done < 4 and self.allows_turn()

    def is_interrupt(self, error: BaseException) -> bool:
        """Whether an exception must propagate out of the dispatcher, as a simulated crash does."""
        return False

    def round_ended(self, reports: list[TurnReport]) -> None:
        """A hook with which a simulation inspects a round's turns before they commit."""

    def lone_turns_ended(self, lanes: Lanes, reports: list[TurnReport]) -> None:
        """Lets a simulation see a lone command's turns before their rows are appended."""

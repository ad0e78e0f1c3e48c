"""The order in which lanes run, and where a batch ends. A simulation makes other choices."""

import time
from collections.abc import Callable

from sagacity.engine.lanes.lanes import Lane
from sagacity.model import Message
from sagacity.observability.reports import TurnReport


class BatchPolicy:
    turn_ended: Callable[[Lane, Message], None] | None = None
    """A place to look at an actor between turns."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = 0.0

    def arrange(self, asked: list[Lane], others: list[Lane]) -> list[list[Lane]]:
        """Groups of lanes. Each gets its own slice of time, so that neither starves the other."""
        return [asked, others]

    def begin_slice(self) -> None:
        self._deadline = time.perf_counter() + self._seconds

    def allows_turn(self) -> bool:
        return time.perf_counter() < self._deadline

    def allows_replay(self) -> bool:
        """Whether actors may go on catching up under the lock. They get a quarter of a slice."""
        return time.perf_counter() < self._deadline - self._seconds * 0.75

    def allows_round(self, done: int) -> bool:
        """Whether work that a batch has caused may run before that batch commits."""
        return done < 4 and self.allows_turn()

    def is_interrupt(self, error: BaseException) -> bool:
        """Whether an exception ends the whole step, as a simulated crash does."""
        return False

    def round_ended(self, reports: list[TurnReport]) -> None:
        """A place to look at turns before they commit."""

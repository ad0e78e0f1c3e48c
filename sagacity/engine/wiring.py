"""What a dispatcher is given. A simulation gives it other ids, pace, workers and store."""

import itertools
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sagacity.actors.registry import Registry
from sagacity.config import Config
from sagacity.engine.lanes import Lane
from sagacity.journal.store import Store
from sagacity.observability.telemetry import Telemetry

if TYPE_CHECKING:
    from sagacity.engine.host import Host


def id_maker(now: Callable[[], int]) -> Callable[[], str]:
    """Unique ids that sort by time, so that indexes on them grow at one end."""
    counter = itertools.count(secrets.randbits(75))
    return lambda: (now() << 76 | next(counter)).to_bytes(16).hex()


class BatchPolicy:
    """The order in which lanes run, and where a batch ends."""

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

    def allows_round(self, done: int) -> bool:
        """Whether work that a batch has caused may run before that batch commits."""
        return done < 4 and self.allows_turn()

    def turn_ended(self, lane: Lane) -> None:
        """A place to look at an actor between turns."""


@dataclass(frozen=True)
class Wiring:
    store: Store
    registry: Registry
    config: Config
    telemetry: Telemetry
    new_id: Callable[[], str]
    pace: BatchPolicy
    host: "Host"
    background: bool = True

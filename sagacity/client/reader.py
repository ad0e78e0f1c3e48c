"""Reading committed data on a caller's behalf."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sagacity.actors.protocols import Behavior
from sagacity.actors.registry import Registry
from sagacity.engine.actor_cache import load
from sagacity.journal.queries import Session
from sagacity.journal.reports import Reports
from sagacity.journal.store import Store
from sagacity.model import NEVER
from sagacity.observability.telemetry import Telemetry


class Reader:
    """`registry` gives the rows their names and types. `check` refuses a call that is misplaced."""

    def __init__(
        self, store: Store, registry: Registry, telemetry: Telemetry, check: Callable[[], None]
    ) -> None:
        self._store, self.registry, self._telemetry, self.check = store, registry, telemetry, check

    def now(self) -> int:
        return self._store.now()

    @contextmanager
    def reports(self) -> Iterator[Reports]:
        self.check()
        with self._store.read() as session:
            yield Reports(session)

    def state(self, session: Session, behavior: Behavior, key: str, stop: int = NEVER) -> Any:
        return load(session, behavior, key, self._telemetry, stop)

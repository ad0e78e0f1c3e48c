"""Reads committed data on a caller's behalf."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from sagacity.client.states import States
from sagacity.client.status import cursor_lag
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.engine.cache.replays import load
from sagacity.journal.queries import Session
from sagacity.journal.reports import Reports
from sagacity.journal.store import Store
from sagacity.model import NEVER
from sagacity.observability.telemetry import Telemetry


class Reader:
    """Gives the client objects read access to the store.

    `registry` supplies the components' public names and types. `check` raises if the runtime may
    not be called: from inside a turn, after a fork, or once it is closed.
    """

    def __init__(
        self, store: Store, registry: Registry, telemetry: Telemetry, check: Callable[[], None]
    ) -> None:
        self._store, self.registry, self._telemetry, self.check = store, registry, telemetry, check
        self.current = States(store, telemetry, registry.setup.config.max_actors // 10).current

    def now(self) -> int:
        return self._store.now()

    @contextmanager
    def reports(self) -> Iterator[Reports]:
        self.check()
        with self._store.read() as session:
            yield Reports(session)

    def lag(self, reports: Reports, subscriber: str) -> int:
        return cursor_lag(reports, self.registry, subscriber, self._store.partitions)

    def state(
        self, behavior: Behavior, key: str, stop: int = NEVER, session: Session | None = None
    ) -> Any:
        """Rebuild an actor's state from its events before the sequence `stop`.

        Without a `session`, a session is borrowed for each page, so that other readers get a turn.
        """
        read = (lambda: nullcontext(session)) if session else self._store.read
        return load(read, behavior, key, self._telemetry, stop)

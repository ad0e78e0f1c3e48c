"""Reads committed data on a caller's behalf."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from sagacity.client.status import cursor_lag
from sagacity.components.copies import copy_of
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.engine.cache.replays import catch_up, load, started
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.lanes.actor import Actor
from sagacity.errors import UsageError
from sagacity.host.host import Host
from sagacity.journal.queries import Session
from sagacity.journal.reports import Reports
from sagacity.model import NEVER
from sagacity.observability.telemetry import Telemetry


class Reader:
    """Reads states and reports for callers. `registry` gives the rows their names and types."""

    def __init__(self, host: Host, registry: Registry, telemetry: Telemetry) -> None:
        self._store, self.registry, self._telemetry = host.store, registry, telemetry
        self.check, self.current = host.check, host.states.read
        serve_receipts(host, registry)

    def now(self) -> int:
        return self._store.now()

    @contextmanager
    def reports(self) -> Iterator[Reports]:
        self.check()
        with self._store.read() as session:
            yield Reports(session)

    def lag(self, reports: Reports, subscriber: str) -> int:
        return cursor_lag(reports, self.registry, subscriber, self._store.partitions)

    def states(self, behavior: Behavior, stops: Sequence[tuple[str, int]]) -> list[Any]:
        """Rebuild several states with shared queries, each from its events before a sequence."""
        actors = [started(behavior, key) for key, _ in stops]
        catch_up(self._store.read, actors, self._telemetry, NEVER)
        states = []
        for actor, (key, stop) in zip(actors, stops, strict=True):
            if actor.fault is not None:
                raise actor.fault
            is_newer = actor.state.next_sequence > stop
            states.append(self.state(behavior, key, stop) if is_newer else actor.state)
        return states

    def catch_up(self, actor: Actor, session: Session) -> Any:
        """Apply a stream's new events to an actor that the caller keeps, and return its state."""
        catch_up(lambda: nullcontext(session), [actor], self._telemetry, NEVER)
        if actor.fault is not None:
            raise actor.fault
        return actor.state

    def state(
        self, behavior: Behavior, key: str, stop: int = NEVER, session: Session | None = None
    ) -> Any:
        """Rebuild an actor's state from its events before the sequence `stop`.

        Without a `session`, a session is borrowed for each page, so that other readers get a turn.
        """
        read = (lambda: nullcontext(session)) if session else self._store.read
        return load(read, behavior, key, self._telemetry, stop)


def serve_receipts(host: Host, registry: Registry) -> None:
    """Let the receipts of the registry's components read their `state` through `host`."""
    for behavior in registry.behaviors:
        # The garbage collector does not track receipts, so they must not keep the host alive.
        behavior.read_state = partial(_state_after, weakref.ref(host), weakref.ref(behavior))


def _state_after(
    weak_host: weakref.ref[Host], weak_behavior: weakref.ref[Behavior], receipt: Receipt
) -> Any:
    if (host := weak_host()) is None or (behavior := weak_behavior()) is None:
        raise UsageError("the runtime is closed")
    host.check()
    if receipt._state is not None:
        return copy_of(receipt._state)
    return host.perform(partial(host.states.after, behavior, receipt), True, None)

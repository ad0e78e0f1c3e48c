"""Runs in-memory projectors. Each process reads the journal to build its own copy of each."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import nullcontext

from sagacity import limits
from sagacity.components.edits import edit_name
from sagacity.components.registry import Registry
from sagacity.components.subscriptions import delivery
from sagacity.engine.cache.states import States
from sagacity.interrupts import signal_safe
from sagacity.journal.records import Cursor, is_before
from sagacity.journal.store import Store
from sagacity.model import SECOND, Address
from sagacity.observability.telemetry import Telemetry
from sagacity.projectors.projector import ProjectorBehavior

_PAGE = 2_000


def followers_of(
    registry: Registry, store: Store, telemetry: Telemetry
) -> list["ProjectorFollower"]:
    """Return a follower for each of the registry's projectors that has `durable=False`."""
    projectors = [each for each in registry.behaviors if isinstance(each, ProjectorBehavior)]
    return [
        ProjectorFollower(each, store, telemetry)
        for each in projectors
        if each not in registry.durable
    ]


class ProjectorFollower:
    """Feeds the journal's events to one in-memory projector, and keeps its position.

    An in-memory projector has no lane and no dead letters, so a failing event is retried for as
    long as the runtime is open.
    """

    def __init__(self, behavior: ProjectorBehavior, store: Store, telemetry: Telemetry) -> None:
        self._store, self._telemetry = store, telemetry
        self.behavior = behavior
        self._around = behavior.setup.around_job or nullcontext
        self._lock = signal_safe(threading.Lock())
        self._is_queued = False
        self._needs_reset = True
        self._failures = 0
        self._retry_at = 0
        self.cursor: Cursor = [0] * store.partitions
        self.error: str | None = None
        self.missed: str | None = None
        self._built_at: int | None = None
        """Where the journal ended when the read model was last built. Earlier edits do no harm."""
        self._states = States(store, telemetry, behavior.setup.config)

    def is_idle(self, head: Cursor) -> bool:
        return self._failures >= self.behavior.retry.attempts or not is_before(self.cursor, head)

    def follow(self, head: Cursor, offload: Callable[[Callable[[], None]], None]) -> None:
        if self._is_queued or not is_before(self.cursor, head):
            return
        if self._store.ticks() >= self._retry_at:
            self._is_queued = True
            offload(self.catch_up)

    def rebuild(self) -> None:
        with self._lock:
            self.cursor, self._needs_reset = [0] * len(self.cursor), True
            with self._around():
                self._reset()
        self.catch_up()

    def _reset(self) -> None:
        """Empty the read model if a reset is due.

        If the reset fails, it stays due. Projecting into the old contents would count events twice.
        """
        if self._needs_reset:
            self.behavior.reset()
            self._needs_reset, self._built_at, self.missed = False, None, None

    def catch_up(self) -> None:
        """Project events up to the end of the journal. After an error, set a time to retry."""
        with self._lock:
            try:
                with self._around():
                    self._reset()
                    self._project_all()
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if not self._failures:
                    self._telemetry.trouble("projector_stalled", error, self.behavior.name)
                self._failures += 1
                self.error = limits.storable_text(f"{type(error).__name__}: {error}")
                delay = self.behavior.retry.delay_after(self._failures)
                self._retry_at = self._store.ticks() + int(delay * SECOND)
            else:
                self._failures, self.error = 0, None
            finally:
                self._is_queued = False

    def _project_all(self) -> None:
        while self._project_page():
            pass

    def _project_page(self) -> bool:
        """Project the next page of events, and return whether more events remain."""
        behavior = self.behavior
        with self._store.read() as session:
            head = session.heads().positions
            events, after = session.feed(self.cursor, head, list(behavior.sources), _PAGE)
        if self._built_at is None:
            self._built_at = max(head)
        project = behavior.projecting(self._telemetry, self._states.read)
        for event in events:
            if not event.is_history and event.position > self._built_at:
                edit = edit_name(event.component, event.type)
                self.missed = edit if edit in behavior.unhandled_edits else self.missed
                self._states.forget(Address(event.component, event.key))
            if behavior.takes(event):
                project(delivery(event, behavior.stored, ""))
                self._failures = 0
            self.cursor[event.part] = event.position
        self.cursor = after
        return is_before(after, head)

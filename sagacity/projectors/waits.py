"""Lets a caller wait until a projector has handled an event, or has been rebuilt."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sagacity.components.protocols import Behavior, Follower
from sagacity.engine.callers.futures import Future
from sagacity.engine.lanes.watches import NOT_YET
from sagacity.host.host import Host
from sagacity.journal.queries import Session
from sagacity.journal.records import Cursor, is_before
from sagacity.journal.store import Store
from sagacity.model import NEVER, Address, Seconds
from sagacity.projectors.projector import DurableProjectorBehavior


class ProjectorWaits:
    """Implements the calls that wait for one projector, whether durable or in memory."""

    def __init__(
        self, host: Host, store: Store, projector: Behavior, followers: Sequence[Follower]
    ) -> None:
        self._host, self._store, self._projector = host, store, projector
        self._follower = next((each for each in followers if each.behavior is projector), None)

    def wait_for(self, position: int | None, block: bool, timeout: Seconds | None) -> Any:
        """Wait until the projector has handled the event at `position`, or return a future.

        With no position, wait for every event that has committed by now.
        """
        if position is None:
            return self._wait_for_all(block, timeout)
        if type(position) is not int or not 0 <= position < NEVER:
            raise ValueError(
                f"a position is a whole number from 0 up, as in Receipt.position, not {position!r}"
            )

        def check(session: Session) -> Any:
            goal = [0] * self._store.partitions
            if event := session.event_at(position) if position else None:
                goal[event.part] = position
            elif position:  # No event has this position, perhaps because it was erased or expired.
                goal = [min(position, head) for head in session.heads().positions]
                # A position from a receipt is already committed, so it is never past the end.
                if max(goal) < position:
                    raise ValueError(f"no event of this store has the position {position}")
            return self._passed(session, goal)

        why = f"{self._projector.name} has not reached {position}"
        return self._host.until(check, why, block, timeout, self._needs)

    def _wait_for_all(self, block: bool, timeout: Seconds | None) -> Any:
        goal: Cursor = []

        def check(session: Session) -> Any:
            goal[:] = goal or session.heads().positions
            return self._passed(session, goal)

        why = f"{self._projector.name} has not caught up"
        return self._host.until(check, why, block, timeout, self._needs)

    def rebuild(self, block: bool, timeout: Seconds | None) -> Any:
        """Reset the projector and wait until it has caught up again, or return a future."""
        host, why = self._host, f"{self._projector.name} is still rebuilding"

        def begin() -> Any:
            goal = self._reset()
            return host.until(partial(self._passed, goal=goal), why, False, timeout, self._needs)

        rebuilt = host.future(timeout, why)
        rebuilt.needs = self._needs
        rebuilt.follow(host.perform(begin, False, None), Future.get)
        return rebuilt.get() if block else rebuilt

    def _needs(self, job: Address) -> bool:
        """Whether the wait depends on the jobs of the lane `job`."""
        return job.component == self._projector.stored

    def _passed(self, session: Session, goal: Cursor) -> Any:
        """Return None if the projector has handled every event up to `goal`, or else `NOT_YET`."""
        if self._follower:
            return NOT_YET if is_before(self._follower.cursor, goal) else None
        name = self._projector.stored
        cursor = session.cursors().get(name)
        is_behind = cursor is None or is_before(cursor, goal) or session.is_pending(name, max(goal))
        return NOT_YET if is_behind else None

    def _reset(self) -> Cursor:
        """Start the projector again from the first event, and return where the journal ends."""
        if self._follower:
            self._follower.rebuild()
            with self._store.read() as session:
                return session.heads().positions
        with self._store.transaction() as tx:
            assert isinstance(self._projector, DurableProjectorBehavior)
            self._projector.begin_rebuild(tx, self._store, self._host.new_id())
        return tx.heads.positions

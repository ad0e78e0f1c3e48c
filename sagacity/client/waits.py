"""Waiting for background work: all of it, or one projector's."""

from typing import Any

from sagacity.actors.projector import RESET
from sagacity.actors.protocols import Behavior
from sagacity.codec.packing import pack
from sagacity.engine.dispatcher import Dispatcher
from sagacity.engine.followers import Follower
from sagacity.engine.host import Host
from sagacity.engine.watches import NOT_YET
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, Cursor, CursorRow, InboxRow, is_before
from sagacity.model import NEVER, SIGNAL, Message


def drain(host: Host, block: bool, timeout: float | None) -> Any:
    def check(dispatcher: Dispatcher, session: Session) -> Any:
        if not (dispatcher.mailbox.is_empty() and dispatcher.scheduler.is_idle(session)):
            return NOT_YET
        head = session.heads().positions
        return None if all(follower.is_idle(head) for follower in host.followers) else NOT_YET

    return host.until(check, "work is still running; status() says where", block, timeout)


def _follower(host: Host, projector: Behavior) -> Follower | None:
    return next((each for each in host.followers if each.behavior is projector), None)


def _has_passed(host: Host, session: Session, projector: Behavior, goal: Cursor) -> bool:
    if follower := _follower(host, projector):
        return not is_before(follower.cursor, goal)
    cursor = session.cursors()[projector.stored].positions
    if cursor is None or is_before(cursor, goal):
        return False
    return not session.is_pending(projector.stored, max(goal))


def wait_for(
    host: Host, projector: Behavior, position: int, block: bool, timeout: float | None
) -> Any:
    if type(position) is not int or not 0 <= position < NEVER:
        raise ValueError(
            f"a position is a whole number from 0 up, as in Receipt.position, not {position!r}"
        )

    def check(_: object, session: Session) -> Any:
        goal = [0] * host.store.partitions
        if position:
            event = session.event_at(position)
            if not event:  # A receipt's position is committed, so waiting would not bring it.
                raise ValueError(f"no event of this store has the position {position}")
            goal[event.part] = position
        return None if _has_passed(host, session, projector, goal) else NOT_YET

    return host.until(check, f"{projector.name} has not reached {position}", block, timeout)


def rebuild(host: Host, projector: Behavior, block: bool, timeout: float | None) -> Any:
    def begin() -> Any:
        goal = _reset(host, projector)

        def check(_: object, session: Session) -> Any:
            return None if _has_passed(host, session, projector, goal) else NOT_YET

        return host.until(check, why, False, timeout)

    why = f"{projector.name} is still rebuilding"
    rebuilt = host.future(timeout, why)
    rebuilt.follow(host.perform(begin, False, None), lambda done: done.get())
    return rebuilt.get() if block else rebuilt


def _reset(host: Host, projector: Behavior) -> Cursor:
    """Start a projector again from the first event, and return where the journal ends."""
    if follower := _follower(host, projector):
        follower.rebuild()
        with host.store.read() as session:
            return session.heads().positions
    with host.store.transaction() as tx:
        # The reset runs once any job that was under way has lost its claim. It then moves
        # the cursor, which until then is unset, to the start.
        id, name = host.new_id(), projector.stored
        message = Message(name, "", SIGNAL, id, RESET, pack((0, {})), id, tx.now)
        earlier = []
        if tx.session.cursors()[name].positions is None:  # Another reset waits for such a job.
            earlier = [row.due or 0 for row in tx.session.lanes([(name, "")], 1)]
        row = InboxRow.of(message, host.store.partition(name, ""), max([tx.clear(name), *earlier]))
        tx.write(Changes(queued=[row], rows=[CursorRow(name, None)]))
    return tx.heads.positions

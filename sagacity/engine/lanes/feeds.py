"""Feeding subscribers: copying events from the journal to their lanes, and moving their cursors.

A subscriber with too many queued messages is not fed; its further events wait in the journal.

Finding the key of the actor for an event may run user code. While the process is looking for the
cause of a crash or a failed batch (`careful`), or if the event cannot be decoded, the event first
goes to the lane `ROUTING`. There a crash can be traced to the event, and it can be retried or held
like any other message.
"""

import functools
from collections.abc import Callable, Sequence

from sagacity.components.protocols import RunsJobs, Subscribes
from sagacity.components.subscriptions import delivery
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import UnknownShape
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    DAMAGED,
    Changes,
    Cursor,
    CursorRow,
    EventRow,
    Heads,
    InboxRow,
    is_before,
)
from sagacity.journal.writes import Transaction
from sagacity.model import Address

ROUTING = "(no key yet)"
Page = tuple[list[EventRow], Cursor]
Pages = Callable[[tuple[int, ...], tuple[str, ...], int], Page]


def subscribers_to_feed(
    session: Session, subscribers: Sequence[Subscribes], heads: Heads
) -> list[tuple[Subscribes, Cursor]]:
    """The subscribers that have unread events and room for more, each with its cursor."""
    cursors = session.cursors() if subscribers else {}
    found = []
    for behavior in subscribers:
        cursor = cursors.get(behavior.stored)  # A retired subscriber has no cursor.
        is_behind = cursor and is_before(cursor, heads.positions)
        if cursor and is_behind and not (heads.backlog and _is_full(session, behavior, heads)):
            found.append((behavior, cursor))
    return found


def _is_full(session: Session, behavior: Subscribes, heads: Heads) -> bool:
    """Whether a subscriber has enough queued messages that it should not be fed more yet."""
    name = behavior.stored
    if behavior.has_one_lane:
        return bool(session.lanes([Address(name, "")], 1))
    if behavior.reads_key and session.lanes([Address(name, ROUTING)], 1):
        return True
    window = behavior.setup.config.batch_size
    return isinstance(behavior, RunsJobs) and session.has_in_hand(
        name, len(heads.positions), window
    )


def pages_of(tx: Transaction) -> Pages:
    """Return a cached reader of events, so subscribers with equal cursors and sources share a
    query."""

    @functools.cache
    def page(cursor: tuple[int, ...], sources: tuple[str, ...], size: int) -> Page:
        return tx.session.feed([*cursor], tx.heads.positions, sources, size)

    return page


def feed(
    tx: Transaction,
    pages: Pages,
    behavior: Subscribes,
    cursor: Cursor,
    lanes: Lanes,
    code: UserCode,
    careful: bool,
) -> bool:
    """Deliver a subscriber's next events to its lanes, and move its cursor past them.

    Return whether the subscriber reached the end of the journal without finding an event it wants.
    """
    name, size = behavior.stored, behavior.setup.config.batch_size
    page = (
        min(behavior.job_size, size)
        if isinstance(behavior, RunsJobs) and behavior.has_one_lane
        else size
    )
    for _ in range(size // page):
        events, cursor = pages(tuple(cursor), tuple(behavior.sources), page)
        if events := [event for event in events if behavior.takes(event)]:
            break
    is_direct = not (careful and behavior.reads_key)
    for event in events:
        message = delivery(event, name, ROUTING)
        if is_direct:
            code.running = message
            try:
                key = behavior.route(message)
            except UnknownShape:
                # An event that cannot be decoded has no known lane. To keep the order, it and all
                # later events wait in the routing lane.
                key, is_direct = ROUTING, False
            finally:
                code.leave()
            message.key = key
        # The notice of an erasure or a rewrite must wait for its stream's events in other lanes.
        # Queue it in the inbox, so that those events are stored before it runs.
        is_in_order = event.is_history or behavior.keeps_stream_order
        if (part := lanes.partition(name, message.key)) in tx.parts and is_in_order:
            lanes.add_arrival(message)
        else:
            lanes.changes.queued.append(InboxRow.of(message, part, tx.now))
    lanes.changes.rows.append(CursorRow(name, cursor))
    return not (events or is_before(cursor, tx.heads.positions))


def give_back(
    session: Session, lane: Lane, changes: Changes, partition: Callable[[str, str], int]
) -> None:
    """After a failure in a subscriber's only lane, unqueue the events behind the failed event.

    The subscriber's cursor moves back, so those events are read from the journal again later.
    Nothing changes unless all of those events are loaded, and have known positions in the journal.
    """
    name, rest = lane.address.component, lane.entries[lane.done + 1 :]
    whole = [entry for entry in rest if entry.message.type != DAMAGED]
    origins = [(e.message.source, e.row.position) for e in whole if e.row and e.row.id]
    known = [(source, position) for source, position in origins if source and position]
    if (
        lane.beyond
        or not rest
        or len(known) < len(rest)
        or not (cursor := session.cursors().get(name))
    ):
        return
    for source, position in known:
        part = partition(*source.address)
        cursor[part] = min(cursor[part], position - 1)
    changes.rows.append(CursorRow(name, cursor))
    changes.consumed += [entry.row_to_write().id for entry in rest]
    lane.loaded, lane.entries = lane.done + 1, lane.entries[: lane.done + 1]

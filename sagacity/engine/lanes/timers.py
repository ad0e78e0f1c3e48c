"""Setting and firing timers. A timer that has fired can still be cancelled until its turn runs."""

from typing import cast

from sagacity.components.protocols import MakesAttempts
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    Changes,
    ResolutionRow,
    TimerRow,
    encode_message,
    readable_message,
)
from sagacity.model import Address, Message


def set_timer(changes: Changes, lane: Lane, name: str, timer: Message | None) -> None:
    """Set or replace the actor's timer of that name. Passing None cancels the timer."""
    row = None
    if timer is not None:
        body, is_pause = encode_message(timer), int(timer.note is not None)
        row = TimerRow(*lane.address, name, lane.part, timer.not_before, timer.id, body, is_pause)
    changes.timers[(*lane.address, name)] = row


def fire_due(
    session: Session, rows: list[TimerRow], lanes: Lanes, pauses_until: int | None
) -> None:
    """Put the messages of due timers in their lanes. A timer's row stays until its turn has run.

    `pauses_until` is given only just after a store outage. A pause, which is a timer for one of
    Sagacity's own short waits, is then postponed to that time instead of firing, because the outage
    may have delayed what it waits for. Other timers fire as usual.
    """
    for row in rows:
        lanes.changes.timers[row.component, row.key, row.name] = row
        row.due = pauses_until if row.is_pause else None
        if row.due is None:
            lanes.add_arrival(readable_message(row.component, row.key, row.body))
    if overdue := [Address(row.component, row.key) for row in rows if _is_deadline(row, lanes)]:
        for letter in session.holding_letters(overdue):
            behavior = cast(MakesAttempts, lanes.registry.by_stored[letter.component])
            lanes.changes.rows.append(ResolutionRow(letter.id, discarded=0))
            lanes.changes.letters.append(behavior.letter_after_deadline(letter))


def _is_deadline(row: TimerRow, lanes: Lanes) -> bool:
    behavior = lanes.registry.by_stored[row.component]
    return isinstance(behavior, MakesAttempts) and row.name == behavior.deadline_timer


def still_set(session: Session, fired: list[Message]) -> set[str]:
    """Return the ids of the stored timers that have the same actor and name as a `fired` timer."""
    return session.timer_ids([_name(timer) for timer in fired]) if fired else set()


def is_set(timer: Message, changes: Changes, stored: set[str]) -> bool:
    """Whether a fired timer has been neither cancelled nor replaced, in this round or before."""
    if _name(timer) in changes.timers:
        current = changes.timers[_name(timer)]
        return current is not None and current.id == timer.id
    return timer.id in stored


def _name(timer: Message) -> tuple[str, str, str]:
    return timer.component, timer.key, timer.timer or ""

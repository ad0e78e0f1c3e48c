"""Checking whether an application's code can read everything in a store. Nothing here writes."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sagacity.actors.dead_letters import DeadLetterQueue
from sagacity.components.protocols import Behavior, Setup
from sagacity.components.registry import Conflict, Registry
from sagacity.errors import CorruptRecord, SagacityError
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    DAMAGED,
    REMOVED,
    EventRow,
    InboxRow,
    LetterRow,
    TimerRow,
    readable_message,
)
from sagacity.model import EVENT, Message

_WITHOUT_DATA = "projector", "retention"


@dataclass
class Unreadable:
    """A group of stored values with the same component and type, unreadable for the same reason."""

    component: str
    type: str
    problem: str
    first_root: str
    count: int = 0


@dataclass
class Readability:
    """The result of `check_readability`: how many values were checked, and which failed."""

    events: int
    messages: int
    """The number of messages checked: queued messages, timers and dead letters."""
    unreadable: list[Unreadable]
    conflicts: list[Conflict]
    """The changed types for which a runtime would refuse to open the store."""


def reading_registry(components: Iterable[object]) -> Registry:
    """Build a registry of the components that is used only to read stored data."""
    return Registry([*components, DeadLetterQueue], Setup(only_reads=True))


def check_readability(
    session: Session, components: Iterable[object], ignored: Collection[str] = ()
) -> Readability:
    """Decode every stored event and message with `components`, and report the failures.

    Raise `DefinitionError` if a component is invalid, or its name conflicts with the store's.
    """
    registry = reading_registry(components)
    registry.adopt_names(session)
    conflicts = registry.conflicts(session)
    registry.adopt_shapes(session, despite_conflicts=True)
    skipped = {registry.stored_name(name) for name in ignored}
    skipped |= {row.stored_name for row in session.components() if row.kind in _WITHOUT_DATA}
    result = Readability(events=0, messages=0, unreadable=[], conflicts=conflicts)
    found: dict[tuple[str, str, str], Unreadable] = {}
    for each in _stored_values(session):
        if each.component.removesuffix("/steps") in skipped:
            continue
        result.events += isinstance(each, EventRow)
        result.messages += isinstance(each, Message)
        if problem := _problem(registry.by_stored.get(each.component), each):
            component = registry.public_name(each.component)
            # An upcaster's error may quote the value, so group by the text before any "(".
            key = component, each.type, problem.partition("(")[0]
            found.setdefault(key, Unreadable(component, each.type, problem, each.key)).count += 1
    result.unreadable = list(found.values())
    return result


def _stored_values(session: Session) -> Iterator[EventRow | Message]:
    """Yield every stored event and message, except for those that copy other stored data.

    The copies are rejection notices, and events that are queued for a subscriber.
    """
    for page in session.rows(EventRow):
        yield from (event.check() for event in page if event.is_history)
    kinds: list[Any] = [InboxRow, TimerRow, LetterRow]
    for row in (row for kind in kinds for page in session.rows(kind) for row in page):
        message = readable_message(row.component, row.key, row.body)
        is_in_inbox_too = isinstance(row, LetterRow) and row.holds
        if message.kind != EVENT and message.payload != REMOVED and not is_in_inbox_too:
            yield message


def _problem(behavior: Behavior | None, stored: EventRow | Message) -> str | None:
    if behavior is None:
        return "the application has no such component; if it was renamed, give previous_names="
    try:
        if stored.type == DAMAGED:
            raise CorruptRecord("it is damaged")
        if isinstance(stored, Message):
            behavior.read_packed(behavior.decode(stored))
        elif behavior.events is not None:
            behavior.read_packed(behavior.events.decode(stored.type, stored.payload))
    except Exception as error:
        return str(error) if isinstance(error, SagacityError) else repr(error)
    return None

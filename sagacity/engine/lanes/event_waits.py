"""Waking the followers of `Runtime.events` for which an event has been committed.

All of a process's followers share one query, which lists the new events. An index of the followers'
filters then finds those to wake. So a follower adds no work to a commit that it does not match.

A partition's events commit in order of position, but the whole journal's do not. The cursor of the
shared query therefore has a position for each partition, and passes over no event.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sagacity.engine.callers.futures import Future
from sagacity.errors import StoreUnavailable
from sagacity.journal.new_events import NewEvent, new_events
from sagacity.journal.queries import Session
from sagacity.journal.records import Cursor
from sagacity.journal.reports import EventFilter
from sagacity.model import NEVER

_MOST_LISTED = 10_000
"""The most events that one check lists. With more, every follower is woken to read for itself."""
_COLUMNS = "key", "correlation_id", "component", "type"
"""The columns that a follower can filter by, with the most selective first."""
_Term = tuple[str, str] | None
"""A column and its value, under which a wait is indexed. None is for a wait with no filter."""


class AwaitedEvent(NamedTuple):
    """What a follower waits for: an event that matches `filter`, past the position `after`."""

    filter: EventFilter
    after: int

    def terms(self) -> list[tuple[str, str]]:
        values = ((column, getattr(self.filter, column)) for column in _COLUMNS)
        return [(column, value) for column, value in values if value is not None]

    def matches(self, event: NewEvent) -> bool:
        is_selected = all(getattr(event, column) == value for column, value in self.terms())
        return is_selected and event.position > self.after


class EventWaits:
    """Completes each follower's future once the event that it awaits may have been committed."""

    def __init__(self) -> None:
        self._waits: dict[_Term, dict[Future[Any], AwaitedEvent]] = {}
        self._cursor: Cursor = []
        """The partitions' heads at the last check."""
        self._rewind_to = NEVER
        """The lowest position that a wait added since the last check has read up to."""

    def __bool__(self) -> bool:
        return bool(self._waits)

    def __iter__(self) -> Iterator[Future[Any]]:
        return iter([future for waits in [*self._waits.values()] for future in [*waits]])

    def update(self, future: Future[Any], awaited: AwaitedEvent) -> None:
        """Add a wait, or drop it if its future is done or its caller has stopped waiting."""
        term = next(iter(awaited.terms()), None)
        if future.is_wanted():
            if not self._waits:
                self._cursor = []  # No check has moved the cursor while nobody waited.
            self._waits.setdefault(term, {})[future] = awaited
            self._rewind_to = min(self._rewind_to, awaited.after)
        elif (waits := self._waits.get(term)) and waits.pop(future, None) and not waits:
            del self._waits[term]

    def check(self, session: Session) -> None:
        """Wake the followers that match an event which was committed since the last check."""
        heads = session.heads().positions
        cursor = [min(seen, self._rewind_to) for seen in self._cursor or heads]
        for future, awaited in self._to_wake(session, cursor, heads).items():
            future.set(None)
            self.update(future, awaited)
        self._cursor, self._rewind_to = heads, NEVER

    def _to_wake(
        self, session: Session, cursor: Cursor, heads: Cursor
    ) -> dict[Future[Any], AwaitedEvent]:
        try:
            events = new_events(session, cursor, heads, _MOST_LISTED)
        except StoreUnavailable:
            raise
        except Exception:  # A row is damaged. Only the followers that read the row should fail.
            events = None
        if events is None or len(events) == _MOST_LISTED:
            return {f: each for waits in self._waits.values() for f, each in waits.items()}
        found: dict[Future[Any], AwaitedEvent] = {}
        for event in events:
            for term in (None, *((column, getattr(event, column)) for column in _COLUMNS)):
                for future, awaited in self._waits[term].items() if term in self._waits else ():
                    if future not in found and awaited.matches(event):
                        found[future] = awaited
        return found

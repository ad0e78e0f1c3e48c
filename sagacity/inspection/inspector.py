"""The one door to the queries."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypedDict, TypeVar, Unpack

import msgspec

from sagacity.client.dead_letters import Filters, letter_rows
from sagacity.client.events import Selection
from sagacity.inspection import events, letters, runs, traces
from sagacity.inspection.events import Tail
from sagacity.inspection.views import (
    EventView,
    LetterGroup,
    LetterView,
    Page,
    RunDetail,
    RunView,
    StatusView,
    Throughput,
    Trace,
)
from sagacity.limits import checked_id
from sagacity.model import NEVER, Id, Seconds, to_datetime, to_seconds
from sagacity.runtime import Runtime

T = TypeVar("T")

TRACE_LIMIT = 10_000


class EventFilters(TypedDict, total=False):
    domain: str | None
    root: str | None
    correlation_id: str | None
    type: str | None


class Inspector:
    """Reads a runtime's store, and needs none of its components. Every call blocks.

    Bad input raises `ValueError`, and an unknown letter or run `LookupError`. Changes go through
    `runtime.dead_letters` and `runtime.run(id).cancel()`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._reader = runtime._reader

    def components(self) -> dict[str, str]:
        """The kind of every component that the store has known, under each of its names."""
        with self._reader.reports() as reports:
            return dict(sorted((row.name, row.kind) for row in reports.session.components()))

    def events(
        self,
        *,
        cursor: str | None = None,
        limit: int = 100,
        newest_first: bool = False,
        **filters: Unpack[EventFilters],
    ) -> Page[EventView]:
        after, before = 0, NEVER
        if cursor is not None:
            position = min(max(_read_cursor(cursor, int), 0), NEVER)
            after, before = (0, position) if newest_first else (position, NEVER)
        found = Selection(self._reader, **filters)
        rows = found.rows(0, before, newest_first=True) if newest_first else found.settled(after)
        views = (events.event_view(row, self._reader.registry) for row in rows)
        return _page(views, limit, lambda event: str(event.position))

    def tail(self, **filters: Unpack[EventFilters]) -> Tail:
        """A lazy reader of the events so far, and then of new ones."""
        return Tail(self._reader, Selection(self._reader, **filters))

    def trace(self, correlation_id: Id, *, limit: int = TRACE_LIMIT) -> Trace:
        """What a correlation id led to, as far as its first `limit` events and commands."""
        return traces.trace(self._reader, checked_id(correlation_id, "a correlation id"), limit)

    def scan_letters(
        self, id: str | None = None, *, after: str = "", **filters: Unpack[Filters]
    ) -> Iterator[LetterView]:
        rows = letter_rows(self._reader, id, filters, after)
        return (letters.letter_view(self._reader, each) for each in rows)

    def letters(
        self, *, cursor: str | None = None, limit: int = 100, **filters: Unpack[Filters]
    ) -> Page[LetterView]:
        after = checked_id(cursor, "a cursor") if cursor else ""
        return _page(self.scan_letters(after=after, **filters), limit, lambda letter: letter.id)

    def letter(self, id: str) -> LetterView:
        for letter in self.scan_letters(checked_id(id, "a dead letter's id")):
            return letter
        raise LookupError(f"there is no dead letter {id!r}; it may have been replayed or discarded")

    def letter_groups(self, *, domain: str | None = None, limit: int = 100) -> list[LetterGroup]:
        """List a group's letters with the filters `domain`, `component` and `error`."""
        return letters.letter_groups(self._reader, domain, limit)

    def scan_runs(
        self, *, state: str | None = None, workflow: str | None = None, cursor: str | None = None
    ) -> Iterator[RunView]:
        self._reader.check()
        after = _read_cursor(cursor, tuple[str, str]) if cursor else None
        for part in after or ():
            checked_id(part, "an id in a cursor")
        return runs.run_views(self._reader, state=state, workflow=workflow, after=after)

    def runs(
        self,
        *,
        state: str | None = None,
        workflow: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page[RunView]:
        views = self.scan_runs(state=state, workflow=workflow, cursor=cursor)
        return _page(views, limit, lambda run: json.dumps([run.id, run.workflow]))

    def run(self, id: Id, *, workflow: str | None = None) -> RunDetail:
        return runs.run_detail(self._reader, self.runtime.run(id, workflow=workflow))

    def status(self) -> StatusView:
        status = self.runtime.status()
        with self._reader.reports() as reports:
            position = max(reports.session.heads().positions)
        components = {
            name: each for name, each in sorted(status.components.items()) if name != letters.QUEUES
        }
        now = to_datetime(self._reader.now())
        return StatusView(
            self.runtime._store.location,
            now,
            position,
            components,
            status.dead_letters,
            status.runs,
            status.limits,
            status.crons,
            status.waiting,
        )

    def throughput(self, *, seconds: Seconds = 60, spans: int = 60) -> Throughput:
        return events.throughput(self._reader, to_seconds(seconds), spans)


def _page(views: Iterator[T], limit: int, cursor_of: Callable[[T], str]) -> Page[T]:
    if limit < 1:
        raise ValueError(f"a page holds at least 1 item, not {limit}")
    items = list(islice(views, limit + 1))
    return Page(items[:limit], cursor_of(items[limit - 1]) if len(items) > limit else None)


def _read_cursor(cursor: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(cursor, type=kind)
    except msgspec.DecodeError:
        raise ValueError(
            f"{cursor!r} is not the cursor of such a page; pass a page's `next`"
        ) from None

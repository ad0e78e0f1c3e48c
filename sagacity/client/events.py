"""Reads the journal's events for a caller, a page at a time."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Self

from msgspec.structs import replace

from sagacity.client.reader import Reader
from sagacity.engine.callers.answers import stored_event
from sagacity.engine.callers.futures import Future, in_job
from sagacity.engine.lanes.event_waits import AwaitedEvent
from sagacity.engine.lanes.watches import Watch
from sagacity.errors import StoreUnavailable, UsageError
from sagacity.host.host import Host
from sagacity.journal.records import Cursor, EventRow
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.sql import PAGE_BYTES
from sagacity.limits import checked_id, optional_id
from sagacity.model import NEVER, Id, StoredEvent

_PAGE = 500
_position = attrgetter("position")


class Selection:
    """Reads the stored rows of the events that match a caller's filters."""

    def __init__(
        self,
        reader: Reader,
        domain: str | None = None,
        root: Id | None = None,
        correlation_id: Id | None = None,
        type: str | None = None,
    ) -> None:
        reader.check()
        self._reader = reader
        self.filter = EventFilter(
            domain and reader.registry.stored_name(checked_id(domain, "domain")),
            optional_id(root, "root"),
            optional_id(correlation_id, "correlation_id"),
            type and checked_id(type, "type"),
        )

    def rows(
        self, after: int = 0, before: int = NEVER, *, newest_first: bool = False
    ) -> Iterator[EventRow]:
        """Iterate over the matching events strictly between two positions."""
        if self.filter.key is None:
            return self._pages(Reports.events, self.filter, after, before, newest_first)
        return self._of_root(after, before, newest_first)

    def settled(self, after: int) -> Iterator[EventRow]:
        """Iterate over the matching events past a position, as far as `Session.horizon`.

        No later commit can add an event between those that this yields.
        """
        yield from self.rows(after, self.horizon() + 1)

    def horizon(self) -> int:
        with self._reader.reports() as reports:
            return reports.session.horizon()

    def recent(self, after: int, before: int) -> Iterator[EventRow]:
        """Like `rows`, but always scan by position. For a short range of positions, that is quicker
        than reading a root's whole stream."""
        return self._pages(Reports.events, self.filter, after, before, False)

    def between(self, cursor: Cursor, heads: Cursor) -> Iterator[EventRow]:
        """Iterate over the matching events that were committed between two readings of the heads.

        Rejection notices are included. Positions are in commit order only within a partition, so
        each partition is read separately.
        """
        parts = [
            self._pages(Reports.events, replace(self.filter, part=part), seen, head + 1, False)
            for part, (seen, head) in enumerate(zip(cursor, heads, strict=True))
            if seen < head
        ]
        return heapq.merge(*parts, key=_position)

    def _pages(
        self,
        query: Callable[..., list[EventRow]],
        filter: EventFilter,
        low: int,
        high: int,
        backwards: bool,
        order: str = "position",
    ) -> Iterator[EventRow]:
        """Yield `query`'s rows whose field `order` is strictly between `low` and `high`.

        A session is borrowed for each page, and returned before the page's rows are yielded.
        """
        while True:
            with self._reader.reports() as reports:
                rows = query(reports, filter, low, high, _PAGE, backwards=backwards)
            if not rows:
                return
            yield from rows
            last = getattr(rows[-1], order)
            low, high = (low, last) if backwards else (last, high)

    def _of_root(self, after: int, before: int, backwards: bool) -> Iterator[EventRow]:
        """Yield one root's events in order of position, merged from its stream in each component.

        The stream index is ordered by sequence, so each stream is read separately.
        """
        streams, query = [], partial(Reports.stream, positions=(after, before))
        with self._reader.reports() as reports:
            names = {row.stored_name for row in reports.session.components()}
            for name in names if self.filter.component is None else [self.filter.component]:
                stream = replace(self.filter, component=name)
                streams.append(self._pages(query, stream, -1, NEVER, backwards, "sequence"))
                notices = [at for at in reports.notices(stream) if after < at < before]
                streams.append(self._at(notices[::-1] if backwards else notices))
        yield from heapq.merge(*streams, key=_position, reverse=backwards)

    def _at(self, positions: list[int]) -> Iterator[EventRow]:
        for position in positions:
            with self._reader.reports() as reports:
                row = reports.session.event_at(position)
            yield from filter(None, [row])


class Events:
    """An iterator over stored events, oldest first. Use it with `for` or with `async for`."""

    def __init__(
        self, host: Host, reader: Reader, selection: Selection, after: int, follows: bool
    ) -> None:
        self._host, self._registry, self._selection = host, reader.registry, selection
        self._follows = follows
        """Whether to wait for new events at the end of the journal, instead of stopping."""
        self._after = after
        """The position up to which every event has been read."""
        self._horizon: int | None = None
        self._rows: Iterator[EventRow] | None = None
        self._ahead: list[EventRow] = []
        self._page: Future[list[EventRow]] | None = None
        """The read in progress. It is kept when an `await` is cancelled, or its events would be
        skipped."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> StoredEvent:
        with self._until_closed():
            while not self._ahead:
                self._ahead = self._read_page()
                if self._ahead or not self._follows:
                    break
                self._next_match().get()
        if not self._ahead:
            raise StopIteration
        return stored_event(self._ahead.pop(), self._registry)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StoredEvent:
        with self._until_closed():
            while not self._ahead:
                if self._page is None or self._page.error:
                    self._page = self._host.perform(self._read_page, False, None)
                self._ahead, self._page = await self._page, None
                if self._ahead or not self._follows:
                    break
                await self._next_match()
        if not self._ahead:
            raise StopAsyncIteration
        return stored_event(self._ahead.pop(), self._registry)

    def _read_page(self) -> list[EventRow]:
        """Read the next page, reversed so that `pop()` gives the next event.

        An iterator that follows the journal treats a store outage as a time with no new events.
        """
        with suppress(*[StoreUnavailable] if self._follows else []):
            return self._read_on()
        return []

    def _read_on(self) -> list[EventRow]:
        selection, rows, page, size = self._selection, self._rows, [], 0
        self._rows = None  # If this read raises, the next read starts again from `_after`.
        if self._horizon is None or (self._follows and self._after >= self._horizon):
            self._horizon, rows = selection.horizon(), None
        if rows is None:
            is_short = self._follows and self._horizon - self._after <= 20 * _PAGE
            rows = (selection.recent if is_short else selection.rows)(
                self._after, self._horizon + 1
            )
        for row in rows:
            page.append(row)
            size += len(row.payload)
            if len(page) == _PAGE or size > PAGE_BYTES:
                self._rows, self._after = rows, row.position
                break
        else:
            self._rows, self._after = rows, max(self._after, self._horizon)
        return page[::-1]

    def _next_match(self) -> Future[None]:
        """Return a future that completes once a matching event past `_after` has been committed.

        It may also complete when there is no such event.
        """
        match: Future[None] = self._host.future(None, "no new event has come")
        match.needs, match.is_patient = lambda _: False, True
        if job := in_job.get():
            job.step_aside()
        awaited = AwaitedEvent(self._selection.filter, self._after)
        match.on_change = partial(self._host.watch, Watch(match, lambda _: None, event=awaited))
        match.on_change()
        return match

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        """Let an iterator that follows the journal end quietly when the runtime closes."""
        try:
            yield
        except UsageError:
            if self._host.is_open() or not self._follows:
                raise

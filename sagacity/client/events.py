"""Reading the journal's events, a page at a time."""

import heapq
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Self

from msgspec.structs import replace

from sagacity.client.reader import Reader
from sagacity.engine.answers import stored_event
from sagacity.engine.futures import Future
from sagacity.engine.host import Host
from sagacity.journal.records import Cursor, EventRow
from sagacity.journal.reports import EventFilter, Reports
from sagacity.limits import checked_id, optional_id
from sagacity.model import NEVER, Id, StoredEvent

_PAGE = 500
_position = attrgetter("position")


class Selection:
    """The rows of the events that match some filters."""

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
        self._filter = EventFilter(
            domain and reader.registry.stored_name(checked_id(domain, "domain")),
            optional_id(root, "root"),
            optional_id(correlation_id, "correlation_id"),
            type and checked_id(type, "type"),
        )

    def rows(
        self, after: int = 0, before: int = NEVER, *, newest_first: bool = False
    ) -> Iterator[EventRow]:
        """Those strictly between two positions."""
        if self._filter.key is None:
            return self._pages(Reports.events, self._filter, after, before, newest_first)
        return self._of_root(after, before, newest_first)

    def settled(self, after: int) -> Iterator[EventRow]:
        """Those past a position, with none among them that may be missing until a later commit."""
        with self._reader.reports() as reports:
            horizon = reports.session.horizon()
        yield from self.rows(after, horizon + 1)

    def between(self, cursor: Cursor, heads: Cursor) -> Iterator[EventRow]:
        """Those committed between two readings of the partitions' heads, notices included.

        Positions are in commit order only within a partition, so each is read by itself.
        """
        parts = [
            self._pages(Reports.events, replace(self._filter, part=part), seen, head + 1, False)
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
        while True:
            with self._reader.reports() as reports:
                rows = query(reports, filter, low, high, _PAGE, backwards=backwards)
            if not rows:
                return
            yield from rows
            last = getattr(rows[-1], order)
            low, high = (low, last) if backwards else (last, high)

    def _of_root(self, after: int, before: int, backwards: bool) -> Iterator[EventRow]:
        """A stream's index is ordered by sequence, so each stream is read by itself."""
        streams, query = [], partial(Reports.stream, positions=(after, before))
        with self._reader.reports() as reports:
            names = {row.stored_name for row in reports.session.components()}
            for name in names if self._filter.component is None else [self._filter.component]:
                stream = replace(self._filter, component=name)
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
    """Stored events, oldest first. Iterate with `for` or with `async for`."""

    def __init__(self, host: Host, reader: Reader, rows: Iterator[EventRow]) -> None:
        self._host = host
        self._events = (stored_event(row, reader.registry) for row in rows)
        self._ahead: list[StoredEvent] = []
        self._page: Future[list[StoredEvent]] | None = None
        """The read in progress. It outlives a cancelled `await`, or its events would be skipped."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> StoredEvent:
        return self._ahead.pop() if self._ahead else next(self._events)

    def _read_page(self) -> list[StoredEvent]:
        return list(islice(self._events, _PAGE))[::-1]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StoredEvent:
        if not self._ahead:
            self._page = page = self._page or self._host.perform(self._read_page, False, None)
            self._ahead, self._page = await page, None
        if not self._ahead:
            raise StopAsyncIteration
        return self._ahead.pop()

"""Reading the journal's events, a page at a time."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Self

from sagacity.actors.answers import stored_event
from sagacity.actors.host import Host
from sagacity.journal.records import EventRow
from sagacity.journal.reports import Conditions
from sagacity.limits import checked_id
from sagacity.model import StoredEvent

_PAGE = 500


class Events:
    """Stored events, oldest first. Iterate with `for` or with `async for`."""

    def __init__(
        self,
        host: Host,
        domain: str | None,
        root: str | None,
        correlation_id: str | None,
        type: str | None,
        after: int,
    ) -> None:
        host.check()
        self._host = host
        self._component = domain and host.registry.stored_name(checked_id(domain, "domain"))
        self._filters: Conditions = {
            "e.correlation_id = ?": correlation_id and checked_id(correlation_id, "correlation_id"),
            "e.type = ?": type and checked_id(type, "type"),
        }
        self._after = after
        rows = (
            self._by_position()
            if root is None
            else self._of_root(root and checked_id(root, "root"))
        )
        self._events = (stored_event(row, host.registry) for row in rows)
        self._ahead: list[StoredEvent] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> StoredEvent:
        return self._ahead.pop() if self._ahead else next(self._events)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StoredEvent:
        if not self._ahead:
            page = self._host.perform(lambda: list(islice(self._events, _PAGE)), False, None)
            self._ahead = (await page)[::-1]
        if not self._ahead:
            raise StopAsyncIteration
        return self._ahead.pop()

    def _pages(self, conditions: Conditions, column: str, last: int) -> Iterator[EventRow]:
        while True:
            self._host.check()
            with self._host.store.read() as session:
                wanted = {**self._filters, **conditions, f"e.{column} > ?": last}
                rows = session.events(wanted, f"e.{column}", _PAGE)
            if not rows:
                return
            yield from rows
            last = getattr(rows[-1], column)

    def _by_position(self) -> Iterator[EventRow]:
        return self._pages({"e.component = ?": self._component}, "position", self._after)

    def _of_root(self, root: str) -> Iterator[EventRow]:
        """A stream's index is ordered by sequence, so each stream is read by itself."""
        streams = []
        with self._host.store.read() as session:
            names = {row[1] for row in session.components()}
            for name in names if self._component is None else [self._component]:
                stream: Conditions = {"e.key = ?": root, "e.component = ?": name}
                streams.append(
                    self._pages({**stream, "e.position >= ?": self._after + 1}, "sequence", -1)
                )
                streams.append(self._notices(session.notices(name, root)))
        yield from heapq.merge(*streams, key=lambda row: row.position)

    def _notices(self, positions: list[int]) -> Iterator[EventRow]:
        for position in positions:
            if position > self._after:
                with self._host.store.read() as session:
                    rows = session.events({**self._filters, "e.position = ?": position}, "1", 1)
                yield from rows

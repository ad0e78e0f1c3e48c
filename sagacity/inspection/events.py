"""Queries about events: searching backwards, following new events, and measuring throughput."""

from collections.abc import Iterator
from itertools import islice, pairwise

from sagacity import clock
from sagacity.client.events import Selection
from sagacity.client.reader import Reader
from sagacity.components.registry import Registry
from sagacity.inspection.plain import data_of
from sagacity.inspection.views import EventView, Throughput
from sagacity.journal.records import Cursor, EventRow
from sagacity.journal.reports import Reports
from sagacity.metadata import unpacked
from sagacity.model import SECOND, to_datetime

_STRETCH = 100_000
"""How many positions `scan_back` searches between two checks of its deadline."""


def event_view(row: EventRow, registry: Registry) -> EventView:
    return EventView(
        row.position,
        registry.public_name(row.component),
        row.key,
        row.sequence,
        row.type,
        data_of(row.payload),
        row.correlation_id,
        row.causation_id,
        to_datetime(row.at),
        unpacked(row.metadata),
    )


def scan_back(
    selection: Selection, before: int, count: int, seconds: float
) -> tuple[list[EventRow], int]:
    """Search backwards from the position `before` for up to `count` events, newest first.

    This is for filters that have no index, so the search stops after about `seconds`. Return the
    events, and the lowest position that was searched.
    """
    rows, deadline = list[EventRow](), clock.seconds() + seconds
    before = min(before, selection.horizon() + 1)
    while before > 1 and len(rows) < count:
        after = max(before - _STRETCH, 0)
        rows += islice(selection.rows(after, before, newest_first=True), count - len(rows))
        before = after + 1
        if clock.seconds() >= deadline:
            break
    return rows, before


class Tail:
    """Reads the existing events, and then each new event.

    No event is missed or repeated, in whatever order the partitions commit.
    """

    def __init__(self, reader: Reader, selection: Selection) -> None:
        self._reader = reader
        self._selection = selection
        self._cursor = self._heads()

    def past(self, after: int = 0, last: int | None = None) -> Iterator[EventView]:
        """Return the events that precede those of `news`: all, or only the `last` so many."""
        heads = self._cursor
        listed = self._selection.rows(after, max(heads) + 1, newest_first=last is not None)
        rows: Iterator[EventRow] = (row for row in listed if row.position <= heads[row.part])
        if last is not None:
            rows = reversed(list(islice(rows, last)))
        return (event_view(row, self._reader.registry) for row in rows)

    def news(self) -> Iterator[EventView]:
        """Return the events committed since the previous call. Read all before calling again."""
        seen, self._cursor = self._cursor, self._heads()
        rows = self._selection.between(seen, self._cursor)
        return (event_view(row, self._reader.registry) for row in rows)

    def _heads(self) -> Cursor:
        with self._reader.reports() as reports:
            return reports.session.heads().positions


def throughput(reader: Reader, seconds: float, spans: int) -> Throughput:
    """Count the events in each of the last `spans` intervals of `seconds`.

    A count is a difference of positions, so on PostgreSQL it includes the positions of transactions
    that were rolled back. Imported events have times of their own, and are counted by those.
    """
    width = int(seconds * SECOND)
    if width < 1 or spans < 1:
        raise ValueError("throughput needs at least one span, of more than 0 seconds")
    with reader.reports() as reports:
        end = max(reports.session.heads().positions) + 1
        start = reader.now() - spans * width
        firsts = _positions_at(reports, [start + index * width for index in range(spans)], end)
        ranges = [*pairwise([*firsts, end])]
        imported = reports.imported_in(ranges)
        by_own_time = reports.imported_since(firsts[0], start, width)
    counts = [
        stop - first - imported[index] + by_own_time.get(index, 0)
        for index, (first, stop) in enumerate(ranges)
    ]
    return Throughput(to_datetime(start), seconds, counts)


def _positions_at(reports: Reports, times: list[int], end: int) -> list[int]:
    """For each time, return the position that follows the last event recorded before that time.

    Event times have no index. But apart from imports they rise with positions, so this is a binary
    search.
    """
    ranges = dict.fromkeys(times, (1, end))
    while halves := {
        at: ((low + high) // 2, high) for at, (low, high) in ranges.items() if low < high
    }:
        wanted = sorted(set(halves.values()))
        firsts = dict(zip(wanted, reports.first_recorded(wanted), strict=True))
        for at, (middle, high) in halves.items():
            position, time = firsts[middle, high]
            is_earlier = position and time < at
            ranges[at] = (position + 1, high) if is_earlier else (ranges[at][0], middle)
    return [low for low, _ in ranges.values()]

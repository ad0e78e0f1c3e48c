"""Listing the runs that match a filter."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain, islice
from typing import Any, overload

from sagacity.client.reader import Reader
from sagacity.host.host import Host
from sagacity.journal.records import StatusRow
from sagacity.journal.run_listings import Bounds, RunFilter, labels_of, matching_runs
from sagacity.limits import checked_id
from sagacity.metadata import packed, unpacked
from sagacity.model import NEVER, Metadata, to_datetime, to_micros
from sagacity.workflows.handles.runs import Run
from sagacity.workflows.history.events import SagaState

Period = tuple[datetime | None, datetime | None]
"""From a time, up to but not including a later time. None leaves that end open."""
_PAGE = 1_000


@dataclass(frozen=True)
class RunSummary:
    """A run's state, times and metadata, as they were when the run was listed."""

    state: SagaState
    started_at: datetime | None
    """When the run was started, even if it then waited in a queue. None if it has only been sent
    messages."""
    ended_at: datetime | None
    is_cancelled: bool
    metadata: dict[str, str]


class ListedRun(Run[Any]):
    """A run in a listing. Its `summary` came with the listing, and needs no further read."""

    def __init__(self, host: Host, reader: Reader, row: StatusRow) -> None:
        super().__init__(host, reader, row.component, row.key)
        self._row = row

    @cached_property
    def summary(self) -> RunSummary:
        row, state = self._row, SagaState(self._row.status)
        return RunSummary(
            state=state,
            started_at=to_datetime(row.started) if row.started else None,
            ended_at=to_datetime(row.since) if state.is_terminal and row.since else None,
            is_cancelled=bool(row.is_cancelled),
            metadata=unpacked(row.metadata),
        )


class RunListing(Sequence[ListedRun]):
    """The runs that match a filter. The first 1,000 are read at once, and the rest on demand.

    A loop over the listing holds only a page of runs at a time. `len` and an index past the first
    page read all the runs, and keep them.
    """

    def __init__(self, host: Host, reader: Reader, filter: RunFilter, limit: int | None) -> None:
        if limit is not None and limit < 0:
            raise ValueError(f"limit= must be 0 or more, not {limit}")
        self._host, self._reader, self._filter = host, reader, filter
        self._limit = NEVER if limit is None else limit
        size = min(self._limit, _PAGE)
        self._rows = [*islice(status_rows(reader, filter, None, size), size)]
        self._is_whole = len(self._rows) < _PAGE

    def _rest(self) -> Iterator[StatusRow]:
        if self._is_whole:
            return iter(())
        rows = status_rows(self._reader, self._filter, self._filter.cursor_after(self._rows[-1]))
        return islice(rows, self._limit - len(self._rows))

    def __iter__(self) -> Iterator[ListedRun]:
        return map(self._run, chain(self._rows, self._rest()))

    async def __aiter__(self) -> AsyncIterator[ListedRun]:
        page, rest = self._rows, None if self._is_whole else self._rest()
        while page:
            for row in page:
                yield self._run(row)
            page = await self._host.read(lambda: [*islice(rest, _PAGE)], False) if rest else []

    def _run(self, row: StatusRow) -> ListedRun:
        return ListedRun(self._host, self._reader, row)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __len__(self) -> int:
        self._rows, self._is_whole = [*self._rows, *self._rest()], True
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> ListedRun: ...
    @overload
    def __getitem__(self, index: slice) -> list[ListedRun]: ...
    def __getitem__(self, index: int | slice) -> ListedRun | list[ListedRun]:
        bounds = (
            (index.start or 0, index.stop, index.step or 1)
            if isinstance(index, slice)
            else (index,)
        )
        if not all(each is not None and 0 <= each < _PAGE for each in bounds):
            len(self)
        found = self._rows[index]
        return [*map(self._run, found)] if isinstance(found, list) else self._run(found)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunListing | list) and [*self] == [*other]

    def __repr__(self) -> str:
        return f"[{', '.join([*map(repr, self[:10]), *['...'] * (len(self._rows) > 10)])}]"


def status_rows(
    reader: Reader, filter: RunFilter, after: tuple[int, str, str] | None, size: int = _PAGE
) -> Iterator[StatusRow]:
    """Yield the status of each run that matches, reading `size` of them at a time."""
    while True:
        with reader.reports() as reports:
            page = matching_runs(reports.session, filter, after, size)
        yield from page
        if len(page) < size:
            return
        after = filter.cursor_after(page[-1])


def run_filter(
    reader: Reader,
    *,
    state: str | None = None,
    workflow: str | None = None,
    metadata: Metadata | None = None,
    started: Period | None = None,
    ended: Period | None = None,
    cancelled: bool | None = None,
) -> RunFilter:
    """Check a caller's filters, and convert them to the store's terms."""
    if state is not None and state not in list(SagaState):
        raise ValueError(f"{state!r} is not a SagaState; there are {', '.join(SagaState)}")
    if not isinstance(cancelled, bool | None):
        raise TypeError(f"cancelled= is True, False or None, not {cancelled!r}")
    stored_name = reader.registry.stored_name
    return RunFilter(
        component=stored_name(checked_id(workflow, "workflow")) if workflow else None,
        status=state and SagaState(state).value,
        labels=labels_of(unpacked(packed(metadata))),
        started=_bounds(started, "started"),
        ended=_bounds(ended, "ended"),
        is_cancelled=cancelled,
    )


def _bounds(period: object, option: str) -> Bounds | None:
    match period:
        case None:
            return None
        case (datetime() | None as first, datetime() | None as last):
            low, high = to_micros(first) if first else 1, to_micros(last) if last else NEVER
            if first and low > high:
                raise ValueError(f"{option}= must begin before it ends, and {first} is past {last}")
            return max(low, 1), high
    raise TypeError(f"{option}= takes a pair of datetimes, of which either may be None")

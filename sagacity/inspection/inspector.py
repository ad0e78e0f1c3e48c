"""`Inspector`, the public entry point to the queries about a store."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal, TypedDict, TypeVar, Unpack

import msgspec

from sagacity.client.dead_letters import Filters
from sagacity.client.events import Selection
from sagacity.client.reader import Reader
from sagacity.client.status import read_waiting
from sagacity.components.items import Item
from sagacity.inspection import events, letters, roots, runs, traces
from sagacity.inspection.events import Tail
from sagacity.inspection.matches import matches
from sagacity.inspection.operations import read_operations
from sagacity.inspection.runs import RunAtCursor
from sagacity.inspection.views import (
    EditView,
    EventView,
    LetterGroup,
    LetterView,
    Match,
    Page,
    RefusalView,
    ResolutionView,
    RunDetail,
    RunView,
    Stall,
    StateView,
    StatusView,
    StepView,
    Throughput,
    Trace,
)
from sagacity.journal.records import QUEUES, EventRow
from sagacity.limits import checked_id
from sagacity.model import (
    NEVER,
    Address,
    Id,
    Metadata,
    Seconds,
    Waiting,
    to_datetime,
    to_micros,
    to_seconds,
)
from sagacity.runtime import Runtime
from sagacity.workflows.handles.listings import Period, run_filter

T = TypeVar("T")

TRACE_LIMIT = 10_000
RunOrder = Literal["id", "wait"]
_Time = Annotated[int, msgspec.Meta(ge=0, le=NEVER)]


class EventFilters(TypedDict, total=False):
    """The keyword arguments that select events."""

    domain: str | None
    root: str | None
    correlation_id: str | None
    type: str | None


class RunFilters(TypedDict, total=False):
    """The keyword arguments that select and order runs."""

    state: str | None
    workflow: str | None
    order: RunOrder
    """"id" lists runs by id. "wait" lists only unfinished runs, the longest wait first."""
    waits_for: str | None
    """Selects runs by their kind of wait, as in `status().waiting`. Implies `order="wait"`."""
    metadata: Metadata | None
    """This and the next three are as in `Runtime.runs`."""
    started: Period | None
    ended: Period | None
    cancelled: bool | None


class Inspector:
    """Read-only queries about a runtime's store. Only `state` needs a component's code, which
    is the runtime's own or among `components`.

    Every call blocks. Bad input raises `ValueError`, and an unknown dead letter or run raises
    `LookupError`. To make changes, use `runtime.dead_letters` and `runtime.run(id).cancel()`.
    """

    def __init__(self, runtime: Runtime, components: Iterable[object] = ()) -> None:
        self.runtime = runtime
        self._states = roots.States(components)

    @property
    def _reader(self) -> Reader:
        """The runtime's reader, with component names reloaded, as a deploy may change them."""
        with (reader := self.runtime._reader).reports() as reports:
            reader.registry.learn_names(reports.session.components())
        return reader

    def now(self) -> datetime:
        """Return the current time by the store's clock."""
        return to_datetime(self.runtime._reader.now())

    def find(self, text: str) -> list[Match]:
        """Find the correlations, runs, streams, dead letters and letter groups with an id.

        `text` is the id or `domain/root`, and may have spaces around it.
        """
        return matches(self._reader, text)

    def components(self) -> dict[str, str]:
        """Return the kind of each component in the store, by its current and previous names."""
        with self._reader.reports() as reports:
            return dict(sorted((row.name, row.kind) for row in reports.session.components()))

    def events(
        self,
        *,
        cursor: str | None = None,
        limit: int = 100,
        newest_first: bool = False,
        patience: Seconds | None = None,
        **filters: Unpack[EventFilters],
    ) -> Page[EventView]:
        """Return a page of the events that match the filters.

        Filtering only by domain or type uses no index, and can be slow. With `newest_first`,
        `patience` limits the time of such a search. The page may then be short, and its `next`
        continues from where the search stopped.
        """
        after, before, reader = 0, NEVER, self._reader
        if cursor is not None:
            position = min(max(_read_cursor(cursor, int), 0), NEVER)
            after, before = (0, position) if newest_first else (position, NEVER)
        found, reached = Selection(reader, **filters), 0
        rows: Iterable[EventRow]
        if not newest_first:
            rows = found.settled(after)
        elif patience is None or filters.get("root") or filters.get("correlation_id"):
            rows = found.rows(0, before, newest_first=True)
        else:
            rows, reached = events.scan_back(found, before, limit + 1, to_seconds(patience))
        views = (events.event_view(row, reader.registry) for row in rows)
        page = _page(views, limit, lambda event: str(event.position))
        return Page(page.items, str(reached)) if reached > 1 and not page.next else page

    def tail(self, **filters: Unpack[EventFilters]) -> Tail:
        """Return a lazy reader of the existing events, and then of new events."""
        return Tail(self._reader, Selection(self._reader, **filters))

    def _address(self, domain: str, root: Id) -> Address:
        stored = self._reader.registry.stored_name(checked_id(domain, "domain"))
        return Address(stored, checked_id(root, "root"))

    def state(self, domain: str, root: Id) -> StateView | None:
        """Return the state of an aggregate or a process manager, or None without its code."""
        return self._states.read(self.runtime._reader, self._address(domain, root))

    def schedule(self, cron: str) -> tuple[str, str] | None:
        """Return a cron's expression and time zone, or None if no process has run the cron yet."""
        found = roots.schedule(reader := self._reader, reader.registry.stored_name(cron))
        return (found.expression, found.zone) if found else None

    def edit(self, domain: str, root: Id) -> EditView | None:
        """Return a stream's latest erasure, expiry or rewrite, or None if it has had none."""
        return next(iter(roots.edits(self.runtime._reader, [self._address(domain, root)])), None)

    def refusals(
        self, domain: str, root: Id, *, cursor: str | None = None, limit: int = 100
    ) -> Page[RefusalView]:
        """Return a page of the commands that a root has refused, newest first."""
        before = _read_cursor(cursor, tuple[_Time, str]) if cursor else None
        if before:
            checked_id(before[1], "an id in a cursor")
        found = roots.refusals(self.runtime._reader, self._address(domain, root), before)
        return _page(found, limit, lambda each: json.dumps([to_micros(each.at), each.id]))

    def trace(self, correlation_id: Id, *, limit: int = TRACE_LIMIT) -> Trace:
        """Return the causal tree of a correlation id, up to `limit` events and commands."""
        return traces.trace(self._reader, checked_id(correlation_id, "a correlation id"), limit)

    def scan_letters(
        self, id: str | None = None, *, after: str = "", **filters: Unpack[Filters]
    ) -> Iterator[LetterView]:
        """Iterate lazily over the dead letters that match, oldest first."""
        return letters.letter_views(self._reader, id, filters, after)

    def letters(
        self, *, cursor: str | None = None, limit: int = 100, **filters: Unpack[Filters]
    ) -> Page[LetterView]:
        """Return a page of the dead letters that match, oldest first."""
        after = checked_id(cursor, "a cursor") if cursor else ""
        return _page(self.scan_letters(after=after, **filters), limit, lambda letter: letter.id)

    def letter(self, id: str) -> LetterView:
        """Return the dead letter with this id, or raise `LookupError`."""
        for letter in self.scan_letters(checked_id(id, "a dead letter's id")):
            return letter
        raise LookupError(f"there is no dead letter {id!r}; it may have been replayed or discarded")

    def resolution(self, id: str) -> ResolutionView | None:
        """Return the record of a dead letter's replay or discard, or None if there is none."""
        return letters.resolution(self._reader, checked_id(id, "a dead letter's id"))

    def letter_groups(
        self, *, limit: int = 100, offset: int = 0, **filters: Unpack[Filters]
    ) -> list[LetterGroup]:
        """Return the dead letters' groups by cause, the largest first.

        To list a group's letters, pass its id to `letters` as `group`.
        """
        return letters.letter_groups(self._reader, filters, offset, offset + limit)

    def scan_runs(
        self, *, cursor: str | None = None, **filters: Unpack[RunFilters]
    ) -> Iterator[RunView]:
        """Iterate lazily over the runs that match."""
        return (run for run, _ in self._runs(cursor, **filters))

    def runs(
        self, *, cursor: str | None = None, limit: int = 100, **filters: Unpack[RunFilters]
    ) -> Page[RunView]:
        """Return a page of the runs that match."""
        page = _page(self._runs(cursor, **filters), limit, lambda each: json.dumps(each.cursor))
        return Page([each.run for each in page.items], page.next)

    def _runs(
        self,
        cursor: str | None,
        state: str | None = None,
        workflow: str | None = None,
        order: RunOrder = "id",
        waits_for: str | None = None,
        **others: Any,
    ) -> Iterator[RunAtCursor]:
        """Iterate over the runs that match, each with the cursor that continues after it."""
        filter = run_filter(reader := self._reader, state=state, workflow=workflow, **others)
        after = _read_cursor(cursor, tuple[_Time, str, str]) if cursor else None
        for part in after or ():
            checked_id(part, "an id in a cursor")
        if order != "wait" and waits_for is None:
            return runs.matching_runs(reader, filter, after)
        return runs.waiting_runs(reader, filter, waits_for, after)

    def run(self, id: Id, *, workflow: str | None = None) -> RunDetail:
        """Return one run in detail. Give `workflow` if several workflows have a run of this id."""
        reader, run = self._reader, self.runtime.run(id, workflow=workflow)
        return runs.run_detail(reader, run.workflow, run.id)

    def run_input(self, id: Id, *, workflow: str) -> Any:
        """Return a run's input, or None if the run's events cannot be read."""
        return runs.run_input(self._reader, self._address(workflow, str(id)))

    def operation(self, id: Id, key: str, *, workflow: str | None = None) -> list[StepView]:
        """Return the action of one of a run's operations, and any compensation of it."""
        reader, run = self._reader, self.runtime.run(id, workflow=workflow)
        found = read_operations(reader, self._address(run.workflow, run.id), {key})
        if not (steps := found.views(reader.now())):
            raise LookupError(f"the run {run.id!r} has no operation {key!r}")
        return steps

    def items(
        self, id: Id, *, workflow: str | None = None, cursor: str | None = None, limit: int = 100
    ) -> Page[Item]:
        """Return a page of the items that a run has emitted. A cursor is a position."""
        reader, run = self._reader, self.runtime.run(id, workflow=workflow)
        after = _read_cursor(cursor, _Time) if cursor else 0
        found = runs.emitted_items(reader, self._address(run.workflow, run.id), after)
        return _page(found, limit, lambda item: str(item.position))

    def has_run(self, workflow: str, id: str) -> bool:
        """Return whether a run has started and has not been removed."""
        with (reader := self.runtime._reader).reports() as reports:
            return bool(reports.statuses(id, reader.registry.stored_name(workflow), None, 1))

    def waiting(self) -> dict[str, dict[str, Waiting]]:
        """Return `status().waiting`, without the cost of computing the rest of the status."""
        with (reader := self._reader).reports() as reports:
            return read_waiting(reports, reader.registry, runs.UNFINISHED)

    def status(self) -> StatusView:
        """Return backlogs, lag, timers, and the numbers of dead letters and runs."""
        with (reader := self._reader).reports() as reports:
            position, public = max(reports.session.heads().positions), reader.registry.public_name
            running, holding = reports.running_attempts(), reports.holding_counts()
        status = self.runtime.status()
        components = {
            name: each for name, each in sorted(status.components.items()) if name != QUEUES
        }
        return StatusView(
            self.runtime._store.location,
            self.now(),
            position,
            components,
            status.dead_letters,
            status.runs,
            status.limits,
            status.crons,
            self.waiting(),
            {public(f"{each.name}/steps"): each.total for each in running},
            {public(each.name): Stall(each.total, each.label or "") for each in holding},
        )

    def throughput(self, *, seconds: Seconds = 60, spans: int = 60) -> Throughput:
        """Count the events recorded in each of the last `spans` intervals of `seconds`."""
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

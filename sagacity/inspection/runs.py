"""Queries about workflow runs, answered from their statuses and events."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from sagacity.client.events import Selection
from sagacity.client.reader import Reader
from sagacity.codec.packing import Packed, readable
from sagacity.components.items import Item, item_of
from sagacity.errors import RunNotFound, SagacityError
from sagacity.inspection.letters import letter_views, resolution_views
from sagacity.inspection.operations import Operations
from sagacity.inspection.plain import data_of, plain
from sagacity.inspection.views import (
    LetterView,
    QueueView,
    ResolutionView,
    RunDetail,
    RunView,
    StepView,
)
from sagacity.journal import items, run_listings
from sagacity.journal.records import DEAD, QUEUES, InboxRow, StatusRow, readable_message
from sagacity.journal.reports import EventFilter, LetterFilter, Reports
from sagacity.journal.run_listings import RunFilter
from sagacity.metadata import unpacked
from sagacity.model import SECOND, Address, Message, to_datetime, to_micros
from sagacity.workflows.handles.listings import status_rows
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.loading import without_code
from sagacity.workflows.history.signals import CancelRun
from sagacity.workflows.history.state import RunState
from sagacity.workflows.history.waits import Wait, waits

_PAGE = 200
UNFINISHED = "pending", "running", "compensating", "compensation_failed"
"""The states in which a run may be waiting for something, if only for an operator."""
CANCELLABLE = "pending", "running"
_AFTER_VERDICT: dict[str, Any] = {"replayed": "waiting", "discarded": "discarded"}

Audit = Callable[[RunView], list[ResolutionView]]
"""A function that returns the replays and discards of a run's dead letters."""


class RunAtCursor(NamedTuple):
    """A run in a listing, with the cursor that continues the listing after it."""

    run: RunView
    cursor: object


def matching_runs(
    reader: Reader, filter: RunFilter, after: tuple[int, str, str] | None
) -> Iterator[RunAtCursor]:
    """Yield the runs that match, in the filter's order. `after` is a run's cursor."""
    audit = _audit(reader)
    for row in status_rows(reader, filter, after, _PAGE):
        yield from (
            RunAtCursor(view, filter.cursor_after(row)) for view in _view(reader, row, audit)
        )


def waiting_runs(
    reader: Reader,
    filter: RunFilter,
    awaits: str | None,
    after: tuple[int, str, str] | None,
) -> Iterator[RunAtCursor]:
    """Yield the unfinished runs, the longest wait first.

    Pass a run's cursor as `after` to resume.
    """
    audit = _audit(reader)
    while True:
        with reader.reports() as reports:
            page = run_listings.waiting_runs(
                reports.session, filter, UNFINISHED, awaits, after, _PAGE
            )
        for row in page:
            after = row.since or 0, row.key, row.component
            yield from (RunAtCursor(view, after) for view in _view(reader, row, audit))
        if len(page) < _PAGE:
            return


def _view(reader: Reader, row: StatusRow, audit: Audit) -> Iterator[RunView]:
    """Yield the view of one run, or nothing if the run has been removed since `row` was read."""
    state = None
    if row.status in UNFINISHED:
        with suppress(SagacityError):  # One damaged run must not hide the others.
            state = reader.state(without_code(row.component), row.key)
    if (found := _summary(reader, row, state, audit)) is not None:
        yield found[0]


def _summary(
    reader: Reader, row: StatusRow, state: RunState | None, audit: Audit
) -> tuple[RunView, list[Wait]] | None:
    """Return a run's view and all of its waits, or None if the run has no events."""
    of_run, found = EventFilter(row.component, row.key), []
    with reader.reports() as reports:
        firsts, lasts = reports.stream(of_run), reports.stream(of_run, backwards=True)
        if not (firsts and lasts):
            return None
        lane = reports.session.lanes([Address(row.component, row.key)], _PAGE)
        if state is not None and row.status in UNFINISHED:
            found = _waits(reports, state, row.component, lasts[0].at)
    view = RunView(
        workflow=reader.registry.public_name(row.component),
        id=row.key,
        state=row.status,
        correlation_id=firsts[0].correlation_id,
        started_at=to_datetime(row.started or firsts[0].at),
        updated_at=to_datetime(lasts[0].at),
        wait=_most_serious(found, row.awaits),
        requested=[],
        cancelled=bool(row.is_cancelled),
        metadata=unpacked(row.metadata),
        deadline=to_datetime(state.deadline) if state and state.deadline else None,
    )
    return replace(view, requested=_requested(view, lane, audit(view))) if lane else view, found


def _waits(reports: Reports, state: RunState, flow: str, updated: int) -> list[Wait]:
    """List a run's waits, with a dead letter even if the run's own state does not show one.

    A compensation has its action's key, so the detail of its dead letter says which of them failed.
    """
    found = [
        replace(each, detail=f"undoing {each.step}: {each.detail}")
        if each.kind == "dead letter" and each.step in state.compensation_errors
        else each
        for each in waits(state, reports, flow, updated)
    ]
    if not any(each.kind == "dead letter" for each in found):
        own = LetterFilter(domain=flow, component=flow, root=state.root)
        for letter in reports.letters(own, None, None, "", 1):
            since = to_datetime(letter.first_failed)
            found.append(Wait("dead letter", "", since, None, letter.error))
    return found


def _most_serious(found: list[Wait], listed_under: str | None) -> Wait | None:
    """Choose a dead letter, else a retry, else the longest wait of the run's kind in listings."""
    kinds = "dead letter", "retry", listed_under
    return next(chain((w for kind in kinds for w in found if w.kind == kind), found), None)


def _requested(run: RunView, lane: list[InboxRow], resolutions: list[ResolutionView]) -> list[Any]:
    """List the operators' requests that are still waiting in a run's lane."""
    messages = [readable_message("", "", row.body) for row in lane if row.hold != DEAD]
    is_cancelled = run.state in CANCELLABLE and any(m.type == CancelRun.__name__ for m in messages)
    verdicts = {each.message_id: each.verdict.removesuffix("ed") for each in resolutions}
    return ["cancel"] * is_cancelled + sorted(
        {verdicts[m.id] for m in messages if m.id in verdicts}
    )


def _audit(reader: Reader) -> Audit:
    """Return a function that finds the replays and discards of a run's dead letters.

    The function caches by correlation id, because many runs may share one.
    """

    @lru_cache(maxsize=16)
    def of_correlation(id: str) -> dict[tuple[str, str], list[ResolutionView]]:
        found = defaultdict(list)
        rows = Selection(reader, QUEUES, correlation_id=id).rows()
        for each in resolution_views(reader, list(rows)):
            found[each.domain, each.root].append(each)
        return found

    return lambda run: of_correlation(run.correlation_id)[run.workflow, run.id]


def run_detail(reader: Reader, workflow: str, id: str) -> RunDetail:
    address, audit = Address(reader.registry.stored_name(workflow), id), _audit(reader)
    # A start moves from the lane to the run's status, so this order cannot miss it.
    start = _lane(reader, address, 1)
    with reader.reports() as reports:
        rows = reports.statuses(id, address.component, None, 1)
        emitted = items.standings(reports.session, [address])[address].last_position
    state: RunState = reader.state(without_code(address.component), id)
    summary = _summary(reader, rows[0], state, audit) if rows else None
    if summary is None and not start:
        raise RunNotFound(f"there is no run {id!r}")
    view, found = summary or (_unstarted(workflow, start[0]), [])

    operations = Operations(reader.registry, Selection(reader, workflow, id).rows())
    for message in _lane(reader, address, operations.running() + _PAGE):
        operations.hear(message)
    steps = operations.views(reader.now())
    letters = [*letter_views(reader, None, {"domain": workflow, "root": id}, steps=steps)]
    resolutions = audit(view)
    _settle_dead(steps, letters, resolutions)
    _mark_effects(steps, state)
    return RunDetail(
        **vars(view),
        input=_value(state.input) if summary else data_of(start[0].payload),
        results={
            key.removeprefix(state.key_prefix): _value(each.result)
            for key, each in state.operations.items()
            if each.result is not None and each.kind == "step"
        },
        error=state.error,
        compensation_errors=state.compensation_errors,
        steps=steps,
        value=_value(state.value),
        waits=found,
        letters=letters,
        held_up_by=_held_up_by(reader, view, steps),
        resolutions=resolutions,
        unread=[] if SagaState(view.state).is_terminal else operations.unread(),
        cause=state.cause or None,
        queue=_queue(reader, view, state),
        forked_from=state.fork.original if state.fork else None,
        generation=state.generation,
        emitted=emitted,
    )


def run_input(reader: Reader, run: Address) -> Any:
    with suppress(SagacityError):  # The dead letter of a damaged run must still be shown.
        return _value(reader.state(without_code(run.component), run.key).input)
    return None


def emitted_items(reader: Reader, run: Address, after: int) -> Iterator[Item]:
    """Yield the items that a run has emitted so far, after a position."""
    while True:
        with reader.reports() as reports:
            page = reports.session.sql.page(
                items.following(reports.session, {run: after}, _PAGE)[run]
            )
        if not page:
            return
        yield from (replace(item, value=plain(item.value)) for item in map(item_of, page))
        after = page[-1].position


def _lane(reader: Reader, run: Address, limit: int) -> list[Message]:
    """Return the first messages that wait for a run, including one that is a dead letter."""
    with reader.reports() as reports:
        rows = reports.session.sql.page(reports.session.lanes([run], limit))
    return [readable_message(*run, row.body) for row in rows]


def _unstarted(workflow: str, start: Message) -> RunView:
    """Return the view of a run whose start is stored, but has not been handled by any process."""
    at, deadline = to_datetime(start.at), start.terms.deadline if start.terms else None
    return RunView(
        workflow=workflow,
        id=start.key,
        state=SagaState.PENDING.value,
        correlation_id=start.correlation_id,
        started_at=at,
        updated_at=at,
        wait=None,
        requested=[],
        cancelled=False,
        metadata=unpacked(start.metadata),
        deadline=to_datetime(deadline) if deadline else None,
    )


def _value(packed: Packed | None) -> Any:
    return None if packed is None else plain(readable(packed.packed))


def _queue(reader: Reader, view: RunView, state: RunState) -> QueueView | None:
    if (queued := state.queued) is None:
        return None
    if state.has_begun:
        left = state.started_at
    else:  # The run is still queued, or was cancelled in the queue.
        left = reader.now() if state.state is SagaState.PENDING else to_micros(view.updated_at)
    is_first = not state.first_sequence
    seconds = max(left - state.accepted_at, 0) / SECOND if is_first else None
    limit = reader.registry.public_name(queued.permit.limit)
    return QueueView(limit, queued.permit.key, queued.priority, seconds)


def _held_up_by(reader: Reader, run: RunView, steps: list[StepView]) -> list[LetterView]:
    awaited = dict.fromkeys(
        (each.domain, each.root) for each in steps if each.domain and each.status == "running"
    )
    return [
        letter
        for domain, root in islice(awaited, _PAGE)
        for letter in letter_views(reader, None, {"component": domain, "root": root})
        if letter.holds or letter.correlation_id == run.correlation_id
    ]


def _mark_effects(steps: list[StepView], state: RunState) -> None:
    """Mark the actions that were undone, and the failed actions that may have left an effect."""
    undone = {s.name for s in steps if s.phase == "compensation" and s.status == "succeeded"}
    for step in (each for each in steps if each.phase == "action"):
        operation = state.operations.get(step.name)
        step.is_undone = step.name in undone
        has_doubts = operation is not None and bool(operation.doubts)
        step.is_in_doubt = has_doubts and not (step.has_result or step.is_undone)


def _settle_dead(
    steps: list[StepView], letters: list[LetterView], resolutions: list[ResolutionView]
) -> None:
    """Give each step its dead letter. Correct the status of a "dead" step whose letter is gone.

    The run's events are not enough, because a run that has ended does not record a discard. A
    replay or a discard is matched to its step by its error, which begins with the step's name.
    """
    for letter in letters:
        if letter.operation is not None and not letter.holds:
            letter.operation.letter_id = letter.id
    verdicts = {each.error.partition(": ")[0]: each.verdict for each in resolutions}
    for step in steps:
        if step.status == "dead" and step.letter_id is None:
            verdict = verdicts.get(step.name if step.phase == "action" else f"undoing {step.name}")
            step.status = _AFTER_VERDICT[verdict] if verdict else "failed"

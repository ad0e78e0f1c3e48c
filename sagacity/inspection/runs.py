"""Queries about workflow runs, answered from their statuses and events."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from sagacity.client.events import Selection
from sagacity.client.reader import Reader
from sagacity.errors import SagacityError
from sagacity.inspection.events import event_view
from sagacity.inspection.letters import QUEUES, letter_views, resolution_views
from sagacity.inspection.plain import plain
from sagacity.inspection.views import (
    EventView,
    LetterView,
    ResolutionView,
    RunDetail,
    RunView,
    StepView,
)
from sagacity.journal import run_listings
from sagacity.journal.records import DEAD, InboxRow, StatusRow, readable_message
from sagacity.journal.reports import EventFilter
from sagacity.journal.run_listings import RunFilter
from sagacity.model import Address, to_datetime
from sagacity.workflows.handles.listings import status_rows
from sagacity.workflows.handles.runs import Run, read_waits
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.signals import CancelRun

_PAGE = 200
_UNFINISHED = "pending", "running", "compensating", "compensation_failed"
_ACTION_EVENTS = (
    *("StepStarted", "StepSucceeded", "StepFailed", "StepEndedLate", "StepParked"),
    *("WaitingFor", "MessageRead", "MessageReturned", "TimeUp", "Withdrawn", "Reused"),
)
_COMPENSATION_EVENTS = tuple(
    f"Compensation{what}" for what in ("Started", "Succeeded", "Failed", "Skipped")
)
_AFTER_VERDICT: dict[str, Any] = {"replayed": "waiting", "discarded": "discarded"}
_ENDINGS: dict[str, Any] = {"succeeded": "succeeded", "rejected": "rejected"}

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
                reports.session, filter, _UNFINISHED, awaits, after, _PAGE
            )
        for row in page:
            after = row.since or 0, row.key, row.component
            yield from (RunAtCursor(view, after) for view in _view(reader, row, audit))
        if len(page) < _PAGE:
            return


def _view(reader: Reader, row: StatusRow, audit: Audit) -> Iterator[RunView]:
    """Yield the view of one run, or nothing if the run has been removed since `row` was read."""
    of_run, wait = EventFilter(row.component, row.key), None
    with reader.reports() as reports:
        firsts, lasts = reports.stream(of_run), reports.stream(of_run, backwards=True)
        lane = reports.session.lanes([Address(row.component, row.key)], _PAGE)
    if row.status in _UNFINISHED:
        with suppress(SagacityError):  # One damaged run must not hide the others.
            wait = next(iter(read_waits(reader, row.component, row.key)), None)
    for first, last in zip(firsts, lasts, strict=False):
        name = reader.registry.public_name(row.component)
        started, updated = to_datetime(row.started or first.at), to_datetime(last.at)
        view = RunView(name, row.key, row.status, first.correlation_id, started, updated, wait, [])
        yield replace(view, requested=_requested(view, lane, audit(view))) if lane else view


def _requested(run: RunView, lane: list[InboxRow], resolutions: list[ResolutionView]) -> list[Any]:
    """List the operators' requests that are still waiting in a run's lane."""
    messages = [readable_message("", "", row.body) for row in lane if row.hold != DEAD]
    is_cancelled = run.state == "running" and any(m.type == CancelRun.__name__ for m in messages)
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


def run_detail(reader: Reader, run: Run) -> RunDetail:
    only = RunFilter(run.id, reader.registry.stored_name(run.workflow))
    ((view, _),) = matching_runs(reader, only, None)
    progress = run.progress()
    rows = Selection(reader, run.workflow, run.id).rows()
    events = [event_view(row, reader.registry) for row in rows if row.is_history]
    # A subscriber may be keeping the events of a generation that is over.
    events = events[max(i for i, e in enumerate(events) if not i or e.type == "RunContinued") :]
    start = next((each for each in events if each.type == "RunStarted"), events[0])
    letters = list(letter_views(reader, None, {"domain": run.workflow, "root": run.id}))
    resolutions = _audit(reader)(view)
    steps, unread = _steps(events)
    _settle_dead(steps, letters, resolutions)
    awaited = dict.fromkeys(
        tuple(each.arguments[:2])
        for each in steps
        if each.kind in ("command", "child") and each.status == "running"
    )
    return RunDetail(
        **vars(view),
        input=start.data.get("input"),
        metadata=start.metadata,
        results=plain(progress.results),
        error=progress.error,
        compensation_errors=progress.compensation_errors,
        cancelled=any(event.type == "RunCancelled" for event in events),
        steps=steps,
        value=plain(progress.value),
        waits=run.waits(),
        letters=letters,
        held_up_by=[
            letter
            for domain, root in islice(awaited, _PAGE)
            for letter in letter_views(reader, None, {"component": domain, "root": root})
            if letter.holds or letter.correlation_id == view.correlation_id
        ],
        resolutions=resolutions,
        unread=[] if SagaState(view.state).is_terminal else unread,
    )


def _settle_dead(
    steps: list[StepView], letters: list[LetterView], resolutions: list[ResolutionView]
) -> None:
    """Correct the status of each "dead" step whose dead letter has been replayed or discarded.

    The run's events are not enough, because a run that has ended does not record a discard. A
    letter is matched to its step by its error, which begins with the step's name.
    """
    for step in (each for each in steps if each.status == "dead"):
        prefix = f"{'' if step.phase == 'action' else 'undoing '}{step.name}: "
        if not any(letter.error.startswith(prefix) for letter in letters):
            verdicts = [each.verdict for each in resolutions if each.error.startswith(prefix)]
            step.status = _AFTER_VERDICT[verdicts[-1]] if verdicts else "failed"


def _steps(events: Iterable[EventView]) -> tuple[list[StepView], list[Any]]:
    """Build the views of a run's steps from its events. Also return the run's unread messages."""
    steps: dict[tuple[str, str], StepView] = {}
    unread, arrivals = {}, {}
    for event in events:
        data, at = event.data, event.recorded_at
        if event.type == "MessageArrived":
            unread[event.sequence or 0] = data["message"]
        elif event.type == "MessagesKept":
            unread |= {each["arrival"]: each["message"] for each in data["unread"]}
        if event.type not in _ACTION_EVENTS + _COMPENSATION_EVENTS:
            continue
        if data.get("kind") in ("gather", "reply"):
            continue
        is_action = event.type in _ACTION_EVENTS and not data.get("is_undo")
        phase: Any = "action" if is_action else "compensation"
        if (step := steps.get((name := data["step"], phase))) is None:
            step = steps[name, phase] = StepView(name, phase, "running", at)
            step.kind, step.arguments = data.get("kind", "step"), data.get("arguments") or []
        step.ended_at = at
        match event.type:
            case "StepStarted" | "CompensationStarted":
                step.status, step.ended_at = "running", None
                step.attempts += 1
            case "WaitingFor":
                step.status, step.ended_at = "waiting", None
                step.until = data["until"] and to_datetime(data["until"])
            case "MessageRead":
                step.status, step.result = "succeeded", unread.pop(data["arrival"])
                arrivals[name] = data["arrival"]
            case "MessageReturned":
                step.status, unread[arrivals[name]] = "withdrawn", step.result
            case "Reused":
                step.result, step.error = data["result"], data["error"]
                step.status = "rejected" if data["has_failed"] else "succeeded"
                if data["is_stopped"] and data["result"] is None:
                    step.status = "withdrawn"
            case "TimeUp":
                step.status = "succeeded" if step.kind == "timer" else "timed out"
            case "Withdrawn":
                step.status = "withdrawn"
            case "StepSucceeded" | "CompensationSucceeded":
                step.status, step.result, step.error = "succeeded", data.get("result"), None
            case "StepFailed":
                step.status, step.error = _ENDINGS.get(data["ending"], "in doubt"), data["error"]
            case "StepEndedLate" if data["ending"] == "succeeded":
                step.status, step.result = "succeeded", data["result"]
                step.error = step.error and f"it succeeded late, after this: {step.error}"
            case "StepParked":
                step.status = "dead"
            case "CompensationFailed":
                step.status, step.error = "dead" if data["exhausted"] else "failed", data["error"]
            case "CompensationSkipped":
                step.status = "skipped"
    return list(steps.values()), [unread[arrival] for arrival in sorted(unread)]

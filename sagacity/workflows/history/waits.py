"""What a run is waiting for, and since when."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Literal

from sagacity.codec.packing import readable
from sagacity.journal.records import DEAD
from sagacity.journal.reports import LetterFilter, Reports
from sagacity.model import FOR_LIMIT, SECOND, Address, to_datetime
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.operations import OperationState
from sagacity.workflows.history.state import RunState

Awaited = Literal[
    "step", "retry", "limit", "command", "message", "timer", "child", "dead letter", "code"
]
"""The kinds of thing that a run can wait for.

"limit" is a wait for a permit of a `Limit`, and "dead letter" a wait for an operator's decision.
"code" is a wait for a process whose code can read the run's messages, or is as new as the run
needs.
"""


@dataclass(frozen=True)
class Wait:
    """One thing that a run is waiting for, as `Run.waits()` lists it."""

    kind: Awaited
    step: str
    """The key of the operation that waits, or empty if the whole run is held up."""
    since: datetime
    until: datetime | None = None
    """When a timer fires, a receive times out, or a retry is due."""
    detail: str | None = None
    """More about the wait, depending on `kind`.

    It is a limit's name, the classes that a receive takes, a child run, a command's target, or else
    the error or other reason that caused the wait.
    """


def _kind(operation: OperationState) -> Awaited:
    calls_function = operation.holder or operation.queue  # As a child's `compensate=` does.
    if operation.kind == "step" or operation.kind == "gather" or calls_function:
        return "retry" if operation.attempts > 1 else "step"
    return "message" if operation.kind == "reply" else operation.kind


def _active(run: RunState) -> Iterator[tuple[str, OperationState]]:
    """Yield each operation that has an attempt or a wait under way, with its key.

    An operation that is queued for undoing behind another operation is left out.
    """
    operations = ((key, run.operations[key]) for key in run.busy)
    return ((key, each) for key, each in operations if each.ticket is not None or each.is_waiting)


def listed_wait(run: RunState) -> tuple[Awaited | None, int | None]:
    """The kind and start time of the one wait that a run's status row has.

    That is a retry; else a compensation in progress, even if other waits are older; else the
    operation whose current attempt or wait began first; else a dead letter. A queued run waits for
    its limit. Any other run that has not begun, or has ended, gives (None, None). A listing adds
    what other tables show: see `journal/run_listings.py`.
    """
    if run.state.is_terminal or not (run.has_begun or run.cancelled):
        is_queued = run.state is SagaState.PENDING and run.permit is not None
        return ("limit", run.accepted_at) if is_queued else (None, None)
    # In a queue of operations to undo, only the last key's compensation is in progress.
    key = next(iter(run.to_undo.values()))[-1] if run.to_undo else next(iter(run.busy), None)
    if run.retrying:
        key = next(iter(run.retrying))
    if key is None:
        firsts = (key for keys in (run.parked, run.compensation_errors) for key in islice(keys, 1))
        dead = (run.operations[key].since for key in firsts)
        return "dead letter", min(dead, default=0) or None
    # The time is rounded to seconds, so that quick steps do not each rewrite the run's status row.
    return _kind(operation := run.operations[key]), operation.since // SECOND * SECOND or None


def waits(run: RunState, reports: Reports, flow: str, began: int) -> list[Wait]:
    """List all that a run is waiting for, oldest first.

    If the run's own lane is held, by a dead letter or for other code, only that wait is listed.
    `flow` is the stored name of the workflow. `began` is the time to show for a wait whose start
    was not recorded, such as a wait in events of version 0.1.0.
    """
    for head in reports.session.lanes([Address(flow, run.root)], 1):
        for letter in reports.holding(Address(flow, run.root)) if head.hold == DEAD else ():
            return [Wait("dead letter", "", to_datetime(letter.first_failed), None, letter.error)]
        if head.hold:
            return [Wait("code", "", to_datetime(began), None, head.note)]
    found = [_wait(key, each, began) for key, each in _active(run)]
    if run.state is SagaState.PENDING and run.permit is not None:
        found.append(Wait("limit", "", to_datetime(run.started_at), None, run.permit.limit))
    parked = {key: error for key, error in run.parked.items() if not run.is_stopped(key)}
    dead = parked | run.compensation_errors
    if dead and not reports.letters(LetterFilter(domain=flow, root=run.root), None, None, "", 1):
        dead = {}  # The run's dead letters have all been replayed or discarded.
    for key, error in dead.items():
        if not (each := run.operations[key]).is_given_up and key not in run.busy:
            found.append(Wait("dead letter", key, to_datetime(each.since or began), None, error))
    return sorted(found, key=lambda wait: (wait.since, wait.step))


def _wait(key: str, operation: OperationState, began: int) -> Wait:
    """Describe the wait of one operation."""
    kind, until, detail = _kind(operation), operation.until, None
    given = [readable(each.packed) for each in operation.arguments[:2]] if kind != "step" else []
    if kind == "message":
        detail = " | ".join(given[0])
    elif kind in ("command", "child"):
        detail = "/".join(given)
    elif operation.is_waiting:
        kind, detail = "step", "an attempt that was lost may still be running"
    elif operation.queue.startswith(FOR_LIMIT):
        kind, detail = "limit", operation.queue.removeprefix(FOR_LIMIT)
    elif operation.holder:
        kind = "step"
    elif operation.queue:
        until, detail = until if kind == "retry" else None, operation.note or None
    due = None if until is None else to_datetime(until)
    return Wait(kind, key, to_datetime(operation.since or began), due, detail)

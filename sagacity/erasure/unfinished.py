"""The work that erasing a stream would drop. Only a forced erasure goes ahead despite it."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from sagacity.codec.packing import readable
from sagacity.components.protocols import Subscribes
from sagacity.engine.cache.replays import load
from sagacity.erasure.streams import Stream
from sagacity.journal.items import standings
from sagacity.journal.maintenance.find_stream_data import Command, StreamDataFinder, commands_to
from sagacity.journal.queries import Session
from sagacity.journal.records import ACCEPTED, DEAD, REMOVED, LetterRow
from sagacity.journal.reports import Reports
from sagacity.model import EVENT, Address
from sagacity.observability.telemetry import Telemetry
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.loading import without_code
from sagacity.workflows.history.parents import awaited_by_parents
from sagacity.workflows.history.state import RunState


def unfinished_work(stream: Stream, session: Session, telemetry: Telemetry) -> list[str]:
    """Describe the work that erasing would drop: open runs, unhandled events, messages, timers."""
    (component, key), public = stream.address, stream.registry.public_name
    statuses = Reports(session).statuses(key, component, None, 1)
    found = [f"the run is {r.status}" for r in statuses if not SagaState(r.status).is_terminal]
    for name, cursor in session.cursors().items():
        if cursor and stream.kinds[name] != "projector":
            seen = cursor[stream.store.partition(*stream.address)]
            types = StreamDataFinder(session, stream.address).types_past(seen)
            saga = stream.registry.get(name)
            if not isinstance(saga, Subscribes):
                if types:
                    found.append(f"{public(name)}, whose code is not here, has yet to read it")
            elif wanted := [each for each in types if saga.wants(component, each)]:
                found.append(f"{saga.name} has yet to handle {', '.join(sorted(wanted))}")
    for row, message in stream.messages(session):
        if message.kind == EVENT and stream.kinds.get(row.component) == "projector":
            continue
        if isinstance(row, LetterRow) or (row.hold != DEAD and message.payload != REMOVED):
            found.append(stream.describe(row, message))
    if stream.kinds[component] != "workflow":
        found += [stream.describe(*each) for each in stream.timers(session)]
        found += _open_compensations(stream, session, telemetry)
    elif any(each.status == SagaState.COMPLETED for each in statuses):
        found += [
            "its parent may yet undo it" for _ in awaited_by_parents(session, component, [key])
        ]
    return found


def _open_compensations(stream: Stream, session: Session, telemetry: Telemetry) -> Iterator[str]:
    """Describe the runs that may yet have to undo a command that the stream accepted from them."""
    commands = [each for each in commands_to(session, [stream.address]) if each.status == ACCEPTED]
    askers = stream.askers(commands)
    for address in _undoable(session, sorted(askers)):
        run = load(lambda: nullcontext(session), without_code(address[0]), address.key, telemetry)
        if _may_compensate(run, stream, askers[address]):
            name = f"{stream.registry.public_name(address.component)}/{address.key}"
            yield f"the run {name} may yet send it a compensation"


def _undoable(session: Session, runs: Sequence[Address]) -> list[Address]:
    """Return those runs that are open, are not wholly undone, or may be undone by a parent."""
    found = standings(session, runs) if runs else {}
    statuses = {run: found[run].status for run in runs if found[run].edition >= 0}
    completed = [run for run, status in statuses.items() if status == SagaState.COMPLETED]
    awaited = {
        name: awaited_by_parents(session, name, [run.key for run in completed if run[0] == name])
        for name in {run.component for run in completed}
    }
    over = None, SagaState.COMPLETED, SagaState.FAILED
    return [
        run
        for run, status in statuses.items()
        if status not in over or run.key in awaited.get(run.component, ())
    ]


def _may_compensate(run: RunState, stream: Stream, commands: Sequence[Command]) -> bool:
    """Whether a run has a compensation that could reach the stream, to which it sent `commands`.

    A step's compensation, or a parent's for its child, is a function that may ask any aggregate.
    """
    # Nothing of an earlier generation is undone. A command's cause ends with its ticket.
    current = [c for c in commands if int((c.cause or "").rpartition("/")[2]) >= run.first_sequence]
    if not current:
        return False
    if run.awaiter is not None and stream.kinds.get(run.awaiter.component) == "workflow":
        return True
    is_from_step = any(each.issuer is None for each in current)
    return any(
        tuple(readable(each.packed) for each in operation.arguments[:2]) == stream.address
        if operation.kind == "command"
        else is_from_step and operation.kind == "step"
        for operation in run.operations.values()
        if operation.has_compensation and operation.undone_at is None and not operation.source
    )

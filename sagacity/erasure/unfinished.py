"""The work that erasing a stream would drop. Only a forced erasure goes ahead despite it."""

from collections.abc import Iterator

from sagacity.components.protocols import Subscribes
from sagacity.erasure.streams import Stream
from sagacity.journal.items import standings
from sagacity.journal.maintenance.find_stream_data import StreamDataFinder, commands_to
from sagacity.journal.queries import Session
from sagacity.journal.records import ACCEPTED, DEAD, REMOVED, LetterRow
from sagacity.journal.reports import Reports
from sagacity.model import EVENT
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.parents import awaited_by_parents


def unfinished_work(stream: Stream, session: Session) -> list[str]:
    """Describe the work that erasing would drop: open runs, unhandled events, messages, timers."""
    (component, key), public = stream.address, stream.registry.public_name
    statuses = Reports(session).statuses(key, component, None, 1)
    found = [
        f"the run is {r.status}, and would not be undone"
        for r in statuses
        if not SagaState(r.status).is_terminal
    ]
    if statuses and not found and stream.is_undoing(session):
        found.append("the run is running a compensation again, for a replayed dead letter")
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
        found += _open_compensations(stream, session)
    elif any(each.status == SagaState.COMPLETED for each in statuses):
        found += [
            "its parent may yet undo it" for _ in awaited_by_parents(session, component, [key])
        ]
    return found


def _open_compensations(stream: Stream, session: Session) -> Iterator[str]:
    """Describe the runs that may yet have to undo a command that the stream accepted from them.

    Any such run counts, because a `finally` block or any compensation may send the undoing command.
    Only the run that is itself erasing the stream does not.
    """
    commands = [each for each in commands_to(session, [stream.address]) if each.status == ACCEPTED]
    askers = {run: sent for run, sent in stream.askers(commands).items() if run != stream.caller}
    found = standings(session, sorted(askers))
    firsts = {(row.component, row.key): row.first_sequence for row in session.editions([*askers])}
    kept = [
        run for run, each in found.items() if each.edition >= 0 and each.status != SagaState.FAILED
    ]
    with_parents = {
        name: awaited_by_parents(session, name, [run.key for run in kept if run.component == name])
        for name in {run.component for run in kept}
    }
    for run in sorted(kept):
        # A run undoes nothing of its earlier generations. A command's cause ends with its ticket.
        tickets = (int((each.cause or "").rpartition("/")[2]) for each in askers[run])
        is_open = found[run].status not in (None, SagaState.COMPLETED)
        if run.key in with_parents[run.component] or (
            is_open and max(tickets) >= firsts.get(run, 0)
        ):
            name = f"{stream.registry.public_name(run.component)}/{run.key}"
            yield f"the run {name} may yet send it a compensation"

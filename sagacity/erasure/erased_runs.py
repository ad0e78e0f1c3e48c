"""Telling a parent, the limits and the step cleaner that a workflow run is being erased."""

from msgspec.structs import replace

from sagacity.codec.packing import readable
from sagacity.components.attempts import RETURNED, Permit, to_limit
from sagacity.components.replies import Answer, reply
from sagacity.erasure.streams import Audit, Stream
from sagacity.errors import CorruptRecord
from sagacity.journal.maintenance.find_stream_data import StreamDataFinder
from sagacity.journal.permits import returnable_permits
from sagacity.journal.queries import Session
from sagacity.journal.records import DAMAGED, Changes, InboxRow
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.writes import Transaction
from sagacity.model import SIGNAL, Address, Message
from sagacity.workflows.history.events import RunAwaited, SagaState
from sagacity.workflows.history.signals import ForgetSteps, encode_signal
from sagacity.workflows.history.state import RunState
from sagacity.workflows.scheduling.cron import CronBehavior


def end_run(stream: Stream, tx: Transaction, audit: Audit) -> None:
    """If the run being erased has work left, send the messages that its end would have sent.

    A waiting parent or cron is told that the run was erased, the permits of the run and its queued
    attempts are given back, and a job is queued to delete the run's bookkeeping from the
    application's database.
    """
    component, key = stream.address
    messages: list[Message] = []
    cause = Message(component, key, SIGNAL, audit.id, "", b"", audit.id, tx.now)
    for status in Reports(tx.session).statuses(key, component, None, 1):
        state, has_rows = SagaState(status.status), bool(tx.session.commit_counts(component))
        is_queued = StreamDataFinder(tx.session, stream.address).count("queued_runs")
        if not state.is_terminal or is_queued or stream.is_undoing(tx.session):
            try:
                run = stream.load_run(tx.session)
            except CorruptRecord:
                parent = _parent_of_damaged_run(stream, tx.session)
                permits = [Permit(*row) for row in returnable_permits(tx.session, stream.address)]
            else:
                parent, permits = run.awaiter, _permits_of(run)
                has_rows |= run.has_transactions
            if parent is not None and not state.is_terminal:
                answer = Answer(parent.token, error="it was erased", in_doubt=True)
                messages.append(reply(cause, tx.now, Address(parent.component, parent.key), answer))
            messages += [to_limit(RETURNED, each, stream.address, tx.now) for each in permits]
        elif state is not SagaState.COMPENSATION_FAILED:
            continue  # Only after a failed compensation can the usual deletion have kept rows.
        if has_rows:
            type, payload, _ = encode_signal(ForgetSteps())
            lane = f"{key}/erased"
            job = replace(cause, component=stream.jobs, key=lane, type=type, payload=payload)
            messages.append(job)
    partition = stream.store.partition
    tx.write(
        Changes(queued=[InboxRow.of(m, partition(m.component, m.key), tx.now) for m in messages])
    )


def _permits_of(run: RunState) -> list[Permit]:
    """Return the permits that a run and its queued attempts hold or have asked for."""
    queued = (each.permit for each in run.operations.values() if each.queue)
    return [permit for permit in (run.permit, *queued) if permit]


def _parent_of_damaged_run(stream: Stream, session: Session) -> RunAwaited | None:
    """Find the parent run or the cron that waits for a run whose history cannot be replayed.

    If the event that names the parent is damaged too, only a cron can be found: the ids of a cron's
    runs begin with the cron's name. A cron ignores an answer about a run that it does not wait for.
    """
    awaited, run = EventFilter(*stream.address, type=RunAwaited.__name__), stream.address.key
    for row in Reports(session).stream(awaited, backwards=True):
        if row.type != DAMAGED:
            return RunAwaited(**readable(row.payload))
    for name, kind in stream.kinds.items():
        if kind == CronBehavior.kind and run.startswith(f"{name}/"):
            return RunAwaited(name, CronBehavior.key, token=run)
    return None

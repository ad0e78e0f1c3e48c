"""Makes a transactional step commit at most once in the application's database.

The step's writes commit together with a unique row that holds the step's result. An attempt that
finds the row returns that result, and does not call the step's function. When a run cannot tell
whether a step has committed, it "voids" the step, by trying to add the row with no result. Either
the row is there already, with the result, or the empty row keeps every attempt from committing.

An erased run voids nothing, so its attempts are stopped another way. Just before it commits, an
attempt locks the run's slot of the commit counts, and then checks that the run still exists. The
deletion of an erased run's rows takes the same lock. So each attempt either commits before that
deletion, or finds the run erased and rolls back.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.components.attempts import Worker
from sagacity.components.letters import summarize
from sagacity.components.protocols import Behavior, Identity, Job, Lookups, Report, RunsJobs
from sagacity.components.transactions import JobTransaction, slot_of
from sagacity.engine.cache.replays import load
from sagacity.errors import CorruptRecord, Postponed, StoreUnavailable
from sagacity.journal.application.tables import Tables
from sagacity.journal.items import standings
from sagacity.journal.queries import Session
from sagacity.journal.records import DAMAGED, REMOVED
from sagacity.model import Address, Message, SourceEvent
from sagacity.supervisor import Retry
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.loading import without_code
from sagacity.workflows.history.operations import OperationState
from sagacity.workflows.history.signals import SIGNALS
from sagacity.workflows.steps.steps import StepContext, transaction_id


class TransactionalAttempt:
    """The database transaction of one attempt to run, compensate or void a transactional step.

    Voiding finds the result of a step that has committed, or else rules out a later commit.
    """

    def __init__(
        self, flow: Behavior, context: StepContext[Any], operation: OperationState
    ) -> None:
        self._flow, self._run = flow, Address(flow.stored, context.run_id)
        self._event = SourceEvent(*self._run, operation.ticket or 0, operation.began_at)
        self.rows: list[Any] = []
        """The commit count to store with the attempt's news."""
        self._id = transaction_id(*self._run, context._key, operation.function, operation.voids)

    def commit(
        self, worker: Worker, timeout: float, act: Callable[[Any], Packed] | None
    ) -> Packed | None:
        """Run the transaction. Return the step's result, or None if the step has been voided.

        If the step's row exists already, the result comes from that row. Otherwise `act` is called
        to run the step. With `act=None` the row is added with no result, which voids the step: no
        attempt can commit it after that.
        """
        flow = self._flow
        with _reading_store(worker) as session:
            counts = session.commit_counts(flow.stored)
        remedy = f"reconcile them, and run `sagacity accept-restore {flow.name}`"
        job = JobTransaction(flow.setup, flow.stored, self._run, counts, remedy)
        with job.open(worker, timeout + flow.setup.config.late_result_wait) as tables:
            is_first = tables.take_step(self._id, self._run)
            job.check(is_locked=False)
            if not is_first:
                result = tables.result(self._id)
            elif not worker.holds():
                raise Postponed("its claim ran out while it waited for the database")
            elif act is None:
                result = None
            else:
                result = job.call(lambda: act(tables.transaction.handle))
                tables.set_result(self._id, result)
            job.lock()
            with _reading_store(worker) as session:
                if any(row.edition < 0 for row in session.editions([self._run])):
                    raise Postponed("its run was erased or has expired")
            job.finish(self._event)
        self.rows = job.rows
        return result


@contextmanager
def _reading_store(worker: Worker) -> Iterator[Session]:
    """Read the store for an attempt. An outage postpones the attempt, and does not fail it."""
    try:
        with worker.store.read() as session:
            yield session
    except StoreUnavailable as error:
        raise Postponed(str(error)) from error


class _StillInUse(Exception):
    """Rolls back a deletion because some runs are being undone, and need their rows.

    Each of those runs asks for the deletion again once its compensations are over.
    """

    def __init__(self, runs: set[str]) -> None:
        self.runs = runs


class StepCleaner(RunsJobs):
    """The component `NAME/steps`, under which `status()` counts the attempts of workflow `NAME`.

    Its only job deletes ended runs' bookkeeping rows from the application's database. Those rows
    kept each transactional step from committing twice. A delayed attempt still cannot commit once
    they are gone: after adding its row, it finds that it has lost its claim or its run.

    All runs send their messages to one lane, so that one transaction serves many runs. Each message
    has the id `RUN/SEQUENCE`. An erased run gets a lane of its own, with the key `RUN/erased`, so
    that no other run can delay its deletion. A store of format 2 may also hold lanes with the key
    `RUN/SEQUENCE`. The job can delete the rows of a run that has already expired.
    """

    kind = "steps"
    job_size = 256
    is_paced = True

    def __init__(self, flow: Behavior, retry: Retry | None) -> None:
        previous = [f"{name}/steps" for name in flow.previous_names]
        super().__init__(None, Identity(f"{flow.name}/steps", previous, retry), flow.setup)
        self._flow = flow

    def decode(self, message: Message) -> Any:
        return SIGNALS.decode(message.type, message.payload)

    def subject(self, message: Message) -> Address:
        return Address(self._flow.stored, (message.key or message.id).rpartition("/")[0])

    def job(self, messages: Sequence[Message], lookups: Lookups) -> Job:
        # A damaged message fails only once it is the first of a job.
        taken = [messages[0], *takewhile(lambda each: each.type != DAMAGED, messages[1:])]
        ids: list[str] = []
        runs: set[str] = set()
        for message in taken:
            if message.payload != REMOVED and (named := self.decode(message).ids):
                ids += named
            else:
                runs.add(self.subject(message).key)

        def call(worker: Worker) -> None:
            while ids or runs:
                try:
                    return self._delete(worker, ids, sorted(runs), is_erased=bool(taken[0].key))
                except _StillInUse as in_use:
                    runs.difference_update(in_use.runs)

        def report(_: None, error: BaseException | None) -> Report:
            return Report(0, error=Postponed(summarize(error))) if error else Report(len(taken))

        return Job(call, report, is_transactional=True)

    def _delete(self, worker: Worker, ids: list[str], runs: list[str], *, is_erased: bool) -> None:
        """Delete the rows that have these ids, and all rows of these runs, in one transaction."""
        setup, flow = self.setup, self._flow.stored
        if setup.database is None:
            raise Postponed("this process has no database=")
        with setup.database.transaction() as transaction:
            (tables := Tables(transaction)).limit_idling(setup.config.handler_timeout)
            for id in ids:
                tables.forget_step(id)
            if not runs:
                return
            for run in runs if is_erased else ():
                tables.lock_slot(flow, slot_of(Address(flow, run), worker.store.partitions))
            tables.forget_steps(flow, runs)
            if undoing := self._being_undone(worker, runs):
                raise _StillInUse(undoing)

    def _being_undone(self, worker: Worker, runs: list[str]) -> set[str]:
        """Return the runs that have begun compensations since their end, and need their new rows.

        A parent undoes a child that has completed, and an operator replays a failed compensation.
        """
        flow, read = self._flow.stored, worker.store.read
        with read() as session:
            found = standings(session, [Address(flow, run) for run in runs]).values()

        def is_replaying(run: str) -> bool:
            try:
                return bool(load(read, without_code(flow), run, worker.telemetry).to_undo)
            except CorruptRecord:
                return True  # Keep this run's rows until it is erased, and let the others go.

        return {
            each.key
            for each in found
            if each.status == SagaState.COMPENSATING
            or (each.status == SagaState.COMPENSATION_FAILED and is_replaying(each.key))
        }

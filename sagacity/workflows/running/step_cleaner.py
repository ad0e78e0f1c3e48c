"""Deletes the rows that record ended runs' transactional steps in the application's database.

A step's row keeps the step from committing twice, and is deleted because the store says that the
run is over. If the store is then restored to an earlier time, the step is running again and has no
row. So each deletion is counted, first in the store and then in the database, where the check for a
restore finds the count: see `components/transactions.py`. A deletion makes that check before it is
counted, so a restored store does not catch up with the database. The exception is a deletion that
reads the database's count before the backup is taken, and reaches the store only after the restore.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from sagacity.components.attempts import Worker
from sagacity.components.letters import summarize
from sagacity.components.protocols import Behavior, Identity, Job, Lookups, Report, RunsJobs
from sagacity.components.transactions import generation_of, gone_back, has_store_gone_back, slot_of
from sagacity.engine.cache.replays import load
from sagacity.errors import CorruptRecord, Postponed
from sagacity.journal.application.tables import Tables
from sagacity.journal.inbox import claim_token
from sagacity.journal.items import standings
from sagacity.journal.queries import Session
from sagacity.journal.records import DAMAGED, DELETIONS_SLOT, REMOVED
from sagacity.model import Address, Message
from sagacity.supervisor import Retry
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.loading import without_code
from sagacity.workflows.history.signals import SIGNALS
from sagacity.workflows.running.transactions import restore_remedy


class _TryAgain(Exception):
    """Rolls back a deletion of step rows, so that the job starts the deletion again.

    `without` names the runs to leave out because they are being undone: such a run needs its rows,
    and asks for their deletion again afterwards. The job also starts again if a run has gained
    events since the deletion was counted in the store. A backup with that earlier count may show
    one of the run's compensations as running, so the deletion needs a new count.
    """

    def __init__(self, without: set[str]) -> None:
        self.without = without


def _check_claim(session: Session, worker: Worker) -> None:
    """Raise `Postponed` unless the store has the job's claim, which a restored store would lack."""
    # On PostgreSQL, messages with lower ids than the claimed row may have committed since.
    rows = session.lanes([worker.claim.address], StepCleaner.job_size)
    if worker.claim.token not in map(claim_token, rows):
        raise Postponed("the store no longer has this job's claim")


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
                except _TryAgain as again:
                    runs.difference_update(again.without)

        def report(_: None, error: BaseException | None) -> Report:
            return Report(0, error=Postponed(summarize(error))) if error else Report(len(taken))

        return Job(call, report, is_transactional=True)

    def _delete(self, worker: Worker, ids: list[str], runs: list[str], *, is_erased: bool) -> None:
        """Delete the rows that have these ids, and all rows of these runs, in one transaction."""
        setup, flow = self.setup, self._flow.stored
        if setup.database is None:
            raise Postponed("this process has no database=")
        addresses = [Address(flow, run) for run in runs]
        with setup.database.transaction() as transaction:
            found = Tables(transaction).commit_counts(flow)
        # The wait for the store may be long, so no lock of the application's is held meanwhile.
        with worker.store.transaction(()) as tx:
            generation = generation_of(tx.session.commit_counts(flow))
            if has_store_gone_back(tx.session, flow, generation, found):
                raise gone_back("the store", restore_remedy(self._flow))
            _check_claim(tx.session, worker)
            when_counted, deletions = tx.session.last_sequences(addresses), tx.count_deletion(flow)
        with setup.database.transaction() as transaction:
            (tables := Tables(transaction)).limit_idling(setup.config.handler_timeout)
            for id in ids:
                tables.forget_step(id)
            if runs:
                for address in addresses if is_erased else ():
                    tables.lock_slot(flow, slot_of(address, worker.store.partitions))
                tables.forget_steps(flow, runs)
                if undoing := self._being_undone(worker, runs):
                    raise _TryAgain(without=undoing)
            with worker.store.read() as session:
                _check_claim(session, worker)
                if session.last_sequences(addresses) != when_counted:
                    raise _TryAgain(without=set())
            tables.raise_count(flow, DELETIONS_SLOT, generation, deletions)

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

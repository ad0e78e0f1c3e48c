"""Makes a transactional step commit at most once in the application's database.

The step's writes commit together with a unique row that holds the step's result. An attempt that
finds the row returns that result, and does not call the step's function. When a run cannot tell
whether a step has committed, it "voids" the step, by trying to add the row with no result. Either
the row is there already, with the result, or the empty row keeps every attempt from committing.
"""

from collections.abc import Callable
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.components.letters import describe
from sagacity.components.protocols import Behavior, Job, Lookups, Report, Setup, Worker
from sagacity.components.transactions import JobTransaction
from sagacity.errors import Postponed
from sagacity.journal.application.tables import Tables
from sagacity.model import Address, Message, SourceEvent
from sagacity.workflows.history.signals import Attempt
from sagacity.workflows.steps.steps import stable_key


class TransactionalAttempt:
    """The database transaction of one attempt to run, compensate or void a transactional step.

    Voiding finds the result of a step that has committed, or else rules out a later commit.
    """

    def __init__(
        self, flow: Behavior, message: Message, attempt: Attempt, lookups: Lookups
    ) -> None:
        name, lane = flow.stored, message.address
        remedy = f"reconcile them, and run `sagacity accept-restore {flow.name}`"
        self._job = JobTransaction(flow.setup, name, lane, lookups.commit_counts(name), remedy)
        self._run, self._config = Address(name, attempt.run_id), flow.setup.config
        self._event = SourceEvent(*self._run, attempt.ticket, message.at)
        # Voiding competes with the step's own attempts for one row, so both use the same id. The id
        # includes `voids`, so that a voided step that an operator replays gets a new row.
        phase = "action" if attempt.phase == "void" else attempt.phase
        self._id = stable_key(*self._run, attempt.step, phase, attempt.voids)

    @property
    def rows(self) -> list[Any]:
        return self._job.rows

    def commit(
        self, worker: Worker, timeout: float, act: Callable[[Any], Packed] | None
    ) -> Packed | None:
        """Run the transaction. Return the step's result, or None if the step has been voided.

        If the step's row exists already, the result comes from that row. Otherwise `act` is called
        to run the step. With `act=None` the row is added with no result, which voids the step: no
        attempt can commit it after that.
        """
        job = self._job
        with job.open(worker, timeout + self._config.late_result_wait) as tables:
            is_first = tables.take_step(self._id, self._run)
            job.check(is_locked=False)
            if not is_first:
                result = tables.result(self._id)
            elif act is None:
                result = None
            elif not worker.holds():
                raise Postponed("its claim ran out while it waited for the database")
            else:
                result = job.call(lambda: act(tables.transaction.handle))
                tables.set_result(self._id, result)
            job.lock()
            job.finish(self._event)
        return result


def forgetting(setup: Setup, run: Address) -> Job:
    """Make the job that deletes an ended run's bookkeeping rows from the application's database.

    Those rows kept each transactional step from committing twice. A delayed attempt still cannot
    commit once they are gone: after adding its row, it finds that it has lost its claim on the job.
    """

    def call(worker: Worker) -> None:
        if setup.database is None:
            raise Postponed("this process has no database=")
        with setup.database.transaction() as transaction:
            (tables := Tables(transaction)).limit_idling(setup.config.handler_timeout)
            tables.forget_steps(run)

    def report(_: None, error: BaseException | None) -> Report:
        return Report(1) if error is None else Report(0, error=Postponed(describe(error)[0]))

    return Job(call, report, is_transactional=True)

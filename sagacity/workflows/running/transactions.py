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

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.components.attempts import Worker
from sagacity.components.protocols import Behavior
from sagacity.components.transactions import JobTransaction
from sagacity.errors import Postponed, StoreUnavailable
from sagacity.journal.queries import Session
from sagacity.model import Address, SourceEvent
from sagacity.workflows.history.operations import OperationState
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
        job = JobTransaction(flow.setup, flow.stored, self._run, counts, restore_remedy(flow))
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


def restore_remedy(flow: Behavior) -> str:
    """Tell an operator how to go on after a restore has stopped a workflow's steps."""
    return f"reconcile them, and run `sagacity accept-restore {flow.name}`"

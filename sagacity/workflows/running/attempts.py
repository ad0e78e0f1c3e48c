"""One call of a step's function on a worker, and the news of it that the run gets."""

import asyncio
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.components.attempts import News, Worker
from sagacity.components.handlers import PLAIN, check_ran
from sagacity.components.letters import describe, summarize
from sagacity.components.protocols import Behavior
from sagacity.components.refusals import as_refusal, members_of, refusal_of
from sagacity.errors import (
    CommandIdConflict,
    DefinitionError,
    LimitExceeded,
    Postponed,
    Rejected,
    UnstorableValue,
)
from sagacity.model import ASYNC, SECOND, SIGNAL, TRANSACTION, Message
from sagacity.workflows.history.events import CLOSED, TIMED_OUT, Ending
from sagacity.workflows.history.operations import OperationState
from sagacity.workflows.history.signals import AttemptEnded, AttemptPutBack, encode_signal
from sagacity.workflows.running.transactions import TransactionalAttempt
from sagacity.workflows.steps.calls import Call
from sagacity.workflows.steps.steps import StepContext

_HOPELESS = LimitExceeded, UnstorableValue, CommandIdConflict, DefinitionError
"""The errors that another attempt would meet again."""
_NOTHING = Packed("", b"")
"""Stands for the result of a compensation, which is not stored."""


class Stopped(Exception):
    """Takes the place of the result of a function that knew it was cancelled, since that result may
    be of unfinished work."""

    def __init__(self) -> None:
        super().__init__("it was cancelled")


class StepAttempt:
    """An `Attempt` of an action or a compensation, or of voiding either.

    It copies all that it needs from the run, because the worker must not read the run's state.
    """

    _transaction: TransactionalAttempt | None = None
    is_cancellable = False

    def __init__(
        self,
        flow: Behavior,
        context: StepContext[Any],
        operation: OperationState,
        call: Call | None,
        pool: str,
    ) -> None:
        self._flow, self._context = flow, context
        self._call: Any = call
        self.pool, self.is_async, self.permit = pool, pool == ASYNC, operation.permit
        self.timeout = None if operation.is_voiding else operation.times_out - operation.began_at
        self.ticket, self._holder = operation.ticket or 0, operation.holder
        self._is_action, self._is_voiding = operation.scope is None, operation.is_voiding
        self._last_note = operation.note
        self._undone = None if self._is_action else operation.result or operation.late_result
        if call is None or call.step is None or self._is_voiding:
            self.name = "voiding"
        else:
            self.name = call.step.name if self._is_action else call.step.undo_name
            self.is_cancellable = self._is_action and call.step.cancellable
            if self._undone is not None and call.result is not None:
                call.result.check(self._undone)
        if pool == TRANSACTION:
            self._transaction = TransactionalAttempt(flow, context, operation)

    def call(self, worker: Worker) -> Any:
        context = self._context
        context._worker = worker
        if self._is_voiding:
            assert self._transaction is not None
            return self._transaction.commit(worker, 0, None)
        if self.is_async:
            return self._call_async(worker) if worker.telemetry.tracing else self._apply()
        if not worker.telemetry.tracing and self._transaction is None:
            return self._apply()
        with worker.telemetry.job(context._message, self._call.step.name):
            return self._apply() if self._transaction is None else self._commit(worker)

    async def _call_async(self, worker: Worker) -> Any:
        with worker.telemetry.job(self._context._message, self._call.step.name):
            return await self._apply()

    def _apply(self) -> Any:
        """Call the user's function, with copies of its arguments that are this attempt's own."""
        call = self._call
        arguments = [e.value if e.has_value else e.read(e.packed) for e in call.inputs]
        if self._is_action:
            return call.step.action(self._context, *arguments)
        result = self._undone and call.result.read(self._undone)
        return call.step.compensate(self._context, result, *arguments)

    def _commit(self, worker: Worker) -> Packed:
        assert self._transaction is not None

        def act(handle: Any) -> Packed:
            self._context._transaction = handle
            value = self._apply()
            if worker.claim.has_seen_stop:
                raise Stopped  # This rolls the transaction back.
            return self._packed(value)

        if (result := self._transaction.commit(worker, (self.timeout or 0) / SECOND, act)) is None:
            raise Rejected("its run has ruled this attempt out", "void")
        return result

    def _packed(self, value: Any) -> Packed:
        """Encode what the function returned."""
        if type(value) not in PLAIN:
            check_ran(value, f"a function of step {self._context._key}")
        return self._call.result.pack(value) if self._is_action else _NOTHING

    def ended(self, value: Any, error: BaseException | None) -> News:
        if error is not None:
            try:
                return self._failed(error)
            except Exception:  # The error's own code has failed, so report only its class.
                return self._failed(RuntimeError(f"it raised a {type(error).__name__}"))
        if self._transaction is not None:
            ending: Ending = "voided" if value is None else "succeeded"
            result = value if self._is_action else None
            news = self._news(AttemptEnded(self._context._key, self.ticket, ending, result))
            news.rows = self._transaction.rows
            return news
        if self._context._worker.claim.has_seen_stop:
            return self._failed(Stopped())
        try:
            result = self._packed(value)
        except Exception as unstorable:  # The step ran, so its effect may need undoing.
            return self._ended_by_error("raised", unstorable, is_hopeless=True)
        kept = result if self._is_action else None
        return self._news(AttemptEnded(self._context._key, self.ticket, "succeeded", kept))

    def _failed(self, error: BaseException) -> News:
        """Tell the run that the function raised, and whether it may have had an effect."""
        context = self._context
        if self._is_voiding or (isinstance(error, Postponed) and self._transaction is not None):
            why = str(error) if isinstance(error, Postponed) else summarize(error)
            news = self._news(AttemptPutBack(context._key, self.ticket, self._holder, why=why))
            news.postponed_by = None if why == self._last_note else error
            return news
        worker = context._worker
        if isinstance(error, asyncio.CancelledError) and worker and not worker.host.is_open():
            # Closing the runtime cancelled this async step. I/O that it began may still take
            # effect, so report it as lost, which makes the run wait before undoing it.
            return self.lost(timed_out=False, deadline=0)
        ending: Ending = "rejected" if context._had_no_effect(error) else "raised"
        is_hopeless = any(isinstance(each, _HOPELESS) for each in members_of(error))
        return self._ended_by_error(ending, error, is_hopeless=is_hopeless)

    def _ended_by_error(self, ending: Ending, error: BaseException, *, is_hopeless: bool) -> News:
        text, traceback, site = describe(error)
        refusal = as_refusal(error) if ending == "rejected" else None
        ended = AttemptEnded(
            step=self._context._key,
            ticket=self.ticket,
            ending=ending,
            error=text,
            traceback=traceback,
            site=site,
            refusal=None if refusal is None else refusal_of(refusal),
            is_hopeless=is_hopeless,
        )
        return self._news(ended)

    def lost(self, *, timed_out: bool, deadline: int) -> News:
        key, error = self._context._key, TIMED_OUT if timed_out else CLOSED
        return self._news(AttemptEnded(key, self.ticket, "lost", error=error, deadline=deadline))

    def put_back(self, *, is_recorded: bool) -> News:
        key = self._context._key
        return self._news(AttemptPutBack(key, self.ticket, self._holder, is_recorded))

    def _news(self, signal: object) -> News:
        own, (type, payload, _) = self._context._message, encode_signal(signal)
        message = Message(
            self._flow.stored,
            self._context.run_id,
            SIGNAL,
            own.id,
            type,
            payload,
            own.correlation_id,
            own.at,
            own.cause,
            own.hops,
            own.trace,
            revision=own.revision,
            metadata=own.metadata,
        )
        return News(message, signal)

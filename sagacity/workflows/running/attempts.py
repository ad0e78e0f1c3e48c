"""Runs each attempt of a step as a job, and tells the run how the attempt ended."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from sagacity.codec.packing import Packed
from sagacity.components.handlers import check_ran
from sagacity.components.letters import describe
from sagacity.components.protocols import Identity, Job, Lookups, Report, RunsJobs, Worker
from sagacity.components.refusals import refusal_of
from sagacity.components.replies import Refusal
from sagacity.components.turn import Effects, Turn
from sagacity.errors import Postponed, Rejected, UnknownShape
from sagacity.journal.records import REMOVED
from sagacity.model import Address, Message
from sagacity.supervisor import Retry
from sagacity.workflows.history.events import STOPPED, Ending
from sagacity.workflows.history.signals import (
    SIGNALS,
    Attempt,
    AttemptEnded,
    CancelRun,
    ForgetSteps,
    encode_signal,
)
from sagacity.workflows.history.state import RunState
from sagacity.workflows.running.actor import WorkflowBehavior
from sagacity.workflows.running.transactions import TransactionalAttempt, forgetting
from sagacity.workflows.steps.calls import Call
from sagacity.workflows.steps.signatures import Slot, is_async
from sagacity.workflows.steps.steps import StepContext, stable_key


class StepBehavior(RunsJobs):
    """The component `NAME/steps`, which runs the jobs that the runs of workflow `NAME` ask for."""

    kind = "steps"
    notes = 3

    def __init__(self, flow: WorkflowBehavior, retry: Retry | None) -> None:
        previous = [f"{name}/steps" for name in flow.previous_names]
        super().__init__(None, Identity(f"{flow.name}/steps", previous, retry), flow.setup)
        self._flow, self.revision = flow, flow.revision

    def decode(self, message: Message) -> Any:
        return SIGNALS.decode(message.type, message.payload)

    def parent(self, key: str) -> Address:
        return Address(self._flow.stored, key.rpartition("/")[0])

    def subject(self, message: Message) -> Address:
        return self.parent(message.key)

    def job(self, messages: Sequence[Message], lookups: Lookups) -> Job:
        """Make the job that calls a step's function, or its compensation, with decoded arguments.

        Transactional steps need two more jobs, which call no user code: see `_void` and
        `forgetting`.
        """
        (message,) = messages
        if message.type == ForgetSteps.__name__:
            return forgetting(self.setup, self.parent(message.key))
        attempt: Attempt = self.decode(message)
        is_action = attempt.phase == "action"
        if attempt.phase == "void":
            return self._void(message, attempt, lookups)
        asked, input = self._find(attempt, lookups)
        step = asked and asked.step
        if not (asked and asked.result and step and (is_action or step.compensate)):
            return self._unrun(self._ended(message, attempt, "unknown step", error="no such step"))
        function: Any = step.action if is_action else step.compensate
        if attempt.attempt > 1 or attempt.replays:
            self.setup.shapes.refresh()  # Lets `ctx.ask` learn of renamed command classes.
        context, slot = self._context(attempt, message, input), asked.result
        arguments = [
            context,
            *([] if is_action else [attempt.result and slot.read(attempt.result)]),
        ]
        arguments += [each.read(each.packed) for each in asked.inputs]
        shapes = self._flow.slots.new_shapes(asked.slots)

        transaction = None
        if step.transactional or attempt.is_transactional:
            transaction = TransactionalAttempt(self._flow, message, attempt, lookups)

        def act(handle: Any) -> Packed:
            context._transaction = handle
            return _packed(function(*arguments), attempt, slot)

        def call(worker: Worker) -> Any:
            context._worker = worker
            with worker.telemetry.job(message, step.name):
                if transaction is None:
                    return function(*arguments)
                if (result := transaction.commit(worker, step.timeout, act)) is None:
                    raise Rejected("its run has ruled this attempt out", "void")
                return result

        async def call_async(worker: Worker) -> Any:
            context._worker = worker
            with worker.telemetry.job(message, step.name):
                return await function(*arguments)

        def report(value: Any, error: BaseException | None) -> Report:
            if isinstance(error, Postponed):
                return Report(0, error=error)
            if error is not None:
                return Report(1, self._failed(context, attempt, error))
            try:
                result = value if transaction else _packed(value, attempt, slot)
            except Exception as unstorable:  # The step ran, so its effect may need undoing.
                return Report(1, self._ended_by_error(message, attempt, "raised", unstorable))
            ended = self._ended(message, attempt, "succeeded", result if is_action else None)
            return Report(
                1, replace(ended, rows=shapes + (transaction.rows if transaction else []))
            )

        is_on_loop, limit = is_async(function) and transaction is None, step.limit
        try:
            allowance = (
                Address(self.registry.of(limit.limit).stored, limit.key_for(context))
                if limit
                else None
            )
        except Exception as error:
            return self._unrun(self._ended_by_error(message, attempt, "rejected", error))
        return Job(
            call=call_async if is_on_loop else call,
            report=report,
            is_async=is_on_loop,
            timeout=step.timeout,
            name=step.name if attempt.phase == "action" else f"the compensation of {step.name}",
            limit=allowance,
            unstarted=lambda: Report(
                0, self._ended(message, attempt, "rejected", error="it never began")
            ),
            is_transactional=transaction is not None,
        )

    def _void(self, message: Message, attempt: Attempt, lookups: Lookups) -> Job:
        """Make the job that finds a transactional step's result, or rules out its commit."""
        transaction = TransactionalAttempt(self._flow, message, attempt, lookups)

        def report(result: Packed | None, error: BaseException | None) -> Report:
            if error is not None:
                return Report(0, error=Postponed(str(error)))
            ending: Ending = "voided" if result is None else "succeeded"
            ended = self._ended(message, attempt, ending, result, traceback=attempt.traceback)
            return Report(1, replace(ended, rows=transaction.rows))

        return Job(
            lambda worker: transaction.commit(worker, 0, None), report, is_transactional=True
        )

    def _unrun(self, ending: Effects) -> Job:
        """Make a job that calls no user code, and only reports `ending` to the run."""
        return Job(lambda _: None, lambda *_: Report(1, ending))

    def _find(self, attempt: Attempt, lookups: Lookups) -> tuple[Call | None, Packed | None]:
        """Return the deployed code's `Call` for the attempt's step, and the run's input.

        The call is None if this process's code lacks the step. It is also None if the code does not
        fit the run's history, except for a compensation, which may run all the same.
        """
        flow, is_action = self._flow, attempt.phase == "action"
        if (calls := flow.fixed_calls) is not None:
            fits = attempt.input and not (is_action and attempt.results.keys() - calls.keys())
            return calls.get(attempt.step) if fits else None, attempt.input
        run: RunState = lookups.state(Address(flow.stored, attempt.run_id), attempt.ticket + 1)
        program = flow.program(run)
        try:
            program.check()
        except UnknownShape:
            raise
        except BaseException:  # The run's own turn raises this error if it tries to go forward.
            return None if is_action else program.call(attempt.step), run.input
        return program.call(attempt.step), run.input

    def _context(self, attempt: Attempt, message: Message, input: Any) -> StepContext[Any]:
        flow, results = self._flow, {}
        for step, result in attempt.results.items():
            with suppress(LookupError):
                results[step] = flow.read_result(step, result)
        context: StepContext[Any] = StepContext(
            _input=lambda: flow.input.read(input),
            results=results,
            run_id=attempt.run_id,
            attempt=attempt.attempt,
            idempotency_key=stable_key(flow.stored, attempt.run_id, attempt.step, attempt.phase),
            action_key=stable_key(flow.stored, attempt.run_id, attempt.step, "action"),
            _behavior=self,
            _message=message,
            _replays=attempt.replays,
        )
        if attempt.input:
            # Only a list workflow's attempt carries the input. Decode it before the step starts, so
            # that an input of an unknown type makes the job wait for code that knows it.
            _ = context.input
        return context

    def _failed(self, context: StepContext[Any], attempt: Attempt, error: BaseException) -> Effects:
        """Tell the run that a step's function raised, and whether it may have had an effect."""
        message = context._message
        if isinstance(error, asyncio.CancelledError) and not context._worker.host.is_open():
            # Closing the runtime cancelled this async step. I/O that it began may still take
            # effect, so report it as lost, which makes the run wait before undoing it.
            return self._ended(message, attempt, "lost", error=STOPPED)
        refusal = refusal_of(cast(Rejected, error)) if context._had_no_effect(error) else None
        ending: Ending = "rejected" if refusal else "raised"
        return self._ended_by_error(message, attempt, ending, error, refusal)

    def lost(self, turn: Turn, timed_out: bool, deadline: int) -> Effects | None:
        if turn.message.type != Attempt.__name__:
            return None
        why, attempt = "it timed out" if timed_out else STOPPED, self.decode(turn.message)
        return self._ended(turn.message, attempt, "lost", error=why, deadline=deadline)

    def withdrawn(self, turn: Turn, news: Sequence[Message]) -> Effects | None:
        if all(message.type != CancelRun.__name__ for message in news):
            return None
        if (attempt := self.decode(turn.message)).phase != "action":
            return None
        return self._ended(turn.message, attempt, "rejected", error="cancelled")

    def discarded(self, turn: Turn) -> Effects:
        if turn.message.type != Attempt.__name__ or turn.message.payload == REMOVED:
            return Effects()
        return self._ended(turn.message, self.decode(turn.message), "rejected", error="discarded")

    def _ended_by_error(
        self,
        job: Message,
        attempt: Attempt,
        ending: Ending,
        error: BaseException,
        refusal: Refusal | None = None,
    ) -> Effects:
        text, traceback = describe(error)
        return self._ended(job, attempt, ending, error=text, traceback=traceback, refusal=refusal)

    def _ended(
        self,
        job: Message,
        attempt: Attempt,
        ending: Ending,
        result: Packed | None = None,
        error: str = "",
        traceback: str = "",
        deadline: int = 0,
        refusal: Refusal | None = None,
    ) -> Effects:
        """The effects that send the run an `AttemptEnded` signal for this attempt."""
        ended = AttemptEnded(
            attempt.step, attempt.ticket, ending, result, error, traceback, deadline, refusal
        )
        type, payload, _ = encode_signal(ended)
        signal = replace(
            job,
            component=self._flow.stored,
            key=attempt.run_id,
            type=type,
            payload=payload,
            not_before=0,
            note=None,
        )
        return Effects(messages=[signal])


def _packed(value: Any, attempt: Attempt, slot: Slot) -> Packed:
    """Encode what a step's function returned. A compensation's return value is not stored."""
    check_ran(value, f"a function of step {attempt.step}")
    return slot.pack(value) if attempt.phase == "action" else Packed("", b"")

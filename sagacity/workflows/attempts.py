"""Each attempt of a step is a job, which tells its run how it ended."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from sagacity.actors.dead_letters import describe
from sagacity.actors.handlers import check_ran
from sagacity.actors.protocols import Identity, Job, Report, RunsJobs, Worker
from sagacity.actors.turn import Effects, Turn
from sagacity.codec.packing import Packed
from sagacity.errors import DefinitionError
from sagacity.model import Address, Message
from sagacity.supervisor import Retry
from sagacity.workflows.actor import WorkflowBehavior
from sagacity.workflows.signals import SIGNALS, Attempt, AttemptEnded, CancelRun, encode_signal
from sagacity.workflows.signatures import unwrapped
from sagacity.workflows.state import STOPPED, Ending
from sagacity.workflows.steps import StepContext, stable_key


class StepBehavior(RunsJobs):
    kind = "steps"
    notes = 3

    def __init__(self, flow: WorkflowBehavior, retry: Retry | None) -> None:
        previous = [f"{name}/steps" for name in flow.previous_names]
        super().__init__(None, Identity(f"{flow.name}/steps", previous, retry), flow.setup)
        self._flow, self.revision = flow, flow.revision

    def decode(self, message: Message) -> Any:
        return SIGNALS.decode(message.type, message.payload)

    def parent(self, key: str) -> Address:
        return self._flow.stored, key.rpartition("/")[0]

    def subject(self, message: Message) -> Address:
        return self.parent(message.key)

    def job(self, messages: Sequence[Message]) -> Job:
        (message,), flow = messages, self._flow
        attempt: Attempt = self.decode(message)
        step = flow.steps.get(attempt.step)
        function: Any = step and (step.action if attempt.phase == "action" else step.compensate)
        fits = attempt.phase != "action" or attempt.results.keys() <= flow.steps.keys()
        if step is None or function is None or not fits:
            return self._unrun(self._ended(message, attempt, "unknown step", error="no such step"))
        if attempt.attempt > 1 or attempt.replays:
            self.setup.shapes.refresh()  # For `former_names`.
        context = self._context(attempt, message)
        arguments = [context]
        if attempt.phase != "action":
            arguments.append(attempt.result and flow.results[step.name].read(attempt.result))

        def call(worker: Worker) -> Any:
            context._worker = worker
            with worker.telemetry.job(message, step.name):
                return function(*arguments)

        async def call_async(worker: Worker) -> Any:
            context._worker = worker
            with worker.telemetry.job(message, step.name):
                return await function(*arguments)

        is_async, limit = inspect.iscoroutinefunction(unwrapped(function)), step.limit
        try:
            allowance = (
                (self.registry.of(limit.limit).stored, limit.key_for(context)) if limit else None
            )
        except Exception as error:
            return self._unrun(self._ended(message, attempt, "rejected", None, *describe(error)))
        return Job(
            call_async if is_async else call,
            lambda value, error: Report(1, self._outcome(context, attempt, value, error)),
            is_async,
            step.timeout,
            step.name if attempt.phase == "action" else f"the compensation of {step.name}",
            allowance,
            lambda: Report(0, self._ended(message, attempt, "rejected", error="it never began")),
        )

    def _unrun(self, ending: Effects) -> Job:
        return Job(lambda _: None, lambda *_: Report(1, ending))

    def _context(self, attempt: Attempt, message: Message) -> Any:
        flow = self._flow
        name = flow.stored, attempt.run_id, attempt.step
        return StepContext(
            input=flow.input.read(attempt.input),
            results={
                step: flow.results[step].read(result)
                for step, result in attempt.results.items()
                if step in flow.results
            },
            run_id=attempt.run_id,
            attempt=attempt.attempt,
            idempotency_key=stable_key(*name, attempt.phase),
            action_key=stable_key(*name, "action"),
            _behavior=self,
            _message=message,
            _replays=attempt.replays,
        )

    def _outcome(
        self, context: StepContext[Any], attempt: Attempt, value: Any, error: BaseException | None
    ) -> Effects:
        message = context._message
        try:
            check_ran(value, f"a function of step {attempt.step}")
        except DefinitionError as unrun:
            error = unrun
        if isinstance(error, asyncio.CancelledError) and not context._worker.host.is_open():
            # What it had set going may yet take effect, so its run goes on waiting.
            return self._ended(message, attempt, "lost", error=STOPPED)
        if error is not None:
            ending: Ending = "rejected" if context._had_no_effect(error) else "raised"
            return self._ended(message, attempt, ending, None, *describe(error))
        if attempt.phase != "action":
            return self._ended(message, attempt, "succeeded")
        codec = self._flow.results[attempt.step].codec
        try:
            result = Packed(codec.name, codec.encode(value)[0])
        except Exception as unstorable:  # The step did run, so it counts as in doubt.
            return self._ended(message, attempt, "raised", None, *describe(unstorable))
        return self._ended(message, attempt, "succeeded", result)

    def lost(self, turn: Turn, timed_out: bool, deadline: int) -> Effects:
        why, attempt = "it timed out" if timed_out else STOPPED, self.decode(turn.message)
        return self._ended(turn.message, attempt, "lost", error=why, deadline=deadline)

    def withdrawn(self, turn: Turn, news: Sequence[Message]) -> Effects | None:
        if all(message.type != CancelRun.__name__ for message in news):
            return None
        if (attempt := self.decode(turn.message)).phase != "action":
            return None
        return self._ended(turn.message, attempt, "rejected", error="cancelled")

    def discarded(self, turn: Turn) -> Effects:
        if turn.message.type != Attempt.__name__:
            return Effects()
        return self._ended(turn.message, self.decode(turn.message), "rejected", error="discarded")

    def _ended(
        self,
        job: Message,
        attempt: Attempt,
        ending: Ending,
        result: Packed | None = None,
        error: str = "",
        traceback: str = "",
        deadline: int = 0,
    ) -> Effects:
        ended = AttemptEnded(
            attempt.step, attempt.ticket, ending, result, error, traceback, deadline
        )
        type, payload, _ = encode_signal(ended)
        run = {"component": self._flow.stored, "key": attempt.run_id}
        signal = replace(job, **run, type=type, payload=payload, not_before=0, note=None)
        return Effects(messages=[signal])

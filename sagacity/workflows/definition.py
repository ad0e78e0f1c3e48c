"""Step workflows. A run is an event-sourced actor, and each attempt of a step is a job."""

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from msgspec.structs import replace

from sagacity.actors.dead_letters import describe
from sagacity.actors.fingerprints import fingerprint
from sagacity.actors.handlers import hints_of
from sagacity.actors.protocols import Behavior, Identity, Job, Report, Setup
from sagacity.actors.state import Evolver
from sagacity.actors.turn import Turn
from sagacity.codec.codec import Codec
from sagacity.codec.packing import Packed
from sagacity.codec.type_registry import TypeRegistry
from sagacity.engine.host import Host
from sagacity.errors import DefinitionError, Undeliverable, UnstorableValue
from sagacity.model import COMMANDS, Effects, Message
from sagacity.supervisor import Retry
from sagacity.workflows.actor import Progress
from sagacity.workflows.signals import SIGNALS, Attempt, AttemptEnded, CancelRun, encode_signal
from sagacity.workflows.state import Ending, RunState, SagaState
from sagacity.workflows.steps import Input, Step, StepContext, stable_key


@dataclass(frozen=True, eq=False, repr=False)
class Workflow(Generic[Input]):
    name: str
    steps: Sequence[Step[Input]]
    retry: Retry | None
    previous_names: Sequence[str]

    def __repr__(self) -> str:
        return f"workflow {self.name}"

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        running = WorkflowBehavior(self, setup)
        return [running, running.jobs]


def workflow(
    name: str,
    steps: Sequence[Step[Input]],
    *,
    retry: Retry | None = None,
    previous_names: Sequence[str] = (),
) -> Workflow[Input]:
    """A component that runs `steps` in order, and undoes them in reverse if one fails."""
    names = [step.name for step in steps]
    if not names or len(set(names)) < len(names):
        raise DefinitionError(f"workflow {name} needs steps with distinct names, not {names}")
    return Workflow(name, tuple(steps), retry, previous_names)


class _Slot:
    """Stores a run's input, or one step's result, by its annotation."""

    def __init__(self, annotation: Any, role: str, setup: Setup) -> None:
        is_named = isinstance(annotation, type) and annotation is not Any
        self.codec = Codec(annotation, annotation.__name__ if is_named else role)
        self._catalog = TypeRegistry(role, [self.codec], setup.upcasters)

    def read(self, value: Packed) -> Any:
        if self._catalog.class_of(value.packed_type) is None:
            return self.codec.decode(value.packed)
        return self._catalog.decode(value.packed_type, value.packed)


def _annotations(function: Callable[..., Any], step: str, count: int) -> tuple[Any, Any]:
    """The input type that a step's function declares, and its return type."""
    signature = inspect.signature(function)
    try:
        signature.bind(*range(count))
    except TypeError:
        wanted = "(context)" if count == 1 else "(context, result)"
        raise DefinitionError(f"a function of step {step} must take {wanted}") from None
    plain = _unwrapped(function)
    if inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain):
        raise DefinitionError(f"a function of step {step} yields, so its body would never run")
    hints = hints_of(plain) if inspect.isroutine(plain) else {}
    context = typing.get_args(hints.get(next(iter(signature.parameters))))
    return context[0] if context else Any, hints.get("return", Any)


def _unwrapped(function: Any) -> Any:
    """The function behind a `functools.partial` or a callable object."""
    function = getattr(function, "func", function)
    return function if inspect.isroutine(function) else type(function).__call__


class WorkflowBehavior(Behavior):
    kind = "workflow"
    ordered = True
    drains_timers = True
    final_statuses = frozenset(state.value for state in SagaState if state.is_terminal)
    evolver: Evolver

    def __init__(self, flow: Workflow[Any], setup: Setup) -> None:
        super().__init__(flow, Identity(flow.name, flow.previous_names, flow.retry), setup)
        self.evolver = Evolver(RunState, ())
        self.steps = {step.name: step for step in flow.steps}
        self.names = list(self.steps)
        self.results = {}
        inputs = []
        for step in flow.steps:
            takes, returns = _annotations(step.action, step.name, 1)
            self.results[step.name] = _Slot(returns, f"the result of {step.name}", setup)
            inputs.append(takes)
            if step.compensate is not None:
                inputs.append(_annotations(step.compensate, step.name, 2)[0])
        declared = {each for each in inputs if each is not Any}
        if len(declared) > 1:
            raise DefinitionError(f"the steps of {flow.name} disagree on its input: {declared}")
        self.input = _Slot(declared.pop() if declared else Any, "input", setup)
        if self.input.codec.name == CancelRun.__name__:
            raise DefinitionError(f"rename the input of {flow.name}; that name is taken")
        shapes = [slot.codec.shape for slot in (self.input, *self.results.values())]
        self.fingerprint = fingerprint(self.names, shapes, *(u.function for u in setup.upcasters))
        self.jobs = StepBehavior(self)

    def step(self, name: str) -> Step[Any]:
        if name not in self.steps:
            raise Undeliverable(f"the run has reached the step {name!r}, which {self.name} lacks")
        return self.steps[name]

    def retry_of(self, step: Step[Any]) -> Retry:
        return step.retry or self.retry

    def encode(self, value: object) -> tuple[str, bytes, Any]:
        codec = self.input.codec
        try:
            return codec.name, codec.encode(value)[0], None
        except UnstorableValue as error:
            if codec.annotation is not Any:
                raise
            raise UnstorableValue(
                f"no step of {self.name} declares its input; annotate one's first parameter "
                f"as StepContext[{type(value).__name__}]"
            ) from error

    def decode(self, message: Message) -> Any:
        if _is_start(message):
            return self.input.read(Packed(message.type, message.payload))
        return SIGNALS.decode(message.type, message.payload)

    def turn(self, turn: Turn) -> Effects:
        message, progress = turn.message, Progress(self, turn)
        if _is_start(message):
            progress.begin(Packed(message.type, message.payload))
        else:
            progress.hear(self.decode(message))
        return progress.effects()

    def discarded(self, turn: Turn) -> Effects:
        progress = Progress(self, turn)
        if turn.message.type in SIGNALS.by_name:
            progress.give_up(self.decode(turn.message))
        return progress.effects()


def _is_start(message: Message) -> bool:
    return message.kind in COMMANDS and message.type != CancelRun.__name__


class StepBehavior(Behavior):
    """Runs one attempt as a job, and tells the run how it ended."""

    kind = "steps"
    job_size = 1

    def __init__(self, flow: WorkflowBehavior) -> None:
        previous = [f"{name}/steps" for name in flow.previous_names]
        super().__init__(None, Identity(f"{flow.name}/steps", previous, flow.retry), flow.setup)
        self._flow = flow

    def decode(self, message: Message) -> Any:
        return SIGNALS.decode(message.type, message.payload)

    def subject(self, message: Message) -> tuple[str, str]:
        return self._flow.stored, message.key.rpartition("/")[0]

    def job(self, messages: Sequence[Message], host: Host) -> Job:
        (message,), flow = messages, self._flow
        attempt: Attempt = self.decode(message)
        step = flow.steps.get(attempt.step)
        function: Any = step and (step.action if attempt.phase == "action" else step.compensate)
        fits = attempt.phase != "action" or attempt.results.keys() <= flow.steps.keys()
        if step is None or function is None or not fits:
            unknown = self._ended(message, attempt, "unknown step", error="no such step")
            return Job(lambda _: None, lambda *_: Report(1, unknown))
        context = self._context(attempt, message, host)
        arguments = [context]
        if attempt.phase != "action":
            arguments.append(attempt.result and flow.results[step.name].read(attempt.result))

        def call(_: object) -> Any:
            with host.telemetry.job(message, step.name):
                return function(*arguments)

        async def call_async(_: object) -> Any:
            with host.telemetry.job(message, step.name):
                return await function(*arguments)

        is_async = inspect.iscoroutinefunction(_unwrapped(function))
        return Job(
            call_async if is_async else call,
            lambda value, error: Report(1, self._outcome(context, attempt, value, error)),
            is_async,
            step.timeout,
        )

    def _context(self, attempt: Attempt, message: Message, host: Host) -> Any:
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
            _host=host,
            _message=message,
            _replays=attempt.replays,
        )

    def _outcome(
        self, context: StepContext[Any], attempt: Attempt, value: Any, error: BaseException | None
    ) -> Effects:
        message = context._message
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

    def lost(self, turn: Turn) -> Effects:
        why = "it timed out" if turn.now >= turn.message.deadline else "its process stopped"
        return self._ended(turn.message, self.decode(turn.message), "lost", error=why)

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
    ) -> Effects:
        ended = AttemptEnded(attempt.step, attempt.ticket, ending, result, error, traceback)
        type, payload, _ = encode_signal(ended)
        run = {"component": self._flow.stored, "key": attempt.run_id}
        signal = replace(job, **run, type=type, payload=payload, not_before=0, attempts=0, starts=0)
        return Effects(messages=[signal])

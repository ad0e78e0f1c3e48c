"""`step_context`: a `StepContext` for a test that calls a step's function directly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from sagacity.components.items import decode_value
from sagacity.components.protocols import Components, Setup
from sagacity.config import Config
from sagacity.errors import UsageError
from sagacity.limits import checked_id
from sagacity.metadata import packed
from sagacity.model import SIGNAL, Id, Input, Message, Metadata
from sagacity.runtime import Runtime, Services, register
from sagacity.workflows.steps.steps import StepContext, stable_key

_WORKFLOW = "test"


@dataclass
class _Claim:
    """Stands in for an attempt's claim, and passes on to the test what the step does with it."""

    cancelled: bool | Callable[[], object]
    on_emit: Callable[[Any], object] | None
    on_heartbeat: Callable[[], object] | None

    @property
    def is_stopped(self) -> bool:
        return bool(self.cancelled() if callable(self.cancelled) else self.cancelled)

    def heartbeat(self) -> None:
        if self.on_heartbeat is not None:
            self.on_heartbeat()

    def emit(self, step: str, attempt: int, payload: bytes, worker: object) -> None:
        if self.on_emit is not None:
            self.on_emit(decode_value(payload))


@dataclass(frozen=True)
class _Surroundings:
    """Stands in for the workflow and the worker that a step's context has in a real run."""

    setup: Setup
    runtime: Runtime | None
    claim: _Claim
    stored = _WORKFLOW

    @property
    def registry(self) -> Components:
        return self._required_runtime()._registry

    @property
    def host(self) -> Any:
        return self._required_runtime()._host

    def holds(self) -> bool:
        return True

    def _required_runtime(self) -> Runtime:
        if self.runtime is None:
            raise UsageError(
                "this context has nowhere to send a command; make it with "
                "`step_context(runtime=sim)`, where `sim` is a Simulation that has the aggregate"
            )
        return self.runtime


def step_context(
    *,
    run_id: Id = "run",
    step: str = "step",
    compensation: bool = False,
    input: Input | None = None,
    attempt: int = 1,
    services: Services | None = None,
    metadata: Metadata | None = None,
    results: Mapping[str, Any] | None = None,
    transaction: object = None,
    runtime: Runtime | None = None,
    is_cancelled: bool | Callable[[], object] = False,
    on_emit: Callable[[Any], object] | None = None,
    on_heartbeat: Callable[[], object] | None = None,
) -> StepContext[Input]:
    """Make the context of one attempt at a step, or at its compensation, with no workflow run.

    Contexts with the same `run_id` and `step` have the same keys. `ctx.ask` sends to `runtime`.
    `is_cancelled` is the flag, or a function that gives it at each reading. `on_emit` is called
    with each emitted value as a reader would get it, and `on_heartbeat` at each heartbeat.
    """
    if type(attempt) is not int or attempt < 1:
        raise ValueError(f"attempt= is a whole number from 1 up, not {attempt!r}")
    if not isinstance(runtime, Runtime | None):
        raise TypeError(f"runtime= takes a Simulation or a Runtime, not a {type(runtime).__name__}")
    if not (isinstance(is_cancelled, bool) or callable(is_cancelled)):
        raise TypeError(f"is_cancelled= takes a bool or a function, not {is_cancelled!r}")
    for name, hook in ("on_emit", on_emit), ("on_heartbeat", on_heartbeat):
        if not (hook is None or callable(hook)):
            raise TypeError(f"{name}= takes a function, such as a list's append, not {hook!r}")
    if services is None:
        services = () if runtime is None else runtime._registry.setup.services
    run_id, step = checked_id(run_id, "a run id"), checked_id(step, "a step's name")
    surroundings: Any = _Surroundings(
        register([], services, None, Config(), None, None).setup,
        runtime,
        _Claim(is_cancelled, on_emit, on_heartbeat),
    )

    # The constructor reads a run's stored state, which a test lacks, so it is bypassed.
    context: StepContext[Input] = StepContext.__new__(StepContext)
    context.run_id, context.attempt = run_id, attempt
    context.input, context.results = cast(Input, input), dict(results or {})
    context._behavior = context._worker = surroundings
    context._key, context._function = step, "compensation" if compensation else "action"
    context._transaction, context._replays, context._item_attempt = transaction, 0, attempt
    context._asked, context._answers = {}, []
    context._message = Message(
        component=_WORKFLOW,
        key=run_id,
        kind=SIGNAL,
        id=stable_key(run_id, step),
        type="",
        payload=b"",
        correlation_id=run_id,
        at=0,
        metadata=packed(metadata),
    )
    return context

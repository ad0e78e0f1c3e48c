"""A workflow as its user defines it: an async function, or a list of steps."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, overload

from typing_extensions import TypeVar

from sagacity.actors.retention import RunSweeper
from sagacity.components.code.modules import remember_sources
from sagacity.components.protocols import Behavior, Identity, Setup
from sagacity.errors import DefinitionError
from sagacity.model import Input, Seconds, Startable, Value, to_seconds
from sagacity.supervisor import Retry
from sagacity.workflows.defining.context import RunContext
from sagacity.workflows.defining.functions import FunctionBehavior, check_body
from sagacity.workflows.defining.lists import ListBehavior
from sagacity.workflows.running.actor import WorkflowBehavior
from sagacity.workflows.running.step_cleaner import StepCleaner
from sagacity.workflows.steps.steps import Step

Takes = TypeVar("Takes")
Gives = TypeVar("Gives")


@dataclass(frozen=True, eq=False, repr=False)
class Workflow(Startable[Input, Value]):
    """The component that `workflow()` returns. It has either a list of `steps` or a `body`."""

    name: str
    steps: Sequence[Step[Input]]
    retry: Retry | None
    previous_names: Sequence[str]
    keep: float | None
    body: Callable[[RunContext, Input], Awaitable[Value]] | None = None

    def __repr__(self) -> str:
        return f"workflow {self.name}"

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        """Make one behavior for the runs, one for `NAME/steps`, and with `keep` one for expiry."""
        identity = Identity(self.name, self.previous_names, self.retry)
        runs: WorkflowBehavior
        if self.body is None:
            runs = ListBehavior(self, identity, self.steps, setup)
        else:
            runs = FunctionBehavior(self, identity, self.body, setup)
        runs.jobs = StepCleaner(runs, self.retry)
        runs.keep = self.keep
        sweepers = [] if self.keep is None else [RunSweeper(runs, self.keep)]
        return [runs, runs.jobs, *sweepers]


class _Decorator(Protocol):
    """The type of `workflow("name")`, which infers the input and value types from the body."""

    def __call__(
        self, body: Callable[[RunContext, Takes], Awaitable[Gives]], /
    ) -> Workflow[Takes, Gives]: ...


@overload
def workflow(
    name: str,
    *,
    retry: Retry | None = None,
    previous_names: Sequence[str] = (),
    keep: Seconds | None = None,
) -> _Decorator: ...
@overload
def workflow(
    name: str,
    steps: Sequence[Step[Takes]],
    *,
    retry: Retry | None = None,
    previous_names: Sequence[str] = (),
    keep: Seconds | None = None,
) -> Workflow[Takes, None]: ...
def workflow(
    name: str,
    steps: Sequence[Step[Any]] | None = None,
    *,
    retry: Retry | None = None,
    previous_names: Sequence[str] = (),
    keep: Seconds | None = None,
) -> Any:
    """Make a component of `async def body(run: RunContext, input)`, as `@workflow("name")`.

    Given `steps`, return a workflow that runs them in order, and undoes them in reverse if one
    fails. With `keep`, a run is removed that long after it has completed or been wholly undone.
    """
    if callable(name):
        raise DefinitionError(
            'a workflow needs the name that it is stored under: @workflow("name")'
        )
    seconds = None if keep is None else to_seconds(keep)
    if seconds is not None and not seconds > 0:
        raise DefinitionError(f"keep= of workflow {name} must be more than 0 seconds")
    if steps is None:

        def decorate(body: Any) -> Workflow[Any, Any]:
            check_body(body)
            remember_sources(body)
            return Workflow(name, (), retry, previous_names, seconds, body)

        return decorate
    names = [step.name for step in steps]
    if not names or len(set(names)) < len(names):
        raise DefinitionError(f"workflow {name} needs steps with distinct names, not {names}")
    return Workflow(name, tuple(steps), retry, previous_names, seconds)

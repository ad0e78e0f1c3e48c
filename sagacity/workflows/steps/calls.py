"""The interface between a workflow's code and the turn that runs it.

The code is a `Program`. An operation is one thing that the code awaits, such as a step, a command
or a sleep. The code describes each operation with a `Call`, and starts it through `Steering`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from sagacity.codec.packing import Packed, readable
from sagacity.components.attempts import Attempt
from sagacity.components.protocols import Behavior, Components, Revision, Setup
from sagacity.components.state import Evolver
from sagacity.components.turn import Turn
from sagacity.model import RunTerms
from sagacity.supervisor import Retry
from sagacity.workflows.history.events import Kind, Replied
from sagacity.workflows.steps.signatures import Argument, Slot, Slots
from sagacity.workflows.steps.steps import Step, StepContext


class Call(Struct):
    """One thing that a workflow awaits, such as a step or a sleep, as its code requests it.

    Unlike the run's stored record of the same thing, a `Call` holds functions: the step's own, and
    those that decode its values.
    """

    kind: Kind
    name: str
    arguments: Sequence[Argument] = ()
    read: Callable[[Packed], Any] = lambda _: None
    """Decodes the stored result into the value that the body's `await` gives."""
    slots: Sequence[Slot] = ()
    """The codecs of a `run.step`'s arguments and result, whose types the store must describe."""
    names: str = ""
    """The names of a `run.step`'s arguments, separated by spaces."""

    step: Step[Any] | None = None
    """A step's functions and options. For a child run, a dummy step that carries `compensate=`."""
    result: Slot | None = None
    inputs: Sequence[Argument] = ()
    """The user's arguments to a step's function and its compensation, or a child run's input."""

    target: Behavior | None = None
    """The aggregate that a command goes to, or a child's workflow. `key` is the root or run id."""
    key: str = ""
    undo_command: Packed | None = None
    """The command that compensates for a `run.ask`, or that has a child undo itself."""

    until: int | None = None
    """When a sleep wakes, or a receive times out."""
    accepts: Callable[[str], bool] = lambda _: False
    """For a receive: tells whether it takes messages of the given type name."""
    error: str = ""
    """For a gather: the error of its failed branch. Only a failed gather becomes a `Call`."""
    winner: int | None = None
    """For a race, which becomes a `Call` once it is decided: the index of the winning branch."""
    terms: RunTerms | None = None
    """For a child: its deadline, limit and priority."""
    reply: Replied | None = None
    """For a reply to `Run.ask`: what to record, apart from the reply's own key."""

    origin: int = 0
    """For a step that goes by its function's name, a hash that tells apart such functions."""
    is_namesake: Callable[[int], bool] = lambda _: False
    """Tells whether a recorded origin is that of another function with the same name."""
    site: int = 0
    """Identifies, within this process, the place in the code that made the call."""
    mistake: str = ""
    """Why the call must not be started, although a run that has recorded it may go on."""

    def matches(self, kind: Kind, arguments: Sequence[Packed]) -> bool:
        """Whether this call is of that kind, and has arguments equal to those."""
        is_alike = self.kind == kind and len(self.arguments) == len(arguments)
        return is_alike and all(map(Argument.matches, self.arguments, arguments))

    @property
    def has_compensation(self) -> bool:
        return self.undo_command is not None or bool(self.step and self.step.compensate)


def shown(key: str, arguments: Sequence[Packed]) -> str:
    """Format a call as `key(argument, ...)`, for an error message."""
    return f"{key}({', '.join(f'{readable(each.packed)!r:.80}' for each in arguments)})"


class FlowInTurn(Protocol):
    """The parts of a workflow's behavior that a turn of one of its runs needs."""

    name: str
    stored: str
    setup: Setup
    registry: Components
    evolver: Evolver
    jobs: Behavior
    revision: Revision
    slots: Slots
    input: Slot
    output: Slot
    job_retry: Retry

    def release(self, state: Any) -> None:
        """Drop the program that a run's state has cached."""

    def knows_message(self, type: str) -> bool:
        """Whether this code has a class for messages that are stored under this name."""

    def new_context(self, turn: Turn, key: str) -> StepContext[Any]:
        """Make the context of an operation's current attempt."""

    def new_attempt(self, turn: Turn, key: str, call: Call | None, pool: str) -> Attempt:
        """Make the attempt that an operation has just recorded as begun."""


class Steering(Protocol):
    """The requests that a workflow's code can make of its run during a turn."""

    def start(self, key: str, call: Call) -> None:
        """Start what `call` describes, and record it in the run's history under `key`."""

    def patch(self, name: str) -> None:
        """Record that the run takes the new code at `run.patched(name)`."""

    def emit(self, values: list[bytes]) -> None:
        """Add encoded values to the run's stream of items, in this turn's commit."""

    def undo_gather(self, key: str) -> None:
        """Undo a failed gather, now that all of its branches have ended."""

    def complete(self, value: Packed | None) -> None:
        """End the run successfully."""

    def continue_as_new(self, input: Packed) -> None:
        """Have the run begin again with another input, and an empty history."""

    def fail(self, error: BaseException, cause: str) -> None:
        """Begin to undo the run, because the body raised this failure or `Cancelled`. `cause` is
        the key of the operation that the failure came from, or empty."""


class Program(Protocol):
    """A workflow's code as one run executes it: a list of steps, or an async function."""

    catches_failures: bool
    """True for an async function: a failed step is undone alone, and its failure is raised in the
    body. False for a list of steps: a failed step undoes the whole run."""

    def catch_up(self) -> None:
        """Replay the code up to the run's recorded state. Any error is kept for `check`."""

    def call(self, key: str) -> Call | None:
        """The code's `Call` for the work recorded under `key`, or None if no call matches it."""

    def check(self) -> None:
        """Raise if the run cannot go forward under this code."""

    def clean_up_in(self, scope: str) -> list[str] | None:
        """The keys of the scope's operations in progress that are clean-up, or None if the code has
        no body that could do clean-up."""

    def is_unwinding(self, gather: str) -> bool:
        """Whether a failed gather has branches that have yet to finish their clean-up."""

    def idle_losers(self, race: str) -> list[str]:
        """The keys of the running steps in those losers of a race that have nothing to undo."""

    def failed_clean_ups(self, gather: str) -> Sequence[str]:
        """The errors of the clean-up that failed in a stopping gather's branches."""

    def go_on(self, run: Steering) -> None:
        """Start what the code asks for next, or complete or fail the run if the code is done."""

    def close(self) -> None:
        """Release the program's resources. Its `finally` blocks may run, but can start no work."""

"""The interface between a workflow's code and the turn that runs it.

The code is a `Program`. It asks for operations, each described by a `Call`, through `Steering`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from sagacity.codec.packing import Packed, readable
from sagacity.codec.sameness import difference
from sagacity.components.protocols import Behavior, Revision, Setup
from sagacity.supervisor import Retry
from sagacity.workflows.history.events import Kind
from sagacity.workflows.steps.signatures import Slot, Slots
from sagacity.workflows.steps.steps import Step


class Argument(Struct, frozen=True, gc=False):
    """One encoded argument of an operation, with the function that decodes it."""

    packed: Packed
    read: Callable[[Packed], Any]

    def matches(self, stored: Packed) -> bool:
        """Whether this argument equals the one that the run recorded.

        Different bytes are decoded and compared, because a set's order or an upcaster can give
        other bytes for the same value.
        """
        if stored == self.packed:
            return True
        recorded, given = self.read(stored), self.read(self.packed)
        return bool(recorded == given) or difference(recorded, given) is None


class Call(Struct):
    """An operation as today's code asks for it, with the functions that a run cannot store."""

    kind: Kind
    name: str
    arguments: Sequence[Argument] = ()
    read: Callable[[Packed], Any] = lambda _: None
    """Decodes the operation's stored result for the body."""
    slots: Sequence[Slot] = ()
    """The slots of the arguments and the result, whose types must be described in the store."""

    step: Step[Any] | None = None
    """A step's functions and options. For a child run, a step that holds only its compensation."""
    result: Slot | None = None
    inputs: Sequence[Argument] = ()
    """The arguments to pass to the step's action and compensation."""

    target: Behavior | None = None
    """The aggregate that a command goes to, or a child's workflow. `key` is the root or run id."""
    key: str = ""
    undo_command: Packed | None = None
    """The command that compensates for the command of a `run.ask`."""

    until: int | None = None
    """When a sleep wakes, or a receive times out."""
    accepts: Callable[[str], bool] = lambda _: False
    """For a receive: tells whether it takes messages of the given type name."""
    error: str = ""
    """For a gather: the error of its failed branch. Only a failed gather becomes a `Call`."""

    @property
    def has_compensation(self) -> bool:
        return self.undo_command is not None or bool(self.step and self.step.compensate)


def shown(key: str, arguments: Sequence[Packed]) -> str:
    """Format an operation as `key(argument, ...)`, for an error message."""
    return f"{key}({', '.join(f'{readable(each.packed)!r:.80}' for each in arguments)})"


class FlowInTurn(Protocol):
    """The parts of a workflow's behavior that a turn of one of its runs needs."""

    name: str
    setup: Setup
    revision: Revision
    slots: Slots
    input: Slot
    output: Slot
    job_retry: Retry


class Steering(Protocol):
    """The requests that a program can make of its run during a turn."""

    def start(self, key: str, call: Call) -> None:
        """Start a new operation under this key."""

    def patch(self, name: str) -> None:
        """Record that the run takes the new code at `run.patched(name)`."""

    def complete(self, value: Packed | None) -> None:
        """End the run successfully."""

    def fail(self, error: BaseException) -> None:
        """Begin to undo the run, because the body raised this failure."""


class Program(Protocol):
    """A workflow's code as one run executes it: a list of steps, or an async function."""

    catches_failures: bool
    """Whether a step's failure is raised in the program, after only that step has been undone.
    Otherwise the failure undoes the whole run."""

    def catch_up(self) -> None:
        """Replay the code up to the run's recorded state. Any error is kept for `check`."""

    def call(self, key: str) -> Call | None:
        """The code's description of a recorded operation, or None if the code lacks it."""

    def check(self) -> None:
        """Raise if the run cannot go forward under this code."""

    def go_on(self, run: Steering) -> None:
        """Start the operations that come next, or end the run."""

    def close(self) -> None:
        """Release the program's resources, without starting any operation."""

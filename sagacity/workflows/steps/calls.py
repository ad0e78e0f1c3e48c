"""What a workflow's code asks a run to do, and the program that asks it."""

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
    packed: Packed
    read: Callable[[Packed], Any]

    def matches(self, stored: Packed) -> bool:
        """Another order of a set, or an upcaster, may give other bytes for the same value."""
        if stored == self.packed:
            return True
        recorded, given = self.read(stored), self.read(self.packed)
        return bool(recorded == given) or difference(recorded, given) is None


class Call(Struct):
    """One operation as the code has it now. The run's state has only its arguments."""

    kind: Kind
    name: str
    arguments: Sequence[Argument] = ()
    read: Callable[[Packed], Any] = lambda _: None
    """Gives the body its result."""
    slots: Sequence[Slot] = ()
    """The types that it stores."""

    step: Step[Any] | None = None
    """A step's functions and options. For a child, its compensation's."""
    result: Slot | None = None
    inputs: Sequence[Argument] = ()
    """The arguments that those functions are given."""

    target: Behavior | None = None
    key: str = ""
    undo_command: Packed | None = None

    until: int | None = None
    accepts: Callable[[str], bool] = lambda _: False
    """Whether a receive takes messages of that type."""
    error: str = ""
    """Of a gather, which is recorded only if it fails."""

    @property
    def has_compensation(self) -> bool:
        return self.undo_command is not None or bool(self.step and self.step.compensate)


def shown(key: str, arguments: Sequence[Packed]) -> str:
    return f"{key}({', '.join(f'{readable(each.packed)!r:.80}' for each in arguments)})"


class FlowInTurn(Protocol):
    name: str
    setup: Setup
    revision: Revision
    slots: Slots
    input: Slot
    output: Slot
    job_retry: Retry


class Steering(Protocol):
    """What a program can have its run do."""

    def start(self, key: str, call: Call) -> None: ...
    def patch(self, name: str) -> None: ...
    def complete(self, value: Packed | None) -> None: ...
    def fail(self, error: BaseException) -> None: ...


class Program(Protocol):
    """A workflow's code, for one run: a list of steps, or a function."""

    catches_failures: bool
    """Whether a step that fails is undone by itself, and the program then told."""

    def catch_up(self) -> None:
        """Follow what the run has recorded. This raises nothing."""

    def call(self, key: str) -> Call | None: ...

    def check(self) -> None:
        """Raise if the run cannot go forward under this code."""

    def go_on(self, run: Steering) -> None: ...
    def close(self) -> None: ...

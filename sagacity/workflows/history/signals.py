"""Signals: the library's own messages to a run, and from a run to its jobs and children.

Some signals are filed as dead letters instead, and reach the run when an operator replays them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sagacity.codec.codec import codec_of
from sagacity.codec.packing import Packed
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import Upcaster, current_version, name_of
from sagacity.components.replies import Refusal
from sagacity.workflows.history.events import Ending, RunAwaited


@dataclass(frozen=True)
class Attempt:
    """Asks a worker to make one attempt of a step's action or compensation, or to void the step."""

    run_id: str
    step: str
    ticket: int
    """Identifies the attempt: the sequence of the run's event that recorded its start."""
    attempt: int
    phase: str
    """What to run: "action", "void", "compensation" or "late compensation".

    "void" is explained at `events.VoidStarted`. A late compensation follows a `LateSuccess`, and
    has another idempotency key than the step's first compensation, which may have run already.
    """
    replays: int
    """The run's `RunState.replays`. `ctx.ask` resends a refused command once after each replay."""
    input: Packed | None
    """The run's input, for a list workflow. A function workflow's job reads it from the run."""
    results: dict[str, Packed]
    """For a list workflow, the results of the steps so far, by name. Empty for a function."""
    result: Packed | None
    """The action's result, to pass to the compensation. None if no attempt has reported one."""
    is_transactional: bool = False
    voids: int = 0
    """How many times this transactional step has been voided.

    The number is part of the id of the row that records the step's commit, so that a step which an
    operator replays after voiding gets a new row, and can commit.
    """
    traceback: str = ""
    """In the "void" phase, the traceback of the failure that made voiding necessary."""


@dataclass(frozen=True)
class AttemptEnded:
    """Tells a run how one of its attempts ended."""

    step: str
    ticket: int
    ending: Ending
    result: Packed | None = None
    error: str = ""
    traceback: str = ""
    deadline: int = 0
    refusal: Refusal | None = None


@dataclass(frozen=True)
class ForgetSteps:
    """Asks a worker to delete the rows that record an ended run's transactional steps.

    Sagacity keeps those rows in the application's database, to commit each step only once.
    """


@dataclass(frozen=True)
class CancelRun:
    """Asks a run to cancel itself.

    Sent to the lane of an attempt instead, it has just that attempt dropped, unless it has begun.
    """

    parent: RunAwaited | None = None
    """Set by a parent that cancels its child. A run whose `awaiter` differs ignores the signal."""


@dataclass(frozen=True)
class RunMessage:
    """Carries a user's message to a run's `receive`.

    The sender includes a description of the message's type, because the store may not have one yet.
    """

    message: Packed
    version: int = 1
    description: str = ""
    defaults: bytes = b""


@dataclass(frozen=True)
class Alarm:
    """The message of the timer that ends a `sleep`, or times out a `receive`."""

    step: str


@dataclass(frozen=True)
class WaitOver:
    """The message of the timer that ends a compensation's wait for a lost attempt."""

    step: str = ""


@dataclass(frozen=True)
class GivenUp:
    """Tells a run that an operator discarded the dead letter of a step, or of its compensation."""

    step: str
    is_compensation: bool


@dataclass(frozen=True)
class FailedStep:
    """The dead letter of a failed step with `on_failure="dead_letter"`.

    Replaying the letter runs the step again, unless a lost attempt has since succeeded. Discarding
    the letter makes the step fail as it would have without that option.
    """

    step: str


@dataclass(frozen=True)
class FailedCompensation:
    """The dead letter of a compensation that failed for good. A replay runs it again."""

    step: str


@dataclass(frozen=True)
class LateSuccess:
    """The dead letter of a lost attempt that reported success too late to be undone with the rest.

    The step's compensation had already begun, or had been skipped, so the attempt's effect may
    still be in place. Replaying the letter runs the compensation, if the step has one.
    """

    step: str
    result: Packed


_KINDS = Attempt, AttemptEnded, ForgetSteps, CancelRun, RunMessage, Alarm, WaitOver, GivenUp
_LETTERS = FailedStep, FailedCompensation, LateSuccess
SIGNALS = TypeRegistry("a run", [(kind.__name__, kind) for kind in _KINDS + _LETTERS])


def encode_signal(signal: object) -> tuple[str, bytes, Any]:
    """Return a signal's stored type name, its payload, and the signal itself."""
    codec = SIGNALS.by_class[type(signal)]
    return codec.name, codec.encode_trusted(signal), signal


def encode_message(message: object, upcasters: Sequence[Upcaster]) -> tuple[str, bytes, Any]:
    """Wrap a user's message in a `RunMessage`, and encode that as `encode_signal` does."""
    if isinstance(message, RunMessage):
        return encode_signal(message)
    cls = type(message)
    codec = codec_of(cls, name_of(cls), current_version(cls, upcasters))
    payload, _ = codec.encode(message)
    packed = Packed(codec.name, payload)
    return encode_signal(RunMessage(packed, codec.version, codec.description, codec.defaults))

"""Signals: the messages that a run exchanges with its jobs, timers, callers and dead letters."""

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

    A late compensation undoes an action that succeeded after the run had moved on to undo it.
    """
    replays: int
    """How many times an operator has replayed a failed step or compensation of the run."""
    input: Packed | None
    """The run's input, for a list workflow. A function workflow's job reads it from the run."""
    results: dict[str, Packed]
    """The results of the steps so far, by name, for a list workflow."""
    result: Packed | None
    """The result of the step's action, if it has one, for the compensation."""
    is_transactional: bool = False
    voids: int = 0
    """How many times the step has been voided before."""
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
    """Asks a worker to delete an ended run's bookkeeping rows from the application's database."""


@dataclass(frozen=True)
class CancelRun:
    """Asks a run to cancel itself. In an attempt's lane, it stops the attempt from starting."""

    parent: RunAwaited | None = None
    """If set, the run is cancelled only if this operation of a parent run started it."""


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

    Replaying the letter runs the step again. Discarding it makes the step fail as any other does.
    """

    step: str


@dataclass(frozen=True)
class FailedCompensation:
    """The dead letter of a compensation that failed for good. A replay runs it again."""

    step: str


@dataclass(frozen=True)
class LateSuccess:
    """The dead letter of an action that succeeded after the run had moved on to undo it.

    Replaying the letter runs the step's compensation with this result.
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

"""The messages that pass between a run, its jobs and its dead letters."""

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
    """A job: an action or a compensation. That of a list has the run's input and results too."""

    run_id: str
    step: str
    ticket: int
    attempt: int
    phase: str
    """One of "action", "void", "compensation", and "late compensation" for a late success."""
    replays: int
    input: Packed | None
    results: dict[str, Packed]
    result: Packed | None
    is_transactional: bool = False
    voids: int = 0
    traceback: str = ""
    """For a void: that of the failure which led to it."""


@dataclass(frozen=True)
class AttemptEnded:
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
    """A job: a run has ended, so its steps' rows in the application's database can go."""


@dataclass(frozen=True)
class CancelRun:
    parent: RunAwaited | None = None
    """If so, it cancels only a run which that operation started."""


@dataclass(frozen=True)
class RunMessage:
    """A message for `receive`. Its sender describes its type, which the store may not have seen."""

    message: Packed
    version: int = 1
    description: str = ""
    defaults: bytes = b""


@dataclass(frozen=True)
class Alarm:
    """A sleep is over, or a receive has timed out."""

    step: str


@dataclass(frozen=True)
class WaitOver:
    step: str = ""


@dataclass(frozen=True)
class GivenUp:
    """An operator has discarded the letter of a step, or of its compensation."""

    step: str
    is_compensation: bool


@dataclass(frozen=True)
class FailedStep:
    """A dead letter. Replaying it runs the step again; discarding it undoes the run."""

    step: str


@dataclass(frozen=True)
class FailedCompensation:
    """A dead letter. Replaying it runs the compensation again."""

    step: str


@dataclass(frozen=True)
class LateSuccess:
    """A dead letter. Replaying it runs the step's compensation with this result."""

    step: str
    result: Packed


_KINDS = Attempt, AttemptEnded, ForgetSteps, CancelRun, RunMessage, Alarm, WaitOver, GivenUp
_LETTERS = FailedStep, FailedCompensation, LateSuccess
SIGNALS = TypeRegistry("a run", [(kind.__name__, kind) for kind in _KINDS + _LETTERS])


def encode_signal(signal: object) -> tuple[str, bytes, Any]:
    codec = SIGNALS.by_class[type(signal)]
    return codec.name, codec.encode_trusted(signal), signal


def encode_message(message: object, upcasters: Sequence[Upcaster]) -> tuple[str, bytes, Any]:
    if isinstance(message, RunMessage):
        return encode_signal(message)
    cls = type(message)
    codec = codec_of(cls, name_of(cls), current_version(cls, upcasters))
    payload, _ = codec.encode(message)
    packed = Packed(codec.name, payload)
    return encode_signal(RunMessage(packed, codec.version, codec.description, codec.defaults))

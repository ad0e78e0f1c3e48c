"""The messages that pass between a run, its jobs and its dead letters."""

from dataclasses import dataclass
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.codec.type_registry import TypeRegistry
from sagacity.workflows.state import Ending


@dataclass(frozen=True)
class Attempt:
    """A job: everything that a worker needs to run an action or a compensation."""

    run_id: str
    step: str
    ticket: int
    attempt: int
    phase: str
    """One of "action", "compensation" and "late compensation" for a success that came after it."""
    replays: int
    input: Packed
    results: dict[str, Packed]
    result: Packed | None


@dataclass(frozen=True)
class AttemptEnded:
    step: str
    ticket: int
    ending: Ending
    result: Packed | None = None
    error: str = ""
    traceback: str = ""
    deadline: int = 0


@dataclass(frozen=True)
class CancelRun:
    pass


@dataclass(frozen=True)
class WaitOver:
    pass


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


_KINDS = Attempt, AttemptEnded, CancelRun, WaitOver, FailedStep, FailedCompensation, LateSuccess
SIGNALS = TypeRegistry("a run", [(kind.__name__, kind) for kind in _KINDS])


def encode_signal(signal: object) -> tuple[str, bytes, Any]:
    codec = SIGNALS.by_class[type(signal)]
    return codec.name, codec.encode_trusted(signal), signal

"""Signals: the library's own messages to a run.

Some signals are filed as dead letters instead, and reach the run when an operator replays them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sagacity.codec.codec import codec_of, encode_trusted
from sagacity.codec.packing import OwnRecord, Packed, readable
from sagacity.codec.scalars import is_lazy_text
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import Upcaster, current_version, name_of
from sagacity.components.attempts import HolderLost, WorkerFree
from sagacity.components.replies import Refusal
from sagacity.journal.error_sites import ErrorSite, StoredError
from sagacity.workflows.history.events import Ending, RunAwaited


class AttemptEnded(OwnRecord, frozen=True):
    """Tells a run how one of its attempts ended."""

    step: str
    ticket: int
    ending: Ending
    result: Packed | None = None
    error: str = ""
    traceback: str = ""
    site: ErrorSite | None = None
    deadline: int = 0
    refusal: Refusal | None = None
    is_hopeless: bool = False
    """Whether another attempt would fail in the same way."""

    @property
    def report(self) -> StoredError:
        return StoredError(self.error, self.traceback, self.site)


@dataclass(frozen=True)
class AttemptPutBack:
    """Tells a run that an attempt which it recorded as begun did nothing, and must begin anew."""

    step: str
    ticket: int
    holder: str
    is_recorded: bool = True
    """False if the run may never have recorded the attempt, so that `ticket` may be another's."""
    until: int = 0
    why: str = ""
    """Why the attempt has to wait before it begins anew, if it has to."""


@dataclass(frozen=True)
class AttemptDue:
    """The message of the timer that ends an attempt's delay."""

    step: str
    ticket: int


@dataclass(frozen=True)
class ForgetSteps:
    """Asks a worker to delete the rows that record an ended run's transactional steps.

    Sagacity keeps those rows in the application's database, to commit each step only once.
    """

    ids: tuple[str, ...] = ()
    """If the run has not ended but continued as new, the ids of the only rows to delete."""


@dataclass(frozen=True)
class CancelRun:
    """Asks a run to cancel itself."""

    parent: RunAwaited | None = None
    """Set by a parent that cancels its child. A run whose `awaiter` differs ignores the signal."""
    is_forced: bool = False
    """Whether to stop the body's clean-up too."""


@dataclass(frozen=True)
class UndoRun:
    """A parent's command to its completed child, to undo all that the child did."""


@dataclass(frozen=True)
class RunMessage:
    """Carries a user's message to a run's `receive`.

    The sender includes a description of the message's type, because the store may not have one yet.
    """

    message: Packed
    version: int = 1
    description: str = ""
    defaults: bytes = b""
    ask_id: str = ""
    subclasses: tuple[str, ...] = ()
    """The message's classes below `str` or `int`, if its sender lacked the workflow's code."""

    def for_body(self, knows: Callable[[str], bool]) -> "RunMessage":
        """Return the message as plain text or a plain number, if the body names none of its
        `subclasses`, since the body can then receive nothing else."""
        if not self.subclasses or any(map(knows, self.subclasses)):
            return self
        return wrapped(readable(self.message.packed), (), self.ask_id)


@dataclass(frozen=True)
class GoOn:
    """Gives a run a turn: at its deadline, or to begin its body after `continue_as_new`."""


@dataclass(frozen=True)
class Abandon:
    """Ends a run whose start was discarded, unless the run has been started again since."""


@dataclass(frozen=True)
class Alarm:
    """The message of the timer that ends a `sleep`, or has a `receive` look again or time out."""

    step: str


@dataclass(frozen=True)
class WaitOver:
    """The message of the timer that ends the wait for a scope's lost attempts, before undoing."""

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


@dataclass(frozen=True)
class LateError:
    """The dead letter of a lost attempt that raised an error after its compensation had begun.

    The attempt may have had an effect which that compensation missed. Replaying the letter runs the
    compensation again.
    """

    step: str


@dataclass(frozen=True)
class StillRunning:
    """The dead letter of an attempt that timed out, and had not ended when its run was undone.

    The run withdraws the letter when the attempt ends. A replay says that the attempt is over,
    although it never reported, and runs the step's compensation again.
    """

    step: str


@dataclass(frozen=True)
class FailedCleanUp:
    """The dead letter of clean-up that failed in a losing branch of a `run.first`, or that a bug
    prevented at a run's deadline. The run has gone on, so neither a replay nor a discard does
    anything."""

    step: str


_OF_ATTEMPTS = AttemptEnded, AttemptPutBack, AttemptDue, WorkerFree, HolderLost, ForgetSteps
_OTHERS = Abandon, CancelRun, UndoRun, RunMessage, GoOn, Alarm, WaitOver, GivenUp
_LETTERS = FailedStep, FailedCompensation, LateSuccess, LateError, StillRunning, FailedCleanUp
SIGNALS = TypeRegistry("a run", [(k.__name__, k) for k in _OF_ATTEMPTS + _OTHERS + _LETTERS])
OWN_COMMANDS = CancelRun.__name__, RunMessage.__name__, UndoRun.__name__
"""The commands that every run takes. Any other command to a run is its input, and starts it."""
OWN_SIGNALS = frozenset(SIGNALS.by_name).difference(OWN_COMMANDS)


def encode_signal(signal: object) -> tuple[str, bytes, Any]:
    """Return a signal's stored type name, its payload, and the signal itself."""
    codec = SIGNALS.by_class[type(signal)]
    return codec.name, encode_trusted((codec.shape, signal)), signal


def encode_message(
    message: object, upcasters: Sequence[Upcaster], ask_id: str = ""
) -> tuple[str, bytes, Any]:
    """Wrap a user's message in a `RunMessage`, and encode that as `encode_signal` does."""
    if isinstance(message, RunMessage):
        return encode_signal(message)
    return encode_signal(wrapped(message, upcasters, ask_id, subclasses_of(message)))


def subclasses_of(message: object) -> tuple[str, ...]:
    """Return the names of a message's classes below `str` or `int`, if it is of either type.

    A library's base class, such as `StrEnum`, is left out: to name it is not to name the message.
    """
    if type(message) in (str, int, bool) or not isinstance(message, str | int):
        return ()
    own, *bases = takewhile(lambda cls: cls not in (str, int), type(message).__mro__)
    bases = [cls for cls in bases if cls.__module__.partition(".")[0] not in ("enum", "django")]
    return tuple(map(name_of, (own, *bases)))


def wrapped(
    message: object, upcasters: Sequence[Upcaster], ask_id: str, subclasses: tuple[str, ...] = ()
) -> RunMessage:
    """Encode a user's message, and put it in a `RunMessage`."""
    cls = str if is_lazy_text(message) else type(message)
    codec = codec_of(cls, name_of(cls), current_version(cls, upcasters))
    payload, _ = codec.encode(message)
    packed = Packed(codec.name, payload)
    return RunMessage(packed, codec.version, codec.description, codec.defaults, ask_id, subclasses)

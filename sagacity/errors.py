"""The exceptions that Sagacity raises."""

from contextlib import suppress
from typing import Any, Self

import pykka

_SET_BY_PYTHON = "__traceback__", "__context__", "__cause__", "__suppress_context__", "__notes__"


class SagacityError(Exception):
    """The base of every Sagacity error."""


class _Raisable(SagacityError):
    """An error whose subclasses may be frozen. The check waits for an instance, because a decorator
    freezes a class only after `__init_subclass__` has run."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        make_raisable(cls)
        if issubclass(cls, OSError):  # Its `__new__` would take a reason for an error number.
            return super().__new__(cls)
        return super().__new__(cls, *args, **kwargs)


class Rejected(_Raisable):
    """Refuses a command for a business reason. It is stored as the outcome, and never retried."""

    # Defaults, for a subclass whose own `__init__` does not call this class's.
    reason = "refused"
    code = "rejected"
    command_index: int | None = None
    """After `ask_all`, the index in its list of the command that was refused."""

    def __init__(self, reason: str, code: str | None = None) -> None:
        super().__init__(reason)
        given = {"args": (reason,), "reason": reason} | ({} if code is None else {"code": code})
        for name, value in given.items():
            # A subclass may be frozen, or may compute the attribute in a read-only property.
            with suppress(AttributeError):
                object.__setattr__(self, name, value)


def make_raisable(cls: Any) -> None:
    """Let a frozen exception class take the attributes that Python sets as an error travels.

    `contextlib` assigns an error's `__traceback__`, for example. A frozen dataclass refuses that,
    and its `FrozenInstanceError` would then replace the error. The class's fields stay frozen.
    """
    guarded = cls.__setattr__
    if guarded is BaseException.__setattr__ or hasattr(guarded, "is_raisable"):
        return

    def set_attribute(error: BaseException, name: str, value: object) -> None:
        (object.__setattr__ if name in _SET_BY_PYTHON else guarded)(error, name, value)

    vars(set_attribute)["is_raisable"] = True
    cls.__setattr__ = set_attribute


class SequenceMismatch(Rejected):
    """The aggregate was not at the sequence that the sender expected."""

    code = "sequence_mismatch"


class LimitExceeded(Rejected, ValueError):
    """A payload, an id or a turn exceeds one of the documented limits."""

    code = "limit_exceeded"


class DeadLettered(SagacityError):
    """The command used up its attempts and waits in the dead-letter queue."""

    def __init__(self, message: str, letter_id: str = "") -> None:
        super().__init__(message)
        self.letter_id = letter_id


class TransientError(SagacityError):
    """The base of the errors after which a caller may make the same call again."""


class Overloaded(TransientError):
    """A mailbox stayed full. Nothing was stored."""


class CommandIdConflict(SagacityError):
    """The id was already used for a different command to this aggregate, or another run input."""


class StoreUnavailable(TransientError):
    """The store cannot be opened, read or written. Nothing was stored."""


class OutcomeUnknown(TransientError, pykka.Timeout):
    """The command may or may not take effect. Resending it with `command_id` is safe."""

    def __init__(self, message: str, command_id: str = "") -> None:
        super().__init__(message)
        self.command_id = command_id


class WaitTimeout(TransientError, pykka.Timeout, TimeoutError):
    """A call that only waits, such as `drain`, ran out of time. It sent no command."""


class UsageError(SagacityError, RuntimeError):
    """A call was made where it cannot work, such as in a handler, after `close` or after `fork`."""


class DefinitionError(SagacityError, TypeError):
    """A component is defined wrongly, or its code breaks a rule of its kind of component."""


class UnstorableValue(SagacityError, ValueError, TypeError):
    """A value cannot be stored, because it would not be read back unchanged."""


class UnknownShape(SagacityError):
    """Stored data has a type or field that this code does not know.

    A message with such data blocks its lane until code that can read it is deployed.
    """


class CorruptRecord(SagacityError):
    """A stored row that cannot be read."""


class Undeliverable(SagacityError):
    """A failure that retrying cannot fix, so the message is dead-lettered at once."""


class Postponed(SagacityError):
    """A job cannot run now, through no fault of its own. It is retried with no attempt counted."""


class Mismatch(Undeliverable, DefinitionError):
    """On replay, a workflow's code asked for other operations than the run's history records."""


class StepFailed(SagacityError):
    """A workflow's step or child run failed.

    Unless `in_doubt` is true, it either had no effect or has been undone.
    """

    def __init__(self, step: str, error: str, in_doubt: bool = False) -> None:
        super().__init__(step, error, in_doubt)
        self.step, self.error, self.in_doubt = step, error, in_doubt

    def __str__(self) -> str:
        return f"{self.step}: {self.error}"


class Cancelled(BaseException):
    """Raised in a workflow's body where it waits, if its run is cancelled or its gather fails.

    It is no `Exception`, so `except Exception` does not catch it.
    """


class RunFailed(SagacityError):
    """A run ended without completing, and no refusal was the cause.

    `state` is the state that the run ended in, and `error` is the run's error.
    """

    def __init__(self, message: str, state: str = "", error: str = "") -> None:
        super().__init__(message)
        self.state, self.error = state, error


class RunNotFound(SagacityError, LookupError):
    """No run has the id that was asked for."""


class RunRemoved(SagacityError, LookupError):
    """A run has expired or was erased. For an expired run, `state` is the state it ended in."""

    def __init__(self, message: str, state: str | None = None) -> None:
        super().__init__(message)
        self.state = state


class HandlerTimeout(SagacityError):
    """Users' code blocked the dispatcher for longer than `handler_timeout`."""


class WorkersExhausted(SagacityError):
    """So many calls of one function are stuck that no further call of it gets a thread."""


class ShapesUnavailable(StoreUnavailable):
    """The store failed while the description of a stored type was being read.

    This can happen inside a turn, where the engine must treat it as an outage and not as the
    handler's failure.
    """


class WriteRefused(StoreUnavailable):
    """The store is available, but a constraint or a trigger refuses particular rows."""


class MissingExtra(SagacityError, ImportError):
    """A feature's optional dependency is not installed."""

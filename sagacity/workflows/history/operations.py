"""The state of one operation of a run, and what an operation's key says about its place.

An operation is anything that a body awaits: a step, a command, a child, a receive, a sleep or a
gather. Its key names its branch too: `gather.2/pay#3` is the third `pay` in the third branch of the
body's first gather. A scope is what is undone as a unit: a failed operation, a failed gather, or
the whole run. A cancel or a failed gather stops the operations in its scope, except for clean-up:
the operations in `finally` blocks and the like.
"""

from collections.abc import Iterator

from msgspec import Struct

from sagacity.codec.packing import Packed
from sagacity.components.attempts import Permit
from sagacity.components.replies import Refusal
from sagacity.journal.error_sites import StoredError
from sagacity.workflows.history.events import Kind, Unread

_NO_ERROR = StoredError("")
WHOLE_RUN = ""
"""The name of the scope that covers the whole run. Other scopes are named by an operation's key."""
FUNCTIONS = "action", "compensation", "late compensation"
"""The values of `OperationState.function`."""


class OperationState(Struct, gc=False):
    """What a run's events say about one operation: its attempts, its result and its undoing."""

    kind: Kind
    arguments: list[Packed]
    has_compensation: bool = False
    origin: int = 0
    names: str = ""
    since: int = 0
    """When the operation began. Its compensation, or an operator's replay, sets this anew."""
    until: int | None = None
    """When a sleep wakes, a receive times out, or the delay of an attempt ends."""

    ticket: int | None = None
    """Identifies the attempt or wait in progress: the sequence of the event that started it, or
    that last moved it."""
    holder: str = ""
    """If a worker may be running the attempt, the name of the lease that covers it."""
    began_at: int = 0
    times_out: int = 0
    queue: str = ""
    """If the attempt has not begun, the queue that it waits in."""
    permit: Permit | None = None
    note: str = ""
    """Why the attempt was last delayed."""
    delays: int = 0
    """How many times the attempt has been delayed."""
    attempts: int = 0
    """How many attempts the action has had or, once it is queued for undoing, the compensation.

    The count returns to 0 when an operator replays the step, and when the compensation is over.
    """
    crashes: int = 0
    """How many of those `attempts` were lost before their timeout: see `events.STOPPED`."""
    ended_by: int = 0
    """The sequence of the event that ended the action's latest attempt, or 0 if none has ended.

    A function workflow undoes its operations in descending order of this number.
    """
    result: Packed | None = None
    error: str | None = None
    refusal: Refusal | None = None
    settled_at: int | None = None
    """When the result or failure became ready. The body resumes with this time as `run.now`."""
    taken: Unread | None = None
    """The message of a `receive`, if the undoing of a gather around it must return the message."""

    ask_id: str = ""
    """For an `answer`, the id under which the sender of its message awaits the reply."""
    seen: int = 0
    """How many entries of `RunState.settled` the body had been given when the operation began."""
    source: str = ""
    """If a fork reuses the operation, and so must never undo it, the id of the run that did it."""
    winner: str = ""
    """For a race, the prefix of the keys in its winning branch, which is not undone with it."""

    idle_in: tuple[str, ...] = ()
    """The keys of the races that do not wait for this step: see `RaceDecided.idle`."""

    is_stopped: bool = False
    """Whether a cancel or a failed gather stopped the operation, so that no attempt may begin."""
    is_abandoned: bool = False
    """Whether the operation was stopped, and its branch of the body is never resumed."""
    unwinds: bool = False
    """For a failed gather, whether its other branches get `Cancelled` and do their clean-up."""

    doubts: tuple[int, ...] = ()
    """The tickets of the action's attempts that raised or were lost, and may have had an effect."""
    unended: tuple[int, ...] = ()
    """The tickets of the lost attempts that have not reported, and may still be running.

    A transactional step has no tickets here, because its lost attempts are voided instead.
    """
    running: tuple[int, ...] = ()
    """The tickets in `unended` whose processes were alive when the attempts timed out."""
    lost_undos: tuple[int, ...] = ()
    """The tickets of the compensation's lost attempts."""
    earlier_attempts: int = 0
    """How many attempts the current function had before `attempts` last returned to 0."""
    undo_error: str = ""
    """The error of the compensation's latest failed attempt."""
    is_left_running: bool = False
    """Whether the run has ended, and a `StillRunning` dead letter names this operation."""
    deadline: int = 0
    """When the last of the lost attempts' timeouts runs out, or 0. Undoing waits until then."""
    late_result: Packed | None = None
    """The result of an attempt that succeeded after it was given up as lost."""
    ended_late_at: int = 0
    """The sequence of the last event that showed that a lost attempt may have had an effect."""
    is_waiting: bool = False
    """Whether undoing is waiting for a lost attempt of this operation to end."""

    is_transactional: bool = False
    is_voiding: bool = False
    """Whether the attempt in progress is voiding the action or compensation: see `VoidStarted`."""
    void_cause: StoredError = _NO_ERROR
    """The failure that made voiding necessary."""
    voids: int = 0

    has_failed: bool = False
    """Whether this operation or gather has failed for good, and an `Undoing` event names it."""
    in_doubt: bool = False
    """Whether an effect may have been left in place when the failure was raised in the body."""
    scope: str | None = None
    """The key of this operation's queue in `RunState.to_undo`. None until it is first queued."""
    times_queued: int = 0
    """How many times its key is in that queue. Two of its dead letters may be replayed at once."""
    is_passed: bool = False
    """Whether undoing has reached this operation: its compensation began, or was passed over."""
    is_overtaken: bool = False
    """Whether a lost attempt succeeded or raised after undoing had reached this operation."""
    is_undone_late: bool = False
    """Whether a compensation began after `is_overtaken` was set. It gets a new idempotency key."""
    is_given_up: bool = False
    """Whether an operator discarded the dead letter of this operation's failed compensation."""
    undo_began: int = 0
    """The ticket of the first attempt of the latest compensation."""
    undone_at: int | None = None
    """The ticket of the first attempt of the compensation that succeeded, if any has."""

    @property
    def phase(self) -> str:
        """Which function the attempt in progress is of: "action", "compensation", "late
        compensation", or "void". A late compensation has its own idempotency key."""
        return "void" if self.is_voiding else self.function

    @property
    def function(self) -> str:
        """The `phase`, or while voiding the phase that is being voided."""
        if self.scope is None:
            return "action"
        return "late compensation" if self.is_undone_late else "compensation"

    def needs_undoing(self) -> bool:
        """Whether the action succeeded or may have had an effect, and has not been compensated.

        After a successful compensation this is True only if a lost attempt succeeded or raised
        after that compensation began, as the compensation may have missed that attempt's effect.
        """
        if self.undone_at is not None:
            return self.undone_at < self.ended_late_at
        return (self.result is not None and not self.source) or bool(self.doubts)


def gathers_around(key: str) -> Iterator[str]:
    """Yield the keys of the gathers that contain an operation, from the innermost out."""
    while (end := key.rfind("/")) > 0:
        yield (key := key[:end].rpartition(".")[0])


def is_within(key: str, scope: str) -> bool:
    """Whether an operation is the scope itself, or lies in one of the scope's branches."""
    return scope in (WHOLE_RUN, key) or key.startswith(f"{scope}.")

"""The contract between the engine and a workflow run, about the run's attempts and permits.

A run's turn records that an attempt begins, and returns the `Attempt` among its effects. Once the
turn has committed, the engine hands the attempt to a worker. The attempt's `News` comes back as a
message for another turn of the run.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol

from msgspec import Struct

from sagacity.codec.codec import Codec
from sagacity.codec.packing import OwnRecord
from sagacity.journal.records import REMOVED, Row
from sagacity.journal.store import Store
from sagacity.model import NEVER, PERMIT, SIGNAL, Address, Message, SourceEvent
from sagacity.observability.telemetry import Telemetry


class Worker(Struct, frozen=True):
    """What a job or an attempt is given when it runs."""

    holds: Callable[[], bool]
    """Returns whether the claim is still valid: it is not lost, expired or timed out."""
    telemetry: Telemetry
    host: Any
    """The engine's `Host`, through which a job sends commands."""
    store: Store
    claim: Any
    """The engine's `Claim`, by which an attempt emits items, sends heartbeats and is stopped."""


class Permit(OwnRecord, frozen=True):
    """An attempt's permit from one key of a limit, or its request for that permit."""

    limit: str
    key: str
    ticket: int
    """The sequence of the run's event that recorded the request."""
    granted_at: int = 0


class News(Struct):
    """What an attempt has to tell its run."""

    message: Message
    signal: Any
    """The message's payload as an object, which saves decoding."""
    rows: Sequence[Row] = ()
    """Rows that must be stored with the message."""
    postponed_by: BaseException | None = None
    """An error to log, for which the attempt is put off."""


class Attempt(Protocol):
    """One call of a step's function, which a run has recorded as begun."""

    ticket: int
    pool: str
    is_async: bool
    is_cancellable: bool
    """Whether to cancel the attempt's asyncio task as soon as the attempt is withdrawn or lost."""
    name: str
    """What error messages call the attempt's function."""
    timeout: int | None
    """The microseconds after which the attempt is given up as lost, if it ever is."""
    permit: Permit | None

    def call(self, worker: Worker) -> Any:
        """Do the work, on a worker. The result may be an awaitable."""

    def ended(self, value: Any, error: BaseException | None) -> News:
        """Report the value that `call` returned, or the error that it raised."""

    def lost(self, *, timed_out: bool, deadline: int) -> News:
        """Report that the attempt timed out or its runtime is closing. It may still be running."""

    def put_back(self, *, is_recorded: bool) -> News:
        """Report that `call` never ran.

        Without `is_recorded`, the commit that should have recorded the attempt's start failed, and
        may or may not have happened.
        """


AFTER_RETIREMENT = 2
"""The time of a grant that stands for no permit, and says that its limit has been retired."""


class Queued(Struct, gc=False):
    """How many attempts of a run wait in one queue, after a turn. 0 takes the run out of it."""

    queue: str
    attempts: int
    revision: int
    note: str | None = None
    since: int = NEVER
    """If the first attempt has already waited for a permit, when that wait began. The run's place
    in the queue counts from then."""


class AttemptEffects(Struct, gc=False):
    """What one turn of a run means for its attempts."""

    begun: Sequence[Attempt]
    """The attempts that the turn has recorded as begun, for workers to run after the commit."""
    queues: Sequence[Queued]
    withdrawn: Sequence[int]
    """The tickets of attempts that are no longer wanted. If one was begun by an earlier turn of the
    same batch, its function is not called."""
    has_asked: bool
    """Whether the turn has asked a limit for a permit."""


class FreeWorkers(Protocol):
    """What a run's turn may know of its process's workers. Asking changes nothing."""

    holder: str
    """The name to record for the attempts that begin in this turn."""

    def room(self, pool: str) -> int:
        """How many attempts that need this pool the turn may begin."""

    def stuck(self, name: str) -> int:
        """The number of calls of a function that are lost and still running, if that is too many to
        begin another. Otherwise 0."""


def exhausted(name: str, threads: int) -> str:
    """Say why the attempts of a function that is `stuck` have to wait."""
    return f"{threads} calls of {name} have not returned, so no more of them get a worker"


# The signals that the engine itself sends to a run


class WorkerFree(OwnRecord, frozen=True):
    """Tells a run that it has been taken out of a queue, as its attempts may now be able to begin.

    The run's turn must list the queue in its effects if any attempt goes on waiting there.
    """

    queue: str


class HolderLost(OwnRecord, frozen=True):
    """Tells a run that a lease has been taken over, so the attempts under that lease are lost."""

    holder: str
    shift: int
    """How far the clock may have jumped forward since those attempts' deadlines were recorded."""
    beating: tuple[int, ...] = ()
    """The tickets of the attempts whose heartbeats may have moved their deadlines until now."""


_CODECS = {kind: Codec(kind, kind.__name__) for kind in (WorkerFree, HolderLost)}


def signal_to(run: Address, signal: WorkerFree | HolderLost, now: int) -> Message:
    """Build a message to a run. The run's behavior adds the correlation id: see `join_run`."""
    codec = _CODECS[type(signal)]
    id = f"{run.component}/{run.key}/{codec.name}"
    return Message(*run, SIGNAL, id, codec.name, codec.encode_trusted(signal), "", now)


def lease_of(holder: str) -> str:
    """The id of the lease in a holder's name, which may have suffixes that begin with "/"."""
    return holder.partition("/")[0]


# The messages between a run and a limit. `engine/attempts/permits.py` explains them.

ASKED: Final = "PermitAsked"
GRANTED: Final = "PermitGranted"
BEGUN: Final = "PermitBegun"
USED: Final = "PermitUsed"
RETURNED: Final = "PermitReturned"


def permit_message(type: str, to: Address, sender: Address, ticket: int, now: int) -> Message:
    """Build a message from a run to a limit, or from a limit to a run. It has no payload."""
    source = SourceEvent(sender.component, sender.key, ticket, now)
    id = f"{to.component}/{to.key}/{ticket}"
    return Message(to.component, to.key, PERMIT, id, type, REMOVED, "", now, source=source)


def to_limit(type: str, permit: Permit, run: Address, now: int) -> Message:
    return permit_message(type, Address(permit.limit, permit.key), run, permit.ticket, now)


def permit_in(grant: Message) -> Permit:
    """The permit that a limit's message grants."""
    assert grant.source is not None
    limit, key, ticket, _ = grant.source
    return Permit(limit, key, ticket, grant.at)

"""The contract between the engine and components. The engine sees a component as a `Behavior`.

Most behaviors either take turns (`TakesTurns`) or run jobs (`RunsJobs`), and may also subscribe to
events (`Subscribes`). A workflow's turns also begin attempts (`MakesAttempts`). A limit only grants
permits (`GrantsPermits`), and an in-memory projector only subscribes. These protocols are plain
classes, because the engine calls `isinstance` with them on every lane, which is slow for an
abstract base class.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from sagacity import limits
from sagacity.codec.shapes import Shapes
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import Upcaster
from sagacity.components.attempts import Worker
from sagacity.components.state import Evolver
from sagacity.components.turn import Effects, Turn
from sagacity.config import Config
from sagacity.errors import DefinitionError, Rejected, UnknownShape
from sagacity.journal.application.database import Database
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    IMPORTED,
    Changes,
    CommitCountRow,
    Cursor,
    CursorRow,
    EventRow,
    LetterRow,
    Row,
)
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import ASYNC, COMMANDS, THREAD, TRANSACTION, Address, Message
from sagacity.supervisor import FOR_JOBS, Retry

AroundJob = Callable[[], AbstractContextManager[Any]]
"""Makes a context manager that surrounds each job. An async job uses `async with` if it can."""


@dataclass(frozen=True)
class Setup:
    """The settings and services that a runtime gives to each of its components."""

    config: Config = field(default_factory=Config)
    retry: Retry = field(default_factory=Retry)
    job_retry: Retry = FOR_JOBS
    services: Mapping[Any, Any] = field(default_factory=dict)
    around_job: AroundJob | None = None
    database: Database | None = None
    upcasters: Sequence[Upcaster] = ()
    shapes: Shapes = field(default_factory=Shapes)
    only_reads: bool = False
    """Whether the components are used only to decode a store's data, and so need no services."""

    def resolve(self, wanted: Any) -> Any:
        """Return the service registered under `wanted`, which is a name or a type.

        For a type that is not registered, return the one service that is an instance of that type.
        """
        if wanted in self.services:
            return self.services[wanted]
        if isinstance(wanted, type):
            matches = [each for each in self.services.values() if wanted in type(each).__mro__]
            if len(matches) == 1:
                return matches[0]
        known = ", ".join(getattr(key, "__name__", str(key)) for key in self.services) or "none"
        raise LookupError(
            f"no one service is {getattr(wanted, '__name__', wanted)!r}; "
            f"Runtime(services=) has: {known}"
        )


@dataclass(frozen=True)
class Identity:
    """The options that every component takes."""

    name: str | None
    previous_names: Sequence[str] = ()
    retry: Retry | None = None


@dataclass(eq=False)
class Revision:
    """One version of a workflow's or a cron's definition.

    `digest` is made from the code that a function can reach, from the names of a list of steps, or
    from a schedule.
    """

    digest: str
    component: str = ""
    number: int = 0
    """How many other revisions of the workflow the store had seen before this one."""


class Components(Protocol):
    """The part of the `Registry` through which one component finds the others."""

    behaviors: list["Behavior"]

    def of(self, definition: object) -> "Behavior": ...
    def get(self, stored: str) -> "Behavior": ...
    def public_name(self, stored: str) -> str: ...


class Behavior:
    """The object through which the engine runs one component.

    An instance of this base class itself is a placeholder for a component whose code this runtime
    does not have.
    """

    kind: ClassVar[str] = "absent"
    """The kind of component, such as "aggregate", as it is stored and shown to operators."""
    ordered: ClassVar[bool] = False
    """Whether a dead letter blocks the later messages of its lane until it is resolved."""
    does_io: ClassVar[bool] = False

    keep: float | None = None
    """For how many seconds a workflow keeps a run that has ended, or None for ever."""
    makes_attempts: ClassVar[bool] = False
    actor_bytes: ClassVar[int] = 0
    """Roughly how much memory one of its actors takes, besides what its events account for."""

    runs_alone: ClassVar[bool] = False
    """Whether a caller's command may run outside a batch: see `engine/lone_commands.py`."""

    read_state: Callable[[Any], Any] | None = None
    """Given the receipt of a command to this component, returns the state just after that command.
    `client/reader.py` sets this."""
    evolver: Evolver | None = None
    revision: Revision | None = None
    fingerprint = ""
    registry: Components

    def __init__(self, definition: object, identity: Identity, setup: Setup) -> None:
        label = getattr(definition, "__name__", repr(definition))
        if identity.name is None:
            raise DefinitionError(f"{label} needs a name: domain= on an aggregate, else name=")
        if isinstance(identity.previous_names, str):
            raise DefinitionError(f"previous_names= of {label} takes a list of names")
        self.definition = definition
        self.name = self.stored = limits.checked_id(identity.name, f"the name of {label}")
        self.previous_names = identity.previous_names
        self.retry = identity.retry or (setup.job_retry if self.does_io else setup.retry)
        if not isinstance(self.retry, Retry):
            raise DefinitionError("retry= takes a Retry, as in Retry(attempts=5)")
        self.setup = setup
        self.types: list[TypeRegistry] = []
        """The registries of the user-defined types that this component stores."""

    @cached_property
    def events(self) -> TypeRegistry | None:
        """The types of the events that this component records, or None if it records none."""
        return self.evolver.events if self.evolver else None

    def link(self, registry: Components) -> None:
        """Look up the other components that this component refers to.

        This is called again once the components' stored names are known.
        """
        self.registry = registry

    def opening(self, id: str, now: int) -> list[Message]:
        """Return the messages to queue whenever a runtime that does background work opens."""
        return []

    def prepare(self, state: Any) -> None:
        """Do slow set-up ahead of the next turn of an actor whose events have just been replayed.

        A workflow replays its function here. After a long load this runs between batches, unlocked.
        """

    def release(self, state: Any) -> None:
        """Free whatever a state holds, because its actor is being dropped or loaded anew."""

    def audit(self, state: Any, events: int) -> None:
        """In a simulation, check a state to which a turn has just added `events` events."""

    def discarded(self, turn: Turn) -> Effects:
        """Return the effects of a message that is discarded instead of handled.

        An operator has discarded the message's dead letter, or the message's stream was erased.
        """
        return Effects()

    def if_removed(self, message: Message, is_expired: bool) -> Exception | None:
        """Decide what happens to a message whose stream was erased or has expired.

        Return a `Rejected` to refuse the message, another error to dead-letter it, or None to drop
        it.
        """
        is_command = message.kind in COMMANDS
        return Rejected(f"{self.name}/{message.key} was erased", "erased") if is_command else None

    def encode(self, value: object) -> tuple[str, bytes, Any]:
        """Encode a value sent to this component.

        Return its type name, its payload, and a copy decoded from that payload or None.
        """
        raise TypeError(f"{self.name} is a {self.kind}, which takes no commands")

    def encode_sent(self, value: object) -> tuple[str, bytes, Any]:
        """Encode the value of a `Send`, as `encode` does.

        A workflow overrides this: a `Send` is a message to a run, and `encode` takes a run's input.
        """
        return self.encode(value)

    def decode(self, message: Message) -> Any:
        """Return the value that a message to this component carries."""
        raise UnknownShape(f"{self.name} is not among this runtime's components")

    def former_names(self, command: type) -> list[str]:
        """Return the other names that a command class may have in older or newer code."""
        return []

    def may_reopen(self, state: Any) -> bool:
        """Whether the replay of a dead letter could give a finished actor more to do."""
        return True

    def awaited_by_parents(self, session: Session, keys: Sequence[str]) -> set[str]:
        """Return those of the completed runs `keys` that a parent run may still have undone."""
        return set()

    def revision_for(self, message: Message, state: Any) -> int:
        """Return the number of the workflow revision that should handle this message.

        A process with an older revision leaves the message to newer code that is still running.
        """
        return message.revision

    def read_packed(self, value: object) -> None:
        """Decode the users' values that are packed inside an event or message, or raise.

        This checks that the current code can read what is stored.
        """

    def shown(self, event: object) -> object:
        """Return one of this component's events as feeds give it, with packed values opened."""
        return event

    def subject(self, message: Message) -> Address:
        """Return the stream under which a dead letter of this message is filed."""
        return Address(self.stored, message.key)


class TakesTurns(Behavior):
    """A behavior that handles each message in a turn: a quick call with no I/O and no clock.

    A turn runs under the store's lock, unless it is the turn of a lone command.
    """

    is_finished: Callable[[Any], bool] | None = None
    """Tests whether a state expects no more messages. If so, its actor is evicted at once."""
    is_dormant: Callable[[Any, int], bool] | None = None
    """Given a state and the time, tests whether the actor may wait long for its next message, and
    is quick to load. If so, the actor is evicted at once."""

    @abstractmethod
    def turn(self, turn: Turn) -> Effects: ...


class MakesAttempts(TakesTurns):
    """A behavior whose turns begin attempts, which are calls of users' functions on workers.

    `components/attempts.py` has the rest of this contract.
    """

    makes_attempts = True
    interrupting: ClassVar[Collection[str]] = ()
    """The types of message that stop attempts. No attempt begins while one waits in the lane."""
    deadline_timer: ClassVar[str] = ""
    """The name of the timer that replays the dead letter which holds its lane, if there is one."""

    @abstractmethod
    def timer_at(self, deadline: int, start: Message, now: int) -> Message:
        """Make the `deadline_timer` of a run whose start has become a dead letter."""

    @abstractmethod
    def letter_after_deadline(self, holding: LetterRow) -> LetterRow:
        """Make the dead letter that keeps the error of a letter which a deadline has replayed."""

    @abstractmethod
    def join_run(self, message: Message, state: Any) -> None:
        """Give a message that the engine has made the correlation id and the like of its run."""


class Report(NamedTuple):
    """How a job ended: it handled its first `done` messages, with these `effects`.

    If there is an `error`, the message after those failed with it.
    """

    done: int
    effects: Effects = Effects()
    error: BaseException | None = None


class Job(NamedTuple):
    """Work that a behavior has prepared from some messages, for a worker to run."""

    call: Callable[[Worker], Any]
    """Does the work, on a worker. It may return an awaitable."""
    report: Callable[[Any, BaseException | None], Report]
    """Makes the job's report from the value that `call` returned, or the error that it raised."""
    is_async: bool = False
    is_transactional: bool = False
    """Whether the job runs in a transaction of the application's database."""

    @property
    def pool(self) -> str:
        return ASYNC if self.is_async else TRANSACTION if self.is_transactional else THREAD


class Lookups(NamedTuple):
    """The reads that a behavior may make while it prepares a job, under the store's lock."""

    commit_counts: Callable[[str], list[CommitCountRow]]
    """Returns the store's record of a component's commits to the application's database."""
    has_earlier: Callable[[Message], bool]
    """Given an event's message, returns whether its subscriber has yet to handle an earlier event
    of the same stream that is queued in any of the subscriber's lanes."""


class RunsJobs(Behavior):
    """A behavior that handles messages on a worker, where it may do I/O.

    A job starts only after the claim on its messages has been committed.
    """

    job_size: ClassVar[int] = 1
    """The most messages that one job takes."""
    is_paced: ClassVar[bool] = False
    """Whether the scheduler rests after starting a job, so that more messages share the next."""
    does_io = True

    @abstractmethod
    def job(self, messages: Sequence[Message], lookups: Lookups) -> Job: ...


class GrantsPermits(Behavior):
    """A limit on attempts' concurrency or rate. `engine/attempts/permits.py` runs its lanes."""

    kind = "limit"
    concurrency: int | None
    rate: int | None
    per: int


class Follower(Protocol):
    """A projector that lives in memory, as the host and `status()` see it."""

    cursor: Cursor
    error: str | None
    """The error at the projector's last try to catch up, or None if that try succeeded."""
    missed: str | None
    """The latest erasure or rewrite that the projector did not handle since it was built."""

    @property
    def behavior(self) -> "Subscribes": ...

    def is_idle(self, head: Cursor) -> bool:
        """Whether the projector has reached `head`, or has failed too often to be waited for."""

    def follow(self, head: Cursor, offload: Callable[[Callable[[], None]], None]) -> None:
        """If the projector is behind `head`, use `offload` to catch up on another thread.

        Do nothing if it is already catching up, or is waiting to retry after an error.
        """

    def rebuild(self) -> None:
        """Reset the projector, and project every event again."""


class Subscribes(Behavior):
    """A behavior that is sent the events of other components."""

    ordered = True
    sources: dict[str, Behavior]
    """The components whose events it is sent, by stored name."""
    has_one_lane = False
    """Whether all events go to a single lane, in the order of the journal."""
    keeps_stream_order = False
    """Whether all of a stream's events go to a single lane, the audit events of edits included."""
    reads_key = False
    """Whether `route` decodes the event to find its key, and so runs users' code."""
    unhandled_edits: Collection[str] = ()
    """The erasures and rewrites that the subscriber does not handle, named by `edit_name`."""

    @abstractmethod
    def wants(self, component: str, type: str) -> bool:
        """Whether the subscriber may have a use for events of this component and stored type."""

    def join(self, tx: Transaction, store: Store) -> None:
        """Set the cursor of a subscriber that is new to the store, or returns after being retired.

        By default it starts at the end of the journal, so that it does not act on past events.
        """
        tx.write(Changes(rows=[CursorRow(self.stored, tx.heads.positions)]))

    def declarations(self, session: Session) -> list[Row]:
        """Return the rows about this subscriber that the store lacks, to be written at opening."""
        return []

    def takes(self, event: EventRow) -> bool:
        """Whether to deliver an event to this subscriber.

        By default, imported events and the audit events of erasures and rewrites are skipped.
        """
        is_news = event.is_history and event.hops != IMPORTED
        return is_news and self.wants(event.component, event.type)

    def route(self, event: Message) -> str:
        """Return the key of the lane that an event goes to. By default, it is the event's root."""
        return event.source.key if event.source else event.key

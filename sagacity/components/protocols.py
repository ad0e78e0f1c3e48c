"""How the engine sees a component: as a behavior that follows some of three protocols.

It takes turns, or it runs jobs, and either way it may subscribe to events. The protocols are plain
classes because the engine tests for them on every lane, which is slow for an ABC.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from sagacity import limits
from sagacity.codec.shapes import Shapes
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import Upcaster
from sagacity.components.state import Evolver
from sagacity.components.turn import Effects, Turn
from sagacity.config import Config
from sagacity.errors import DefinitionError, Rejected, UnknownShape
from sagacity.journal.application.database import Database
from sagacity.journal.records import IMPORTED, Changes, CommitCountRow, Cursor, CursorRow, EventRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, Address, Message
from sagacity.observability.telemetry import Telemetry
from sagacity.supervisor import FOR_JOBS, Retry

AroundJob = Callable[[], AbstractContextManager[Any]]
"""For an async job, its `async with` is used if it has one."""


@dataclass(frozen=True)
class Setup:
    """What a runtime gives to each of its components."""

    config: Config = field(default_factory=Config)
    retry: Retry = field(default_factory=Retry)
    job_retry: Retry = FOR_JOBS
    services: Mapping[Any, Any] = field(default_factory=dict)
    around_job: AroundJob | None = None
    database: Database | None = None
    upcasters: Sequence[Upcaster] = ()
    shapes: Shapes = field(default_factory=Shapes)
    only_reads: bool = False
    """Whether the components are only to read a store, and so have no services."""

    def resolve(self, wanted: Any) -> Any:
        """The service under that name or type, or else the only one of that type."""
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
    """One definition of a workflow. Its place counts those that the store saw before it."""

    digest: str
    component: str = ""
    number: int = 0


class Components(Protocol):
    """How one component finds the others."""

    behaviors: list["Behavior"]

    def of(self, definition: object) -> "Behavior": ...
    def get(self, stored: str) -> "Behavior": ...
    def public_name(self, stored: str) -> str: ...


class Behavior:
    """A component as one runtime runs it. By itself it stands for one whose code is absent."""

    kind: ClassVar[str] = "absent"
    """A label for the store and for people."""
    ordered: ClassVar[bool] = False
    """Whether a lane waits behind its dead letter."""
    does_io: ClassVar[bool] = False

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
        """The users' types that it stores."""

    @cached_property
    def events(self) -> TypeRegistry | None:
        """The types of its own events, if it has any."""
        return self.evolver.events if self.evolver else None

    def link(self, registry: Components) -> None:
        """Find the other components. This runs again once stored names are known."""
        self.registry = registry

    def opening(self, id: str, now: int) -> list[Message]:
        """The messages that it is sent whenever a runtime that does background work opens."""
        return []

    def prepare(self, state: Any) -> None:
        """An actor has been loaded. Do now, with no lock held, what its turns would otherwise."""

    def release(self, state: Any) -> None:
        """An actor leaves the cache."""

    def audit(self, state: Any, events: int) -> None:
        """In a simulation, check a state that a turn has just added so many events to."""

    def discarded(self, turn: Turn) -> Effects:
        """The turn of a dead letter that an operator gave up on."""
        return Effects()

    def if_removed(self, message: Message, is_expired: bool) -> Exception | None:
        """For a stream that is gone: a refusal, the cause of a dead letter, or None to drop it."""
        is_command = message.kind in COMMANDS
        return Rejected(f"{self.name}/{message.key} was erased", "erased") if is_command else None

    def encode(self, value: object) -> tuple[str, bytes, Any]:
        """The stored type, the payload and the decoded copy of a value sent to this component."""
        raise TypeError(f"{self.name} is a {self.kind}, which takes no commands")

    def encode_sent(self, value: object) -> tuple[str, bytes, Any]:
        """As `encode`, for a `Send`."""
        return self.encode(value)

    def decode(self, message: Message) -> Any:
        raise UnknownShape(f"{self.name} is not among this runtime's components")

    def former_names(self, command: type) -> list[str]:
        """The names that other code may have, or have had, for one of its commands."""
        return []

    def revision_for(self, message: Message, state: Any) -> int:
        """The place of the newest revision that has had a hand in a message or in its actor."""
        return message.revision

    def read_packed(self, value: object) -> None:
        """Read the users' values inside one of its events or messages, to see that it can."""

    def subject(self, message: Message) -> Address:
        """The stored domain and the root that a dead letter of this message is filed under."""
        return Address(self.stored, message.key)


class TakesTurns(Behavior):
    """Handles each message under the store's lock, with no I/O and no clock."""

    is_finished: Callable[[Any], bool] | None = None
    """Says of a state that it expects no more messages, so that its actor is evicted at once."""

    @abstractmethod
    def turn(self, turn: Turn) -> Effects: ...


class Worker(NamedTuple):
    """What a job is given when it runs."""

    holds: Callable[[], bool]
    """Whether the job's claim still holds."""
    telemetry: Telemetry
    host: Any
    """The engine's `Host`, through which a job sends commands."""
    store: Store


class Report(NamedTuple):
    """How a job ended: how many of its messages are done, and why the next one is not."""

    done: int
    effects: Effects = Effects()
    error: BaseException | None = None


class Job(NamedTuple):
    call: Callable[[Worker], Any]
    """It may return an awaitable."""
    report: Callable[[Any, BaseException | None], Report]
    """Given what `call` returned or raised."""
    is_async: bool = False
    timeout: float | None = None
    """With one, the job's report counts even if it comes late."""
    name: str = "its handlers"
    limit: Address | None = None
    """The stored name and the key of the limit that it needs a permit of."""
    unstarted: Callable[[], Report] = lambda: Report(0)
    """The report of a job that came too late to be called."""
    is_transactional: bool = False


class Lookups(NamedTuple):
    """What can be read while a job is made, under the store's lock."""

    state: Callable[[Address, int], Any]
    """That of another actor, not to be changed, as of at least some sequence."""
    commit_counts: Callable[[str], list[CommitCountRow]]
    has_earlier: Callable[[Message], bool]
    """Whether an event's subscriber has an earlier one of that stream queued, in any lane."""


class RunsJobs(Behavior):
    """Handles messages on a worker, where it may do I/O, once a claim on them has committed."""

    job_size: ClassVar[int] = 1
    """The most messages that one job takes."""
    notes: ClassVar[int] = 0
    """The most notes that may stand behind a job in its lane."""
    does_io = True

    @abstractmethod
    def job(self, messages: Sequence[Message], lookups: Lookups) -> Job: ...

    def lost(self, turn: Turn, timed_out: bool, deadline: int) -> Effects | None:
        """The turn of a message whose job timed out or lost its process; None runs it again."""
        return None

    def parent(self, key: str) -> Address | None:
        """The actor that a lane's jobs are done for."""
        return None

    def withdrawn(self, turn: Turn, news: Sequence[Message]) -> Effects | None:
        """The turn of a message that is not to run, given its notes and its parent's messages."""
        return None


class GrantsPermits(Behavior):
    """A limit. The engine runs its lanes: see `engine/permits.py`."""

    kind = "limit"
    concurrency: int | None
    rate: int | None
    per: int


class Follower(Protocol):
    """A projector that lives in memory, as the host and `status()` see it."""

    cursor: Cursor
    error: str | None
    """Why it is stuck, if its handler keeps failing."""

    @property
    def behavior(self) -> "Subscribes": ...

    def is_idle(self, head: Cursor) -> bool:
        """Whether it has reached `head`, or has failed too often to be waited for."""

    def follow(self, head: Cursor, offload: Callable[[Callable[[], None]], None]) -> None:
        """If it is behind `head`, use `offload` to catch up on another thread."""

    def rebuild(self) -> None:
        """Reset the projector, and project every event again."""


class Subscribes(Behavior):
    """Is sent the events of its `sources`, which are by stored name."""

    ordered = True
    sources: dict[str, Behavior]
    has_one_lane = False
    reads_key = False
    """Whether `route` decodes the event, and so runs users' code."""

    @abstractmethod
    def wants(self, component: str, type: str) -> bool:
        """Whether it may have a use for such an event."""

    def join(self, tx: Transaction, store: Store) -> None:
        """It is new to the store, or was retired. It must not act on the past."""
        tx.write(Changes(rows=[CursorRow(self.stored, tx.heads.positions)]))

    def takes(self, event: EventRow) -> bool:
        """What acts on events must not act on those of the past, nor on edits."""
        is_news = event.is_history and event.hops != IMPORTED
        return is_news and self.wants(event.component, event.type)

    def route(self, event: Message) -> str:
        """The key of the lane that a wanted event goes to."""
        return event.source.key if event.source else event.key

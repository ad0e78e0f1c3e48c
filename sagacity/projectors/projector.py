"""Projectors, which build read models from events, and the behaviors that run them."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar, TypeVar, overload

from sagacity.codec.packing import pack
from sagacity.components.attempts import Worker
from sagacity.components.edits import EDITS, Rewritten, edit_name
from sagacity.components.fingerprints import fingerprint
from sagacity.components.handlers import Handler, check_ran, declared, inherited
from sagacity.components.keys import BY_ROOT, Key, key_of, use_key
from sagacity.components.protocols import (
    Behavior,
    Components,
    Identity,
    Job,
    Lookups,
    Report,
    RunsJobs,
    Setup,
)
from sagacity.components.state import EventSourced
from sagacity.components.subscriptions import Subscriber, is_edit
from sagacity.components.transactions import next_generation, require_database
from sagacity.components.turn import Context, Effects, Turn
from sagacity.errors import DefinitionError, Postponed, UnknownShape
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    REMOVED,
    Changes,
    CursorRow,
    EventRow,
    InboxRow,
    ProjectorRow,
    Row,
)
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import SECOND, SIGNAL, Address, Eventful, Message, StoredEvent
from sagacity.observability.telemetry import Telemetry
from sagacity.projectors.state_handlers import ReadState, StateChanges, state_handlers
from sagacity.projectors.transactional_projector import TransactionalJob, current_transaction
from sagacity.supervisor import Retry

T = TypeVar("T")

_RESET = "Reset"
_EDITS_OF = "(edits) "
"""The key prefix of the lanes in which a keyed projector gets erasures and rewrites."""


@dataclass(frozen=True)
class _Options:
    """The keyword arguments of a projector's `class` statement."""

    identity: Identity
    sources: Sequence[Eventful]
    key: Key | None
    durable: bool
    transactional: bool


class Projector:
    """The base class of projectors, which keep a read model up to date from events.

    Subclass it as `class Balances(Projector, name="balances", sources=[Account])`. The runtime
    makes one instance. Its handlers run on a worker and may do I/O.
    """

    _does_io: ClassVar[bool] = True
    _options: ClassVar[_Options]
    _setup: Setup

    def __init_subclass__(
        cls,
        name: str | None = None,
        sources: Sequence[Eventful] = (),
        key: Key | None = None,
        durable: bool = True,
        transactional: bool = False,
        retry: Retry | None = None,
        previous_names: Sequence[str] = (),
    ) -> None:
        super().__init_subclass__()
        identity = Identity(name, previous_names, retry)
        cls._options = _Options(identity, sources, key, durable, transactional)

    @property
    def transaction(self) -> Any:
        """The open database transaction: a SQLAlchemy `Session`, or Django's connection.

        It is available only inside the methods of a `transactional=True` projector.
        """
        if (transaction := current_transaction.get()) is None:
            raise AttributeError("only the methods of a transactional=True projector have one")
        return transaction

    def reset(self) -> Awaitable[None] | None:
        """Empty the read model, before a rebuild and before each replay into memory."""
        return None

    @overload
    def resolve(self, service: type[T]) -> T: ...
    @overload
    def resolve(self, service: Any) -> Any: ...
    def resolve(self, service: Any) -> Any:
        """Return a service that was passed to `Runtime(services=)`, by its name or its type."""
        return self._setup.resolve(service)

    @classmethod
    def _behaviors(cls, setup: Setup) -> list[Behavior]:
        kind = DurableProjectorBehavior if cls._options.durable else ProjectorBehavior
        return [kind(cls, setup)]


class ProjectorBehavior(Subscriber):
    """Checks a projector's class, and calls its handlers with events.

    Used directly, it is the behavior of an in-memory projector, which has no lane: a
    `ProjectorFollower` in each process feeds it.
    """

    kind = "memory projector"
    does_io = True

    def __init__(self, cls: type[Projector], setup: Setup) -> None:
        super().__init__(cls, cls._options.identity, setup)
        self._cls = cls
        self._handlers = declared(cls, "handles")
        self.followed, self.takes_all = cls._options.sources, StoredEvent in self._handlers
        states = [kind for kind in self._handlers if issubclass(kind, EventSourced)]
        self.handled = self._handlers.keys() - {StoredEvent, *EDITS.by_class, *states}
        self.has_one_lane = cls._options.key is None
        self.keeps_stream_order = self.has_one_lane or bool(states)
        self.fingerprint = fingerprint(cls)
        if any(declared(cls, role) for role in ("applies", "rejected", "prepares")):
            raise DefinitionError(f"{cls.__name__} is a projector; mark its methods with @handles")
        for handler in self._handlers.values():
            if inspect.isgeneratorfunction(f := handler.function) or inspect.isasyncgenfunction(f):
                raise DefinitionError(f"{handler.name} yields, so its body would never run")
            if handler.extras not in ((), ("context",)):
                raise DefinitionError(f"after the event, {handler.name} can take only a Context")
        functions = [cls.reset, *(handler.function for handler in self._handlers.values())]
        if not cls._options.durable and any(map(inspect.iscoroutinefunction, functions)):
            raise DefinitionError(
                f"{cls.__name__} is built in memory as the runtime opens, so its methods cannot "
                "be async; make them plain, or the projector durable"
            )
        kinds = set(map(inspect.iscoroutinefunction, functions[1:]))
        self._has_async_handler = True in kinds
        if (self.takes_all or states) and len(kinds) > 1:
            what = "StoredEvent" if self.takes_all else "a state"
            raise DefinitionError(
                f"{cls.__name__} handles {what}, so make all of its handlers async, or none"
            )
        if states and cls._options.key not in (None, BY_ROOT):
            raise DefinitionError(
                f"{cls.__name__} handles a state, so its key= can only be BY_ROOT; with another "
                "key, an older state could be handled after a newer one"
            )
        if cls._options.transactional:
            is_async = any(map(inspect.iscoroutinefunction, functions))
            if is_async or not (cls._options.durable and self.has_one_lane):
                raise DefinitionError(
                    f"{cls.__name__} is transactional, so it cannot have key=, durable=False or "
                    "async methods"
                )
            require_database(setup, cls.__name__)
        if not setup.only_reads:
            self.instance = self.new_instance()

    def link(self, registry: Components) -> None:
        super().link(registry)
        self._by_event = inherited(self._handlers, [*self.subscribed, *EDITS.by_class])
        if self._cls._options.key is not None:
            use_key(self, self._cls._options.key)
        self.by_state = state_handlers(self.name, self._handlers, self.sources)
        self.unhandled_edits = [
            edit_name(source, edit.__name__)
            for source in sorted(self.sources)
            for edit in EDITS.by_class
            if not self._keeps_up(source, edit)
        ]

    def _keeps_up(self, source: str, edit: type) -> bool:
        """Whether the read model stays right when one of a source's streams gets this edit."""
        if self.takes_all or edit in self._handlers:
            return True
        if any(kind in self.subscribed for kind in self._types[source].by_class):
            return False
        return edit is Rewritten or source not in self.by_state

    def new_instance(self) -> Projector:
        instance = self._cls.__new__(self._cls)
        instance._setup = self.setup
        instance.__init__()  # type: ignore[misc]
        return instance

    def reset(self) -> None:
        _finish(self.instance.reset(), f"{self._cls.__name__}.reset")

    def wants(self, component: str, type: str) -> bool:
        return component in self.by_state or super().wants(component, type)

    def takes(self, event: EventRow) -> bool:
        if event.is_history:
            return self.wants(event.component, event.type)
        edit = EDITS.class_of(event.type)
        is_new_state = edit is Rewritten and event.component in self.by_state
        return self.takes_all or is_new_state or edit in self._handlers

    def route(self, event: Message) -> str:
        key = self._cls._options.key
        if is_edit(event) and not self.keeps_stream_order:
            return _EDITS_OF + Subscriber.route(self, event)
        try:
            return "" if key is None else key_of(self, key, event)
        except UnknownShape:
            raise
        except Exception:
            # Events whose key cannot be worked out still reach their handler, in one shared lane.
            return ""

    def projecting(
        self, telemetry: Telemetry, read: ReadState, claimed_by: Worker | None = None
    ) -> Callable[[Message], None]:
        """Return a function that calls an event's handlers, for one batch of committed events."""
        changes = StateChanges(self.sources, self.by_state)

        def project(message: Message) -> None:
            source = changes.source_of(message) if self.by_state else None
            if calls := self._calls(message, source and read(*source), claimed_by):
                with telemetry.job(message):
                    for call in calls:
                        if (result := call()) is not None:
                            _finish(result, f"a handler of {self.name}")

        return project

    def _calls(
        self, message: Message, state: Any, claimed_by: Worker | None
    ) -> list[Callable[[], Any]]:
        """Return the calls to make for an event: its own handler, then the `StoredEvent` one, and
        then the state handler if a `state` was read for it.

        `claimed_by` is the job's worker, if only its claim keeps other workers out of the lane.
        """
        if message.payload == REMOVED:
            return []
        event, calls = self.decode(message), []
        if (handler := self._by_event.get(type(event))) is not None:
            calls.append(self._bound(handler, event, message))
        if self.takes_all:
            data = self.registry.get(self.subject(message).component).shown(event)
            stored = _stored(message, data, self._context(message))
            calls.append(self._bound(self._handlers[StoredEvent], stored, message))
        # A state with no events is that of a stream which has been erased since the event.
        if state is not None and state.next_sequence and message.source:
            if claimed_by is not None:
                calls.append(partial(_check_claim, claimed_by))
            calls.append(self._bound(self.by_state[message.source.component], state, message))
        return calls

    def _bound(self, handler: Handler, value: object, message: Message) -> Callable[[], Any]:
        if handler.extras:
            return partial(handler.function, self.instance, value, self._context(message))
        return partial(handler.function, self.instance, value)

    def _context(self, message: Message) -> Context:
        return Context(Turn(message, message.at), self.registry.public_name)

    def _is_async(self, message: Message) -> bool:
        """Whether the event is handled by an async method."""
        if not self._has_async_handler:
            return False
        types = message.source and self._types.get(message.source.component)
        types = EDITS if is_edit(message) else types
        own = self._by_event.get(types.class_of(message.type)) if types else None
        handlers = filter(None, (own, self._handlers.get(StoredEvent), *self.by_state.values()))
        return any(inspect.iscoroutinefunction(each.function) for each in handlers)


class DurableProjectorBehavior(ProjectorBehavior, RunsJobs):
    """Runs a projector as jobs, and keeps its position in the store."""

    kind = "projector"
    job_size = 256

    def job(self, messages: Sequence[Message], lookups: Lookups) -> Job:
        if self._cls._options.transactional:
            job = TransactionalJob(self, lookups)
            is_reset = _is_reset(messages[0])
            return (
                job.resetting(self.reset)
                if is_reset
                else job.projecting(messages, self._in_transaction)
            )
        if _is_reset(messages[0]):
            is_async = inspect.iscoroutinefunction(self._cls.reset)
            return Job(
                lambda _: self.instance.reset() if is_async else self.reset(),
                lambda _, error: (
                    Report(1, self._rewind()) if error is None else Report(0, error=error)
                ),
                is_async,
            )
        if not self.keeps_stream_order and is_edit(messages[0]):
            if lookups.has_earlier(messages[0]):
                raise Postponed("an erasure or a rewrite waits for the stream's earlier events")
            messages = messages[:1]
        # A job runs either on a thread or on the event loop. So it takes only the leading messages
        # whose handlers are all plain, or all async.
        is_async, done = self._is_async(messages[0]), 0
        alike = list(takewhile(lambda each: self._is_async(each) == is_async, messages))

        def call(worker: Worker) -> None:
            nonlocal done
            project = self.projecting(worker.telemetry, partial(_read_state, worker, True), worker)
            while done < len(alike) and worker.holds():
                project(alike[done])
                done += 1

        async def call_async(worker: Worker) -> None:
            nonlocal done
            changes = StateChanges(self.sources, self.by_state)
            while done < len(alike) and worker.holds():
                source = changes.source_of(alike[done])
                state = source and await _read_state(worker, False, *source)
                with worker.telemetry.job(alike[done]):
                    for handle in self._calls(alike[done], state, worker):
                        if inspect.isawaitable(ran := handle()):
                            await ran
                done += 1

        return Job(call_async if is_async else call, lambda _, e: Report(done, error=e), is_async)

    def _in_transaction(self, worker: Worker) -> Callable[[Message], None]:
        """Project under the database's lock, which keeps states in order without a claim."""
        return self.projecting(worker.telemetry, partial(_read_state, worker, True))

    def declarations(self, session: Session) -> list[Row]:
        known = session.projectors().get(self.stored)
        row = self._row(known.missed if known else None)
        return [] if row == known else [row]

    def _row(self, missed: str | None) -> ProjectorRow:
        return ProjectorRow(self.stored, json.dumps(self.unhandled_edits), missed)

    def join(self, tx: Transaction, store: Store) -> None:
        """Start the projector at the beginning of the journal, since a read model needs history.

        A transactional projector that was retired may still have its positions in the application's
        database, so it is rebuilt instead.
        """
        if self._cls._options.transactional and tx.session.commit_counts(self.stored):
            self.begin_rebuild(tx, store, f"joined/{tx.now}")
        else:
            tx.write(Changes(rows=[CursorRow(self.stored, [])]))

    def begin_rebuild(self, tx: Transaction, store: Store, id: str) -> None:
        """Drop the projector's queued messages, unset its cursor, and queue a call of `reset`.

        The reset is due only after the claim of any running job has expired. Once it has run, it
        sets the cursor to the start of the journal.
        """
        name, earlier = self.stored, []
        message = Message(name, "", SIGNAL, id, _RESET, pack((0, {})), id, tx.now)
        # With the cursor unset, an earlier reset is queued, and may be waiting for an old job's
        # claim to expire. This reset replaces it, and so must wait at least as long.
        if tx.session.cursors().get(name) is None:
            earlier = [row.due or 0 for row in tx.session.lanes([Address(name, "")], 1)]
        grace = int(self.setup.config.claim_time * SECOND / 2)
        part, due = store.partition(name, ""), max([tx.clear(name, grace), *earlier])
        rows: list[Row] = [CursorRow(name, None), next_generation(tx, name), self._row(None)]
        tx.write(Changes(queued=[InboxRow.of(message, part, due)], rows=rows))

    def discarded(self, turn: Turn) -> Effects:
        """Go on without a discarded reset. A discarded edit leaves the read model out of date."""
        message = turn.message
        if message.source and is_edit(message):
            return Effects(rows=[self._row(edit_name(message.source.component, message.type))])
        return self._rewind() if _is_reset(message) else Effects()

    def _rewind(self) -> Effects:
        """Return the effects that move the cursor to the start of the journal."""
        return Effects(rows=[CursorRow(self.stored, [])])


def _stored(message: Message, event: object, context: Context) -> StoredEvent:
    source = context.source
    return StoredEvent(
        domain=source.domain,
        root=source.root,
        sequence=source.sequence,
        type=message.type,
        data=event,
        correlation_id=message.correlation_id,
        causation_id=message.cause or "",
        recorded_at=source.recorded_at,
        position=message.position or 0,
        metadata=context.metadata,
    )


def _read_state(worker: Worker, block: bool, source: Behavior, key: str) -> Any:
    """Read a root's current state, or return a future. This waits through an outage."""
    return worker.host.perform(partial(worker.host.states.read, source, key), block, None)


def _check_claim(worker: Worker) -> None:
    """Raise if the job has lost its claim, since another worker may have handled a newer state."""
    if not worker.holds():
        raise Postponed("its claim ran out after it had read a state")


def _is_reset(message: Message) -> bool:
    return (message.kind, message.type) == (SIGNAL, _RESET)


def _finish(result: object, name: str) -> None:
    """If a method returned a coroutine, run it. Raise if its body still has not run.

    An async method that is wrapped in an ordinary decorator looks like a plain method until it is
    called.
    """
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    check_ran(result, name)

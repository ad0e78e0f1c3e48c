"""The base of the two hosts that run a dispatcher: real threads, and the simulation."""

import asyncio
import contextvars
import itertools
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sagacity import limits
from sagacity.components.protocols import Behavior, Follower
from sagacity.engine.cache.states import States
from sagacity.engine.callers.futures import Future, Waiter, in_job
from sagacity.engine.item_readers import ItemWait
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.mailbox import Reply
from sagacity.engine.lanes.watches import NOT_YET, Watch
from sagacity.errors import StoreUnavailable, UsageError
from sagacity.journal.queries import Session
from sagacity.journal.records import Cursor
from sagacity.journal.store import Store
from sagacity.metadata import packed
from sagacity.model import (
    ASK,
    ASK_TAG,
    NEVER,
    Address,
    Id,
    Message,
    Metadata,
    RunTerms,
    Seconds,
    with_generated_tag,
)
from sagacity.observability.telemetry import Telemetry


def id_maker(now: Callable[[], int]) -> Callable[[], str]:
    """Unique ids that sort by time, so that indexes on them grow at one end."""
    counter = itertools.count(secrets.randbits(75))
    return lambda: (now() << 76 | next(counter)).to_bytes(16).hex()


def ask_id_maker() -> Callable[[int], str]:
    """Ids as `with_generated_tag` makes them for asks, given the time, at half the cost."""
    counter = itertools.count(int(ASK_TAG, 16) << 60 | secrets.randbits(59))
    return lambda now: (now << 76 | next(counter)).to_bytes(16).hex()


class Host(Waiter, ABC):
    """Stands between callers and a dispatcher: it passes on their messages, and lets them wait for
    results. A subclass decides which thread runs what, and when."""

    states: States

    def __init__(
        self,
        store: Store,
        new_id: Callable[[], str],
        telemetry: Telemetry,
        followers: Sequence[Follower],
    ) -> None:
        super().__init__()
        self.store, self._now, self.new_id = store, store.now, new_id
        self._new_ask_id: Callable[[int], str] = lambda _: with_generated_tag(new_id())
        self._telemetry, self._followers = telemetry, followers
        self.closed = threading.Event()
        self.hold_back: Callable[[Entry, bool], bool] | None = None
        """The outbox's hook for delaying a message. It is called with each message that is
        submitted, and with whether the caller blocks for the answer. If it returns True, it has
        taken the message, and will later `send` the message or fail its reply."""

    @abstractmethod
    def check(self) -> None:
        """Raise if the runtime cannot be called now: in a turn, after a fork, or once closed."""

    @abstractmethod
    def send(self, entry: Entry, *, may_run: bool) -> None:
        """Give a caller's message to the dispatcher. With `may_run`, the calling thread may run the
        message itself, as a lone command."""

    @abstractmethod
    def watch(self, watch: Watch | ItemWait) -> None: ...

    @abstractmethod
    def evict(self, address: Address) -> None: ...

    @abstractmethod
    def offload(self, task: Callable[[], None]) -> None:
        """Run a task off the caller's thread, and have the dispatcher look for work afterwards."""

    @abstractmethod
    def is_idle(self, session: Session) -> bool:
        """Whether all remaining work waits for a timer, an operator or other code. Call this only
        from the `check` of a `Watch`, which the dispatcher runs between batches."""

    @abstractmethod
    def close(self, timeout: float | None) -> None: ...

    def take_finished(self, address: Address) -> Any:
        """The last state of an actor that has just finished in this process, or else None."""

    def is_unfinished(self, address: Address) -> bool:
        """Whether this process knows, with no query, that an actor has not finished."""
        return False

    def look_again(self) -> None:
        """Have the dispatcher poll the store now, as something may have been committed outside its
        batches. Any thread may call this."""

    def edited(self, address: Address, how: str) -> None:
        """Tell the dispatcher that a stream was erased, rewritten or imported."""
        self.look_again()

    def is_open(self) -> bool:
        return not self.closed.is_set()

    def enter(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """The runtime's `with` block begins; `loop` is given for an `async with`."""

    def _follow(self, head: Cursor) -> None:
        for follower in self._followers:
            follower.follow(head, self.offload)

    def submit(
        self,
        behavior: Behavior,
        address: Address,
        kind: str,
        encoded: tuple[str, bytes, Any],
        block: bool = True,
        timeout: Seconds | None = None,
        command_id: Id | None = None,
        correlation_id: Id | None = None,
        expected_sequence: int | None = None,
        metadata: Metadata | None = None,
        cause: Message | None = None,
        former_ids: tuple[str, ...] = (),
        joins_stream: bool = False,
        may_run: bool = False,
        terms: RunTerms | None = None,
    ) -> Any:
        """Send a caller's message. Return its answer, or with `block=False` a future of the answer.

        `may_run` promises that the caller will wait for that future at once, with no timeout, so
        the handler may run on the caller's thread.
        """
        self.check()
        reply, now = Reply(self, timeout), self._now()
        if command_id is None:
            id = generated = self._new_ask_id(now) if kind == ASK else self.new_id()
            reply.is_new = True
        else:
            id = limits.checked_id(command_id, "command_id")
            generated = self.new_id() if correlation_id is None else ""
        if correlation_id is not None:
            generated = limits.checked_id(correlation_id, "correlation_id")
        (type, payload, value), reply.resend_id = encoded, id
        message = Message(behavior.stored, address.key, kind, id, type, payload, generated, now)
        if expected_sequence is not None:
            message.expected_sequence = limits.checked_sequence(expected_sequence)
        if former_ids:
            message.former_ids = former_ids
        if joins_stream:
            reply.joins_stream = True
        if behavior.revision:
            message.revision = behavior.revision.number
        if terms is not None:
            message.terms = terms
        if metadata is not None or cause is not None or self._telemetry.tracing or in_job.get():
            self.annotate(message, reply, metadata, cause)
        entry = Entry(message, reply, value, address=address)
        if self.hold_back is None or not self.hold_back(entry, block):
            self.send(entry, may_run=may_run or (block and timeout is None))
        return reply.get() if block else reply

    def annotate(
        self, message: Message, reply: Reply, metadata: Metadata | None, cause: Message | None
    ) -> None:
        """Give a message its caller's metadata and trace, or those of the step that sends it."""
        if metadata is not None:
            message.metadata = packed(metadata)
        if cause is not None:
            message.metadata, message.hops = cause.metadata, cause.hops + 1
            message.correlation_id, message.cause = cause.correlation_id, cause.id
        if cause is not None or in_job.get():
            reply.is_patient = True
        if self._telemetry.tracing:
            message.trace = self._telemetry.caller_trace()

    def future(self, timeout: Seconds | None, why: str) -> Future[Any]:
        self.check()
        future: Future[Any] = Future(self, timeout)
        future.why = why
        return future

    def give(self, value: object, block: bool) -> Any:
        """Return `value`, or with `block=False` a completed future that holds `value`."""
        if block:
            return value
        future: Future[Any] = Future(self)
        future.set(value)
        return future

    def until(
        self,
        check: Callable[[Session], Any],
        why: str,
        block: bool,
        timeout: Seconds | None,
        needs: Callable[[Address], bool],
        address: Address | None = None,
        explain: Callable[[Session], str] | None = None,
        from_state: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Wait until `check` returns something other than `NOT_YET`, and return that value.

        With `block=False`, return a future of the value. The dispatcher calls `check` between
        batches; with `address`, only when that actor may have finished. If it has finished in this
        process, `from_state` is called with its state instead. `needs` says whether the wait
        depends on the job in a given lane, or on the attempts of a given run, to detect deadlocks.
        `why` is the text for a timeout's error, and `explain` keeps that text up to date.
        """
        future, job = self.future(timeout, why), in_job.get()
        future.needs, future.is_patient = needs, job is not None
        next_explanation = NEVER if future.deadline is None else 0.0

        def look(session: Session) -> Any:
            nonlocal next_explanation
            if (value := check(session)) is not NOT_YET:
                return value
            if job is not None and not job.has_ended and needs(job.address):
                raise UsageError(f"a step or a projector cannot wait for its own end: {why}")
            if explain and (began := self.clock()) >= next_explanation:
                future.why = explain(session)
                # Spend at most 2% of the time in `explain`.
                next_explanation = began + 50 * (self.clock() - began)
            return NOT_YET

        if job is not None:
            job.step_aside()
            if job.permit is not None or (address is not None and needs(job.address)):
                address = None  # This wait may be a deadlock, so check it after every batch.
        future.on_change = partial(self.watch, Watch(future, look, address, from_state))
        future.on_change()
        return future.get() if block else future

    def perform(self, task: Callable[[], Any], block: bool, timeout: Seconds | None) -> Any:
        """Run a task that does I/O. Return its result, or with `block=False` a future.

        The task runs on the caller's thread only if the caller blocks with no timeout. It may
        replay events, so like a turn it does not see the caller's context variables.
        """
        self.check()
        if in_job.get():
            task = partial(self._patiently, task)
        if block and timeout is None:
            return contextvars.Context().run(task)
        future: Future[Any] = Future(self, timeout)

        def run() -> None:
            try:
                future.set(task())
            except (Exception, SystemExit) as error:
                future.fail(error)

        self.offload(run)
        return future.get() if block else future

    def read(self, task: Callable[[], Any], block: bool) -> Any:
        """Return the result of a short read, or with `block=False` a future of that result."""
        return task() if block else self.perform(task, False, None)

    def _patiently(self, task: Callable[[], Any]) -> Any:
        while True:
            try:
                return task()
            except StoreUnavailable:
                if self.closed.wait(0.2):
                    raise

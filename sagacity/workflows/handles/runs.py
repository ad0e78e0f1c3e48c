"""Workflow runs, as callers see them."""

import contextlib
from functools import partial
from typing import Any, Generic, Literal, TypedDict, Unpack, overload

from typing_extensions import TypeForm, TypeVar

from sagacity.client.reader import Reader
from sagacity.components.terms import Deadline, terms_of
from sagacity.engine.callers.futures import Future, in_job
from sagacity.engine.lanes.mailbox import Reply
from sagacity.engine.lanes.watches import NOT_YET
from sagacity.errors import (
    CommandIdConflict,
    Rejected,
    RunRemoved,
    StoreUnavailable,
    UsageError,
)
from sagacity.host.host import Host
from sagacity.journal.queries import Session
from sagacity.journal.reports import EventFilter, LetterFilter
from sagacity.limits import checked_id
from sagacity.model import (
    ASK,
    TELL,
    Address,
    Id,
    Message,
    Metadata,
    RunTerms,
    Seconds,
    Value,
)
from sagacity.workflows.handles.deadlocks import refuse_wait_for_own_limit
from sagacity.workflows.handles.questions import Question
from sagacity.workflows.handles.results import RunResult, result_of
from sagacity.workflows.handles.streams import ItemStream
from sagacity.workflows.history.events import ENDED_STATUSES, SagaState
from sagacity.workflows.history.forks import encode_fork
from sagacity.workflows.history.loading import check_kept, without_code
from sagacity.workflows.history.signals import CancelRun, encode_message, encode_signal
from sagacity.workflows.history.state import RunState
from sagacity.workflows.history.waits import Wait, waits
from sagacity.workflows.recording.admission import OTHER_INPUT

T = TypeVar("T")


class SendOptions(TypedDict, total=False):
    """The keyword arguments of `Run.send`."""

    timeout: Seconds | None
    command_id: Id | None
    metadata: Metadata | None


class _ForkOptions(TypedDict, total=False):
    """The keyword arguments that both forms of `Run.fork` take."""

    id: Id | None
    deadline: Deadline


class Run(Generic[Value]):
    """A handle through which a caller reads, awaits, cancels or sends messages to one run.

    It also works in a process that lacks the workflow's code, where results come as plain data.
    """

    def __init__(self, host: Host, reader: Reader, stored: str, id: str) -> None:
        self._host, self._reader, self._stored = host, reader, stored
        self.workflow = reader.registry.public_name(stored)
        self.id, self._address = id, Address(stored, id)

    def __repr__(self) -> str:
        return f"Run({self.workflow!r}, {self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (other.workflow, other.id) == (self.workflow, self.id)

    def __hash__(self) -> int:
        return hash((self.workflow, self.id))

    @property
    def state(self) -> SagaState:
        """The run's current state, read from the store. For an expired run, its last state."""
        with self._reader.reports() as reports:
            if not (rows := reports.statuses(self.id, self._stored, None, 1)):
                try:
                    check_kept(self._reader, reports.session, self._address)
                except RunRemoved as error:
                    if error.state is None:
                        raise
                    return SagaState(error.state)
        return SagaState(rows[0].status) if rows else SagaState.PENDING

    @overload
    def progress(self, *, block: Literal[True] = True) -> RunResult[Value]: ...
    @overload
    def progress(self, *, block: Literal[False]) -> Future[RunResult[Value]]: ...
    def progress(self, *, block: bool = True) -> Any:
        """Where the run stands now."""

        def read() -> RunResult[Value]:
            with self._reader.reports() as reports:
                run = self._load(reports.session)
            return self._result(run)

        return self._host.read(read, block)

    @overload
    def result(
        self, timeout: Seconds | None = None, *, block: Literal[True] = True
    ) -> RunResult[Value]: ...
    @overload
    def result(
        self, timeout: Seconds | None = None, *, block: Literal[False]
    ) -> Future[RunResult[Value]]: ...
    def result(self, timeout: Seconds | None = None, *, block: bool = True) -> Any:
        """Wait until the run has ended, and any replay of its dead letters has too."""
        host, address, job = self._host, self._address, in_job.get()
        wait: Future[Any] | None = None

        def ended(session: Session) -> RunState | None:
            if not session.has_settled(address, ENDED_STATUSES):
                check_kept(self._reader, session, address)
                return None
            return None if (run := self._load(session)).to_undo else run

        def check(session: Session) -> Any:
            if (run := ended(session)) is None and job is not None and wait is not None:
                refuse_wait_for_own_limit(self._reader, session, address, job, wait)
            return self._result(run) if run else NOT_YET

        def look() -> Any:
            with contextlib.suppress(StoreUnavailable):
                with self._reader.reports() as reports:
                    run = ended(reports.session)
                return self._result(run) if run else NOT_YET
            return NOT_YET

        # For a run that has ended, the dispatcher need not watch.
        host.check()
        if (finished := host.take_finished(address)) is not None:
            return host.give(self._result(finished), block)
        if block and timeout is None and not host.is_unfinished(address):
            result = host.perform(look, True, None)
            if result is not NOT_YET:
                return result
        why = f"{self!r} has not ended"
        wait = host.until(check, why, False, timeout, address.__eq__, address, None, self._result)
        return wait.get() if block else wait

    @overload
    def cancel(
        self, *, force: bool = False, block: Literal[True] = True, timeout: Seconds | None = None
    ) -> None: ...
    @overload
    def cancel(
        self, *, force: bool = False, block: Literal[False], timeout: Seconds | None = None
    ) -> Future[None]: ...
    def cancel(
        self, *, force: bool = False, block: bool = True, timeout: Seconds | None = None
    ) -> Any:
        """Store a request to start no more attempts, and undo. An ended run ignores it.

        This returns once the request is stored. Steps that are running are allowed to end, the body
        does its clean-up, and then the run's compensations run. Use `result()` to wait for that.
        With `force`, the body does no further clean-up.
        """
        cancel = encode_signal(CancelRun(is_forced=force))
        return _without_value(self._submit(TELL, cancel, timeout, None), block)

    @overload
    def send(
        self, message: object, *, block: Literal[True] = True, **options: Unpack[SendOptions]
    ) -> None: ...
    @overload
    def send(
        self, message: object, *, block: Literal[False], **options: Unpack[SendOptions]
    ) -> Future[None]: ...
    def send(
        self,
        message: object,
        *,
        block: bool = True,
        timeout: Seconds | None = None,
        command_id: Id | None = None,
        metadata: Metadata | None = None,
    ) -> Any:
        """Give the run a message for `receive`, once for each `command_id`.

        A run that has ended, or is being undone, refuses it with the code `run_ended`.
        """
        sent = self._submit(*self._encode(message), timeout, command_id, metadata)
        return _without_value(sent, block)

    def _encode(self, message: object, ask_id: str = "") -> tuple[str, Any]:
        """Return the kind of message by which to send a value to the run, and the value encoded."""
        registry = self._reader.registry
        flow: Any = registry.by_stored.get(self._stored)
        # A process that lacks the workflow's code cannot run the turn, so it only stores the
        # message. If the run then refuses the message, it becomes a dead letter.
        if flow is None:
            return TELL, encode_message(message, registry.setup.upcasters, ask_id)
        return ASK, flow.encode_sent(message, ask_id)

    @overload
    def ask(
        self,
        message: object,
        returns: TypeForm[T],
        *,
        block: Literal[True] = True,
        **options: Unpack[SendOptions],
    ) -> T: ...
    @overload
    def ask(
        self,
        message: object,
        returns: TypeForm[T],
        *,
        block: Literal[False],
        **options: Unpack[SendOptions],
    ) -> Future[T]: ...
    @overload
    def ask(
        self, message: object, *, block: Literal[True] = True, **options: Unpack[SendOptions]
    ) -> Any: ...
    @overload
    def ask(
        self, message: object, *, block: Literal[False], **options: Unpack[SendOptions]
    ) -> Future[Any]: ...
    def ask(
        self,
        message: object,
        returns: Any = Any,
        *,
        block: bool = True,
        timeout: Seconds | None = None,
        command_id: Id | None = None,
        metadata: Metadata | None = None,
    ) -> Any:
        """Give the run a message, and wait for the reply of the `run.answer` that takes it.

        The reply is read as the type `returns`, if that is given. A repeated `command_id` gets the
        same reply. A run that ends without taking the message refuses it with the code `run_ended`.
        """
        id = self._host.new_id() if command_id is None else checked_id(command_id, "command_id")
        question = Question(self._host, self._reader, self._address, id, timeout, returns)
        sent = self._submit(*self._encode(message, id), timeout, id, metadata)
        answer = sent.then(question.reply)
        return answer.get() if block else answer

    @overload
    def fork(
        self, at: str | None = None, *, block: Literal[True] = True, **options: Unpack[_ForkOptions]
    ) -> "Run[Value]": ...
    @overload
    def fork(
        self, at: str | None = None, *, block: Literal[False], **options: Unpack[_ForkOptions]
    ) -> "Future[Run[Value]]": ...
    def fork(
        self,
        at: str | None = None,
        *,
        block: bool = True,
        id: Id | None = None,
        deadline: Deadline = None,
    ) -> Any:
        """Start a new run of this ended run's input, reusing the results before operation `at`.

        Without `at`, the fork goes on from the operation that failed. It reuses nothing that was
        undone, and never undoes what it reused. It waits for the same limit as this run did.
        """
        asked = self._host.read(partial(self._fork, at, id, deadline), block)
        return asked.get() if block else asked.then(Future.get)

    def _fork(self, at: str | None, id: Id | None, deadline: Deadline) -> "Future[Run[Value]]":
        with self._reader.reports() as reports:
            run = self._load(reports.session)
            letters = reports.letters(
                LetterFilter(domain=self._stored, root=self.id), None, None, "", 1
            )
        if not run.state.is_terminal or run.to_undo or run.input is None:
            raise UsageError(f"{self!r} is {run.state}; only a run that has ended can be forked")
        if run.compensation_errors and letters:
            raise UsageError(
                f"{self!r} is not wholly undone; replay or discard its dead letters, and then fork"
            )
        key = self._host.new_id() if id is None else checked_id(id, "a run id")
        if key == self.id:
            raise ValueError("a fork needs another id than the run that it is made from")
        fork: Run[Value] = Run(self._host, self._reader, self._stored, key)
        terms = fork._terms(deadline) or RunTerms()
        terms.reused = encode_fork(run, at)
        if (queued := run.queued) is not None:
            terms.limit, terms.key = queued.permit.limit, queued.permit.key
            terms.priority = queued.priority
        # By this cause, a trace of the original and its erasure find the fork.
        end = f"{self._stored}/{self.id}/{run.next_sequence - 1}"
        cause = Message("", "", "", end, "", b"", run.correlation_id, 0, metadata=run.metadata)
        encoded = run.input.packed_type, run.input.packed, None
        return fork._start(encoded, terms=terms, cause=cause)

    def _terms(
        self, deadline: Deadline, limit: object = None, priority: int = 0
    ) -> RunTerms | None:
        """Check the options of a start. Refuse a deadline in the past, unless the run exists."""
        now, registry = 0 if deadline is None else self._reader.now(), self._reader.registry
        terms = terms_of(registry, now, deadline=deadline, limit=limit, priority=priority)
        if terms is not None and terms.deadline is not None and terms.deadline <= now:
            with self._reader.reports() as reports:
                if not any(row.started for row in reports.statuses(self.id, self._stored, None, 1)):
                    raise ValueError(f"deadline= must be in the future, and {deadline} is not")
        return terms

    def _start(self, input: tuple[str, bytes, Any], **options: Any) -> "Future[Run[Value]]":
        """Send the run its encoded input. `options` are those of `Host.submit`."""
        registry = self._reader.registry
        kind = ASK if self._stored in registry.by_stored else TELL
        asked = self._host.submit(
            registry.get(self._stored), self._address, kind, input, False, **options
        )
        asked.resend_id, asked.remedy = self.id, "resend with that id"
        started: Future[Run[Value]] = asked.then(self._started)
        return started

    def _started(self, answer: Future[Any]) -> "Run[Value]":
        if isinstance(answer.error, Rejected) and answer.error.code == OTHER_INPUT:
            raise CommandIdConflict(answer.error.reason)
        answer.get()
        return self

    def _submit(
        self,
        kind: str,
        encoded: Any,
        timeout: Seconds | None,
        id: Id | None,
        metadata: Metadata | None = None,
    ) -> Future[Any]:
        # `joins_stream` has the dispatcher give the message the run's correlation id. Reading that
        # id here would let a caller's messages overtake each other, and would fail in an outage.
        behavior = self._reader.registry.get(self._stored)
        sent: Reply = self._host.submit(
            behavior,
            self._address,
            kind,
            encoded,
            block=False,
            timeout=timeout,
            command_id=id,
            metadata=metadata,
            joins_stream=True,
        )
        if encoded[0] == CancelRun.__name__:
            sent.remedy = f"cancel {self!r} again"
        return sent

    def stream(self, after: int = 0, *, timeout: Seconds | None = None) -> ItemStream:
        """The items that the run's steps emit, after a position, for `for` or `async for`.

        The stream ends with the run. `timeout` limits each wait for the next item.
        """
        return ItemStream(self._host, self._address, self.workflow, after, timeout)

    @overload
    def waits(self, *, block: Literal[True] = True) -> list[Wait]: ...
    @overload
    def waits(self, *, block: Literal[False]) -> Future[list[Wait]]: ...
    def waits(self, *, block: bool = True) -> Any:
        """What the run is waiting for now, and since when."""
        return self._host.read(partial(read_waits, self._reader, self._stored, self.id), block)

    def _load(self, session: Session) -> RunState:
        return _load(self._reader, session, self._stored, self.id)

    def _result(self, run: RunState) -> RunResult[Value]:
        flow = self._reader.registry.get(self._stored)
        return result_of(run, flow, f"the run {self.id!r} of {self.workflow}")


def _without_value(sent: Future[Any], block: bool) -> Future[None] | None:
    stored = sent.then(lambda answer: answer.get() and None)
    return stored.get() if block else stored


def read_waits(reader: Reader, stored: str, id: str) -> list[Wait]:
    with reader.reports() as reports:
        run = _load(reader, reports.session, stored, id)
        last = reports.stream(EventFilter(stored, id), backwards=True)
        return waits(run, reports, stored, last[0].at if last else 0)


def _load(reader: Reader, session: Session, stored: str, id: str) -> RunState:
    behavior = reader.registry.by_stored.get(stored) or without_code(stored)
    run: RunState = reader.state(behavior, id, session=session)
    if not run.next_sequence:
        check_kept(reader, session, Address(stored, id))
    return run

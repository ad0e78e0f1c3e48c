"""A projector whose writes commit with its position, in the application's database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from sagacity.components.attempts import Worker
from sagacity.components.protocols import Behavior, Job, Lookups, Report
from sagacity.components.transactions import JobTransaction
from sagacity.components.turn import Effects
from sagacity.errors import Postponed
from sagacity.journal.application.tables import Tables
from sagacity.journal.records import CursorRow, Row
from sagacity.model import Address, Message, SourceEvent

Begin = Callable[[Worker], Callable[[Message], None]]
"""Gives the function that projects the events of one transaction."""

current_transaction: ContextVar[Any] = ContextVar("current_transaction", default=None)


class TransactionalJob:
    """Makes a job that resets a transactional projector, or gives it a batch of events."""

    def __init__(self, projector: Behavior, lookups: Lookups) -> None:
        self._name = name = projector.stored
        self._idle_seconds = projector.setup.config.handler_timeout
        remedy = f"rebuild {projector.name}"
        self._job = JobTransaction(
            projector.setup, name, Address(name, ""), lookups.commit_counts(name), remedy
        )
        self._done = 0
        """How many events of the batch have committed."""
        self._culprit: int | None = None
        """The index of the event whose handler is running, or has raised."""

    def resetting(self, reset: Callable[[], None]) -> Job:
        def call(worker: Worker) -> None:
            job = self._job
            with self._open(worker) as tables:
                if (found := job.newest_generation()) > job.generation:
                    raise job.gone_back("the store")
                if found < job.generation:
                    job.call(reset)
                    tables.clear_positions(self._name)
                job.finish(None)

        def report(_: None, error: BaseException | None) -> Report:
            rows: list[Row] = [CursorRow(self._name, []), *self._job.rows]
            return Report(1, Effects(rows=rows)) if error is None else Report(0, error=error)

        return Job(call, report, is_transactional=True)

    def projecting(self, messages: Sequence[Message], begin: Begin) -> Job:
        def call(worker: Worker) -> None:
            """If an event fails, roll back, and commit the events before it on their own."""
            size, failure = len(messages), None
            while size and not self._done:
                try:
                    self._project(worker, messages[:size], begin(worker))
                    self._done = size
                except Postponed:
                    raise
                except Exception as error:
                    # A commit that fails names no event, so the batch is halved until one is left.
                    failure = error if self._culprit is not None or size == 1 else None
                    size = size // 2 if self._culprit is None else self._culprit
            if failure is not None:
                raise failure

        def report(_: None, error: BaseException | None) -> Report:
            return Report(self._done, Effects(rows=self._job.rows), error)

        return Job(call, report, is_transactional=True)

    def _project(
        self, worker: Worker, messages: Sequence[Message], project: Callable[[Message], None]
    ) -> None:
        job, sources = self._job, [each.source or SourceEvent("", "", 0, 0) for each in messages]
        self._culprit = None
        with self._open(worker) as tables:
            job.check(is_locked=True)
            wanted = list(map(_position, sources))
            positions, moved = tables.positions(self._name, [stream for stream, _ in wanted]), {}
            for index, (message, (stream, at)) in enumerate(zip(messages, wanted, strict=True)):
                if at >= positions.get(stream, 0):
                    self._culprit = index
                    job.call(partial(project, message))
                    self._culprit, moved[stream] = None, at + 1
            tables.set_positions(self._name, moved)
            job.finish(sources[-1])

    @contextmanager
    def _open(self, worker: Worker) -> Iterator[Tables]:
        with self._job.open(worker, self._idle_seconds) as tables:
            self._job.lock()
            if not worker.holds():
                raise Postponed("its claim ran out while it waited for the database")
            token = current_transaction.set(tables.transaction.handle)
            try:
                yield tables
            finally:
                current_transaction.reset(token)


def _position(source: SourceEvent) -> tuple[Address, int]:
    """An event's stream and sequence. A stream's erasures and rewrites count as another stream."""
    component, key, sequence, _ = source
    return Address(component if sequence >= 0 else f"{component} (edits)", key), abs(sequence)

"""A libpq connection in pipeline mode, which sends many statements in one round trip.

This module uses psycopg's thin layer over libpq, and not psycopg's cursors, which forget every
prepared statement at a rollback. Rollbacks are common here: a batch that wrote nothing rolls back
to free its locks without waiting for the disk.
"""

import os
import selectors
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.interrupts import signal_safe
from sagacity.journal.postgres.url import Target

Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

_MOST_PREPARED = 256
# The SQLSTATE classes in which the rows are at fault: bad data, constraints, triggers and size
# limits.
_REFUSALS = ("22", "23", "09", "27", "P0", "54")
_LOST = "the connection was lost"
_LOCK_FAILURES = ("55P03", "40P01")  # A timeout, and a deadlock.
_ADVICE = {
    "25006": "it is read-only; connect to the primary",
    "25P03": "this process was silent for longer than its lease, and lost its locks",
    "53100": "the disk is full; free some space",
}


class LockTimeout(StoreUnavailable):
    """Another process kept a lock for longer than this one would wait."""


class Silence(StoreUnavailable):
    """The server, or a connection pooler in front of it, did not answer in time."""


class Statement(NamedTuple):
    """A statement with its encoded parameters, and whether to prepare it on the server."""

    sql: bytes
    params: Sequence[bytes | None] = ()
    types: tuple[int, ...] = ()
    formats: Sequence[int] = ()
    prepare: bool = True


class Wire:
    """One network connection to the server, with its prepared statements."""

    def __init__(self, target: Target) -> None:
        self._location, self._timeout = target.location, target.timeout
        self._lock = threading.Lock()
        self._prepared: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._names = 0
        self._loader = Transformer()
        self.dead_rows = 0
        """How many rows this connection has updated or deleted since the store last reset the
        count."""
        failure = None
        try:
            self._connection = psycopg.connect(autocommit=True, **target.options)
        except psycopg.Error as error:
            failure = str(error)
        # Raise outside `except`, so as not to chain psycopg's error, which holds the connection
        # options.
        if failure is not None:
            raise self._error(failure)
        self.pg: PGconn = self._connection.pgconn
        self.socket = self.pg.socket
        self._selector, self._events = Selector(), selectors.EVENT_READ
        self._selector.register(self.socket, self._events)
        _open_wires.add(self)
        self.pg.enter_pipeline_mode()
        self.is_direct = False
        """Whether this is a direct connection to the server. A pooler reports a made-up pid."""
        (result,) = self.send([Statement(b"SELECT pg_backend_pid()")])
        self.is_direct = self.rows(result)[0][0] == self.pg.backend_pid

    @property
    def is_open(self) -> bool:
        return self.socket >= 0

    @property
    def in_transaction(self) -> bool:
        return self.is_open and self.pg.transaction_status != TransactionStatus.IDLE

    def was_hung_up(self) -> bool:
        """Whether the server has sent anything to this idle connection, as it does to close it."""
        return bool(self._selector.select(0))

    def rows(self, result: PGresult) -> list[Any]:
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        return rows

    def send(
        self, statements: Sequence[Statement], work: float = 0, prompt: int = 0
    ) -> list[PGresult]:
        """Execute statements in order. The first to fail raises, and the rest are not run.

        The server may be silent for the store's timeout plus `work` seconds. The first `prompt`
        statements must be answered within the store's timeout alone.
        """
        with signal_safe(self._lock):
            return self._send(statements, work, prompt)

    def ping(self) -> None:
        """Keep an open transaction from timing out as idle. Any thread may call this."""
        if self._lock.acquire(blocking=False):
            try:
                if self.in_transaction:
                    self._send([])
            except StoreUnavailable:
                pass  # The transaction's own thread will find the connection closed.
            finally:
                self._lock.release()

    def _send(
        self, statements: Sequence[Statement], work: float = 0, prompt: int = 0
    ) -> list[PGresult]:
        if not self.is_open:
            raise self._error(_LOST)
        results: list[PGresult] = []
        try:
            preparing = self._queue(statements, prompt)
            self._exchange(results, self._timeout + (0 if prompt else work), self._timeout + work)
        except psycopg.Error as error:
            cause = _LOST if self.pg.status == ConnStatus.BAD else str(error)
            self._close()
            said = next((r for r in results if r.status == ExecStatus.FATAL_ERROR), None)
            raise self._error(_explain(said) if said else cause) from None
        except BaseException:
            self._close()  # Half of an exchange cannot be resumed.
            raise
        answers = []
        for index, result in enumerate(results):
            if result.status == ExecStatus.FATAL_ERROR:
                raise self._failure(result)
            if index in preparing:
                key, name = preparing[index]
                self._prepared[key] = name
                continue
            if (result.command_status or b"").startswith((b"UPDATE", b"DELETE")):
                self.dead_rows += result.command_tuples or 0
            answers.append(result)
        return answers

    def _queue(self, statements: Sequence[Statement], prompt: int) -> dict[int, Any]:
        """Add statements to libpq's pipeline, preparing those that are new.

        Return the cache key and name of each statement being prepared, by the index of the result
        that will confirm its preparation.
        """
        pg = self.pg
        preparing: dict[int, Any] = {}
        for index, (sql, params, types, formats, prepare) in enumerate(statements):
            name = self._prepared.get((sql, types))
            if not name and prepare and self.is_direct and len(self._prepared) < _MOST_PREPARED:
                self._names += 1
                name = b"s%d" % self._names
                pg.send_prepare(name, sql, types)
                preparing[index + len(preparing)] = (sql, types), name
            if name:
                pg.send_query_prepared(name, params, formats, Format.BINARY)
            else:
                pg.send_query_params(sql, params, types or None, formats, Format.BINARY)
            if index + 1 == prompt:
                pg.send_flush_request()
        pg.pipeline_sync()
        return preparing

    def _exchange(self, results: list[PGresult], first: float, later: float) -> None:
        """Send the pipeline and collect its results. The server may be silent for `first` seconds
        before the first result, and for `later` seconds after it."""
        pg = self.pg
        while pg.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE, first)
        ended = False
        while True:
            while pg.is_busy():
                self._wait(selectors.EVENT_READ, later if results else first)
            result = pg.get_result()
            if result is None:
                if ended:  # One None ends a statement. A second means that no more will come.
                    raise psycopg.OperationalError(_LOST)
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return
            else:
                results.append(result)
            ended = result is None

    def _wait(self, events: int, seconds: float) -> None:
        if events != self._events:
            self._selector.modify(self.socket, events)
            self._events = events
        if not self._selector.select(seconds):
            raise self._error(f"the server was silent for {seconds:g} seconds", Silence)
        self.pg.consume_input()

    def _failure(self, result: PGresult) -> StoreUnavailable:
        state = _field(result, DiagnosticField.SQLSTATE)
        if state.startswith(_REFUSALS):
            return self._error(_explain(result), WriteRefused)
        if state in _LOCK_FAILURES:
            return self._error(_explain(result), LockTimeout)
        self._close()  # A new connection may find a new primary.
        return self._error(_explain(result))

    def _error(
        self, text: str, kind: type[StoreUnavailable] = StoreUnavailable
    ) -> StoreUnavailable:
        return kind(f"store {self._location}: {' '.join(text.split())}")

    def close(self) -> None:
        with signal_safe(self._lock):
            self._close()

    def _close(self) -> None:
        if self.is_open:
            self.socket = -1
            self._connection.close()


def _field(result: PGresult, field: DiagnosticField) -> str:
    return (result.error_field(field) or b"").decode(errors="replace")


def _explain(result: PGresult) -> str:
    advice = _ADVICE.get(_field(result, DiagnosticField.SQLSTATE))
    return advice or _field(result, DiagnosticField.MESSAGE_PRIMARY) or _LOST


# A fork concerns the whole process, so its connections are listed in one place.
_open_wires: weakref.WeakSet[Wire] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    """Drop the inherited sockets without sending anything on them.

    If the child kept them open, the parent's sessions would outlive the parent.
    """
    for wire in _open_wires:
        wire._lock = threading.Lock()
        if wire.is_open:
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), wire.socket, inheritable=False)
            # Do not call libpq: another thread may have been inside it at the fork.
            wire.socket = -1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)

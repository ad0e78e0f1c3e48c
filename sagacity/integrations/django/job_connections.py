"""Bounds the database connections that steps and projectors hold."""

import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections

from sagacity.host.workers import call_into
from sagacity.integrations.django.sqlite import hold_off_forks_while_connected
from sagacity.journal.application.forks import at_each_fork

_MOST_ASYNC_CONNECTIONS = 16
_IDLE_SECONDS = 0.05
"""How long an async job keeps its connections after a call, for its next call to use."""


def close_connections() -> None:
    """Close this thread's connections, or give them back to their pool."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # In a simulation, a test's connection is.
            connection.close()


class _Permits:
    """Limits how many of a process's async jobs are connected at a time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.free = threading.Semaphore(_MOST_ASYNC_CONNECTIONS)


_permits = _Permits()


class _OrmThread(Executor):
    """The thread on which one async job's `sync_to_async` calls run. The first call starts it.

    It needs a permit to connect, and disconnects while the job awaits something else. Unlike
    Python's own executors, it also works while the process exits.
    """

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._has_started = self._has_permit = False
        self._iterating: weakref.WeakSet[Any] = weakref.WeakSet()
        """The cursors of unfinished iterators. `aiterator()` keeps its cursor between calls."""

    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if not self._has_started:
            at_each_fork(_permits, in_child=_Permits.reset)
            threading.Thread(target=self._serve, name="sagacity-orm", daemon=True).start()
            self._has_started = True
        future: Future[Any] = Future()
        self._calls.put(partial(call_into, future, partial(function, *arguments, **options)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        hold_off_forks_while_connected()
        own: list[Any] = [*connections.all()]  # Django makes these anew for each thread.
        for connection in own:
            connection.connect = partial(self._connect, connection.connect)
            connection.chunked_cursor = partial(self._iterate, connection.chunked_cursor)
        while call := self._next_call(own):
            call()
        self._disconnect(own)

    def _next_call(self, own: list[Any]) -> Callable[[], None] | None:
        in_transaction = any(each.connection and not each.autocommit for each in own)
        if self._has_permit and not (in_transaction or self._iterating):
            with suppress(queue.Empty):
                return self._calls.get(timeout=_IDLE_SECONDS)
            self._disconnect(own)
        return self._calls.get()

    def _connect(self, connect: Callable[[], None]) -> None:
        if not self._has_permit:
            self._has_permit = _permits.free.acquire()
        connect()

    def _iterate(self, open_cursor: Callable[[], Any]) -> Any:
        self._iterating.add(cursor := open_cursor())
        return cursor

    def _disconnect(self, own: list[Any]) -> None:
        for connection in own:
            with suppress(Exception):  # The job has not failed, and its permit must go back.
                connection.close()
        if self._has_permit:
            self._has_permit = False
            _permits.free.release()


class recycle_connections:
    """For `Runtime(around_job=)`: a job's connections are closed, or go back to their pool.

    That happens whatever `CONN_MAX_AGE` says, since workers are many and mostly idle. Like an
    async view, an async job gets a thread of its own for the ORM.
    """

    def __enter__(self) -> None:
        hold_off_forks_while_connected()

    def __exit__(self, *_: object) -> None:
        close_connections()

    async def __aenter__(self) -> None:
        self._stack = AsyncExitStack()
        self._context = await self._stack.enter_async_context(ThreadSensitiveContext())
        executors: Any = SyncToAsync.context_to_thread_executor
        executors[self._context] = _OrmThread()

    async def __aexit__(self, *_: object) -> None:
        SyncToAsync.context_to_thread_executor.pop(self._context).shutdown()
        await self._stack.aclose()

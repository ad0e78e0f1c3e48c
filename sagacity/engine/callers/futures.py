"""A pykka future that can be awaited without blocking the event loop."""

import asyncio
import contextvars
import logging
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import pykka

from sagacity import clock
from sagacity.errors import UsageError, WaitTimeout
from sagacity.interrupts import is_in_signal_handler, signal_safe
from sagacity.model import Address, Seconds, to_seconds

T = TypeVar("T")

in_turn: contextvars.ContextVar[bool] = contextvars.ContextVar("in_turn", default=False)
"""True inside a batch or a lone command, where a handler's call to the runtime could deadlock."""
in_job: contextvars.ContextVar[Any] = contextvars.ContextVar("in_job", default=None)
"""The claim of the job whose code is running."""


def refuse_in_turn() -> None:
    """Raise `UsageError` if a handler is calling the runtime from inside its turn."""
    if not in_turn.get():
        return
    if is_in_signal_handler():
        raise UsageError(
            "this signal has interrupted a command on the same thread, so its handler can only "
            "close the runtime. Set a flag there, and make other calls once it has returned"
        )
    raise UsageError(
        "a handler cannot call the runtime: it would wait for its own turn. "
        "Return an event, and let a saga send the command. In a workflow's body, "
        "write `await run.ask(...)` or `await run.child(...)`, or make the call in a step"
    )


class Waiter:
    """Makes a caller wait for a future, using real threads and the real clock."""

    def __init__(self) -> None:
        self._wakeups: dict[object, list[asyncio.Future[None]]] = defaultdict(list)
        self.lock = signal_safe(threading.RLock())

    def clock(self) -> float:
        return clock.seconds()

    def block(self, future: "Future[Any]", timeout: float | None) -> None:
        """Block this thread until the future is done or the timeout passes."""
        refuse_in_turn()
        gate = threading.Lock()
        gate.acquire()
        future.when_done(gate.release)
        try:
            gate.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX))
        finally:
            if not future.done:
                future.stop_waiting(gate.release)

    def suspend(self, future: "Future[Any]", timeout: float | None) -> Generator[Any, None, None]:
        """Suspend this asyncio task until the future is done or the timeout passes."""
        loop = asyncio.get_running_loop()
        gate = loop.create_future()
        future.when_done(wake := partial(self._wake_loop, loop, gate))
        alarm = None if timeout is None else loop.call_later(timeout, _open, gate)
        try:
            yield from gate
        finally:
            if alarm is not None:
                alarm.cancel()
            if not future.done:
                future.stop_waiting(wake)

    def _wake_loop(self, loop: asyncio.AbstractEventLoop, gate: asyncio.Future[None]) -> None:
        """Wake a loop once for a whole batch of replies: each wake-up is a system call."""
        with self.lock:
            gates = self._wakeups[loop]
            gates.append(gate)
            if len(gates) > 1:
                return
        try:
            loop.call_soon_threadsafe(self._open_gates, loop)
        except RuntimeError:  # The event loop has closed, so no task is waiting any more.
            self._wakeups.pop(loop, None)

    def _open_gates(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.lock:
            gates = self._wakeups.pop(loop)
        for gate in gates:
            _open(gate)


def _open(gate: asyncio.Future[None]) -> None:
    if not gate.done():
        gate.set_result(None)


class Future(pykka.Future[T]):
    """The result of a call made with `block=False`: `get()` it, or await it."""

    # Two threads write these attributes, so they are slots. On Python 3.11, two threads that create
    # an object's `__dict__` at the same time can free memory that is still in use.
    __slots__ = ("_callbacks", "_value", "_was_left", "done", "error", "on_change", "why")

    _get_hook: Any = None
    deadline: float | None = None
    is_patient = False
    """Whether the wait outlasts a store outage instead of failing, as a job's wait does."""
    needs: Callable[[Address], bool] | None = None
    """Given the address of a job's lane, returns whether this future may depend on that job. The
    host uses it to detect waits that would deadlock."""

    def __init__(self, waiter: Waiter | None = None, timeout: Seconds | None = None) -> None:
        self._waiter = waiter or Waiter()
        self.done = self._was_left = False
        self.why = "no answer has come"
        self._value: Any = None
        self.error: BaseException | None = None
        self._callbacks: Any = ()
        self.on_change: Callable[[], object] | None = None
        """Called when a caller stops waiting for this future, and when a caller waits again."""
        if timeout is not None:
            self.deadline = self._waiter.clock() + to_seconds(timeout)

    def timed_out(self) -> BaseException:
        """The error for a wait that ran out of time."""
        return WaitTimeout(f"the wait ran out of time: {self.why}")

    def is_wanted(self) -> bool:
        """Whether the result is still wanted: the future is neither done nor past its deadline, and
        either a caller is waiting or no caller has yet given up a wait."""
        if self.done or (self._was_left and not self._callbacks):
            return False
        return not self.is_overdue()

    def stop_waiting(self, callback: Callable[[], object]) -> None:
        """Remove the callback of a wait that was cancelled or timed out."""
        with suppress(ValueError):
            self._callbacks.remove(callback)
        self._was_left = True
        if self.on_change:
            self.on_change()

    def is_overdue(self) -> bool:
        """Whether the `timeout=` of the call that returned this future has passed."""
        return self.deadline is not None and self._waiter.clock() >= self.deadline

    def set(self, value: T | None = None) -> None:
        if not self.done:
            self._value, self.done = value, True
            if self._callbacks:
                self._notify()

    def fail(self, error: BaseException) -> None:
        """Complete the future with an error, unless the future is already done."""
        if not self.done:
            self.error = error
            self.set()

    def set_exception(self, exc_info: Any = None) -> None:
        error = (exc_info or sys.exc_info())[1]
        self.fail(UsageError("set_exception found no exception") if error is None else error)

    def set_get_hook(self, func: Callable[[float | None], T]) -> None:
        pykka.Future.__init__(self)
        self._get_hook = func

    def when_done(self, callback: Callable[[], object]) -> None:
        """Call `callback` once: on the thread that sets the result, or now if already done."""
        if self._get_hook is not None:
            raise UsageError("a future from map, filter, join or reduce can only be waited for")
        # Create the list only now. Most futures get no callback, and a list for each would slow
        # garbage collection.
        with self._waiter.lock:
            if self._callbacks == ():
                self._callbacks = []
        self._callbacks.append(callback)
        if self.done:
            self._notify()
        elif self._was_left and self.on_change:
            self.on_change()

    def _notify(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop()
            except IndexError:  # Another thread has just taken the last callback.
                return
            try:
                callback()
            except Exception:
                # A failing callback must not keep the batch's other callers from their replies.
                logging.getLogger("sagacity").exception("a future's callback raised")

    def get(self, *, timeout: Seconds | None = None) -> T:
        if not self.done:
            timeout = None if timeout is None else to_seconds(timeout)
            if self._get_hook is not None:
                return super().get(timeout=timeout)
            self._waiter.block(self, self._remaining(timeout))
        return self._result()

    def __await__(self) -> Generator[Any, None, T]:
        if self._get_hook is not None:
            # Futures from pykka's `map`, `join` and so on can only block, so wait on a thread.
            return (yield from asyncio.to_thread(self.get).__await__())
        if not self.done:
            yield from self._waiter.suspend(self, self._remaining(None))
        return self._result()

    __iter__ = __await__

    def _remaining(self, timeout: float | None) -> float | None:
        if self.deadline is not None:
            left = self.deadline - self._waiter.clock()
            timeout = left if timeout is None else min(left, timeout)
        return None if timeout is None else max(timeout, 0)

    def _result(self) -> T:
        if not self.done:
            raise self.timed_out()
        if self.error is not None:
            raise self.error
        value: T = self._value
        return value

    def then(self, change: Callable[["Future[T]"], Any]) -> "Future[Any]":
        """Return a new future that gets the result of `change(self)` once this future is done.

        The new future has the same deadline.
        """
        changed: Future[Any] = Future(self._waiter)
        changed.deadline = self.deadline
        changed.follow(self, change)
        return changed

    def follow(self, other: "Future[Any]", change: Callable[["Future[Any]"], Any]) -> None:
        """Once `other` is done, complete this future with `change(other)`.

        If `change` returns a future, this future takes that future's result. A wait that runs out
        of time gets the error of whichever future is being followed.
        """
        self.timed_out = other.timed_out  # type: ignore[method-assign]

        def settle() -> None:
            try:
                result = change(other)
            except Exception as error:
                self.fail(error)
            else:
                if isinstance(result, Future):
                    self.follow(result, Future.get)
                else:
                    self.set(result)

        def relay() -> None:
            other.stop_waiting(settle)
            if self.is_wanted():
                other.when_done(settle)

        other.when_done(settle)
        if other.on_change:
            # The dispatcher keeps checking `other` while anyone waits for it, so tell `other` when
            # callers stop or resume waiting for this future.
            self.on_change = relay
            relay()

"""Helpers for code that a signal's exception may interrupt.

Python runs a signal's handler on the main thread, between any two lines. What the handler raises,
such as a worker's `SystemExit` or a task's time limit, must reach the program unchanged.
"""

import inspect
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from queue import SimpleQueue
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


def signal_behind(error: BaseException) -> BaseException | None:
    """The exception that a signal's handler raised, if that is `error` or has led to `error`."""
    if threading.current_thread() is threading.main_thread():
        for each in _chain(error):
            frames = pairwise(frame for frame, _ in traceback.walk_tb(each.__traceback__))
            if isinstance(each, KeyboardInterrupt) or any(_is_signal(*pair) for pair in frames):
                return each
    return None


def is_from_signal(error: BaseException) -> bool:
    return signal_behind(error) is not None


def is_in_signal_handler() -> bool:
    """Whether a signal's handler has called this code."""
    return any(_is_signal(caller, callee) for callee, caller in pairwise(_stack()))


def detach_from_callers(error: BaseException) -> None:
    """Unlink `error` from an exception that was already being handled when the work began.

    Python chains the two, so the caller's own data would show in the stored traceback of `error`.
    """
    *_, oldest = _chain(error)
    oldest.__context__ = None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and the exceptions that led to it, up to one that a caller is still handling."""
    running, seen = set(_stack()), set[int]()
    while error is not None and id(error) not in seen:
        if seen and error.__traceback__ and error.__traceback__.tb_frame in running:
            return
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _stack() -> list[FrameType]:
    """The running frames, innermost first."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]


def _is_signal(caller: FrameType, callee: FrameType) -> bool:
    """A signal's handler is called with the signal's number, and the frame that it interrupted."""
    names, rest, _, values = inspect.getargvalues(callee)
    extra = values.get(rest or "")
    arguments = [*map(values.get, names), *(extra if type(extra) is tuple else ())]
    return any(isinstance(first, int) and then is caller for first, then in pairwise(arguments))


class ignore_errors:
    """Like `contextlib.suppress(Exception)`, but lets an exception from a signal through."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, Exception) and not is_from_signal(error)


def borrow(pool: SimpleQueue[T], into: list[T], timeout: float | None = None) -> None:
    """Move an item from `pool` to the list `into`, or raise `queue.Empty` after `timeout` seconds.

    Call this inside a `try` whose `finally` puts back what the list holds. With `item = pool.get()`
    a signal could raise before the assignment, and the item would be lost. Here the item reaches
    the list before Python runs any handler.
    """
    into.extend(map(pool.get, (True,), (timeout,)))


def signal_safe(lock: AbstractContextManager[object]) -> AbstractContextManager[object]:
    """Return a lock that a `with` statement releases whenever a signal's handler raises.

    Python 3.14 can run the handler after `with lock` has taken the lock, but before the statement
    guards its block, and the lock then stays taken (CPython issue 148874). Wrap each lock that a
    caller's thread may take.

    From Python 3.12 on, the statement may also fail to guard a loop's jump back: in a `while`, in a
    loop that ends in an `if`, or in a comprehension with an `if`. Move such a loop to a function.
    """
    return _SignalSafeLock(lock) if sys.version_info[:2] == (3, 14) else lock


class _SignalSafeLock:
    """Takes a lock in a Python function, after which Python runs no handler, and releases it in the
    lock's own `__exit__`, before which Python runs none."""

    __slots__ = ("__exit__", "_acquire")

    def __init__(self, lock: Any) -> None:
        self._acquire, self.__exit__ = lock.acquire, lock.__exit__

    def __enter__(self) -> None:
        taken: list[bool] = []
        try:
            taken.extend(map(self._acquire, (True,)))  # See `borrow`.
        except BaseException:
            if taken:
                self.__exit__(None, None, None)
            raise

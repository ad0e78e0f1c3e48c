"""Helpers for code that a signal's exception may interrupt.

Python runs a signal's handler on the main thread, between any two lines. What the handler raises,
such as a worker's `SystemExit` or a task's time limit, must reach the program unchanged.
"""

import threading
import traceback
from itertools import pairwise
from queue import SimpleQueue
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal's handler raised `error`, or an exception that led to it."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if isinstance(error, KeyboardInterrupt):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(_was_given(callee, caller) for caller, callee in pairwise(frames)):
        return True
    return error.__cause__ not in (None, error) and is_from_signal(error.__cause__)


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    """A signal's handler is called with the frame that it interrupted, perhaps in its `*args`."""
    return any(
        value is caller or (type(value) is tuple and any(each is caller for each in value))
        for value in callee.f_locals.values()
    )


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

"""Notices a body that reads the wall clock or draws a random value.

Comparing two executions misses such a value if it comes out the same twice, as `date.today()` does.
So the calls that the body makes are also watched, through Python's profiling hook.
"""

import inspect
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from types import FrameType
from typing import Any

from sagacity.components.code.applications import Application
from sagacity.errors import Mismatch
from sagacity.workflows.running.body import Body

_CLOCKS = {"now", "utcnow", "today", "localdate", "localtime"}
"""The names of the libraries' functions that give the time, such as Django's `localdate`."""
_SHARED_GENERATOR = vars(random)["_inst"]
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@contextmanager
def refusing_clocks(application: Application) -> Iterator[None]:
    """Raise `Mismatch` after the block if a body in it read the clock or drew a random value.

    Nothing is noticed while a profiler is running, as the hook is then in use.
    """
    found: list[str] = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and not found and _is_unrepeatable(function):
            found.extend(_call_by_body(frame, function.__name__, application))

    if is_free := sys.getprofile() is None:
        sys.setprofile(watch)
    try:
        yield
    finally:
        if is_free:
            sys.setprofile(None)
    for call in found:
        raise Mismatch(
            f"the body calls {call}, which will give another value at a replay. Use run.now or "
            "run.new_id(), or get the value in a step"
        )


def _is_unrepeatable(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, date):
        return function.__name__ in _CLOCKS
    is_clock = owner is time and function.__name__ in ("time", "time_ns")
    return is_clock or owner is _SHARED_GENERATOR


def _call_by_body(frame: FrameType | None, name: str, application: Application) -> list[str]:
    """Describe the application's call that led to a reading in `frame`, if that call gives the body
    the value. A library that reads the clock for itself, as `logging` does, gives the body nothing.
    """

    def is_own(frame: FrameType) -> bool:
        module = frame.f_globals
        return application.owns(module.get("__name__", ""), module.get("__file__"))

    gives_value = True
    while frame is not None and not is_own(frame):
        name = frame.f_code.co_name
        gives_value = name in _CLOCKS or frame.f_globals is vars(random)
        frame = frame.f_back
    if frame is None or not gives_value:
        return []
    call = f"{name}() at {frame.f_code.co_filename}:{frame.f_lineno}"
    # The application's code may itself have been called by a library, as a log formatter is.
    while frame is not None and (is_own(frame) or frame.f_code.co_flags & _ASYNC):
        frame = frame.f_back
    return [call] if frame is not None and frame.f_code is Body.resume.__code__ else []

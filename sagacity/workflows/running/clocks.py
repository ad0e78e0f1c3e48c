"""Notices a body that reads the wall clock or draws a random value.

Comparing two executions misses such a value if it comes out the same twice, as `date.today()` does.
So the calls that the body makes are also watched, through Python's profiling hook.
"""

import dis
import gc
import random
import re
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
_ARGUMENTS_FOR_NOW = dict.fromkeys(
    ("time", "time_ns", "localtime", "gmtime", "ctime", "asctime"), 0
)
_ARGUMENTS_FOR_NOW["strftime"] = 1
"""With this many arguments, a function of `time` uses the current time."""
_OWN_USE = re.compile(r"\w*log|sentry_sdk|_?(frozen_)?importlib|sagacity\.codec|weakref")
"""The libraries that call an application's code for their own ends, as to format a log line."""


@contextmanager
def refusing_clocks(application: Application) -> Iterator[None]:
    """Raise `Mismatch` after the block if a body in it read the clock or drew a random value.

    Nothing is noticed while a profiler is running, as the hook is then in use.
    """
    found: list[str] = []

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and not found and _is_unrepeatable(function, frame):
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


def _is_unrepeatable(function: Any, caller: FrameType) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, date):
        return function.__name__ in _CLOCKS
    if owner is time:
        # The operand of the calling instruction is its number of arguments.
        operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        is_plain_call = dis.opname[operation] in ("CALL", "PRECALL")
        return is_plain_call and _ARGUMENTS_FOR_NOW.get(function.__name__) == count
    return owner is _SHARED_GENERATOR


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
    hooks = [getattr(each, "__code__", None) for each in gc.callbacks]
    while frame is not None and frame.f_code is not Body.resume.__code__:
        is_for_library = not is_own(frame) and _OWN_USE.match(frame.f_globals.get("__name__", ""))
        if is_for_library or frame.f_code in hooks:
            return []
        frame = frame.f_back
    return [] if frame is None else [call]

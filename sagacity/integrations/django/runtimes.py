"""The process's runtime, and its stand-ins for tests."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import AsyncToSync
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from sagacity.errors import UsageError
from sagacity.integrations.django.database import Database
from sagacity.integrations.django.exiting import close_at_exit
from sagacity.integrations.django.job_connections import recycle_connections
from sagacity.integrations.django.setting import imported, read_setting
from sagacity.interrupts import signal_safe
from sagacity.runtime import Runtime
from sagacity.testing import Plan, Simulation
from sagacity.testing.loop import outside_loop

R = TypeVar("R", bound=Runtime)

_is_opening = ContextVar("is_opening", default=False)


class _Process:
    """The runtime that this process has opened, and any that a test has put in its place."""

    def __init__(self) -> None:
        self.lock = signal_safe(threading.Lock())
        self.runtime: Runtime | None = None
        self.substitute: Runtime | None = None


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.__init__)  # type: ignore[misc]


def _arguments(**changes: Any) -> dict[str, Any]:
    arguments = read_setting()
    arguments["database"] = Database(arguments["database"])
    for name in arguments.keys() & {"components", "services"} - changes.keys():
        arguments[name] = imported(arguments[name])
    return arguments | changes


def _current() -> Runtime | None:
    """The runtime to use, if one is open. A test gets no real one, even if that opened earlier."""
    if _process.substitute:
        return _process.substitute
    if hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data"):
        raise ImproperlyConfigured(
            "a test must not use the real store; wrap it in `with simulate():`, or in "
            "`with use_runtime(...):`"
        )
    return _process.runtime


def _refuse_before_serving() -> None:
    """Every command loads the apps: `migrate`, `test`, and the autoreloader's parent process."""
    is_reloading = sys.argv[1:2] == ["runserver"] and "--noreload" not in sys.argv
    if not apps.ready or (is_reloading and os.environ.get("RUN_MAIN") != "true"):
        raise ImproperlyConfigured(
            "get_runtime() was called as Django starts, as in AppConfig.ready(), which would run "
            "steps in `migrate`, in tests and in the autoreloader. Call it at the end of wsgi.py, "
            "or wrap the application in asgi.py with with_lifespan()"
        )


def get_runtime() -> Runtime:
    """The process's runtime. It opens on first use and after a fork, and closes at exit."""
    if runtime := _current():
        return runtime
    if _is_opening.get():
        raise UsageError("get_runtime() was called as the runtime opened; call it in a function")
    _refuse_before_serving()
    token = _is_opening.set(True)
    try:
        arguments = _arguments(around_job=recycle_connections)
        with _process.lock:
            if _process.runtime is None:
                _process.runtime = Runtime(**arguments).__enter__()
                close_at_exit(_process.runtime)
            return _process.runtime
    finally:
        _is_opening.reset(token)


async def aget_runtime() -> Runtime:
    """As `get_runtime`, without blocking the event loop while it opens."""
    return _current() or await asyncio.to_thread(get_runtime)


@contextmanager
def use_runtime(runtime: R) -> Iterator[R]:
    """Have `get_runtime` give this runtime during the block."""
    before, _process.substitute = _process.substitute, runtime
    try:
        yield runtime
    finally:
        _process.substitute = before


@contextmanager
def simulate(schedule: Plan | None = None, **changes: Any) -> Iterator[Simulation]:
    """Have `get_runtime` give a new `Simulation`. `changes` replace arguments, as `services=`."""
    arguments = _arguments(**changes)
    for name in "store", "background":
        arguments.pop(name, None)
    with Simulation(schedule=schedule, **arguments) as simulation, use_runtime(simulation):
        simulation._world.leave_callers_loop = _on_the_tests_thread
        yield simulation


def _on_the_tests_thread(work: Callable[[], None]) -> None:
    """Django runs an async view or test on another thread than that with the test's connection."""
    if executor := getattr(AsyncToSync.executors, "current", None):
        executor.submit(work).result()
    else:
        outside_loop(work)

"""Closes a runtime as its process exits, early enough for the running steps to succeed.

An exiting Python first shuts every `ThreadPoolExecutor`, then joins the other threads, and only
then runs `atexit` hooks. By then `async_to_sync`, and any library with a thread pool, would fail in
a step. So the runtime closes before all of that, unless another thread may still be using it.
"""

import atexit
import concurrent.futures.thread  # noqa: F401  # Its exit hook must be older than the one below.
import sys
import threading
import time
from contextlib import suppress

from sagacity import clock
from sagacity.runtime import Runtime

_LONGEST_WAIT = 2.0
"""The seconds to wait for the application's threads, before leaving the closing to `atexit`."""


def close_at_exit(runtime: Runtime) -> None:
    atexit.register(runtime.close)
    with suppress(RuntimeError):  # The process is exiting already.
        threading._register_atexit(_close_early, runtime)  # type: ignore[attr-defined]


def _close_early(runtime: Runtime) -> None:
    deadline = clock.seconds() + _LONGEST_WAIT
    while runtime._host.is_open() and clock.seconds() < deadline:
        if _has_busy_threads():
            time.sleep(0.01)
        else:
            runtime.close()


def _has_busy_threads() -> bool:
    """Whether Python is going to wait for a thread, other than an executor's idle worker."""
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread.daemon or thread is threading.current_thread() or thread.ident not in frames:
            continue
        is_idle = frames[thread.ident].f_globals.get("__name__") == "concurrent.futures.thread"
        if not (is_idle or type(thread).__module__ == "concurrent.futures.process"):
            return True
    return False

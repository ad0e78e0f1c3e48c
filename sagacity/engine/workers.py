"""The threads, and the event loop, on which user I/O runs."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from sagacity.engine.jobs import Claim


class Pool:
    """Daemon threads, started as needed. The standard pool would hold up exit for a hung task."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = size
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._size:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._tasks.put(task)

    def _serve(self) -> None:
        while task := self._tasks.get():
            try:
                contextvars.Context().run(task)
            finally:
                with self._lock:
                    self._unfinished -= 1

    def close(self) -> None:
        for _ in range(self._threads):
            self._tasks.put(None)


class Workers:
    def __init__(self, size: int, late_wait: float, ended: Callable[[], None]) -> None:
        self._pool = Pool("sagacity-worker", 2 * size)
        self._late_wait = late_wait
        self._ended = ended
        self._lock = threading.Lock()
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self.host_loop: asyncio.AbstractEventLoop | None = None

    def start(self, claim: Claim) -> None:
        if claim.job.is_async:
            self._on_loop(claim, lambda: claim.job.call(claim.holds))
        else:
            self._pool.submit(lambda: self._on_thread(claim))

    def _on_thread(self, claim: Claim) -> None:
        try:
            value = claim.job.call(claim.holds)
        except BaseException as error:
            claim.end(None, error)
        else:
            if inspect.isawaitable(value):
                self._on_loop(claim, lambda: value)
                return
            claim.end(value, None)
        self._ended()

    def _on_loop(self, claim: Claim, begin: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            # It is cancelled only once its result could no longer be of use.
            timeout = claim.job.timeout
            try:
                async with asyncio.timeout(timeout and timeout + self._late_wait):
                    value = await begin()
            except BaseException as error:
                claim.end(None, error)
            else:
                claim.end(value, None)
            self._ended()

        def spawn() -> None:
            task = asyncio.ensure_future(run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._loop().call_soon_threadsafe(spawn, context=contextvars.Context())

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self.host_loop is not None and not self.host_loop.is_closed():
            return self.host_loop
        with self._lock:
            if self._own_loop is None:
                self._own_loop = loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_serve, args=[loop], name="sagacity-loop", daemon=True
                ).start()
            return self._own_loop

    def close(self) -> None:
        self._pool.close()
        for task in self._tasks.copy():
            if not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(task.cancel)
        if self._own_loop is not None:
            self._own_loop.call_soon_threadsafe(self._own_loop.stop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()

"""The threads, and the event loop, on which user I/O runs."""

import asyncio
import contextvars
import inspect
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

from sagacity.actors.protocols import Worker
from sagacity.config import Config
from sagacity.engine.host import Host
from sagacity.engine.jobs import Claim
from sagacity.observability.telemetry import Telemetry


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


class Workers(ABC):
    """Runs claimed jobs, and calls `ended` after each. Subclasses supply the threads and loop."""

    def __init__(
        self, host: Host, telemetry: Telemetry, late_wait: float, ended: Callable[[], None]
    ) -> None:
        self._host, self._telemetry, self._late_wait, self._ended = (
            host,
            telemetry,
            late_wait,
            ended,
        )
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    def _submit(self, claim: Claim) -> None:
        """Have `_run(claim)` called where it may block, in an empty context."""

    @abstractmethod
    def _loop(self) -> asyncio.AbstractEventLoop: ...

    def start(self, claim: Claim) -> None:
        if claim.job.is_async:
            self._spawn(claim, lambda: self._call(claim))
        else:
            self._submit(claim)

    def _call(self, claim: Claim) -> Any:
        return claim.job.call(Worker(claim.holds, self._telemetry, self._host))

    def _end(self, claim: Claim, value: Any, error: BaseException | None) -> None:
        claim.end(value, error)
        self._ended()

    def _run(self, claim: Claim) -> None:
        try:
            value = self._call(claim)
        except BaseException as error:
            self._end(claim, None, error)
        else:
            if inspect.isawaitable(value):
                self._spawn(claim, lambda: value)
            else:
                self._end(claim, value, None)

    def _spawn(self, claim: Claim, begin: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            # It is cancelled only once its result could no longer be of use.
            timeout = claim.job.timeout
            try:
                async with asyncio.timeout(timeout and timeout + self._late_wait):
                    value = await begin()
            except BaseException as error:
                self._end(claim, None, error)
            else:
                self._end(claim, value, None)

        def spawn() -> None:
            task = asyncio.ensure_future(run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._loop().call_soon_threadsafe(spawn, context=contextvars.Context())

    def close(self) -> None:
        for task in self._tasks.copy():
            if not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(task.cancel)


class ThreadWorkers(Workers):
    def __init__(
        self, host: Host, telemetry: Telemetry, config: Config, ended: Callable[[], None]
    ) -> None:
        super().__init__(host, telemetry, config.late_result_wait, ended)
        self._pool = Pool("sagacity-worker", 2 * config.workers)
        self._lock = threading.Lock()
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._host_loop: asyncio.AbstractEventLoop | None = None

    def use_loop(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._host_loop = loop

    def _submit(self, claim: Claim) -> None:
        self._pool.submit(lambda: self._run(claim))

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self._host_loop is not None and not self._host_loop.is_closed():
            return self._host_loop
        with self._lock:
            if self._own_loop is None:
                self._own_loop = loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_serve, args=[loop], name="sagacity-loop", daemon=True
                ).start()
            return self._own_loop

    def close(self) -> None:
        self._pool.close()
        super().close()
        if self._own_loop is not None:
            self._own_loop.call_soon_threadsafe(self._own_loop.stop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()

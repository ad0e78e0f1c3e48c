"""The threads, and the event loop, on which user I/O runs."""

import _queue
import asyncio
import concurrent.futures
import contextvars
import inspect
import queue
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from typing import Any

from sagacity.components.attempts import Worker
from sagacity.components.handlers import PLAIN
from sagacity.components.protocols import AroundJob, Setup
from sagacity.engine.callers.futures import in_job
from sagacity.engine.jobs.claims import Claim
from sagacity.host.host import Host
from sagacity.interrupts import signal_safe
from sagacity.model import NEVER, SECOND, Address
from sagacity.observability.telemetry import Telemetry


class Pool:
    """Daemon threads, started as needed. The standard pool would hold up exit for a hung task."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._size = name, size
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = signal_safe(threading.Lock())
        self._threads = self._idle = 0

    def start(self) -> None:
        """Start the first thread. Otherwise the first `submit` does."""
        with self._lock:
            if not self._threads:
                self._add_thread()

    def submit(self, task: Callable[[], None]) -> None:
        """Queue a task for one of the pool's threads.

        After `start` this takes no lock and starts no thread, so an exception from a signal's
        handler cannot leave the pool broken. The pool's own threads start further threads, and keep
        one idle until the pool has reached its size.
        """
        if not self._threads:
            self.start()
        self._tasks.put(task)

    def _add_thread(self) -> None:
        threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        self._threads += 1
        self._idle += 1

    def _serve(self) -> None:
        while task := self._tasks.get():
            with self._lock:
                self._idle -= 1
                if not self._idle and self._threads < self._size:
                    with suppress(RuntimeError):  # Too many threads, or Python is exiting.
                        self._add_thread()
            try:
                contextvars.Context().run(task)
            except BaseException:
                sys.excepthook(*sys.exc_info())  # The thread goes on, since the pool counts on it.
            with self._lock:
                self._idle += 1
        self._tasks.put(None)

    def close(self) -> None:
        """End the threads once the queued tasks have run."""
        self._tasks.put(None)


def call_into(future: concurrent.futures.Future[Any], function: Callable[[], Any]) -> None:
    """Call a function and give its outcome to `future`, unless that has been cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


class _LoopExecutor(concurrent.futures.ThreadPoolExecutor):
    """Runs `asyncio.to_thread` and host name look-ups for async jobs, even as the process exits.

    Python shuts its own executors before `atexit` hooks run, and so would fail the steps that a
    `close` in such a hook waits for. This class inherits from `ThreadPoolExecutor` only because
    asyncio requires that of a default executor.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pool = Pool("sagacity-loop-worker", self._max_workers)

    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._pool.submit(partial(call_into, future, partial(function, *arguments, **options)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.close()


class Workers(ABC):
    """Runs claimed jobs, and calls `ended` after each. Subclasses supply the threads and loop."""

    def __init__(
        self, host: Host, telemetry: Telemetry, setup: Setup, ended: Callable[[], None]
    ) -> None:
        self._host, self._telemetry, self._ended = host, telemetry, ended
        self._late_wait = int(setup.config.late_result_wait * SECOND)
        self._around = setup.around_job
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_loop: dict[Claim, asyncio.AbstractEventLoop] = {}

    @abstractmethod
    def _submit(self, claim: Claim) -> None:
        """Have `_run(claim)` called where it may block, in an empty context."""

    @abstractmethod
    def _loop(self) -> asyncio.AbstractEventLoop: ...

    def start(self, claim: Claim) -> None:
        if claim.work.is_async:
            self._spawn(claim, lambda: self._call(claim))
        else:
            self._submit(claim)

    def on_loop(self, loop: asyncio.AbstractEventLoop) -> list[Address]:
        """The lanes of the jobs that cannot go on while that loop is blocked."""
        return [claim.address for claim, its in self._on_loop.copy().items() if its is loop]

    def _call(self, claim: Claim) -> Any:
        return self._work(claim) if claim.begin() else None

    def _work(self, claim: Claim) -> Any:
        in_job.set(claim)
        worker = Worker(claim.holds, self._telemetry, self._host, self._host.store, claim)
        if self._around is None:
            return claim.work.call(worker)
        call = partial(claim.work.call, worker)
        if claim.work.is_async:
            return _around_async(self._around, call)
        value = _around(self._around, call)
        # A job that looked synchronous may return an awaitable, as when a plain decorator wraps an
        # async function. That work has not run yet, so it needs `around_job` too.
        return _around_async(self._around, lambda: value) if inspect.isawaitable(value) else value

    def _end(self, claim: Claim, value: Any, error: BaseException | None) -> None:
        claim.end(value, error)
        self._ended()

    def _run(self, claim: Claim) -> None:
        try:
            value = self._call(claim)
        except BaseException as error:
            self._end(claim, None, error)
        else:
            if type(value) not in PLAIN and inspect.isawaitable(value):
                self._spawn(claim, lambda: value)
            else:
                self._end(claim, value, None)

    def _spawn(self, claim: Claim, begin: Callable[[], Any]) -> None:
        async def run() -> None:
            in_job.set(claim)
            try:
                value = await begun if inspect.isawaitable(begun := begin()) else begun
            except BaseException as error:
                self._end(claim, None, error)
            else:
                self._end(claim, value, None)
            finally:
                del self._on_loop[claim]

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if self._on_loop.pop(claim, None):  # The task was cancelled before `run` began.
                self._end(claim, None, asyncio.CancelledError())

        def spawn() -> None:
            task = asyncio.ensure_future(run())
            self._tasks.add(task)
            task.add_done_callback(forget)
            if claim.deadline < NEVER:
                self._cancel_when_useless(claim, task)
            if claim.is_cancellable:
                _cancel_when_stopped(claim, task)

        self._on_loop[claim] = loop = self._loop()
        loop.call_soon_threadsafe(spawn, context=contextvars.Context())

    def _cancel_when_useless(self, claim: Claim, task: asyncio.Task[None]) -> None:
        """Cancel an async job's task once its claim is lost, and `late_result_wait` has passed
        since its deadline. Until then keep checking, because a store outage may move the
        deadline."""
        left = claim.deadline + self._late_wait - claim.ticks()
        if left <= 0 and claim.lost:
            task.cancel()
        else:
            wait = left / SECOND if left > 0 else 1
            alarm = task.get_loop().call_later(wait, self._cancel_when_useless, claim, task)
            task.add_done_callback(lambda _: alarm.cancel())

    def close(self) -> None:
        for task in self._tasks.copy():
            if not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(task.cancel)


def _cancel_when_stopped(claim: Claim, task: asyncio.Task[None]) -> None:
    """Have an attempt's task cancelled, once, as soon as the attempt is stopped."""

    def cancel() -> None:
        if claim.on_stop is not None and not task.done():
            claim.on_stop, claim.has_seen_stop = None, True
            task.cancel()

    def cancel_from_any_thread() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            task.get_loop().call_soon_threadsafe(cancel)

    claim.on_stop = cancel_from_any_thread
    task.add_done_callback(lambda _: setattr(claim, "on_stop", None))
    if claim.is_stopped:
        cancel()


def _around(around: AroundJob, call: Callable[[], Any]) -> Any:
    """Run a job inside `around_job`, which sees the job's error but cannot suppress it."""
    with around():
        try:
            return call()
        except BaseException as error:
            failure = error
            raise
    raise failure


async def _around_async(around: AroundJob, call: Callable[[], Any]) -> Any:
    async with AsyncExitStack() as stack:
        if isinstance(manager := around(), AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)
        try:
            return await value if inspect.isawaitable(value := call()) else value
        except BaseException as error:
            failure = error
            raise
    raise failure


class ThreadWorkers(Workers):
    """A real runtime's workers: threads, and the application's event loop or a private loop."""

    def __init__(
        self,
        host: Host,
        telemetry: Telemetry,
        setup: Setup,
        ended: Callable[[], None],
        commit: Callable[[], None],
    ) -> None:
        """A worker thread calls `commit` in place of `ended`, and may run a batch in that call."""
        super().__init__(host, telemetry, setup, ended)
        self._commit = commit
        self._committing: dict[int, list[Claim]] = {}
        """For each worker thread that is in `commit`, the claim that it is to run next, if any."""
        self._pool = Pool("sagacity-worker", NEVER)  # `WorkerSlots` bounds its size.
        self._lock = signal_safe(threading.Lock())
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._host_loop: asyncio.AbstractEventLoop | None = None

    def use_loop(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._host_loop = loop

    def _submit(self, claim: Claim) -> None:
        own = self._committing.get(threading.get_ident()) if self._committing else None
        if own == []:
            own.append(claim)
        else:
            self._pool.submit(partial(self._run_all, claim))

    def _run_all(self, claim: Claim) -> None:
        """Run a claim, and then each claim that this thread's own batches leave to it."""
        thread, claims = threading.get_ident(), [claim]
        while claims:
            contextvars.Context().run(self._run, claims.pop())
            self._committing[thread] = claims
            try:
                self._commit()
            finally:
                del self._committing[thread]

    def _end(self, claim: Claim, value: Any, error: BaseException | None) -> None:
        claim.end(value, error)
        if asyncio._get_running_loop() is not None:
            self._ended()

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self._host_loop is not None and not self._host_loop.is_closed():
            return self._host_loop
        with self._lock:
            if self._own_loop is None:
                self._own_loop = _start_loop()
            return self._own_loop

    def close(self) -> None:
        self._pool.close()
        super().close()
        if self._own_loop is not None:
            self._own_loop.call_soon_threadsafe(self._own_loop.stop)


def _start_loop() -> asyncio.AbstractEventLoop:
    """Run a new event loop on a thread of its own.

    Under gevent that must be a real thread, or every greenlet would take the loop for its own.
    """
    made: queue.SimpleQueue[asyncio.AbstractEventLoop] = _queue.SimpleQueue()
    monkey: Any = sys.modules.get("gevent.monkey")
    is_gevent = monkey and monkey.is_module_patched("threading")

    def serve() -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            if not is_gevent:
                runner.get_loop().set_default_executor(_LoopExecutor())
            made.put(runner.get_loop())
            runner.get_loop().run_forever()

    if is_gevent:
        monkey.get_original("_thread", "start_new_thread")(serve, ())
    else:
        threading.Thread(target=serve, name="sagacity-loop", daemon=True).start()
    return made.get()

"""The host of a real runtime: a dispatcher thread, a watchdog, and thread pools that grow on
demand."""

import asyncio
import atexit
import contextlib
import math
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from sagacity import clock
from sagacity.components.fingerprints import fingerprint
from sagacity.components.protocols import Follower
from sagacity.components.registry import Registry
from sagacity.engine.batch import Batch
from sagacity.engine.callers.futures import Future, in_job, in_turn, refuse_in_turn
from sagacity.engine.dispatcher import Dispatcher
from sagacity.engine.item_readers import ItemWait
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.user_code import Abandoned
from sagacity.engine.lanes.watches import NOT_YET, Watch
from sagacity.errors import UsageError
from sagacity.host import watchdog
from sagacity.host.host import Host, ask_id_maker, id_maker
from sagacity.host.workers import Pool, ThreadWorkers
from sagacity.interrupts import signal_safe
from sagacity.journal.queries import Session
from sagacity.journal.store import Store
from sagacity.model import NEVER, SECOND, Address
from sagacity.observability.telemetry import Telemetry

_PACED_WAIT = 0.5
_begun: "weakref.WeakSet[ThreadHost]" = weakref.WeakSet()


@atexit.register  # Registered on import, so that the application's own exit hooks run first.
def _hand_back_at_exit() -> None:
    for host in [*_begun]:
        host.hand_back()


class ThreadHost(Host):
    """Runs the dispatcher on a background thread, and connects callers and workers to it."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        telemetry: Telemetry,
        followers: Sequence[Follower],
        background: bool,
    ) -> None:
        super().__init__(store, id_maker(store.now), telemetry, followers)
        self._new_ask_id = ask_id_maker()
        self._config = config = registry.setup.config
        self._pid = os.getpid()
        self._workers = ThreadWorkers(self, telemetry, registry.setup, self._wake, self._commit)
        self._readers = Pool("sagacity-reader", 4 + len(followers))
        with store.read() as session:
            clocks = session.clocks()
        self._dispatcher = Dispatcher(
            store,
            registry,
            telemetry,
            BatchPolicy(config.batch_time),
            clocks=clocks,
            new_id=self.new_id,
            start_job=self._workers.start,
            follow=self._follow,
            wake=self._wake,
            background=background,
        )
        self.vitals, self.states = self._dispatcher.vitals, self._dispatcher.states
        # The pool needs no size limit, since the mailbox allows only a few lone commands at once.
        self._lone_runners = Pool("sagacity-command", NEVER)
        self._role = fingerprint(sorted(each.stored for each in registry.running if background))
        # Only transactional steps lead to paced jobs.
        paced = registry.paced if background and registry.setup.database else ()
        self._paced_lanes = [Address(name, "") for name in paced]
        self._dispatching = threading.Lock()
        """The lock that a thread holds while it runs the dispatcher."""
        self._alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_woken = False
        self._thread = self._rests_until = 0
        """The id of the dispatcher's thread, and the tick until which that thread sleeps."""
        self._waiting_jobs = threading.Semaphore(16 * config.workers)
        self._closing = signal_safe(threading.Lock())
        self._is_closed = False  # Mirrors the event `closed`, and is quicker to test.
        self._stopped = threading.Event()
        """Set to tell the dispatcher thread to stop."""
        self._has_stopped = threading.Event()
        """Set when `close` need not wait for the dispatcher thread any longer."""
        self._ended = threading.Event()
        """Set as the store closes, to stop the watchdog. A stuck handler delays this until the
        handler times out."""

    def begin(self) -> None:
        for follower in self._followers:
            self.perform(follower.rebuild, True, None)
        self.store.listen(self._heard, self._role)
        self._lone_runners.start()
        _begun.add(self)
        # Inside an event loop, delay the start: an `async with` is probably about to say which loop
        # recovered async steps must run on.
        self._start_thread(delay=1.0 if asyncio._get_running_loop() else 0)
        threading.Thread(
            target=watchdog.watch,
            args=(self._watched, self._config, self._telemetry, self._ended),
            name="sagacity-watchdog",
            daemon=True,
        ).start()

    def _start_thread(self, delay: float = 0) -> None:
        threading.Thread(
            target=self._serve, args=[delay], name="sagacity-dispatcher", daemon=True
        ).start()

    def _watched(self) -> Iterator[watchdog.Watched]:
        dispatcher = self._dispatcher
        if batch := dispatcher.running():
            yield watchdog.Watched(batch.code, batch.thread, partial(self._take_over, batch))
        for command in dispatcher.lone.running():
            time_out = partial(dispatcher.lone.time_out, command)
            yield watchdog.Watched(command.code, command.thread, time_out)

    def _take_over(self, batch: Batch, running: Any, error: Exception) -> None:
        """Roll a batch back if it is still stuck, and replace the dispatcher's thread if that
        is the thread which is stuck."""
        if self._dispatcher.time_out(batch, running, error):
            self._dispatching.release()
            if batch.thread == self._thread:
                self._start_thread()
            self._wake()

    def _commit(self) -> None:
        """Have the work that a worker thread has just ended committed.

        If that is all there is to do, the worker runs the batch itself. It can then go on with the
        run's next step, which saves two switches between threads for each step.
        """
        dispatcher = self._dispatcher
        if not (dispatcher.has_one_attempt() and self._dispatching.acquire(blocking=False)):
            self._wake()
            return
        with contextlib.suppress(Abandoned):  # The watchdog has then released the lock.
            if not self._stopped.is_set():
                dispatcher.run_once()
            is_needed = self._stopped.is_set() or dispatcher.next_time() < self._rests_until
            self._dispatching.release()
            if is_needed:
                self._wake()

    def _heard(self, role: str | None) -> None:
        """Poll the store because another process has committed, unless that is needless.

        `role` is given if the other process committed only lone commands, and identifies the
        components that it runs. If this process runs the same components, the other process does
        the resulting work, so a poll is needed only if something here waits for new events.
        """
        if role != self._role or self._dispatcher.has_waiters():
            self.look_again()

    def enter(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._workers.use_loop(loop)
        self._wake()

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            self._alarms.put(None)

    def look_again(self) -> None:
        self._dispatcher.look_again()
        self._wake()

    def _serve(self, delay: float) -> None:
        """Run batches until the runtime closes, and then close the store."""
        self._thread = threading.get_ident()
        if delay:
            self._sleep(delay)
        with contextlib.suppress(Abandoned):
            while not self._stopped.is_set() or self._lingers():
                self._run_and_rest()
            with self._dispatching:
                self._dispatcher.give_up(UsageError("the runtime closed first"))
                self._ended.set()
                self.store.close()
                self._dispatcher.stop_actors()
            self._has_stopped.set()

    def _run_and_rest(self) -> None:
        # This is a separate method so that `threading` is not among the five stack frames that
        # freezegun inspects. Otherwise some clock readings in a batch would be frozen, and others
        # not.
        self._dispatching.acquire()
        self._is_woken = False
        self._dispatcher.run_once()
        self._rests_until = self._dispatcher.next_time()
        pause = (self._rests_until - self.store.ticks()) / SECOND
        self._dispatching.release()
        if pause > 0 or not self._alarms.empty():
            self._sleep(min(max(pause, 0), self._config.poll_interval))

    def _lingers(self) -> bool:
        """Whether the dispatcher must keep running after `close`, to store a late step's result."""
        with self._dispatching:
            if not self._has_stopped.is_set():
                self._dispatcher.give_up(UsageError("the runtime closed first"))
            is_awaited = self._dispatcher.awaits_results() and self.store.location != ":memory:"
        if is_awaited:
            self._has_stopped.set()
        return is_awaited

    def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._alarms.get(timeout=seconds)

    def check(self) -> None:
        if in_turn.get():
            refuse_in_turn()
        if os.getpid() != self._pid:
            raise UsageError(
                "this runtime was opened before the process forked; open one in each process, "
                "after the fork"
            )
        if self._is_closed:
            raise UsageError("the runtime is closed")

    def is_open(self) -> bool:
        return super().is_open() and os.getpid() == self._pid

    def block(self, future: Future[Any], timeout: float | None) -> None:
        """Block until the future is done or the timeout passes.

        Raise `UsageError` if the wait blocks the event loop of a job that the future depends on, or
        if too many jobs are blocked in such waits already.
        """
        if os.getpid() != self._pid:
            self.check()
        if future.needs and in_job.get() and not asyncio._get_running_loop():
            self._block_job(future, timeout)
            return
        if future.needs is None or (loop := asyncio._get_running_loop()) is None:
            super().block(future, timeout)
            return
        end = clock.seconds() + (math.inf if timeout is None else timeout)
        while True:
            super().block(future, min(max(end - clock.seconds(), 0), 0.05))
            if future.done or clock.seconds() >= end:
                return
            if any(map(future.needs, self._workers.on_loop(loop))):
                raise UsageError(
                    "this wait blocks the event loop, which the work that it waits for needs. "
                    "Pass block=False, and await the result"
                )

    def _block_job(self, future: Future[Any], timeout: float | None) -> None:
        """Block a job's worker thread until a future is done. Each such wait ties up a thread, so
        raise `UsageError` if too many jobs are waiting already."""
        if not self._waiting_jobs.acquire(blocking=False):
            raise UsageError(
                "too many steps hold a worker thread while they wait for other work. Make the "
                "step async, pass block=False, and await the result"
            )
        try:
            super().block(future, timeout)
        finally:
            self._waiting_jobs.release()

    def send(self, entry: Entry, *, may_run: bool) -> None:
        dispatcher = self._dispatcher
        if dispatcher.takes_lone_commands():
            # The handler runs on the caller's thread only if the caller waits with no timeout, and
            # is not on an event loop. Otherwise a thread of the pool runs it.
            runs_here = may_run and asyncio._get_running_loop() is None
            if dispatcher.lone.run(entry, None if runs_here else self._lone_runners.submit):
                return
        if admission := dispatcher.send(entry):
            self._wait_for_room(entry, admission)
        elif not self._is_woken:
            self._wake()

    def _wait_for_room(self, entry: Entry, admission: Future[None]) -> None:
        """Give a message up to `overload_wait` to get room in the mailbox, or else fail it with
        `Overloaded`. The caller is blocked meanwhile, unless it is on an event loop."""
        self._wake()
        withdraw, wait = entry.reply.withdraw, self._config.overload_wait
        if withdraw is None:
            return
        if entry.reply.deadline is not None:
            wait = max(min(wait, entry.reply.deadline - self.clock()), 0)
        if loop := asyncio._get_running_loop():
            loop.call_later(wait, withdraw)
        else:
            self.block(admission, wait)
            if withdraw():
                entry.reply.get()

    def watch(self, watch: Watch | ItemWait) -> None:
        if self._dispatcher.watch(watch):
            self._wake()
        if self._stopped.is_set():
            watch.future.fail(UsageError("the runtime is closed"))

    def take_finished(self, address: Address) -> Any:
        return self._dispatcher.take_finished(address)

    def is_unfinished(self, address: Address) -> bool:
        return self._dispatcher.is_unfinished(address)

    def edited(self, address: Address, how: str) -> None:
        self._dispatcher.take_finished(address)
        self.look_again()

    def evict(self, address: Address) -> None:
        self._dispatcher.evict(address)
        self._wake()

    def is_idle(self, session: Session) -> bool:
        if not self._dispatcher.is_idle(session):
            return False
        head = session.heads().positions
        return all(follower.is_idle(head) for follower in self._followers)

    def offload(self, task: Callable[[], None]) -> None:
        def run() -> None:
            task()
            self.look_again()

        self._readers.submit(run)

    def close(self, timeout: float | None) -> None:
        """Close the runtime, letting running jobs and queued commands finish if they can.

        Jobs get 80% of the timeout, and are then given up as lost. Callers that are still waiting
        near the end of the timeout get an error.
        """
        refuse_in_turn()
        if os.getpid() != self._pid:
            return
        with self._closing:
            if not self.closed.is_set():
                self._shut_down(self._config.close_timeout if timeout is None else timeout)

    def hand_back(self) -> None:
        """Leave this process's work to others, as the interpreter exits with the runtime open.

        Otherwise the exit would look like a crash, and count against whatever was running.
        """
        dispatcher = self._dispatcher
        if self.is_open() and dispatcher.has_work_in_hand():
            dispatcher.stop_working()
            dispatcher.release()
            self._wait_until(clock.seconds() + self._config.close_timeout, dispatcher.has_stopped)

    def _wait_until(self, deadline: float, condition: Callable[[], object]) -> None:
        """Wait until a condition holds between two batches, or until the deadline."""
        while clock.seconds() < deadline:
            if self._dispatching.acquire(timeout=0.01):
                is_met = condition()
                self._dispatching.release()
                if is_met:
                    return
            self._wake()
            time.sleep(0.002)

    def _run_paced_jobs(self, seconds: float) -> None:
        """Wait briefly for the jobs that the scheduler has put off. Any wait ends its rest."""
        done: Future[None] = Future(self)
        lanes = self._paced_lanes
        self.watch(Watch(done, lambda session: NOT_YET if session.lanes(lanes, 1) else None))
        self.block(done, seconds)
        done.set(None)

    def _shut_down(self, timeout: float) -> None:
        dispatcher, start = self._dispatcher, clock.seconds()
        if self._paced_lanes:
            self._run_paced_jobs(min(timeout / 10, _PACED_WAIT))
        dispatcher.stop_working()
        self._wait_until(start + 0.8 * timeout, lambda: not dispatcher.has_jobs())
        self._is_closed = True
        self.closed.set()
        dispatcher.stop_accepting()
        self._wait_until(start + 0.95 * timeout, dispatcher.has_stopped)
        self._stopped.set()
        self._alarms.put(None)
        if not self._has_stopped.wait(max(start + timeout - clock.seconds(), 0.5)):
            # The dispatcher is stuck in a handler or waiting for a lock. Fail the waiting callers
            # now; the dispatcher will close the store once it is free.
            dispatcher.give_up(UsageError("the runtime closed first"))
        self._workers.close()
        self._readers.close()
        self._lone_runners.close()
        self._telemetry.close()

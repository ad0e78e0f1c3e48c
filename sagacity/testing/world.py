"""The simulation's loop: run something that is ready, check it, or else move the clock."""

import asyncio
import contextvars
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from sagacity.components.registry import Registry
from sagacity.engine.cache.actor_cache import NotLoaded
from sagacity.engine.cache.replays import load
from sagacity.engine.dispatcher import Dispatcher
from sagacity.errors import StoreUnavailable, UsageError
from sagacity.journal.queries import Session
from sagacity.journal.records import Queue
from sagacity.journal.sqlite.memory import MemoryStore
from sagacity.model import NEVER, SECOND, Address
from sagacity.observability.reports import BatchReport, TurnReport
from sagacity.observability.telemetry import Telemetry
from sagacity.projectors.followers import followers_of
from sagacity.testing.audit import Audit, SimulationFailure
from sagacity.testing.loop import VirtualLoop, outside_loop
from sagacity.testing.plan import Choices, Plan
from sagacity.testing.story import Story

_MOST_MOVES = 100_000
_CLOCK_JUMP = 60 * SECOND
_DEEPEST = 8
"""How many waiting steps may be nested. A step that waits runs the simulation on its own stack."""


class Killed(BaseException):
    """Unwinds code whose process has crashed, or whose simulation has failed."""


class SimulatedOutage(StoreUnavailable):
    """The store is down because the schedule says so."""


class StrayError(Exception):
    """An injected error that comes from neither the store nor a handler, as a bug's would."""


def is_interrupt(error: BaseException) -> bool:
    # What a test runner raises, for a timeout or `pytest.fail`, is no `Exception` either.
    if isinstance(error, NotLoaded):
        return False
    return not isinstance(
        error, Exception | SystemExit | asyncio.CancelledError | BaseExceptionGroup
    )


class Runnable(Protocol):
    """What the world needs of a simulated process."""

    dispatcher: Dispatcher
    is_running: bool

    def run_once(self) -> None: ...
    def jobs(self) -> Iterable[tuple[int, Callable[[], None]]]:
        """The jobs that have not begun: when each may, and how to run it."""

    def crash(self, how: str) -> None: ...
    def close(self, timeout: float | None) -> None: ...


class _Quiet(Telemetry):
    """Telemetry that writes to the story. Hundreds of examples would flood the logs."""

    def __init__(self, world: "World") -> None:
        super().__init__(world.registry.public_name)
        self._world = world

    def committed(self, batch: BatchReport) -> None:
        pass

    def trouble(self, event: str, error: BaseException, component: str | None = None) -> None:
        if event in ("snapshot_refused", "projector_stalled", "workers_exhausted"):
            self._world.story.add(f"{event.replace('_', ' ')} in {component}: {error!r}")
        elif not isinstance(error, SimulatedOutage | StrayError):
            failure = SimulationFailure(f"{event.replace('_', ' ')}: {error!r}")
            failure.__cause__ = error
            self._world.fail(failure)


class World:
    """All that simulated processes share: the store, the clock, and the schedule's choices."""

    def __init__(
        self,
        registry: Registry,
        previous: Registry | None,
        kinds: Sequence[Registry],
        plan: Plan,
        start: int,
    ) -> None:
        self.registry, self.previous = registry, previous
        self.kinds = kinds
        """The registry of each kind of process. Process `n` has `kinds[n % len(kinds)]`."""
        self.now = start
        """The true time. The store's clock differs from it by `ahead` and `_behind`."""
        self.ahead = self._behind = 0
        self._outage_end = 0
        self.waited = 0
        """The clock of callers' timeouts. It stands still while a schedule holds work up."""
        self.is_plain = plan == Plan()
        self.choices = Choices(plan)
        self.story = Story(registry, plan.processes + bool(previous))
        self.audit = Audit(registry)
        self._unchecked: deque[tuple[TurnReport, Any]] = deque()
        self.tasks: deque[Callable[[], None]] = deque()
        self.failure: BaseException | None = None
        self._ids = itertools.count()
        self._loop: VirtualLoop | None = None
        self.leave_callers_loop: Callable[[Callable[[], None]], None] = outside_loop
        """Runs a move for a caller that is on an event loop. An integration may replace it."""
        self._depth = self._running_tasks = 0
        self._is_checking = False
        self._has_moved = False
        self.store = MemoryStore(plan.partitions, lambda: self.now + self._skew(), lambda: self.now)
        for each in filter(None, (previous, registry)):
            each.enrol(self.store)
        self.start_old_code: Callable[[], None] = lambda: None
        self.telemetry = _Quiet(self)
        self.followers = followers_of(registry, self.store, self.telemetry)
        self.processes: Sequence[Runnable] = []
        self._uninformed: set[int] = set()
        """The processes that have yet to hear of another's commit."""

    def _skew(self) -> int:
        return self.ahead - self._behind

    def disturb(self) -> None:
        """Let the schedule cause an outage, or start a process with the previous code."""
        strikes, claim_time = self.choices.strikes, self.registry.setup.config.claim_time
        if self.now >= self._outage_end and strikes("outage"):
            self._outage_end = self.now + int(4 * claim_time * SECOND)
            self.story.add(f"the store goes down for {4 * claim_time:g} seconds")
        if self.previous and strikes("old_code"):
            self.start_old_code()

    def _jump_clock(self) -> None:
        if self.choices.strikes("clock_forward"):
            self.ahead += _CLOCK_JUMP
            self.story.add("the clock steps forward by a minute")
        if self.choices.strikes("clock_back"):
            self._behind += _CLOCK_JUMP
            self.story.add("the clock steps back by a minute, until all has come to rest")

    def check_store(self) -> None:
        if self.now < self._outage_end:
            raise SimulatedOutage("the store is down")

    def new_id(self) -> str:
        return f"{self.now:013x}{next(self._ids):019x}"

    def loop(self) -> VirtualLoop:
        self._loop = self._loop or VirtualLoop(lambda: self.now)
        return self._loop

    def fail(self, error: BaseException) -> None:
        """Keep an error for the test's own call to raise: a step in between might catch it."""
        self.failure = error if self.failure is None else self.failure

    def run(self, is_over: Callable[[], bool], timeout: float | None, why: str) -> None:
        """Run until `is_over`, or until callers have waited for `timeout` seconds."""
        self.refuse_in_invariant()
        end = NEVER if timeout is None else self.waited + round(min(timeout * SECOND, NEVER))
        moves = 0
        while self._is_sound() and not is_over():
            moves += 1
            if moves > _MOST_MOVES:
                self.fail(SimulationFailure(f"still busy after {_MOST_MOVES:,} moves: {why}"))
            elif not self._move():
                waited = self.waited
                if not self._pass_time(end, why):
                    return
                if self.waited > waited and end < NEVER:
                    moves = 0

    def _pass_time(self, end: int, why: str) -> bool:
        """Move the clock to when something comes due. Return False if the wait is at its end."""
        self._alert_all()  # Now only a dispatcher that is backing off names a later time.
        times = [process.dispatcher.next_time() for process in self.processes]
        resumptions = [time for time in times if time > self.now]
        with self.store.read() as session:
            is_idle = not resumptions and self.is_idle(session)
            span = min([self._next_time(session), *resumptions]) - self.now
        if is_idle and self._behind:
            self._behind = 0
            return True
        counts = self.is_plain or is_idle
        if counts and self.waited >= end:
            return False
        if counts and end < NEVER:
            span = min(span, end - self.waited)
        elif is_idle or self.now + span >= NEVER:
            advice = "A timer fires only on advance(), and a dead letter waits for a replay"
            self.fail(SimulationFailure(f"nothing is left to run, and {why}. {advice}"))
            return True
        self.waited += span if counts else 0
        self.now += span
        self._alert_all()
        return True

    def refuse_in_invariant(self) -> None:
        if self._is_checking:
            raise UsageError("an invariant may read state, but cannot send or wait")

    def dawdle(self, subject: object) -> None:
        """Let some work happen before a caller's next message, as it does if the caller is slow."""
        self.refuse_in_invariant()
        if self._running_tasks:
            return  # The relay is sending held messages, and a second relay would overtake it.
        pause = self.choices.pick(12, "dawdle", subject)
        for _ in range({9: 1, 10: 1, 11: 4}.get(pause, 0)):
            self._move()
            self._is_sound()

    def rivals(self, index: int) -> Iterator[Runnable]:
        """Yield the processes that overtake a process which is about to lock, or which holds some
        partitions. Run each before taking the next."""
        for other in self.processes:
            if self._is_ready(other) and self.choices.pick(3, "race", index) == 2:
                yield other

    def committed(self, index: int, turns: list[tuple[TurnReport, Any]]) -> None:
        self._unchecked += turns
        for other in range(len(self.processes)):
            # Most news comes with a later poll, and until then the other's cache is stale.
            if other != index and self.choices.pick(4, "news", other):
                self._uninformed.add(other)
            elif other != index:
                self.processes[other].dispatcher.look_again()

    def edited(self, address: Address, how: str) -> None:
        self.story.add(f"{self.story.name(address)} is {how}")
        behavior = self.registry.get(address.component)
        if behavior.evolver is not None:
            self.audit.replace(
                address, load(self.store.read, behavior, address.key, self.telemetry)
            )
        self._alert_all()

    def crash(self, index: int, how: str) -> None:
        self.processes[index].crash(how)

    def _is_ready(self, process: Runnable) -> bool:
        return not process.is_running and process.dispatcher.next_time() <= self.now

    def _is_sound(self) -> bool:
        if self.failure is not None:
            raise Killed if self._depth else self.failure
        return True

    def _move(self) -> bool:
        """Do one of the things that are ready, if any is."""
        if not (ready := self._ready()):
            while self._uninformed:
                self.processes[self._uninformed.pop()].dispatcher.look_again()
            ready = self._ready()
        if not (ready or self._has_moved):
            return False
        self._has_moved = bool(ready)
        ready = ready or [self._poll]
        self._jump_clock()
        self._depth += 1
        try:
            self._run_off_loop(
                partial(self._run_checked, ready[self.choices.pick(len(ready), "move")])
            )
        except Killed:
            pass
        except BaseException as error:
            self.fail(error)
        finally:
            self._depth -= 1
        return True

    def _run_checked(self, move: Callable[[], None]) -> None:
        move()
        self._check()

    def _run_off_loop(self, work: Callable[[], None]) -> None:
        """An async caller may be driving the simulation, but its loop is not the workers'."""
        if (loop := asyncio._get_running_loop()) is None:
            work()
        elif loop is self._loop:
            outside_loop(work)
        else:
            self.leave_callers_loop(work)

    def _ready(self) -> list[Callable[[], None]]:
        ready: list[Callable[[], None]] = [p.run_once for p in self.processes if self._is_ready(p)]
        if self._loop and self._loop.next_time() <= self.now:
            ready.append(self._loop.run_once)
        if self._depth < _DEEPEST:
            for process in self.processes:
                ready += itertools.islice((run for at, run in process.jobs() if at <= self.now), 4)
            if self.tasks:
                ready.append(self._run_task)
        return ready

    def _run_task(self) -> None:
        self._running_tasks += 1
        try:
            contextvars.Context().run(self.tasks.popleft())
        finally:
            self._running_tasks -= 1
        self._alert_all()

    def _alert_all(self) -> None:
        for process in self.processes:
            process.dispatcher.look_again()

    def _poll(self) -> None:
        """Have one process of each kind poll the store, once all other work has come to rest.

        A poll by a second process of the same kind could find no further work.
        """
        for process in self.processes[: None if self.previous else len(self.kinds)]:
            if not process.is_running:
                process.dispatcher.wake()
                process.run_once()

    def _check(self) -> None:
        self._is_checking = True
        try:
            while self._unchecked and self.failure is None:
                self.audit.check(*self._unchecked.popleft())
        finally:
            self._is_checking = False

    def is_idle(self, session: Session) -> bool:
        """Whether all that is left waits for a timer or for an operator."""
        dispatchers = [process.dispatcher for process in self.processes]
        has_work = any(each.has_jobs() or each.has_callers(session) for each in dispatchers)
        if has_work or self.tasks or self.store.locked:
            return False
        return self._have_followed(session) and dispatchers[0].is_idle(session)

    def _have_followed(self, session: Session) -> bool:
        head = session.heads().positions
        return all(follower.is_idle(head) for follower in self.followers)

    def _next_time(self, session: Session) -> int:
        """When something next comes due. Polls, which would find nothing, are skipped."""
        parts = range(self.store.partitions)
        queues = [
            Queue(behavior.stored, part) for behavior in self.registry.running for part in parts
        ]
        times = [
            time - self._skew()
            for due in session.earliest(queues)
            for time in (due.message, due.timer)
            if time
        ]
        if self._loop:
            times.append(self._loop.next_time())
        for process in self.processes:
            times += [process.dispatcher.next_renewal(), *(at for at, _ in process.jobs())]
        if not self._have_followed(session):
            times.append(self.now + int(self.registry.setup.config.poll_interval * SECOND))
        return min((time for time in times if time > self.now), default=NEVER)

    def close(self) -> None:
        for process in self.processes:
            process.close(None)
        if self._loop:
            for _ in range(100):  # Cancelled steps unwind, unless they insist on going on.
                if self._loop.next_time() <= self.now:
                    self._loop.run_once()
            self._loop.close()
        self.store.close()
        self.telemetry.close()

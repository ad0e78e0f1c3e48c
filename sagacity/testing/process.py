"""One simulated process, from its start to its crash: the production dispatcher, with no thread."""

import asyncio
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from sagacity.engine.dispatcher import Dispatcher
from sagacity.engine.futures import Future, refuse_in_turn
from sagacity.engine.host import Host
from sagacity.engine.jobs import Claim
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.watches import Watch
from sagacity.engine.wiring import Wiring
from sagacity.model import SECOND, Address
from sagacity.observability.reports import TurnReport
from sagacity.testing.audit import copy_of
from sagacity.testing.batch_policy import PlannedBatchPolicy
from sagacity.testing.loop import VirtualLoop
from sagacity.testing.store import FaultyStore, Killed
from sagacity.testing.workers import Workers

if TYPE_CHECKING:
    from sagacity.testing.world import World


class SimulatedHost(Host):
    """A host whose callers wait by running the simulation."""

    def __init__(self, world: "World") -> None:
        super().__init__()
        self.world = world
        self.store, self.registry, self.telemetry = world.store, world.registry, world.telemetry
        self.new_id = world.new_id

    def clock(self) -> float:
        return self.world.waited / SECOND

    def block(self, future: Future[Any], timeout: float | None) -> None:
        self.wait(lambda: future.done, timeout, future.why)

    def wait(self, is_over: Callable[[], bool], timeout: float | None, why: str) -> None:
        self.check()
        self.world.run(lambda: is_over() or not self.is_open(), timeout, why)
        self.check()

    def suspend(self, future: Future[Any], timeout: float | None) -> Generator[Any, None, None]:
        if isinstance(asyncio._get_running_loop(), VirtualLoop):
            yield from super().suspend(future, timeout)
        else:
            self.block(future, timeout)

    def evict(self, address: Address) -> None:
        for process in self.world.processes:
            process.dispatcher.to_evict.append(address)

    def offload(self, task: Callable[[], None]) -> None:
        self.world.tasks.append(task)

    def is_interrupt(self, error: BaseException) -> bool:
        # What a test runner raises, for a timeout or `pytest.fail`, is no `Exception` either.
        ours = Exception | SystemExit | asyncio.CancelledError | BaseExceptionGroup
        return not isinstance(error, ours)


class Process(SimulatedHost):
    def __init__(self, world: "World", index: int) -> None:
        super().__init__(world)
        self.index = index
        self.followers = world.callers.followers
        self.workers = Workers(self)
        self.has_news = False
        self._is_alive = True
        self._left: dict[int, Any] = {}
        """The state that each turn of this batch left, by the identity of its message."""
        self._ran: list[object] = []
        """Those messages. Once one was freed, a later round's could get its identity."""
        self._turns: list[TurnReport] = []
        self._evicted: list[Address] = []
        store, config = FaultyStore(self), self.registry.setup.config
        pace = PlannedBatchPolicy(world.choices, self._turn_ended)
        self.dispatcher = Dispatcher(
            Wiring(store, self.registry, config, self.telemetry, self.new_id, pace, self)
        )

    def is_ready(self) -> bool:
        return self.dispatcher.batch is None and self.dispatcher.next_time() <= self.world.now

    def resumes_at(self) -> int:
        """Told to look at once, a dispatcher names a later time only if it is backing off."""
        self.dispatcher.look_again()
        return self.dispatcher.next_time()

    def step(self) -> None:
        self._left.clear()
        self._ran.clear()
        try:
            self.dispatcher.step()
        except Killed as crash:
            self.crash(str(crash))
            return
        while self._evicted:
            self.dispatcher.to_evict.append(address := self._evicted.pop())
            self.tell(f"{self.world.story.name(address)} is evicted")

    def crash(self, how: str) -> None:
        self.tell(how)
        self.close(None)
        self.world.restart(self)

    def tell(self, step: str) -> str:
        self.world.story.add(step, self.index)
        return step

    def tell_turns(self) -> str:
        """Put the turns of the batch that is about to commit in the story, and count them."""
        batch = self.dispatcher.batch
        self._turns = turns = batch.reports if batch else []
        for turn in turns:
            self.world.story.add(turn, self.index)
        return {0: "", 1: "turn"}.get(len(turns), f"{len(turns)} turns")

    def committed(self) -> None:
        for turn in self._turns:
            self.world.unchecked.append((turn, self._left.get(id(turn.message))))
        for other in self.world.processes:
            if other is not self:
                other.has_news = True
                # Most news comes with a later poll, and until then the other's cache is stale.
                if not self.world.choices.pick(4, "news", other.index):
                    other.hear()

    def hear(self) -> None:
        if self.has_news:
            self.has_news = False
            self.dispatcher.look_again()

    def _turn_ended(self, lane: Lane) -> None:
        if lane.actor is not None and lane.actor.state is not None:
            self._ran.append(self.dispatcher.running)
            self._left[id(self.dispatcher.running)] = copy_of(lane.actor.state)
            if self.world.choices.strikes("eviction"):
                self._evicted.append(lane.address)

    def check(self) -> None:
        refuse_in_turn()
        if not self._is_alive:
            raise Killed

    def is_open(self) -> bool:
        return self._is_alive

    def send(self, entry: Entry, *, may_run: bool) -> None:
        # With no room it waits in the lobby. Batches take no time here, so room always comes.
        self.dispatcher.mailbox.put(entry)

    def watch(self, watch: Watch) -> None:
        self.dispatcher.watches.add(watch)
        self.dispatcher.look_again()

    def start(self, claim: Claim) -> None:
        self.workers.accept(claim)

    def close(self, timeout: float | None) -> None:
        self._is_alive = False
        self.workers.stop()

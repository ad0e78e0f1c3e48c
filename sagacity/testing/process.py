"""One simulated process, from its start to its crash: the production dispatcher, with no thread."""

import asyncio
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

from sagacity.engine.cache.states import States
from sagacity.engine.callers.futures import Future, refuse_in_turn
from sagacity.engine.dispatcher import Dispatcher
from sagacity.engine.item_readers import ItemWait
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.watches import Watch
from sagacity.host.host import Host
from sagacity.journal.queries import Session
from sagacity.model import SECOND, Address
from sagacity.testing.batch_policy import PlannedBatchPolicy
from sagacity.testing.loop import VirtualLoop
from sagacity.testing.store import FaultyStore
from sagacity.testing.workers import SimulatedWorkers
from sagacity.testing.world import Killed, World


class SimulatedHost(Host):
    """A host whose callers wait by running the simulation."""

    def __init__(self, world: World) -> None:
        super().__init__(world.store, world.new_id, world.telemetry, world.followers)
        self._world = world
        # Reads belong to no simulated process, so no fault strikes them.
        self.states = States(world.store, world.telemetry, world.registry.setup.config)

    def clock(self) -> float:
        return self._world.waited / SECOND

    def block(self, future: Future[Any], timeout: float | None) -> None:
        self.wait(lambda: future.done, timeout, future.why)

    def wait(self, is_over: Callable[[], bool], timeout: float | None, why: str) -> None:
        self.check()
        self._world.run(lambda: is_over() or not self.is_open(), timeout, why)
        self.check()

    def suspend(self, future: Future[Any], timeout: float | None) -> Generator[Any, None, None]:
        if isinstance(asyncio._get_running_loop(), VirtualLoop):
            yield from super().suspend(future, timeout)
        else:
            self.block(future, timeout)

    def evict(self, address: Address) -> None:
        for process in self._world.processes:
            process.dispatcher.evict(address)

    def edited(self, address: Address, how: str) -> None:
        self._world.edited(address, how)

    def offload(self, task: Callable[[], None]) -> None:
        self._world.tasks.append(task)

    def is_idle(self, session: Session) -> bool:
        return self._world.is_idle(session)


class Process(SimulatedHost):
    """One simulated process. After a crash it calls `restart`, which starts its successor."""

    def __init__(
        self,
        world: World,
        index: int,
        restart: Callable[[int], None],
        careful: bool,
        is_old: bool = False,
    ) -> None:
        super().__init__(world)
        self._index, self._restart = index, restart
        self.is_running = False
        store, registry = FaultyStore(world, index), is_old and world.previous
        self._policy = PlannedBatchPolicy(world.choices, store, keeps_states=not is_old)
        self._workers = SimulatedWorkers(world, index, self, lambda: self.dispatcher.look_again())
        with world.store.read() as session:
            clocks = session.clocks()
        self.dispatcher: Dispatcher = Dispatcher(
            store,
            registry or world.kinds[index % len(world.kinds)],
            world.telemetry,
            self._policy,
            clocks=clocks,
            new_id=world.new_id,
            start_job=self._workers.start,
            follow=self._follow,
            wake=lambda: None,
            careful=careful,
            item_pace=0,
        )

    def run_once(self) -> None:
        self.is_running = True
        try:
            self.dispatcher.run_once()
        except Killed as crash:
            self.crash(str(crash))
            return
        finally:
            self.is_running = False
        while self._policy.evicted:
            self.dispatcher.evict(address := self._policy.evicted.pop())
            self._world.story.add(f"{self._world.story.name(address)} is evicted", self._index)

    def jobs(self) -> Iterable[tuple[int, Callable[[], None]]]:
        workers = self._workers
        return ((at, partial(workers.run, claim)) for claim, at in workers.waiting.items())

    def crash(self, how: str) -> None:
        self._world.story.add(how, self._index)
        self.close(None)
        self._restart(self._index)

    def check(self) -> None:
        refuse_in_turn()
        if not self.is_open():
            raise Killed

    def send(self, entry: Entry, *, may_run: bool) -> None:
        dispatcher = self.dispatcher
        is_lone = self._world.choices.pick(2, "lone", entry.message.address)
        may_run_alone = is_lone and dispatcher.takes_lone_commands()
        if may_run_alone and dispatcher.lone.run(entry, self._offload_lone):
            return
        # If the mailbox is full the message waits. Batches take no time here, so room always comes.
        dispatcher.send(entry)

    def _offload_lone(self, command: Callable[[], None]) -> None:
        def run() -> None:
            try:
                if self.is_open():
                    command()
            except Killed as crash:
                self.crash(str(crash))

        self.offload(run)

    def watch(self, watch: Watch | ItemWait) -> None:
        self.dispatcher.watch(watch)

    def close(self, timeout: float | None) -> None:
        self.closed.set()
        self._workers.close()
        self.dispatcher.stop_actors()

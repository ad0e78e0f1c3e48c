"""The host that a test calls in a simulation. It outlives the simulated processes."""

from collections import Counter

from msgspec.structs import replace

from sagacity.engine.callers.futures import refuse_in_turn
from sagacity.engine.item_readers import ItemWait
from sagacity.engine.lanes.groups import Group
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.watches import Watch
from sagacity.errors import UsageError
from sagacity.model import Address
from sagacity.testing.process import Process, SimulatedHost
from sagacity.testing.world import World


class Callers(SimulatedHost):
    """Routes the test's calls to the simulated processes, and restarts a process that crashes.

    Like a well-behaved client, it resends each call that a crash has left unanswered.
    """

    def __init__(self, world: World, processes: int) -> None:
        super().__init__(world)
        self._unanswered: dict[int, tuple[int, Entry, Entry]] = {}
        """For each unanswered call, by `id()`: its process's index, a copy of it, and itself."""
        self._route: dict[Address, int] = {}
        """The process that has the unanswered calls to each address."""
        self._calls: Counter[Address] = Counter()
        self._watches: list[Watch | ItemWait] = []
        # A new process runs its first batches carefully, to find a poison message. Most real
        # processes are long past that stage, so only a quarter of the simulations start in it.
        careful = world.choices.trait(4, "newly started") == 3
        self._processes = [Process(world, n, self._restart, careful) for n in range(processes)]
        self._count = processes
        world.processes, world.start_old_code = self._processes, self._start_old_code
        self._reconnect(0)

    def check(self) -> None:
        refuse_in_turn()
        if not self.is_open():
            raise UsageError("the simulation is closed")

    def send(self, entry: Entry, *, may_run: bool) -> None:
        world, addresses = self._world, [*dict.fromkeys(entry.addresses)]
        world.dawdle(addresses[0])
        # Calls to one address keep their order only if they all go through the same process.
        if len(self._routes(addresses)) > 1:
            self.wait(
                lambda: len(self._routes(addresses)) < 2, None, "earlier calls have no answer"
            )
        if routes := self._routes(addresses):
            (index,) = routes
        else:
            turn = len(self._route) + world.choices.pick(64, "route", addresses[0])
            index = turn % self._count
        self._unanswered[id(entry)] = index, _copy(entry), entry
        for address in addresses:
            self._route[address] = index
        self._calls.update(addresses)

        def forget() -> None:
            del self._unanswered[id(entry)]
            self._calls.subtract(addresses)
            for address in addresses:
                if not self._calls[address]:
                    del self._calls[address], self._route[address]

        entry.reply.when_done(forget)
        self._processes[index].send(entry, may_run=False)

    def _routes(self, addresses: list[Address]) -> set[int]:
        return {self._route[address] for address in addresses if address in self._route}

    def watch(self, watch: Watch | ItemWait) -> None:
        self._watches = [each for each in self._watches if not each.future.done] + [watch]
        self._processes[0].watch(watch)

    def _start_old_code(self) -> None:
        """Start an extra process that runs the previous deploy's code. No caller sends to it."""
        if len(self._processes) == self._count:
            self._world.story.add(f"process {self._count + 1} starts, with the previous code")
            self._processes.append(
                Process(self._world, self._count, self._restart, careful=False, is_old=True)
            )

    def _restart(self, index: int) -> None:
        is_old = index == self._count
        self._processes[index] = Process(
            self._world, index, self._restart, careful=True, is_old=is_old
        )
        self._reconnect(index)

    def _reconnect(self, restarted: int) -> None:
        """Resend to a restarted process, under the same ids, the calls that its crash cut off.

        Process 0 also has the watches and the in-memory projectors, so these are restored with it.
        """
        process = self._processes[restarted]
        for index, copy, _ in [*self._unanswered.values()]:
            if index == restarted:
                copy.reply.is_new, copy.reply.withdraw = False, None
                process.send(_copy(copy), may_run=False)
        if restarted == 0:
            for watch in self._watches:
                process.watch(watch)
            for follower in self._world.followers:
                # Reset the projector in place, because the test may hold a reference to it.
                behavior = follower.behavior
                behavior.instance.__dict__ = vars(behavior.new_instance())
                follower.rebuild()

    def close(self, timeout: float | None) -> None:
        refuse_in_turn()
        if self.is_open():
            self.closed.set()
            self._world.close()


def _copy(entry: Entry) -> Entry:
    """A call as it was first sent. A process changes the entry that it is given."""
    if type(entry) is Group:
        members = [*map(_copy, entry.members)]
        return Group(members[0].message, entry.reply, members=members, targets=entry.targets)
    return Entry(replace(entry.message), entry.reply)

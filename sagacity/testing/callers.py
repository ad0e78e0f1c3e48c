"""The host that a test calls in a simulation. It outlives the simulated processes."""

from msgspec.structs import replace

from sagacity.engine.callers.futures import refuse_in_turn
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.watches import Watch
from sagacity.errors import UsageError
from sagacity.model import Address, Message
from sagacity.testing.process import Process, SimulatedHost
from sagacity.testing.world import World


class Callers(SimulatedHost):
    """Routes the test's calls to the simulated processes, and restarts a process that crashes.

    Like a well-behaved client, it resends each call that a crash has left unanswered.
    """

    def __init__(self, world: World, processes: int) -> None:
        super().__init__(world)
        self._unanswered: dict[Address, tuple[int, dict[int, tuple[Message, Entry]]]] = {}
        """The unanswered calls, by address.

        Each value has the index of the process that got the calls, and for each call a copy of its
        message and its entry, by `id()` of the entry.
        """
        self._watches: list[Watch] = []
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
        world, message = self._world, entry.message
        address = message.address
        world.dawdle(address)
        # Calls to one address keep their order only if they all go through the same process.
        if address not in self._unanswered:
            turn = len(self._unanswered) + world.choices.pick(64, "route", address)
            self._unanswered[address] = turn % self._count, {}
        index, waiting = self._unanswered[address]
        waiting[id(entry)] = replace(message), entry

        def forget() -> None:
            del waiting[id(entry)]
            if not waiting:
                del self._unanswered[address]

        entry.reply.when_done(forget)
        self._processes[index].send(entry, may_run=False)

    def watch(self, watch: Watch) -> None:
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
        for index, waiting in self._unanswered.values():
            for message, entry in waiting.values() if index == restarted else ():
                entry.reply.is_new, entry.reply.withdraw = False, None
                process.send(Entry(replace(message), entry.reply), may_run=False)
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

"""The test's side of a simulation: a client that outlives the processes which it calls."""

from msgspec.structs import replace

from sagacity.engine.callers.futures import refuse_in_turn
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.watches import Watch
from sagacity.errors import UsageError
from sagacity.model import Address, Message
from sagacity.testing.process import Process, SimulatedHost
from sagacity.testing.world import World


class Callers(SimulatedHost):
    def __init__(self, world: World, processes: int) -> None:
        super().__init__(world)
        self._unanswered: dict[Address, tuple[int, dict[int, tuple[Message, Entry]]]] = {}
        """For each actor, the process that has its messages, and those as they were sent."""
        self._watches: list[Watch] = []
        # Most processes are long past the careful batches that follow a start.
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
        # One sender's messages keep their order only if they go by one way.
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
        """A process with the previous code joins the others. No caller sends to it."""
        if len(self._processes) == self._count:
            self._world.story.add(f"process {self._count + 1} starts, with the previous code")
            self._processes.append(Process(self._world, self._count, self._restart, False, True))

    def _restart(self, index: int) -> None:
        is_old = index == self._count
        self._processes[index] = Process(self._world, index, self._restart, True, is_old)
        self._reconnect(index)

    def _reconnect(self, restarted: int) -> None:
        """Resend, with their ids, the calls that the crash of this one's forerunner cut off."""
        process = self._processes[restarted]
        for index, waiting in self._unanswered.values():
            for message, entry in waiting.values() if index == restarted else ():
                entry.reply.is_new, entry.reply.withdraw = False, None
                process.send(Entry(replace(message), entry.reply), may_run=False)
        if restarted == 0:
            for watch in self._watches:
                process.watch(watch)
            for follower in self._world.followers:
                # It is as new, but stays the object that the test may be holding.
                behavior = follower.behavior
                behavior.instance.__dict__ = vars(behavior.new_instance())
                follower.rebuild()

    def close(self, timeout: float | None) -> None:
        refuse_in_turn()
        if self.is_open():
            self.closed.set()
            self._world.close()

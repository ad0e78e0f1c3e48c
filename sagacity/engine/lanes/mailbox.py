"""The mailbox: an in-memory queue of callers' messages that no batch has taken yet."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from itertools import filterfalse
from typing import Any, Protocol

from sagacity.config import Config
from sagacity.engine.callers.futures import Future, Waiter
from sagacity.engine.lanes.groups import Group, GroupQueue, weight_of
from sagacity.engine.lanes.lanes import Entry, Requests
from sagacity.errors import OutcomeUnknown, Overloaded, UsageError
from sagacity.interrupts import signal_safe
from sagacity.model import TELL, Address, Seconds

_CROWD = 4
"""With this many callers' messages unanswered, sharing a batch's commit is quicker than running
each as a lone command. It is also the most lone commands that may run at once."""


class Reservation(Protocol):
    """A lone command, as the mailbox sees it."""

    entry: Entry


def _runs_turn(command: Reservation) -> bool:
    """Whether a lone command runs its handler. A `tell` is only stored."""
    return command.entry.message.kind != TELL


class Reply(Future[Any]):
    """The future on which a caller waits for the answer to its message."""

    __slots__ = ("in_doubt", "is_new", "withdraw")

    resend_id = ""
    remedy = "resend with that command_id"
    """What the caller can safely do if the outcome is unknown, as worded in the error."""
    joins_stream = False
    """Whether the message should take the correlation id of its actor's first event."""

    def __init__(self, waiter: Waiter | None = None, timeout: Seconds | None = None) -> None:
        Future.__init__(self, waiter, timeout)
        self.is_new = False
        """Whether the command id was generated for this call, and cannot have been used yet, so
        that no stored outcome is looked up for it. It becomes False once the caller has seen the
        id, or the message is queued again after a failed batch or a lone command."""
        self.in_doubt = False
        """Whether the message may have committed, although its batch or lone command failed."""
        self.withdraw: Callable[[], bool] | None = None
        """Set while the message waits for room in the mailbox. Calling it fails the message with
        `Overloaded`, and returns whether the message was still waiting."""

    @property
    def command_id(self) -> str:
        self.is_new = False
        return self.resend_id

    def timed_out(self) -> BaseException:
        withdraw = self.withdraw
        if withdraw is not None and withdraw():
            return self.error  # type: ignore[return-value]
        return self.unknown("its time ran out")

    def unknown(self, why: str) -> OutcomeUnknown:
        """Build the error that tells the caller that its command may or may not have run."""
        return OutcomeUnknown(
            f"the outcome of command {self.command_id} is unknown: {why}. "
            f"It is safe to {self.remedy}",
            self.command_id,
        )


class Mailbox:
    """Queues callers' messages for the dispatcher: bounded, in order, and fair across actors."""

    def __init__(
        self,
        config: Config,
        partition: Callable[[str, str], int],
        stored: Mapping[Address, list[Entry]],
    ) -> None:
        self._stored = stored
        """Stored commands whose callers still wait. They count against the mailbox's limits."""
        self._lane_size = config.mailbox_size
        self._capacity = config.max_pending
        self._partition = partition
        self._lock = signal_safe(threading.Lock())
        self._lanes: Requests = {}
        self._waiting: dict[Address, deque[tuple[Entry, Future[None]]]] = {}
        self._reserved: dict[Address, Reservation] = {}
        """The actors at which a lone command is running. Their queued messages wait for it."""
        self._in_batch: dict[Address, list[Entry] | None] = {}
        """The actors that the current batch may run turns for, each with the callers' messages that
        the batch has taken for it, if any. No lone command may run a turn there."""
        self._in_batch_depth = 0
        self.groups = GroupQueue(config.max_pending)
        self._closed = False
        self.depth = 0
        self.crowded_for = 0
        """While above 0, commands share batches instead of running as lone commands. `put` resets
        it to its highest value when it finds many messages unanswered, and otherwise counts it
        down."""

    def put(self, entry: Entry) -> Future[None] | None:
        """Queue a message, and return None if there is room.

        Otherwise return a future that completes when the message is admitted or withdrawn.
        """
        address = entry.address or entry.message.address
        with self._lock:
            if self._closed:
                raise UsageError("the runtime is closed")
            queue = self.groups
            crowd = self.depth + self._in_batch_depth
            if crowd >= _CROWD or crowd + len(self._reserved) + len(queue.entries) >= _CROWD:
                self.crowded_for = 4 * _CROWD
            elif self.crowded_for:
                self.crowded_for -= 1
            if type(entry) is Group or (queue.entries and address in queue.addresses):
                admitted, queue.may_advance = queue.add(entry), True
            elif not (self._waiting and address in self._waiting) and self._admit(address, entry):
                return None
            else:
                self._waiting.setdefault(address, deque()).append((entry, admitted := Future()))
            if admitted is not None:
                entry.reply.withdraw = lambda: self._withdraw(address, entry)
            return admitted

    def _admit(self, address: Address, entry: Entry) -> bool:
        if self.depth >= self._capacity:
            return False
        lane, room = self._lanes.get(address), self._lane_size
        if self._stored:
            room -= len(self._stored.get(address, ()))
            if len(self._stored) >= self._capacity:
                return False
        if lane is None and room > 0:
            self._lanes[address] = [entry]
        elif lane is not None and len(lane) < room:
            lane.append(entry)
        else:
            return False
        self.depth += weight_of(entry)
        return True

    def _withdraw(self, address: Address, entry: Entry) -> bool:
        with self._lock:
            waiting = self._waiting.get(address, deque())
            admission = next((future for each, future in waiting if each is entry), None)
            if admission is not None:
                waiting.remove((entry, admission))
                if not waiting:
                    del self._waiting[address]
            elif (admission := self.groups.withdraw(entry)) is None:
                return False
        entry.reply.fail(
            Overloaded(f"the mailbox of {'/'.join(address)} is full; nothing was stored")
        )
        admission.set()
        return True

    def is_empty(self) -> bool:
        """Whether no message is queued, is waiting for room, or is running as a lone command."""
        return not (self.depth or self._waiting or self._reserved or self.groups.entries)

    def is_ready(self) -> bool:
        """Whether a batch would find a message to take."""
        if self.groups.may_advance:
            return True
        return bool(self.addresses() if self._reserved and self.depth else self.depth)

    def addresses(self) -> list[Address]:
        """The actors whose messages a batch could take."""
        with self._lock:
            return list(filterfalse(self._reserved.__contains__, self._lanes))

    # Lone commands

    def reserve(self, addresses: list[Address], command: Reservation) -> bool:
        """Reserve actors for a lone command, so that later messages wait until `release`.

        Return False if an actor has earlier messages, if an `ask` finds its actor in the current
        batch, if too many lone commands are running, if a group finds its queue full, or if the
        mailbox is closed.
        """
        is_busy = self._is_busy if _runs_turn(command) else self._has_earlier
        with self._lock:
            if self._closed or len(self._reserved) >= _CROWD:
                return False
            if type(command.entry) is Group and self.groups.is_full():
                return False
            if any(map(is_busy, addresses)) or not self.groups.addresses.isdisjoint(addresses):
                return False
            for address in addresses:
                self._reserved[address] = command
            if type(command.entry) is Group:
                self.groups.add(command.entry)  # It keeps its place there until it is answered.
        return True

    def _is_busy(self, address: Address) -> bool:
        """Whether an actor has an earlier message, or the current batch may run its turns."""
        return address in self._in_batch or self._has_earlier(address)

    def _has_earlier(self, address: Address) -> bool:
        """Whether an actor has a message from a caller in this process that is not answered yet."""
        return (
            address in self._reserved
            or address in self._lanes
            or address in self._waiting
            or address in self._stored
            or self._in_batch.get(address) is not None
        )

    def release(self, addresses: list[Address], command: Reservation, *, is_done: bool) -> bool:
        """End a reservation, if it still stands. Return whether a batch may now have work.

        A command that is not done is queued ahead of the messages that came after it.
        """
        entry, address, queue = command.entry, addresses[0], self.groups
        with self._lock:
            if self._reserved.get(address) is not command:
                return False
            if not (is_done := is_done or entry.reply.done):
                entry.reply.is_new = False  # It may have committed, so its id must be looked up.
            if type(entry) is Group:
                if is_done:
                    queue.remove(entry)
                others = {*addresses} - {address}
                for other in (each for each in others if self._reserved.get(each) is command):
                    del self._reserved[other]
            elif not is_done:
                weight, lane = weight_of(entry), [entry, *self._lanes.get(address, ())]
                # No call separates these changes, so a signal cannot come between them.
                self._lanes[address], self.depth = lane, self.depth + weight
            del self._reserved[address]
            queue.may_advance = bool(queue.entries)
            return address in self._lanes or queue.may_advance

    def reservations(self) -> list[Any]:
        with self._lock:
            return list(dict.fromkeys(self._reserved.values()))

    def keep_for_batch(self, addresses: list[Address]) -> dict[Address, Reservation]:
        """Let no lone command begin a turn at these actors until the batch ends. Return the lone
        commands that are already running a turn at the batch's actors."""
        with self._lock:
            kept = self._in_batch = {**dict.fromkeys(addresses), **self._in_batch}
            reserved = [*self._reserved.items()]
        return {at: each for at, each in reserved if at in kept and _runs_turn(each)}

    def batch_ended(self) -> None:
        """Let lone commands run at the batch's actors again. Call this only once each of the
        batch's messages has been handled, stored or queued again, so that none can be overtaken."""
        self._in_batch, self._in_batch_depth = {}, 0

    # Batches

    def ready_groups(self) -> list[Group]:
        """Let messages leave the queue of groups, and return the groups that a batch can run.

        The groups stay in the queue until they are answered.
        """
        if not self.groups.entries:
            return []
        with self._lock:
            overdue = self.groups.take_overdue(self._stored)
            ready, admitted = self.groups.advance(self._is_busy, self._admit_in_order)
        for group in overdue:
            group.reply.fail(group.reply.timed_out())
        for admission in admitted:
            admission.set()
        return ready

    def _admit_in_order(self, address: Address, entry: Entry) -> bool:
        return address not in self._waiting and self._admit(address, entry)

    def take(self, parts: Collection[int] | None, limit: int) -> Requests:
        """Remove and return about `limit` messages at most, shared equally among the lanes.

        Only lanes in the partitions `parts` count, or in any partition if it is None, and not lanes
        reserved for a lone command. A large message counts as several. A lane that has messages
        left goes to the back of the queue.
        """
        with self._lock:
            depth = self.depth
            if parts is None and depth <= limit and not self._reserved:
                taken, self._lanes, self.depth = self._lanes, {}, 0
            else:
                taken = self._share_out(parts, limit)
            self._in_batch, self._in_batch_depth = dict(taken), depth - self.depth
            return taken

    def take_all(self) -> Requests:
        """Remove and return every queued message, so that the dispatcher can give up on them."""
        with self._lock:
            taken, self._lanes, self.depth = self._lanes, {}, 0
            return taken

    def _share_out(self, parts: Collection[int] | None, limit: int) -> Requests:
        lanes, reserved = self._lanes, self._reserved
        locked = (a for a in lanes if parts is None or self._partition(*a) in parts)
        eligible = [address for address in locked if address not in reserved][:limit]
        taken: Requests = {}
        for index, address in enumerate(eligible):
            if limit <= 0:
                break
            lane, share = lanes.pop(address), max(1, limit // (len(eligible) - index))
            count = weight = 0
            while count < len(lane) and weight < share:
                weight += weight_of(lane[count])
                count += 1
            taken[address] = lane[:count]
            if count < len(lane):
                lanes[address] = lane[count:]
            limit -= weight
            self.depth -= weight
        return taken

    def restore(self, lanes: Requests, *, first: bool) -> None:
        """Put back messages that were taken, ahead of later messages for the same actor.

        With `first`, their lanes go to the front of the queue, and otherwise to the back.
        """
        with self._lock:
            self.depth += sum(weight_of(entry) for lane in lanes.values() for entry in lane)
            merged = {at: lane + self._lanes.pop(at, []) for at, lane in lanes.items()}
            self._lanes = merged | self._lanes if first else self._lanes | merged

    def admit_waiting(self) -> None:
        """Queue the messages that were waiting for room, as far as there now is room."""
        if not self._waiting:
            return
        with self._lock:
            admitted = [each for at in [*self._waiting] for each in self._admit_waiting_at(at)]
        for admission in admitted:
            admission.set()

    def _admit_waiting_at(self, address: Address) -> list[Future[None]]:
        admitted, waiting = [], self._waiting[address]
        while waiting and self._admit(address, waiting[0][0]):
            entry, admission = waiting.popleft()
            entry.reply.withdraw = None
            admitted.append(admission)
        if not waiting:
            del self._waiting[address]
        return admitted

    def close(self) -> None:
        """Refuse new messages, and fail the messages that are waiting for room."""
        with self._lock:
            self._closed = True
            waiting = [(at, entry) for at, queue in self._waiting.items() for entry, _ in queue]
            waiting += [(entry.message.address, entry) for entry in self.groups.entries]
        for address, entry in waiting:
            self._withdraw(address, entry)

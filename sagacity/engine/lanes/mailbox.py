"""The mailbox: an in-memory queue of callers' messages that no batch has taken yet."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sagacity.config import Config
from sagacity.engine.callers.futures import Future, Waiter
from sagacity.engine.lanes.lanes import Entry, Requests
from sagacity.errors import OutcomeUnknown, Overloaded, UsageError
from sagacity.model import Address, Seconds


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
        """Whether the command id was generated for this call and never shown to the caller. Such an
        id cannot be a repeat, so no stored outcome is looked up for it."""
        self.in_doubt = False
        """Whether the message was in a batch that failed, but may have committed."""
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


def _weight(entry: Entry) -> int:
    """How much mailbox capacity a message uses: one unit, plus one for each 4 KiB of payload."""
    return 1 + (len(entry.message.payload) >> 12)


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
        self._lock = threading.Lock()
        self._lanes: Requests = {}
        self._waiting: dict[Address, deque[tuple[Entry, Future[None]]]] = {}
        self._closed = False
        self.depth = 0

    def put(self, entry: Entry) -> Future[None] | None:
        """Queue a message, and return None if there is room.

        Otherwise return a future that completes when the message is admitted or withdrawn.
        """
        message = entry.message
        address = message.address
        with self._lock:
            if self._closed:
                raise UsageError("the runtime is closed")
            if address not in self._waiting and self._admit(address, entry):
                return None
            admitted: Future[None] = Future()
            self._waiting.setdefault(address, deque()).append((entry, admitted))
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
        self.depth += _weight(entry)
        return True

    def _withdraw(self, address: Address, entry: Entry) -> bool:
        with self._lock:
            waiting = self._waiting.get(address, deque())
            admission = next((future for each, future in waiting if each is entry), None)
            if admission is None:
                return False
            waiting.remove((entry, admission))
            if not waiting:
                del self._waiting[address]
        entry.reply.fail(
            Overloaded(f"the mailbox of {'/'.join(address)} is full; nothing was stored")
        )
        admission.set()
        return True

    def is_empty(self) -> bool:
        """Whether no message is queued and no message is waiting for room."""
        return not (self.depth or self._waiting)

    def holds_only(self, entry: Entry) -> bool:
        lane = self._lanes.get(entry.message.address, ())
        return len(self._lanes) == len(lane) == 1 and lane[0] is entry

    def addresses(self) -> list[Address]:
        with self._lock:
            return list(self._lanes)

    def take(self, parts: Collection[int] | None, limit: int) -> Requests:
        """Remove and return up to about `limit` messages, shared equally among the lanes in
        `parts`.

        None means all partitions. A lane that has messages left goes to the back of the queue.
        """
        with self._lock:
            if parts is None and self.depth <= limit:
                taken, self._lanes, self.depth = self._lanes, {}, 0
            else:
                taken = self._share_out(parts, limit)
            return taken

    def _share_out(self, parts: Collection[int] | None, limit: int) -> Requests:
        lanes = self._lanes
        eligible = [a for a in lanes if parts is None or self._partition(*a) in parts][:limit]
        taken: Requests = {}
        for index, address in enumerate(eligible):
            if limit <= 0:
                break
            lane, share = lanes.pop(address), max(1, limit // (len(eligible) - index))
            count = weight = 0
            while count < len(lane) and weight < share:
                weight += _weight(lane[count])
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
            self.depth += sum(_weight(entry) for lane in lanes.values() for entry in lane)
            merged = {at: lane + self._lanes.pop(at, []) for at, lane in lanes.items()}
            self._lanes = merged | self._lanes if first else self._lanes | merged

    def admit_waiting(self) -> None:
        """Queue the messages that were waiting for room, as far as there now is room."""
        if not self._waiting:
            return
        admitted = []
        with self._lock:
            for address, waiting in list(self._waiting.items()):
                while waiting and self._admit(address, waiting[0][0]):
                    entry, admission = waiting.popleft()
                    entry.reply.withdraw = None
                    admitted.append(admission)
                if not waiting:
                    del self._waiting[address]
        for admission in admitted:
            admission.set()

    def close(self) -> None:
        """Refuse new messages, and fail the messages that are waiting for room."""
        with self._lock:
            self._closed = True
            waiting = [(at, entry) for at, queue in self._waiting.items() for entry, _ in queue]
        for address, entry in waiting:
            self._withdraw(address, entry)

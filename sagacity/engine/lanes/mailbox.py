"""Callers' messages that are not yet stored: bounded, in order, and fair across actors."""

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
    """The reply that a caller waits for."""

    __slots__ = ("in_doubt", "is_new", "withdraw")

    resend_id = ""
    remedy = "resend with that command_id"
    """What a caller can safely do if the outcome is unknown."""
    joins_stream = False
    """Whether its message is to take the correlation id of its actor's first event."""

    def __init__(self, waiter: Waiter | None = None, timeout: Seconds | None = None) -> None:
        Future.__init__(self, waiter, timeout)
        self.is_new = False
        """Whether the id was made for this call and never shown, so that it needs no look-up."""
        self.in_doubt = False
        """Whether a commit that held it failed."""
        self.withdraw: Callable[[], bool] | None = None
        """While it waits for room: take it back, if it still does."""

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
        return OutcomeUnknown(
            f"the outcome of command {self.command_id} is unknown: {why}. "
            f"It is safe to {self.remedy}",
            self.command_id,
        )


def _weight(entry: Entry) -> int:
    """A message counts once, and once more for each 4 KiB, which bounds bytes as well."""
    return 1 + (len(entry.message.payload) >> 12)


class Mailbox:
    def __init__(
        self,
        config: Config,
        partition: Callable[[str, str], int],
        stored: Mapping[Address, list[Entry]],
    ) -> None:
        self._stored = stored
        """Asks that were stored and whose callers still wait. They keep their slots."""
        self._lane_size = config.mailbox_size
        self._capacity = config.max_pending
        self._partition = partition
        self._lock = threading.Lock()
        self._lanes: Requests = {}
        self._waiting: dict[Address, deque[tuple[Entry, Future[None]]]] = {}
        self._closed = False
        self.depth = 0

    def put(self, entry: Entry) -> Future[None] | None:
        """Queue a message. If there is no room, return a future of its admission or withdrawal."""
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
            place = next((each for each in waiting if each[0] is entry), None)
            if place is None:
                return False
            waiting.remove(place)
            if not waiting:
                del self._waiting[address]
        entry.reply.fail(
            Overloaded(f"the mailbox of {'/'.join(address)} is full; nothing was stored")
        )
        place[1].set()
        return True

    def is_empty(self) -> bool:
        """Whether no message is queued, or waits for room."""
        return not (self.depth or self._waiting)

    def holds_only(self, entry: Entry) -> bool:
        lane = self._lanes.get(entry.message.address, ())
        return len(self._lanes) == len(lane) == 1 and lane[0] is entry

    def addresses(self) -> list[Address]:
        with self._lock:
            return list(self._lanes)

    def take(self, parts: Collection[int] | None, limit: int) -> Requests:
        """Take an equal share from each lane in `parts`. What is left goes to the back."""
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
        """Put back messages that were taken, ahead of later ones for the same actor."""
        with self._lock:
            self.depth += sum(_weight(entry) for lane in lanes.values() for entry in lane)
            merged = {at: lane + self._lanes.pop(at, []) for at, lane in lanes.items()}
            self._lanes = merged | self._lanes if first else self._lanes | merged

    def admit_waiting(self) -> None:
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
        """Refuse new messages, and those that wait for room."""
        with self._lock:
            self._closed = True
            waiting = [(at, each[0]) for at, queue in self._waiting.items() for each in queue]
        for address, entry in waiting:
            self._withdraw(address, entry)

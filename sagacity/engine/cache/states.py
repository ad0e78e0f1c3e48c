"""Remembered states: the last committed state that this process knows for each recent root.

Lone commands and reads start from a remembered state, and ask the store only for what is newer.
A remembered state is never changed, so any thread may copy it without a lock. The dispatcher's
live actors are a separate cache, because a batch changes their states in place.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from sagacity.components.copies import copy_of
from sagacity.components.protocols import Behavior
from sagacity.components.sizes import LARGE_BYTES, image
from sagacity.config import Config
from sagacity.engine.cache.replays import catch_up, started
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import in_turn
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.user_code import UserCode
from sagacity.interrupts import is_from_signal, signal_safe
from sagacity.journal import checksums
from sagacity.journal.appends import MOST_NEWS, News, news_of
from sagacity.journal.store import Store
from sagacity.model import NEVER, SECOND, Address
from sagacity.observability.telemetry import Telemetry

MOST_BYTES = 64 * 1024 * 1024
_BYTES_EACH, _BYTES_PER_IMAGE_BYTE = 1024, 8
"""The memory that a state takes is estimated from its serialized size."""


class Known(Struct):
    """One committed state of a root."""

    actor: Actor
    """Holds the behavior, the stream's edition and when a snapshot is due. It takes no turns, and
    its `state` is set only in order to take a snapshot."""
    state: Any
    size: int
    """The state's serialized size, in bytes, or 0 if the state was not remembered."""
    since: int = 0
    """When the state was remembered, on the process's monotonic clock."""
    cost: int = 0
    """The estimated bytes of memory that remembering it takes."""

    @property
    def is_large(self) -> bool:
        """Whether copying the state for each command would cost more than it saves."""
        return self.size > LARGE_BYTES

    def copy(self, code: UserCode) -> Any:
        """Copy the state, to change it. A failure is the fault of the user's types in the state."""
        try:
            return copy_of(self.state)
        except Exception as error:
            code.fault = error
            raise


_NOTHING = Known(cast(Actor, None), None, 0)


class States:
    """Keeps remembered states, bounded in number and in bytes. Any thread may use it.

    A method that runs user code to replay events raises what that code raised.
    """

    def __init__(self, store: Store, telemetry: Telemetry, config: Config) -> None:
        self._store, self._telemetry, self._most = store, telemetry, config.max_actors
        # An aggregate with this many new events is loaded anew, since it may have a newer snapshot.
        self._most_news = min(MOST_NEWS, config.snapshot_every)
        self._snapshot_every, self._idle_time = config.snapshot_every, config.idle_timeout * SECOND
        self._lock = signal_safe(threading.Lock())
        self._known: OrderedDict[Address, Known] = OrderedDict()
        """The remembered states, least recently changed first. A large state is not kept: its entry
        has `state` None, and records that the state is large."""
        self.bytes = 0
        self.get = self._known.get

    def __len__(self) -> int:
        return len(self._known)

    def remember(self, address: Address, actor: Actor, state: Any) -> Known:
        """Keep a committed state, or only its size if it is large. The state must never change."""
        try:
            size = len(image(state.__dict__))
        except Exception as error:
            if is_from_signal(error):
                raise
            size = NEVER  # A state that cannot be measured counts as large.
        known = kept = Known(actor, state, size, self._store.ticks(), _BYTES_EACH)
        if size > LARGE_BYTES:
            kept = replace(known, state=None)
        else:
            kept.cost += size * _BYTES_PER_IMAGE_BYTE
        with self._lock:
            self.bytes += kept.cost - self._known.pop(address, _NOTHING).cost
            self._known[address] = kept
            if self._is_full():
                self._drop_oldest_while(self._is_full)
        return known

    def _is_full(self) -> bool:
        return self.bytes > MOST_BYTES or len(self._known) > self._most

    def _drop_oldest_while(self, condition: Callable[[], bool]) -> None:
        while self._known and condition():
            self.bytes -= self._known.popitem(last=False)[1].cost

    def forget(self, address: Address) -> None:
        with self._lock:
            self.bytes -= self._known.pop(address, _NOTHING).cost

    def forget_idle(self) -> None:
        """Drop the states that have not changed for `idle_timeout`."""
        oldest = self._store.ticks() - self._idle_time
        with self._lock:
            self._drop_oldest_while(lambda: next(iter(self._known.values())).since < oldest)

    def clear(self) -> None:
        with self._lock:
            self._known.clear()
            self.bytes = 0

    def initial(self, behavior: Behavior, key: str, code: UserCode) -> Known:
        """The state of a root that has no events."""
        return _known_of(started(behavior, key, code))

    def read(self, behavior: Behavior, key: str, stop: int = NEVER) -> Any:
        """A copy of a root's state, with every event before `stop` that has committed by now."""
        address, code = Address(behavior.stored, key), UserCode()
        known = self._known.get(address)
        if known is None:
            known = self.initial(behavior, key, code)
        elif known.state is None or known.state.next_sequence > stop:
            known = self._load(address, behavior, code, stop)
            return known.state if known.is_large else copy_of(known.state)
        return copy_of(self.refresh(address, known, code, stop).state)

    def after(self, behavior: Behavior, receipt: Receipt) -> Any:
        """A copy of the state just after the command that `receipt` is for.

        The store is read only if the remembered state and the receipt's events do not suffice.
        """
        address, code = Address(behavior.stored, receipt._root), UserCode()
        rows, stop = receipt._rows, receipt.next_sequence
        known = self._known.get(address) or self.initial(behavior, address.key, code)
        if known.state is not None and known.actor.edition == receipt._edition:
            if rows and known.state.next_sequence == rows[0].sequence:
                events = ((r.type, r.payload, (r.checksum or 0) & checksums.CONTENT) for r in rows)
                known = self.follow(address, known, news_of(receipt._edition, events), code, stop)
            if known.state.next_sequence == stop:
                return copy_of(known.state)
        state = self.read(behavior, address.key, stop)
        if state.next_sequence != stop:
            raise LookupError(f"{behavior.name}/{address.key} has been erased since this command")
        return state

    def refresh(self, address: Address, known: Known, code: UserCode, stop: int = NEVER) -> Known:
        """Ask the store for the events since `known`, and return what `follow` makes of them."""
        news = self._store.news(address, known.state.next_sequence, stop)
        return self.follow(address, known, news, code, stop)

    def follow(
        self, address: Address, known: Known, news: News, code: UserCode, stop: int = NEVER
    ) -> Known:
        """Return the state after `news`, the store's events since `known`. `known` is not changed.

        If there is nothing new, return `known` itself. If the stream was edited, or `news` is long
        or incomplete, load the state anew from the store.
        """
        actor, types = known.actor, news.types
        if news.edition == actor.edition and (not types or actor.edition < 0):
            return known
        first = known.state.next_sequence
        if (
            news.edition != actor.edition
            or len(types) >= self._most_news
            or news.checksum != checksums.of_history(*address, first, types, news.payloads, 0)
        ):
            return self._load(address, actor.behavior, code, stop)
        state, began = known.copy(code), time.perf_counter()
        replay = partial(actor.behavior.evolver.replay, state, types, news.payloads)
        if (error := code.fault_of(actor, replay)) is not None:
            raise error
        if first == 0:
            seconds = time.perf_counter() - began
            self._telemetry.replayed(*address, len(types), seconds, for_turn=in_turn.get())
        return self.remember(address, actor, state)

    def _load(self, address: Address, behavior: Behavior, code: UserCode, stop: int) -> Known:
        """Rebuild a state from its snapshot and the events before `stop`, and remember it.

        A state that `stop` cut short may be old, so it never replaces a remembered state.
        """
        actor = started(behavior, address.key, code)
        catch_up(
            self._store.read, [actor], self._telemetry, stop, code=code, for_turn=in_turn.get()
        )
        known = _known_of(actor)
        actor.was_overdue = known.state.next_sequence - actor.saved >= self._snapshot_every
        if stop < NEVER and address in self._known:
            return known
        return self.remember(address, actor, known.state)


def _known_of(actor: Actor) -> Known:
    if actor.fault is not None:
        raise actor.fault
    state, actor.state = actor.state, None
    return Known(actor, state, 0)

"""The actors that a process has in memory: loaded on demand, kept current, evicted when idle.

While the store is locked, an actor's replay normally has a short time limit. An actor that needs
longer is loaded between batches, one time slice at a time. Its lane waits, and other lanes go on.
"""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import filterfalse
from typing import Any

from sagacity.components.protocols import TakesTurns
from sagacity.components.registry import Registry
from sagacity.engine.cache.replays import Replays, started
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Lane
from sagacity.engine.lanes.user_code import UserCode
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import SECOND, Address
from sagacity.observability.telemetry import Telemetry

_GRACE = 5 * SECOND
"""How long an actor is safe from eviction while a turn that needs it has yet to run, as after it
was loaded between batches."""


class NotLoaded(BaseException):
    """Raised when a turn needs an actor that is still loading. The turn uses up no retry."""


class ActorCache:
    """Keeps actors in memory, and knows which of them are up to date with the store.

    Each partition has an epoch, a counter that rises when the partition may have been written by
    anything but this dispatcher's batches, such as another process or a lone command. An actor is
    current while its own epoch equals its partition's, and then needs no query for new events.
    """

    def __init__(self, store: Store, registry: Registry, telemetry: Telemetry, policy: BatchPolicy):
        self._store, self._registry = store, registry
        self._telemetry, self._policy = telemetry, policy
        self._config = registry.setup.config
        self._actors: OrderedDict[Address, Actor] = OrderedDict()
        self._epochs = [0] * store.partitions
        self.grown = 0
        """How many bytes actors have loaded or recorded since their sizes were last added up."""
        self.stop_loading()

    def __len__(self) -> int:
        return len(self._actors)

    def __contains__(self, address: object) -> bool:
        return address in self._actors

    def is_current(self, address: Address) -> bool:
        """Whether the actor is in memory, and up to date as far as this process knows."""
        actor = self._actors.get(address)
        return actor is not None and actor.epoch == self._epochs[self._store.partition(*address)]

    def is_loading(self) -> bool:
        return bool(self._loading)

    def stop_loading(self) -> None:
        """Stop all loading. The actors keep their progress, and resume when next needed."""
        self._loading: set[Actor] = set()
        self._replays = Replays(self._telemetry, for_turn=True)

    def invalidate(self, part: int) -> None:
        """Make each of the partition's actors read its new events before its next turn.

        This is for writes that the cache has not seen, as by another process or a lone command.
        """
        self._epochs[part] += 1

    def drop(self, address: Address) -> None:
        actor = self._actors.pop(address, None)
        if actor is not None:
            actor.behavior.release(actor.state)
            if actor.fault is None:
                actor.on_stop()
        self._loading.discard(actor)

    def clear(self) -> None:
        for address in [*self._actors]:
            self.drop(address)

    def forget(self, addresses: Iterable[Address]) -> None:
        """Drop the actors that a failed batch touched, but keep the placeholders made by `fail`."""
        for address in addresses:
            if (actor := self._actors.get(address)) is not None and actor.state is not None:
                self.drop(address)
        self.stop_loading()

    def keep(self, addresses: Iterable[Address], now: int) -> None:
        """Protect these actors from eviction for a while: a turn has read their states, and will
        run again once another actor that it needs has loaded."""
        for address in filter(self._actors.__contains__, addresses):
            self._actors[address].used = now + _GRACE

    def fail(self, actor: Actor, error: BaseException) -> None:
        """Replace an actor whose loading hung with a placeholder, which has no state and fails its
        next turn with `error`."""
        self.drop(actor.address)
        self._actors[actor.address] = failed = Actor(actor.behavior, actor.key)
        failed.on_failure(type(error), error, None)
        failed.used = self._store.now() + _GRACE

    def load(self, addresses: list[Address], code: UserCode) -> None:
        """Start loading these actors, and advance all loads for one time slice. No lock is held."""
        cold = list(filterfalse(self._actors.__contains__, addresses))
        for component, key in cold[: self._config.batch_size]:
            if isinstance(behavior := self._registry.get(component), TakesTurns):
                self._actors[Address(component, key)] = actor = started(behavior, key, code)
                self._load_later([actor])
        if self._loading:
            self._policy.begin_slice()
        while self._loading:
            for actor in self._replays.advance(self._store.read, code):
                self._loading.discard(actor)
                self._caught_up(actor)
                actor.used = self._store.now() + _GRACE
            if not self._policy.allows_turn():
                return

    def _load_later(self, actors: Iterable[Actor]) -> None:
        for actor in actors:
            if actor.fault is None:
                self._loading.add(actor)
                self._replays.add(actor)

    def _caught_up(self, actor: Actor) -> None:
        if actor.epoch < 0:
            self.grown += actor.size
            actor.was_overdue = (
                actor.state.next_sequence - actor.saved >= self._config.snapshot_every
            )
        actor.epoch = self._epochs[self._store.partition(*actor.address)]

    def activate(self, tx: Transaction, lanes: Iterable[Lane], code: UserCode) -> None:
        """Give each lane its actor, brought up to date.

        A lane gets no actor if its actor is still loading, or if its component takes no turns.
        """
        actors, epochs, now = self._actors, self._epochs, tx.now
        stale = {}
        for lane in lanes:
            actor = actors.get(lane.address)
            if actor is not None:
                actors.move_to_end(lane.address)
            elif isinstance(lane.behavior, TakesTurns):
                actor = started(lane.behavior, lane.address.key, code)
                if actor.state is not None:
                    actors[lane.address] = actor
            else:
                continue
            if actor.epoch == epochs[lane.part] or actor.state is None or actor.fault is not None:
                lane.actor, actor.used = actor, now
            elif actor not in self._loading:
                stale[actor] = lane
        for actor in self._catch_up(tx, stale, code) if stale else ():
            self._caught_up(actor)
            stale[actor].actor, actor.used = actor, now

    def _catch_up(self, tx: Transaction, actors: Iterable[Actor], code: UserCode) -> list[Actor]:
        """Replay events under the lock. Return the actors that caught up in time, or failed.

        The other actors are left for `load` to finish between batches.
        """
        brief, whole = (Replays(self._telemetry, for_turn=True) for _ in range(2))
        for actor in actors:
            # An actor whose `used` is in the future was just loaded, or is kept for a waiting turn.
            # It catches up with no time limit. If it had to wait again, it might never catch up
            # with another process that keeps writing its events.
            (whole if actor.used > tx.now else brief).add(actor)
        done, lend = [], lambda: nullcontext(tx.session)
        self._policy.begin_slice()
        while brief and self._policy.allows_replay():
            done += brief.advance(lend, code, small_only=True)
        while whole:
            done += whole.advance(lend, code)
        finished = set(done)
        self._load_later(actor for actor in actors if actor not in finished)
        return done

    def read(self, tx: Transaction, address: Address, code: UserCode, sequence: int) -> Any:
        """Return another actor's state, either up to date or replayed at least up to `sequence`.

        The state is the cached object, so copy it before user code sees it. Raise `NotLoaded` if
        the actor must first load between batches.
        """
        actor, part = self._actors.get(address), self._store.partition(*address)
        if actor is None:
            behavior = self._registry.get(address.component)
            actor = self._actors[address] = started(behavior, address.key, code)
        actor.used = max(actor.used, tx.now)
        is_current = part in tx.parts and actor.epoch == self._epochs[part]
        if actor.fault is None and actor not in self._loading:
            is_current |= actor.state.next_sequence >= sequence
        # Do not mark the actor as current after it catches up: this round may have produced events
        # for it that are not written yet.
        is_behind = not is_current and actor.fault is None
        if is_behind and (actor in self._loading or not self._catch_up(tx, [actor], code)):
            raise NotLoaded
        if actor.fault is not None:
            self.drop(address)
            raise actor.fault
        return actor.state

    def evict(self, now: int) -> None:
        """Drop idle actors, and the least recently used beyond `max_actors` or `max_actor_bytes`.

        An actor stays if it is loading, or is protected for a turn that has yet to run.
        """
        actors, config = self._actors, self._config
        if self.grown > config.max_actor_bytes // 8:
            self._shrink(now)
        idle_since = now - config.idle_timeout * SECOND
        for _ in range(len(actors)):
            oldest = next(iter(actors.values()))
            if oldest.used > now or oldest in self._loading:
                if len(actors) <= config.max_actors:
                    return
                actors.move_to_end(oldest.address)
            elif len(actors) > config.max_actors or oldest.used < idle_since:
                self.drop(oldest.address)
            else:
                return

    def _shrink(self, now: int) -> None:
        """Drop the least recently used actors until the rest fit in `max_actor_bytes`.

        No actor counts as more than an eighth of that, so that a few huge actors that take turns do
        not keep evicting each other.
        """
        room, self.grown = self._config.max_actor_bytes, 0
        largest = room // 8
        for actor in [*reversed(self._actors.values())]:
            room -= min(actor.size, largest)
            if room < 0 and actor.used <= now and actor not in self._loading:
                self.drop(actor.address)

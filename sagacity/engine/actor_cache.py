"""The live actors of one process: loaded on demand, kept current, evicted when idle."""

import copy
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from sagacity.actors.protocols import Behavior, TakesTurns
from sagacity.actors.registry import Registry
from sagacity.codec.sameness import difference
from sagacity.engine.actor import Actor
from sagacity.engine.lanes import Lane
from sagacity.errors import CorruptRecord, DefinitionError, SagacityError
from sagacity.journal.queries import HISTORY_PAGE, Session
from sagacity.journal.records import Changes, SnapshotRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address
from sagacity.observability.telemetry import Telemetry


def started(behavior: Behavior, key: str) -> Actor:
    actor = Actor(behavior, key)
    actor.on_start()
    return actor


def catch_up(
    session: Session,
    actors: Sequence[Actor],
    telemetry: Telemetry,
    *,
    stop: int = NEVER,
    snapshots: bool = True,
    for_turn: bool = False,
) -> None:
    """Replay each actor up to sequence `stop`. One that cannot be replayed gets a `fault`."""
    behind = {(actor.behavior.stored, actor.key): actor for actor in actors}
    # A replay is reported whole. The time of a read that several share goes to the first of them.
    spent: dict[Address, tuple[int, float]] = {}
    since = time.perf_counter()
    if snapshots:
        _restore(session, behind, stop)
    while behind:
        spans = []
        for address, actor in behind.items():
            first = actor.state.next_sequence
            spans.append((*address, first, min(first + HISTORY_PAGE, stop)))
        paged, behind = behind, {}
        for history in session.histories(spans):
            address, names = (history.component, history.key), history.types.split(",")
            actor = paged[address]
            try:
                if actor.state.next_sequence + len(names) != history.last + 1:
                    raise CorruptRecord(f"{actor} lacks an event before sequence {history.last}")
                actor.behavior.evolver.replay(actor.state, names, history.payloads)
            except (Exception, SystemExit) as error:
                actor.on_failure(type(error), error, error.__traceback__)
            else:
                if len(names) == HISTORY_PAGE:
                    behind[address] = actor
            (events, seconds), now = spent.get(address, (0, 0.0)), time.perf_counter()
            spent[address], since = (events + len(names), seconds + now - since), now
    for address, cost in spent.items():
        telemetry.replayed(*address, *cost, for_turn=for_turn)


def _restore(session: Session, actors: dict[Address, Actor], stop: int) -> None:
    cold = [
        (*address, actor.behavior.evolver.fingerprint)
        for address, actor in actors.items()
        if actor.behavior.evolver and not actor.state.next_sequence
    ]
    for row in session.snapshots(cold) if cold else ():
        actor, next_sequence, payload = actors[row.component, row.key], row.next_sequence, row.state
        if next_sequence <= stop:
            try:
                actor.behavior.evolver.restore(actor.state, next_sequence, payload)
            except SagacityError:
                continue  # A snapshot is only a cache: the events say the same.
            actor.saved = next_sequence


def load(
    session: Session, behavior: Behavior, key: str, telemetry: Telemetry, stop: int = NEVER
) -> Any:
    """An instance's state, apart from any live actor."""
    catch_up(session, [actor := started(behavior, key)], telemetry, stop=stop)
    if actor.fault is not None:
        raise actor.fault
    return actor.state


class ActorCache:
    """An actor is current while its epoch is its partition's, which moves on when another
    process writes there. So a lone process never reads back what it has cached."""

    def __init__(self, store: Store, registry: Registry, telemetry: Telemetry) -> None:
        self._store, self._registry, self._telemetry = store, registry, telemetry
        self._config = registry.setup.config
        self._actors: OrderedDict[Address, Actor] = OrderedDict()
        self._epochs = [0] * store.partitions
        self._unsaved: set[str] = set()

    def __len__(self) -> int:
        return len(self._actors)

    def invalidate(self, part: int) -> None:
        self._epochs[part] += 1

    def drop(self, address: Address) -> None:
        actor = self._actors.pop(address, None)
        if actor is not None and actor.fault is None:
            actor.on_stop()

    def warm(self, addresses: Iterable[Address]) -> None:
        """Load cold actors now, so that their replay does not hold the store's lock."""
        store, registry = self._store, self._registry
        cold = [address for address in addresses if address not in self._actors]
        if cold := cold[: self._config.batch_size]:
            lanes = [Lane(at, registry.get(at[0]), store.partition(*at), []) for at in cold]
            with store.read() as session:
                self.activate(session, lanes, store.now())

    def activate(self, session: Session, lanes: Iterable[Lane], now: int) -> None:
        """Give each lane its actor, at the head of its stream."""
        actors, epochs = self._actors, self._epochs
        stale = []
        for lane in lanes:
            actor = actors.get(lane.address)
            if actor is None:
                if not isinstance(lane.behavior, TakesTurns):
                    continue
                lane.actor = actor = started(lane.behavior, lane.address[1])
                if actor.state is None:
                    continue
            else:
                lane.actor = actor
                actors.move_to_end(lane.address)
            actor.used = now
            if actor.epoch != epochs[lane.part]:
                stale.append((lane, actor))
        if not stale:
            return
        for lane, _ in stale:
            actors.pop(lane.address, None)
        catch_up(session, [actor for _, actor in stale], self._telemetry, for_turn=True)
        for lane, actor in stale:
            if actor.fault is None:
                actor.epoch = epochs[lane.part]
                actors[lane.address] = actor

    def read(self, transaction: Transaction, address: Address) -> Any:
        """A copy of an aggregate's state, for another actor's turn."""
        actor, part = self._actors.get(address), self._store.partition(*address)
        if actor is not None and part in transaction.parts and actor.epoch == self._epochs[part]:
            return copy.deepcopy(actor.state)
        behavior = self._registry.get(address[0])
        return load(transaction.session, behavior, address[1], self._telemetry)

    def snapshot_or_drop(self, tx: Transaction, lanes: Iterable[Lane]) -> None:
        """After a round is written, take the snapshots that are due and drop finished actors."""
        every, changes = self._config.snapshot_every, Changes()
        for lane in lanes:
            actor = lane.actor
            if actor is None or (state := actor.state) is None or actor.fault or not lane.done:
                continue
            if state.next_sequence - actor.saved >= every:
                changes.rows += self._snapshot(tx.session, actor)
            if (is_finished := actor.behavior.is_finished) and is_finished(state):
                self.drop(lane.address)
        if changes.rows:
            tx.write(changes)

    def _snapshot(self, session: Session, actor: Actor) -> list[SnapshotRow]:
        name, evolver = actor.behavior.stored, actor.behavior.evolver
        if not actor.watched:
            self._verify(session, actor)
        actor.saved, actor.watched = actor.state.next_sequence, True
        try:
            payload = evolver.snapshot(actor.state)
        except SagacityError as error:
            if name not in self._unsaved:
                self._unsaved.add(name)
                self._telemetry.trouble("snapshot_refused", error, name)
            return []
        return [SnapshotRow(name, actor.key, actor.saved, evolver.fingerprint, payload)]

    def _verify(self, session: Session, actor: Actor) -> None:
        """State too large to watch on every turn is replaced by its replay before it is saved."""
        twin = started(actor.behavior, actor.key)
        catch_up(session, [twin], self._telemetry)
        if twin.fault is None and (found := difference(vars(actor.state), vars(twin.state))):
            error = DefinitionError(f"a handler of {actor} changed state{found[0]} in place")
            self._telemetry.trouble("state_diverged", error, actor.behavior.stored)
            actor.state = twin.state

    def evict(self, now: int) -> None:
        actors, config = self._actors, self._config
        idle_since = now - config.idle_timeout * SECOND
        while actors and (
            len(actors) > config.max_actors or next(iter(actors.values())).used < idle_since
        ):
            self.drop(next(iter(actors)))

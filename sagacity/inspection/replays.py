"""Rebuilding state from events alone, and comparing snapshots with it. Nothing here writes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sagacity.codec.sameness import difference
from sagacity.engine.cache.replays import catch_up, started
from sagacity.engine.cache.snapshots import restore
from sagacity.engine.lanes.actor import Actor
from sagacity.inspection.events import event_view
from sagacity.inspection.plain import plain
from sagacity.inspection.readability import reading_registry
from sagacity.inspection.views import EventView
from sagacity.journal.damage import damaged_rows
from sagacity.journal.opening import ReadOnlyStore
from sagacity.journal.queries import Session
from sagacity.journal.records import ERASED
from sagacity.journal.reports import EventFilter, Reports, StreamSize
from sagacity.limits import checked_sequence
from sagacity.model import NEVER, Address, to_micros
from sagacity.observability.telemetry import Telemetry
from sagacity.workflows.history.loading import without_code

_STREAMS = 200
_EVENTS = 500


@dataclass
class Replay:
    """The result of replaying one stream."""

    domain: str
    root: str
    events: int
    state: Any = None
    """The rebuilt state, or None if the domain's code is missing or the replay failed."""
    snapshot: Literal["none", "matches", "differs", "unused", "unchecked"] = "none"
    """How the stream's snapshot compares with the replay.

    "unused" means that the snapshot is damaged or was taken by other code, so that a runtime
    ignores it.
    """
    problem: str | None = None


@dataclass
class Damage:
    """A stored row that does not match its checksum."""

    domain: str
    root: str
    table: str
    row: dict[str, Any]
    """The values of the table's key, by column."""
    problem: str


class Replayer:
    """Replays the streams of a store with `components`, without registering them there.

    Opening a runtime with the components would write to the store: it would record the new
    components, and set the position at which a new saga starts.
    """

    def __init__(self, store: ReadOnlyStore, components: Iterable[object] = ()) -> None:
        self._store = store
        self._registry = registry = reading_registry(components)
        self._telemetry = Telemetry(registry.public_name)
        with self._store.snapshot() as session:
            registry.adopt_names(session)
            registry.adopt_shapes(session)
            workflows = {row.stored_name for row in session.components() if row.kind == "workflow"}
        self._behaviors = {name: each for name, each in registry.by_stored.items() if each.evolver}
        self._behaviors |= {name: without_code(name) for name in workflows - self._behaviors.keys()}

    def knows(self, domain: str) -> bool:
        """Return whether the code to rebuild a domain's state is available."""
        return self._registry.stored_name(domain) in self._behaviors

    def replay(self, domain: str, root: str, at: int | datetime | None = None) -> Replay:
        """Rebuild a stream's state: the latest, or as of the sequence number or time `at`."""
        address = Address(self._registry.stored_name(domain), root)
        with self._store.snapshot() as session:
            stop = head = Reports(session).count_until(address, NEVER)
            first = 0
            for row in session.editions([address]):
                first = row.first_sequence
                if row.edition < 0:
                    how = "was erased" if row.edition == ERASED else "has expired"
                    raise LookupError(f"{domain}/{root} {how}")
            if not head:
                raise LookupError(f"{domain} has no events under the root {root!r}")
            if isinstance(at, datetime):
                stop = Reports(session).count_until(address, to_micros(at))
            elif at is not None and (stop := checked_sequence(at) + 1) > head:
                raise LookupError(f"{domain}/{root} ends at sequence {head - 1}")
            if first and stop <= first:
                raise LookupError(f"{domain}/{root} continued as new at sequence {first}")
            result = Replay(domain, root, stop)
            snapshots = Reports(session).snapshot_summaries([address])
            has_snapshot = bool(snapshots) and (at is None or snapshots[0].next_sequence <= stop)
            if address.component in self._behaviors:
                actor = started(self._behaviors[address.component], root)
                if has_snapshot:
                    self._check_snapshot(session, actor, result, NEVER if at is None else stop)
                self._advance(session, [actor], max(stop, actor.state.next_sequence))
                self._conclude(actor, result)
                return result
        result.snapshot = "unchecked" if has_snapshot else "none"
        if [event.sequence for event in self.history(result)] != list(range(stop)):
            result.problem = "events are missing"
        return result

    def history(self, replay: Replay) -> Iterator[EventView]:
        """Return the events that a replay covers."""
        stream, last = EventFilter(self._registry.stored_name(replay.domain), replay.root), -1
        while True:
            with self._store.snapshot() as session:
                rows = Reports(session).stream(stream, last, replay.events, _EVENTS)
            if not rows:
                return
            yield from (event_view(row, self._registry) for row in rows)
            last = rows[-1].sequence or 0

    def damage(self, domain: str | None, advance: Callable[[int], None]) -> Iterator[Damage]:
        """Test every checksum, which needs no code. `advance` is given the counts of rows read."""
        only = domain and self._registry.stored_name(domain)
        for found in damaged_rows(self._store.snapshot, advance):
            if only in (None, found.component):
                key = ", ".join(f"{column}={value}" for column, value in found.row.items())
                problem = f"{found.what} does not match its checksum ({found.table}: {key})"
                name = self._registry.public_name(found.component)
                yield Damage(name, found.key, found.table, found.row, problem)

    def verify(self, domain: str | None = None) -> Iterator[Replay]:
        """Replay every stream. A stream whose code is missing is only checked for gaps."""
        only, after = domain and self._registry.stored_name(domain), ("", "")
        while True:
            with self._store.snapshot() as session:
                page = Reports(session).streams(after, _STREAMS)
                streams = [row for row in page if only in (None, row.component)]
                results = self._verify(session, streams)
            yield from results
            if len(page) < _STREAMS:
                break
            after = page[-1].key, page[-1].component
        with self._store.snapshot() as session:
            orphans = Reports(session).snapshots_without_events()
        for row in orphans:
            if only in (None, row.component):
                name = self._registry.public_name(row.component)
                yield Replay(name, row.key, 0, None, "differs", "it has a snapshot but no events")

    def _verify(self, session: Session, streams: list[StreamSize]) -> list[Replay]:
        addresses = [Address(row.component, row.key) for row in streams]
        snapshots = Reports(session).snapshot_summaries(addresses)
        firsts = {(e.component, e.key): e.first_sequence for e in session.editions(addresses)}
        with_snapshot = {(row.component, row.key) for row in snapshots}
        results, replayed = [], []
        for row in streams:
            result = Replay(self._registry.public_name(row.component), row.key, row.last + 1)
            results.append(result)
            if has_snapshot := (row.component, row.key) in with_snapshot:
                result.snapshot = "unchecked"
            removed = firsts.get((row.component, row.key), 0)
            if missing := max(result.events - removed - row.count, 0):
                result.problem = f"it lacks {missing:,} of its {result.events:,} events"
            elif row.component in self._behaviors:
                actor = started(self._behaviors[row.component], row.key)
                replayed.append((actor, result))
                if has_snapshot:
                    self._check_snapshot(session, actor, result, NEVER)
        self._advance(session, [actor for actor, _ in replayed], NEVER)
        for actor, result in replayed:
            self._conclude(actor, result)
        for row, result in zip(streams, results, strict=True):
            result.events = max(result.events - firsts.get((row.component, row.key), 0), 0)
        return results

    def _advance(self, session: Session, actors: list[Actor], stop: int) -> None:
        catch_up(lambda: nullcontext(session), actors, self._telemetry, stop, snapshots=False)

    def _check_snapshot(self, session: Session, actor: Actor, result: Replay, stop: int) -> None:
        """Replay up to the stream's snapshot, compare the two states, and update `result`."""
        evolver = actor.behavior.evolver
        assert evolver is not None
        result.snapshot = "unused"
        wanted = actor.behavior.stored, actor.key, evolver.fingerprint
        for row in session.snapshots([wanted]):
            twin, sequence = started(actor.behavior, actor.key), row.next_sequence
            session.fill(row)
            try:
                restore(twin, row)
            except Exception as error:
                result.problem = f"its snapshot cannot be read, and is ignored: {error}"
            if not twin.saved:
                return
            result.snapshot = "unchecked"
            if sequence > stop:
                return
            self._advance(session, [actor], sequence)
            if actor.fault is not None:
                return
            result.snapshot = "matches"
            if found := difference(vars(actor.state), vars(twin.state)):
                path, replayed, kept = found
                result.snapshot = "differs"
                result.problem = (
                    f"after {sequence:,} events, state{path} is {replayed!r:.200} "
                    f"by the events but {kept!r:.200} in the snapshot"
                )

    def _conclude(self, actor: Actor, result: Replay) -> None:
        """Put a replayed actor's final state, or the reason that it has none, into `result`."""
        state = dict(vars(actor.state))
        del state["root"]
        reached = state.pop("next_sequence")
        if actor.edition < 0:
            result.events, result.snapshot, result.problem = 0, "none", None
        elif actor.fault is not None:
            error = f"{type(actor.fault).__name__}: {actor.fault}"
            result.problem = f"the replay stopped at sequence {reached}: {error}"
        elif reached < result.events:
            result.problem = f"the event of sequence {reached} is missing"
        else:
            result.events, result.state = reached, plain(state)

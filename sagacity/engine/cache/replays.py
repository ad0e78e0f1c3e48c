"""Bringing actors up to date from their snapshots and events, one bounded page at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from sagacity.components.protocols import Behavior
from sagacity.engine.cache import snapshots
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import CorruptRecord
from sagacity.journal import checksums
from sagacity.journal.queries import Session, Span
from sagacity.journal.records import EditionRow, History
from sagacity.model import NEVER, Address
from sagacity.observability.telemetry import Telemetry

_PAGE_BYTES = 4 * 1024 * 1024
_USUAL_BYTES = 1024

Read = Callable[[], AbstractContextManager[Session]]
"""Opens a session for reading. The session is closed again before any user code runs."""


@dataclass(slots=True)
class _Progress:
    """The progress of one actor's replay, and the size of the next page to read for it."""

    actor: Actor
    uses_snapshots: bool
    needs_snapshot: bool
    may_need_snapshot: bool
    count: int = 128
    """The most events to read in the next page."""
    widest: int = _USUAL_BYTES
    """The size in bytes of the largest event that the next page may hold."""
    events: int = 0
    seconds: float = 0.0


class Replays:
    """Replays events for a queue of actors, up to but not including the sequence `stop`.

    An actor whose replay fails gets the error as its `fault`. With `for_turn`, the actors are about
    to take turns, so `Behavior.prepare` is called for each one that has caught up.
    """

    def __init__(self, telemetry: Telemetry, stop: int = NEVER, *, for_turn: bool = False) -> None:
        self._telemetry, self._stop, self._for_turn = telemetry, stop, for_turn
        self._queue: deque[_Progress] = deque()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, actor: Actor, *, snapshots: bool = True) -> None:
        is_cold = snapshots and not actor.state.next_sequence
        # Most runs are new or short, so a run's first page decides whether to look for a snapshot.
        is_run = actor.behavior.makes_attempts
        self._queue.append(_Progress(actor, snapshots, is_cold and not is_run, is_cold and is_run))

    def advance(self, read: Read, code: UserCode, *, small_only: bool = False) -> list[Actor]:
        """Replay one page of events for each of the next actors in the queue.

        Return the actors that have caught up, or whose replay has failed.

        With `small_only`, an actor that has a large snapshot is not loaded at all: it is removed
        from the queue, and is not returned.
        """
        group, size, began = [], 0, time.perf_counter()
        while self._queue and size < _PAGE_BYTES:
            if (each := self._queue.popleft()).actor.fault is None:
                group.append(each)
                size += each.count * each.widest
        left_out = self._restore(read, code, group, small_only)
        group = [each for each in group if each.actor not in left_out]
        with read() as session:
            found = {page.span: page for page in session.histories(list(map(self._span, group)))}
            actors = ((group[index].actor, page) for index, page in found.items())
            edited = [actor.address for actor, page in actors if page.edition != actor.edition]
            rows = session.editions(edited) if edited else ()
        done, editions = [], {(row.component, row.key): row for row in rows}
        for index, each in enumerate(group):
            if editions and (edition := editions.get(each.actor.address)):
                has_more = self._start_over(code, each, edition)
            else:
                has_more = index in found and self._replay(code, each, found.pop(index))
            # The time of the shared query is counted for the first actor only.
            each.seconds, began = each.seconds + time.perf_counter() - began, time.perf_counter()
            if has_more:
                self._queue.append(each)
                continue
            done.append(actor := each.actor)
            if self._for_turn and actor.fault is None and actor.state.next_sequence:
                _run(code, actor, partial(actor.behavior.prepare, actor.state))
            if each.events:
                self._telemetry.replayed(
                    *actor.address,
                    events=each.events,
                    seconds=each.seconds,
                    for_turn=self._for_turn,
                )
        return done

    def _span(self, each: _Progress) -> Span:
        first = each.actor.state.next_sequence
        return Span(*each.actor.address, first, min(first + each.count, self._stop), each.widest)

    def _restore(
        self, read: Read, code: UserCode, group: list[_Progress], small_only: bool
    ) -> set[Actor]:
        """Restore from their snapshots the actors that have applied no events yet.

        Return the actors that were skipped because `small_only` is set and their snapshot is large.
        """
        cold = {each.actor.address: each.actor for each in group if each.needs_snapshot}
        left_out: set[Actor] = set()
        if not cold:
            return left_out
        with read() as session:
            rows = session.snapshots(
                [(*at, a.behavior.evolver.fingerprint) for at, a in cold.items()]
            )
        while rows:
            row = rows.pop()
            actor = cold[Address(row.component, row.key)]
            if not actor.state.next_sequence < row.next_sequence <= self._stop:
                continue
            if not row.state and small_only:
                left_out.add(actor)
                continue
            with read() as session:
                session.fill(row)
            # Ignore a snapshot that cannot be restored: replaying the events gives the same state.
            code.fault_of(actor, partial(snapshots.restore, actor, row))
        for each in group:
            each.needs_snapshot = False
        return left_out

    def _start_over(self, code: UserCode, each: _Progress, edition: EditionRow) -> bool:
        """Give an actor its initial state, and return whether its stream has events to replay.

        The events applied so far are outdated, because the stream was rewritten or erased, has
        expired, or has continued as new.
        """
        actor, each.needs_snapshot = each.actor, each.uses_snapshots
        actor.behavior.release(actor.state)
        actor.enter_edition(edition.edition, edition.first_sequence)
        _run(code, actor, actor.on_start)
        if actor.fault is None:
            actor.state.next_sequence = edition.first_sequence
        return actor.edition > 0 and actor.fault is None

    def _replay(self, code: UserCode, each: _Progress, page: History) -> bool:
        """Apply one page of events to an actor, and return whether another page must be read.

        Nothing is applied if the page left out an event for its size.
        """
        actor, types = each.actor, page.types.split(",") if page.types else []
        if actor.edition < 0:
            return False
        if each.may_need_snapshot:
            each.may_need_snapshot = False
            each.needs_snapshot = page.last + 1 >= actor.behavior.setup.config.snapshot_every
            if each.needs_snapshot:
                return True
        stop, count = min(self._span(each).stop, page.last + 1), each.count
        if page.too_wide > actor.state.next_sequence:
            each.count = page.too_wide - actor.state.next_sequence
            return True
        each.widest = max(page.widest * 5 // 4, _USUAL_BYTES)
        each.count = max(min(count * 8, _PAGE_BYTES // each.widest), 1)
        if page.too_wide >= 0:
            return True
        _run(code, actor, partial(_apply, actor, page, types, stop))
        each.events, actor.size = each.events + len(types), actor.size + len(page.payloads)
        return actor.fault is None and stop < min(self._stop, page.last + 1)


def _apply(actor: Actor, page: History, types: list[str], stop: int) -> None:
    """Check that a page of events is complete and undamaged, and apply it to the actor's state."""
    first = actor.state.next_sequence
    if first + len(types) < stop:
        raise CorruptRecord(f"{actor} lacks an event from sequence {first} to {stop - 1}")
    unchecked = len(types) - page.checked
    if page.checksum != checksums.of_history(
        *actor.address, first, types, page.payloads, unchecked
    ):
        raise CorruptRecord(f"an event of {actor} from sequence {first} to {stop - 1} is damaged")
    actor.behavior.evolver.replay(actor.state, types, page.payloads)


def _run(code: UserCode, actor: Actor, function: Callable[[], object]) -> None:
    if (error := code.fault_of(actor, function)) is not None:
        actor.on_failure(type(error), error, error.__traceback__)


def started(behavior: Behavior, key: str, code: UserCode | None = None) -> Actor:
    """Create an actor with its initial state. If that fails, the error is the actor's `fault`."""
    actor = Actor(behavior, key)
    # Creating the state may run user code, such as a field's default factory.
    _run(code or UserCode(), actor, actor.on_start)
    return actor


def catch_up(
    read: Read,
    actors: Iterable[Actor],
    telemetry: Telemetry,
    stop: int,
    *,
    snapshots: bool = True,
    code: UserCode | None = None,
    for_turn: bool = False,
) -> None:
    """Replay the actors' events up to the sequence `stop`, with no time limit."""
    replays = Replays(telemetry, stop, for_turn=for_turn)
    for actor in actors:
        if actor.fault is None:
            replays.add(actor, snapshots=snapshots)
    while replays:
        replays.advance(read, code or UserCode())


def load(read: Read, behavior: Behavior, key: str, telemetry: Telemetry, stop: int = NEVER) -> Any:
    """Rebuild an instance's state from the store, without using or changing the actor cache."""
    catch_up(read, [actor := started(behavior, key)], telemetry, stop)
    if actor.fault is not None:
        raise actor.fault
    return actor.state

"""Bringing actors up to date from snapshots and events, a bounded page at a time."""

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
from sagacity.journal.records import History
from sagacity.model import NEVER, Address
from sagacity.observability.telemetry import Telemetry

_PAGE_BYTES = 4 * 1024 * 1024
_USUAL_BYTES = 1024

Read = Callable[[], AbstractContextManager[Session]]
"""Lends a session. It is given back before any user's code runs."""


@dataclass(slots=True)
class _Progress:
    actor: Actor
    uses_snapshots: bool
    needs_snapshot: bool
    count: int = 128
    widest: int = _USUAL_BYTES
    """The next page has up to `count` events, of up to this many bytes each."""
    events: int = 0
    seconds: float = 0.0


class Replays:
    """Actors on their way to the sequence `stop`. One that cannot get there gets a `fault`."""

    def __init__(self, telemetry: Telemetry, stop: int = NEVER, *, for_turn: bool = False) -> None:
        self._telemetry, self._stop, self._for_turn = telemetry, stop, for_turn
        self._queue: deque[_Progress] = deque()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, actor: Actor, *, snapshots: bool = True) -> None:
        self._queue.append(_Progress(actor, snapshots, snapshots and not actor.state.next_sequence))

    def advance(self, read: Read, code: UserCode, *, small_only: bool = False) -> list[Actor]:
        """Replay one page, shared by the actors whose turn it is. Return those that are done.

        With `small_only`, an actor whose snapshot is large is left as it is, and is not done.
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
        done = []
        for index, each in enumerate(group):
            has_more = index in found and self._replay(code, each, found.pop(index))
            # The time of a read that several share goes to the first of them.
            each.seconds, began = each.seconds + time.perf_counter() - began, time.perf_counter()
            if has_more:
                self._queue.append(each)
                continue
            done.append(actor := each.actor)
            if self._for_turn and actor.fault is None and actor.state.next_sequence:
                _run(code, actor, partial(actor.behavior.prepare, actor.state))
            if each.events:
                cost = each.events, each.seconds
                self._telemetry.replayed(*actor.address, *cost, for_turn=self._for_turn)
        return done

    def _span(self, each: _Progress) -> Span:
        first = each.actor.state.next_sequence
        return Span(*each.actor.address, first, min(first + each.count, self._stop), each.widest)

    def _restore(
        self, read: Read, code: UserCode, group: list[_Progress], small_only: bool
    ) -> set[Actor]:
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
            if row.next_sequence > self._stop:
                continue
            if not row.state and small_only:
                left_out.add(actor)
                continue
            with read() as session:
                session.fill(row)
            # A snapshot is only a cache: the events say the same.
            code.fault_of(actor, partial(snapshots.restore, actor, row))
        for each in group:
            each.needs_snapshot = False
        return left_out

    def _replay(self, code: UserCode, each: _Progress, page: History) -> bool:
        """Return whether more events follow."""
        actor, types = each.actor, page.types.split(",") if page.types else []
        if page.edition != actor.edition:  # It begins again, as what it has read may be outdated.
            actor.behavior.release(actor.state)
            actor.edition, actor.saved, each.needs_snapshot = page.edition, 0, each.uses_snapshots
            _run(code, actor, actor.on_start)
            return actor.edition > 0 and actor.fault is None
        if actor.edition < 0:
            return False
        stop, count = min(self._span(each).stop, page.last + 1), each.count
        if page.too_wide > actor.state.next_sequence:
            each.count = page.too_wide - actor.state.next_sequence
            return True
        each.widest = max(page.widest * 5 // 4, _USUAL_BYTES)
        each.count = max(min(count * 8, _PAGE_BYTES // each.widest), 1)
        if page.too_wide >= 0:
            return True
        _run(code, actor, partial(_apply, actor, page, types, stop))
        each.events += len(types)
        return actor.fault is None and stop < min(self._stop, page.last + 1)


def _apply(actor: Actor, page: History, types: list[str], stop: int) -> None:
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
    actor = Actor(behavior, key)
    _run(code or UserCode(), actor, actor.on_start)  # A default's factory is a user's code.
    return actor


def catch_up(
    read: Read, actors: Iterable[Actor], telemetry: Telemetry, stop: int, *, snapshots: bool = True
) -> None:
    replays = Replays(telemetry, stop)
    for actor in actors:
        if actor.fault is None:
            replays.add(actor, snapshots=snapshots)
    while replays:
        replays.advance(read, UserCode())


def load(read: Read, behavior: Behavior, key: str, telemetry: Telemetry, stop: int = NEVER) -> Any:
    """An instance's state, apart from any live actor."""
    catch_up(read, [actor := started(behavior, key)], telemetry, stop)
    if actor.fault is not None:
        raise actor.fault
    return actor.state

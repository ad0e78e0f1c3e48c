"""Snapshots. They are taken between batches, when no lock is held, and written with the next one.

A snapshot costs in proportion to its state, so a large state waits for more events.
"""

from collections.abc import Callable

from sagacity.components.sizes import is_larger
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.user_code import UserCode
from sagacity.journal.checksums import sealed, unsealed
from sagacity.journal.records import SnapshotRow
from sagacity.journal.writes import Transaction
from sagacity.model import Address
from sagacity.observability.telemetry import Telemetry

_SMALL_ITEMS = 1_000
_ITEMS_PER_EVENT = 4
_ATTEMPT = b"\xc0"
"""Stands for the state while a snapshot is tried that may have killed an earlier process."""


def _row(actor: Actor, payload: bytes) -> tuple[SnapshotRow, int]:
    about = *actor.address, actor.state.next_sequence, actor.behavior.evolver.fingerprint
    return SnapshotRow(*about, sealed(payload, *about)), actor.edition


def restore(actor: Actor, row: SnapshotRow) -> None:
    payload = unsealed(row.state, row.component, row.key, row.next_sequence, row.fingerprint)
    if payload == _ATTEMPT:
        actor.next_snapshot = 2 * row.next_sequence
    else:
        actor.behavior.evolver.restore(actor.state, row.next_sequence, payload)
        actor.saved = row.next_sequence


class Snapshots:
    def __init__(self, every: int, partition: Callable[[str, str], int], telemetry: Telemetry):
        self.every = every
        self._partition, self._telemetry = partition, telemetry
        self._due: dict[Address, Actor] = {}
        self._unwritten: dict[Address, tuple[SnapshotRow, int]] = {}
        """Each with the edition of its stream."""
        self._refused: set[str] = set()
        self.taking: Actor | None = None

    def __bool__(self) -> bool:
        return bool(self._due or self._unwritten)

    def consider(self, actor: Actor) -> None:
        """It has had turns, and is at least `every` events past its snapshot."""
        if actor.state.next_sequence >= actor.next_snapshot:
            self._due[actor.address] = actor

    def take(self, code: UserCode, has_time: Callable[[], bool]) -> None:
        """Call this only while every actor's state is committed."""
        for address in [address for address in self._due if address not in self._unwritten]:
            actor = self._due.pop(address)
            if actor.fault is None and actor.edition >= 0:
                self._take(code, actor)
            if not has_time():
                return

    def _take(self, code: UserCode, actor: Actor) -> None:
        sequence, evolver = actor.state.next_sequence, actor.behavior.evolver
        events = sequence - actor.saved
        if is_larger(vars(actor.state), max(_ITEMS_PER_EVENT * events, _SMALL_ITEMS)):
            actor.next_snapshot = sequence + events
        elif actor.was_overdue:
            actor.was_overdue = False
            self._unwritten[actor.address], self._due[actor.address] = _row(actor, _ATTEMPT), actor
        else:
            actor.saved, self.taking, payloads = sequence, actor, []
            error = code.fault_of(actor, lambda: payloads.append(evolver.snapshot(actor.state)))
            if error is None:
                self._unwritten[actor.address], self.taking = _row(actor, payloads[0]), None
            else:
                self.refuse(actor, error)

    def refuse(self, actor: Actor, error: BaseException) -> None:
        self.taking = None
        if (name := actor.behavior.stored) not in self._refused:
            self._refused.add(name)
            self._telemetry.trouble("snapshot_refused", error, name)

    def parts(self) -> set[int]:
        return {self._partition(*address) for address in self._unwritten}

    def hand_over(self, tx: Transaction) -> list[SnapshotRow]:
        """Those for a batch to write. If it fails they are lost, which costs only a replay."""
        mine = [address for address in self._unwritten if self._partition(*address) in tx.parts]
        editions = {(row.component, row.key): row.edition for row in tx.session.editions(mine)}
        taken = [(*self._unwritten.pop(address), editions.get(address, 0)) for address in mine]
        return [row for row, edition, current in taken if edition == current]

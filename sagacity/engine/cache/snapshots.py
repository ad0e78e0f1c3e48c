"""Snapshots of actors' states: taken between batches with no lock held, and written by a batch.

A snapshot costs in proportion to the size of the state, so a large state is saved less often.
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
"""A marker that is stored in place of a snapshot, just before a risky attempt to take one.

An actor that already needed a snapshot when it was loaded may have crashed an earlier process while
being saved. If this attempt crashes too, the next process finds the marker, and takes no snapshot
until the stream is twice as long.
"""


def _row(actor: Actor, payload: bytes) -> tuple[SnapshotRow, int]:
    component, key = actor.address
    sequence, fingerprint = actor.state.next_sequence, actor.behavior.evolver.fingerprint
    state = sealed(payload, component, key, sequence, fingerprint)
    return SnapshotRow(component, key, sequence, fingerprint, state), actor.edition


def restore(actor: Actor, row: SnapshotRow) -> None:
    """Set an actor's state from a snapshot. For an `_ATTEMPT`, only delay its next snapshot."""
    payload = unsealed(row.state, row.component, row.key, row.next_sequence, row.fingerprint)
    if payload == _ATTEMPT:
        actor.next_snapshot = 2 * row.next_sequence
    else:
        actor.behavior.evolver.restore(actor.state, row.next_sequence, payload)
        actor.saved, actor.size = row.next_sequence, actor.behavior.actor_bytes + len(payload)


class Snapshots:
    """Decides which actors need a snapshot, takes the snapshots, and keeps them until written."""

    def __init__(self, every: int, partition: Callable[[str, str], int], telemetry: Telemetry):
        self.every = every
        self._partition, self._telemetry = partition, telemetry
        self._due: dict[Address, Actor] = {}
        self._unwritten: dict[Address, tuple[SnapshotRow, int]] = {}
        """The snapshots that wait to be written, each with its stream's edition when taken."""
        self._refused: set[str] = set()
        self.taking: Actor | None = None

    def __bool__(self) -> bool:
        return bool(self._due or self._unwritten)

    def consider(self, actor: Actor) -> None:
        """Queue a snapshot of an actor, unless its snapshots are put off until a later sequence.

        The caller has checked that the actor has at least `every` events since its last snapshot.
        """
        if actor.state.next_sequence >= actor.next_snapshot:
            self._due[actor.address] = actor

    def take(self, code: UserCode, has_time: Callable[[], bool]) -> None:
        """Take queued snapshots while there is time.

        Call this only between batches, when no actor's state has uncommitted changes.
        """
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
                actor.size = actor.behavior.actor_bytes + len(payloads[0])
            else:
                self.refuse(actor, error)

    def refuse(self, actor: Actor, error: BaseException) -> None:
        """Give up on a snapshot that failed. Log the error, once for each component."""
        self.taking = None
        if (name := actor.behavior.stored) not in self._refused:
            self._refused.add(name)
            self._telemetry.trouble("snapshot_refused", error, name)

    def parts(self) -> set[int]:
        return {self._partition(*address) for address in self._unwritten}

    def hand_over(self, tx: Transaction) -> list[SnapshotRow]:
        """Remove and return the waiting snapshots of the locked partitions, for `tx` to write.

        A snapshot is dropped if its stream was rewritten, erased or has expired since it was taken.

        If the batch fails, the snapshots are lost, which only makes a later replay longer.
        """
        mine = [address for address in self._unwritten if self._partition(*address) in tx.parts]
        editions = {(row.component, row.key): row.edition for row in tx.session.editions(mine)}
        taken = [(*self._unwritten.pop(address), editions.get(address, 0)) for address in mine]
        return [row for row, edition, current in taken if edition == current]

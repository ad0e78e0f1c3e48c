"""This process's leases, what it holds under them, and the takeover of other processes' leases.

A process has one lease for all its attempts in a partition, so the partition's lock guards the
lease, its holds and their runs together. A hold is a stored row. It names a run that has attempts
running in the process, or a permit that one of those attempts has. `jobs/leases.py` says when a
lease expires. Whoever finds an expired lease needs no workflow's code to take it over: it queues a
`HolderLost` for each run, and gives back each permit.
"""

from collections.abc import Callable
from operator import attrgetter

from sagacity.components.attempts import USED, HolderLost, Permit, signal_to, to_limit
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.leases import Terms
from sagacity.journal import leases
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, HoldRow, InboxRow, LeaseRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address, Message

_UNKNOWN, _RENEWAL = -1, attrgetter("renewal")
_NO_TICKETS = frozenset[int]()


class Lease:
    """This process's lease in one partition. Its times are in ticks."""

    def __init__(self, id: str, part: int) -> None:
        self.id, self.part = id, part
        self.holder = f"{id}/0"
        """The name under which runs record their attempts. It changes after each failed batch, so
        that an attempt of that batch is never taken for a later attempt with the same ticket."""
        self.until = self.renewal = 0
        """Before `until`, no other process can take the lease over."""
        self.offset = 0
        """The store's clock minus ticks, when the lease was last written."""
        self.holds: dict[Address, Hold] = {}
        self.permits = 0


class Hold:
    """Counts the attempts of one run that are running in this process, and are not lost."""

    __slots__ = "address", "attempts", "beating", "lease", "since", "stored"

    def __init__(self, address: Address, lease: Lease, since: int) -> None:
        self.address, self.lease = address, lease
        self.since = since
        """The tick since which the run has had a worker without a break."""
        self.attempts = 0
        self.stored = 0
        """The number of attempts in the stored row, 0 if there is no row, or `_UNKNOWN`."""
        self.beating: frozenset[int] = _NO_TICKETS
        """The tickets of the attempts that have sent a heartbeat."""

    def add_beating(self, ticket: int) -> None:
        self.beating, self.stored = self.beating | {ticket}, _UNKNOWN


class Holds:
    """Keeps the stored leases and holds of this process in step with its attempts."""

    def __init__(self, store: Store, terms: Terms, new_id: Callable[[], str]) -> None:
        self._terms, self._new_id = terms, new_id
        self.leases = [self._new_lease(part) for part in range(store.partitions)]
        self.in_use: list[Lease] = []
        """The leases under which something was held when the last batch ended."""
        self.renewal = NEVER
        """The tick at which to renew the first of those leases."""
        self.changed: dict[Hold, None] = {}
        """The holds whose counts the current batch may have changed, as an ordered set."""
        self._new_permits: list[HoldRow] = []
        self._old_permits: list[tuple[str, str, str, int]] = []
        self._renewed: dict[Lease, int] = {}
        """The leases that the current batch writes, each with its new `offset`."""
        self._failures = 0

    def _new_lease(self, part: int) -> Lease:
        return Lease(self._new_id()[-16:], part)

    def of(self, address: Address, lease: Lease) -> Hold:
        """Return a run's hold under a lease, for the current batch to change."""
        if (hold := lease.holds.get(address)) is None:
            hold = lease.holds[address] = Hold(address, lease, self._terms.tick)
        self.changed[hold] = None
        return hold

    def add_permit(self, run: Address, lease: Lease, permit: Permit) -> None:
        row = HoldRow(lease.id, *run, permit.ticket, lease.part, 0, permit.limit, permit.key)
        self._new_permits.append(row)

    def drop_permit(self, run: Address, lease: Lease, permit: Permit) -> None:
        self._old_permits.append((lease.id, *run, permit.ticket))

    def _is_due(self, lease: Lease, now: int) -> bool:
        """Whether to renew a lease. That is done a little early, so that leases share batches."""
        tick = self._terms.tick
        is_old = tick >= lease.renewal - self._terms.term // 6
        return is_old or abs(now - tick - lease.offset) > SECOND

    def begin_batch(self, tx: Transaction) -> list[Lease]:
        """Renew the locked partitions' leases that are in use, if that is due.

        Return the leases that another process has taken over instead. Each is replaced by a lease
        with a new id, which the `HolderLost` signals for the old id do not concern.
        """
        due = [e for e in self.in_use if e.part in tx.parts and self._is_due(e, tx.now)]
        if not due:
            return due
        kept, lost = leases.existing(tx.session, [lease.id for lease in due]), []
        for lease in due:
            if lease.id in kept:
                self._renewed[lease] = tx.now - self._terms.tick
            else:
                lease.until, self.leases[lease.part] = 0, self._new_lease(lease.part)
                lost.append(lease)
        return lost

    def write(self, tx: Transaction) -> None:
        """Write the batch's changes to the leases and holds."""
        gone, rows = self._old_permits, self._new_permits
        for hold in self.changed:
            lease = hold.lease
            if hold.attempts == hold.stored or lease is not self.leases[lease.part]:
                continue
            if hold.attempts:
                rows.append(row := HoldRow(lease.id, *hold.address, 0, lease.part, hold.attempts))
                if hold.beating:
                    row.beating = leases.as_text(hold.beating)
            else:
                gone.append((lease.id, *hold.address, 0))
        for part in {row.part for row in rows} if rows else ():
            if self._is_due(lease := self.leases[part], tx.now):
                self._renewed[lease] = tx.now - self._terms.tick
                if not lease.renewal:
                    leases.delete_idle(tx, part)
        if gone or rows:
            leases.write_holds(tx, gone, rows)
        if self._renewed:
            term = self._terms.term
            renewed = [LeaseRow(each.id, each.part, tx.now + term, term) for each in self._renewed]
            tx.write(Changes(rows=[*renewed]))

    def commit(self) -> None:
        for lease, offset in self._renewed.items():
            (lease.until, lease.renewal), lease.offset = self._terms.of_new_lease(), offset
        for hold in self.changed:
            hold.stored = hold.attempts
            if not hold.attempts:
                del hold.lease.holds[hold.address]
        self._forget_batch()

    def abort(self) -> None:
        """Note that the batch's commit failed, and so may or may not have happened."""
        self._failures += 1
        for hold in self.changed:
            hold.stored = _UNKNOWN
            hold.lease.holder = f"{hold.lease.id}/{self._failures}"
        self._forget_batch()

    def _forget_batch(self) -> None:
        self.changed, self._renewed, self._new_permits, self._old_permits = {}, {}, [], []
        self.in_use = [lease for lease in self.leases if lease.holds or lease.permits]
        self.renewal = min(map(_RENEWAL, self.in_use), default=NEVER)


class Takeovers:
    """Watches the leases of other processes, and takes over those that expire."""

    def __init__(self, store: Store, terms: Terms, time: Timekeeper, holds: Holds) -> None:
        self._partition, self._terms, self._time, self._holds = store.partition, terms, time, holds
        self.due = NEVER
        """When, on the store's clock, another process's lease may next run out."""
        self.parts: set[int] = set()
        """The partitions in which such a lease has run out."""

    def _of_others(self, session: Session) -> list[LeaseRow]:
        own = {lease.id for lease in self._holds.leases}
        return [row for row in leases.in_use(session) if row.holder not in own]

    def look(self, session: Session, now: int) -> None:
        self._note(self._of_others(session), now)

    def _note(self, rows: list[LeaseRow], now: int) -> None:
        self.parts = {row.part for row in rows if row.due <= now}
        self.due = min((row.due for row in rows if row.due > now), default=NEVER)

    def run(self, tx: Transaction) -> None:
        """In the locked partitions, make overdue or take over the leases that have run out."""
        kept, changes = [], Changes()
        for row in self._of_others(tx.session):
            if row.due > tx.now or row.part not in tx.parts:
                kept.append(row)
            elif grace := self._terms.grace(row.term, is_overdue=bool(row.is_overdue)):
                row.due, row.is_overdue = tx.now + grace, 1
                changes.rows.append(row)
                kept.append(row)
            else:
                messages = [_notice(hold, tx.now) for hold in leases.take_over(tx, row.holder)]
                changes.queued += [
                    InboxRow.of(each, self._partition(*each.address), tx.now) for each in messages
                ]
        tx.write(changes)
        self._note(kept, tx.now)


def _notice(hold: HoldRow, now: int) -> Message:
    """The message that tells a run or a limit that the process behind a hold is lost."""
    run = Address(hold.component, hold.key)
    if hold.limit_name is None:
        beating = tuple(sorted(leases.tickets_in(hold.beating)))
        return signal_to(run, HolderLost(hold.holder, hold.shift, beating), now)
    return to_limit(USED, Permit(hold.limit_name, hold.limit_key or "", hold.ticket), run, now)

"""How a running attempt learns that its run no longer wants it, as after a cancel.

Any process may run the turn that withdraws the attempt. That turn's batch adds the attempt's ticket
to the run's stored holds. A process that has attempts running reads its own holds soon after any
commit that it did not make, or whose outcome it does not know.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sagacity.engine.attempts.claims import AttemptClaim
from sagacity.engine.attempts.holds import Holds
from sagacity.journal import leases
from sagacity.journal.queries import Session
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, Address

_DELAY = SECOND // 4
"""How long after another's commit the holds are read. Most attempts have ended by then."""


class Stops:
    """Stores which attempts are withdrawn, and stops those that run in this process."""

    def __init__(self, holds: Holds, claims: Collection[AttemptClaim]) -> None:
        self._holds, self._claims = holds, claims
        self.withdrawn: defaultdict[Address, set[int]] = defaultdict(set)
        """By run, the tickets of the attempts that the current batch has withdrawn."""
        self.next_look = NEVER
        """The tick at which to call `look`."""

    def noticed_commit(self, tick: int) -> None:
        if self._claims:
            self.next_look = min(self.next_look, tick + _DELAY)

    def look(self, session: Session) -> None:
        holders = [lease.id for lease in self._holds.in_use]
        rows = leases.with_stopped(session, holders)
        self._stop({Address(r.component, r.key): leases.tickets_in(r.stopped) for r in rows})
        self.next_look = NEVER

    def write(self, tx: Transaction, begun: Iterable[AttemptClaim]) -> None:
        """Add the withdrawn tickets to the stored holds, once the batch has written its own holds.

        In this process's holds, the tickets of attempts that have ended are dropped.
        """
        own = {lease.id for lease in self._holds.leases}
        running = {(claim.address, claim.work.ticket) for claim in (*self._claims, *begun)}
        rows = leases.holds_of(tx.session, [*self.withdrawn])
        for row in rows:
            run = Address(row.component, row.key)
            tickets = leases.tickets_in(row.stopped) | self.withdrawn[run]
            if row.holder in own:
                tickets = {ticket for ticket in tickets if (run, ticket) in running}
            row.stopped = leases.as_text(tickets)
        leases.write_stopped(tx, rows)

    def commit(self, begun: Iterable[AttemptClaim]) -> None:
        """Stop the attempts that a committed batch has withdrawn. The function of an attempt that
        the same batch has `begun` is never called."""
        self._stop(self.withdrawn)
        for claim in begun:
            if claim.is_stopped:
                claim.begin_by = 0
        self.withdrawn.clear()

    def _stop(self, tickets: dict[Address, set[int]]) -> None:
        for claim in self._claims if tickets else ():
            if claim.work.ticket in tickets.get(claim.address, ()):
                claim.stop()

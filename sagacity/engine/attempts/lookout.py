"""Watching the store for the attempts that other processes have left to this process.

There are three kinds: attempts whose runs wait in a queue for a worker, attempts under a lease that
has run out, and attempts that wait for a limit which this code lacks. The queues for workers are
read after each commit by another process. The other two kinds are read in a slower review.
"""

from sagacity.engine.attempts.holds import Takeovers
from sagacity.engine.attempts.queues import RunQueues
from sagacity.engine.guards.revisions import Revisions
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.leases import Terms
from sagacity.journal import leases, run_queues
from sagacity.journal.queries import Session
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, POOLS, SECOND


class Lookout:
    """Decides when to read the stored queues and other processes' leases, and reads them."""

    def __init__(
        self,
        queues: RunQueues,
        takeovers: Takeovers,
        revisions: Revisions,
        terms: Terms,
        time: Timekeeper,
    ) -> None:
        self._queues, self._takeovers, self._revisions = queues, takeovers, revisions
        self._term, self._time = terms.term, time
        self.overdue_parts: set[int] = set()
        """The partitions in which another process's lease has run out."""
        self._may_have_queues = True
        """Whether another process may have put runs in the queues since the last look."""
        self._next_review, self._last_review = 0, -NEVER
        """The ticks of the next and the last look at other processes' leases and stranded runs."""

    def noticed_commit(self) -> None:
        """Note that something other than this dispatcher's batches has written to the store."""
        self._may_have_queues = True
        soon = self._last_review + min(self._term // 2, SECOND)
        self._next_review = min(self._next_review, soon)

    def forget(self) -> None:
        """Have the next look read everything again, as is needed after a failed commit."""
        self._may_have_queues, self._next_review = True, 0

    def must_look(self, tick: int) -> bool:
        return self._may_have_queues or tick >= min(self._next_review, self._revisions.next_doubt)

    def next_time(self) -> int:
        """The tick at which the next look, or a batch for a takeover, is needed."""
        if self._may_have_queues or self.overdue_parts:
            return 0
        return min(self._next_review, self._revisions.next_doubt)

    def look(self, session: Session, now: int, tick: int) -> None:
        """Find the work that other processes have left: queued runs, and leases that ran out."""
        if tick >= self._revisions.next_doubt:
            self._revisions.doubt(tick)
            self._may_have_queues = True
        if self._may_have_queues:
            self._queues.look(session)
            self._may_have_queues = False
        if tick >= self._next_review:
            self._takeovers.look(session, now)
            is_waiting = self._queues.workflows and self._queues.look_for_stranded(session, now)
            self._last_review = tick
            # A review finds only a batch of stranded runs, so the next review soon follows.
            pause = self._term // 10 if self._queues.has_stranded() else self._term
            self._next_review = tick + pause if is_waiting else NEVER
            self._note_leases(tick)

    def take_over(self, tx: Transaction, tick: int) -> bool:
        """Make overdue, or take over, the leases that have run out in the locked partitions.

        Return whether there was any such lease, in which case messages may have been stored.
        """
        if self.overdue_parts.isdisjoint(tx.parts):
            return False
        self._takeovers.run(tx)
        self._note_leases(tick)
        return True

    def _note_leases(self, tick: int) -> None:
        self.overdue_parts = self._takeovers.parts
        # Leases that are being renewed are not worth more than a look or two in each term.
        due = max(self._time.tick_of(self._takeovers.due), tick + self._term // 10)
        self._next_review = min(self._next_review, due)

    def is_idle(self, session: Session, *, takes_work: bool) -> bool:
        """Whether no process has an attempt of this process's workflows, and no attempt waits for a
        worker or for a limit that this code lacks. The scheduler knows about the other limits."""
        if not (workflows := self._queues.all_workflows):
            return True
        if takes_work and self._next_review == 0:
            return False
        queues = [(name, pool, NEVER) for name in workflows for pool in POOLS]
        return not (
            leases.any_held(session, workflows)
            or run_queues.first_runs(session, queues, 1)
            or self._queues.for_unknown_limits(session, 1)
        )

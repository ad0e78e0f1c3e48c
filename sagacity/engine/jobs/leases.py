"""A job's lease: how it is taken and renewed, when it expires, and what follows.

A lease is the stored side of a claim: the first row of the job's lane is CLAIMED for one term,
which is half of `claim_time`, and the holder keeps renewing it. A process that finds the term has
run out makes the row OVERDUE, and waits for one more term, because an outage or a clock jump may
have kept the holder from renewing. The lease expires, and the job is lost, if the row is still
OVERDUE after a whole term that had no outage and no large clock jump.
"""

from contextlib import suppress
from typing import NamedTuple, cast

from sagacity import limits
from sagacity.components.protocols import RunsJobs
from sagacity.components.turn import Turn
from sagacity.config import Config
from sagacity.engine.guards.poison import ALONE, IN_CROWD
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.claims import Claim
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal import inbox
from sagacity.model import NEVER, SECOND


class Lease(NamedTuple):
    """The times of a lease that has just been written, in ticks."""

    until: int
    """The tick before which no other process can take the job."""
    renewal: int
    """The tick at which the lease should be renewed."""


class Leases:
    """Writes this process's leases, and expires the leases that their holders have not renewed."""

    def __init__(self, config: Config, time: Timekeeper) -> None:
        self._time = time
        self.term = int(config.claim_time * SECOND / 2)
        self.tick = 0
        """The tick at which the current batch began."""

    def write(self, lane: Lane, work: UnitOfWork, claim: Claim, renew_within: int = 0) -> Lease:
        """Take or renew the lease of a claim."""
        row, deadline = lane.entries[0].row_to_write(), self.stored_deadline(claim, work)
        inbox.claim(row, claim.token, until=work.now + self.term, deadline=deadline)
        pause = min(self.term // 3, renew_within or NEVER)
        return Lease(until=self.tick + 2 * self.term, renewal=self.tick + pause)

    def stored_deadline(self, claim: Claim, work: UnitOfWork) -> int:
        """The time at which a job times out, on the store's clock."""
        return limits.later(work.now, claim.deadline - self.tick)

    def expire(self, lane: Lane, work: UnitOfWork) -> None:
        """Handle a lease that was not renewed in time: mark it overdue, or if it has been overdue
        for a whole term with no outage or clock jump, give its job up as lost."""
        row = lane.entries[0].row_to_write()
        wait = self._time.steady_since + self.term - self.tick
        if inbox.state_of(row) is not inbox.State.OVERDUE:
            inbox.make_overdue(row, work.now + self.term)
        elif wait > 0:
            inbox.make_overdue(row, work.now + wait)
        else:
            lose(lane, work, timed_out=work.now >= row.deadline)


def next_job(lane: Lane) -> list[Entry]:
    """The messages of a lane's next job.

    A message whose earlier job was lost runs on its own, in case that message crashed the process.
    """
    size = cast(RunsJobs, lane.behavior).job_size
    return lane.runnable()[: 1 if lane.entries[0].crash_count else size]


def lose(lane: Lane, work: UnitOfWork, *, timed_out: bool) -> None:
    """Give a lane's job up as lost: it timed out, its lease expired, or its runtime is closing.

    The job's component may consume the message, as a workflow step does by telling its run.
    Otherwise the job's messages run again, as suspects of a crash: see `guards/poison.py`.
    """
    head, effects = lane.entries[0], None
    with suppress(Exception):
        # If `lost` raises, leave the message to run again. Making its next job meets the same
        # error, and the message is then retried, held or dead-lettered.
        behavior, deadline = cast(RunsJobs, lane.behavior), head.row_to_write().deadline
        effects = behavior.lost(Turn(head.message, work.now), timed_out, deadline)
    if effects is not None:
        work.accept(lane, head, effects)
        return
    for entry in next_job(lane):
        row = entry.row_to_write()
        row.starts = max(row.starts + 1, ALONE) if row.starts else IN_CROWD
        if entry is head:
            inbox.make_ready(row, work.now)
        else:
            inbox.put_behind(row)

"""Leases: how long they last, when they expire, and what follows for a job.

A lease is the stored side of a claim. It is taken for one term, which is half of `claim_time`, and
its holder keeps renewing it. A process that finds the term has run out makes the lease overdue, and
waits for one more term, because an outage or a clock jump may have kept the holder from renewing.
The lease expires if it is still overdue after a whole term that had no outage and no large clock
jump.

A job's lease is the first row of its lane. Attempts share leases: see `attempts/holds.py`.
"""

from typing import cast

from sagacity.components.protocols import RunsJobs
from sagacity.config import Config
from sagacity.engine.guards.poison import ALONE, IN_CROWD
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.journal import inbox
from sagacity.model import SECOND


class Terms:
    """The timing of leases."""

    def __init__(self, config: Config, time: Timekeeper) -> None:
        self._time = time
        self.term = int(config.claim_time * SECOND / 2)
        self.tick = 0
        """The tick at which the current batch began."""

    def of_new_lease(self) -> tuple[int, int]:
        """For a lease that the current batch writes, return the tick before which no other process
        can take it over, and the tick at which to renew it."""
        return self.tick + 2 * self.term, self.tick + self.term // 3

    def grace(self, term: int, *, is_overdue: bool) -> int:
        """How much longer to wait for a lease whose time has run out, or 0 if it has expired."""
        return max(self._time.steady_since + term - self.tick, 0) if is_overdue else term


def expire(lane: Lane, terms: Terms, now: int) -> None:
    """Handle a job's lease that was not renewed in time: make it overdue, or else give the job up.

    The job's messages then run again, as suspects of a crash: see `guards/poison.py`.
    """
    row = lane.entries[0].row_to_write()
    if grace := terms.grace(terms.term, is_overdue=inbox.state_of(row) is inbox.State.OVERDUE):
        inbox.make_overdue(row, now + grace)
        return
    for entry in next_job(lane):
        each = entry.row_to_write()
        each.starts = max(each.starts + 1, ALONE) if each.starts else IN_CROWD
        if each is row:
            inbox.make_ready(each, now)
        else:
            inbox.put_behind(each)


def next_job(lane: Lane) -> list[Entry]:
    """The messages of a lane's next job.

    A message whose earlier job was lost runs on its own, in case that message crashed the process.
    """
    size = cast(RunsJobs, lane.behavior).job_size
    return lane.runnable()[: 1 if lane.entries[0].crash_count else size]

"""What a round does in the lanes of jobs. `Jobs.run` is the entry point.

A job handles messages on a worker, where it may do I/O. One round claims the job, the job starts
once that round has committed, and a later round stores its report.
"""

import functools
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import cast

from sagacity.components.protocols import Job, Lookups, Report, RunsJobs, Subscribes
from sagacity.components.turn import Effects, Turn
from sagacity.engine.cache.reads import Reads
from sagacity.engine.guards.guards import Guards
from sagacity.engine.guards.poison import ALONE
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs.claims import Claims, JobClaim
from sagacity.engine.jobs.leases import Terms, expire, next_job
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.engine.lanes.feeds import give_back
from sagacity.engine.lanes.lanes import Lane
from sagacity.engine.lanes.retries import supervise
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal import inbox
from sagacity.model import THREAD, Address, Message


class Jobs:
    """Starts one process's jobs, keeps their claims alive, and stores their reports."""

    def __init__(
        self,
        slots: WorkerSlots,
        terms: Terms,
        time: Timekeeper,
        guards: Guards,
        new_id: Callable[[], str],
    ) -> None:
        self.slots, self._terms, self._guards, self._new_id = slots, terms, guards, new_id
        self.claims = Claims(slots, time.ticks)
        self.isolated: Address | None = None
        """The lane of a job that is suspected of killing the process, and so runs alone. No other
        job or attempt starts while the suspect waits for the running work to end, or while the
        suspect runs. Each of those two phases keeps other work out for at most `claim_time`."""
        self._isolated_until = 0
        self._has_refused_for_isolation = False
        self._may_claim = False
        self._taken_up = 0
        """How many async jobs were claimed since the last call of `appetite`."""

    def begin_batch(self, parts: Collection[int], *, may_claim: bool) -> Collection[Address]:
        """Return the lanes that the batch must visit: those whose claims need attention, and the
        lane `isolated`."""
        self._may_claim = may_claim
        attended = self.claims.begin_batch(parts) if self.claims else ()
        return [*attended, self.isolated] if self.isolated else attended

    def is_isolating(self, tick: int) -> bool:
        """Whether other work must not start: see `isolated`."""
        return self.isolated is not None and tick < self._isolated_until

    def lift_refusals(self, tick: int) -> bool:
        """Clear `slots.refused` if a worker slot has come free since the last call, or if the
        isolation that caused a refusal is over. Return whether any refusal was lifted."""
        slots = self.slots
        has_freed, slots.has_freed = slots.has_freed, False
        is_isolation_over = self._has_refused_for_isolation and not self.is_isolating(tick)
        if not (slots.refused and (has_freed or is_isolation_over)):
            return False
        slots.refused.clear()
        self._has_refused_for_isolation = False
        return True

    def appetite(self) -> int:
        """How many due jobs to read from the store: one for each free thread, or more if recent
        jobs needed no thread."""
        taken_up, self._taken_up = self._taken_up, 0
        return max(self.slots.free[THREAD], 2 * taken_up)

    def run(self, lanes: list[Lane], work: UnitOfWork, reads: Reads) -> None:
        """Do a round's work in lanes of jobs."""
        ready = [lane for lane in lanes if self._attend(lane, work)]
        lookups = _lookups(reads)
        for lane in self.slots.in_order(ready):
            if self._may_start(lane):
                self._start(lane, work, reads, lookups)
        for lane in lanes:
            behavior = lane.behavior
            if isinstance(behavior, Subscribes) and behavior.has_one_lane and _has_failed(lane):
                give_back(reads.tx.session, lane, work.changes, work.partition)

    # Jobs that have been claimed

    def _attend(self, lane: Lane, work: UnitOfWork) -> bool:
        """Store, renew or expire the lane's claims, or drop its job if that has been discarded.

        Return whether the lane has an unclaimed job that is due to start.
        """
        head = next(iter(lane.runnable()), None)
        token = inbox.claim_token(head.row) if head and head.row else ""
        attended = self.claims.of_lane(lane.address)
        if (ours := self.claims.get(token)) is not None and ours.lost:
            ours = None
        is_open = False
        if ours is not None:
            self._attend_own(lane, work, ours)
        elif head and token:
            if head.is_due(work.now):
                expire(lane, self._terms, work.now)
        elif head:
            is_open = not _drop_discarded(lane, work) and head.is_due(work.now)
        for claim in attended:
            if claim is not ours:
                self._attend_lost(claim)
        if lane.address == self.isolated:
            is_running = ours is not None and ours.report is None
            if not (is_running or (is_open and lane.entries[0].crash_count >= ALONE)):
                self.isolated = None
        return is_open

    def _attend_own(self, lane: Lane, work: UnitOfWork, claim: JobClaim) -> None:
        """Handle a claim that this process still holds: store the job's report if there is one.

        Without a report, renew the lease. If the runtime is closing, leave the job to another
        process instead. That is no crash, so it does not count against the job's messages.
        """
        if (report := claim.report) is not None:
            self.claims.reported(claim)
            _store_report(lane, work, report, claim)
        elif self.claims.is_releasing:
            self.claims.given_up(claim)
            inbox.unclaim(lane.entries[0].row_to_write(), work.now)
        else:
            self.claims.renewed(claim, *self._write_lease(lane, work, claim))

    def _attend_lost(self, claim: JobClaim) -> None:
        """Handle a claim that this process no longer holds. Keep it until its job has ended, and
        then drop its report: the lane's messages may be another process's by now."""
        claim.lost = True
        if claim.report is None:
            self.claims.given_up(claim)
        else:
            self.claims.reported(claim)

    def _write_lease(self, lane: Lane, work: UnitOfWork, claim: JobClaim) -> tuple[int, int]:
        inbox.claim(lane.entries[0].row_to_write(), claim.token, until=work.now + self._terms.term)
        return self._terms.of_new_lease()

    # Jobs that could start

    def _may_start(self, lane: Lane) -> bool:
        """Whether this batch may claim the lane's job.

        A job that is suspected of killing the process waits to run alone, and other jobs wait for
        that job: see `isolated`.
        """
        if not self._may_claim or lane.address.component in self.slots.refused:
            return False
        head, tick = lane.entries[0], self._terms.tick
        is_suspect, is_its_turn = head.crash_count >= ALONE, lane.address == self.isolated
        is_isolating, is_quiet = self.is_isolating(tick), self.slots.is_empty()
        if is_suspect and not (is_its_turn or is_isolating):
            self._isolate(lane)
            is_its_turn = is_isolating = True
        if is_its_turn and (is_quiet or not is_isolating):
            return True
        # A suspect that has stepped aside is running, although it has no slot.
        if is_isolating and (not is_quiet or self.claims.is_running(self.isolated)):
            self.slots.refused.add(lane.address.component)
            self._has_refused_for_isolation = True
        return not is_isolating

    def _isolate(self, lane: Lane) -> None:
        """Keep other work out for `claim_time`, so that the lane's job can run alone."""
        self.isolated, self._isolated_until = lane.address, self._terms.tick + 2 * self._terms.term

    def _start(self, lane: Lane, work: UnitOfWork, reads: Reads, lookups: Lookups) -> None:
        """Have the lane's component make its job, which runs user code, and claim the job."""
        head, messages = lane.entries[0], [entry.message for entry in next_job(lane)]
        try:
            self._guards.screen(head).raise_error()
            reads.code.running = head.message
            job = cast(RunsJobs, lane.behavior).job(messages, lookups)
            reads.code.leave()
        except BaseException as error:
            reads.leave_after(error)
            supervise(work, lane, head, error)
        else:
            self._claim(lane, work, job)

    def _claim(self, lane: Lane, work: UnitOfWork, job: Job) -> None:
        """Claim a job. If no worker slot is free, stop polling its component until one is."""
        if not self.slots.room(lane.address.component, job.pool):
            self.slots.refuse(lane.address.component, job.pool)
            return
        messages = [entry.message for entry in next_job(lane)]
        claim = JobClaim(self.claims, self._new_id(), lane.address, lane.part, job, messages)
        claim.until, claim.renewal = self._write_lease(lane, work, claim)
        self.claims.started(claim)
        if lane.address == self.isolated:
            self._isolate(lane)
        self._taken_up += job.is_async


def _lookups(reads: Reads) -> Lookups:
    """Build the store queries that a component may use while it makes a job."""
    session = reads.tx.session

    def has_earlier(event: Message) -> bool:
        assert event.source is not None
        stream, position = event.source.address, event.position or 0
        return reads.query(lambda: session.has_earlier(event.component, stream, position))

    return Lookups(
        commit_counts=functools.cache(
            lambda name: reads.query(lambda: session.commit_counts(name))
        ),
        has_earlier=has_earlier,
    )


def _store_report(lane: Lane, work: UnitOfWork, report: Report, claim: JobClaim) -> None:
    """Consume the messages that a job handled. If it failed at the next message, retry or
    dead-letter that message as `supervise` decides.

    A job that handled nothing and raised nothing is made ready to be claimed again.
    """
    # Several partitions may send to a lane, so a message may have come between the job's messages.
    # The job's messages behind the newcomer then run again.
    for index, (entry, id) in enumerate(zip(lane.entries, claim.ids, strict=False)):
        if entry.message.id != id and index <= report.done:
            report = Report(index, report.effects)
            break
    for index, entry in enumerate(lane.entries[: report.done]):
        work.accept(lane, entry, Effects() if index else report.effects)
    if report.error is not None:
        failed = lane.entries[report.done]
        row = failed.row_to_write()
        if row.discarded or failed.message.edition != claim.editions[report.done]:
            # The message was erased or rewritten while the job ran. Make it ready again without
            # storing the error, which may quote the old data.
            inbox.make_ready(row, work.now)
        else:
            supervise(work, lane, failed, report.error)
    elif not report.done:
        inbox.unclaim(lane.entries[0].row_to_write(), work.now)


def _drop_discarded(lane: Lane, work: UnitOfWork) -> bool:
    """Consume an unclaimed job's message, and return True, if the message was discarded."""
    head, effects = lane.entries[0], Effects()
    if not (head.row and head.row.discarded):
        return False
    with suppress(Exception):  # An operator must be able to discard an unreadable message.
        effects = lane.behavior.discarded(Turn(head.message, work.now))
    work.accept(lane, head, effects)
    return True


def _has_failed(lane: Lane) -> bool:
    row = lane.entries[lane.done].row if lane.done < len(lane.entries) else None
    return row is not None and inbox.state_of(row) in (inbox.State.HELD, inbox.State.RETRYING)

"""What a round does in the lanes of jobs and limits. `Jobs.run` is the entry point.

A job handles messages on a worker, where it may do I/O. One round claims the job, the job starts
once that round has committed, and a later round stores its report. Behind a job's message, its
lane may hold notes about the job: a cancellation, or a permit from a limit.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import cast

from sagacity import limits
from sagacity.components.protocols import (
    GrantsPermits,
    Job,
    Lookups,
    Report,
    RunsJobs,
    Setup,
    Subscribes,
)
from sagacity.components.turn import Effects, Turn
from sagacity.engine.cache.actor_cache import NotLoaded
from sagacity.engine.cache.reads import Reads
from sagacity.engine.guards.guards import Guards
from sagacity.engine.guards.poison import ALONE
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs import permits
from sagacity.engine.jobs.claims import Claim, Claims
from sagacity.engine.jobs.leases import Leases, lose, next_job
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.engine.lanes.feeds import give_back
from sagacity.engine.lanes.lanes import Lane
from sagacity.engine.lanes.retries import supervise
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.errors import WorkersExhausted
from sagacity.journal import inbox
from sagacity.model import NEVER, NOTE, PERMIT, SECOND, URGENT, Address, Message
from sagacity.observability.telemetry import Telemetry


class Jobs:
    """Starts one process's jobs, keeps their claims alive, and stores their reports."""

    def __init__(
        self,
        setup: Setup,
        time: Timekeeper,
        guards: Guards,
        new_id: Callable[[], str],
        telemetry: Telemetry,
    ) -> None:
        self._time, self._guards, self._new_id, self._telemetry = time, guards, new_id, telemetry
        self._late_wait = int(setup.config.late_result_wait * SECOND)
        self._leases = Leases(setup.config, time)
        self.slots = WorkerSlots(setup)
        self.claims = Claims(self.slots, time.ticks)
        self.isolated: Address | None = None
        """The lane of a job that is suspected of killing the process, and so runs alone. No other
        job starts while the suspect waits for the running jobs to end, or while the suspect runs.
        Each of those two phases keeps other jobs out for at most `claim_time`."""
        self._isolated_until = 0
        self._may_claim = False
        self._taken_up = 0
        """How many due jobs were dealt with since the last call of `appetite` without taking a
        thread: they were async, were delayed, or asked for a permit."""
        self._stuck: set[tuple[str, str]] = set()
        """The jobs, by component and name, that have been logged for keeping too many threads."""

    def begin_batch(self, parts: Collection[int], *, may_claim: bool) -> Collection[Address]:
        """Return the lanes that the batch must visit: those whose claims need attention, and the
        lane `isolated`."""
        self._may_claim, self._leases.tick = may_claim, self._time.ticks()
        attended = self.claims.begin_batch(parts) if self.claims else ()
        return [*attended, self.isolated] if self.isolated else attended

    def appetite(self) -> int:
        """How many due jobs to read from the store: one for each free thread, or more if recent
        jobs needed no thread."""
        taken_up, self._taken_up = self._taken_up, 0
        return max(self.slots.free_threads(), 2 * taken_up)

    def run(
        self,
        lanes: list[Lane],
        work: UnitOfWork,
        reads: Reads,
        for_parents: Mapping[Address, list[Message]],
    ) -> None:
        """Do a round's work in lanes of jobs and limits.

        `for_parents` maps a step's lane to the messages that are queued for the step's workflow
        run. A cancellation among those messages keeps the step from starting.
        """
        for lane in lanes:
            if isinstance(lane.behavior, GrantsPermits):
                permits.grant(reads.tx, lane, work, self._time)
        lanes = [lane for lane in lanes if isinstance(lane.behavior, RunsJobs)]
        ready = [
            lane for lane in lanes if self._attend(lane, work, for_parents.get(lane.address, ()))
        ]
        lookups, session = _lookups(reads), reads.tx.session
        for lane in self.slots.in_order(ready):
            if self._may_start(lane) and not self._guards.leaves_to_newer_code(
                session, lane, lane.entries[0], work
            ):
                self._start(lane, work, reads, lookups)
        for lane in lanes:
            _consume_notes(lane, work)
            behavior = lane.behavior
            if isinstance(behavior, Subscribes) and behavior.has_one_lane and _has_failed(lane):
                give_back(session, lane, work.changes, work.partition)

    # Jobs that have been claimed

    def _attend(self, lane: Lane, work: UnitOfWork, for_parent: Sequence[Message]) -> bool:
        """Store, renew or expire the lane's claims, or drop its job if that is no longer wanted.

        Return whether the lane has an unclaimed job that is due to start.
        """
        head = next(iter(lane.runnable()), None)
        is_job = head is not None and head.message.kind not in (NOTE, PERMIT)
        token = inbox.claim_token(head.row) if head and head.row else ""
        attended = self.claims.of_lane(lane.address)
        if (ours := self.claims.get(token)) is not None and ours.lost:
            ours = None
        if token and any(each.message.kind == NOTE for each in lane.entries):
            self.claims.withdraw(token)
        is_open = False
        if ours is not None:
            self._attend_own(lane, work, ours)
        elif head and token:
            if head.is_due(work.now):
                self._leases.expire(lane, work)
        elif head and is_job:
            is_open = not _drop_unwanted(lane, work, for_parent) and permits.is_due(lane, work.now)
        for claim in attended:
            if claim is not ours:
                self._attend_lost(lane, work, claim)
        if lane.address == self.isolated:
            is_running = ours is not None and ours.report is None
            if not (is_running or (is_open and lane.entries[0].crash_count >= ALONE)):
                self.isolated = None
        return is_open

    def _attend_own(self, lane: Lane, work: UnitOfWork, claim: Claim) -> None:
        """Handle a claim that this process still holds: store the job's report if there is one.

        Without a report, renew the lease. If the job has timed out or the runtime is closing, give
        the job up as lost instead.
        """
        report, is_late = claim.report, self._leases.tick >= claim.deadline
        if report is not None and claim.deadline:
            self.claims.reported(claim)
            _store_report(lane, work, report, claim.editions)
        elif is_late or self.claims.is_releasing:
            self.claims.given_up(claim)
            row = lane.entries[0].row_to_write()
            row.deadline = self._leases.stored_deadline(claim, work)
            lose(lane, work, timed_out=is_late)
            if report is None:  # The job's function is still running in this process.
                permits.keep(lane, limits.later(max(row.deadline, work.now), self._late_wait))
        else:
            permit = claim.permit
            if permit is not None and claim.has_begun:
                permits.begun(lane, work, permit)
                permit = None
            lease = self._leases.write(lane, work, claim)
            self.claims.renewed(claim, lease.until, lease.renewal, permit)

    def _attend_lost(self, lane: Lane, work: UnitOfWork, claim: Claim) -> None:
        """Handle a claim that this process no longer holds. The lane's messages are not consumed.

        If the job has ended, send the messages of its report, such as a step's late result.
        Otherwise mark the claim as lost, and keep it until the report comes.
        """
        claim.lost = True
        if (report := claim.report) is None:
            self.claims.given_up(claim)
        else:
            self.claims.reported(claim)
            work.send(lane, report.effects.messages)
            # Only a workflow step's report has messages, and its rows must be stored with them:
            # they describe the result's type, for example. A projector's rows record its progress,
            # which a lost job must not change.
            if report.effects.messages:
                work.changes.rows += report.effects.rows
            permits.keep(lane, work.now)

    # Jobs that could start

    def _may_start(self, lane: Lane) -> bool:
        """Whether this batch may claim the lane's job.

        A job that is suspected of killing the process waits to run alone, and other jobs wait for
        that job: see `isolated`.
        """
        if not self._may_claim:
            return False
        head, tick, patience = lane.entries[0], self._leases.tick, 2 * self._leases.term
        if lane.address.component in self.slots.refused and head.message.not_before != URGENT:
            # The component has no free worker slot, so skip the cost of making the job.
            self._refuse(lane)
            return False
        is_suspect, is_its_turn = head.crash_count >= ALONE, lane.address == self.isolated
        is_isolating = self.isolated is not None and tick < self._isolated_until
        if is_suspect and not (is_its_turn or is_isolating):
            self.isolated, self._isolated_until = lane.address, tick + patience
            is_its_turn = is_isolating = True
        if is_its_turn and (self.claims.is_quiet() or not is_isolating):
            self._isolated_until = tick + patience
            return True
        if is_isolating and not self.claims.is_quiet():
            self._refuse(lane)
        return not is_isolating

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
            if not isinstance(error, NotLoaded):
                supervise(work, lane, head, error)
        else:
            self._claim(lane, work, job)

    def _claim(self, lane: Lane, work: UnitOfWork, job: Job) -> None:
        """Claim a job, unless it must wait for a permit, for a worker slot, or for earlier calls of
        its function to free their threads."""
        component = lane.address.component
        if job.limit is not None and not permits.has_or_asks(lane, work, job.limit):
            pass
        elif threads := self.slots.stuck(component, job):
            self._put_off(lane, work, job, threads)
        elif self.slots.has_room(component, job):
            self._stuck.discard((component, job.name))
            timeout = NEVER if job.timeout is None else job.timeout * SECOND
            claim = Claim(
                token=self._new_id(),
                address=lane.address,
                part=lane.part,
                job=job,
                ticks=self._time.ticks,
                announce=self.claims.announce,
                deadline=limits.later(self._leases.tick, timeout),
                permit=job.limit,
                editions=[entry.message.edition for entry in next_job(lane)],
            )
            # The batch that first renews the lease also tells the job's limit that the job has
            # begun. Under a rate limit, renew early, since the permit's window starts only then.
            window = permits.window(lane, job.limit) if job.limit else 0
            claim.until, claim.renewal = self._leases.write(lane, work, claim, window // 10)
            self.claims.started(claim)
            self._taken_up -= not job.is_async
        else:
            self._refuse(lane)
            return
        self._taken_up += 1

    def _refuse(self, lane: Lane) -> None:
        """Until a worker slot is free, poll the lane's component for urgent messages only."""
        self.slots.refused.add(lane.address.component)
        if (head := lane.entries[0]).row and head.row.due == URGENT:
            inbox.lower_priority(head.row_to_write())

    def _put_off(self, lane: Lane, work: UnitOfWork, job: Job, threads: int) -> None:
        """Delay a job because too many earlier calls of its function still hold threads."""
        error = WorkersExhausted(
            f"{threads} calls of {job.name} have not returned, so no more of them get a worker"
        )
        inbox.make_ready(lane.entries[0].row_to_write(), work.now + self._leases.term, str(error))
        if (name := (lane.address.component, job.name)) not in self._stuck:
            self._stuck.add(name)
            self._telemetry.trouble("workers_exhausted", error, lane.address.component)


def _lookups(reads: Reads) -> Lookups:
    """Build the store queries that a component may use while it makes a job."""
    session = reads.tx.session

    def has_earlier(event: Message) -> bool:
        assert event.source is not None
        stream, position = event.source.address, event.position or 0
        return reads.query(lambda: session.has_earlier(event.component, stream, position))

    return Lookups(
        state=reads.state,
        commit_counts=functools.cache(
            lambda name: reads.query(lambda: session.commit_counts(name))
        ),
        has_earlier=has_earlier,
    )


def _store_report(lane: Lane, work: UnitOfWork, report: Report, editions: Sequence[int]) -> None:
    """Consume the messages that a job handled. If it failed at the next message, retry or
    dead-letter that message as `supervise` decides.

    A job that handled nothing and raised nothing is made ready to be claimed again.
    """
    for index, entry in enumerate(lane.entries[: report.done]):
        work.accept(lane, entry, Effects() if index else report.effects)
    if report.error is not None:
        failed = lane.entries[report.done]
        row = failed.row_to_write()
        if row.discarded or failed.message.edition != editions[report.done]:
            # The message was erased or rewritten while the job ran. Make it ready again without
            # storing the error, which may quote the old data.
            inbox.make_ready(row, work.now)
        else:
            supervise(work, lane, failed, report.error)
    elif not report.done:
        inbox.unclaim(lane.entries[0].row_to_write(), work.now)


def _drop_unwanted(lane: Lane, work: UnitOfWork, for_parent: Sequence[Message]) -> bool:
    """Consume an unclaimed job's message, and return True, if it was discarded or cancelled."""
    head, behavior = lane.entries[0], cast(RunsJobs, lane.behavior)
    turn, effects = Turn(head.message, work.now), None
    if head.row and head.row.discarded:
        effects = Effects()
        with suppress(Exception):  # An operator must be able to discard an unreadable message.
            effects = behavior.discarded(turn)
    elif behavior.notes and (news := [*for_parent, *(e.message for e in lane.entries[1:])]):
        with suppress(Exception):
            effects = behavior.withdrawn(turn, news)
    if effects is not None:
        permits.withdraw(lane, work)
        work.accept(lane, head, effects)
    return effects is not None


def _consume_notes(lane: Lane, work: UnitOfWork) -> None:
    """Consume the due notes that no longer have a job ahead of them, and give permits back.

    If the lane's job is instead still held for a permit that has now arrived, end that hold.
    """
    has_run = lane.done > 0 and bool(lane.entries[0].row and lane.entries[0].row.deadline)
    for entry in lane.runnable()[lane.done :]:
        if entry.message.kind not in (PERMIT, NOTE):
            if not lane.done and permits.is_waiting(entry) and permits.is_granted(lane):
                # The job has its permit, and now waits only for a worker slot.
                inbox.make_ready(entry.row_to_write(), work.now)
            return
        if not entry.is_due(work.now):
            return
        if entry.message.kind == PERMIT:
            permits.give_back(lane, work, entry, has_run)
        lane.done += 1


def _has_failed(lane: Lane) -> bool:
    row = lane.entries[lane.done].row if lane.done < len(lane.entries) else None
    return row is not None and inbox.state_of(row) in (inbox.State.HELD, inbox.State.RETRYING)

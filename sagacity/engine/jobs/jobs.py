"""Jobs: messages that are handled on a worker, under a claim that its process keeps renewing.

The claim is the `owner` and `due` of the lane's first row. Whoever finds that row overdue puts a
question mark before its owner, and waits once more: the cause may be an outage, or a step of the
clock. The job is lost only if the mark is still there after a time with neither.

Behind a job's message its lane may hold notes about it: a cancellation, or a limit's permit.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import cast

from sagacity import limits
from sagacity.components.protocols import Job, Lookups, Report, RunsJobs, Setup
from sagacity.components.turn import Effects, Turn
from sagacity.engine.guards.poison import ALONE, IN_CROWD
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.jobs import permits
from sagacity.engine.jobs.claims import Claim, Claims
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.retries import supervise
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.errors import WorkersExhausted
from sagacity.model import NEVER, NOTE, PERMIT, SECOND, URGENT, Address, Message
from sagacity.observability.telemetry import Telemetry

_QUESTIONED = "?"


class Jobs:
    """What a round does in the lanes of jobs."""

    def __init__(
        self, setup: Setup, time: Timekeeper, new_id: Callable[[], str], telemetry: Telemetry
    ) -> None:
        self.time, self._new_id, self._telemetry = time, new_id, telemetry
        config = setup.config
        self._term = int(config.claim_time * SECOND / 2)
        self._late_wait = int(config.late_result_wait * SECOND)
        self.slots = WorkerSlots(setup)
        self.claims = Claims(self.slots, time.ticks)
        self.isolated: Address | None = None
        self._isolated_until = 0
        """A suspect's job waits for the others to end, and then keeps new ones out, each for at
        most `claim_time`. So the others are not lost with it if it kills the process."""
        self._may_claim = False
        self._tick = self._taken_up = 0
        """How many jobs were dealt with since the last poll, and needed no thread."""
        self._stuck: set[tuple[str, str]] = set()

    def begin(self, parts: Collection[int], *, may_claim: bool) -> Collection[Address]:
        """Begin a batch. Return the lanes that it must attend to."""
        self._may_claim, self._tick = may_claim, self.time.ticks()
        attended = self.claims.begin_batch(parts) if self.claims else ()
        return [*attended, self.isolated] if self.isolated else attended

    def appetite(self) -> int:
        """How many due jobs are worth reading."""
        taken_up, self._taken_up = self._taken_up, 0
        return max(self.slots.free_threads(), 2 * taken_up)

    def attend(self, lane: Lane, work: UnitOfWork, for_parent: Sequence[Message]) -> bool:
        """Deal with the lane's claim, whoever has it. Return whether its job could begin."""
        head = next(iter(lane.runnable()), None)
        is_job = head is not None and head.message.kind not in (NOTE, PERMIT)
        owner = head.row.owner or "" if head and head.row else ""
        token, attended = owner.removeprefix(_QUESTIONED), self.claims.of_lane(lane.address)
        if (ours := self.claims.get(token)) is not None and ours.lost:
            ours = None
        if owner and any(each.message.kind == NOTE for each in lane.entries):
            self.claims.withdraw(token)
        is_open = False
        if ours is not None:
            self._attend_own(lane, work, ours)
        elif head and owner:
            if head.is_due(work.now):
                self._question(lane, work, head, owner)
        elif head and is_job:
            is_open = not _is_settled(lane, work, for_parent) and permits.is_due(lane, work.now)
        for claim in attended:
            if claim is not ours:
                self._attend_lost(lane, work, claim)
        if lane.address == self.isolated:
            is_running = ours is not None and ours.report is None
            if not (is_running or (is_open and lane.entries[0].starts >= ALONE)):
                self.isolated = None
        return is_open

    def _attend_own(self, lane: Lane, work: UnitOfWork, claim: Claim) -> None:
        report, head = claim.report, lane.entries[0]
        if report is not None and claim.deadline:
            self.claims.reported(claim)
            _report(lane, work, report, claim.editions)
        elif self._tick >= claim.deadline or self.claims.is_releasing:
            self.claims.given_up(claim)
            head.stored().deadline = self._stored_deadline(claim, work)
            _lose(lane, work, timed_out=self._tick >= claim.deadline)
            if report is None:  # It is still running here.
                ends = max(head.stored().deadline, work.now)
                permits.keep(lane, limits.later(ends, self._late_wait))
        else:
            permit = claim.permit
            if permit is not None and claim.has_begun:
                permits.begun(lane, work, permit)
                permit = None
            self.claims.renewed(claim, *self._lease(lane, work, claim, 0), permit)

    def _attend_lost(self, lane: Lane, work: UnitOfWork, claim: Claim) -> None:
        """Its messages are no longer its own to consume, but what it did must be heard of."""
        claim.lost = True
        if (report := claim.report) is None:
            self.claims.given_up(claim)
        else:
            self.claims.reported(claim)
            work.send(lane, report.effects.messages)
            if report.effects.messages:  # With the shapes of a result, but never a cursor.
                work.changes.rows += report.effects.rows
            permits.keep(lane, work.now)

    def _question(self, lane: Lane, work: UnitOfWork, head: Entry, owner: str) -> None:
        wait = self.time.steady_since + self._term - self._tick
        if not owner.startswith(_QUESTIONED):
            head.claim(_QUESTIONED + owner, work.now + self._term)
        elif wait > 0:
            head.claim(owner, work.now + wait)
        else:
            _lose(lane, work, timed_out=work.now >= head.stored().deadline)

    def may_start(self, lane: Lane) -> bool:
        is_suspect, is_its_turn = lane.entries[0].starts >= ALONE, lane.address == self.isolated
        is_isolating = self.isolated is not None and self._tick < self._isolated_until
        if not self._may_claim:
            return False
        if (
            lane.address.component in self.slots.refused
            and lane.entries[0].message.not_before != URGENT
        ):
            self._refuse(lane)  # Making a job takes long, and one of these has just found no place.
            return False
        if is_suspect and not (is_its_turn or is_isolating):
            self.isolated, self._isolated_until = lane.address, self._tick + 2 * self._term
            is_its_turn = is_isolating = True
        if is_its_turn and (self.claims.is_quiet() or not is_isolating):
            self._isolated_until = self._tick + 2 * self._term
            return True
        if is_isolating and not self.claims.is_quiet():
            self._refuse(lane)
        return not is_isolating

    def make(self, lane: Lane, lookups: Lookups) -> Job:
        messages = [entry.message for entry in _next_job(lane)]
        return cast(RunsJobs, lane.behavior).job(messages, lookups)

    def start(self, lane: Lane, work: UnitOfWork, job: Job) -> None:
        """Claim the job, unless it has to wait for a permit or for a place."""
        component = lane.address.component
        if job.limit is not None and not permits.has_or_asks(lane, work, job.limit):
            pass
        elif threads := self.slots.stuck(component, job):
            self._put_off(lane, work, job, threads)
        elif self.slots.has_room(component, job):
            self._stuck.discard((component, job.name))
            timeout = NEVER if job.timeout is None else job.timeout * SECOND
            ways = self.time.ticks, self.claims.announce
            deadline = limits.later(self._tick, timeout)
            claim = Claim(self._new_id(), lane.address, lane.part, job, *ways, deadline)
            claim.permit, per = job.limit, permits.window(lane, job.limit) if job.limit else 0
            # The sooner a limit with a rate hears that it has begun, the sooner another may.
            claim.until, claim.renewal = self._lease(lane, work, claim, per // 10)
            claim.editions = [entry.message.edition for entry in _next_job(lane)]
            self.claims.started(claim)
            self._taken_up -= not job.is_async
        else:
            self._refuse(lane)
            return
        self._taken_up += 1

    def _refuse(self, lane: Lane) -> None:
        """Until a place is free, its component is polled for urgent messages alone."""
        self.slots.refused.add(lane.address.component)
        if (head := lane.entries[0]).row and head.row.due == URGENT:
            head.stay(URGENT + 1)

    def _put_off(self, lane: Lane, work: UnitOfWork, job: Job, threads: int) -> None:
        error = WorkersExhausted(
            f"{threads} calls of {job.name} have not returned, so no more of them get a worker"
        )
        lane.entries[0].stay(work.now + self._term, note=str(error))
        if (lane.address.component, job.name) not in self._stuck:
            self._stuck.add((lane.address.component, job.name))
            self._telemetry.trouble("workers_exhausted", error, lane.address.component)

    def _lease(self, lane: Lane, work: UnitOfWork, claim: Claim, soon: int) -> tuple[int, int]:
        """Write the claim down. Return until when it will hold, and when to renew it."""
        lane.entries[0].claim(claim.token, work.now + self._term)
        lane.entries[0].stored().deadline = self._stored_deadline(claim, work)
        pause = min(self._term // 3, soon or NEVER)
        return self._tick + 2 * self._term, self._tick + pause

    def _stored_deadline(self, claim: Claim, work: UnitOfWork) -> int:
        return limits.later(work.now, claim.deadline - self._tick)


def leave(lane: Lane, work: UnitOfWork) -> None:
    """End the lane's round: take in the notes of a job that is gone."""
    has_run = lane.done > 0 and bool(lane.entries[0].row and lane.entries[0].row.deadline)
    for entry in lane.runnable()[lane.done :]:
        if entry.message.kind not in (PERMIT, NOTE):
            if not lane.done and permits.is_waiting(entry) and permits.is_granted(lane):
                entry.stay(work.now)  # Its permit has come, but no place yet.
            return
        if not entry.is_due(work.now):
            return
        if entry.message.kind == PERMIT:
            permits.give_back(lane, work, entry, has_run)
        lane.done += 1


def _next_job(lane: Lane) -> list[Entry]:
    """After a crash, one message at a time shows which of them was to blame."""
    size = cast(RunsJobs, lane.behavior).job_size
    return lane.runnable()[: 1 if lane.entries[0].starts else size]


def _report(lane: Lane, work: UnitOfWork, report: Report, editions: Sequence[int]) -> None:
    for index, entry in enumerate(lane.entries[: report.done]):
        work.accept(lane, entry, Effects() if index else report.effects)
    if report.error is not None:
        failed = lane.entries[report.done]
        if failed.stored().discarded or failed.message.edition != editions[report.done]:
            failed.stay(work.now)  # The error is of what has since been erased or rewritten.
        else:
            supervise(work, lane, failed, report.error)
    elif not report.done:
        lane.entries[0].claim(None, work.now)
        lane.entries[0].stored().deadline = 0


def _lose(lane: Lane, work: UnitOfWork, *, timed_out: bool) -> None:
    head, effects = lane.entries[0], None
    with suppress(Exception):  # It fails again, under supervision, when it is claimed.
        behavior = cast(RunsJobs, lane.behavior)
        effects = behavior.lost(Turn(head.message, work.now), timed_out, head.stored().deadline)
    if effects is not None:
        work.accept(lane, head, effects)
        return
    for entry in _next_job(lane):
        entry.stored().starts = max(entry.starts + 1, ALONE) if entry.starts else IN_CROWD
        entry.stay(work.now if entry is head else None)


def _is_settled(lane: Lane, work: UnitOfWork, for_parent: Sequence[Message]) -> bool:
    """Consume the lane's unclaimed head if it is not to run: it was discarded or withdrawn."""
    head, behavior = lane.entries[0], cast(RunsJobs, lane.behavior)
    turn, effects = Turn(head.message, work.now), None
    if head.row and head.row.discarded:
        effects = Effects()
        with suppress(Exception):  # What cannot be read must still be possible to discard.
            effects = behavior.discarded(turn)
    elif behavior.notes and (news := [*for_parent, *(e.message for e in lane.entries[1:])]):
        with suppress(Exception):
            effects = behavior.withdrawn(turn, news)
    if effects is not None:
        permits.withdraw(lane, work)
        work.accept(lane, head, effects)
    return effects is not None

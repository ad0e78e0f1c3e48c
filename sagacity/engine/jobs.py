"""Jobs: messages that are handled on a worker, under a claim that expires unless it is renewed.

The claim is the `owner` and `due` of the lane's first row. When a process dies, the row comes due
again with its owner still on it, and whichever process finds it knows that the job was lost.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from sagacity import limits
from sagacity.actors.protocols import Job, Report, RunsJobs
from sagacity.actors.turn import Effects, Parked, Turn
from sagacity.config import Config
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.poison import ALONE, IN_CROWD
from sagacity.engine.retries import supervise
from sagacity.engine.unit_of_work import UnitOfWork
from sagacity.model import NEVER, SECOND, Address, Message


@dataclass(eq=False)
class Claim:
    token: str
    address: Address
    part: int
    job: Job
    until: int
    deadline: int
    now: Callable[[], int]
    lost: bool = False
    report: Report | None = None
    ended: int = 0

    def holds(self) -> bool:
        return not self.lost and self.now() < self.until

    def end(self, value: Any, error: BaseException | None) -> None:
        """Called by the worker with what the job returned or raised."""
        self.ended = self.now()
        try:
            self.report = self.job.report(value, error)
        except Exception:  # Its result or error cannot be told, so the job counts as lost.
            self.deadline, self.report = 0, Report(0)


class Jobs:
    """The claims of one process. What a batch does about them takes effect when it commits."""

    def __init__(self, config: Config, now: Callable[[], int], new_id: Callable[[], str]) -> None:
        self._workers, self._term = config.workers, int(config.claim_time * SECOND)
        self._now, self._new_id = now, new_id
        self.claims: dict[str, Claim] = {}
        self._never_started: set[str] = set()
        self._releasing = False
        self.isolated: Address | None = None
        self._isolated_until = 0
        """A suspect's job waits for the others to end, and then keeps new ones out, each for at
        most a term. So the others are not lost with it if it kills the process."""
        self.places = 0
        """How many more claims this batch may make."""
        self._attended: dict[Address, list[Claim]] = {}
        self._reported: list[Claim] = []
        self._renewed: list[tuple[Claim, int]] = []
        self._started: list[Claim] = []

    def release(self) -> None:
        """From now on, hand unfinished jobs back at once."""
        self._releasing = True

    def are_released(self) -> bool:
        return all(claim.lost and not claim.report for claim in self.claims.values())

    def _renewal(self, claim: Claim) -> int:
        if claim.lost:
            return NEVER
        if self._releasing:
            return 0
        return (
            claim.deadline if claim.until == claim.deadline else claim.until - self._term * 2 // 3
        )

    def next_time(self) -> int:
        return min(map(self._renewal, self.claims.values()), default=NEVER)

    def needing(self, now: int) -> list[Claim]:
        """The claims to report on, to renew or to give up."""
        return [each for each in self.claims.values() if each.report or self._renewal(each) <= now]

    def free(self) -> int:
        """A job that outlives its claim frees its place, up to as many threads again."""
        running = [claim for claim in self.claims.values() if claim.report is None]
        held = sum(not claim.lost for claim in running)
        if held and self._is_isolating():
            return 0
        return min(self._workers - held, 2 * self._workers - len(running))

    def _is_isolating(self) -> bool:
        return self.isolated is not None and self._now() < self._isolated_until

    def _may_start(self, lane: Lane, now: int) -> bool:
        is_suspect, is_its_turn = lane.entries[0].starts >= ALONE, lane.address == self.isolated
        if not is_its_turn and self._is_isolating():
            return False
        if is_suspect and not is_its_turn:
            self.isolated, self._isolated_until = lane.address, now + self._term
        is_quiet = not self._started and all(c.lost or c.report for c in self.claims.values())
        if is_suspect and self.places > 0 and (is_quiet or not self._is_isolating()):
            self._isolated_until = now + self._term
            return True
        return self.places > 0 and not is_suspect

    def begin(self, parts: Collection[int], now: int, *, may_claim: bool) -> Collection[Address]:
        """Begin a batch. Return the lanes whose claims it must attend to."""
        self.places, self._attended = self._workers if may_claim else 0, {}
        if self.claims:
            self.places = min(self.places, self.free())
            for claim in self.needing(now):
                if claim.part in parts:
                    self._attended.setdefault(claim.address, []).append(claim)
        return [*self._attended, self.isolated] if self.isolated else self._attended

    def attend(self, lane: Lane, work: UnitOfWork) -> bool:
        """Report on the lane's claims, or renew them. Return whether to make a new one."""
        head = next(iter(lane.runnable()), None)
        owner = head.row.owner if head and head.row else None
        late: list[Message | Parked] = []
        for claim in self._attended.pop(lane.address, ()):
            report = claim.report
            on_time = (claim.ended if report else work.now) < claim.deadline
            if head and claim.token == owner and on_time and not claim.lost:
                self._report_or_renew(work, lane, claim, report)
                head = None
            else:
                claim.lost = True
                if report:
                    late += report.effects.messages
                    self._reported.append(claim)
        ours, is_open = self.claims.get(owner or ""), False
        if head and head.is_due(work.now) and (ours is None or ours.lost):
            is_lost = owner is not None and owner not in self._never_started
            is_open = not _is_settled(work, lane, is_lost=is_lost)
        # A late job's messages are no longer its own to consume, but what it did must be heard of.
        work.send(lane, late)
        if lane.address == self.isolated:
            is_running = ours and not (ours.lost or ours in self._reported)
            if not (is_running or (is_open and lane.entries[0].starts >= ALONE)):
                self.isolated = None
        return is_open and self._may_start(lane, work.now)

    def _report_or_renew(
        self, work: UnitOfWork, lane: Lane, claim: Claim, report: Report | None
    ) -> None:
        if report is None:
            until = work.now if self._releasing else min(work.now + self._term, claim.deadline)
            lane.entries[0].stay(until, claim.token)
            self._renewed.append((claim, until))
            return
        self._reported.append(claim)
        for index, entry in enumerate(lane.entries[: report.done]):
            work.accept(lane, entry, Effects() if index else report.effects)
        if report.error is not None:
            supervise(work, lane, lane.entries[report.done], report.error)
        elif not report.done:
            lane.entries[0].stay(work.now)

    def make(self, lane: Lane) -> Job:
        return cast(RunsJobs, lane.behavior).job([entry.message for entry in _next_job(lane)])

    def claim(self, lane: Lane, job: Job, now: int) -> None:
        deadline = NEVER if job.timeout is None else limits.later(now, job.timeout * SECOND)
        token, until = self._new_id(), min(now + self._term, deadline)
        lane.entries[0].stored().deadline = deadline
        lane.entries[0].stay(until, token)
        self._started.append(Claim(token, lane.address, lane.part, job, until, deadline, self._now))
        self.places -= 1

    def commit(self, start: Callable[[Claim], None]) -> None:
        for claim in self._reported:
            del self.claims[claim.token]
        for claim, until in self._renewed:
            claim.until, claim.lost = until, self._releasing
        for claim in self._started:
            start(claim)
            self.claims[claim.token] = claim
        self._reported, self._renewed, self._started = [], [], []

    def abort(self) -> None:
        """The claims of a failed batch may be in the store although their jobs never began."""
        self._never_started.update({claim.token for claim in self._started} - self.claims.keys())
        self._reported, self._renewed, self._started = [], [], []


def _next_job(lane: Lane) -> list[Entry]:
    """After a crash, one message at a time shows which of them was to blame."""
    size = cast(RunsJobs, lane.behavior).job_size
    return lane.runnable()[: 1 if lane.entries[0].starts else size]


def _is_settled(work: UnitOfWork, lane: Lane, *, is_lost: bool) -> bool:
    """Consume the lane's head if it is not to run: it was discarded, or is lost for good."""
    head = lane.entries[0]
    turn, effects = Turn(head.message, work.now), None
    if head.row and head.row.discarded:
        effects = Effects()
        with suppress(Exception):  # What cannot be read must still be possible to discard.
            effects = lane.behavior.discarded(turn)
    elif is_lost:
        with suppress(Exception):  # It fails again, under supervision, when it is claimed.
            effects = cast(RunsJobs, lane.behavior).lost(turn, work.now >= head.stored().deadline)
    if is_lost and effects is None:
        for entry in _next_job(lane):
            entry.stored().starts = max(entry.starts + 1, ALONE) if entry.starts else IN_CROWD
            entry.stay(work.now if entry is head else None)
    if effects is not None:
        work.accept(lane, head, effects)
    return effects is not None

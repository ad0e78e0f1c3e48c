"""Jobs: messages that are handled on a worker, under a claim that expires unless it is renewed.

The claim is the `owner` and `due` of the lane's first row. When a process dies, the row comes due
again with its owner still on it, and whichever process finds it knows that the job was lost.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from sagacity import limits
from sagacity.actors.protocols import Job, Report
from sagacity.actors.turn import Turn
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.round import Turns
from sagacity.engine.unit_of_work import UnitOfWork
from sagacity.engine.wiring import Wiring
from sagacity.errors import SagacityError
from sagacity.model import NEVER, SECOND, Address, Effects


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
        self.report = self.job.report(value, error)


class Shift(Struct):
    """What one batch does about jobs. It takes effect when that batch commits."""

    attended: dict[Address, list[Claim]] = {}
    free: int = 0
    reported: list[Claim] = []
    renewed: list[tuple[Claim, int]] = []
    started: list[Claim] = []


class Jobs:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._term = int(wiring.config.claim_time * SECOND)
        self.claims: dict[str, Claim] = {}
        self._never_started: set[str] = set()
        self.releasing = False
        """Set at close, to hand unfinished jobs back at once."""

    def _renewal(self, claim: Claim) -> int:
        if claim.lost:
            return NEVER
        if self.releasing:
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
        workers = self._wiring.config.workers
        return min(workers - sum(not claim.lost for claim in running), 2 * workers - len(running))

    def shift(self, parts: Collection[int], now: int, *, hiring: bool) -> Shift:
        if not self.claims:
            return Shift(free=self._wiring.config.workers if hiring else 0)
        shift = Shift(free=self.free() if hiring else 0)
        for claim in self.needing(now):
            if claim.part in parts:
                shift.attended.setdefault(claim.address, []).append(claim)
        return shift

    def work(self, turns: Turns, lane: Lane, shift: Shift) -> None:
        """Settle the lane's claim, or make one."""
        ledger, head = turns.ledger, next(iter(lane.runnable()), None)
        owner = head.row.owner if head and head.row else None
        late = []
        for claim in shift.attended.pop(lane.address, ()):
            report = claim.report
            on_time = (claim.ended if report else ledger.now) < claim.deadline
            if head and claim.token == owner and on_time and not claim.lost:
                self._attend(ledger, lane, shift, claim, report)
                head = None
            else:
                claim.lost = True
                if report:
                    late.append(report.effects)
                    shift.reported.append(claim)
        ours = self.claims.get(owner or "")
        if head and head.is_due(ledger.now) and (ours is None or ours.lost):
            is_lost = owner is not None and owner not in self._never_started
            if not _is_settled(ledger, lane, is_lost=is_lost) and shift.free > 0:
                self._claim(turns, lane, shift)
        for effects in late:
            # Its messages are no longer its own to consume, but what it did must be heard of.
            ledger.send(effects)

    def _attend(
        self, ledger: UnitOfWork, lane: Lane, shift: Shift, claim: Claim, report: Report | None
    ) -> None:
        if report is None:
            until = ledger.now if self.releasing else min(ledger.now + self._term, claim.deadline)
            lane.entries[0].stay(until, claim.token)
            shift.renewed.append((claim, until))
            return
        shift.reported.append(claim)
        for index, entry in enumerate(lane.entries[: report.done]):
            ledger.accept(lane, entry, Effects() if index else report.effects)
        if report.error is not None:
            ledger.fail(lane, lane.entries[report.done], report.error)
        elif not report.done:
            lane.entries[0].stay(ledger.now)

    def _claim(self, turns: Turns, lane: Lane, shift: Shift) -> None:
        wiring, now, entries = self._wiring, turns.ledger.now, _next_job(lane)
        head = entries[0]
        try:
            turns.screen(head.message)
            job = lane.behavior.job([entry.message for entry in entries], wiring.host)
        except BaseException as error:
            turns.pass_on(error)
            turns.ledger.fail(lane, head, error)
            return
        deadline = NEVER if job.timeout is None else limits.later(now, job.timeout * SECOND)
        token, until = wiring.new_id(), min(now + self._term, deadline)
        head.message.deadline = deadline
        head.stay(until, token)
        claim = Claim(token, lane.address, lane.part, job, until, deadline, wiring.store.now)
        shift.started.append(claim)
        shift.free -= 1

    def commit(self, shift: Shift) -> None:
        for claim in shift.reported:
            del self.claims[claim.token]
        for claim, until in shift.renewed:
            claim.until, claim.lost = until, self.releasing
        for claim in shift.started:
            self._wiring.host.start(claim)
            self.claims[claim.token] = claim

    def abort(self, shift: Shift) -> None:
        """The claims of a failed batch may be in the store although their jobs never began."""
        self._never_started.update({claim.token for claim in shift.started} - self.claims.keys())


def _next_job(lane: Lane) -> list[Entry]:
    """After a crash, one message at a time shows which of them was to blame."""
    return lane.runnable()[: 1 if lane.entries[0].message.starts else lane.behavior.job_size]


def _is_settled(ledger: UnitOfWork, lane: Lane, *, is_lost: bool) -> bool:
    """Consume the lane's head if it is not to run: it was discarded, or is lost for good."""
    head = lane.entries[0]
    turn, effects = Turn(head.message, ledger.now), None
    if head.row and head.row.discarded:
        effects = Effects()
        with suppress(SagacityError):  # What cannot be read must still be possible to discard.
            effects = lane.behavior.discarded(turn)
    elif is_lost:
        with suppress(SagacityError):  # It fails again, under supervision, when it is claimed.
            effects = lane.behavior.lost(turn)
    if is_lost and effects is None:
        for entry in _next_job(lane):
            entry.message.starts += 1
            entry.stay(ledger.now if entry is head else None)
    if effects is not None:
        ledger.accept(lane, head, effects)
    return effects is not None

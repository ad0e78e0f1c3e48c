"""Jobs: messages that are handled on a worker, under a claim that expires unless it is renewed.

The claim is the `owner` and `due` of the lane's first row. When a process dies, the row comes due
again with its owner still on it, and whichever process finds it knows that the job was lost.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from sagacity import limits
from sagacity.actors.behavior import Job, Report
from sagacity.actors.lanes import Entry, Lane
from sagacity.actors.turn import Turn
from sagacity.actors.turns import Turns
from sagacity.actors.wiring import Wiring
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


@dataclass
class Shift:
    """What one batch does about jobs. It takes effect when that batch commits."""

    attended: dict[Address, list[Claim]] = field(default_factory=dict)
    free: int = 0
    reported: list[Claim] = field(default_factory=list)
    renewed: list[tuple[Claim, int]] = field(default_factory=list)
    started: list[Claim] = field(default_factory=list)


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
        head = next(iter(lane.runnable()), None)
        owner = head.row.owner if head and head.row else None
        late = []
        for claim in shift.attended.pop(lane.address, ()):
            report = claim.report
            on_time = (claim.ended if report else turns.ledger.now) < claim.deadline
            if head and claim.token == owner and on_time and not claim.lost:
                self._attend(turns, lane, shift, claim, report)
                head = None
            else:
                claim.lost = True
                if report:
                    late.append(report.effects)
                    shift.reported.append(claim)
        ours = self.claims.get(owner or "")
        if head and head.is_due(turns.ledger.now) and (ours is None or ours.lost):
            self._offer(
                turns, lane, shift, head, is_lost=bool(owner) and owner not in self._never_started
            )
        for effects in late:
            # Its messages are no longer its own to consume, but what it did must be heard of.
            turns.ledger.send(effects)

    def _attend(
        self, turns: Turns, lane: Lane, shift: Shift, claim: Claim, report: Report | None
    ) -> None:
        if report is None:
            until = (
                turns.ledger.now
                if self.releasing
                else min(turns.ledger.now + self._term, claim.deadline)
            )
            lane.entries[0].stay(until, claim.token)
            shift.renewed.append((claim, until))
            return
        shift.reported.append(claim)
        for index, entry in enumerate(lane.entries[: report.done]):
            turns.ledger.accept(lane, entry, Effects() if index else report.effects)
        if report.error is not None:
            turns.ledger.fail(lane, lane.entries[report.done], report.error)
        elif not report.done:
            lane.entries[0].stay(turns.ledger.now)

    def _offer(self, turns: Turns, lane: Lane, shift: Shift, head: Entry, *, is_lost: bool) -> None:
        turn = Turn(head.message, turns.ledger.now)
        if head.row and head.row.discarded:
            turns.ledger.accept(lane, head, lane.behavior.discarded(turn))
            return
        entries = lane.runnable()[: lane.behavior.job_size]
        if is_lost:
            if (effects := lane.behavior.lost(turn)) is not None:
                turns.ledger.accept(lane, head, effects)
                return
            for entry in entries[:1] if head.message.starts else entries:
                entry.message.starts += 1
                entry.stay(turns.ledger.now if entry is head else None)
        if shift.free <= 0:
            return
        # After a crash, one message at a time shows which of them was to blame.
        messages = [entry.message for entry in (entries[:1] if head.message.starts else entries)]
        try:
            turns.screen(head.message)
            job = lane.behavior.job(messages, self._wiring.host)
        except BaseException as error:
            turns.pass_on(error)
            turns.ledger.fail(lane, head, error)
            return
        deadline = (
            NEVER if job.timeout is None else limits.later(turns.ledger.now, job.timeout * SECOND)
        )
        until = min(turns.ledger.now + self._term, deadline)
        token, now = self._wiring.new_id(), self._wiring.store.now
        head.message.deadline = deadline
        head.stay(until, token)
        shift.started.append(Claim(token, lane.address, lane.part, job, until, deadline, now))
        shift.free -= 1

    def commit(self, shift: Shift) -> None:
        for claim in shift.reported:
            del self.claims[claim.token]
        for claim, until in shift.renewed:
            claim.until, claim.lost = until, self.releasing
        for claim in shift.started:
            self.claims[claim.token] = claim
            self._wiring.host.start(claim)

    def abort(self, shift: Shift) -> None:
        """The claims of a failed commit may be in the store, but their jobs never began."""
        self._never_started.update(claim.token for claim in shift.started)

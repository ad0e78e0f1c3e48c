"""The in-memory record of the jobs that this process has claimed.

New claims, renewals and stored reports are applied to this record only once their batch has
committed. All times here are in ticks: readings of the process's monotonic clock.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sagacity.components.protocols import Job, Report
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.model import NEVER, Address


@dataclass(eq=False, slots=True)
class Claim:
    """This process's right to run one job. The dispatcher and the job's worker share the object."""

    token: str
    address: Address
    part: int
    job: Job
    ticks: Callable[[], int]
    announce: Callable[["Claim"], None]
    """Tells the dispatcher, from any thread, that this claim has changed."""
    deadline: int
    """The tick at which the job times out."""
    until: int = 0
    """The tick before which no other process can take the job."""
    renewal: int = NEVER
    permit: Address | None = None
    """The limit that granted the job's permit. None if there is no limit, or once the limit has
    been told that the job has begun."""
    editions: Sequence[int] = ()
    """The stream edition of each of the job's messages when the job was made. A later difference
    shows that the message was rewritten while the job ran."""
    has_begun: bool = False
    is_withdrawn: bool = False
    is_waiting: bool = False
    lost: bool = False
    report: Report | None = None

    def holds(self) -> bool:
        """Whether the claim is still valid: it is not lost, expired or timed out."""
        return not self.lost and self.ticks() < min(self.until, self.deadline)

    def begin(self) -> bool:
        """Return whether the worker may start the job.

        A job must not start if it was cancelled, or if its claim is no longer valid: its workflow
        may already have compensated for the step.
        """
        self.has_begun = self.holds() and not self.is_withdrawn
        return self.has_begun

    def step_aside(self) -> None:
        """Free the job's worker slot while the job waits for other work that may need a slot."""
        self.is_waiting = True
        self.announce(self)

    def end(self, value: Any, error: BaseException | None) -> None:
        """Make the job's report from its result or error, and tell the dispatcher.

        The worker calls this, also for a job that `begin` did not allow to start.
        """
        try:
            self.report = self.job.report(value, error) if self.has_begun else self.job.unstarted()
        except Exception:
            # No report can be made of the result or error, so treat the job as timed out.
            self.deadline, self.report = 0, Report(0)
        # The job's functions refer back to this claim. Break that cycle, which slows garbage
        # collection.
        self.job = self.job._replace(call=_ended, report=_ended, unstarted=_ended)
        self.announce(self)


def _ended(*_: object) -> Report:
    return Report(0)


class Claims:
    """Tracks this process's claims, and says which of them a batch must renew or end."""

    def __init__(self, slots: WorkerSlots, ticks: Callable[[], int]) -> None:
        self._slots, self._ticks = slots, ticks
        self._claims: dict[str, Claim] = {}
        self.get = self._claims.get
        self._news: deque[Claim] = deque()
        self.announce = self._news.append
        self._pending: dict[Claim, None] = {}
        """The claims that a batch must attend to, as an ordered set."""
        self._next_time = NEVER
        self.is_releasing = False
        self._forget_batch()

    def __bool__(self) -> bool:
        return bool(self._claims or self._news)

    def _forget_batch(self) -> None:
        self._attended: dict[Address, list[Claim]] = {}
        self._started: dict[str, Claim] = {}
        self._renewed: list[tuple[Claim, int, int, Address | None]] = []
        self._given_up: list[Claim] = []
        self._reported: list[Claim] = []

    def release(self) -> None:
        """Have the next batches give up all unfinished jobs as lost, as the runtime closes.

        Other processes then need not wait for the leases to expire. Any thread may call this.
        """
        self.is_releasing, self._next_time = True, 0

    def are_released(self) -> bool:
        return all(claim.lost and not claim.report for claim in self._claims.values())

    def awaits_results(self) -> bool:
        """Whether a claimed job has a timeout. A closed runtime waits for such a job's result."""
        return any(claim.job.timeout for claim in self._claims.values())

    def is_quiet(self) -> bool:
        """Whether no job is running under a valid claim, or about to start."""
        return not self._started and all(c.lost or c.report for c in self._claims.values())

    def next_time(self) -> int:
        """The tick at which some claim next needs a batch."""
        if self._news or self._pending:
            return 0
        return self._next_time if self._claims else NEVER

    def extend_deadlines(self, span: int) -> None:
        for claim in self._claims.values():
            if not claim.lost and 0 < claim.deadline < NEVER:
                claim.deadline += span

    def pending(self) -> Collection[Claim]:
        """Return the claims that need a batch: to store a report, to renew, or to give up."""
        while self._news:
            claim = self._news.popleft()
            self._slots.vacate(claim, is_stuck=not (claim.report or claim.is_waiting))
            if claim.report is not None and claim.token in self._claims:
                self._pending[claim] = None
        if self._next_time < NEVER and (tick := self._ticks()) >= self._next_time:
            self._next_time = NEVER
            for claim in self._claims.values():
                if not claim.lost and self._is_due(claim, tick):
                    self._pending[claim] = None
                elif not claim.lost:
                    self._expect(claim)
        if self._pending:
            self._slots.refused.clear()
        return self._pending

    def _is_due(self, claim: Claim, tick: int) -> bool:
        # Renew a claim slightly early, so that many claims can share one batch.
        early = 0 if claim.permit else (claim.until - claim.renewal) // 10
        return self.is_releasing or tick >= min(claim.renewal - max(early, 0), claim.deadline)

    def _expect(self, claim: Claim) -> None:
        """Schedule a check of the claim for its renewal or its deadline, whichever comes first."""
        due = 0 if self.is_releasing else min(claim.renewal, claim.deadline)
        self._next_time = min(self._next_time, due)

    def begin_batch(self, parts: Collection[int]) -> Collection[Address]:
        """Return the lanes in the locked partitions whose claims the batch must attend to."""
        self._attended = {}
        for claim in self.pending():
            if claim.part in parts:
                self._attended.setdefault(claim.address, []).append(claim)
        return self._attended

    def of_lane(self, address: Address) -> list[Claim]:
        return self._attended.pop(address, [])

    def started(self, claim: Claim) -> None:
        self._started[claim.token] = claim
        self._slots.occupy(claim)

    def withdraw(self, token: str) -> None:
        """Keep a job from starting, if this process has claimed it and it has not yet begun."""
        if claim := self._claims.get(token) or self._started.get(token):
            claim.is_withdrawn = True

    def renewed(self, claim: Claim, until: int, renewal: int, permit: Address | None) -> None:
        self._renewed.append((claim, until, renewal, permit))

    def given_up(self, claim: Claim) -> None:
        claim.until = 0
        self._given_up.append(claim)

    def reported(self, claim: Claim) -> None:
        self._reported.append(claim)

    def commit(self, start: Callable[[Claim], None]) -> None:
        """Apply a committed batch's changes to the claims, and call `start` for each new claim."""
        for claim, until, renewal, permit in self._renewed:
            claim.until, claim.renewal, claim.permit = until, renewal, permit
            self._expect(claim)
            self._done_with(claim)
        for claim in self._given_up:
            claim.lost = True
            self._slots.vacate(claim, is_stuck=True)
            self._done_with(claim)
        for claim in self._reported:
            self._claims.pop(claim.token, None)
            self._pending.pop(claim, None)
        for claim in self._started.values():
            start(claim)
            self._claims[claim.token] = claim
            self._expect(claim)
        self._forget_batch()

    def _done_with(self, claim: Claim) -> None:
        if claim.report is None:
            self._pending.pop(claim, None)

    def abort(self) -> None:
        """Discard a failed batch's changes to the claims. The jobs that it claimed never start.

        The commit may have happened, so the store may hold those jobs' leases. Each new claim gets
        an empty report, from which a later batch makes the job ready to be claimed again.
        """
        for claim in self._started.values():
            if claim.token not in self._claims:
                self._claims[claim.token], claim.report = claim, Report(0)
                self.announce(claim)
        self._forget_batch()

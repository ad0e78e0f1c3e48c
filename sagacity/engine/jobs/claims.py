"""Claims, and the in-memory record of the jobs that this process has claimed.

New claims, renewals and stored reports are applied to this record only once their batch has
committed. All times here are in ticks: readings of the process's monotonic clock.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from sagacity.components.attempts import Permit, Worker
from sagacity.components.protocols import Job, Report
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.model import NEVER, Address, Message


class Work(Protocol):
    """What a worker runs: a job, or an attempt."""

    @property
    def is_async(self) -> bool: ...
    @property
    def pool(self) -> str: ...
    @property
    def call(self) -> Callable[[Worker], Any]: ...


class Claim:
    """This process's right to run one job or attempt. The dispatcher and the worker share it."""

    address: Address
    """The job's lane, or the attempt's run."""
    work: Work
    ticks: Callable[[], int]
    announce: Callable[[Any], None]
    """Tells the dispatcher, from any thread, that this claim has changed."""
    deadline = NEVER
    """The tick at which the work times out."""
    permit: Permit | None = None
    has_slot = True
    has_begun = has_ended = lost = False
    is_cancellable = is_stopped = has_seen_stop = False
    """Only an attempt is ever stopped. It has seen that once its function has read
    `ctx.is_cancelled` as true, or its task has been cancelled for that reason."""
    on_stop: Callable[[], object] | None = None
    """Cancels the work's asyncio task. Any thread may call it."""

    def holds(self) -> bool:
        """Whether the claim is still valid: it is not lost, expired or timed out."""
        raise NotImplementedError

    def end(self, value: Any, error: BaseException | None) -> None:
        """Take the work's result or error, and tell the dispatcher.

        The worker calls this, also for work that `begin` did not allow to start.
        """
        raise NotImplementedError

    def begin(self) -> bool:
        """Return whether the worker may start the work.

        It may not once the claim is no longer valid: another process may have the job by then, or
        the run may have compensated for the attempt.
        """
        self.has_begun = self.holds()
        return self.has_begun

    def step_aside(self) -> None:
        """Free the worker slot while the work waits for other work that may need a slot."""
        self.announce(self)

    def vacate(self, slots: WorkerSlots) -> None:
        """Give back the worker slot, unless that has been done."""
        if self.has_slot:
            self.has_slot = False
            slots.give(self.address.component, self.work.pool)


class JobClaim(Claim):
    """A claim on the first messages of a lane, which the lane's first inbox row records."""

    work: Job

    def __init__(
        self,
        claims: "Claims",
        token: str,
        address: Address,
        part: int,
        job: Job,
        messages: Sequence[Message],
    ) -> None:
        self.token, self.address, self.part, self.work = token, address, part, job
        self.ticks, self.announce = claims.ticks, claims.announce
        self.ids = [message.id for message in messages]
        self.editions = [message.edition for message in messages]
        """The stream edition of each of the job's messages when the job was made. A later
        difference shows that the message was rewritten while the job ran."""
        self.until = 0
        """The tick before which no other process can take the job."""
        self.renewal = NEVER
        self.report: Report | None = None

    def holds(self) -> bool:
        return not self.lost and self.ticks() < self.until

    def end(self, value: Any, error: BaseException | None) -> None:
        self.has_ended = True
        self.report = self.work.report(value, error) if self.has_begun else Report(0)
        # The job's functions refer back to this claim. Break that cycle, which slows garbage
        # collection.
        self.work = self.work._replace(call=_ended, report=_ended)
        self.announce(self)


def _ended(*_: object) -> Report:
    return Report(0)


class Claims:
    """Tracks this process's claims on jobs, and says which of them a batch must renew or end."""

    def __init__(self, slots: WorkerSlots, ticks: Callable[[], int]) -> None:
        self._slots, self.ticks = slots, ticks
        self._claims: dict[str, JobClaim] = {}
        self.get = self._claims.get
        self._news: deque[JobClaim] = deque()
        self.announce = self._news.append
        self._pending: dict[JobClaim, None] = {}
        """The claims that a batch must attend to, as an ordered set."""
        self._next_time = NEVER
        self.is_releasing = False
        self._forget_batch()

    def __bool__(self) -> bool:
        return bool(self._claims or self._news or self._started)

    def _forget_batch(self) -> None:
        self._attended: dict[Address, list[JobClaim]] = {}
        self._started: list[JobClaim] = []
        self._renewed: list[tuple[JobClaim, int, int]] = []
        self._given_up: list[JobClaim] = []
        self._reported: list[JobClaim] = []

    def release(self) -> None:
        """Have the next batches give up all unfinished jobs, as the runtime closes.

        Other processes then need not wait for the leases to expire. Any thread may call this.
        """
        self.is_releasing, self._next_time = True, 0

    def are_released(self) -> bool:
        return all(claim.lost and not claim.report for claim in self._claims.values())

    def is_running(self, lane: Address | None) -> bool:
        return any(claim.address == lane and not claim.report for claim in self._claims.values())

    def next_time(self) -> int:
        """The tick at which some claim next needs a batch."""
        if self._news or self._pending:
            return 0
        return self._next_time if self._claims else NEVER

    def pending(self) -> Collection[JobClaim]:
        """Return the claims that need a batch: to store a report, to renew, or to give up."""
        while self._news:
            claim = self._news.popleft()
            claim.vacate(self._slots)
            if claim.report is not None and claim.token in self._claims:
                self._pending[claim] = None
        if self._next_time < NEVER and (tick := self.ticks()) >= self._next_time:
            self._next_time = NEVER
            for claim in self._claims.values():
                if not claim.lost and self._is_due(claim, tick):
                    self._pending[claim] = None
                elif not claim.lost:
                    self._expect(claim)
        return self._pending

    def _is_due(self, claim: JobClaim, tick: int) -> bool:
        # Renew a claim slightly early, so that many claims can share one batch.
        early = max((claim.until - claim.renewal) // 10, 0)
        return self.is_releasing or tick >= claim.renewal - early

    def _expect(self, claim: JobClaim) -> None:
        """Schedule a check of the claim for its renewal."""
        self._next_time = min(self._next_time, 0 if self.is_releasing else claim.renewal)

    def begin_batch(self, parts: Collection[int]) -> Collection[Address]:
        """Return the lanes in the locked partitions whose claims the batch must attend to."""
        self._attended = {}
        for claim in self.pending():
            if claim.part in parts:
                self._attended.setdefault(claim.address, []).append(claim)
        return self._attended

    def of_lane(self, address: Address) -> list[JobClaim]:
        return self._attended.pop(address, [])

    def started(self, claim: JobClaim) -> None:
        self._started.append(claim)
        self._slots.take(claim.address.component, claim.work.pool)

    def renewed(self, claim: JobClaim, until: int, renewal: int) -> None:
        self._renewed.append((claim, until, renewal))

    def given_up(self, claim: JobClaim) -> None:
        claim.until = 0
        self._given_up.append(claim)

    def reported(self, claim: JobClaim) -> None:
        self._reported.append(claim)

    def commit(self, start: Callable[[Claim], None]) -> None:
        """Apply a committed batch's changes to the claims, and call `start` for each new claim."""
        for claim, until, renewal in self._renewed:
            claim.until, claim.renewal = until, renewal
            self._expect(claim)
            self._done_with(claim)
        for claim in self._given_up:
            claim.lost = True
            claim.vacate(self._slots)
            self._done_with(claim)
        for claim in self._reported:
            self._claims.pop(claim.token, None)
            self._pending.pop(claim, None)
        for claim in self._started:
            start(claim)
            self._claims[claim.token] = claim
            self._expect(claim)
        self._forget_batch()

    def _done_with(self, claim: JobClaim) -> None:
        if claim.report is None:
            self._pending.pop(claim, None)

    def abort(self) -> None:
        """Discard a failed batch's changes to the claims. The jobs that it claimed never start.

        The commit may have happened, so the store may hold those jobs' leases. Each new claim gets
        an empty report, from which a later batch makes the job ready to be claimed again.
        """
        for claim in self._started:
            if claim.token not in self._claims:
                self._claims[claim.token], claim.report = claim, Report(0)
                self.announce(claim)
        self._forget_batch()

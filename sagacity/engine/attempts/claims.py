"""The claim on an attempt: what the dispatcher and the attempt's worker both know about it."""

from collections.abc import Callable
from typing import Any, Protocol

from sagacity.components.attempts import Attempt, News, Worker
from sagacity.engine.attempts.emitted import EmittedItems, Source
from sagacity.engine.attempts.holds import Lease
from sagacity.engine.jobs.claims import Claim
from sagacity.errors import UsageError
from sagacity.model import NEVER, Address


class Owner(Protocol):
    """What a running attempt needs of the object that keeps its claim."""

    emitted: EmittedItems

    def note_heartbeat(self, claim: "AttemptClaim") -> None: ...


class AttemptClaim(Claim):
    """A claim on one attempt, which a lease of this process covers."""

    work: Attempt
    news: News | None = None
    is_counted = True
    """Whether the run's hold counts the attempt: until the run is told that it is lost or over."""
    is_recorded = True
    """False if the batch that began the attempt failed, so that no worker ever gets the claim."""
    loss: News | None = None
    """The news that the attempt is lost, until that has committed."""
    keeps_thread = has_told_limit = False
    begin_by = NEVER
    """The tick after which the function must not be called, as its permit could lapse."""
    check_at = NEVER
    """The tick at which to tell the attempt's limit that the function has begun."""
    is_beating = False
    """Whether the attempt has sent a heartbeat."""
    _source: Source | None = None

    def __init__(
        self,
        address: Address,
        lease: Lease,
        attempt: Attempt,
        *,
        tick: int,
        ticks: Callable[[], int],
        announce: Callable[[Any], None],
        owner: Owner,
    ) -> None:
        """`tick` is when the batch that begins the attempt began. The timeout counts from then."""
        self.address, self.lease, self.work = address, lease, attempt
        self.ticks, self.announce, self._owner = ticks, announce, owner
        self.is_cancellable, self._timeout = attempt.is_cancellable, attempt.timeout
        if attempt.timeout is not None:
            self.deadline = min(tick + attempt.timeout, NEVER)

    def holds(self) -> bool:
        tick = self.ticks()
        is_valid = not self.lost and tick < self.lease.until and tick < self.deadline
        return is_valid and (self.has_begun or tick < self.begin_by)

    def end(self, value: Any, error: BaseException | None) -> None:
        work, self.has_ended = self.work, True
        self.news = work.ended(value, error) if self.has_begun else work.put_back(is_recorded=True)
        self.announce(self)

    def stop(self) -> None:
        """Tell the attempt that it is withdrawn or lost."""
        if not self.is_stopped:
            self.is_stopped = True
            if (on_stop := self.on_stop) is not None:
                on_stop()

    # For the attempt's function

    def heartbeat(self) -> None:
        """Have the timeout count from now.

        A heartbeat counts only while the lease cannot have been taken over. So after a takeover,
        the run knows that the deadline is at most one timeout away.
        """
        tick = self.ticks()
        if self._timeout is None or self.lost or tick >= self.lease.until:
            return
        self.deadline = max(self.deadline, min(tick + self._timeout, NEVER))
        if not self.is_beating:
            self.is_beating = True
            self._owner.note_heartbeat(self)

    def emit(self, step: str, attempt: int, payload: bytes, worker: Worker) -> None:
        if self.has_ended:
            raise UsageError(f"this attempt of {step} has ended, so it can emit no more items")
        if self._source is None:
            self._source = Source(self.address, self.lease.part, self.work.ticket, step, attempt)
        self._owner.emitted.wait_for_room(worker.host, worker.host.is_open)
        self._owner.emitted.add(self._source, payload)

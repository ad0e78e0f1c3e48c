"""The claim on an attempt: what the dispatcher and the attempt's worker both know about it."""

from collections.abc import Callable
from typing import Any

from sagacity.components.attempts import Attempt, News
from sagacity.engine.attempts.holds import Lease
from sagacity.engine.jobs.claims import Claim
from sagacity.model import NEVER, Address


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

    def __init__(
        self,
        address: Address,
        lease: Lease,
        attempt: Attempt,
        *,
        tick: int,
        ticks: Callable[[], int],
        announce: Callable[[Any], None],
    ) -> None:
        """`tick` is when the batch that begins the attempt began. The timeout counts from then."""
        self.address, self.lease, self.work = address, lease, attempt
        self.ticks, self.announce = ticks, announce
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

"""Decides what to do about a failed turn or job. `engine/lanes/retries.py` acts on the decision."""

from dataclasses import dataclass
from hashlib import blake2b

from sagacity.errors import Postponed, Rejected, Undeliverable, UnknownShape
from sagacity.model import Seconds, to_seconds


@dataclass(frozen=True)
class Retry:
    """A retry policy: how many times a message is tried, and the seconds between the attempts."""

    attempts: int = 3
    delay: Seconds = 0.1
    factor: float = 2.0
    max_delay: Seconds = 30.0
    jitter: float = 0.0
    """The fraction, from 0 to 1, by which each delay may be longer or shorter."""

    def __post_init__(self) -> None:
        delay, longest = to_seconds(self.delay), to_seconds(self.max_delay)
        vars(self).update(delay=delay, max_delay=longest)
        if self.attempts < 1:
            raise ValueError("Retry(attempts=) counts the first attempt too, so it is at least 1")
        if not (delay >= 0 and longest >= 0 and self.factor >= 1):
            raise ValueError("Retry needs delays of 0 or more and a factor of 1 or more")
        if not 0 <= self.jitter <= 1:
            raise ValueError("Retry(jitter=) is a share, from 0 to 1")

    def delay_after(self, attempt: int, of: str = "") -> float:
        """Return the seconds to wait after failed attempt number `attempt`, counted from 1.

        The jitter is derived from the id given as `of`, and is not random, so that turns and
        simulations are repeatable.
        """
        delay = to_seconds(self.delay) * self.factor ** min(attempt - 1, 64)
        draw = int.from_bytes(blake2b(f"{of} {attempt}".encode(), digest_size=2).digest()) / 2**15
        return min(delay, to_seconds(self.max_delay)) * (1 + self.jitter * (draw - 1))


FOR_JOBS = Retry(attempts=23, delay=0.25, max_delay=60, jitter=0.25)
"""The default policy of steps and projectors. It retries for about a quarter of an hour, to outlast
an outage of a service that they call."""


@dataclass(frozen=True)
class Restart:
    """Rebuild the actor from the journal and try the message again after `delay` seconds."""

    delay: float


@dataclass(frozen=True)
class Park:
    """Give up on the message, and put it in its domain's dead-letter queue."""


@dataclass(frozen=True)
class AwaitCode:
    """Hold the lane until code that can read the message opens the store. No attempt is counted."""


@dataclass(frozen=True)
class Postpone:
    """Try the message again later, without counting an attempt."""

    def delay(self, waited: float) -> float:
        """Return the seconds until the next try, which grow with the seconds already `waited`."""
        return min(max(waited / 4, 0.05), 30)


def decide(
    error: BaseException, attempt: int, retry: Retry, id: str = ""
) -> Restart | Park | AwaitCode | Postpone:
    """Decide what to do after attempt number `attempt`, counted from 1, has raised `error`."""
    if isinstance(error, UnknownShape):
        return AwaitCode()
    if isinstance(error, Postponed):
        return Postpone()
    if isinstance(error, Undeliverable | Rejected) or attempt >= retry.attempts:
        return Park()
    return Restart(retry.delay_after(attempt, id))

"""What to do about a batch that the store did not take: blame some of its turns, or back off."""

from collections import ChainMap

from sagacity import limits
from sagacity.engine.wiring import Wiring
from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal.records import Changes
from sagacity.model import SECOND
from sagacity.supervisor import Retry

_BACKOFF = Retry(delay=0.01, max_delay=1.0)


class Recovery:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self.refused: dict[tuple[str, str, str], WriteRefused] = {}
        """Turns whose rows the store would not take, by component, key and message id."""
        self.failures = 0
        """Of batches in a row."""
        self.paused_until = 0
        self._failing_since = 0

    def blame(self, rounds: list[Changes]) -> bool:
        """Find the turns whose rows the store refuses, so that they fail and others go on.

        Return whether any of them is news.
        """
        try:
            with self._wiring.store.transaction() as tx:
                found = ChainMap(*map(tx.refused, rounds))
        except StoreUnavailable:
            return False
        is_news = not found.keys() <= self.refused.keys()
        self.refused.update(found)
        return is_news

    def back_off(self, error: BaseException) -> StoreUnavailable | None:
        """Pause, which costs no message an attempt.

        Once callers have waited for long enough, return the error to give them.
        """
        now = self._wiring.store.now()
        if not self.failures:
            self._failing_since = now
            self._wiring.telemetry.trouble("store_unavailable", error)
        self.failures += 1
        self.paused_until = now + int(_BACKOFF.delay_after(self.failures) * SECOND)
        if now - self._failing_since < self._wiring.config.outage_wait * SECOND:
            return None
        if isinstance(error, StoreUnavailable):
            return error
        return StoreUnavailable(limits.storable_text(f"{type(error).__name__}: {error}"))

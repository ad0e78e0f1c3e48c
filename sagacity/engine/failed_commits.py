"""What follows a batch that failed: before its commit, or in a doubtful one that may have happened.

Both are treated alike. Forget all that the batch did, queue its callers' messages again, and let
their ids find the outcomes, if there are any. Then blame the turns whose rows the store refuses, or
else back off. Only the store's own errors are outages. For any other, `poison.py` finds the cause.
"""

from collections import ChainMap

from sagacity import limits
from sagacity.config import Config
from sagacity.engine.batch import Batch
from sagacity.engine.cache.actor_cache import ActorCache
from sagacity.engine.lanes.mailbox import Mailbox
from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal.store import Store
from sagacity.journal.writes import TurnId
from sagacity.model import SECOND
from sagacity.observability.telemetry import Telemetry
from sagacity.supervisor import Retry

_BACKOFF = Retry(delay=0.01, max_delay=1.0)


def abandon(batch: Batch, cache: ActorCache, mailbox: Mailbox) -> None:
    cache.forget(batch.touched)
    requests, batch.requests = batch.requests, {}
    for entries in requests.values():
        for entry in entries:
            entry.row, entry.value, entry.changed = None, None, False
            entry.reply.is_new = False
            entry.reply.in_doubt |= bool(batch.rounds)
    mailbox.restore(requests, first=True)


def unwritable_turns(store: Store, batch: Batch) -> dict[TurnId, WriteRefused]:
    """A store may report its refusal of one round's rows in a later round, so all are tried."""
    try:
        with store.transaction() as tx:
            return dict(ChainMap(*(tx.refused(work.changes) for work in batch.rounds)))
    except Exception:  # The next batch meets the same error, and deals with it.
        return {}


class Backoff:
    """The pauses during an outage. They cost no message an attempt."""

    def __init__(self, config: Config, telemetry: Telemetry) -> None:
        self._patience = config.outage_wait * SECOND
        self._telemetry = telemetry
        self._failures = self._failing_since = self.paused_until = 0

    def reset(self) -> None:
        self._failures = self.paused_until = 0

    def pause(self, error: BaseException, began: int, now: int) -> StoreUnavailable | None:
        """Once callers have waited for long enough, return the error to give them."""
        if not self._failures:
            self._failing_since = began
            is_outage = isinstance(error, StoreUnavailable)
            self._telemetry.trouble("store_unavailable" if is_outage else "batch_failed", error)
        self._failures += 1
        self.paused_until = now + int(_BACKOFF.delay_after(self._failures) * SECOND)
        if now - self._failing_since < self._patience:
            return None
        if isinstance(error, StoreUnavailable):
            return error
        return StoreUnavailable(limits.storable_text(f"{type(error).__name__}: {error}"))

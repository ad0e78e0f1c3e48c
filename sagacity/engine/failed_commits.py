"""Recovering from a batch that failed, either before its commit or in a doubtful commit.

A doubtful commit raised an error, and so may or may not have happened. Both cases are handled
alike: the dispatcher forgets all that the batch did, and queues its callers' messages again. If the
commit did happen, the next batch finds each command's outcome by its id.

If the store refused the rows of some turns, the next batch fails those turns. Otherwise the
dispatcher backs off. An error that does not come from the store is also treated as a crash, so
`guards/poison.py` looks for the message that caused it.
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
    """Drop a failed batch's actors from the cache, and requeue its callers' messages."""
    cache.forget(batch.touched)
    requests, batch.requests = batch.requests, {}
    for entries in requests.values():
        for entry in entries:
            entry.row, entry.value, entry.error, entry.changed = None, None, None, False
            entry.reply.is_new = False
            entry.reply.in_doubt |= bool(batch.rounds)
    groups, batch.groups = batch.groups, []
    for group in groups:
        group.reply.is_new = False
    for group, _ in batch.group_answers:
        group.reply.in_doubt |= bool(batch.rounds)
    mailbox.restore(requests, first=True)
    mailbox.batch_ended()


def unwritable_turns(store: Store, batch: Batch) -> dict[TurnId, WriteRefused]:
    """Find the turns of a failed batch whose rows the store refuses to write.

    Every round is tried, because a store may report one round's refusal during a later round.
    """
    try:
        with store.transaction() as tx:
            return dict(ChainMap(*(tx.refused(work.changes) for work in batch.rounds)))
    except Exception:  # The next batch will meet the same error, and handle it.
        return {}


class Backoff:
    """Pauses the dispatcher after a failed batch, for longer with each failure in a row.

    These failures do not count against the attempts of the batch's messages.
    """

    def __init__(self, config: Config, telemetry: Telemetry) -> None:
        self._patience = config.outage_wait * SECOND
        self._telemetry = telemetry
        self._failures = self._failing_since = self.paused_until = 0

    def reset(self) -> None:
        self._failures = self.paused_until = 0

    def pause(self, error: BaseException, began: int, now: int) -> StoreUnavailable | None:
        """Start a pause after a failed batch.

        Once batches have been failing for `outage_wait`, return the error to give to waiting
        callers.
        """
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

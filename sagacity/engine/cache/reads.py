"""Reading the store on behalf of user code, while a batch holds the lock."""

from collections.abc import Callable
from typing import Any, TypeVar

from sagacity.components.copies import copy_of
from sagacity.engine.cache.actor_cache import ActorCache
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import ShapesUnavailable, StoreUnavailable
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, Address

T = TypeVar("T")


class Reads:
    """Serves one round's reads for handlers and jobs, and keeps outages from being blamed on them.

    A store error during a read passes through the user code that asked for the read. That error
    must fail the whole batch, and not count against the message.
    """

    def __init__(
        self, tx: Transaction, cache: ActorCache, policy: BatchPolicy, code: UserCode
    ) -> None:
        self.tx, self.code, self._cache, self._policy = tx, code, cache, policy
        self._outage: StoreUnavailable | None = None
        self._read_so_far: list[Address] = []

    def copy_of_state(self, address: Address) -> Any:
        """A copy of another actor's current state, for a handler."""
        return copy_of(self.state(address, NEVER))

    def state(self, address: Address, sequence: int) -> Any:
        """Another actor's state, as of at least `sequence`. The caller must not change it."""
        state = self.query(lambda: self._cache.read(self.tx, address, self.code, sequence))
        self._read_so_far.append(address)
        return state

    def keep_actors(self) -> None:
        """Keep the actors read so far in memory, while a turn waits for another actor to load."""
        self._cache.keep(self._read_so_far, self.tx.now)

    def query(self, read: Callable[[], T]) -> T:
        """Call `read`, which uses the store, on behalf of user code. Remember any store outage."""
        running = self.code.running
        self.code.leave()
        try:
            return read()
        except StoreUnavailable as error:
            self._outage = error
            raise
        finally:
            self.code.running = running

    def leave_after(self, error: BaseException) -> None:
        """Note that user code has stopped, having raised `error`.

        Raise that again, to fail the batch, if the store has failed during this round, or if a
        simulation must let the error through, as with a simulated crash.
        """
        self.code.leave()
        is_outage = self._outage is not None or isinstance(error, ShapesUnavailable)
        if is_outage or self._policy.is_interrupt(error):
            raise error

"""The states that callers have read lately, so that the next read need not replay them."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

from sagacity.components.protocols import Behavior
from sagacity.components.sizes import is_larger
from sagacity.components.state import copy_of
from sagacity.engine.cache.replays import catch_up, started
from sagacity.journal.store import Store
from sagacity.model import NEVER, Address
from sagacity.observability.telemetry import Telemetry

_MOST_ITEMS = 200
"""A larger state is read from its snapshot, which is quicker than a copy."""
_MOST_EVENTS = 500
"""So is one that is this far behind."""


class _Known(NamedTuple):
    """Any thread may be copying its state, so that is never changed."""

    version: int
    edition: int
    state: Any


class States:
    def __init__(self, store: Store, telemetry: Telemetry, size: int) -> None:
        self._store, self._telemetry, self._size = store, telemetry, size
        self._known: OrderedDict[Address, _Known] = OrderedDict()

    def current(self, behavior: Behavior, key: str) -> Any:
        """A copy, with all that was committed before this call."""
        store, address = self._store, Address(behavior.stored, key)
        known = self._known.get(address)
        version = store.version(*address) if known else -1
        if known and version == known.version:
            return copy_of(known.state)
        actor = started(behavior, key)
        if known:
            actor.edition, actor.state = known.edition, copy_of(known.state)
            stop = known.state.next_sequence + _MOST_EVENTS
            catch_up(store.read, [actor], self._telemetry, stop)
            if actor.fault is None and actor.state.next_sequence >= stop:
                actor, known = started(behavior, key), None
        if not known:
            catch_up(store.read, [actor], self._telemetry, NEVER)
        if actor.fault is not None:
            raise actor.fault
        self._known.pop(address, None)
        if not is_larger(vars(actor.state), _MOST_ITEMS):
            self._known[address] = _Known(version, actor.edition, copy_of(actor.state))
        if len(self._known) > self._size:
            with suppress(KeyError):
                self._known.popitem(last=False)
        return actor.state

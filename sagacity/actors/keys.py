"""Which instance, or which lane, an event belongs to."""

import enum
from collections.abc import Callable
from typing import Any, Final
from uuid import UUID

from sagacity import limits
from sagacity.actors.subscriptions import Subscriber
from sagacity.journal.records import EventRow


class _KeyedBy(enum.Enum):
    CORRELATION = enum.auto()
    ROOT = enum.auto()


BY_CORRELATION: Final = _KeyedBy.CORRELATION
BY_ROOT: Final = _KeyedBy.ROOT

Key = str | Callable[[Any], object] | _KeyedBy


def key_of(subscriber: Subscriber, key: Key, event: EventRow) -> str:
    if key is BY_CORRELATION:
        return event.correlation_id
    if key is BY_ROOT:
        return event.key
    data = subscriber.catalog(event.component).decode(event.type, event.payload)
    value = getattr(data, key) if isinstance(key, str) else key(data)
    return limits.checked_id(str(value) if type(value) in (int, UUID) else value, "a key")

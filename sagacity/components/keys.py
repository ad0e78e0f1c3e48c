"""The `key=` option, which routes events to a process manager's instances or projector's lanes."""

import enum
from collections.abc import Callable
from typing import Any, Final

from sagacity import limits
from sagacity.components.handlers import annotated_names
from sagacity.components.subscriptions import Subscriber
from sagacity.errors import DefinitionError
from sagacity.model import Message


class _KeyedBy(enum.Enum):
    """The keys that come from where an event is stored, and not from its fields."""

    CORRELATION = enum.auto()
    ROOT = enum.auto()


BY_CORRELATION: Final = _KeyedBy.CORRELATION
"""As a `key=`, groups events by their correlation id."""
BY_ROOT: Final = _KeyedBy.ROOT
"""As a `key=`, groups events by the root of the stream that recorded them."""

Key = str | Callable[[Any], object] | _KeyedBy


def use_key(subscriber: Subscriber, key: object) -> None:
    """Check a subscriber's `key=` option, and note whether routing must decode each event."""
    subscriber.reads_key = not isinstance(key, _KeyedBy)
    if not (isinstance(key, str | _KeyedBy) or callable(key)):
        raise DefinitionError(
            f"{subscriber.name} needs key=: a field name, a function of the event, "
            "BY_ROOT or BY_CORRELATION"
        )
    for kind in subscriber.subscribed:
        if isinstance(key, str) and not (hasattr(kind, key) or key in annotated_names(kind)):
            raise DefinitionError(
                f"{subscriber.name} is keyed by {key!r}, which {kind.__name__} lacks"
            )


def key_of(subscriber: Subscriber, key: Key, event: Message) -> str:
    """Return the key of the subscriber's lane that an event goes to."""
    if key is BY_CORRELATION:
        return event.correlation_id
    if key is BY_ROOT:
        return Subscriber.route(subscriber, event)
    data = subscriber.decode(event)
    value = getattr(data, key) if isinstance(key, str) else key(data)
    return limits.checked_id(value, "a key")

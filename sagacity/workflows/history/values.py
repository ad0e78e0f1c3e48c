"""Opening the users' values that are packed inside a run's events, for those who read a feed."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from sagacity.codec.packing import OwnRecord, Packed, readable
from sagacity.workflows.history.events import Unread


def with_values(event: object, read: Callable[[Packed], Any]) -> object:
    """Return a copy of an event in which each packed value is replaced by the value itself.

    `read` decodes a value to its class. If it returns None or raises, the value is plain data.
    """

    def opened(field: Any) -> Any:
        if isinstance(field, list):
            return [opened(each) for each in field]
        if not isinstance(field, Packed):
            return with_values(field, read) if isinstance(field, Unread) else field
        try:
            value = read(field)
        except Exception:  # A user's validator may raise any exception.
            value = None
        return readable(field.packed) if value is None and field.packed else value

    if not isinstance(event, OwnRecord):
        return event
    return replace(event, **{name: opened(field) for name, field in asdict(event).items()})

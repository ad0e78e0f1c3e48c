"""The items that steps emit for the readers of their run's stream, and their stored form."""

from typing import Any

from msgspec import Struct

from sagacity.codec.codec import Codec
from sagacity.errors import CorruptRecord, UnknownShape, UnstorableValue
from sagacity.journal.records import ItemRow

_VALUE = Codec(Any, "the emitted value")
decode_value = _VALUE.decode


class Item(Struct, frozen=True, gc=False):
    """A value that a step has passed to `ctx.emit`."""

    position: int
    """The item's number in its run's stream, from 1. Pass it as `after=` to resume after it."""
    step: str
    """The key of the step, as in `RunResult.results`."""
    attempt: int
    value: Any


def encode_value(value: object) -> bytes:
    """Encode plain data, which a reader can decode without the emitter's classes."""
    try:
        return _VALUE.encode(value, wants_copy=False)[0]
    except UnstorableValue as error:
        problem = str(error).partition(";")[0].partition(". ")[0]
        raise UnstorableValue(
            f"{problem}. ctx.emit takes plain data, such as a str, or a dict of numbers and lists"
        ) from None


def item_of(row: ItemRow) -> Item:
    return Item(row.position, row.step, row.attempt, decode_value(row.value))


def shared_items(rows: list[ItemRow]) -> list[Item] | None:
    """Decode items for many readers to share. Return None if each reader must decode them itself,
    because a value could be changed or is damaged."""
    found = []
    for row in rows:
        try:
            found.append(item := item_of(row))
        except (CorruptRecord, UnknownShape):
            return None
        if isinstance(item.value, list | dict):
            return None
    return found

"""The items that steps emit for the readers of their run's stream, and their stored form."""

from dataclasses import dataclass, is_dataclass
from typing import Any

from sagacity.codec.codec import Codec, codec_of
from sagacity.codec.packing import readable
from sagacity.codec.sameness import is_model
from sagacity.errors import CorruptRecord, UnknownShape, UnstorableValue
from sagacity.journal.records import ItemRow

_VALUE = Codec(Any, "the emitted value")
decode_value = _VALUE.decode


@dataclass(frozen=True, slots=True)
class Item:
    """A value that a step has passed to `ctx.emit`, or a body to `run.emit`."""

    position: int
    """The item's number in its run's stream, from 1. Pass it as `after=` to resume after it."""
    step: str
    """The key of the step, such as `think#2`. Empty for an item of the body."""
    attempt: int
    """The number of the attempt, from 1. It goes on rising when an operator replays the step.
    0 for an item of the body."""
    value: Any
    is_undo: bool = False
    """Whether the step's compensation emitted the value. Its attempts are numbered apart."""


def encode_value(value: object) -> bytes:
    """Encode plain data, which a reader can decode without the emitter's classes.

    A dataclass or a pydantic model is converted to a dict first.
    """
    if is_dataclass(cls := type(value)) or is_model(cls):
        value = readable(codec_of(cls, cls.__name__, 1).encode(value, wants_copy=False)[0])
    try:
        return _VALUE.encode(value, wants_copy=False)[0]
    except UnstorableValue as error:
        problem = str(error).partition(";")[0].partition(". ")[0]
        raise UnstorableValue(
            f"{problem}. emit takes a dataclass, a pydantic model, or plain data such as a dict"
        ) from None


def item_of(row: ItemRow) -> Item:
    return Item(row.position, row.step, abs(row.attempt), decode_value(row.value), row.attempt < 0)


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

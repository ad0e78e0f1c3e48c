"""Converting stored values and views to the types that JSON can hold."""

import dataclasses
import enum
import json
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from sagacity.codec.packing import Packed, readable
from sagacity.codec.sameness import is_model
from sagacity.journal.records import REMOVED
from sagacity.workflows.history.events import Unread
from sagacity.workflows.history.operations import OperationState

_LARGEST_INT = 10**600  # Python may refuse to format larger integers in decimal.


def plain(value: Any) -> Any:
    """Convert a value to JSON's types.

    Decimals, times, bytes (in base64), infinities and all dictionary keys become strings.
    """
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if kind is int:
        return value if abs(value) < _LARGEST_INT else hex(value)
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {_key(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=json.dumps)
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if kind is Packed:
        return data_of(value.packed)
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if kind is OperationState or kind is Unread:
        return plain(msgspec.structs.asdict(value))
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_other)


def data_of(payload: bytes) -> Any:
    """Decode a stored payload to JSON's types, without needing its class."""
    return {"removed": True} if payload == REMOVED else plain(readable(payload))


def _key(key: object) -> str:
    name = plain(key)
    return name if isinstance(name, str) else json.dumps(name)


def _other(value: Any) -> Any:
    return value.model_dump(mode="json") if is_model(type(value)) else repr(value)

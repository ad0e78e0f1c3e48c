"""Strict comparison of values: they must be equal, and of the same types, at every depth."""

import dataclasses
from datetime import datetime, time
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from sagacity import limits
from sagacity.errors import LimitExceeded

_ATOMS = frozenset({str, int, bool, bytes, type(None)})

Difference = tuple[str, Any, Any]


def is_model(cls: object) -> bool:
    """Whether `cls` is a pydantic model, decided without importing pydantic."""
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


def difference(sent: Any, back: Any, depth: int = 0) -> Difference | None:
    """Return the path to the first difference and the two values there, or else None."""
    kind = type(sent)
    if kind is not type(back):
        # An int that comes back as an equal float or Decimal does not count as a difference.
        widened = kind is int and type(back) in (float, Decimal) and sent == back
        return None if widened else ("", sent, back)
    if kind in _ATOMS:
        return None if sent == back else ("", sent, back)
    if kind is Decimal or kind is float:
        return None if str(sent) == str(back) else ("", sent, back)
    if depth > limits.NESTING:
        raise LimitExceeded(f"the value is nested more than {limits.NESTING} levels deep")
    if isinstance(sent, list | tuple | dict | set | frozenset):
        return _among_items(sent, back, depth + 1)
    if (names := field_names(sent)) is not None:
        for name in names:
            if found := difference(getattr(sent, name), getattr(back, name), depth + 1):
                return _under(f".{name}", found)
        return None
    if isinstance(sent, datetime | time) and _zone(sent) != _zone(back):
        return "", sent, back
    return None if sent == back else ("", sent, back)


def _under(prefix: str, found: Difference) -> Difference:
    path, sent, back = found
    return prefix + path, sent, back


def _among_items(sent: Any, back: Any, depth: int) -> Difference | None:
    if len(sent) != len(back):
        return "", sent, back
    if isinstance(sent, list | tuple):
        for index, item in enumerate(sent):
            if found := difference(item, back[index], depth):
                return _under(f"[{index}]", found)
        return None
    keys_back = {key: key for key in back}
    for key in sent:
        if key not in keys_back or difference(key, keys_back[key], depth):
            return "", sent, back
        if isinstance(sent, dict) and (found := difference(sent[key], back[key], depth)):
            return _under(f"[{key!r}]", found)
    return None


def field_names(value: Any) -> list[str] | None:
    """Return the field names of a dataclass, `Struct` or pydantic instance; otherwise None."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if isinstance(value, Struct):
        return list(value.__struct_fields__)
    if is_model(type(value)):
        return [name for name, _ in value]
    return None


def _zone(value: datetime | time) -> object:
    return value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else value.utcoffset()


def is_frozen(cls: Any) -> bool:
    """Whether a dataclass, a msgspec struct or a pydantic model refuses assignments."""
    options = getattr(cls, "__dataclass_params__", None) or getattr(cls, "__struct_config__", None)
    return bool(options.frozen if options else cls.model_config.get("frozen"))

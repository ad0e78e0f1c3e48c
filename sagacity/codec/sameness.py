"""Strict comparison: equal values of the same types, at every depth."""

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
    """The path to the first place where two values differ, and what each holds there."""
    kind = type(sent)
    if kind is not type(back):
        # An int is a fair way to write a float or a Decimal, as long as its value is kept.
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
                return f".{name}{found[0]}", found[1], found[2]
        return None
    if isinstance(sent, datetime | time) and _zone(sent) != _zone(back):
        return "", sent, back
    return None if sent == back else ("", sent, back)


def _among_items(sent: Any, back: Any, depth: int) -> Difference | None:
    if len(sent) != len(back):
        return "", sent, back
    if isinstance(sent, list | tuple):
        for index, item in enumerate(sent):
            if found := difference(item, back[index], depth):
                return f"[{index}]{found[0]}", found[1], found[2]
        return None
    twins = {key: key for key in back}
    for key in sent:
        if key not in twins or difference(key, twins[key], depth):
            return "", sent, back
        if isinstance(sent, dict) and (found := difference(sent[key], back[key], depth)):
            return f"[{key!r}]{found[0]}", found[1], found[2]
    return None


def field_names(value: Any) -> list[str] | None:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if isinstance(value, Struct):
        return list(value.__struct_fields__)
    if is_model(type(value)):
        return [name for name, _ in value]
    return None


def _zone(value: datetime | time) -> object:
    return value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else value.utcoffset()

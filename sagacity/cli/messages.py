"""Parsing a message that an operator has typed as JSON."""

import dataclasses
from typing import Any

import msgspec

from sagacity.cli.options import Failure
from sagacity.codec.sameness import is_model


def from_json(text: str, cls: type) -> object:
    try:
        value: object = msgspec.json.decode(text, type=cls, dec_hook=_other)
        _refuse_unknown_fields(msgspec.json.decode(text), value)
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise Failure(f"{text!r} is no {cls.__name__} in JSON: {error}") from None
    return value


def _other(cls: Any, data: Any) -> Any:
    """Decode a type that msgspec does not know: a pydantic model, or a one-argument class."""
    return cls.model_validate_json(msgspec.json.encode(data)) if is_model(cls) else cls(data)


def _refuse_unknown_fields(data: Any, value: Any) -> None:
    """Raise `ValueError` if the JSON `data` has a field that the decoded `value` lacks.

    Otherwise a misspelt field would be ignored, and the real field would silently get its default.
    """
    if isinstance(data, list) and isinstance(value, list | tuple):
        for pair in zip(data, value, strict=False):
            _refuse_unknown_fields(*pair)
    elif isinstance(data, dict) and (fields := _fields(value)) is not None:
        for name, each in data.items():
            if name not in fields:
                raise ValueError(f"{type(value).__name__} has no field {name!r}")
            _refuse_unknown_fields(each, getattr(value, fields[name]))


def _fields(value: Any) -> dict[str, str] | None:
    """Map each JSON name of a dataclass or model to its attribute. Return None for other values."""
    if dataclasses.is_dataclass(value):
        return {each.name: each.name for each in dataclasses.fields(value)}
    if is_model(type(value)):
        aliases = {each.alias: name for name, each in type(value).model_fields.items()}
        return {name: name for name, _ in value} | aliases
    return None

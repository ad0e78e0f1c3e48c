"""Attaches type information from a stored description to the data that an older type wrote.

Such data is still an ordinary int, str, list, tuple or dict, so an upcaster can treat it as one.
Whatever the upcaster passes on keeps its information. An enum's member, for example, is then found
by its name, even if the members have been renumbered.
"""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from sagacity.codec.nodes import Description

TAG, VALUE, UNSET, EXTRA = "__type__", "__value__", "__unset__", "__extra__"
_TEXTS = "Decimal", "UUID", "date", "time", "timedelta"
_ARRAYS = "list", "tuple", "set", "frozenset"


class Described:
    """A mixin for numbers, strings, times and containers that know which type wrote them."""

    kind: str
    """The kind of type that wrote the value, such as "record", "enum" or "Decimal"."""
    label = ""
    is_subclass = False
    """Whether `label` names a user's subclass of the scalar type `kind`."""
    version = 0
    """For a nested record, the version of its class. Otherwise 0."""
    stored: Any = None
    """A record's fields, as they were before any upcaster changed them."""
    members: Any = None
    """For an enum or a flag, the names of the members that the value stands for. For a named tuple,
    the names of its items. For pydantic's JSON, the descriptions of the enums in it."""
    all_members: Collection[str] = ()
    """For an enum or a flag, the names of all the members that it had."""


_SUBCLASSES = {
    base: type(base.__name__, (Described, base), {})
    for base in (int, float, str, bytes, datetime, list, tuple, dict)
}
_BASES = {subclass: base for base, subclass in _SUBCLASSES.items()}


def _attach(data: Any, kind: str, label: str = "", **attributes: Any) -> Any:
    """Return a `Described` copy of `data`, or `data` itself if its type cannot be one."""
    if type(data) not in _SUBCLASSES:
        return data
    value = _copy_as(_SUBCLASSES[type(data)], data)
    vars(value).update(attributes, kind=kind, label=label or kind)
    return value


def _copy_as(cls: Any, data: Any) -> Any:
    return cls.combine(data, data.timetz()) if isinstance(data, datetime) else cls(data)


def stripped(data: Any) -> Any:
    """Return data without the type information that `described` attached, at any depth."""
    base: Any = _BASES.get(type(data), type(data))
    if base is dict:
        return {stripped(key): stripped(each) for key, each in data.items()}
    if base in (list, tuple):
        return base(map(stripped, data))
    return _copy_as(base, data) if isinstance(data, Described) else data


def described(data: Any, description: Description, outer: tuple[Description, ...] = ()) -> Any:
    """Return data with the type information from `description` attached, at every depth.

    Any part that does not match its description is left as it is.
    """
    if isinstance(description, str):
        return _attach(data, description) if description in _TEXTS and type(data) is str else data
    kind, *details = description
    if kind == "up":
        (levels,) = details
        return described(data, outer[-1 - levels], outer[: -1 - levels])
    outer = (*outer, description)
    if kind in ("enum", "flag"):
        label, members = details
        return _member(data, kind, label, dict(members))
    if kind == "subclass":
        label, base = details
        return _attach(data, base, label, is_subclass=True)
    if kind == "json":
        (enum_descriptions,) = details
        return _attach(data, kind, members=enum_descriptions)
    if kind == "literal":
        value_type, _ = details
        return described(data, value_type, outer)
    if kind == "union":
        (members,) = details
        return _of_union(data, members, outer)
    if kind == "dict" and type(data) is dict:
        key, item = details
        items = {described(k, key, outer): described(v, item, outer) for k, v in data.items()}
        return _attach(items, kind)
    if kind == "record" and type(data) is dict:
        label, version, fields = details
        types = dict(fields)
        items = {name: described(v, types.get(name, "Any"), outer) for name, v in data.items()}
        return _attach(items, kind, label, version=version or int(len(outer) > 1), stored=items)
    if type(data) not in (list, tuple):
        return data
    if kind in _ARRAYS:
        (item,) = details
        return _attach(type(data)(described(each, item, outer) for each in data), kind)
    if kind == "fixed":
        (parts,) = details
        if len(data) == len(parts):
            return _attach(_of_items(data, parts, outer), kind)
    if kind == "row":
        label, fields = details
        if len(data) == len(fields):
            types = dict(fields)
            return _attach(_of_items(data, types.values(), outer), kind, label, members=list(types))
    return data


def _of_items(data: Any, parts: Collection[Description], outer: tuple[Description, ...]) -> Any:
    return type(data)(described(each, part, outer) for each, part in zip(data, parts, strict=True))


def _member(data: Any, kind: str, label: str, members: dict[str, Any]) -> Any:
    """Attach to an enum's or a flag's stored value the names of the members that it stands for."""
    names = [name for name, value in members.items() if data in (value, str(value))][:1]
    if kind == "flag" and type(data) is int:
        names = [name for name, bit in members.items() if bit & data and bit & (bit - 1) == 0]
        if sum({members[name] for name in names}) != data:
            # Some bits belong to no member. No member can have this name, so reading will fail.
            names = [f"for {data}"]
    elif not names:
        return data
    return _attach(data, kind, label, members=names, all_members=members.keys())


def _of_union(data: Any, members: list[Any], outer: tuple[Description, ...]) -> Any:
    """Attach the type information of the union's member that wrote the data, if that is clear."""
    if not (type(data) is dict and TAG in data and any(is_tagged for _, is_tagged, *_ in members)):
        # Format 1 never tagged a union's members, so its data may fit more than one.
        fitting = [each for *_, forms, each in members if _could_be(data, forms, each)]
        return described(data, fitting[0], outer) if len(fitting) == 1 else data
    for label, _, _, description in members:
        if label == data[TAG]:
            inner = described(data.get(VALUE, data), description, outer)
            if VALUE in data and not isinstance(inner, Described):
                inner = _attach(inner, type(inner).__name__)
            if isinstance(inner, Described):
                inner.label = label
                return inner
    return data


def _could_be(data: Any, forms: list[str], description: Description) -> bool:
    """Whether a member of a union could have written this untagged data."""
    if type(data) is not dict or description[0] != "record":
        return type(data).__name__ in forms
    fields = dict(description[3])
    texts = {name: each[2] for name, each in fields.items() if each[:2] == ["literal", "str"]}
    has_other_text = any(repr(data[name]) not in texts[name] for name in texts.keys() & data.keys())
    return data.keys() <= {UNSET, EXTRA, *fields} and not has_other_text


def enums(description: Description) -> Iterator[str]:
    """Yield, for each enum in a description, its members' names and values as text."""
    if isinstance(description, list):
        if description[:1] in (["enum"], ["flag"]) and len(description) == 3:
            yield repr(description[2])
        for each in description:
            yield from enums(each)

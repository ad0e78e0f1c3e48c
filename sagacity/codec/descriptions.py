"""Data that another description of its type wrote, marked with what that description knows.

A marked value is still a plain int, str, list or dict, so an upcaster can treat it as one. What the
upcaster passes on keeps its mark: an enum's member is then found by name, whatever its number.
"""

from collections.abc import Collection, Iterator
from typing import Any

from sagacity.codec.nodes import Description

TAG, VALUE, UNSET, EXTRA = "__type__", "__value__", "__unset__", "__extra__"
_TEXTS = "Decimal", "UUID", "date", "time", "timedelta"
_ARRAYS = "list", "tuple", "set", "frozenset"


class Marked:
    kind: str
    """The first word of its description."""
    label = ""
    version = 0
    stored: Any = None
    """A record's fields, as they were before any upcaster changed them."""
    members: Any = None
    """The names of the enum members that it stands for, or of a row's items."""
    all_members: Collection[str] = ()


_MARKED = {base: type(base.__name__, (Marked, base), {}) for base in (int, str, list, tuple, dict)}
_BASES = {marked: base for base, marked in _MARKED.items()}


def _mark(data: Any, kind: str, label: str = "", **facts: Any) -> Any:
    if type(data) not in _MARKED:
        return data
    marked = _MARKED[type(data)](data)
    vars(marked).update(facts, kind=kind, label=label or kind)
    return marked


def unmarked(data: Any) -> Any:
    base: Any = _BASES.get(type(data), type(data))
    if base is dict:
        return {unmarked(key): unmarked(each) for key, each in data.items()}
    if base in (list, tuple):
        return base(map(unmarked, data))
    return base(data) if isinstance(data, Marked) else data


def marked(data: Any, description: Description, outer: tuple[Description, ...] = ()) -> Any:
    """What does not have the form that its description says is left as it is."""
    if isinstance(description, str):
        return _mark(data, description) if description in _TEXTS and type(data) is str else data
    kind, *facts = description
    if kind == "up":
        return marked(data, outer[-1 - facts[0]], outer[: -1 - facts[0]])
    outer = (*outer, description)
    if kind in ("enum", "flag"):
        return _member(data, kind, facts[0], dict(facts[1]))
    if kind == "json":
        return _mark(data, kind, members=facts[0])
    if kind == "literal":
        return marked(data, facts[0], outer)
    if kind == "union":
        return _of_union(data, facts[0], outer)
    if kind in ("dict", "record") and type(data) is dict:
        if kind == "dict":
            items = {
                marked(k, facts[0], outer): marked(v, facts[1], outer) for k, v in data.items()
            }
            return _mark(items, kind)
        label, version, fields = facts[0], facts[1] or int(len(outer) > 1), dict(facts[2])
        items = {name: marked(each, fields.get(name, "Any"), outer) for name, each in data.items()}
        return _mark(items, kind, label, version=version, stored=items)
    if kind in _ARRAYS and type(data) in (list, tuple):
        return _mark(type(data)(marked(each, facts[0], outer) for each in data), kind)
    if kind in ("fixed", "row") and type(data) in (list, tuple) and len(data) == len(facts[-1]):
        parts = dict(facts[1]) if kind == "row" else dict(enumerate(facts[0]))
        row = type(data)(
            marked(each, part, outer) for each, part in zip(data, parts.values(), strict=True)
        )
        return (
            _mark(row, kind, facts[0], members=list(parts)) if kind == "row" else _mark(row, kind)
        )
    return data


def _member(data: Any, kind: str, label: str, members: dict[str, Any]) -> Any:
    names = [name for name, value in members.items() if data in (value, str(value))][:1]
    if kind == "flag" and type(data) is int:
        names = [name for name, bit in members.items() if bit & data and bit & (bit - 1) == 0]
        if sum({members[name] for name in names}) != data:
            names = [f"for {data}"]  # No flag has such a name, so it is refused.
    elif not names:
        return data
    return _mark(data, kind, label, members=names, all_members=members.keys())


def _of_union(data: Any, members: list[Any], outer: tuple[Description, ...]) -> Any:
    if not (type(data) is dict and TAG in data and any(is_tagged for _, is_tagged, *_ in members)):
        # Format 1 tagged nothing, so its data may fit several.
        fitting = [each for *_, forms, each in members if _could_be(data, forms, each)]
        return marked(data, fitting[0], outer) if len(fitting) == 1 else data
    for label, _, _, description in members:
        if label == data[TAG]:
            inner = marked(data.get(VALUE, data), description, outer)
            if VALUE in data and not isinstance(inner, Marked):
                inner = _mark(inner, type(inner).__name__)
            if isinstance(inner, Marked):
                inner.label = label
                return inner
    return data


def _could_be(data: Any, forms: list[str], description: Description) -> bool:
    if type(data) is not dict or description[0] != "record":
        return type(data).__name__ in forms
    fields = dict(description[3])
    texts = {name: each[2] for name, each in fields.items() if each[:2] == ["literal", "str"]}
    has_other_text = any(repr(data[name]) not in texts[name] for name in texts.keys() & data.keys())
    return data.keys() <= {UNSET, EXTRA, *fields} and not has_other_text


def enums(description: Description) -> Iterator[str]:
    """The numbering of each enum in a description."""
    if isinstance(description, list):
        if description[:1] in (["enum"], ["flag"]) and len(description) == 3:
            yield repr(description[2])
        for each in description:
            yield from enums(each)

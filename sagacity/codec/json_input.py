"""Builds a value from JSON that a person has typed, by walking the nodes of the value's type.

Unlike stored data, such input has never been checked. So records are made by their constructors,
whose rules apply, and a field that a class lacks is refused.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from sagacity.codec.annotations import node_of
from sagacity.codec.containers import Dict, Items, Tuple
from sagacity.codec.descriptions import TAG, VALUE
from sagacity.codec.models import Model
from sagacity.codec.nodes import PLAINLY, Misfit, Node
from sagacity.codec.records import Record, Row
from sagacity.codec.scalars import SCALARS, Constant, Scalar, ScalarSubclass
from sagacity.codec.unions import Union
from sagacity.interrupts import is_from_signal

_Parse = Callable[[Node, Raw], Any]
"""Builds a node's value. JSON stays as text until its type is known, so no digit is lost."""


def from_json(text: str, cls: type) -> object:
    """Return the `cls` that JSON describes. Raise `ValueError`, naming the field, if it is none."""
    node = node_of(cls, cls.__name__)
    try:
        return _value(node, _decoded(text, Raw))
    except Misfit as misfit:
        raise ValueError(f"at {cls.__name__}{misfit.path}, {misfit}") from None


def _value(node: Node, raw: Raw) -> Any:
    if isinstance(node, Union):
        return _member(node, raw)
    if isinstance(node, Model):
        return _model(node, raw)
    if isinstance(node, Record):
        return _record(node, raw)
    if isinstance(node, Items | Tuple | Dict):
        return _collection(node, raw, _value)
    if isinstance(node, Scalar):
        return _decoded(raw, node.cls)
    if isinstance(node, ScalarSubclass):
        (cls,) = node.classes
        return _made(cls, _decoded(raw, next(base for base in cls.__mro__ if base in SCALARS)))
    if isinstance(node, Constant):
        node.write(value := _value(node.parts[0], raw), [])
        return value
    data = _decoded(raw, Any)
    try:
        return node.read(data, PLAINLY)  # The node is that of an enum, or of `Any`.
    except Misfit:
        raise Misfit(f"{node.label} has no member {data!r}") from None


def _collection(node: Items | Tuple | Dict, raw: Raw, parse: _Parse) -> Any:
    if isinstance(node, Dict):
        (keys, items), entries = node.parts, {}
        for name, each in _decoded(raw, dict[str, Raw]).items():
            with _at(f"[{name!r}]"):
                entries[_key(keys, name, parse)] = parse(items, each)
        return entries
    given, values = _decoded(raw, list[Raw]), []
    parts = node.parts if isinstance(node, Tuple) else [*node.parts] * len(given)
    if len(given) != len(parts):
        raise Misfit(f"{node.label} has {len(parts)} items, not {len(given)}")
    for index, (part, each) in enumerate(zip(parts, given, strict=True)):
        with _at(f"[{index}]"):
            values.append(parse(part, each))
    return _made(node.classes[0], values)


def _key(node: Node, name: str, parse: _Parse) -> Any:
    """Build a dict's key. JSON's keys are all strings, so a number or a tuple is inside quotes."""
    try:
        return parse(node, Raw(msgspec.json.encode(name)))
    except Misfit as misfit:
        with suppress(Misfit):
            return parse(node, _decoded(name, Raw))
        raise misfit from None


def _fields(node: Record, raw: Raw, known: Callable[[str], bool]) -> dict[str, Raw]:
    """Return the members of a record's JSON object, apart from its tag."""
    given: dict[str, Raw] = _decoded(raw, dict[str, Raw])
    if TAG in given and (label := _decoded(given.pop(TAG), str)) != node.label:
        raise Misfit(f"{TAG} is {label!r}, where the annotation says {node.label}")
    for name in (each for each in given if not known(each)):
        has = ", ".join(node.fields) or "none"
        raise Misfit(f"{node.label} has no field {name!r} (it has {has})")
    return given


def _record(node: Record, raw: Raw) -> Any:
    if isinstance(node, Row) and _opens(raw, b"["):
        items = _decoded(raw, list[Raw])
        if len(items) > len(node.fields):
            raise Misfit(f"{node.label} has {len(node.fields)} items, not {len(items)}")
        given = dict(zip(node.fields, items, strict=False))
    else:
        given = _fields(node, raw, node.fields.__contains__)
    values = {}
    for name, each in given.items():
        with _at(f".{name}"):
            values[name] = _value(node.fields[name].node, each)
    node.write(value := _made(node.cls, **values), [])  # A `TypedDict` checks nothing by itself.
    return value


def _model(node: Model, raw: Raw) -> Any:
    if node.cls.__pydantic_root_model__:
        data = _for_pydantic(node.fields["root"].node, raw)
    else:
        parts, data = _parts_by_alias(node), {}
        allows_extra = node.cls.model_config.get("extra") == "allow"
        for name, each in _fields(node, raw, lambda name: allows_extra or name in parts).items():
            with _at(f".{name}"):
                data[name] = _for_pydantic(parts.get(name), each)
    return _made(node.cls.model_validate, data, strict=False, by_alias=True, by_name=True)


def _parts_by_alias(node: Model) -> dict[str, Node | None]:
    """Map each key that a model takes to its field's node. The start of an alias path has none."""
    parts: dict[str, Node | None] = {name: field.node for name, field in node.fields.items()}
    for name, field in node.fields.items():
        alias = node.cls.model_fields[name].validation_alias
        for choice in getattr(alias, "choices", [alias] if alias else []):
            first, *rest = getattr(choice, "path", [choice])
            parts[first] = None if rest else field.node
    return parts


def _for_pydantic(node: Node | None, raw: Raw) -> Any:
    """Build the records in a model's field, and leave the rest as plain data for its validators."""
    if isinstance(node, Union) and len(members := _not_none(node)) == 1:
        return _for_pydantic(members[0], raw)
    is_object, is_array = _opens(raw, b"{"), _opens(raw, b"[")
    if isinstance(node, Union | Record) and (is_object or is_array):
        return _value(node, raw)
    if isinstance(node, Dict) and is_object:
        return _collection(node, raw, _for_pydantic)
    if isinstance(node, Items | Tuple) and is_array:
        return _collection(node, raw, _for_pydantic)
    data = _decoded(raw, Any)
    is_decimal = node is not None and any(Decimal in each.classes for each in node.walk())
    return _decoded(raw, Decimal) if is_decimal and type(data) is float else data


def _member(node: Union, raw: Raw) -> Any:
    """Build the member of a union that the JSON names with a tag, or else the member that fits."""
    data = _decoded(raw, Any)
    if isinstance(data, dict) and TAG in data:
        for member in (each for each in node.parts if each.label == data[TAG]):
            is_wrapped = data.keys() == {TAG, VALUE}
            return _value(member, _decoded(raw, dict[str, Raw])[VALUE] if is_wrapped else raw)
        raise Misfit(f"{TAG} is {data[TAG]!r}, which is not in {node.label}")
    members = node.parts if data is None else _not_none(node)
    if len(members) == 1:
        return _value(members[0], raw)
    fitting, problems = {}, []
    for member in sorted(members, key=lambda each: type(data) not in each.exact):
        try:
            fitting[member.label] = _value(member, raw)
        except Misfit as misfit:
            problems.append(f"as {member.label}{misfit.path}, {misfit}")
    if not fitting:
        raise Misfit(f"it fits no member of its union: {'; '.join(problems)}")
    first, *others = fitting.values()
    if any(other != first for other in others):
        raise Misfit(
            f'it could be {" or ".join(fitting)}; name one under "{TAG}", beside the fields of a '
            f'record, or with any other value under "{VALUE}"'
        )
    return first


def _not_none(node: Union) -> list[Node]:
    return [member for member in node.parts if member.label != "None"]


def _opens(raw: Raw, bracket: bytes) -> bool:
    return bytes(raw).lstrip().startswith(bracket)


def _decoded(text: Raw | str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Misfit(str(error)) from None


def _made(constructor: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's constructor, whose rules may raise any error."""
    try:
        return constructor(*args, **kwargs)
    except Exception as error:
        if is_from_signal(error):
            raise
        raise Misfit(f"{type(error).__name__}: {error}") from None


@contextmanager
def _at(segment: str) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise misfit.at(segment) from None

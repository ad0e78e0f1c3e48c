"""The nodes of single values: scalars, times, enums, literals, and `Any`."""

import enum
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from operator import or_
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from sagacity.codec.descriptions import Described, stripped
from sagacity.codec.nodes import (
    CLASS_DROPPED,
    PLAINLY,
    Description,
    Misfit,
    Node,
    Notes,
    Reading,
    kind_of,
)
from sagacity.codec.packing import Extended, real

_AS_THEY_ARE = {real(kind) for kind in (type(None), bool, int, float, str, bytes, datetime)}
_AS_TEXT = {real(kind) for kind in (Decimal, UUID, date, time, timedelta)}
SCALARS = {*_AS_THEY_ARE, *_AS_TEXT, bytearray}
_BY_NAME = {kind.__name__: kind for kind in SCALARS}


class Scalar(Node):
    """The node of a standard type with no parts, such as `int`, `str` or `Decimal`."""

    def __init__(self, cls: type) -> None:
        self.cls: Any = cls
        self.classes, self.label = (cls,), "None" if cls is type(None) else cls.__name__
        self.forms = frozenset({str if cls in _AS_TEXT else bytes if cls is bytearray else cls})
        self.exact = frozenset({cls} if self.label not in ("datetime", "time") else ())
        self.holds_changes = cls is bytearray

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is self.cls:
            return value
        notes.append(None)
        if real(type(value)) is self.cls or self._is_mere_stand_in(value):
            return rebuilt(self.cls, self.cls, value)
        if self.cls is str and is_lazy_text(value):
            value = str(value)
        if self.cls in (str, int) and issubclass(type(value), self.cls) and type(value) is not bool:
            notes.append(CLASS_DROPPED)
            return rebuilt(self.cls, self.cls, value)
        return self._widened(value)

    def _is_mere_stand_in(self, value: Any) -> bool:
        """Whether a date or datetime is of a subclass that adds no behavior or data.

        Libraries that freeze the clock in tests return such values.
        """
        if self.label not in ("datetime", "date") or type(value).__bases__ != (self.cls,):
            return False
        added = [*vars(type(value)).items(), *getattr(value, "__dict__", {}).items()]
        return all(
            isinstance(v, classmethod) or (n[:2] == "__" and not callable(v)) for n, v in added
        )

    def _widened(self, value: Any) -> Any:
        """Convert an int given for a float or a `Decimal`, if that is exact. Refuse all else."""
        if type(value) is int and self.cls in (float, Decimal):
            if self.cls is Decimal or (abs(value) < 2**1000 and float(value) == value):
                return self.cls(value)
            raise Misfit("it holds an int that no float is equal to")
        raise self.misfit(value)

    def read(self, data: Any, how: Reading) -> Any:
        if type(data) is self.cls:
            return data
        if how.is_strict:
            was = data.kind if isinstance(data, Described) else type(data).__name__
            if was != self.label and not (self.cls is bytearray and was == "bytes"):
                if was == "int" and self.cls in (float, Decimal):
                    return self._widened(int(data))
                raise Misfit(f"it was stored as {was}, and is now {self.label}")
        try:
            if how.in_json:
                import pydantic

                return pydantic.TypeAdapter(self.cls).validate_json(
                    msgspec.json.encode(stripped(data))
                )
            return msgspec.convert(data if how is PLAINLY else stripped(data), self.cls)
        except (ValueError, ArithmeticError, msgspec.MsgspecError):
            raise Misfit(f"what is stored, {kind_of(data)}, is no {self.label}") from None

    def copy(self, value: Any) -> Any:
        return bytearray(value) if self.holds_changes else value


def is_lazy_text(value: object) -> bool:
    """Whether a value is one of Django's lazy strings, decided without importing Django.

    The class of a lazy value has the methods of the type that the value will have.
    """
    names = {(cls.__module__, cls.__name__) for cls in type(value).__mro__}
    return ("django.utils.functional", "Promise") in names and hasattr(type(value), "casefold")


class Moment(Scalar):
    """The node of a `datetime` or a `time`. It refuses a time zone that could not be restored."""

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not self.cls:
            value = super().write(value, notes)
        zone, is_time = value.tzinfo, self.label == "time"
        if zone is UTC and not is_time:
            return value
        has_key = isinstance(zone, ZoneInfo) and zone.key and not is_time
        if not (zone is None or has_key or zone.utcoffset(None) is not None):
            remedy = (
                "a fixed offset" if is_time else "a ZoneInfo, as with .astimezone(ZoneInfo(...))"
            )
            raise Misfit(
                f"the rules of its time zone, {kind_of(zone)}, cannot be stored; give it {remedy}"
            )
        if is_time or not (zone is None or type(zone) is ZoneInfo):
            notes.append(None)  # The zone is read back as a plain fixed offset.
        return value.isoformat() if is_time else Extended(value)

    def read(self, data: Any, how: Reading) -> Any:
        was_time = not how.is_strict or getattr(data, "kind", "") == "time"
        if self.label == "time" and was_time and isinstance(data, str):
            with suppress(ValueError):
                # msgspec cannot parse a UTC offset that includes seconds.
                return self.cls.fromisoformat(data)
        return super().read(data, how)


def scalar(cls: type) -> Scalar:
    return (Moment if cls.__name__ in ("datetime", "time") else Scalar)(cls)


def rebuilt(cls: Any, base: Any, value: Any) -> Any:
    """Copy a value of the scalar type `base` as a `cls`, without running a subclass's code."""
    if base is UUID:
        UUID.__init__(copy := object.__new__(cls), int=value.int)
        return copy
    if base is bytearray:
        raise Misfit("a subclass of bytearray cannot be stored; use bytes")
    if base in (int, float, str, bytes):
        return base.__new__(cls, *base.__getnewargs__(value))
    return base.__new__(cls, *base.__reduce_ex__(value, 4)[1])


class ScalarSubclass(Node):
    """The node of a user's subclass of a scalar type, which is stored as the base type."""

    is_native = False

    def __init__(self, cls: type, base: type) -> None:
        self._cls, self._base = cls, scalar(base)
        self.classes, self.label, self.forms = (cls,), cls.__name__, self._base.forms

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return ["subclass", self.label, self._base.label]

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not self._cls:
            raise self.misfit(value)
        if getattr(value, "__dict__", None):
            raise Misfit(f"this {self.label} has attributes of its own; make it a dataclass")
        return self._base.write(rebuilt(self._base.cls, self._base.cls, value), notes)

    def read(self, data: Any, how: Reading) -> Any:
        return rebuilt(self._cls, self._base.cls, self._base.read(data, how))


class Choice(Node):
    """The node of an enum.

    A member is stored as its value if the values are all ints or all strings, and otherwise as its
    name. When the enum has changed, stored members are matched by name.
    """

    def __init__(self, cls: type[enum.Enum]) -> None:
        self._cls = cls
        self.classes, self.label = (cls,), cls.__name__
        values = {name: member.value for name, member in cls.__members__.items()}
        self._by_value = {*map(type, values.values())} in ({int}, {str})
        self._data = values if self._by_value else {name: name for name in values}
        self._members = {self._data[name]: member for name, member in cls.__members__.items()}
        self.forms = frozenset(map(type, self._data.values()))
        self._is_flag = issubclass(cls, enum.Flag)
        self.is_native = self._by_value

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        kind = "flag" if self._is_flag else "enum"
        return [kind, self.label, sorted(map(list, self._data.items()))]

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not self._cls:
            raise self.misfit(value)
        if not self._is_flag and value._name_ not in self._data:
            raise Misfit(f"it holds a value that is no member of {self.label}")
        return value._value_ if self._by_value else value._name_

    def read(self, data: Any, how: Reading) -> Any:
        if isinstance(data, Described) and data.members is not None:
            named = [self._named(name, data) for name in data.members]
            if self._is_flag:
                return reduce(or_, named, self._cls(0))
            if len(named) != 1:
                raise Misfit(f"it was stored as flags, and {self.label} is no Flag")
            return named[0]
        if how.is_strict:
            raise Misfit(f"it was not stored as a member of an enum, and is now {self.label}")
        is_json_key = how.in_json and int in self.forms and str(data).isdigit()
        data = int(data) if is_json_key else stripped(data)
        try:
            if type(data) in self.forms and (data in self._members or not self._by_value):
                return self._members[data]
            return self._cls(data)
        except (ValueError, KeyError, TypeError):
            raise Misfit(f"{self.label} has no member for what is stored") from None

    def _named(self, name: str, data: Described) -> enum.Enum:
        """Return today's member for one that was stored under `name`."""
        if name in self._cls.__members__:
            return self._cls[name]
        # A member with a new name and the same string value was renamed. The same int value proves
        # nothing, because the number may have been reused for a different member.
        renamed = self._members.get(data) if isinstance(data, str) and self._by_value else None
        if renamed is None or renamed.name in data.all_members:
            raise Misfit(f"{self.label} has no member {name}")
        return renamed


class ChoiceByValue(Choice):
    """The node of an enum under pydantic's `use_enum_values`, which keeps only members' values."""

    def __init__(self, cls: type[enum.Enum]) -> None:
        super().__init__(cls)
        self.classes = cls, *dict.fromkeys(type(member.value) for member in cls)
        self.is_native = False

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is self._cls:
            notes.append(None)
        elif type(value) in self.classes:
            with suppress(ValueError):
                value = self._cls(value)
        return super().write(value, notes)

    def read(self, data: Any, how: Reading) -> Any:
        return super().read(data, how).value


class Constant(Node):
    """The node of a `Literal`'s values of one type. A mixed `Literal` is a union of these nodes."""

    def __init__(self, node: Node, values: list[Any]) -> None:
        self._node, self._values, self.parts = node, values, [node]
        self.classes, self.forms, self.label = node.classes, node.forms, node.label
        self.is_native = node.label in ("int", "str")

    def joined(self, other: Node) -> Node:
        """Return a node that accepts this node's values and those of `other`, of the same type."""
        if isinstance(other, Constant):
            return Constant(self._node, list(dict.fromkeys([*self._values, *other._values])))
        return other

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return ["literal", self._node.describe(outer), sorted(map(repr, self._values))]

    def write(self, value: Any, notes: Notes) -> Any:
        return self._node.write(self._checked(value), notes)

    def read(self, data: Any, how: Reading) -> Any:
        return self._checked(self._node.read(data, how))

    def _checked(self, value: Any) -> Any:
        allowed = (value in (each, getattr(each, "value", each)) for each in self._values)
        if type(value) not in self.classes or not any(allowed):
            raise Misfit(f"it is none of {', '.join(map(repr, self._values))}")
        return value


class Anything(Node):
    """The node of `Any`. With no annotation to read by, each value is stored with its type."""

    label = "Any"
    holds_changes, is_native = True, False
    _scalars = {kind: scalar(kind) for kind in SCALARS - {bytearray}}

    def write(self, value: Any, notes: Notes) -> Any:
        notes.append(None)
        return Extended(self._checked(value))

    def _checked(self, value: Any) -> Any:
        if type(value) is list:
            return [self._checked(each) for each in value]
        if type(value) is dict:
            return {self._key(key): self._checked(each) for key, each in value.items()}
        if (node := self._scalars.get(real(type(value)))) is None:
            raise Misfit(
                f"it holds {kind_of(value)}, and Any takes only scalars, times, lists and dicts; "
                "name its type in the annotation"
            )
        node.write(value, [])
        return value

    def _key(self, key: Any) -> Any:
        return tuple(map(self._key, key)) if type(key) is tuple else self._checked(key)

    def read(self, data: Any, how: Reading) -> Any:
        if isinstance(data, Described):
            if data.kind in _BY_NAME:
                return self._scalars[_BY_NAME[data.kind]].read(stripped(data), Reading())
            if how.is_strict and data.kind not in ("list", "dict"):
                raise Misfit(f"it was stored as {data.label}, which Any cannot hold")
        if isinstance(data, list):
            return [self.read(each, how) for each in data]
        if isinstance(data, dict):
            return {self.read(key, how): self.read(each, how) for key, each in data.items()}
        return stripped(data)

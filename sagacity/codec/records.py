"""The nodes of records: dataclasses and the other classes that have named fields."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from sagacity.codec.containers import check_array
from sagacity.codec.descriptions import TAG, Described, stripped
from sagacity.codec.nodes import (
    PLAINLY,
    Description,
    Misfit,
    Node,
    Notes,
    Reading,
    Refusal,
    kind_of,
)
from sagacity.codec.packing import encode, unpack
from sagacity.codec.sameness import difference
from sagacity.interrupts import ignore_errors

_new, _set = object.__new__, object.__setattr__
_UNSTEADY = "it is not in what is stored, and its default is another value each time"


@dataclass(frozen=True)
class Field:
    """One field of a record: its name, the node of its type, and a factory for its default."""

    name: str
    node: Node
    default: Callable[[], Any] | None = None

    def steady_default(self) -> Any:
        """Return the field's default, for data that lacks the field.

        Raise if there is no default, or if it differs from call to call, as a random id does.
        """
        if self.default is None:
            raise Misfit("it is not in what is stored, and has no default")
        with ignore_errors():
            if not difference(value := self.default(), self.default()):
                return value
        raise Misfit(_UNSTEADY)


def version_of(cls: Any) -> int | None:
    """Return the `__version__` that a class itself declares, ignoring an inherited one."""
    return vars(cls).get("__version__") if isinstance(cls, type) else None


class Record(Node):
    """The node of a dataclass, and the base class of the other records' nodes.

    The fields are given afterwards, to `take`, because a recursive class's fields refer to this
    node.
    """

    forms = frozenset({dict})

    def __init__(self, cls: Any, *, is_frozen: bool = False) -> None:
        self.cls, self.classes, self.label = cls, (cls,), cls.__name__
        self.holds_changes = not is_frozen
        self.finish: Callable[[Any], object] | None = None
        """The class's `__post_init__`, if any, which may compute attributes that are not fields."""
        self.has_own_init = False

    def take(self, fields: Iterable[Field]) -> None:
        self.fields = {field.name: field for field in fields}
        self.parts = [field.node for field in self.fields.values()]
        self.is_native = self.is_native and self.finish is None

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        fields = [[name, field.node.describe(outer)] for name, field in sorted(self.fields.items())]
        # Only a nested record's version goes here. The outermost one's is stored with its shape.
        return ["record", self.label, version_of(self.cls) if outer[:-1] else None, fields]

    @cached_property
    def _writers(self) -> list[tuple[str, frozenset[type], Callable[[Any, Notes], Any]]]:
        return [(name, each.node.exact, each.node.write) for name, each in self.fields.items()]

    @cached_property
    def _readers(self) -> list[tuple[str, frozenset[type], Callable[[Any, Reading], Any]]]:
        return [(name, each.node.exact, each.node.read) for name, each in self.fields.items()]

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not self.cls:
            raise self.misfit(value)
        data = {}
        try:
            for name, exact, write in self._writers:
                each = getattr(value, name)
                data[name] = each if type(each) in exact else write(each, notes)
        except Misfit as misfit:
            raise misfit.at(f".{name}") from None
        except AttributeError:
            raise Misfit("it has not been set").at(f".{name}") from None
        if self.finish or (self.has_own_init and len(self.attributes(value)) > len(data)):
            self._check_attributes(value)
            notes.append(None)
        return data

    def _check_attributes(self, value: Any) -> None:
        """Raise unless reading the value back would recreate all of its attributes.

        Attributes that are not fields are not stored, so they must be computed from the fields.
        """
        fields = self.fields.values()
        stored = encode({f.name: f.node.write(getattr(value, f.name), []) for f in fields})
        read_back = self.attributes(self.read(unpack(stored), PLAINLY))
        mine = self.attributes(value) | self.read_fields(unpack(stored), PLAINLY)
        for name in mine:
            if name not in read_back or difference(mine[name], read_back[name]):
                raise Misfit(
                    "it would not be the same once it is read; make it a property, or a field "
                    "that nothing changes as the object is built"
                ).at(f".{name}")

    def attributes(self, value: Any) -> dict[str, Any]:
        """Return a value's fields and other instance attributes, apart from cached properties."""
        own = {
            name: each
            for name, each in getattr(value, "__dict__", {}).items()
            if name[:2] != "__" and not isinstance(getattr(self.cls, name, None), cached_property)
        }
        return own | {name: getattr(value, name) for name in self.fields}

    def read(self, data: Any, how: Reading) -> Any:
        if self.finish is None:
            return self.build(self.read_fields(data, how))
        value, values = self._finished(data, how), self.read_fields(data, how)
        # `__post_init__` may compute a field that the data lacks, if it does so repeatably. Any
        # change that it makes to a stored field is undone.
        for name in values.keys() & data.keys():
            if difference(getattr(value, name, None), values[name]):
                _set(value, name, values[name])
        for name in values.keys() - data.keys():
            if difference(getattr(value, name), getattr(self._finished(data, how), name)):
                raise Misfit(_UNSTEADY).at(f".{name}")
        return value

    def _finished(self, data: Any, how: Reading) -> Any:
        """Build a value from data, and run its `__post_init__`."""
        value = self.build(self.read_fields(data, how))
        # A stored value must stay readable, even if today's validation would refuse it.
        with ignore_errors():
            self.finish(value)  # type: ignore[misc]
        return value

    def read_fields(self, data: Any, how: Reading, *beside: str) -> dict[str, Any]:
        """Return the fields' values from data. `beside` names other keys that it may contain."""
        if how is PLAINLY:
            try:
                return {
                    name: each if type(each := data[name]) in exact else read(each, how)
                    for name, exact, read in self._readers
                }
            except (Misfit, KeyError, TypeError):
                pass  # The slower code below reports what is wrong.
        if not isinstance(data, dict):
            raise Misfit(f"what is stored, {kind_of(data)}, is no {self.label}")
        if data.get(TAG, self.label) != self.label:
            raise Misfit(f"it was stored as {data[TAG]}, and is now {self.label}")
        # Run this nested class's own upcasters, unless an upcaster of the enclosing message has
        # changed the data. That upcaster is taken to have brought it up to date.
        stored = data.version if isinstance(data, Described) and data == data.stored else 0
        if stored not in (0, version_of(self.cls) or 1):
            version, data = how.upcast(self.label, stored, dict(data))
            if version != (version_of(self.cls) or 1):
                raise Misfit(f"it was stored as version {stored} of {self.label}")
            how = replace(how, is_strict=False, is_upcast=True)
        for name in data.keys() - self.fields.keys() - {TAG, *beside}:
            raise Misfit("it is stored, and the class lacks it").at(f".{name}")
        values = {}
        for name, field in self.fields.items():
            try:
                if name in data:
                    values[name] = how.field(field.node, data[name], how)
                elif self.needs(field):
                    values[name] = self.default(field, how)
            except Misfit as misfit:
                raise misfit.at(f".{name}") from None
        return values

    def needs(self, field: Field) -> bool:
        """Whether a field must be given a value even if the data lacks it."""
        return True

    def default(self, field: Field, how: Reading) -> Any:
        """Return the value for a field that the data lacks: the first default that it ever had.

        Changing a default in the code therefore does not change what old data means.
        """
        for data in how.pinned(f"{self.label}.{field.name}"):
            strictly = replace(how, is_strict=True, is_format_1=False, in_json=False)
            return how.field(field.node, data, strictly)
        return field.steady_default()

    def build(self, values: dict[str, Any]) -> Any:
        """Create an instance from its fields' values, without calling its `__init__`."""
        value = _new(self.cls)
        for name, each in values.items():
            _set(value, name, each)
        return value

    @cached_property
    def _copiers(self) -> list[tuple[str, Callable[[Any], Any] | None]]:
        return [(n, f.node.copy if f.node.is_mutable else None) for n, f in self.fields.items()]

    def copied_fields(self, value: Any) -> dict[str, Any]:
        values = {}
        for name, copy in self._copiers:
            values[name] = copy(getattr(value, name)) if copy else getattr(value, name)
        return values

    def copy(self, value: Any) -> Any:
        if type(self) is not Record:  # A subclass may have its own way to build a value.
            return self.build(self.copied_fields(value))
        # A dataclass is filled directly. Commands and events are copied, so the saving shows.
        duplicate = _new(self.cls)
        for name, copy in self._copiers:
            each = getattr(value, name)
            _set(duplicate, name, copy(each) if copy else each)
        return duplicate


class Built(Record):
    """The node of a class that must be created by its constructor: a msgspec or attrs class."""

    is_native = False

    def read(self, data: Any, how: Reading) -> Any:
        if (
            how.may_validate
        ):  # 0.1.0 may have stored a `Struct` with renamed fields, or as an array.
            with ignore_errors():
                return msgspec.convert(stripped(data), self.cls)
        return super().read(data, how)

    def build(self, values: dict[str, Any]) -> Any:
        try:
            return self.cls(**values)
        except Exception as error:
            raise Refusal(
                f"{self.label} refuses what is stored, with {type(error).__name__}"
            ) from error


class Row(Record):
    """The node of a `NamedTuple`. Its data is an array, and its description names the items."""

    forms = frozenset({list, tuple})

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return [
            "row",
            self.label,
            [[name, f.node.describe(outer)] for name, f in self.fields.items()],
        ]

    def write(self, value: Any, notes: Notes) -> Any:
        return tuple(super().write(value, notes).values())

    def read(self, data: Any, how: Reading) -> Any:
        if not isinstance(data, dict):
            check_array(data, self, how)
            names = getattr(data, "members", None) or list(self.fields)
            if len(data) > len(names):
                raise Misfit(f"{len(data)} items are stored, and it has {len(names)}")
            data = dict(zip(names, data, strict=False))
        return super().read(data, how)

    def build(self, values: dict[str, Any]) -> Any:
        return tuple.__new__(self.cls, values.values())


class Keyed(Record):
    """The node of a `TypedDict`."""

    def __init__(self, cls: Any, optional: set[str]) -> None:
        super().__init__(cls)
        self.classes, self._optional = (dict,), optional

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not dict:
            raise self.misfit(value)
        for name in (value.keys() ^ self.fields.keys()) - self._optional:
            why = f"{self.label} has no such key" if name in value else "it is missing"
            raise Misfit(why).at(f".{name}")
        data = {}
        for name, each in value.items():
            field = self.fields[name]  # Its name is a plain `str`, which the key may not be.
            try:
                data[field.name] = field.node.write(each, notes)
            except Misfit as misfit:
                raise misfit.at(f".{name}") from None
        return data

    def needs(self, field: Field) -> bool:
        return field.name not in self._optional

    def read(self, data: Any, how: Reading) -> Any:
        values = self.read_fields(data, how)
        return {name: values[name] for name in data if name in values}

    def copy(self, value: Any) -> Any:
        fields = map(self.fields.__getitem__, value)
        return {field.name: field.node.copy(value[field.name]) for field in fields}

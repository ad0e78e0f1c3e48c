"""The base class of nodes. A type is a tree of nodes, which convert its values to and from data.

Data means plain values that MessagePack can hold, such as dicts, lists, strings and numbers.
Writing checks types strictly, so that every value is read back equal. Reading does not apply the
user's validation rules again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Description = Any
"""A type's structure as JSON: a name such as "int", or a list that begins with a kind such as
"record". docs/store-format.md lists the kinds."""

Notes = list[str | None]
"""A flag that `Node.write` sets by appending to it. It means that the value may be read back as
something other than `Node.copy` gives, so the codec must decode the payload to get a copy."""

CLASS_DROPPED = "class dropped"
"""The note for a value that is stored as a plain `str` or `int`, without its own class."""


class Misfit(Exception):
    """A value, or stored data, does not match the type of its node."""

    path = ""
    """Where in the value the mismatch is, such as `.items[2].price`."""

    def at(self, segment: str) -> "Misfit":
        """Prepend a field or an index to the error's path, and return the error."""
        self.path = segment + self.path
        return self


class Refusal(Misfit):
    """Stored data is intact, but a user's constructor or validator refuses it."""


def kind_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


@dataclass(frozen=True)
class Reading:
    """Says where the data being read came from, and so how `Node.read` must treat it."""

    is_strict: bool = False
    """Whether another version of the type wrote the data, which carries that version's type
    information (see `descriptions.py`). A part whose type has changed is then refused."""
    is_format_1: bool = False
    """Whether Sagacity 0.1.0 wrote the data, which then has models in pydantic's JSON form."""
    may_validate: bool = False
    """Whether to try reading that old data as 0.1.0 did, through the class's own validation."""
    in_json: bool = False
    """Whether the part being read is inside a model that is in pydantic's JSON form."""
    is_upcast: bool = False
    """Whether the data has been through an upcaster."""
    pinned: Callable[[str], Iterator[Any]] = lambda field: iter(())
    """Yields the defaults that a field, named as `Record.field`, has had since the data was
    written, oldest first."""
    upcast: Callable[[str, int, Any], tuple[int, Any]] = lambda name, version, data: (version, data)
    """Runs a nested class's upcasters. It takes the class's name, the stored version and the data,
    and returns the version reached and the new data."""
    field: Callable[["Node", Any, "Reading"], Any] = lambda node, data, how: node.read(data, how)
    """Reads one field of a record. For a workflow's values it also checks the field's classes."""


PLAINLY = Reading()
"""How to read data that was written with the type exactly as it is now."""


class Node:
    """Converts the values of one type to plain data and back, and describes the type."""

    label: str
    """The type's name, as used in error messages and to tag a member of a union."""
    classes: tuple[type, ...] = ()
    """The classes of the values that this node writes."""
    forms: frozenset[type] = frozenset()
    """The types that this node's data can have after unpacking, such as `str` for a `Decimal`."""
    exact: frozenset[type] = frozenset()
    """The types whose values are their own data, so that a container can skip `write` and
    `read`."""
    parts: Sequence["Node"] = ()
    """The child nodes: the types of the fields, items or union members."""
    holds_changes = False
    """Whether a value can itself be changed in place. `is_mutable` also covers its parts."""
    is_native = True
    """Whether msgspec's own decoder gives the same result as `read`, and so may be used instead."""

    def describe(self, outer: tuple["Node", ...] = ()) -> Description:
        """Return the type's description. `outer` holds the enclosing nodes, to detect recursion."""
        if self in outer:
            return ["up", outer[::-1].index(self)]
        return self._describe((*outer, self))

    def _describe(self, outer: tuple["Node", ...]) -> Description:
        return self.label

    def write(self, value: Any, notes: Notes) -> Any:
        raise NotImplementedError

    def read(self, data: Any, how: Reading) -> Any:
        raise NotImplementedError

    def copy(self, value: Any) -> Any:
        """Return a copy of a value that shares only immutable parts with it.

        The value must already have passed `write` without adding to its `notes`.
        """
        return value

    def misfit(self, value: object) -> Misfit:
        return Misfit(f"it holds {kind_of(value)}, where its annotation says {self.label}")

    def walk(self) -> list["Node"]:
        """Return this node and every node below it, each once."""
        found: list[Node] = [self]
        for node in found:
            found += [part for part in dict.fromkeys(node.parts) if part not in found]
        return found

    @cached_property
    def is_mutable(self) -> bool:
        return any(node.holds_changes for node in self.walk())

"""A type as a tree of nodes. Each writes its values as plain data, and reads them back.

Writing checks exact types, so what is written comes back the same. Reading runs no validator.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Description = Any
"""A node as JSON: a word, or a list that begins with one. The store format lists them."""

Notes = list[None]
"""A writer adds to it if a reader may get something other than a plain copy of the value."""


class Misfit(Exception):
    """A value, or stored data, that is not of its node's type."""

    path = ""

    def at(self, step: str) -> "Misfit":
        self.path = step + self.path
        return self


class Refusal(Misfit):
    """Sound data that a user's code will not take."""


def kind_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


@dataclass(frozen=True)
class Reading:
    """Where data comes from."""

    is_strict: bool = False
    """Another description of the type wrote it, and marked it. A changed type does not fit."""
    is_format_1: bool = False
    """Its models are in pydantic's JSON form."""
    may_validate: bool = False
    """Those models are read as 0.1.0 read them, if their validators still pass."""
    in_json: bool = False
    is_upcast: bool = False
    pinned: Callable[[str], Iterator[Any]] = lambda field: iter(())
    """The defaults that a field, as `Record.field`, has had since the data was written."""
    upcast: Callable[[str, int, Any], tuple[int, Any]] = lambda name, version, data: (version, data)
    """Takes the data of a nested class as far as its upcasters go."""


PLAINLY = Reading()


class Node:
    label: str
    """Its name as a member of a union."""
    classes: tuple[type, ...] = ()
    forms: frozenset[type] = frozenset()
    """The types that its data has once it is unpacked."""
    exact: frozenset[type] = frozenset()
    """The types whose values the encoder takes as they are."""
    parts: Sequence["Node"] = ()
    holds_changes = False
    is_native = True
    """Whether msgspec reads its data as `read` does."""

    def describe(self, outer: tuple["Node", ...] = ()) -> Description:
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
        """A copy that shares only what cannot change. The value has been written with no notes."""
        return value

    def misfit(self, value: object) -> Misfit:
        return Misfit(f"it holds {kind_of(value)}, where its annotation says {self.label}")

    def walk(self) -> list["Node"]:
        found: list[Node] = [self]
        for node in found:
            found += [part for part in dict.fromkeys(node.parts) if part not in found]
        return found

    @cached_property
    def is_mutable(self) -> bool:
        return any(node.holds_changes for node in self.walk())

"""Keeps a stored value of one class from being read as another class that has the same fields.

An event is stored under its class's name, so a new name needs an upcaster. A workflow's values may
instead have an annotation such as `Price | None` or `list[Price]`. The same rule is applied here to
each class in such a value, at any depth.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sagacity.codec.containers import Dict, Items, Tuple
from sagacity.codec.descriptions import TAG, Described
from sagacity.codec.nodes import Node, Reading
from sagacity.codec.records import Record
from sagacity.codec.scalars import Choice, Constant, ScalarSubclass
from sagacity.codec.unions import Union
from sagacity.errors import UnknownShape

Upcast = Callable[[Any], Any]
_CLASSES = "record", "row", "enum", "flag"


class Renames:
    """Checks the classes of one stored value, and runs the upcasters of those that were renamed.

    `route` takes a stored class's name and version, and a current class. It returns the function
    that converts the data, or None if no upcasters lead to that class.
    """

    def __init__(self, owner: str, route: Callable[[str, int, type], Upcast | None]) -> None:
        self._owner, self._route = owner, route
        self.upcasts = 0
        """How many parts of the value have been converted to another class."""

    def read_field(self, node: Node, data: Any, how: Reading) -> Any:
        """Read one field of a record, once the record's own upcasters have run."""
        before, data = self.upcasts, self.apply(data, node)
        is_upcast = self.upcasts > before
        return node.read(data, replace(how, is_strict=False, is_upcast=True) if is_upcast else how)

    def apply(self, data: Any, node: Node, name: str = "", version: int = 1) -> Any:
        """Return described data, as `node` is to read it. Raise if it is of another class.

        `name` and `version` are those of the data's class, in case its description has none.
        The fields of a record are left to `read_field`.
        """
        if isinstance(data, Described) and data.kind == "record" and data != data.stored:
            return data  # An upcaster of an enclosing class has converted it.
        if isinstance(data, Described) and (data.is_subclass or data.kind in _CLASSES):
            name, version = data.label, data.version or version
        members = list(_members(node))
        if name:
            return self._of_class(data, members, name, version)
        refusal = None
        for member in members if isinstance(data, Described) else ():
            try:
                if (items := self._of_items(data, member)) is not None:
                    vars(copy := type(data)(items)).update(vars(data))
                    return copy
            except UnknownShape as error:
                refusal = error
        if refusal is not None:
            raise refusal
        return data

    def _of_class(self, data: Any, members: list[Node], name: str, version: int) -> Any:
        named = [each for each in members if isinstance(each, Record | Choice | ScalarSubclass)]
        if not named or any(each.label == name for each in named):
            return data
        for each in named:
            cls = each.cls if isinstance(each, Record) else each.classes[0]
            if upcast := self._route(name, version, cls):
                self.upcasts += 1
                data = upcast(_untagged(data))
                return {**data, TAG: each.label} if isinstance(data, dict) else data
        raise UnknownShape(
            f"{self._owner} was stored with the class {name}, and this code has "
            f"{' or '.join(each.label for each in named)} there; run the code that wrote it, "
            f'or add @upcasts("{name}", to=...)'
        )

    def _of_items(self, data: Any, node: Node) -> list[Any] | None:
        """Return the items of a container's data, or None if `node` is not such a container."""
        if isinstance(node, Dict) and isinstance(data, dict):
            keys, values = node.parts
            return [(self.apply(k, keys), self.apply(v, values)) for k, v in data.items()]
        if isinstance(node, Items) and isinstance(data, list | tuple):
            return [self.apply(each, node.parts[0]) for each in data]
        if isinstance(node, Tuple) and isinstance(data, list | tuple):
            return list(map(self.apply, data, node.parts)) if len(data) == len(node.parts) else None
        return None


def _members(node: Node) -> Iterator[Node]:
    """Yield the alternatives of a union, or else the node itself. A literal stands for its type."""
    if isinstance(node, Union | Constant):
        for part in node.parts:
            yield from _members(part)
    else:
        yield node


def _untagged(data: Any) -> Any:
    return {name: data[name] for name in data if name != TAG} if isinstance(data, dict) else data

"""The nodes of lists, sets, tuples and dicts."""

from collections.abc import Sequence
from typing import Any

from sagacity.codec.descriptions import Described
from sagacity.codec.nodes import Description, Misfit, Node, Notes, Reading, kind_of

_ARRAYS = list, tuple, set, frozenset


def check_array(data: Any, node: Node, how: Reading) -> None:
    """Raise unless the data is an array. A strict read also refuses a set as an ordered type."""
    if not isinstance(data, _ARRAYS):
        raise Misfit(f"what is stored, {kind_of(data)}, is no {node.label}")
    is_unordered = isinstance(data, Described) and data.kind in ("set", "frozenset")
    if how.is_strict and is_unordered and node.classes not in ((set,), (frozenset,)):
        raise Misfit(f"it was stored as a set, which has no order, and is now {node.label}")


class Items(Node):
    """The node of a list, set, frozenset or variable-length tuple, whose items have one type."""

    forms = frozenset({list, tuple})

    def __init__(self, cls: Any, item: Node) -> None:
        self._cls, self._item, self.parts = cls, item, [item]
        self.classes, self.label = (cls,), f"{cls.__name__}[{item.label}]"
        self.holds_changes = cls in (list, set)

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return [self._cls.__name__, self._item.describe(outer)]

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not self._cls:
            raise self.misfit(value)
        exact, write, data = self._item.exact, self._item.write, []
        try:
            for each in value:
                data.append(each if type(each) in exact else write(each, notes))
        except Misfit as misfit:
            raise misfit.at(f"[{len(data)}]") from None
        # A tuple or a frozenset may be the key of a dict, so its data has to be hashable.
        return data if self.holds_changes else tuple(data)

    def read(self, data: Any, how: Reading) -> Any:
        check_array(data, self, how)
        try:
            value = self._cls([self._item.read(each, how) for each in data])
        except Misfit as misfit:
            raise misfit.at("[]") from None
        except TypeError:
            raise Misfit("its items cannot be in a set") from None
        if how.is_strict and len(value) < len(data):
            raise Misfit("it was stored with repeats, which a set would drop")
        return value

    def copy(self, value: Any) -> Any:
        return self._cls(map(self._item.copy, value) if self._item.is_mutable else value)


class Tuple(Node):
    """The node of a fixed-length tuple, in which each item has its own type."""

    classes, forms = (tuple,), frozenset({list, tuple})

    def __init__(self, items: Sequence[Node]) -> None:
        self.parts, self.label = items, f"tuple[{', '.join(item.label for item in items)}]"

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return ["fixed", [item.describe(outer) for item in self.parts]]

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not tuple or len(value) != len(self.parts):
            raise self.misfit(value)
        return tuple(node.write(each, notes) for node, each in zip(self.parts, value, strict=True))

    def read(self, data: Any, how: Reading) -> Any:
        check_array(data, self, how)
        if len(data) != len(self.parts):
            raise Misfit(f"{len(data)} items are stored, and it has {len(self.parts)}")
        return tuple(node.read(each, how) for node, each in zip(self.parts, data, strict=True))

    def copy(self, value: Any) -> Any:
        return tuple(node.copy(each) for node, each in zip(self.parts, value, strict=True))


class Dict(Node):
    """The node of a dict, with one type for its keys and one for its values."""

    classes, forms = (dict,), frozenset({dict})
    holds_changes = True

    def __init__(self, key: Node, item: Node) -> None:
        self._key, self._item, self.parts = key, item, [key, item]
        self.label = f"dict[{key.label}, {item.label}]"

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return ["dict", self._key.describe(outer), self._item.describe(outer)]

    def write(self, value: Any, notes: Notes) -> Any:
        if type(value) is not dict:
            raise self.misfit(value)
        keys, items, data = self._key, self._item, {}
        for key, each in value.items():
            try:
                name = key if type(key) in keys.exact else keys.write(key, notes)
                item = each if type(each) in items.exact else items.write(each, notes)
            except Misfit as misfit:
                raise misfit.at(f"[{key!r:.40}]") from None
            try:
                data[name] = item
            except TypeError:
                raise Misfit(
                    f"{kind_of(key)} cannot be a key here; use a scalar, an enum or a tuple"
                ) from None
        if notes and len(data) < len(value):
            raise Misfit("two of its keys would be stored as one; make their texts differ")
        return data

    def read(self, data: Any, how: Reading) -> Any:
        if not isinstance(data, dict) or (
            how.is_strict and getattr(data, "kind", "dict") != "dict"
        ):
            raise Misfit(f"what is stored is no {self.label}")
        try:
            value = {
                self._key.read(key, how): self._item.read(each, how) for key, each in data.items()
            }
        except Misfit as misfit:
            raise misfit.at("[]") from None
        except TypeError:
            raise Misfit("its stored keys cannot be keys") from None
        if len(value) < len(data):
            raise Misfit("two of its stored keys would become one")
        return value

    def copy(self, value: Any) -> Any:
        if not self._item.is_mutable:
            return dict(value)
        return {key: self._item.copy(each) for key, each in value.items()}

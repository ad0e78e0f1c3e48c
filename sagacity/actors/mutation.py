"""Catching a handler that changes state, at a cost that follows what it touches.

A value is watched by its image: bytes that are taken before the handler and compared after it.
Small state is watched whole. In large state each large collection is replaced by a view, which
watches only what it hands out. Any use of a view but to look something up or to iterate has the
whole collection watched, and then goes to the collection itself.
"""

import copy
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from sagacity.codec.sameness import field_names, is_model
from sagacity.components.sizes import ATOMS, is_larger

LARGE_BYTES = 32 * 1024
_LARGE_ITEMS = 128


def _plain(value: Any) -> Any:
    """A model's `repr` may leave fields out."""
    return dict(value) if is_model(type(value)) else repr(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def image(value: object) -> bytes:
    try:
        return _encode(value)
    except (OverflowError, TypeError, ValueError):
        return repr(value).encode()


class Views:
    """Stands in for the fields of large state during one call of a handler."""

    def __init__(self) -> None:
        self._images: dict[int, tuple[Any, bytes]] = {}
        self._copies: list[tuple[Any, dict[str, Any]]] = []
        self._stand_ins: dict[int, Any] = {}
        self._views: list[weakref.ref[_View]] = []
        self.may_have_misled = False
        """Whether the handler may have done otherwise than it would with the real state."""

    def watch(self, value: Any) -> Any:
        if id(value) not in self._images:
            self._images[id(value)] = value, image(value)
        return value

    def watch_whole(self, items: Any) -> Any:
        if id(items) not in self._images:
            parts = items.values() if isinstance(items, dict) else items
            # The handler would hold both a part and its stand-in, which `is` tells apart.
            self.may_have_misled |= not self._stand_ins.keys().isdisjoint(map(id, parts))
        return self.watch(items)

    def of(self, value: Any) -> Any:
        """What the handler gets in place of a part of the state."""
        if type(value) in ATOMS or id(value) in self._images:
            return value
        if id(value) not in self._stand_ins:
            if not is_larger(value, _LARGE_ITEMS):
                return self.watch(value)
            self._stand_ins[id(value)] = self._stand_in(value)
        return self._stand_ins[id(value)]

    def _stand_in(self, value: Any) -> Any:
        if kind := _VIEWS.get(type(value)):
            self._views.append(weakref.ref(view := kind(value, self)))
            return view
        if not (
            (names := field_names(value)) and set(names) <= getattr(value, "__dict__", {}).keys()
        ):
            return self.watch(value)
        twin = copy.copy(value)
        vars(twin).update({name: self.of(getattr(value, name)) for name in names})
        self._copies.append((twin, dict(vars(twin))))
        return twin

    def have_changed(self) -> bool:
        # A changed copy may only have filled a cache. The real state will tell.
        self.may_have_misled |= any(is_reassigned(was, vars(twin)) for twin, was in self._copies)
        return any(image(value) != before for value, before in self._images.values())

    def have_escaped(self) -> bool:
        """Let go of the views. Return whether something else, such as an event, still holds one."""
        self._copies.clear()
        self._stand_ins.clear()
        return any(view() is not None for view in self._views)


def is_reassigned(before: dict[str, Any], after: dict[str, Any]) -> bool:
    # Equality would let 5.00 pass for 5, which a replay would not bring back.
    return len(before) != len(after) or any(map(operator.is_not, before.values(), after.values()))


class _View:
    def __init__(self, items: Any, views: Views) -> None:
        self._items, self._views, self._lookups = items, views, 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._items)

    def _whole(self) -> Any:
        self._lookups = len(self._items) + _LARGE_ITEMS
        return self._views.watch_whole(self._items)

    def _item(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        self._lookups += 1
        # One image of everything is cheaper than one each of more than a few.
        if self._lookups > _LARGE_ITEMS + len(self._items) // 64:
            self._whole()
            return value
        return self._views.of(value)

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __iter__(self) -> Any:
        return iter(self._items)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole(), name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._items, memo)

    def __copy__(self) -> Any:
        return copy.copy(self._whole())


class _DictView(_View):
    def __getitem__(self, key: object) -> Any:
        return self._item(self._items[key])

    def get(self, key: object, default: object = None) -> Any:
        return self[key] if key in self._items else default

    def keys(self) -> Any:
        return self._items.keys()

    def __reversed__(self) -> Any:
        return reversed(self._items)


class _SequenceView(_View):
    def __getitem__(self, index: int | slice) -> Any:
        found = self._items[index]
        return (
            type(found)(map(self._item, found)) if isinstance(index, slice) else self._item(found)
        )

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, self._items)

    def __reversed__(self) -> Iterator[Any]:
        return map(self._item, reversed(self._items))


def _on_whole(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return function(*[o._whole() if issubclass(type(o), _View) else o for o in operands])

    return method


def _misleading(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python may call it where it would have done something else with a real collection."""

    def method(view: _View, *others: Any) -> Any:
        view._views.may_have_misled = True
        return _on_whole(function)(view, *others)

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: function(left, right)


def _forward_operators() -> None:
    """Python looks these up on the class, where `__getattr__` does not see it."""
    for name in ("add", "sub", "mul", "and", "or", "xor"):
        setattr(_View, f"__r{name}__", _misleading(_reflected(getattr(operator, f"__{name}__"))))
        for form in (f"__{name}__", f"__i{name}__"):
            setattr(_View, form, _on_whole(getattr(operator, form)))
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "setitem", "delitem"):
        setattr(_View, f"__{name}__", _on_whole(getattr(operator, name)))
    for function in (repr, hash, format):
        setattr(_View, f"__{function.__name__}__", _misleading(function))


_forward_operators()
Mapping.register(_DictView)  # For `match`.
Sequence.register(_SequenceView)
_VIEWS: dict[type, type[_View]] = {
    dict: _DictView,
    list: _SequenceView,
    tuple: _SequenceView,
    set: _View,
}

"""Detects a handler that changes state, at a cost proportional to how much state it touches.

To watch a value is to take its image, a serialized copy, before the handler runs, and to compare it
with a second image afterwards. Small state is watched whole. In large state, each large collection
is replaced by a view: a proxy that watches only the items that the handler takes from it. If the
handler does anything with a view other than look up items or iterate, the whole collection is
watched, and the operation is forwarded to it.
"""

import copy
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from sagacity.codec.sameness import field_names
from sagacity.components.sizes import ATOMS, image, is_larger

_LARGE_ITEMS = 128


class Views:
    """Makes the stand-ins for large state during one call of a handler, and detects changes.

    The stand-in for a large collection is a view. For a large record, such as a dataclass, it is a
    shallow copy whose fields have stand-ins of their own.
    """

    def __init__(self) -> None:
        self._images: dict[int, tuple[Any, bytes]] = {}
        self._copies: list[tuple[Any, dict[str, Any]]] = []
        self._stand_ins: dict[int, Any] = {}
        self._views: list[weakref.ref[_View]] = []
        self.may_have_misled = False
        """Whether a stand-in may have made the handler act differently than the real state
        would."""

    def watch(self, value: Any) -> Any:
        """Take the image of a value, unless it is already watched, and return the value."""
        if id(value) not in self._images:
            self._images[id(value)] = value, image(value)
        return value

    def watch_whole(self, items: Any) -> Any:
        """Watch a whole collection, which is about to be used without its view, and return it."""
        if id(items) not in self._images:
            parts = items.values() if isinstance(items, dict) else items
            # If an item already has a stand-in, the handler can now reach both objects, and an
            # `is` test between them would be False where the real state gives True.
            self.may_have_misled |= not self._stand_ins.keys().isdisjoint(map(id, parts))
        return self.watch(items)

    def of(self, value: Any) -> Any:
        """Return what the handler gets for a part of the state: a stand-in only if it is large."""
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
        duplicate = copy.copy(value)
        vars(duplicate).update({name: self.of(getattr(value, name)) for name in names})
        self._copies.append((duplicate, dict(vars(duplicate))))
        return duplicate

    def have_changed(self) -> bool:
        """Whether any watched value has changed since its image was taken."""
        # A new attribute on a record's copy may be harmless, such as a cached property. So leave
        # the verdict to a second call of the handler, with the real state.
        self.may_have_misled |= any(is_reassigned(was, vars(each)) for each, was in self._copies)
        return any(image(value) != before for value, before in self._images.values())

    def have_escaped(self) -> bool:
        """Drop the views, and return whether something else, such as an event, still holds any."""
        self._copies.clear()
        self._stand_ins.clear()
        return any(view() is not None for view in self._views)


def is_reassigned(before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Whether an attribute was added, removed or set to another object, given two `__dict__`s."""
    # Compare by identity. Equality would miss 5.00 replacing 5, a change that a replay would lose.
    try:
        for name in before:
            if before[name] is not after[name]:
                return True
    except KeyError:
        return True
    return len(before) != len(after)


class _View:
    """A proxy for a large collection, which watches only the items that a handler takes from it."""

    def __init__(self, items: Any, views: Views) -> None:
        self._items, self._views, self._lookups = items, views, 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._items)

    def _whole(self) -> Any:
        """Start to watch the whole collection, and return the real collection."""
        self._lookups = len(self._items) + _LARGE_ITEMS
        return self._views.watch_whole(self._items)

    def _item(self, value: Any) -> Any:
        """Return what the handler gets for one item of the collection, and watch that item."""
        if type(value) in ATOMS:
            return value
        self._lookups += 1
        # After many lookups, one image of the whole collection is cheaper than an image per item.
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
    """The view of a large dict."""

    def __getitem__(self, key: object) -> Any:
        return self._item(self._items[key])

    def get(self, key: object, default: object = None) -> Any:
        return self[key] if key in self._items else default

    def keys(self) -> Any:
        return self._items.keys()

    def __reversed__(self) -> Any:
        return reversed(self._items)


class _SequenceView(_View):
    """The view of a large list or tuple."""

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
    """Make an operator method that applies `function` to the real collections behind views."""

    def method(*operands: Any) -> Any:
        return function(*[o._whole() if issubclass(type(o), _View) else o for o in operands])

    return method


def _misleading(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method like `_on_whole` does, which also sets `may_have_misled`.

    This is for special methods that Python may call on a view where, given the real collection, it
    would have done something else.
    """

    def method(view: _View, *others: Any) -> Any:
        view._views.may_have_misled = True
        return _on_whole(function)(view, *others)

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: function(left, right)


def _forward_operators() -> None:
    """Define the operators on `_View`. Python looks them up on the class, not by `__getattr__`."""
    for name in ("add", "sub", "mul", "and", "or", "xor"):
        setattr(_View, f"__r{name}__", _misleading(_reflected(getattr(operator, f"__{name}__"))))
        for form in (f"__{name}__", f"__i{name}__"):
            setattr(_View, form, _on_whole(getattr(operator, form)))
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "setitem", "delitem"):
        setattr(_View, f"__{name}__", _on_whole(getattr(operator, name)))
    for function in (repr, hash, format):
        setattr(_View, f"__{function.__name__}__", _misleading(function))


_forward_operators()
Mapping.register(_DictView)  # So that the patterns of a `match` statement accept views.
Sequence.register(_SequenceView)
_VIEWS: dict[type, type[_View]] = {
    dict: _DictView,
    list: _SequenceView,
    tuple: _SequenceView,
    set: _View,
}

"""Copying an actor's state as `copy.deepcopy` would, but several times faster.

The function that copies a type, called its plan, is chosen once. Immutable values are shared, and a
mutable object that is reachable twice stays one object. A type that this module does not know is
left to `copy.deepcopy`.

Commands are decided on copies, so a copy must run none of the user's code. That is why a
`msgspec.Struct` has a plan of its own: `deepcopy` would call its `__post_init__` again.
"""

import copy
import dataclasses
import enum
import operator
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from sagacity.codec.sameness import is_model

Memo = dict[int, Any]
"""The copies made so far, by the id of the original, as `copy.deepcopy` keeps them."""

_immutable: set[type] = {
    *(type(None), bool, int, float, str, bytes),
    *(Decimal, UUID, date, datetime, time, timedelta),
}
_are_immutable = _immutable.issuperset
_COPY_HOOKS = "__setstate__", "__slots__"


def copy_of(state: Any) -> Any:
    """A copy of an aggregate's, a process manager's or a run's state."""
    return _copy_object(state, {})


def _copy(value: Any, memo: Memo) -> Any:
    if (kind := type(value)) in _immutable:
        return value
    if (twin := memo.get(id(value))) is not None:
        return twin
    return (_plans.get(kind) or _make_plan(kind))(value, memo)


def _copy_values(twin: dict[Any, Any], memo: Memo) -> None:
    for key, value in twin.items():
        if type(value) not in _immutable:
            twin[key] = _copy(value, memo)


def _copy_dict(value: dict[Any, Any], memo: Memo) -> Any:
    if not _are_immutable(map(type, value)):
        twin = memo[id(value)] = {}
        twin.update((_copy(key, memo), _copy(each, memo)) for key, each in value.items())
        return twin
    twin = memo[id(value)] = value.copy()
    if not _are_immutable(map(type, twin.values())):
        _copy_values(twin, memo)
    return twin


def _copy_list(value: list[Any], memo: Memo) -> Any:
    twin = memo[id(value)] = value.copy()
    if not _are_immutable(map(type, value)):
        twin[:] = [_copy(each, memo) for each in value]
    return twin


def _copy_set(value: set[Any], memo: Memo) -> Any:
    is_flat = _are_immutable(map(type, value))
    twin = memo[id(value)] = value.copy() if is_flat else {_copy(each, memo) for each in value}
    return twin


def _copy_fixed(value: tuple[Any, ...] | frozenset[Any], memo: Memo) -> Any:
    if _are_immutable(map(type, value)):
        return value
    items = [_copy(each, memo) for each in value]
    return value if all(map(operator.is_, items, value)) else type(value)(items)


def _copy_object(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = object.__new__(type(value))
    (fields := twin.__dict__).update(value.__dict__)
    if not _are_immutable(map(type, fields.values())):
        _copy_values(fields, memo)
    return twin


def _copy_frozen(value: Any, memo: Memo) -> Any:
    """Share a frozen record that holds nothing mutable, so that `is` works on a constant."""
    fields = value.__dict__.values()
    if _are_immutable(map(type, fields)):
        return value
    twin = _copy_object(value, memo)
    if all(map(operator.is_, twin.__dict__.values(), fields)):
        twin = memo[id(value)] = value
    return twin


def _copy_model(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = value.__copy__()
    for fields in twin.__dict__, twin.__pydantic_extra__, twin.__pydantic_private__:
        _copy_values(fields or {}, memo)
    return twin


def _copy_struct(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = copy.copy(value)
    for name in value.__struct_fields__:
        msgspec.structs.force_setattr(twin, name, _copy(getattr(value, name), memo))
    if hasattr(value, "__dict__"):
        vars(twin).update({name: _copy(each, memo) for name, each in vars(value).items()})
    return twin


def _copy_reduced(value: Any, memo: Memo) -> Any:
    """Copy by the pickle protocol, as `deepcopy` does, but copy the parts by their own plans."""
    parts = value.__reduce_ex__(4)
    return copy._reconstruct(value, memo, *parts, deepcopy=_copy_temporary)  # type: ignore[attr-defined]


def _copy_temporary(value: Any, memo: Memo) -> Any:
    """Keep `value` alive with the memo, so that no later object is given its id."""
    memo.setdefault(id(memo), []).append(value)
    return _copy(value, memo)


def _make_plan(kind: Any) -> Callable[[Any, Memo], Any]:
    plan: Callable[[Any, Memo], Any] = copy.deepcopy
    if issubclass(kind, enum.Enum):
        _immutable.add(kind)
    elif is_model(kind):
        if kind.__deepcopy__.__module__ == "pydantic.main":
            plan = _copy_model
    elif hasattr(kind, "__deepcopy__"):
        pass
    elif issubclass(kind, msgspec.Struct):
        plan = _copy_struct
    elif _is_plain_dataclass(kind):
        plan = _copy_frozen if kind.__dataclass_params__.frozen else _copy_object
    elif dataclasses.is_dataclass(kind) or issubclass(kind, dict | list | tuple | set | deque):
        plan = _copy_reduced
    _plans[kind] = plan
    return plan


def _is_plain_dataclass(kind: Any) -> bool:
    """Whether `kind` is a dataclass with all its data in `__dict__`, and no custom way to copy."""
    if not dataclasses.is_dataclass(kind) or any(hasattr(kind, name) for name in _COPY_HOOKS):
        return False
    return all(base.__module__ != "builtins" for base in kind.__mro__[:-1])  # type: ignore[union-attr]


_plans: dict[type, Callable[[Any, Memo], Any]] = {
    dict: _copy_dict,
    list: _copy_list,
    set: _copy_set,
    tuple: _copy_fixed,
    frozenset: _copy_fixed,
}

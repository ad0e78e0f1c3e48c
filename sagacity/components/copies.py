"""Copying an actor's state as `copy.deepcopy` would, but several times faster.

The function that copies a type, called its plan, is chosen once. Immutable values are shared, and a
mutable object that is reachable twice stays one object. A type for which this module has no faster
way is left to `copy.deepcopy`.
"""

import copy
import dataclasses
import enum
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from sagacity.codec.sameness import is_model

Memo = dict[int, Any]
"""The copies made so far, by the id of the original, as `copy.deepcopy` keeps them."""

_immutable: set[type] = {
    *(type(None), bool, int, float, str, bytes),
    *(Decimal, UUID, date, datetime, time, timedelta),
}
_are_immutable = _immutable.issuperset
_COPY_HOOKS = "__deepcopy__", "__setstate__", "__slots__"


def copy_of(state: Any) -> Any:
    """A copy of an aggregate's, a process manager's or a run's state."""
    return _copy_object(state, {})


def _copy(value: Any, memo: Memo) -> Any:
    if (twin := memo.get(id(value))) is not None:
        return twin
    return (_plans.get(kind := type(value)) or _make_plan(kind))(value, memo)


def _copy_values(twin: dict[Any, Any], memo: Memo) -> None:
    for key, value in twin.items():
        if type(value) not in _immutable:
            twin[key] = _copy(value, memo)


def _copy_dict(value: dict[Any, Any], memo: Memo) -> Any:
    if not _are_immutable(map(type, value)):
        return copy.deepcopy(value, memo)
    twin = memo[id(value)] = value.copy()
    if not _are_immutable(map(type, twin.values())):
        _copy_values(twin, memo)
    return twin


def _copy_list(value: list[Any], memo: Memo) -> Any:
    twin = memo[id(value)] = value.copy()
    if not _are_immutable(map(type, value)):
        twin[:] = [each if type(each) in _immutable else _copy(each, memo) for each in value]
    return twin


def _copy_set(value: set[Any], memo: Memo) -> Any:
    if not _are_immutable(map(type, value)):
        return copy.deepcopy(value, memo)
    twin = memo[id(value)] = value.copy()
    return twin


def _copy_fixed(value: tuple[Any, ...] | frozenset[Any], memo: Memo) -> Any:
    return value if _are_immutable(map(type, value)) else copy.deepcopy(value, memo)


def _copy_object(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = object.__new__(type(value))
    (fields := twin.__dict__).update(value.__dict__)
    if not _are_immutable(map(type, fields.values())):
        _copy_values(fields, memo)
    return twin


def _copy_frozen(value: Any, memo: Memo) -> Any:
    is_immutable = _are_immutable(map(type, value.__dict__.values()))
    return value if is_immutable else _copy_object(value, memo)


def _copy_model(value: Any, memo: Memo) -> Any:
    if value.__pydantic_extra__ or value.__pydantic_private__:
        return copy.deepcopy(value, memo)
    twin = memo[id(value)] = value.__copy__()
    _copy_values(twin.__dict__, memo)
    return twin


def _make_plan(kind: Any) -> Callable[[Any, Memo], Any]:
    plan: Callable[[Any, Memo], Any] = copy.deepcopy
    if issubclass(kind, enum.Enum):
        _immutable.add(kind)
    elif is_model(kind):
        if kind.__deepcopy__.__module__ == "pydantic.main":
            plan = _copy_model
    elif _is_plain_dataclass(kind):
        plan = _copy_frozen if kind.__dataclass_params__.frozen else _copy_object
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

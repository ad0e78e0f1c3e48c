"""Refusing a step whose functions share something with the body that may change.

A step runs once, but its body is replayed, and a compensation runs long after its step. So a value
that a step writes is missing after a replay, and a variable that the body assigns again has the
wrong value by the time of the compensation. What belongs to the application, such as a client in a
module's variable, is the same object in every replay, and is left alone.
"""

import enum
from collections.abc import Iterable, Iterator
from datetime import date, time, timedelta, tzinfo
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from sagacity.codec.sameness import field_names, is_frozen
from sagacity.components.code.objects import closure_of
from sagacity.components.code.outlines import nested_code
from sagacity.workflows.running.bytecode import assigned_later

_CONSTANT = (
    *(str, bytes, Number, range, date, time, timedelta, tzinfo, UUID, PurePath),
    *(enum.Enum, type, ModuleType, type(None)),
)
_REMEDY = "pass it as an argument, as in run.step(action, {}), and return what the body needs"


class Shareable:
    """The base of the library's objects that a step's function may close over."""


class WithCopies(partial[Any]):
    """A `partial` whose bound values in `copies` are the step's own, as its arguments are."""

    copies: list[object]


def reassigned(functions: Iterable[object], frames: Iterable[FrameType], step: str) -> str:
    """Describe a variable that the functions close over, and that the body may assign later.

    `frames` are those of the body, as it calls `run.step`. Return "" if there is no such variable.
    """
    closures = [each.__code__ for function in functions for each in _closures(function, set())]
    for frame in frames if closures else ():
        inside = [each for each in closures if _is_inside(each, frame.f_code)]
        used = {name for each in inside for name in each.co_freevars}
        for name in sorted(used & assigned_later(frame.f_code, frame.f_lasti)) if used else ():
            return (
                f"a function of step {step} closes over `{name}`, which may be assigned again "
                f"before that function runs, or by that function; {_REMEDY.format(name)}"
            )
    return ""


def _is_inside(inner: CodeType, outer: CodeType) -> bool:
    return inner is not outer and any(each is inner for each in nested_code(outer))


def _closures(function: object, seen: set[int]) -> Iterator[FunctionType]:
    """Yield the functions with closures among a callable and the callables that it holds."""
    if callable(function) and id(function) not in seen:
        seen.add(id(function))
        if isinstance(function, FunctionType) and function.__closure__:
            yield function
        if isinstance(function, FunctionType | partial | MethodType):
            for _, value in _parts(function):
                yield from _closures(value, seen)


def shared_with_body(function: object, rehearsed: object, step: str) -> str:
    """Describe a changeable value that the body made, and that a step's function holds.

    `rehearsed` is the same function from a second execution of the body. A value that differs in
    identity between the two was made by the body. Return "" if there is no such value.
    """
    pairs, seen = [("self", function, rehearsed)], set()
    for name, value, twin in pairs:
        if value is twin or id(value) in seen or isinstance(value, (*_CONSTANT, Shareable)):
            continue
        seen.add(id(value))
        if _is_changeable(value):
            return (
                f"a function of step {step} holds `{name}`, a {type(value).__name__} that the "
                f"body made and that can change; {_REMEDY.format('value')}"
            )
        twins, is_callable = (
            dict(_parts(twin)),
            isinstance(value, FunctionType | partial | MethodType),
        )
        for label, part in _parts(value):
            pairs.append((label if is_callable else name, part, twins.get(label)))
    return ""


def _is_changeable(value: object) -> bool:
    if isinstance(value, FunctionType | partial | MethodType | tuple | frozenset):
        return False
    if (names := field_names(value)) is not None:
        return bool(names) and not is_frozen(type(value))
    has_attributes = getattr(value, "__dict__", None) and not hasattr(value, "__wrapped__")
    return bool(has_attributes) or hasattr(value, "__setitem__") or isinstance(value, set)


def _parts(value: Any) -> list[tuple[str, object]]:
    """The values that a callable or an immutable value holds, each with a name."""
    if isinstance(value, FunctionType):
        code, parts = value.__code__, dict(value.__kwdefaults__ or {})
        defaults, parameters = value.__defaults__ or (), code.co_varnames[: code.co_argcount]
        parts.update(zip(reversed(parameters), reversed(defaults), strict=False))
        return [*(parts | closure_of(value)).items()]
    if isinstance(value, MethodType):
        return [("self", value.__self__), ("its function", value.__func__)]
    if isinstance(value, partial):
        copies = set(map(id, getattr(value, "copies", ())))
        bound = {f"argument {n}": each for n, each in enumerate(value.args, 1)} | value.keywords
        return [("its function", value.func), *(p for p in bound.items() if id(p[1]) not in copies)]
    if isinstance(value, tuple):
        return [(str(index), each) for index, each in enumerate(value)]
    names = ["__wrapped__"] if hasattr(value, "__wrapped__") else field_names(value) or ()
    return [(name, getattr(value, name)) for name in names]

"""Refusing a step whose functions share something with the body that may change.

A step runs once, but its body is replayed, and a compensation runs long after its step. So a value
that a step writes is missing after a replay, and a variable that the body assigns again has the
wrong value by the time of the compensation. What belongs to the application, such as a client in a
module's variable, is the same object in every replay, and is left alone.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from sagacity.codec.sameness import field_names, is_frozen
from sagacity.components.code.objects import closure_of
from sagacity.workflows.running.bytecode import assigned_later
from sagacity.workflows.steps.signatures import Argument

_REMEDY = "pass it as an argument, as in run.step(action, {}), and return what the body needs"


class Shareable:
    """The base of the library's objects that a step's function may close over."""


def reassigned(functions: Iterable[object], frames: Iterable[FrameType], step: str) -> str:
    """Describe a variable that the functions close over, and that the body may assign later.

    `frames` are those of the body, as it calls `run.step`. Return "" if there is no such variable.
    """
    closures = [each.__code__ for function in functions for each in _closures(function, set())]
    for frame in frames if closures else ():
        used = {name for each in closures for name in _free_in(frame.f_code, each)}
        for name in sorted(used & assigned_later(frame.f_code, frame.f_lasti)) if used else ():
            return (
                f"a function of step {step} closes over `{name}`, which may be assigned again "
                f"before that function runs, or by that function; {_REMEDY.format(name)}"
            )
    return ""


def _free_in(outer: CodeType, function: CodeType) -> set[str]:
    """The variables that a function takes from the code in which it is defined, at any depth."""
    for inner in (each for each in outer.co_consts if isinstance(each, CodeType)):
        if inner is function:
            return set(function.co_freevars)
        if names := _free_in(inner, function):
            return names.intersection(inner.co_freevars)
    return set()


def _closures(function: object, seen: set[int]) -> Iterator[FunctionType]:
    """Yield the functions with closures among a callable and the callables that it holds."""
    if callable(function) and id(function) not in seen:
        seen.add(id(function))
        if isinstance(function, FunctionType) and function.__closure__:
            yield function
        if isinstance(function, FunctionType | partial | MethodType):
            for _, value in _parts(function):
                yield from _closures(value, seen)


class _Copying(partial[Any]):
    """A `partial` that decodes the `Argument`s that it binds anew for each call."""

    def __call__(self, /, *arguments: Any) -> Any:
        def given(value: object) -> object:
            return value.read(value.packed) if isinstance(value, Argument) else value

        keywords = {name: given(each) for name, each in self.keywords.items()}
        return self.func(*map(given, self.args), *arguments, **keywords)


def with_copies(function: Any, encoded: Mapping[int, Argument]) -> Any:
    """Make a `partial` pass copies of some values, which `encoded` holds by their ids."""
    if type(function) is not partial:
        return function
    keywords = {name: encoded.get(id(each), each) for name, each in function.keywords.items()}
    return _Copying(function.func, *(encoded.get(id(e), e) for e in function.args), **keywords)


def shared_with_body(functions: Iterable[object], twins: Iterable[object], step: str) -> str:
    """Describe a changeable value that the body made, and that a step's functions hold.

    `twins` are the same functions from a second execution of the body. A value that differs in
    identity between the two was made by the body. Return "" if there is no such value.
    """
    pairs = [("self", *pair) for pair in zip(functions, twins, strict=True)]
    seen = set[int]()
    for name, value, twin in pairs:
        if value is twin or id(value) in seen or isinstance(value, type | Shareable | Argument):
            continue
        seen.add(id(value))
        if _is_changeable(value):
            return (
                f"a function of step {step} holds `{name}`, a {type(value).__name__} that the "
                f"body made and that can change; {_REMEDY.format('value')}"
            )
        twin_parts = dict(_parts(twin))
        for label, part in _parts(value):
            pairs.append((label if callable(value) else name, part, twin_parts.get(label)))
    return ""


def _is_changeable(value: object) -> bool:
    if isinstance(value, FunctionType | partial | MethodType | tuple | frozenset):
        return False
    if (names := field_names(value)) is not None:
        return bool(names) and not is_frozen(type(value))
    if type(value).__hash__ not in (None, object.__hash__):
        return False  # A value that is hashed by what it holds, such as a date, does not change.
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
        bound = {f"argument {n}": each for n, each in enumerate(value.args, 1)} | value.keywords
        return [("its function", value.func), *bound.items()]
    if isinstance(value, tuple):
        return [(str(index), each) for index, each in enumerate(value)]
    names = ["__wrapped__"] if hasattr(value, "__wrapped__") else field_names(value) or ()
    return [(name, getattr(value, name)) for name in names]

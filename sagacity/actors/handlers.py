"""The decorators that mark a component's methods, and what their signatures declare."""

import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sagacity.errors import DefinitionError
from sagacity.model import Rejection

F = TypeVar("F", bound=Callable[..., Any])

_ROLE = "_sagacity_role"


def _marked(function: F, role: str) -> F:
    if not inspect.isfunction(function):
        raise DefinitionError(f"write @{role} without arguments; the annotation names the type")
    setattr(function, _ROLE, role)
    return function


def handles(function: F) -> F:
    """Mark the method that handles the command or event named by its annotation."""
    return _marked(function, "handles")


def applies(function: F) -> F:
    """Mark the method that folds an event into state. Nothing else may change state."""
    return _marked(function, "applies")


def rejected(function: F) -> F:
    """Mark the method that answers a `Rejection[Command]`."""
    return _marked(function, "rejected")


def prepares(function: F) -> F:
    """Mark the saga method that names, for an event, the aggregates whose state it needs."""
    return _marked(function, "prepares")


@dataclass(frozen=True, slots=True)
class Handler:
    function: Callable[..., Any]
    name: str
    extras: tuple[str, ...]
    """What follows the message: each is "context" or "destinations"."""
    returns: tuple[Any, ...]


def members(annotation: Any) -> list[Any]:
    """The alternatives of a union, or the annotation alone."""
    annotation = getattr(annotation, "__value__", annotation)  # A `type X = ...` alias.
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [each for option in typing.get_args(annotation) for each in members(option)]
    return [annotation]


def hints_of(subject: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(subject)
    except NameError as error:
        raise DefinitionError(
            f"the annotations of {subject.__qualname__} cannot be resolved ({error}); "
            "define or import those types at module level"
        ) from error


def handler_of(function: Callable[..., Any], skip: int) -> Handler:
    """Read a function whose first `skip` parameters end with the message."""
    name = getattr(function, "__qualname__", repr(function))
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(
            f"{name} is async, but a handler does no I/O; put that in a workflow step"
        )
    parameters = list(inspect.signature(function).parameters.values())
    if not skip <= len(parameters) <= skip + 2:
        raise DefinitionError(f"{name} must take the message, and may take a Context")
    hints = hints_of(function) if inspect.isfunction(function) else {}
    extras = tuple(_extra(each.name, hints.get(each.name)) for each in parameters[skip:])
    return Handler(function, name, extras, tuple(_leaves(hints.get("return"))))


def _extra(name: str, hint: Any) -> str:
    is_state = hint is not None and getattr(hint, "__name__", "") not in ("Context", "Any")
    return "destinations" if is_state or name.startswith("destination") else "context"


def _leaves(annotation: Any) -> list[Any]:
    found = []
    for option in members(annotation):
        inner = typing.get_args(option)
        found += [leaf for each in inner for leaf in _leaves(each)] if inner else [option]
    return found


def declared(cls: type, role: str) -> dict[type, Handler]:
    """A class's methods of one role, by the message class that each is for."""
    # Kept on the class, as a property test opens a runtime thousands of times.
    name = f"__sagacity_{role}__"
    if name not in vars(cls):
        setattr(cls, name, _find(cls, role))
    return dict(vars(cls)[name])


def _find(cls: type, role: str) -> dict[type, Handler]:
    methods = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    found: dict[type, Handler] = {}
    for function in methods.values():
        if getattr(function, _ROLE, None) != role:
            continue
        handler = handler_of(function, skip=2)
        if handler.extras and role in ("applies", "prepares"):
            raise DefinitionError(f"{handler.name} must take the event alone")
        for message_class in _subjects(handler, role):
            if found.setdefault(message_class, handler) is not handler:
                raise DefinitionError(
                    f"{found[message_class].name} and {handler.name} are both "
                    f"@{role} for {message_class.__name__}"
                )
    return found


def _subjects(handler: Handler, role: str) -> list[type]:
    parameter = list(inspect.signature(handler.function).parameters)[1]
    subjects = members(hints_of(handler.function).get(parameter))
    if role == "rejected":
        if any(typing.get_origin(each) is not Rejection for each in subjects):
            raise DefinitionError(f"annotate {handler.name}'s {parameter} as Rejection[Command]")
        subjects = [each for option in subjects for each in members(typing.get_args(option)[0])]
    if not all(isinstance(each, type) and each not in (Any, object) for each in subjects):
        raise DefinitionError(
            f"annotate {handler.name}'s {parameter} with its class, or a union of classes"
        )
    return subjects

"""The decorators that declare a component's handlers, and the code that reads their signatures.

A method's role is the name of its decorator: "handles", "applies", "rejected" or "prepares".
"""

import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sagacity.errors import DefinitionError
from sagacity.model import Rejection

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_TAG = "_sagacity_mark"
_TAGS = "__sagacity_marks__"

_UNRESOLVED: dict[str, Any] = {}
"""The option with which `inspect.signature` leaves an undefined name as a forward reference."""
if sys.version_info >= (3, 14):
    import annotationlib

    _UNRESOLVED["annotation_format"] = annotationlib.Format.FORWARDREF


@dataclass(frozen=True, eq=False)
class _RoleTag:
    """What a decorator attaches to a method: its role, and the name it was defined with."""

    role: str
    name: str


def _with_role(function: F, role: str) -> F:
    """Tag a method with a role. Only a decorator may call this: it inspects the call stack."""
    if not inspect.isfunction(function):
        raise DefinitionError(
            f"write @{role} without arguments, on a plain method; the annotation names the type"
        )
    if getattr(tag := getattr(function, _TAG, None), "role", None) != role:
        setattr(function, _TAG, tag := _RoleTag(role, function.__name__))
    # Also list the tag in the body of the class being defined. `_methods` can then notice a handler
    # that was hidden by an outer decorator, or replaced by a later method of the same name.
    if "__qualname__" in (body := sys._getframe(2).f_locals):
        body.setdefault(_TAGS, []).append(tag)
    return function


def handles(function: F) -> F:
    """Declare a method as the handler of the command or event that its annotation names."""
    return _with_role(function, "handles")


def applies(function: F) -> F:
    """Declare a method that applies an event to the state. Nothing else may change state."""
    return _with_role(function, "applies")


def rejected(function: F) -> F:
    """Declare a method as the handler of a `Rejection[Command]`."""
    return _with_role(function, "rejected")


def prepares(function: F) -> F:
    """Declare a saga method that says which aggregates' state is needed to handle an event."""
    return _with_role(function, "prepares")


@dataclass(frozen=True, slots=True)
class Handler:
    """A user's handler function, with what its signature declares."""

    function: Callable[..., Any]
    name: str
    extras: tuple[str, ...]
    """What each parameter after the message asks for: "context", which is the `Context`, or
    "destinations", which are the aggregates' states that a saga's `@prepares` method named."""
    returns: tuple[Any, ...]
    """The types in the return annotation, with unions and containers flattened."""


def members(annotation: Any) -> list[Any]:
    """Return the alternatives of a union, or a list of just `annotation` if it is no union."""
    while type(annotation).__name__ == "TypeAliasType":
        annotation = annotation.__value__
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [each for option in typing.get_args(annotation) for each in members(option)]
    return [annotation]


def hints_of(subject: Any) -> dict[str, Any]:
    """Return the resolved annotations of a class or function, or raise `DefinitionError`."""
    try:
        return typing.get_type_hints(subject)
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise DefinitionError(
            f"the annotations of {subject.__qualname__} cannot be resolved ({error}); "
            "define or import those types at module level"
        ) from error


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Return a function's signature, even if an annotation names something that is not defined."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_UNRESOLVED)


def annotated_names(cls: type) -> set[str]:
    """Return the names that a class or its bases annotate, even with types that are not defined."""
    options = {"format": _UNRESOLVED["annotation_format"]} if _UNRESOLVED else {}
    return {name for base in cls.__mro__ for name in inspect.get_annotations(base, **options)}


def handler_of(function: Callable[..., Any], skip: int, *, does_io: bool = False) -> Handler:
    """Check a handler's signature, and describe it.

    `skip` counts the parameters up to and including the message: 2 for a method, 1 for a function.
    """
    name = getattr(function, "__qualname__", repr(function))
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    if is_async and not does_io:
        raise DefinitionError(
            f"{name} is async, but a handler does no I/O; put that in a workflow step"
        )
    parameters = list(signature_of(function).parameters.values())
    if not skip <= len(parameters) <= skip + 2:
        raise DefinitionError(f"{name} must take the message, and may take a Context")
    hints = hints_of(function) if inspect.isfunction(function) else {}
    extras = tuple(_extra(each.name, hints.get(each.name)) for each in parameters[skip:])
    return Handler(function, name, extras, tuple(_leaves(hints.get("return"))))


def _extra(name: str, hint: Any) -> str:
    """Say whether a parameter after the message asks for "destinations" or for "context"."""
    is_state = hint is not None and getattr(hint, "__name__", "") not in ("Context", "Any")
    return "destinations" if is_state or name.startswith("destination") else "context"


def _leaves(annotation: Any) -> list[Any]:
    """Flatten the unions and containers of an annotation into the types that they hold."""
    found = []
    for option in members(annotation):
        origin, inner = typing.get_origin(option), typing.get_args(option)
        if inner and not dataclasses.is_dataclass(origin):
            found += [leaf for each in inner for leaf in _leaves(each)]
        else:
            found.append(origin if inner else option)
    return found


PLAIN = frozenset({int, str, bool, float, bytes, type(None), list, dict, tuple})
"""Common types of result, which are quick to tell from awaitables."""


def check_ran(result: object, name: str) -> None:
    """Raise if a function returned an awaitable or a generator instead of running its body.

    When an ordinary decorator wraps an async or generator function, the wrapper looks like a plain
    function, so the mistake can be seen only in what a call returns.
    """
    if type(result) in PLAIN:
        return
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        getattr(result, "close", lambda: None)()
        raise DefinitionError(f"{name} is async or yields, so its body has not run")


def inherited(handlers: Mapping[type, T], classes: Iterable[type]) -> dict[type, T]:
    """Map each of `classes` to its own handler, or else to that of its nearest base class.

    Classes with no handler are left out. Raise if two unrelated bases have different handlers.
    """
    bases = {cls: [base for base in cls.__mro__ if base in handlers] for cls in classes}
    for cls, found in bases.items():
        for other in found[1:]:
            if not issubclass(found[0], other) and handlers[other] != handlers[found[0]]:
                raise DefinitionError(
                    f"{cls.__name__} has a handler as a {found[0].__name__}, and another as a "
                    f"{other.__name__}; give it one of its own, which may call both"
                )
    return {cls: handlers[found[0]] for cls, found in bases.items() if found}


def declared(cls: type, role: str) -> dict[type, Handler]:
    """Return a class's methods that have `role`, keyed by the message class that each takes."""
    return {kind: handler for kind, (handler, _) in _declarations(cls, role).items()}


def annotations_of(cls: type, role: str) -> dict[type, Any]:
    """Map each message class that `declared` finds to its annotation, as the method wrote it.

    The two differ for a generic class, whose annotation includes the type parameters.
    """
    return {kind: annotation for kind, (_, annotation) in _declarations(cls, role).items()}


def _declarations(cls: type, role: str) -> dict[type, tuple[Handler, Any]]:
    # The result is cached on the class, because a property test opens thousands of runtimes.
    name = f"__sagacity_{role}__"
    if name not in vars(cls):
        setattr(cls, name, _find(cls, role))
    return dict(vars(cls)[name])


def _methods(cls: type, role: str) -> list[Any]:
    """Return a class's methods that have `role`, including inherited methods.

    An override keeps the role of the method that it overrides. Setting the name to None in a
    subclass removes the handler.
    """
    roles: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        # A copy, because a runtime that opens in another thread may add to the class.
        plain = {name: each for name, each in vars(base).copy().items() if _is_plain(each)}
        tags = {n: m for n, v in plain.items() if isinstance(m := getattr(v, _TAG, None), _RoleTag)}
        for tag in vars(base).get(_TAGS, ()):
            if tag not in tags.values():
                raise DefinitionError(
                    f"{base.__name__}.{tag.name} would never run: another method has its name, "
                    f"or a decorator hides it. Give it its own name, and put @{tag.role} on top"
                )
        for name in tags:
            _check_not_shadowed(cls, base, name)
        roles |= {name: tag.role for name, tag in tags.items()}
    methods = [inspect.getattr_static(cls, name) for name in roles if roles[name] == role]
    return [method for method in methods if method is not None]


def _check_not_shadowed(cls: type, base: type, name: str) -> None:
    """Raise if a handler of `base` is hidden by another mixin's method for a different type."""
    owner = next(each for each in cls.__mro__ if name in vars(each))
    if not issubclass(owner, base) and inspect.isfunction(other := vars(owner)[name]):
        types = [list(hints_of(each).values())[:1] for each in (other, vars(base)[name])]
        if types[0] != types[1]:
            raise DefinitionError(
                f"{base.__name__}.{name} would never run in {cls.__name__}, as {owner.__name__} "
                "has a method of that name for another type; rename one"
            )


def _is_plain(attribute: object) -> bool:
    return not isinstance(attribute, staticmethod | classmethod)


def _find(cls: type, role: str) -> dict[type, tuple[Handler, Any]]:
    """Check a class's methods of one role. Map each message class to its handler and annotation."""
    found: dict[type, tuple[Handler, Any]] = {}
    for function in _methods(cls, role):
        if not callable(function) or isinstance(function, staticmethod):
            raise DefinitionError(
                f"{cls.__name__} overrides a @{role} method with what is no method"
            )
        handler = handler_of(function, skip=2, does_io=getattr(cls, "_does_io", False))
        if handler.extras and role in ("applies", "prepares"):
            raise DefinitionError(f"{handler.name} must take the event alone")
        if role == "applies" and inspect.isgeneratorfunction(function):
            raise DefinitionError(f"{handler.name} yields, so its body would never run")
        for annotation in _subjects(handler, role):
            kind = typing.get_origin(annotation) or annotation
            first, written = found.setdefault(kind, (handler, annotation))
            if written != annotation:
                raise DefinitionError(
                    f"{cls.__name__} takes {kind.__name__} with two sets of parameters, which a "
                    "value does not show; give each a subclass, or make the parameter a union"
                )
            if first is not handler:
                raise DefinitionError(
                    f"{first.name} and {handler.name} are both @{role} for {kind.__name__}"
                )
    return found


def _subjects(handler: Handler, role: str) -> list[Any]:
    """Return the types that a handler's message parameter is annotated with, one for each member of
    a union. For `@rejected`, return the command types inside `Rejection[...]`."""
    parameter = list(signature_of(handler.function).parameters)[1]
    subjects = members(hints_of(handler.function).get(parameter))
    if role == "rejected":
        if any(typing.get_origin(each) is not Rejection for each in subjects):
            raise DefinitionError(f"annotate {handler.name}'s {parameter} as Rejection[Command]")
        subjects = [each for option in subjects for each in members(typing.get_args(option)[0])]
    classes = [typing.get_origin(each) or each for each in subjects]
    if not all(isinstance(each, type) and each not in (Any, object) for each in classes):
        raise DefinitionError(
            f"annotate {handler.name}'s {parameter} with its class, or a union of classes"
        )
    return subjects

"""Looks through the decorators, partials and mocks around a step's function."""

import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

from sagacity.components.handlers import signature_of
from sagacity.errors import DefinitionError


def layers(function: Any) -> list[Any]:
    """Return a callable, the callable that it passes a call on to, and so on to the last."""
    found = [function]
    while len(found) < 100:  # A cycle of `__wrapped__` has no last callable.
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or inspect.isclass(function) or not callable(function):
            break
        else:
            function = type(function).__call__
        found.append(function)
    return found


def is_decorated(function: Any) -> bool:
    """Whether a decorator stands before a function, and so may supply some of its arguments."""
    return any(hasattr(each, "__wrapped__") for each in layers(function))


def first_called(function: Any) -> Any:
    """Return the function whose code runs first when a partial or a callable object is called."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def parameters_from_context(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a step function's positional parameters, beginning with that for its context.

    A decorator may supply parameters before the context. If the decorator's wrapper names the
    parameters that it passes on, only those are returned.
    """
    found = _positional(signature_of(function := _annotated(function)))
    if not is_decorated(function):
        return found
    by_name = {each.name: each for each in found}
    with suppress(ValueError):
        outer = _positional(signature_of(function, follow_wrapped=False))
        if outer and all(e.name in by_name and e.kind is not e.VAR_POSITIONAL for e in outer):
            return [by_name[each.name] for each in outer]
    contexts = (
        number
        for number, each in enumerate(found)
        if "StepContext" in str(each.annotation) or each.name == "ctx"
    )
    return found[next(contexts, 0) :]


def _annotated(function: Any) -> Any:
    """Return the `func` that a callable object holds, if the object's result is not annotated."""
    held = None if isinstance(function, partial) else getattr(function, "func", None)
    is_bare = signature_of(function).return_annotation is inspect.Signature.empty
    return held if is_bare and inspect.isroutine(held) else function


def _positional(signature: inspect.Signature) -> list[inspect.Parameter]:
    return [each for each in signature.parameters.values() if each.kind < each.KEYWORD_ONLY]


def hint_of(function: Callable[..., Any], name: str) -> Any:
    """Return the type of one parameter, or of "return". Raise `KeyError` if it has no annotation.

    The other annotations are not resolved, so they may name what only a type checker imports.
    """
    signature = signature_of(function := _annotated(function))
    written = (
        signature.return_annotation if name == "return" else signature.parameters[name].annotation
    )
    if written is signature.empty or inspect.isclass(function):
        raise KeyError(name)
    try:
        holder = SimpleNamespace(__annotations__={name: written})
        return typing.get_type_hints(holder, _globals_of(function))[name]
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        label = getattr(layers(function)[-1], "__qualname__", function)
        raise DefinitionError(
            f"the annotations of {label} cannot be resolved ({error}); "
            "define or import those types at module level"
        ) from error


def _globals_of(function: Any) -> dict[str, Any]:
    """Return the global variables of the module in which a function's annotations are written."""
    for layer in (found := layers(function)):
        # `create_autospec` keeps no reference to the function, only a checker with its module.
        if type(layer) is FunctionType:
            checker = layer.__globals__.get("_checksig_")
        else:
            checker = vars(type(layer)).get("_mock_check_sig")
        if checker is not None and checker.__module__ in sys.modules:
            return vars(sys.modules[checker.__module__])
    return getattr(found[-1], "__globals__", {})

"""What a step's annotations say about how the input and its result are stored."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any

from sagacity.actors.handlers import hints_of
from sagacity.actors.protocols import Setup
from sagacity.codec.packing import Packed
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import check_reach, name_of
from sagacity.errors import DefinitionError


class Slot:
    """Stores a run's input, or one step's result, by its annotation."""

    def __init__(self, annotation: Any, role: str, setup: Setup) -> None:
        origin = typing.get_origin(annotation)
        is_class = isinstance(annotation, type) and annotation is not Any
        name = name_of(annotation) if is_class or dataclasses.is_dataclass(origin) else role
        self.types = TypeRegistry(role, [(name, annotation)], setup.upcasters, setup.shapes)
        self.codec = self.types.by_name[name]
        if name == role:
            check_reach(setup.upcasters, self.types.nested)

    def read(self, value: Packed) -> Any:
        return self.types.decode(value.packed_type, value.packed, self.codec)


def annotations(function: Callable[..., Any], step: str, count: int) -> tuple[Any, Any]:
    """The input type that a step's function declares, and its return type."""
    signature = inspect.signature(function)
    try:
        signature.bind(*range(count))
    except TypeError:
        wanted = "(context)" if count == 1 else "(context, result)"
        raise DefinitionError(f"a function of step {step} must take {wanted}") from None
    plain = unwrapped(function)
    if inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain):
        raise DefinitionError(f"a function of step {step} yields, so its body would never run")
    hints = hints_of(plain) if inspect.isroutine(plain) else {}
    context = typing.get_args(hints.get(next(iter(signature.parameters))))
    return context[0] if context else Any, hints.get("return", Any)


def unwrapped(function: Any) -> Any:
    """The function behind a `functools.partial` or a callable object."""
    function = getattr(function, "func", function)
    return function if inspect.isroutine(function) else type(function).__call__

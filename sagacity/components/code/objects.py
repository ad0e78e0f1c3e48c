"""Reads live objects without running their code.

`isinstance`, `getattr` and `vars` can all call a property, or make a lazy object such as Django's
`settings` load itself. The functions here cannot.
"""

from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, TypeVar

from typing_extensions import TypeIs

T = TypeVar("T")
Namespace = dict[str, Any]

_MODULE_DICT = vars(ModuleType)["__dict__"]


def is_a(value: object, kind: type[T]) -> TypeIs[T]:
    return issubclass(type(value), kind)


def namespace_of(module: object) -> Namespace | None:
    """Return a module's global variables, or None if the object is not a module."""
    return _MODULE_DICT.__get__(module) if is_a(module, ModuleType) else None


def bases_of(cls: type) -> tuple[type, ...]:
    """Return a class and its base classes, in the order in which they are searched."""
    return tuple(type.__getattribute__(cls, "__mro__"))


def members_of(cls: type) -> Mapping[str, Any]:
    """Return the attributes that a class itself defines."""
    return dict(type.__getattribute__(cls, "__dict__"))


def attributes_of(value: object) -> Namespace:
    """Return the attributes that an instance holds, in its `__dict__` or in slots."""
    found: Namespace = {}
    for base in bases_of(type(value)):
        for name, member in members_of(base).items():
            with suppress(AttributeError, TypeError):  # The slot is empty, or is another class's.
                if name == "__dict__":
                    if type(member) in (GetSetDescriptorType, MemberDescriptorType):
                        found |= member.__get__(value)
                elif type(member) is MemberDescriptorType:
                    found[name] = member.__get__(value)
    return found


def closure_of(function: FunctionType) -> Namespace:
    """Return the variables of enclosing functions that a function uses, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            found[name] = cell.cell_contents
    return found

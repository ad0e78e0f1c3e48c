"""Fingerprints of code: short digests that change with the code, but not its comments or layout.

Snapshots and workflow revisions both use this digest. It has two sources:

- The application's modules that a component refers to, directly or indirectly. Each counts as a
  whole, as its code is written: see `code/references.py`.
- What no module's code shows: which functions a factory or a decorator has put together, and all
  code that has no file, as in a notebook. These are read from the live objects.
"""

import datetime
import enum
import sys
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, partial, partialmethod, singledispatchmethod
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any
from uuid import UUID

from sagacity.components.code.applications import Application, is_sagacity
from sagacity.components.code.modules import Module, module_of
from sagacity.components.code.objects import (
    attributes_of,
    bases_of,
    closure_of,
    is_a,
    members_of,
    namespace_of,
)
from sagacity.components.code.outlines import (
    bytecode_text,
    digest_of,
    imports_of,
    nested_code,
    nonlocals_of,
)
from sagacity.components.code.references import References

_NUMBERS = {int, float, complex, Decimal, Fraction, datetime.timedelta}
_OTHER_SCALARS = {str, bytes, bool, UUID, datetime.date, datetime.datetime, datetime.time}
_HOLDERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    singledispatchmethod: ("func",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
}
"""The standard library's types that hold a function, with the attributes to read."""
_DEEPEST = 40


class _Detail(enum.IntEnum):
    """How much of a live value counts, besides the functions and classes in it."""

    CODE = 0
    """Nothing. A module's code shows where the value comes from, which may be the environment."""
    CONSTANTS = 1
    """Whatever cannot change, as for the arguments of a function that defines a component."""
    ALL = 2
    """Also what lists, dicts and other objects hold, as there is no code to show how they began."""


def fingerprint(*parts: object) -> str:
    """Return a digest of plain values, and of the code that any class or function can reach."""
    return Reach(*parts).digest


class Reach:
    """All of the application's own code that some classes and functions can reach."""

    def __init__(self, *parts: object) -> None:
        self._application = Application.of(*(name for p in parts for name in _modules_of(p)))
        self._references = References(self._application)
        self._tokens: list[str] = []
        self._settings: list[str] = []
        self._seen: dict[tuple[int, _Detail], tuple[int, object]] = {}
        self._depth = 0
        for number, part in enumerate(parts):
            self._add(str(number), part, _Detail.ALL)
        for namespace, name in self._references.follow():
            self._add(name, namespace[name], _Detail.ALL)
        # A script that is also imported under its own name is two modules with the same code.
        modules = dict.fromkeys(each.digest for each in self._references.modules)
        self.digest = digest_of([*self._tokens, *modules])
        """The same in every process that runs the same code."""
        self.settings = digest_of(self._settings)
        """A digest of the strings, flags and frozen records that the code has in its closures. They
        are left out of `digest` because they often come from a process's configuration."""

    def values(self) -> Iterator[object]:
        """Yield the objects that the code names and that exist in this process, nearest first."""
        yield from (value for _, value in self._seen.values())
        yield from self._references.values()

    def _add(self, label: str, value: Any, detail: _Detail) -> None:
        """Add a live value to the digest. `label` says where the value is held."""
        kind = type(value)
        if kind in _NUMBERS or kind in _OTHER_SCALARS or value is None:
            self._add_scalar(label, value, detail)
        elif (id(value), detail) in self._seen and not is_a(value, tuple):
            if kind is FunctionType or is_a(value, type):
                self._tokens.append(f"{label} is {self._seen[id(value), detail][0]}")
        elif self._depth < _DEEPEST:
            self._seen[id(value), detail] = len(self._tokens), value
            self._depth += 1
            self._add_object(label, value, detail)
            self._depth -= 1

    def _add_scalar(self, label: str, value: object, detail: _Detail) -> None:
        if detail is _Detail.ALL or (detail is _Detail.CONSTANTS and value is not None):
            is_code = detail is _Detail.ALL or type(value) in _NUMBERS
            (self._tokens if is_code else self._settings).append(f"{label}={bytecode_text(value)}")

    def _add_each(self, label: str, values: Mapping[str, Any], detail: _Detail) -> None:
        for name, value in values.items():
            self._add(f"{label}.{name}", value, detail)

    def _add_object(self, label: str, value: Any, detail: _Detail) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._add_function(label, value, min(detail, _Detail.CONSTANTS))
        elif is_a(value, type):
            self._add_class(label, value)
        elif kind is BuiltinFunctionType:
            self._add_scalar(label, value.__name__, detail)
        elif (namespace := namespace_of(value)) is not None:
            if (module := module_of(namespace, self._application)) is not None:
                self._references.add(module, "*")
        elif kind in _HOLDERS:
            held = {name: getattr(value, name) for name in _HOLDERS[kind]}
            held |= held.pop("keywords", {})
            self._add_each(label, held, min(detail, _Detail.CONSTANTS))
        elif not self._add_items(label, value, detail):
            self._add_instance(label, value, detail)

    def _add_items(self, label: str, value: Any, detail: _Detail) -> bool:
        """Add the items of a collection whose items count. Return False for any other value."""
        items: Iterable[Any]
        if is_a(value, tuple):
            items = tuple.__iter__(value)
        elif type(value) is frozenset or (type(value) is set and detail is _Detail.ALL):
            items = sorted(value, key=_sort_key)
        elif is_a(value, list) and detail is _Detail.ALL:
            items = list.copy(value)
        elif is_a(value, dict) and detail is _Detail.ALL:
            items = list(dict.items(value))
        else:
            return False
        self._add_each(label, {str(number): each for number, each in enumerate(items)}, detail)
        return True

    def _add_instance(self, label: str, value: object, detail: _Detail) -> None:
        kind, attributes = type(value), attributes_of(value)
        is_own = self._module_of_class(kind) is not None
        if is_own:
            self._add(label, kind, _Detail.CODE)
        if "__wrapped__" in attributes:
            self._add(label, attributes["__wrapped__"], detail)
        elif issubclass(kind, enum.Enum):
            self._add(label, (attributes.get("_name_"), attributes.get("_value_")), detail)
        elif is_own and detail is _Detail.ALL:
            self._add_each(label, {n: v for n, v in attributes.items() if n[:2] != "__"}, detail)
        elif getattr((members := members_of(kind)).get("__dataclass_params__"), "frozen", False):
            fields = {name: attributes.get(name) for name in members["__dataclass_fields__"]}
            for name, each in fields.items():
                is_setting = type(each) in _NUMBERS and detail is _Detail.CONSTANTS
                self._add(f"{label}.{name}", bytecode_text(each) if is_setting else each, detail)

    def _add_function(self, label: str, function: FunctionType, detail: _Detail) -> None:
        code, wrapped = function.__code__, vars(function).get("__wrapped__")
        module = module_of(function.__globals__, self._application)
        held = closure_of(function)
        if module is None:
            # A library's wrapper does not count, since only some processes may be instrumented.
            if wrapped is None:
                self._add_scalar(label, code.co_qualname, detail)
            for each in held.values() if wrapped is None else [wrapped]:
                if type(each) is FunctionType or each is wrapped:
                    self._add(label, each, detail)
            return
        number = module.outline.functions.get((code.co_name, code.co_firstlineno))
        defaults = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
        if number is None or code.co_filename.startswith("<"):
            self._add_without_file(label, function, module, defaults)
        else:
            self._tokens.append(f"{label}: function {number}")
            self._references.add(module, code.co_qualname.partition(".")[0])
            if "<locals>" not in function.__qualname__:
                detail = _Detail.CODE
            if "<locals>" in code.co_qualname:
                self._add_each(label, defaults, detail)
        changing = module.outline.nonlocals.union(*map(nonlocals_of, nested_code(code)))
        self._add_each(label, {n: v for n, v in held.items() if n not in changing}, detail)
        if wrapped is not None:
            self._add(label, wrapped, detail)

    def _add_without_file(
        self, label: str, function: FunctionType, module: Module, defaults: Mapping[str, Any]
    ) -> None:
        """Add a function's bytecode, and the present values of the global names in it."""
        self._tokens.append(f"{label}: {bytecode_text(function.__code__)}")
        self._add_each(label, defaults, _Detail.ALL)
        for code in nested_code(function.__code__):
            for imported in imports_of(code):
                self._references.add_import(module, imported)
            for name in code.co_names:
                if name in module.outline.definitions:
                    self._references.add(module, name)
                elif name in function.__globals__ and name[:2] != "__":
                    self._add(name, function.__globals__[name], _Detail.ALL)

    def _add_class(self, label: str, cls: type) -> None:
        name = type.__getattribute__(cls, "__qualname__")
        self._tokens.append(f"{label}: class {name}")
        for base in bases_of(cls):
            if (module := self._module_of_class(base)) is None:
                continue
            name = type.__getattribute__(base, "__qualname__")
            if module.content is None:
                self._add_members(label, base, _Detail.ALL)
                continue
            self._references.add(module, top := name.partition(".")[0])
            if "<locals>" in name or top not in module.outline.definitions:
                self._add_members(label, base, _Detail.CONSTANTS)

    def _add_members(self, label: str, cls: type, detail: _Detail) -> None:
        """Add the attributes of a class, except those that Python or a library has generated."""
        for name, member in sorted(members_of(cls).items()):
            if name[0] == name[-1] == "_":
                if type(member) is not FunctionType or name.startswith("__annotate"):
                    continue
                is_library = module_of(member.__globals__, self._application) is None
                if is_library or (member.__code__.co_filename[0] == "<" and detail < _Detail.ALL):
                    continue
            self._add(f"{label}.{name}", member, detail)

    def _module_of_class(self, cls: type) -> Module | None:
        """Return the module that defined a class, or None if that is a library's."""
        name, members = type.__getattribute__(cls, "__module__"), members_of(cls).values()
        # The module may no longer be in `sys.modules`, but the class's methods still refer to it.
        spaces = [each.__globals__ for each in members if type(each) is FunctionType]
        own = (each for each in spaces if each.get("__name__") == name)
        namespace = next(own, None) or namespace_of(sys.modules.get(name)) or {"__name__": name}
        return module_of(namespace, self._application)


def _sort_key(item: Any, depth: int = 3) -> str:
    """Return text by which to order a set's items, whose own order depends on the hash seed."""
    if type(item) in _NUMBERS or type(item) in _OTHER_SCALARS:
        return bytecode_text(item)
    if type(item) is FunctionType or is_a(item, type):
        return item.__qualname__
    if type(item) is frozenset:
        return str(sorted(_sort_key(each, depth) for each in item))
    parts = tuple.__iter__(item) if is_a(item, tuple) else attributes_of(item).values()
    return str([_sort_key(each, depth - 1) for each in parts if depth])


def _modules_of(part: Any) -> Iterator[str]:
    """Yield the modules in which a component's class or function is defined.

    A base class counts if it is itself a component's class, but not one of Sagacity's.
    """
    if is_a(part, type):
        yield part.__module__
        for base in bases_of(part):
            if any(is_sagacity(each.__module__) for each in bases_of(base)):
                yield from () if is_sagacity(base.__module__) else [base.__module__]
    elif type(part) in _HOLDERS:
        yield from _modules_of(getattr(part, _HOLDERS[type(part)][0]))
    elif type(part) is FunctionType:
        yield str(part.__module__)
    elif callable(part):
        yield from _modules_of(attributes_of(part).get("__wrapped__", type(part)))

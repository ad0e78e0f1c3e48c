"""Builds the tree of nodes for a type annotation."""

import collections.abc as abc
import copy
import dataclasses
import enum
import inspect
import sys
import types
import typing
from datetime import date, datetime
from functools import partial
from typing import Any

import msgspec

from sagacity.codec.containers import Dict, Items, Tuple
from sagacity.codec.models import Foreign, Model, default_of
from sagacity.codec.nodes import Misfit, Node
from sagacity.codec.packing import OwnRecord, real
from sagacity.codec.records import Built, Field, Keyed, Record, Row
from sagacity.codec.sameness import is_model
from sagacity.codec.scalars import (
    SCALARS,
    Anything,
    Choice,
    ChoiceByValue,
    Constant,
    ScalarSubclass,
    scalar,
)
from sagacity.codec.unions import Union
from sagacity.errors import DefinitionError

_ITEMS = {list: list, set: set, frozenset: frozenset, abc.Set: set, abc.MutableSet: set}
_ITEMS |= dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection), list)
_WRAPPERS = "Annotated", "Final", "Required", "NotRequired", "ReadOnly"
# These pydantic types only add a validation rule. Their values are of an ordinary type.
_RULES = {
    **dict.fromkeys(("AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"), datetime),
    **{"PastDate": date, "FutureDate": date, "EmailStr": str},
}


def node_of(annotation: Any, name: str, module: str = "builtins") -> Node:
    """Return the root node for an annotation, or raise `DefinitionError` if it cannot be stored.

    `name` is used in the error message. Forward references are looked up in `module`.
    """
    try:
        return _Builder().node(annotation, _Scope(module))
    except Misfit as misfit:
        raise DefinitionError(f"{name}{misfit.path} cannot be stored: {misfit}") from None
    except RecursionError:
        raise DefinitionError(f"{name} cannot be stored: its type expands without end") from None


@dataclasses.dataclass(frozen=True)
class _Scope:
    """The context for resolving an annotation: its module, and the values of its type variables."""

    module: str = "builtins"
    variables: dict[Any, tuple[Any, "_Scope"]] = dataclasses.field(default_factory=dict)
    keeps_enums: bool = True
    """False inside a pydantic model with `use_enum_values`, which holds the members' values."""

    def bound(self, module: str, parameters: Any, arguments: Any) -> "_Scope":
        """Return the scope inside a generic class or alias, given arguments from this scope."""
        given = zip(parameters, arguments, strict=False)
        return _Scope(module, {name: self._meaning(each) for name, each in given})

    def _meaning(self, argument: Any) -> tuple[Any, "_Scope"]:
        is_variable = isinstance(argument, typing.TypeVar) and argument in self.variables
        return self.variables[argument] if is_variable else (argument, self)

    def key(self) -> object:
        return tuple((name, repr(each), id(each)) for name, (each, _) in self.variables.items())


def _is_alias(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeAliasType"


class _Builder:
    """Builds the nodes for one annotation, and reuses them where a type repeats or recurs."""

    def __init__(self) -> None:
        self._made: dict[object, Node] = {}
        self._has_rules = False

    def _resolved(self, hint: Any, scope: _Scope) -> tuple[Any, _Scope, object]:
        """Unwrap forward references, aliases, type variables and wrappers such as `Annotated`.

        Return the underlying type, its scope, and a key for the first reference or alias on the
        way, if any. The key is how a recursive type is recognized.
        """
        name: object = None
        while True:
            origin, arguments = typing.get_origin(hint), typing.get_args(hint)
            if isinstance(hint, str | typing.ForwardRef):
                text = getattr(hint, "__forward_arg__", hint)
                name, hint = name or (scope.module, text), _evaluated(text, scope.module)
            elif _is_alias(alias := origin or hint):
                scope = scope.bound(alias.__module__, alias.__type_params__, arguments)
                name, hint = name or (alias, scope.key()), _evaluated(alias, scope.module)
            elif isinstance(hint, typing.TypeVar):
                hint, scope = scope.variables.get(hint, (hint.__bound__ or Any, scope))
            elif isinstance(hint, typing.NewType):
                hint = hint.__supertype__
            elif getattr(origin, "_name", getattr(origin, "__name__", "")) in _WRAPPERS:
                hint, self._has_rules = arguments[0], True
            else:
                return (Any if hint is typing.Final else hint), scope, name

    def node(self, hint: Any, scope: _Scope) -> Node:
        hint, scope, name = self._resolved(hint, scope)
        if name in self._made:
            return self._made[name]
        if name or typing.get_origin(hint) in (typing.Union, types.UnionType, typing.Literal):
            return self._union(hint, scope, name)
        node = self._single(hint, scope)
        node.is_native = node.is_native and not self._has_rules
        return node

    def _union(self, hint: Any, scope: _Scope, name: object) -> Node:
        """Build the node of a union, literal or alias. A lone member usually stands for itself."""
        union = Union("union")
        if name:
            self._made[name] = union
        members = list(dict.fromkeys(self._members(hint, scope, {name})))
        union.label = " | ".join(member.label for member in members)
        anything = next((each for each in members if isinstance(each, Anything)), None)
        union.take([anything] if anything else members)
        if len(union.parts) > 1 or any(union in member.walk() for member in union.parts):
            return union
        self._made.pop(name, None)
        return union.parts[0]

    def _members(self, hint: Any, scope: _Scope, open: set[object]) -> list[Node]:
        """Return a union's members, flattened. `open` holds the aliases being expanded."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Literal:
            kinds = dict.fromkeys(map(type, arguments))
            return [
                Constant(self._single(k, scope), [a for a in arguments if type(a) is k])
                for k in kinds
            ]
        if origin not in (typing.Union, types.UnionType):
            return [self.node(hint, scope)]
        members = []
        for each, inner, name in (self._resolved(each, scope) for each in arguments):
            if name is None or name not in open:
                members += self._members(each, inner, open | {name})
        return _merged(members)

    def _single(self, hint: Any, scope: _Scope) -> Node:
        """Build the node of a type that is not a union."""
        cls, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if cls in (Any, object):
            return Anything()
        if cls is typing.LiteralString or cls is None:
            cls = type(None) if cls is None else str
        if not isinstance(cls, type):
            raise Misfit(f"{hint!r} is no type of value; use a class, or a union of classes")
        cls = real(_RULES.get(cls.__name__, cls) if cls.__module__.startswith("pydantic") else cls)
        if cls in SCALARS:
            return scalar(cls)
        if issubclass(cls, enum.Enum):
            return Choice(cls) if scope.keeps_enums else ChoiceByValue(cls)
        if cls is tuple and (arguments[-1:] != (...,)) and hint not in (tuple, typing.Tuple):  # noqa: UP006
            return Tuple([self.node(each, scope) for each in arguments])
        if cls in _ITEMS or cls is tuple:
            return Items(_ITEMS.get(cls, tuple), self.node((*arguments, Any)[0], scope))
        if cls in (dict, abc.Mapping, abc.MutableMapping):
            return Dict(*(self.node(each, scope) for each in arguments or (Any, Any)))
        inner = scope.bound(cls.__module__, getattr(cls, "__parameters__", ()), arguments)
        if (key := (cls, inner.key())) not in self._made:
            try:
                self._record(cls, inner, key)
            except Misfit:
                self._made.pop(key, None)
                raise
        return self._made[key]

    def _record(self, cls: Any, scope: _Scope, key: object) -> None:
        """Build the node of a user's class, and file it in `_made` under `key`."""
        record: Record
        defaults: dict[str, Any]
        if is_model(cls) or hasattr(cls, "parse_obj"):
            _check_pydantic()
        if is_model(cls):
            self._made[key] = model = Model(cls)
            model.take(self._model_fields(cls))
            return
        if dataclasses.is_dataclass(cls):
            options = cls.__dataclass_params__  # type: ignore[union-attr]
            record = Record(cls, is_frozen=options.frozen)
            record.finish = getattr(cls, "__post_init__", None)
            code = getattr(inspect.getattr_static(cls, "__init__"), "__code__", None)
            record.has_own_init = code is None or code.co_filename != "<string>"
            defaults = {f.name: _default(f, dataclasses.MISSING) for f in dataclasses.fields(cls)}
        elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
            record, given = Row(cls, is_frozen=True), cls._field_defaults
            defaults = {
                n: partial(copy.deepcopy, given[n]) if n in given else None for n in cls._fields
            }
        elif issubclass(cls, dict) and hasattr(cls, "__optional_keys__"):
            record, defaults = Keyed(cls, _optional_keys(cls)), dict.fromkeys(_hints(cls))
        elif issubclass(cls, msgspec.Struct):
            record = Built(cls, is_frozen=issubclass(cls, OwnRecord))
            record.is_native = issubclass(cls, OwnRecord)
            defaults = {f.name: _default(f, msgspec.NODEFAULT) for f in msgspec.structs.fields(cls)}
        elif hasattr(cls, "__attrs_attrs__"):
            record, defaults = Built(cls), dict.fromkeys(each.name for each in cls.__attrs_attrs__)
        elif base := next((each for each in cls.__mro__ if each in SCALARS), None):
            self._made[key] = ScalarSubclass(cls, base)
            return
        else:
            raise Misfit(
                f"it is a {cls.__name__}; use a dataclass, a pydantic model, an enum or a "
                "standard value type"
            )
        self._made[key], hints, scopes, fields = record, _hints(cls), _scopes(cls, scope), []
        for name, default in defaults.items():
            owner = next((base for base in scopes if name in inspect.get_annotations(base)), cls)
            try:
                fields.append(Field(name, self.node(hints.get(name, Any), scopes[owner]), default))
            except Misfit as misfit:
                raise misfit.at(f".{name}") from None
        record.take(fields)

    def _model_fields(self, cls: Any) -> list[Field]:
        if not cls.__pydantic_complete__ and not cls.model_rebuild(raise_errors=False):
            raise Misfit(f"{cls.__name__} is not fully defined; call its model_rebuild()")
        scope = _Scope(cls.__module__, {}, not cls.model_config.get("use_enum_values"))
        fields = []
        for name, info in cls.model_fields.items():
            made = dict(self._made)
            try:
                node = self.node(info.annotation, scope)
            except Misfit:
                node, self._made = Foreign(cls, name), made
            fields += [] if info.exclude else [Field(name, node, default_of(info))]
        return fields


def _merged(members: list[Node]) -> list[Node]:
    """Merge a union's members of the same scalar type. The plain type absorbs its literals."""
    by_label: dict[object, Node] = {}
    for member in members:
        is_plain = isinstance(member, Constant) or (
            member.classes[:1] and member.classes[0] in SCALARS
        )
        first = by_label.setdefault(member.classes if is_plain else member, member)
        if isinstance(first, Constant):
            by_label[member.classes] = first.joined(member)
    return list(by_label.values())


def _scopes(cls: Any, scope: _Scope) -> dict[Any, _Scope]:
    """Return the scope of a class and of each of its bases, with their type variables bound."""
    scopes = {cls: scope}
    for each in cls.__mro__[:-1]:
        scopes.setdefault(each, _Scope(each.__module__))
        for base in vars(each).get("__orig_bases__", ()):
            if (origin := typing.get_origin(base)) and origin is not typing.Generic:
                parameters = getattr(origin, "__parameters__", ())
                scopes[origin] = scopes[each].bound(
                    origin.__module__, parameters, typing.get_args(base)
                )
    return {each: scopes[each] for each in cls.__mro__[:-1]}


def _default(field: Any, missing: object) -> Any:
    if field.default_factory is not missing:
        return field.default_factory
    return None if field.default is missing else partial(copy.deepcopy, field.default)


def _hints(cls: Any) -> dict[str, Any]:
    parameters = [each for base in cls.__mro__ for each in getattr(base, "__type_params__", ())]
    own = {cls.__name__: cls} | {each.__name__: each for each in parameters}
    try:
        try:
            return typing.get_type_hints(cls, include_extras=True)
        except NameError:  # A class defined in a function may refer to itself by name.
            return typing.get_type_hints(cls, localns=own, include_extras=True)
    except Exception as error:
        raise Misfit(_unresolved(cls.__name__, error)) from None


def _optional_keys(cls: Any) -> set[str]:
    """Return the optional keys of a `TypedDict`.

    Its `__optional_keys__` overlooks `Required` and `NotRequired` when the annotations are strings.
    """
    wrappers = {n: getattr(typing.get_origin(h), "_name", "") for n, h in _hints(cls).items()}
    optional = {name for name in cls.__optional_keys__ if wrappers[name] != "Required"}
    return optional | {name for name, wrapper in wrappers.items() if wrapper == "NotRequired"}


def _evaluated(name: Any, module: str) -> Any:
    """Evaluate a forward reference in its module, or the value of a `type` alias."""
    try:
        if not isinstance(name, str):
            return name.__value__
        return eval(name, vars(sys.modules.get(module, typing)))
    except Exception as error:
        raise Misfit(_unresolved(str(name), error)) from None


def _unresolved(name: str, error: Exception) -> str:
    return (
        f"the annotation of {name} cannot be resolved ({error}); "
        "define or import its types at module level"
    )


def _check_pydantic() -> None:
    version = getattr(sys.modules.get("pydantic"), "VERSION", "")
    if version and tuple(map(int, version.split(".")[:2])) < (2, 11):
        raise Misfit(f"a model needs pydantic 2.11 or later, and this is {version}")

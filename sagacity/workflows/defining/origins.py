"""Tells apart steps whose functions have one name, such as `mail.send` and `sms.send`.

A run records each step's origin: a hash of where its function is defined, and of the variable that
holds its object. A replay may ask for a step of another origin, because functions move and classes
are renamed. It is refused only if the code still has a function of the recorded origin as well.
"""

import zlib
from collections.abc import Iterator
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

from sagacity.components.code.objects import (
    attributes_of,
    bases_of,
    closure_of,
    is_a,
    members_of,
    namespace_of,
)
from sagacity.components.fingerprints import Reach

_VARIABLE = 1 << 20
"""An origin is the hash of a definition times this number, plus the hash of a variable or 0."""


class Origins:
    """Works out and compares the origins of one workflow's steps."""

    def __init__(self, body: FunctionType, reach: Reach) -> None:
        self._body, self._reach = body, reach
        self._existing: dict[str, set[int]] = {}

    @cached_property
    def _variables(self) -> dict[int, tuple[str, object]]:
        """The objects that the body's module and the modules that it reaches hold, by their ids."""
        own = [self._body.__globals__.copy(), closure_of(self._body)]
        spaces = [*filter(None, map(namespace_of, self._reach.values())), *own]
        return {id(each): (name, each) for space in spaces for name, each in space.copy().items()}

    def of(self, action: Any) -> int:
        """Return the origin of a step's function."""
        owner = action.__self__ if type(action) is MethodType else action
        is_named = is_a(owner, type) or (type(owner) is FunctionType and not owner.__closure__)
        variable, _ = ("", None) if is_named else self._variables.get(id(owner), ("", None))
        tag = zlib.crc32(variable.encode()) % (_VARIABLE - 1) + 1 if variable else 0
        return _hash_of_definition(action) * _VARIABLE + tag

    def is_namesake(self, name: str, origin: int, recorded: int) -> bool:
        """Whether a recorded step is of another function than that of `origin`, and not of the same
        function before a move. `name` is the name that the two share."""
        (definition, variable), (was_defined, was_in) = (
            divmod(each, _VARIABLE) for each in (origin, recorded)
        )
        if name not in self._existing:
            self._existing[name] = set(map(self.of, self._functions(name)))
        if variable and was_in:
            return variable != was_in and recorded in self._existing[name]
        definitions = (each // _VARIABLE for each in self._existing[name])
        return definition != was_defined and was_defined in definitions

    def _functions(self, name: str) -> Iterator[object]:
        """Yield the callables that a step called `name` might be made of."""
        for thing in (*self._reach.values(), *(each for _, each in self._variables.values())):
            if thing is None or namespace_of(thing) is not None:
                continue
            for base in bases_of(thing if is_a(thing, type) else type(thing)):
                if name in (members := members_of(base)):
                    is_static = type(members[name]) is staticmethod
                    yield members[name].__func__ if is_static else MethodType(callable, thing)
            if callable(thing):
                yield thing


def _hash_of_definition(action: Any) -> int:
    """Hash the module and the name of a function, or of the class of a method's object."""
    while is_a(action, partial):
        action = action.func
    if type(action) is MethodType:
        action = action.__self__
    elif type(action) is FunctionType:
        return zlib.crc32(f"{action.__module__} {action.__qualname__}".encode())
    elif not is_a(action, type) and (wrapped := attributes_of(action).get("__wrapped__")):
        return _hash_of_definition(wrapped)
    cls = action if is_a(action, type) else type(action)
    names = (type.__getattribute__(cls, each) for each in ("__module__", "__qualname__"))
    return zlib.crc32(" ".join(map(str, names)).encode())

"""Upcasters, which convert old stored data, and how they chain to reach a current class."""

import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagacity.codec.records import version_of
from sagacity.errors import DefinitionError

Upcast = Callable[[dict[str, Any]], dict[str, Any]]


def name_of(annotation: Any) -> str:
    """Return the name that a class is stored under.

    Commas are removed, because a stream's history is read with its type names joined by commas.
    """
    name: str = (typing.get_origin(annotation) or annotation).__name__
    return name.replace(",", "")


@dataclass(frozen=True)
class Upcaster:
    """A function that converts stored data to a newer version or class. `@upcasts` makes it."""

    old_name: str
    to: type
    function: Upcast
    from_version: int | None = None
    to_version: int | None = None

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        return self.function(data)

    @property
    def renames(self) -> bool:
        return self.old_name != name_of(self.to)

    @property
    def takes(self) -> int | None:
        """The version of the data that the upcaster accepts, or None for any version."""
        return self.from_version or (None if self.renames else 1)


def upcasts(
    old_name: str, *, to: type, from_version: int | None = None, to_version: int | None = None
) -> Callable[[Upcast], Upcaster]:
    """Make a component that reads stored values named `old_name` as the class `to`.

    If `old_name` is the name of `to`, the function converts `from_version`, by default 1, to the
    next version. Otherwise the class was renamed: the function accepts any version by default, and
    returns version `to_version` of `to`.
    """
    to = typing.get_origin(to) or to
    if not (isinstance(old_name, str) and isinstance(to, type)):
        raise DefinitionError('upcasts takes a stored name and a class: @upcasts("Old", to=New)')
    for version in (from_version, to_version):
        _check_version(version, f"a version in upcasts({old_name!r})")
    return lambda function: Upcaster(old_name, to, function, from_version, to_version)


def _check_version(version: object, what: str) -> None:
    if not (version is None or (type(version) is int and version > 0)):
        raise DefinitionError(f"{what} is a whole number from 1 up, not {version!r}")


def current_version(cls: Any, upcasters: Sequence[Upcaster]) -> int:
    """Return a class's version, and check that its upcasters start from older versions.

    A class with no `__version__` has version 1, or 2 if an upcaster converts from its own name.
    """
    declared, own = version_of(cls), [u for u in upcasters if u.to is cls and not u.renames]
    _check_version(declared, f"{getattr(cls, '__name__', cls)}.__version__")
    version = declared or (2 if own else 1)
    for each in own:
        if each.from_version is None and version > 2:
            raise DefinitionError(
                f"{each.old_name} has version {version}, so its upcasters need from_version="
            )
        if (each.takes or 1) >= version:
            raise DefinitionError(
                f"an upcaster takes version {each.takes} of {each.old_name}, which is no older "
                f"than the class; set `__version__ = {(each.takes or 1) + 1}` in it"
            )
    return version


def unclear_target(upcaster: Upcaster) -> str:
    """Return the error message for a renaming upcaster that needs `to_version=`."""
    return (
        f"{upcaster.to.__name__} has several versions; say with to_version= which of them the "
        f"upcaster for {upcaster.old_name} gives"
    )


def check_reach(upcasters: Sequence[Upcaster], nested: Collection[type]) -> None:
    """Refuse an upcaster that would never run, because its nested class has no `__version__`.

    The version of a class inside another type is stored only if the class declares it.
    """
    for each in upcasters:
        if each.to in nested and not (each.renames or version_of(each.to)):
            raise DefinitionError(
                f"{each.old_name} is stored inside another type, where its upcaster runs only if "
                "the class sets `__version__ = 2`"
            )


class Routes:
    """Finds the chain of upcasters that leads from a stored name and version to a current class."""

    def __init__(self, owner: str, versions: Mapping[Any, int], upcasters: Sequence[Upcaster]):
        self._versions, self._by_input = versions, dict[tuple[str, int | None], Upcaster]()
        names = {name_of(cls) for cls in versions if isinstance(cls, type)}
        """The stored names that these upcasters convert from."""
        left, reached = list(upcasters), set[str]()
        while found := [u for u in left if u.to in versions or name_of(u.to) in reached - names]:
            for each in found:
                left.remove(each)
                reached.add(each.old_name)
                self._add(owner, each, names)
        self.names = reached

    def _add(self, owner: str, each: Upcaster, names: set[str]) -> None:
        if self._by_input.setdefault((each.old_name, each.takes), each) is not each:
            raise DefinitionError(
                f"{owner} has two upcasters for {each.old_name}; give each its own from_version="
            )
        if each.renames and each.old_name in names:
            # Otherwise a new event would be applied as the old class, but replayed as the new one.
            raise DefinitionError(
                f"{owner} still takes {each.old_name}, which an upcaster reads as "
                f"{each.to.__name__}; remove one of the two"
            )
        if each.renames and each.to_version is None and (version_of(each.to) or 1) > 1:
            raise DefinitionError(unclear_target(each))

    def upcaster_for(self, name: str, version: int) -> Upcaster | None:
        return self._by_input.get((name, version)) or self._by_input.get((name, None))

    def after(self, each: Upcaster, version: int) -> tuple[str, int]:
        """Return the name and version of an upcaster's output, given its input's version."""
        name = name_of(each.to)
        latest = self._versions.get(each.to, 2 if (name, 1) in self._by_input else 1)
        return name, each.to_version or (latest if each.renames else version + 1)

    def route(self, name: str, version: int) -> tuple[list[Upcaster], str, int]:
        """Return the upcasters to run in order, and the name and version that they lead to."""
        chain: list[Upcaster] = []
        while (each := self.upcaster_for(name, version)) and each not in chain:
            chain.append(each)
            name, version = self.after(each, version)
        return chain, name, version

    def target(self, name: str) -> str:
        """Return the current name for values stored under `name`, following every rename."""
        for _ in self._by_input:
            renames = (u for (old, _), u in self._by_input.items() if old == name and u.renames)
            name = next((name_of(each.to) for each in renames), name)
        return name

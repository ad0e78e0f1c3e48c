"""Upcasters, and the way along them from a stored name and version to a class of today."""

import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagacity.codec.records import version_of
from sagacity.errors import DefinitionError

Upcast = Callable[[dict[str, Any]], dict[str, Any]]


def name_of(annotation: Any) -> str:
    """The name that a class is stored under. A history lists such names with commas between."""
    name: str = (typing.get_origin(annotation) or annotation).__name__
    return name.replace(",", "")


@dataclass(frozen=True)
class Upcaster:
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
        """The version that it reads. None is any."""
        return self.from_version or (None if self.renames else 1)


def upcasts(
    old_name: str, *, to: type, from_version: int | None = None, to_version: int | None = None
) -> Callable[[Upcast], Upcaster]:
    """Make a component that reads stored values named `old_name` as the class `to`.

    Under the class's own name it takes `from_version`, by default 1, to the next version. Under
    another it takes any version by default, and gives `to_version` of `to`.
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
    """A class that declares none has version 1, or 2 once an upcaster has its name."""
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
    return (
        f"{upcaster.to.__name__} has several versions; say with to_version= which of them the "
        f"upcaster for {upcaster.old_name} gives"
    )


def check_reach(upcasters: Sequence[Upcaster], nested: Collection[type]) -> None:
    """Refuse one that would never run: of a nested class, only a declared version is kept."""
    for each in upcasters:
        if each.to in nested and not (each.renames or version_of(each.to)):
            raise DefinitionError(
                f"{each.old_name} is stored inside another type, where its upcaster runs only if "
                "the class sets `__version__ = 2`"
            )


class Routes:
    """The upcasters that lead to some classes, each of which has its current version."""

    def __init__(self, owner: str, versions: Mapping[Any, int], upcasters: Sequence[Upcaster]):
        self._versions, self._steps = versions, dict[tuple[str, int | None], Upcaster]()
        names = {name_of(cls) for cls in versions if isinstance(cls, type)}
        left, reached = list(upcasters), set[str]()
        while found := [u for u in left if u.to in versions or name_of(u.to) in reached - names]:
            for each in found:
                left.remove(each)
                reached.add(each.old_name)
                self._add(owner, each, names)
        self.names = reached

    def _add(self, owner: str, each: Upcaster, names: set[str]) -> None:
        if self._steps.setdefault((each.old_name, each.takes), each) is not each:
            raise DefinitionError(
                f"{owner} has two upcasters for {each.old_name}; give each its own from_version="
            )
        if each.renames and each.old_name in names:
            # A new event would be applied as one class, and replayed as the other.
            raise DefinitionError(
                f"{owner} still takes {each.old_name}, which an upcaster reads as "
                f"{each.to.__name__}; remove one of the two"
            )
        if each.renames and each.to_version is None and (version_of(each.to) or 1) > 1:
            raise DefinitionError(unclear_target(each))

    def step(self, name: str, version: int) -> Upcaster | None:
        return self._steps.get((name, version)) or self._steps.get((name, None))

    def after(self, each: Upcaster, version: int) -> tuple[str, int]:
        """The name and the version of what an upcaster gives."""
        name = name_of(each.to)
        latest = self._versions.get(each.to, 2 if (name, 1) in self._steps else 1)
        return name, each.to_version or (latest if each.renames else version + 1)

    def route(self, name: str, version: int) -> tuple[list[Upcaster], str, int]:
        """The upcasters to run, and the name and version that they lead to."""
        chain: list[Upcaster] = []
        while (each := self.step(name, version)) and each not in chain:
            chain.append(each)
            name, version = self.after(each, version)
        return chain, name, version

    def target(self, name: str) -> str:
        """The name that values stored under `name` end up with."""
        for _ in self._steps:
            renames = (u for (old, _), u in self._steps.items() if old == name and u.renames)
            name = next((name_of(each.to) for each in renames), name)
        return name

"""The shapes that a store has recorded. Each payload names the shape that it was written with."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

from sagacity.codec.descriptions import described
from sagacity.codec.nodes import Description
from sagacity.codec.packing import unpack


class Shape(Struct, dict=True):
    """One version of a stored type's structure, as a component first wrote it to the store."""

    component: str
    name: str
    id: int
    version: int
    place: int
    """The shape's serial number, in the order in which the store recorded its shapes."""
    description: str
    defaults: bytes

    @cached_property
    def tree(self) -> Description:
        """The description, parsed from its JSON."""
        return json.loads(self.description)

    @cached_property
    def default_of(self) -> dict[str, tuple[Description, bytes]]:
        """The description and the packed data of each field's default, keyed by `Record.field`."""
        return dict(unpack(self.defaults))


class Shapes:
    """A runtime's copy of the store's table of shapes."""

    def __init__(self) -> None:
        self.all: list[Shape] = []
        self._by_id: dict[int, Shape] = {}
        self.fetch: Callable[[int], list[Shape]] | None = None
        """Reads all shapes from the store if it has more than the given number, as it does once
        another process has added some. None if no other process can open the store."""

    def learn(self, shapes: Iterable[Shape]) -> None:
        """Replace the known shapes with `shapes`."""
        self.all = sorted(shapes, key=lambda shape: shape.place)
        self._by_id = {shape.id: shape for shape in reversed(self.all)}

    def refresh(self) -> None:
        known = self.all
        if self.fetch and (new := self.fetch(len(known))):
            self.learn(new)

    def lacking(self, shapes: list[Shape]) -> list[Shape]:
        """Return the given shapes that the store does not have yet, each with a serial number."""
        if any(self._lacks(shape) for shape in shapes):
            self.refresh()
        new = list(filter(self._lacks, shapes))
        for number, shape in enumerate(new, self.all[-1].place + 1 if self.all else 0):
            shape.place = number
        if new and self.fetch is None:  # They will never be fetched, so remember them now.
            self.learn([*self.all, *new])
        return new

    def _lacks(self, shape: Shape) -> bool:
        return all(each.id != shape.id for each in self.of(shape.component, shape.name))

    def get(self, id: int, *, may_be_new: bool = False) -> Shape | None:
        """Return the shape with an id. With `may_be_new`, look in the store if it is unknown."""
        if may_be_new and id not in self._by_id:
            self.refresh()
        return self._by_id.get(id)

    def of(self, component: str, name: str) -> list[Shape]:
        return [shape for shape in self.all if (shape.component, shape.name) == (component, name)]

    def since(self, component: str, name: str, version: int, id: int) -> list[Shape]:
        """Return the shapes of one version of a type: first those recorded after the shape `id`.

        The rest follow. Each group is in the order in which it was recorded.
        """
        shapes = [shape for shape in self.of(component, name) if shape.version == version]
        after = next((shape.place for shape in shapes if shape.id == id), -1)
        return sorted(shapes, key=lambda shape: shape.place <= after)


def defaults(shapes: Iterable[Shape], field: str) -> Iterator[Any]:
    """Yield the data of the default that `field`, named as `Record.field`, has in each shape."""
    for shape in shapes:
        if found := shape.default_of.get(field):
            description, packed = found
            yield described(unpack(packed), description)

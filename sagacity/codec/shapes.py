"""The shapes that a store has seen: what each payload's id stands for."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

from sagacity.codec.descriptions import marked
from sagacity.codec.nodes import Description
from sagacity.codec.packing import unpack


class Shape(Struct, dict=True):
    """A type as one component had it when the store first saw it."""

    component: str
    name: str
    id: int
    version: int
    place: int
    """Its number among the store's shapes, in the order in which they came."""
    description: str
    defaults: bytes

    @cached_property
    def tree(self) -> Description:
        return json.loads(self.description)

    @cached_property
    def default_of(self) -> dict[str, tuple[Description, bytes]]:
        return dict(unpack(self.defaults))


class Shapes:
    def __init__(self) -> None:
        self.all: list[Shape] = []
        self._by_id: dict[int, Shape] = {}
        self.fetch: Callable[[int], list[Shape]] | None = None
        """Reads them again if the store has more than so many, as other code may add some."""

    def learn(self, shapes: Iterable[Shape]) -> None:
        self.all = sorted(shapes, key=lambda shape: shape.place)
        self._by_id = {shape.id: shape for shape in reversed(self.all)}

    def refresh(self) -> None:
        known = self.all
        if self.fetch and (new := self.fetch(len(known))):
            self.learn(new)

    def lacking(self, shapes: list[Shape]) -> list[Shape]:
        """Those that the store is not known to have, with their places."""
        if any(self._lacks(shape) for shape in shapes):
            self.refresh()
        new = list(filter(self._lacks, shapes))
        for place, shape in enumerate(new, self.all[-1].place + 1 if self.all else 0):
            shape.place = place
        if new and self.fetch is None:  # No other code can open the store.
            self.learn([*self.all, *new])
        return new

    def _lacks(self, shape: Shape) -> bool:
        return all(each.id != shape.id for each in self.of(shape.component, shape.name))

    def get(self, id: int, *, may_be_new: bool = False) -> Shape | None:
        if may_be_new and id not in self._by_id:
            self.refresh()
        return self._by_id.get(id)

    def of(self, component: str, name: str) -> list[Shape]:
        return [shape for shape in self.all if (shape.component, shape.name) == (component, name)]

    def since(self, component: str, name: str, version: int, id: int) -> list[Shape]:
        """Those of one version, beginning with the one that came next after the shape `id`."""
        shapes = [shape for shape in self.of(component, name) if shape.version == version]
        after = next((shape.place for shape in shapes if shape.id == id), -1)
        return sorted(shapes, key=lambda shape: shape.place <= after)


def defaults(shapes: Iterable[Shape], field: str) -> Iterator[Any]:
    """The data of each default that a field, named as `Record.field`, has in some shapes."""
    for shape in shapes:
        if found := shape.default_of.get(field):
            yield marked(unpack(found[1]), found[0])

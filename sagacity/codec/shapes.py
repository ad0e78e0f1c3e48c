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


class Shapes:
    def __init__(self) -> None:
        self.all: list[Shape] = []
        self._by_id: dict[int, Shape] = {}
        self.fetch: Callable[[int], list[Shape]] | None = None
        """Reads those from a place on, which other code may have added since."""

    def learn(self, shapes: Iterable[Shape]) -> None:
        self.all = sorted(shapes, key=lambda shape: shape.place)
        self._by_id = {shape.id: shape for shape in reversed(self.all)}

    def refresh(self) -> None:
        known = self.all
        if self.fetch and (new := self.fetch(len(known))):
            self.learn([*known, *new])

    def get(self, id: int, *, may_be_new: bool = False) -> Shape | None:
        if may_be_new and id not in self._by_id:
            self.refresh()
        return self._by_id.get(id)

    def of(self, component: str, name: str) -> list[Shape]:
        return [shape for shape in self.all if (shape.component, shape.name) == (component, name)]

    def defaults(self, component: str, name: str, since: int, field: str) -> Iterator[Any]:
        """The data of a field's defaults, from the first shape after `since` that has one."""
        shapes = self.of(component, name)
        after = next((shape.place for shape in shapes if shape.id == since), -1)
        for shape in sorted(shapes, key=lambda shape: shape.place <= after):
            if found := unpack(shape.defaults).get(field):
                yield marked(unpack(found[1]), found[0])

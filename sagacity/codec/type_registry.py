"""The message types of one component, by stored name, and how it reads their other shapes."""

import json
import typing
from collections.abc import Sequence
from functools import partial
from typing import Any

from sagacity.codec import format_1
from sagacity.codec.codec import Codec, codec_of
from sagacity.codec.descriptions import enums, marked
from sagacity.codec.drift import drift
from sagacity.codec.nodes import Reading
from sagacity.codec.packing import unpack_payload
from sagacity.codec.shapes import Shape, Shapes
from sagacity.codec.upcasters import Routes, Upcaster, current_version
from sagacity.errors import DefinitionError, UnknownShape


class TypeRegistry:
    """With no `shapes` its types are Sagacity's own, of which the store keeps no description."""

    def __init__(
        self,
        owner: str,
        annotations: Sequence[tuple[str, Any]],
        upcasters: Sequence[Upcaster] = (),
        shapes: Shapes | None = None,
    ) -> None:
        self.owner, self._shapes = owner, shapes
        self.component = ""
        """The stored name under which the store knows its shapes."""
        self.by_class: dict[Any, Codec] = {}
        self.by_name: dict[str, Codec] = {}
        for name, annotation in annotations:
            cls = typing.get_origin(annotation) or annotation
            if name in self.by_name:
                raise DefinitionError(f"{owner} has two classes named {name}; rename one")
            codec = codec_of(annotation, name, current_version(cls, upcasters))
            self.by_class[cls] = self.by_name[name] = codec
        self._classes = {codec.name: cls for cls, codec in self.by_class.items()}
        self._routes = Routes(
            owner, {c: each.version for c, each in self.by_class.items()}, upcasters
        )

    def class_of(self, name: str) -> Any:
        """The class that values stored under `name` are read as, or None."""
        return self._classes.get(name) or self._classes.get(self._routes.target(name))

    def other_names(self) -> list[str]:
        """Those that an upcaster or the store knows for its component, and this code does not."""
        shapes = self._shapes.all if self._shapes else []
        stored = {shape.name for shape in shapes if shape.component == self.component}
        return sorted((stored | self._routes.names) - self.by_name.keys())

    def is_current(self, name: str, id: int) -> bool:
        """Whether data of that shape is just what this code would write."""
        if (codec := self.by_name.get(name)) is None or id == codec.shape:
            return codec is not None
        if self._shapes is None:
            return id == codec.format_1_shape
        shape = self._shapes.get(id)
        found = shape and (shape.version, shape.description)
        return found == (codec.version, codec.description)

    def decode(self, name: str, payload: bytes, codec: Codec | None = None) -> Any:
        """With a `codec`, a value whose name is not known is read as that one's type."""
        own = self.by_name.get(name)
        if own is not None and own.wrote(payload):
            return own.decode(payload)
        id, data = unpack_payload(payload)
        return self.read(name, id, data, codec)

    def read(self, name: str, id: int, data: Any, otherwise: Codec | None = None) -> Any:
        own = self.by_name.get(name)
        if own and (id == own.shape or (own.quick_read and self.is_current(name, id))):
            return own.read(data)
        is_old = format_1.wrote(id)
        shape = self._shapes.get(id, may_be_new=not is_old) if self._shapes else None
        chain, reached, version = self._routes.route(name, shape.version if shape else 1)
        codec = self.by_name.get(reached, otherwise)
        if codec is None:
            raise UnknownShape(
                f"{self.owner} does not know the stored type {name}; "
                f'run the code that wrote it, or add @upcasts("{name}", to=...)'
            )
        if self._shapes and not (shape or is_old):
            raise UnknownShape(f"the store has no description of the shape {id} of {name}")
        if version != codec.version:
            raise UnknownShape(_gap(reached, version, codec))
        if shape:
            data = marked(data, shape.tree)
        for upcaster in chain:
            try:
                data = upcaster(data)
            except Exception as error:
                raise UnknownShape(f"the upcaster for {name} raised {error!r}") from error
        return codec.adopt(data, self._reading(codec, id, shape, is_upcast=bool(chain)))

    def _reading(self, codec: Codec, id: int, shape: Shape | None, *, is_upcast: bool) -> Reading:
        is_old = format_1.wrote(id)
        # Pydantic would take an enum's member by its number.
        may_validate = is_old and not (
            shape and {*enums(shape.tree)} - {*enums(json.loads(codec.description))}
        )
        if self._shapes is None:
            return Reading(is_format_1=is_old, may_validate=may_validate)
        pinned = partial(self._shapes.defaults, self.component, codec.name, id)
        return Reading(not (is_old or is_upcast), is_old, may_validate, pinned=pinned)

    def new_shapes(self, is_from_format_1: bool) -> list[Shape]:
        """Those that the store has yet to record. Raise if one would make old data ambiguous."""
        assert self._shapes is not None
        found = []
        for cls, codec in self.by_class.items():
            earlier = self._shapes.of(self.component, codec.name)
            if any(shape.id == codec.shape for shape in earlier):
                continue
            ids = [codec.shape]
            if is_from_format_1 and codec.format_1_shape is not None:
                if "__version__" in getattr(cls, "__dict__", ()) and codec.version > 1:
                    raise DefinitionError(
                        f"0.1.0 stored no versions, so there is no telling which {codec.name} it "
                        "wrote. Open the store once with the classes that 0.1.0 last ran"
                    )
                ids.insert(0, codec.format_1_shape)
            self._check_earlier(cls, codec, earlier)
            facts = codec.version, 0, codec.description, codec.defaults
            found += [Shape(self.component, codec.name, id, *facts) for id in ids]
        self._check_renames()
        return found

    def _check_earlier(self, cls: Any, codec: Codec, earlier: list[Shape]) -> None:
        is_implied = codec.version == 2 and "__version__" not in vars(cls)
        for shape in earlier:
            _, _, version = self._routes.route(codec.name, shape.version)
            if version < codec.version:
                raise DefinitionError(_gap(codec.name, version, codec))
            path = drift(shape.tree, codec.node) if is_implied and shape.version == 2 else None
            if path is not None:
                raise DefinitionError(
                    f"{codec.name}{path} has changed since values were stored beside its upcaster, "
                    "so it is unclear whether that should run on them. Set `__version__ = 3`, "
                    "give the upcaster from_version=1, and add one with from_version=2"
                )

    def _check_renames(self) -> None:
        assert self._shapes is not None
        for name in self._routes.names:
            versions = {shape.version for shape in self._shapes.of(self.component, name)}
            steps = {version: self._routes.step(name, version) for version in sorted(versions)}
            if len(alike := [v for v, step in steps.items() if step and step.takes is None]) > 1:
                raise DefinitionError(
                    f"the store has versions {alike[0]} and {alike[1]} of {name}, and one upcaster "
                    "takes both; add one for each, with from_version="
                )


def _gap(name: str, version: int, codec: Codec) -> str:
    if version > codec.version:
        return (
            f"a stored {name} has version {version}, and this code has {codec.version}; run the "
            f"code that wrote it, or if an upcaster was removed, set `__version__ = {version}`"
        )
    return (
        f"the store has version {version} of {name}, and this code has {codec.version}; add "
        f'@upcasts("{name}", to={codec.name}, from_version={version})'
    )

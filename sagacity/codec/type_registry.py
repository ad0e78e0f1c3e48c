"""Looks up a component's stored types by name, and reads data that other versions of them wrote."""

import builtins
import typing
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from sagacity.codec import format_1
from sagacity.codec.codec import Codec, codec_of
from sagacity.codec.descriptions import Described, described, enums
from sagacity.codec.drift import drift
from sagacity.codec.nodes import Reading
from sagacity.codec.packing import unpack_payload
from sagacity.codec.records import Record, version_of
from sagacity.codec.renames import Renames, Upcast
from sagacity.codec.sameness import is_model
from sagacity.codec.shapes import Shape, Shapes, defaults
from sagacity.codec.upcasters import Routes, Upcaster, current_version, name_of, unclear_target
from sagacity.errors import DefinitionError, UnknownShape


class TypeRegistry:
    """A set of types that one component stores, such as its events, with their upcasters.

    `shapes` is None for Sagacity's own types, whose descriptions the store does not keep.
    """

    def __init__(
        self,
        owner: str,
        annotations: Sequence[tuple[str, Any]],
        upcasters: Sequence[Upcaster] = (),
        shapes: Shapes | None = None,
        limit: int | None = None,
    ) -> None:
        self.owner, self._shapes, self._upcasters = owner, shapes, upcasters
        self.component = ""
        """The component's stored name, under which the store files the shapes of these types."""
        self.by_class: dict[Any, Codec] = {}
        self.by_name: dict[str, Codec] = {}
        for name, annotation in annotations:
            cls = typing.get_origin(annotation) or annotation
            if name in self.by_name:
                raise DefinitionError(f"{owner} has two classes named {name}; rename one")
            codec = codec_of(annotation, name, current_version(cls, upcasters), limit)
            self.by_class[cls] = self.by_name[name] = codec
        self._classes = {codec.name: cls for cls, codec in self.by_class.items()}
        self._versions = {cls: each.version for cls, each in self.by_class.items()}
        self._routes = Routes(owner, self._versions, upcasters)
        self.nested = {
            node.cls
            for codec in self.by_name.values()
            for whole in codec.node.walk()
            for node in whole.parts
            if isinstance(node, Record)
        }
        """The record classes that appear inside these types, such as in their fields."""
        own = [each for each in upcasters if not each.renames]
        versioned = {cls: current_version(cls, own) for cls in self.nested if version_of(cls)}
        self._nested_routes = Routes(owner, versioned, own)

    def class_of(self, name: str) -> Any:
        """Return the class that values stored under `name` are read as, or None."""
        return self._classes.get(name) or self._classes.get(self._routes.target(name))

    def other_names(self) -> list[str]:
        """Return the names, from upcasters and stored shapes, that no type here now has."""
        shapes = self._shapes.all if self._shapes else []
        stored = {shape.name for shape in shapes if shape.component == self.component}
        return sorted((stored | self._routes.names) - self.by_name.keys())

    def is_current(self, name: str, id: int) -> bool:
        """Whether data of the shape `id` has exactly the form in which this code writes `name`."""
        if (codec := self.by_name.get(name)) is None or id == codec.shape:
            return codec is not None
        if self._shapes is None:
            return id == codec.format_1_shape
        shape = self._shapes.get(id)
        found = shape and (shape.version, shape.description)
        return found == (codec.version, codec.description)

    def decode(self, name: str, payload: bytes, codec: Codec | None = None) -> Any:
        """Decode a payload that was stored under the type name `name`.

        If this registry has no type for the name, the payload is read with `codec`, if that is
        given. The classes in it must still have their stored names, or upcasters from those.
        """
        own = self.by_name.get(name)
        if own is not None and own.wrote(payload):
            return own.decode(payload)
        id, data = unpack_payload(payload)
        return self.read(name, id, data, codec)

    def read(self, name: str, id: int, data: Any, otherwise: Codec | None = None) -> Any:
        """Build a value from unpacked data of the shape `id`, running any upcasters it needs."""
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
        is_versioned = codec.version == (version_of(codec.annotation) or 1)
        if version != codec.version and (reached == codec.name or not is_versioned):
            raise UnknownShape(_gap(reached, version, codec))
        data, known, filled = self._upcast(data, name, id, shape, chain)
        if reached != codec.name and isinstance(data, Described) and data.kind == "record":
            # The record is being read as part of the wider type `otherwise`, such as a union, so
            # it needs a version as any nested record does.
            data.version = data.version or version
        renames = Renames(self.owner, self._renaming)
        if otherwise is not None and not chain:
            data = renames.apply(data, codec.node, self._class_name(name, shape, codec), version)
        how = self._reading(codec, id, known, is_upcast=bool(chain or renames.upcasts))
        value = codec.adopt(data, replace(how, field=renames.read_field) if otherwise else how)
        if filled and is_model(type(value)):
            value.__pydantic_fields_set__.difference_update(filled)
        return value

    def _class_name(self, name: str, shape: Shape | None, codec: Codec) -> str:
        """Return `name` if it is that of an application's class other than the codec's, or ""."""
        is_role = name == self.owner or " " in name
        is_standard = hasattr(builtins, name) or (shape is not None and shape.tree == name)
        return "" if is_role or is_standard or name == codec.name else name

    def _renaming(self, name: str, version: int, cls: type) -> Upcast | None:
        """Return what converts a stored class's data to `cls`, or None if no upcasters do that."""
        current = current_version(cls, self._upcasters)
        chain, *reached = Routes(self.owner, {cls: current}, self._upcasters).route(name, version)
        return partial(_run_all, chain) if reached == [name_of(cls), current] else None

    def _upcast(
        self, data: Any, name: str, id: int, shape: Shape | None, chain: list[Upcaster]
    ) -> tuple[Any, Shape | None, set[str]]:
        """Attach type information to old data, and pass it through the upcasters in `chain`.

        Return the new data, the shape whose description was attached, and the names of the fields
        that were filled with defaults for an upcaster.

        Format 1 data may have no recorded shape. It is then described by the first shape recorded
        for its version, or for a version that the upcasters bring it to.
        """
        version, filled = shape.version if shape else 1, set()
        data = described(data, shape.tree) if shape else data
        for upcaster in (*chain, None):
            shapes = self._shapes.since(self.component, name, version, id) if self._shapes else []
            if shapes and shape is None:
                data = described(data, (shape := shapes[0]).tree)
            if upcaster is None:
                break
            for field in _fields_with_defaults(shapes) if isinstance(data, dict) else ():
                if (short := field.partition(".")[2]) not in data:
                    data[short] = next(defaults(shapes, field))
                    filled.add(short)
            data = _run(upcaster, data)
            name, version = self._routes.after(upcaster, version)
        return data, shape, filled

    def _upcast_nested(self, name: str, version: int, data: Any) -> tuple[int, Any]:
        chain, _, version = self._nested_routes.route(name, version)
        return version, _run_all(chain, data)

    def _reading(self, codec: Codec, id: int, shape: Shape | None, *, is_upcast: bool) -> Reading:
        is_old = format_1.wrote(id)
        # Pydantic would take an enum's member by its number.
        is_renumbered = is_old and shape and {*enums(shape.tree)} - codec.enums
        shapes = self._shapes and self._shapes.since(self.component, codec.name, codec.version, id)
        return Reading(
            is_strict=bool(self._shapes) and not (is_old or is_upcast),
            is_format_1=is_old,
            may_validate=is_old and not is_renumbered,
            is_upcast=is_upcast,
            pinned=partial(defaults, shapes or []),
            upcast=self._upcast_nested,
        )

    def new_shapes(self, is_from_format_1: bool, *, despite_conflicts: bool = False) -> list[Shape]:
        """Return the shapes of these types that the store has not recorded yet.

        Raise the first of the `conflicts`, unless `despite_conflicts` is set.
        """
        if not despite_conflicts and (first := next(self.conflicts(is_from_format_1), None)):
            raise DefinitionError(first[1])
        found = []
        for _, codec, _ in self._changed():
            ids = [codec.shape]
            if is_from_format_1 and codec.format_1_shape is not None:
                ids.insert(0, codec.format_1_shape)
            found += [
                Shape(
                    component=self.component,
                    name=codec.name,
                    id=id,
                    version=codec.version,
                    place=0,
                    description=codec.description,
                    defaults=codec.defaults,
                )
                for id in ids
            ]
        return found

    def _changed(self) -> Iterator[tuple[Any, Codec, list[Shape]]]:
        """Yield each class whose shape the store lacks, with its codec and its earlier shapes."""
        assert self._shapes is not None
        for cls, codec in self.by_class.items():
            earlier = self._shapes.of(self.component, codec.name)
            if not any(shape.id == codec.shape for shape in earlier):
                yield cls, codec, earlier

    def conflicts(self, is_from_format_1: bool) -> Iterator[tuple[str, str]]:
        """Yield a type's name and a problem, for each change that leaves it unclear how to read
        the type's old data."""
        for cls, codec, earlier in self._changed():
            is_versioned = "__version__" in getattr(cls, "__dict__", ()) and codec.version > 1
            if is_from_format_1 and codec.format_1_shape is not None and is_versioned:
                problem = (
                    f"0.1.0 stored no versions, so there is no telling which {codec.name} it "
                    "wrote. Open the store once with the classes that 0.1.0 last ran"
                )
                yield codec.name, problem
            for problem in self._conflicts_with(cls, codec, earlier):
                yield codec.name, problem
        yield from self._unclear_renames()

    def _conflicts_with(self, cls: Any, codec: Codec, earlier: list[Shape]) -> Iterator[str]:
        """Yield a problem for each earlier shape that upcasters cannot bring up to date.

        Also yield one if the type has changed again while only its upcaster implies its version.
        """
        is_implied = codec.version == 2 and "__version__" not in vars(cls)
        for shape in earlier:
            _, _, version = self._routes.route(codec.name, shape.version)
            if version < codec.version:
                yield _gap(codec.name, version, codec)
            path = drift(shape.tree, codec.node) if is_implied and shape.version == 2 else None
            if path is not None:
                yield (
                    f"{codec.name}{path} has changed since values were stored beside its upcaster, "
                    "so it is unclear whether that should run on them. Set `__version__ = 3`, "
                    "give the upcaster from_version=1, and add one with from_version=2"
                )

    def _unclear_renames(self) -> Iterator[tuple[str, str]]:
        """Yield an old name and a problem, if it is unclear which version the upcaster that renames
        it accepts or returns."""
        assert self._shapes is not None
        for name in sorted(self._routes.names):
            if (
                (upcaster := self._routes.upcaster_for(name, 1))
                and upcaster.renames
                and not upcaster.to_version
            ):
                olds = self._shapes.of(self.component, name_of(upcaster.to))
                if any(old.version < self._versions.get(upcaster.to, 1) for old in olds):
                    yield name, unclear_target(upcaster)
            versions = {shape.version for shape in self._shapes.of(self.component, name)}
            by_version = {
                version: self._routes.upcaster_for(name, version) for version in sorted(versions)
            }
            alike = [v for v, each in by_version.items() if each and each.takes is None]
            if len(alike) > 1:
                problem = (
                    f"the store has versions {alike[0]} and {alike[1]} of {name}, and one upcaster "
                    "takes both; add one for each, with from_version="
                )
                yield name, problem


def _run(upcaster: Upcaster, data: Any) -> Any:
    try:
        return upcaster(data)
    except Exception as error:
        raise UnknownShape(f"the upcaster for {upcaster.old_name} raised {error!r}") from error


def _run_all(chain: list[Upcaster], data: Any) -> Any:
    return reduce(lambda each, upcaster: _run(upcaster, each), chain, data)


def _fields_with_defaults(shapes: list[Shape]) -> list[str]:
    """Return the top-level fields that have a default in these shapes, as `Record.field`."""
    return [f for each in shapes for f in each.default_of if f.startswith(f"{each.tree[1]}.")]


def _gap(name: str, version: int, codec: Codec) -> str:
    """Return the error message for a stored version that no upcaster brings to the current one."""
    if version > codec.version:
        return (
            f"a stored {name} has version {version}, and this code has {codec.version}; run the "
            f"code that wrote it, or if an upcaster was removed, set `__version__ = {version}`"
        )
    return (
        f"the store has version {version} of {name}, and this code has {codec.version}; add "
        f'@upcasts("{name}", to={codec.name}, from_version={version})'
    )

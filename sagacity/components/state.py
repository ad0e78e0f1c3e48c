"""Event-sourced state: how its fields are declared, and how events and snapshots fill them."""

import copy
import dataclasses
import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import msgspec

from sagacity.codec.annotations import node_of
from sagacity.codec.codec import Codec, encode_trusted
from sagacity.codec.packing import split_payloads, unpack
from sagacity.codec.sameness import difference, field_names, is_frozen
from sagacity.codec.shapes import Shapes
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import Upcaster, name_of
from sagacity.components.code.modules import remember_sources
from sagacity.components.fingerprints import Reach, fingerprint
from sagacity.components.handlers import annotations_of, check_ran, declared, hints_of
from sagacity.components.refusals import as_refusal
from sagacity.errors import DefinitionError, Rejected, UnstorableValue

_SNAPSHOT_BYTES = 256 * 1024 * 1024


class EventSourced:
    """The base class of state that is built from events.

    The state is the annotated fields of a subclass. Each instance gets its own copy of a mutable
    default.
    """

    root: str
    next_sequence: int

    _version: ClassVar[object] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        remember_sources(cls)

    def __init__(self, root: str = "") -> None:
        layout = layout_of(type(self))
        state = self.__dict__
        state["root"], state["next_sequence"] = root, 0
        state.update(layout.constants)
        for name, make in layout.factories:
            state[name] = make()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


class Layout:
    """The fields, defaults and `@applies` methods of a state class, worked out once per class."""

    def __init__(self, cls: type[EventSourced]) -> None:
        hints = {
            name: hint
            for name, hint in hints_of(cls).items()
            if ClassVar not in (hint, typing.get_origin(hint))
            and name not in ("root", "next_sequence")
        }
        _check_declaration(cls)
        self.fields = list(hints)
        nodes = {n: node_of(hints[n], f"{cls.__name__}.{n}", cls.__module__) for n in hints}
        self.mutable = [name for name, node in nodes.items() if node.is_mutable]
        """The names of the fields whose values can be changed in place, such as lists."""
        self.constants: dict[str, Any] = {}
        self.factories: list[tuple[str, Callable[[], Any]]] = []
        for name in hints:
            self._add_default(cls, name)
        state = typing.TypedDict("State", hints)  # type: ignore[misc]
        state.__module__ = cls.__module__
        self.codec = Codec(state, cls.__name__, limit=_SNAPSHOT_BYTES)
        self.appliers = {kind: each.function for kind, each in declared(cls, "applies").items()}
        self.events = [(name_of(each), each) for each in annotations_of(cls, "applies").values()]

    def _add_default(self, cls: type, name: str) -> None:
        """Record a field's default: as a shared constant, or as a factory if it may be mutable."""
        default = getattr(cls, name, dataclasses.MISSING)
        if isinstance(default, dataclasses.Field):
            if default.default_factory is not dataclasses.MISSING:
                self.factories.append((name, default.default_factory))
                return
            default = default.default
        if default is dataclasses.MISSING:
            raise DefinitionError(
                f"{cls.__name__}.{name} needs a default: its value before the first event"
            )
        if name not in self.mutable or default is None:
            self.constants[name] = default
        elif type(default) in (list, dict, set) and not default:
            self.factories.append((name, type(default)))
        else:
            self.factories.append((name, lambda: copy.deepcopy(default)))


def _check_declaration(cls: type[EventSourced]) -> None:
    """Refuse a state class that has its own `__init__`, or an unannotated list, dict or set."""
    if cls.__init__ is not EventSourced.__init__:
        raise DefinitionError(
            f"{cls.__name__} must not have an __init__ or be a @dataclass; "
            "declare annotated fields with defaults"
        )
    annotated = hints_of(cls)
    for name in dir(cls):
        if type(getattr(cls, name, None)) in (list, dict, set) and not (
            name in annotated or name.startswith("__")
        ):
            raise DefinitionError(
                f"{cls.__name__}.{name} has no annotation, so every instance would share it; "
                "annotate it as state, or as a ClassVar"
            )


def layout_of(cls: type[EventSourced]) -> Layout:
    """Return the layout of a state class, which is cached on the class."""
    layout: Layout | None = cls.__dict__.get("_layout")
    if layout is None:
        layout = cls._layout = Layout(cls)  # type: ignore[attr-defined]
    return layout


class Evolver:
    """Applies new and stored events to the instances of one state class, and snapshots them.

    Each runtime has its own evolver for a class, because upcasters and shapes differ by runtime. A
    shape is one version of a stored type's structure: see `codec/shapes.py`.
    """

    def __init__(
        self,
        cls: type[EventSourced],
        upcasters: Sequence[Upcaster] = (),
        shapes: Shapes | None = None,
    ) -> None:
        self.cls = cls
        self.layout = layout = layout_of(cls)
        self.events = TypeRegistry(cls.__name__, layout.events, upcasters, shapes)
        functions = *layout.appliers.values(), *(each.function for each in upcasters)
        code = Reach(cls, *functions, layout.constants)
        versions = [(each.old_name, each.from_version, each.to_version) for each in upcasters]
        ids = [codec.shape for codec in (layout.codec, *self.events.by_name.values())]
        self.fingerprint = fingerprint(
            code.digest, code.settings, repr(cls._version), versions, ids
        )
        """Identifies all that decides which state the events give. A snapshot is stored with it."""
        self._by_class = {
            kind: (codec.name, codec.shape, layout.appliers[kind])
            for kind, codec in self.events.by_class.items()
            if kind in layout.appliers
        }
        self._size = len(layout.fields) + 2
        self._quick: dict[int, tuple[str, Any, Any] | None] = {}
        """The fast path of replay, by the id of the shape that an event was stored with: the
        event's type name, a function that decodes it straight from bytes, and its `@applies`
        method. None if such events need the general path, as when an older class wrote them."""

    def _plan(self, name: str, shape: int) -> tuple[str, Any, Any] | None:
        """Work out the entry of `_quick` for a shape, and cache it."""
        self._quick[shape] = None
        if self.events.is_current(name, shape) and (read := self.events.by_name[name].quick_read):
            self._quick[shape] = name, read, self.layout.appliers[self.events.class_of(name)]
        return self._quick[shape]

    def record(self, state: EventSourced, event: object) -> tuple[str, bytes]:
        """Apply a new event to `state`, and return the event's stored type name and payload.

        What is applied is the event as it will be decoded, so that a replay gives the same state.
        """
        codec = self.events.by_class.get(type(event))
        if codec is None:
            check_ran(event, f"a handler of {self.cls.__name__}")
            raise DefinitionError(
                f"{self.cls.__name__} returned a {type(event).__name__}, but has no @applies for it"
            )
        payload, decoded = codec.encode(event)
        try:
            if (result := self.layout.appliers[type(event)](state, decoded)) is not None:
                check_ran(result, f"the @applies for {codec.name}")
        except (Rejected, ExceptionGroup) as error:
            if as_refusal(error) is None:
                raise
            raise DefinitionError(
                f"the @applies for {codec.name} raised Rejected; only a handler may refuse"
            ) from error
        state.next_sequence += 1
        if len(state.__dict__) != self._size:
            odd = state.__dict__.keys() ^ {*self.layout.fields, "root", "next_sequence"}
            raise DefinitionError(
                f"the @applies for {codec.name} changed {self.cls.__name__}.{min(odd)}, "
                "which is not an annotated field"
            )
        return codec.name, payload

    def record_trusted(
        self, state: EventSourced, events: list[tuple[str, bytes]], event: object
    ) -> None:
        """Do what `record` does, without its checks, for one of Sagacity's own immutable events.

        The event's type name and payload are added to `events`.
        """
        name, shape, apply = self._by_class[type(event)]
        apply(state, event)
        state.next_sequence += 1
        events.append((name, encode_trusted((shape, event))))

    def replay(self, state: EventSourced, types: list[str], payloads: bytes) -> None:
        """Apply stored events to `state`, given their type names and their joined payloads."""
        quick = self._quick
        for name, (shape, data) in zip(types, split_payloads(payloads, len(types)), strict=True):
            plan = quick[shape] if shape in quick else self._plan(name, shape)
            event = None
            if plan is not None:
                planned_name, decode, apply = plan
                try:
                    event = decode(data) if planned_name == name else None
                except (msgspec.DecodeError, ValueError):
                    event = None
            if event is None:
                event = self.events.read(name, shape, unpack(data))
                apply = self.layout.appliers[type(event)]
            apply(state, event)
            state.next_sequence += 1

    def snapshot(self, state: EventSourced) -> bytes:
        """Encode a state's fields. Raise if restoring them would not give the same state."""
        fields = {name: state.__dict__[name] for name in self.layout.fields}
        payload, decoded = self.layout.codec.encode(fields)
        # Encoding can change a value. For example, an int in a Decimal field is decoded as a
        # Decimal, and the restored state would then calculate differently from the replayed state.
        if difference(decoded, fields) or _shares_parts(fields.values(), set()):
            raise UnstorableValue(
                f"{self.cls.__name__} holds a value of another type than its field's, or one "
                "object in two places, so a snapshot would not equal a replay"
            )
        return payload

    def restore(self, state: EventSourced, next_sequence: int, payload: bytes) -> None:
        """Fill a state's fields from the payload of a snapshot."""
        state.__dict__.update(self.layout.codec.decode(payload), next_sequence=next_sequence)


def _shares_parts(values: typing.Iterable[Any], seen: set[int]) -> bool:
    """Whether `values` refer to one mutable object twice. A snapshot would restore two copies."""
    for value in values:
        if isinstance(value, dict):
            parts, mutable = list(value.values()), True
        elif isinstance(value, list | set | tuple):
            parts, mutable = list(value), not isinstance(value, tuple)
        elif (names := field_names(value)) is not None:
            parts = [getattr(value, name) for name in names]
            mutable = not is_frozen(type(value))
        else:
            continue
        if mutable and id(value) in seen:
            return True
        seen.add(id(value))
        if _shares_parts(parts, seen):
            return True
    return False

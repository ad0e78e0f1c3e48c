"""Event-sourced state: its fields, and how events, replays and snapshots make it."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import msgspec

from sagacity.actors.fingerprints import fingerprint, remember_source
from sagacity.actors.handlers import declared, hints_of
from sagacity.codec.codec import Codec
from sagacity.codec.packing import split_payloads, unpack
from sagacity.codec.sameness import difference
from sagacity.codec.shapes import Shape
from sagacity.codec.type_registry import TypeRegistry, Upcaster
from sagacity.errors import DefinitionError, Rejected, UnstorableValue

_SNAPSHOT_BYTES = 256 * 1024 * 1024


class EventSourced:
    """State is the annotated fields of a subclass. Each instance has its own copy of a default."""

    root: str
    next_sequence: int

    _version: ClassVar[object] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        remember_source(cls)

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
    """What a class of state declares. It is worked out once for each class."""

    def __init__(self, cls: type[EventSourced]) -> None:
        hints = {
            name: hint
            for name, hint in hints_of(cls).items()
            if ClassVar not in (hint, typing.get_origin(hint))
            and name not in ("root", "next_sequence")
        }
        _check_declaration(cls)
        self.fields = list(hints)
        self.mutable = [
            n for n, hint in hints.items() if Shape(hint, f"{cls.__name__}.{n}").mutable
        ]
        self.constants: dict[str, Any] = {}
        self.factories: list[tuple[str, Callable[[], Any]]] = []
        for name in hints:
            self._add_default(cls, name)
        self.codec = Codec(typing.TypedDict("State", hints), cls.__name__, _SNAPSHOT_BYTES)  # type: ignore[operator]
        self.appliers = {kind: each.function for kind, each in declared(cls, "applies").items()}
        self.codec_of = functools.cache(lambda kind: Codec(kind, kind.__name__))
        self.events = [self.codec_of(kind) for kind in self.appliers]
        code = [base for base in cls.__mro__ if base not in (EventSourced, object)]
        shapes = [codec.shape for codec in (self.codec, *self.events)]
        defaults = [
            repr(value) for value in self.constants.values() if not isinstance(value, frozenset)
        ]
        self.fingerprint = fingerprint(
            *code, *self.appliers.values(), cls._version, shapes, defaults
        )

    def _add_default(self, cls: type, name: str) -> None:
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
        if name not in self.mutable:
            self.constants[name] = default
        elif type(default) in (list, dict, set) and not default:
            self.factories.append((name, type(default)))
        else:
            self.factories.append((name, lambda: copy.deepcopy(default)))


def _check_declaration(cls: type[EventSourced]) -> None:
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
    layout: Layout | None = cls.__dict__.get("_layout")
    if layout is None:
        layout = cls._layout = Layout(cls)  # type: ignore[attr-defined]
    return layout


class Evolver:
    """A class of state together with one runtime's upcasters."""

    def __init__(self, cls: type[EventSourced], upcasters: Sequence[Upcaster]) -> None:
        self.cls = cls
        self.layout = layout = layout_of(cls)
        self.events = TypeRegistry(cls.__name__, layout.events, upcasters)
        changes = [part for each in upcasters for part in (each.old_name, each.function)]
        self.fingerprint = fingerprint(layout.fingerprint, *changes)
        self._size = len(layout.fields) + 2
        self._quick = {
            codec.shape: (name, codec.quick_read, layout.appliers[codec.annotation])
            for name, codec in self.events.by_name.items()
            if codec.quick_read
        }

    def record(self, state: EventSourced, event: object) -> tuple[str, bytes]:
        """Apply a new event as a replay will see it, and return its stored type and payload."""
        codec = self.events.by_class.get(type(event))
        if codec is None:
            raise DefinitionError(
                f"{self.cls.__name__} returned a {type(event).__name__}, but has no @applies for it"
            )
        payload, decoded = codec.encode(event)
        try:
            self.layout.appliers[codec.annotation](state, decoded)
        except Rejected as error:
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

    def record_trusted(self, state: EventSourced, event: object) -> tuple[str, bytes]:
        """As `record`, for Sagacity's own immutable events."""
        codec = self.events.by_class[type(event)]
        self.layout.appliers[codec.annotation](state, event)
        state.next_sequence += 1
        return codec.name, codec.encode_trusted(event)

    def replay(self, state: EventSourced, types: list[str], payloads: bytes) -> None:
        quick = self._quick.get
        for name, (shape, data) in zip(types, split_payloads(payloads, len(types)), strict=True):
            plan = quick(shape)
            try:
                event = plan[1](data) if plan and plan[0] == name else None
            except (msgspec.DecodeError, ValueError):
                event = None
            if plan is None or event is None:
                event = self.events.read(name, shape, unpack(data))
                self.layout.appliers[type(event)](state, event)
            else:
                plan[2](state, event)
            state.next_sequence += 1

    def snapshot(self, state: EventSourced) -> bytes:
        fields = {name: state.__dict__[name] for name in self.layout.fields}
        payload, decoded = self.layout.codec.encode(fields)
        # The codec lets an int pass for a Decimal. In state, that would change later arithmetic.
        if difference(decoded, fields) or _shares_parts(fields.values(), set()):
            raise UnstorableValue(
                f"{self.cls.__name__} holds a value of another type than its field's, or one "
                "object in two places, so a snapshot would not equal a replay"
            )
        return payload

    def restore(self, state: EventSourced, next_sequence: int, payload: bytes) -> None:
        state.__dict__.update(self.layout.codec.decode(payload), next_sequence=next_sequence)


def _shares_parts(values: typing.Iterable[Any], seen: set[int]) -> bool:
    """Whether one mutable object is reachable twice. A snapshot would make it two."""
    for value in values:
        if isinstance(value, dict):
            parts, mutable = list(value.values()), True
        elif isinstance(value, list | set | tuple):
            parts, mutable = list(value), not isinstance(value, tuple)
        elif dataclasses.is_dataclass(value):
            parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
            mutable = type(value).__hash__ is None
        else:
            continue
        if mutable and id(value) in seen:
            return True
        seen.add(id(value))
        if _shares_parts(parts, seen):
            return True
    return False

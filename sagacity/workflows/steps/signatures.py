"""Reads the annotations of users' functions to learn how a run's values are to be stored."""

import dataclasses
import hashlib
import inspect
import reprlib
import typing
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from msgspec import Struct

from sagacity import limits
from sagacity.codec.packing import Packed, pack, unpack_payload
from sagacity.codec.sameness import difference
from sagacity.codec.shapes import Shape
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import check_reach, name_of
from sagacity.components.handlers import signature_of
from sagacity.components.protocols import Setup
from sagacity.errors import DefinitionError, UnstorableValue
from sagacity.workflows.steps.callables import (
    first_called,
    hint_of,
    is_decorated,
    layers,
    parameters_from_context,
)

_SMALL = 256
_LARGEST_RECORDED = 4096
SUMMARY = "a summary"
"""The stored type of what is recorded in place of a step's argument that is larger than that."""
_preview = reprlib.Repr()
_preview.maxstring = _preview.maxother = 120


class Argument(Struct, frozen=True, gc=False):
    """One encoded argument of a `Call`, with the function that decodes it."""

    packed: Packed
    read: Callable[[Packed], Any]
    has_value: bool = False
    value: Any = None
    """What `read` would give, if that is small and cannot be changed, so attempts can share it."""
    summary: Packed | None = None
    """For a large argument of a step, the digest and the preview that are recorded in its place."""

    @property
    def recorded(self) -> Packed:
        return self.summary or self.packed

    def matches(self, stored: Packed) -> bool:
        """Whether this argument equals the one that the run recorded.

        Different bytes are decoded and compared, because a set's order or an upcaster can give
        other bytes for the same value.
        """
        if stored == self.packed:
            return True
        if stored.packed_type == SUMMARY:
            return self._fits(unpack_payload(stored.packed)[1])
        recorded, given = self.read(stored), self.read(self.packed)
        return bool(recorded == given) or difference(recorded, given) is None

    def _fits(self, summary: dict[str, Any]) -> bool:
        """Whether the argument has the digest of a summary. If its type has changed, any does."""
        payload = self.packed.packed
        if not payload.startswith(bytes.fromhex(summary["type"])):
            return True
        if summary["is_unordered"]:  # Equal sets may have their items in another order.
            return bool(summary["bytes"] == len(payload))
        return bool(summary["digest"] == _digest(payload))


def _digest(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()[:32]


class Slot:
    """Encodes and decodes the values of one annotation, such as a step's argument or result.

    A class, or a generic dataclass such as `Box[int]`, is stored under the class's name. Any other
    annotation, such as `list[int]`, is stored under `role`, a phrase such as "the result of pay".
    """

    def __init__(self, annotation: Any, role: str, setup: Setup) -> None:
        origin = typing.get_origin(annotation)
        is_class = isinstance(annotation, type) and annotation is not Any
        name = name_of(annotation) if is_class or dataclasses.is_dataclass(origin) else role
        self.types = TypeRegistry(
            role, [(name, annotation)], setup.upcasters, setup.shapes, limits.RUN_VALUE_BYTES
        )
        self.codec = self.types.by_name[name]
        self._is_immutable = not self.codec.node.is_mutable
        self.read = self._read
        """Decodes a stored value. Binding the method once saves memory in waiting runs."""
        if name == role:
            check_reach(setup.upcasters, self.types.nested)

    def pack(self, value: object) -> Packed:
        return Packed(self.codec.name, self.codec.encode(value, wants_copy=False)[0])

    def argument(self, value: object) -> Argument:
        payload, copy = self.codec.encode(value, wants_copy=self._is_immutable)
        is_shared = self._is_immutable and len(payload) < _SMALL
        packed = Packed(self.codec.name, payload)
        if len(payload) > _LARGEST_RECORDED:
            return Argument(packed, self.read, summary=self._summary(value, payload))
        return Argument(packed, self.read, is_shared, copy if is_shared else None)

    def _summary(self, value: object, payload: bytes) -> Packed:
        summary = {
            "preview": limits.storable_text(_preview.repr(value), 400),
            "bytes": len(payload),
            "digest": _digest(payload),
            "type": self.codec.prefix.hex(),
            "is_unordered": 'set"' in self.codec.description,
        }
        return Packed(SUMMARY, pack((0, summary)))

    def check(self, value: Packed) -> None:
        """Raise if a stored value cannot be decoded. That is quick if this code wrote the value."""
        if not self.codec.wrote(value.packed):
            self._read(value)

    def _read(self, value: Packed) -> Any:
        if value.packed.startswith(self.codec.prefix):
            return self.codec.decode(value.packed)
        return self.types.decode(value.packed_type, value.packed, self.codec)


class Slots:
    """Makes and caches a `Slot` for each type that a function workflow's steps and messages use.

    Those types are not known in advance: each is discovered when the body first uses it.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.component = ""
        self._slots: dict[object, Slot] = {}
        self._actions: dict[object, tuple[list[Slot], Slot, str]] = {}
        self.replies: dict[str, Slot] = {}
        """The slots of the replies that `run.answer` has given here, by their stored type."""
        self._described: set[Slot] = set()
        """The slots whose types the store already describes, so `new_shapes` skips them."""

    def of(self, annotation: Any, role: str) -> Slot:
        key = annotation if isinstance(annotation, type) else repr(annotation), role
        if key not in self._slots:
            self._slots[key] = Slot(annotation, role, self._setup)
        self._slots[key].types.component = self.component
        return self._slots[key]

    def of_messages(self, classes: Iterable[type]) -> list[Slot]:
        """A `Slot` for each class that a `run.receive` takes, and for each of their subclasses."""
        found = list(classes)
        for cls in found:
            found += [] if cls.__module__ == "builtins" else cls.__subclasses__()
        # `dataclass(slots=True)` makes a new class, and the original stays among the subclasses
        # until it is garbage collected. Keep only the later class of each name.
        found = [*{(cls.__module__, cls.__qualname__): cls for cls in found}.values()]
        for name, count in Counter(map(name_of, found)).most_common(1):
            if count > 1:
                raise DefinitionError(f"run.receive would take two classes named {name}")
        return [self.of(cls, "a message") for cls in found]

    def of_bound(self, action: partial[Any]) -> list[tuple[str, Slot, object]]:
        """The name, a slot and the value for each storable argument that a `partial` binds.

        Arguments that cannot be stored, such as a network client, are left out.
        """
        bound = signature_of(action.func).bind_partial(*action.args, **action.keywords)
        found = []
        for name, value in bound.arguments.items():
            with suppress(KeyError, DefinitionError, UnstorableValue):
                slot = self.of(hint_of(action.func, name), f"{name} of {name_of_function(action)}")
                slot.pack(value)
                found.append((name, slot, value))
        return found

    def of_action(self, action: Callable[..., Any], count: int) -> tuple[list[Slot], Slot, str]:
        """The `Slot`s of a step function's `count` arguments after `ctx`, the `Slot` of its result,
        and the arguments' names, separated by spaces."""
        if not callable(action):
            getattr(action, "close", lambda: None)()
            raise DefinitionError(
                "write run.step(action, argument), not run.step(action(argument))"
            )
        if (key := _cache_key(action, count)) is None:
            return self._of_action(action, count)
        if key not in self._actions:
            if len(self._actions) > 4096:
                self._actions.clear()
            self._actions[key] = self._of_action(action, count)
        return self._actions[key]

    def _of_action(self, action: Callable[..., Any], count: int) -> tuple[list[Slot], Slot, str]:
        name = name_of_function(action)
        check_call(action, ("ctx", *["..."] * count))
        if name == "lambda":
            raise DefinitionError(
                "a step's result is stored by its annotation, which a lambda lacks; write "
                "`def action(ctx: StepContext, ...) -> ...:`"
            )
        given = self._parameters(action, count)
        for missing in (each for each in (*given, None) if not _is_annotated(action, each)):
            raise DefinitionError(_lacks_annotation(name, given, missing))
        parameters = [self._of_parameter(action, each.name) for each in given]
        result = self.of(hint_of(action, "return"), f"the result of {name}")
        return parameters, result, " ".join(each.name for each in given)

    def _of_parameter(self, action: Callable[..., Any], name: str) -> Slot:
        return self.of(hint_of(action, name), f"{name} of {name_of_function(action)}")

    def _parameters(self, action: Callable[..., Any], count: int) -> list[inspect.Parameter]:
        """Return the parameter that takes each of a step function's arguments after `ctx`.

        If the function needs more arguments than that, its decorator supplies them. Those are taken
        to be the ones that could not be stored, such as a session, and then the last ones.
        """
        context, *found = parameters_from_context(action)
        needed = [e for e in found if e.default is e.empty and e.kind is not e.VAR_POSITIONAL]
        surplus = len(needed) - count
        for each in reversed(needed):
            if surplus > 0 and not self._is_storable(action, each.name):
                found.remove(each)
                surplus -= 1
        rest = [each for each in (context, *found) if each.kind is each.VAR_POSITIONAL]
        if len(found := [*found, *rest * count][:count]) < count:
            wanted = ", ".join(["ctx", *["..."] * count])
            raise DefinitionError(f"{name_of_function(action)} must take ({wanted})")
        return found

    def _is_storable(self, action: Callable[..., Any], name: str) -> bool:
        with suppress(KeyError, DefinitionError):
            return bool(self._of_parameter(action, name))
        return False

    def new_shapes(self, slots: Sequence[Slot]) -> list[Shape]:
        """The descriptions of these slots' types that the store lacks, as rows to write."""
        found: list[Shape] = []
        for slot in () if self._described.issuperset(slots) else slots:
            if slot not in self._described:
                found += (new := self._setup.shapes.lacking(slot.types.new_shapes(False)))
                self._described.update([] if new else [slot])
        return found

    def shape_of(
        self, value: Packed, version: int, description: str, defaults: bytes
    ) -> list[Shape]:
        """The sender's description of a message's type, as a row, if the store lacks that row."""
        id, _ = unpack_payload(value.packed)
        shape = Shape(self.component, value.packed_type, id, version, 0, description, defaults)
        return self._setup.shapes.lacking([shape] if description else [])


def annotations(function: Callable[..., Any], step: str, count: int) -> tuple[Any, Any]:
    """Return `T` and `R` of a list workflow's `def function(ctx: StepContext[T], ...) -> R`.

    `T` is the type of the run's input. A type that is not declared is `Any`. `count` is how many
    arguments the function must take.
    """
    check_call(function, ("context", "result")[:count], f"a function of step {step}")
    context, result = (), Any
    with suppress(KeyError):
        context = typing.get_args(hint_of(function, parameters_from_context(function)[0].name))
    with suppress(KeyError):
        result = hint_of(function, "return")
    return context[0] if context else Any, result


def check_call(function: Callable[..., Any], wanted: Sequence[str], label: str = "") -> None:
    """Raise `DefinitionError` for a generator, or a function that cannot take `wanted`."""
    label = label or name_of_function(function)
    try:
        if is_decorated(function):
            signature_of(function).bind_partial(*wanted)
            with suppress(ValueError):  # A wrapper that is written in C has no signature.
                signature_of(function, follow_wrapped=False).bind(*wanted)
        else:
            signature_of(function).bind(*wanted)
    except TypeError:
        raise DefinitionError(f"{label} must take ({', '.join(wanted)})") from None
    called = first_called(function)
    if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
        raise DefinitionError(f"{label} yields, so its body would never run")


def name_of_function(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def is_async(function: Any) -> bool:
    """Whether calling `function` is sure to give a coroutine without blocking.

    A plain decorator around an async function may itself block, so it is called on a thread. The
    worker then awaits what it returns.
    """
    if type(function) is FunctionType and not function.__dict__:  # Faster than `inspect`.
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(first_called(function))


def _cache_key(action: Callable[..., Any], count: int) -> object:
    """Return what decides a step function's slots, or None if that is not known.

    The key holds code objects, as a function defined inside the body is a new object in each run.
    """
    found = layers(action)
    if type(plain := found[-1]) is not FunctionType or any(
        hasattr(each, "__signature__") for each in found
    ):
        return None
    try:
        hints = tuple(map(id, plain.__annotations__.values()))
    except NameError:  # From Python 3.14, reading the annotations evaluates them.
        return None
    forms = [
        (len(each.args), *each.keywords)
        if isinstance(each, partial)
        else getattr(each, "__code__", type(each))
        for each in found
    ]
    return *forms, hints, count


def _is_annotated(action: Callable[..., Any], parameter: inspect.Parameter | None) -> bool:
    """Whether a parameter has an annotation. None stands for the function's result."""
    with suppress(KeyError):
        hint_of(action, parameter.name if parameter else "return")
        return True
    return False


def _lacks_annotation(
    step: str, given: list[inspect.Parameter], missing: inspect.Parameter | None
) -> str:
    """Return the error message for a parameter with no annotation, or for the result if None."""
    what = "its result" if missing is None else missing.name
    if missing is not None and missing.kind is missing.VAR_POSITIONAL:
        return (
            f"step {step} has no annotation for *{what}, by which its arguments are stored; if it "
            "is a decorator's wrapper, give it functools.wraps or functools.update_wrapper"
        )
    written = ", ".join(["ctx: StepContext", *(f"{each.name}: ..." for each in given)])
    return (
        f"step {step} has no annotation for {what}, by which it is stored; "
        f"write `def {step}({written}) -> ...:`, with None for no result"
    )

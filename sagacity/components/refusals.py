"""Tells which errors are refusals, and converts a refusal to and from its stored form.

A user's subclass of `Rejected` is stored with its name, text and attributes, so that resending the
command raises the same kind of error again. Neither conversion raises, whatever the class does.
"""

import functools
import typing
import zlib
from collections.abc import Iterable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

import msgspec

from sagacity.codec.codec import Codec
from sagacity.components.replies import Refusal
from sagacity.errors import LimitExceeded, Rejected, SequenceMismatch, make_raisable
from sagacity.interrupts import ignore_errors
from sagacity.limits import storable_text
from sagacity.observability.refusal_texts import code_of, reason_of, text_of

_ATTRIBUTE_BYTES = 16 * 1024
_OWN = {kind.code: kind for kind in (SequenceMismatch, LimitExceeded)}


class _Stored(msgspec.Struct):
    """The class and the attributes of an error that is a subclass of `Rejected`."""

    classes: list[tuple[str, int]]
    """The error's class, followed by its bases below `Rejected`. Each is given by its name and a
    hash of its module's name, which tells apart classes of the same name."""
    attributes: dict[str, bytes]
    text: str | None = None
    """What `str` gave for the error. Sagacity 0.2.0 did not store that."""


class _Verbatim:
    """Gives a rebuilt refusal its stored text, reason and code, in place of computed ones.

    It is mixed into a user's class whose own methods give something else, as they do when they
    need an attribute that could not be stored.
    """

    reason = code = _stored_text = ""

    def __init_subclass__(cls) -> None:
        """Skip the hook of the user's class, which may register subclasses or need arguments."""

    def __str__(self) -> str:
        return self._stored_text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._stored_text!r})"

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return rejected_of, (refusal_of(self),)


def members_of(error: BaseException) -> list[BaseException]:
    """Return the errors in an exception group, at any depth. Any other error is its own member."""
    if isinstance(error, BaseExceptionGroup) and not isinstance(error, Rejected):
        return [member for each in error.exceptions for member in members_of(each)]
    return [error]


def as_refusal(error: BaseException) -> Rejected | None:
    """Return the refusal that an error amounts to, or None if the error is a failure.

    An exception group is a refusal if all its members are. A lone member stands for its group.
    Several members give an error of the nearest class that they share, with all their reasons, the
    first member's attributes, and their code if they agree on it.
    """
    members = members_of(error)
    refusals = [each for each in members if isinstance(each, Rejected)]
    if len(refusals) < len(members):
        return None
    first, *others = refusals
    if not others:
        return first
    reason = storable_text("; ".join(dict.fromkeys(map(_explanation, refusals))))
    codes = {code_of(each) for each in refusals}
    code = codes.pop() if len(codes) == 1 else Rejected.code
    shared = [cls for cls in _classes(first) if all(isinstance(each, cls) for each in others)]
    attributes = _attributes(first, but=("args", "reason", "code"))
    combined = _rebuilt(shared, attributes, code=code, reason=reason, text=reason)
    combined.__cause__ = error
    return combined


def refusal_of(error: Rejected) -> Refusal:
    """Convert a raised `Rejected` to its stored form."""
    if type(error) is Rejected and error.command_index is None:
        return Refusal(code_of(error), reason_of(error))
    classes = [_identity(cls) for cls in _classes(error)]
    stored = _Stored(classes, _attributes(error), text_of(error))
    return Refusal(code_of(error), reason_of(error), msgspec.json.encode(stored).decode())


def rejected_of(refusal: Refusal) -> Rejected:
    """Convert a stored refusal back to an error that can be raised.

    If this process lacks the error's class, the nearest base class that it does have is used.
    """
    code, reason = refusal.code, refusal.reason
    if refusal.subclass is not None:
        with ignore_errors():
            stored = msgspec.json.decode(refusal.subclass, type=_Stored)
            classes = filter(None, (_class_named(*each) for each in stored.classes))
            return _rebuilt(classes, stored.attributes, code=code, reason=reason, text=stored.text)
    return _OWN.get(code, Rejected)(reason, code)


def _explanation(error: Rejected) -> str:
    """Return a refusal's reason, or its class and text if it was given no reason."""
    if (reason := reason_of(error)) != Rejected.reason:
        return reason
    return f"{type(error).__name__}: {text_of(error)}".removesuffix(": ")


def _identity(cls: type) -> tuple[str, int]:
    return cls.__qualname__, zlib.crc32(cls.__module__.encode())


def _classes(error: Rejected) -> list[type[Rejected]]:
    """Return an error's class, followed by its bases below `Rejected`."""
    classes = [cls for cls in type(error).__mro__ if issubclass(cls, Rejected)]
    return [cls for cls in classes[:-1] if not issubclass(cls, _Verbatim)]


def _attributes(error: Rejected, but: Iterable[str] = ()) -> dict[str, bytes]:
    """Encode an error's attributes, slots and `args`, leaving out those that cannot be stored."""
    kind: Any = type(error)
    slots = [
        name
        for cls in kind.__mro__
        for name, each in vars(cls).copy().items()
        if isinstance(each, MemberDescriptorType) and cls.__module__ != "builtins"
    ]
    attributes = {}
    for name in sorted({*vars(error), *slots, "args"} - {*but, "_stored_text"}):
        with ignore_errors():
            value = list(error.args) if name == "args" else getattr(error, name)
            if not (name in ("code", "reason") and isinstance(value, str)):
                attributes[name] = _codec(kind, name).encode(value)[0]
    return attributes


def _rebuilt(
    classes: Iterable[type[Rejected]],
    attributes: dict[str, bytes],
    *,
    code: str,
    reason: str,
    text: str | None,
) -> Rejected:
    """Recreate an error as the first of `classes` that allows it, or else as a plain `Rejected`."""
    error_text = reason if text is None else text
    said = {"args": (error_text,), "reason": reason, "code": code}
    for cls in (*classes, Rejected):
        with ignore_errors():
            error = _instance(cls, said, attributes)
            with ignore_errors():
                # These raise if the class needs an attribute that was not stored.
                shown, *_ = storable_text(str(error)), repr(error), error.code, error.reason
                if text in (None, shown) and (code_of(error), reason_of(error)) == (code, reason):
                    return error
            error = _instance(_verbatim(cls), said, attributes)
            vars(error).update(reason=reason, code=code, _stored_text=error_text)
            return error
    return Rejected(reason, code)


def _instance(cls: Any, values: dict[str, Any], encoded: dict[str, bytes]) -> Rejected:
    """Make an error without calling its constructor, and set those attributes that it accepts."""
    make_raisable(cls)
    bases = (base for base in cls.__mro__ if base.__module__ == "builtins")
    error: Rejected = next(bases).__new__(cls)
    for name, value in values.items():
        with ignore_errors():
            object.__setattr__(error, name, value)
    for name, payload in encoded.items():
        with ignore_errors():
            object.__setattr__(error, name, _codec(cls, name).decode(payload))
    return error


@functools.lru_cache(maxsize=1024)
def _verbatim(cls: Any) -> Any:
    """Return a subclass of an error class, of the same name, with `_Verbatim` mixed in."""
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls)(cls.__name__, (_Verbatim, cls), names)


def _class_named(name: str, module: int) -> type[Rejected] | None:
    """Find a subclass of `Rejected` by name: in the same module, or else the only one so named."""
    classes = [Rejected]
    for cls in classes:
        classes += [each for each in cls.__subclasses__() if not issubclass(each, _Verbatim)]
    named = [cls for cls in dict.fromkeys(classes) if cls.__qualname__ == name]
    # `dataclass(slots=True)` makes a new class, and the original stays among the subclasses until
    # it is garbage collected. So keep only the latest class of each module.
    by_module = {_identity(cls): cls for cls in named}
    return by_module.get((name, module), named[-1] if len(by_module) == 1 else None)


@functools.lru_cache(maxsize=1024)
def _codec(cls: Any, attribute: str) -> Codec:
    """Return the codec for an attribute of an error class.

    The attribute's type is its annotation on the class, or else that of the `__init__` parameter of
    the same name, or else `Any`.
    """
    hints: dict[str, Any] = {}
    for annotated in (cls.__init__, cls):
        with suppress(NameError):
            hints |= typing.get_type_hints(annotated)
    annotation = Any if attribute == "args" else hints.get(attribute, Any)
    return Codec(annotation, attribute, limit=_ATTRIBUTE_BYTES)

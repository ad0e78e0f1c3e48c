"""Converts a `Rejected` error to and from its stored form.

A user's subclass is stored with its name and attributes, so that resending the command raises the
same kind of error again.
"""

import functools
import typing
import zlib
from contextlib import suppress
from typing import Any

import msgspec

from sagacity.codec.codec import Codec
from sagacity.components.replies import Refusal
from sagacity.errors import LimitExceeded, Rejected, SequenceMismatch
from sagacity.interrupts import ignore_errors
from sagacity.limits import storable_text

_ATTRIBUTE_BYTES = 16 * 1024
_OWN = {kind.code: kind for kind in (SequenceMismatch, LimitExceeded)}


class _Stored(msgspec.Struct):
    """The class and the attributes of an error that is a subclass of `Rejected`."""

    classes: list[tuple[str, int]]
    """The error's class, followed by its bases below `Rejected`. Each is given by its name and a
    hash of its module's name, which tells apart classes of the same name."""
    attributes: dict[str, bytes]


def _identity(cls: type) -> tuple[str, int]:
    return cls.__qualname__, zlib.crc32(cls.__module__.encode())


def refusal_of(error: Rejected) -> Refusal:
    """Convert a raised `Rejected` to its stored form."""
    code, reason = storable_text(str(error.code), 128), storable_text(str(error.reason))
    return Refusal(code, reason, _subclass_of(error))


def rejected_of(refusal: Refusal) -> Rejected:
    """Convert a stored refusal back to an error that can be raised."""
    if refusal.subclass is not None:
        return _rebuilt(refusal.subclass, refusal.reason, refusal.code)
    return _OWN.get(refusal.code, Rejected)(refusal.reason, refusal.code)


def _subclass_of(error: Rejected) -> str | None:
    """Return an error's class and attributes as JSON, or None if code and reason suffice."""
    if type(error) is Rejected and error.command_index is None:
        return None
    kind: Any = type(error)
    attributes = {}
    for name, value in {**vars(error), "args": list(error.args)}.items():
        if name not in ("code", "reason"):
            with ignore_errors():  # An attribute that cannot be encoded is left out.
                attributes[name] = _codec(kind, name).encode(value)[0]
    classes = [_identity(cls) for cls in kind.__mro__ if issubclass(cls, Rejected)]
    return msgspec.json.encode(_Stored(classes[:-1], attributes)).decode()


def _rebuilt(text: str, reason: str, code: str) -> Rejected:
    """Recreate an error from the JSON of `_subclass_of`, without calling its constructor.

    If this process lacks the error's class, the nearest base class that it does have is used.
    """
    stored = msgspec.json.decode(text, type=_Stored)
    cls: Any = next(filter(None, (_class_named(*each) for each in stored.classes)), Rejected)
    built_in = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    try:
        error: Rejected = built_in.__new__(cls)
    except TypeError:  # The class is an `ExceptionGroup`, which cannot be created empty.
        return Rejected(reason, code)
    error.args = (reason,)
    vars(error).update(reason=reason, code=code)
    for name, payload in stored.attributes.items():
        with ignore_errors():
            object.__setattr__(error, name, _codec(cls, name).decode(payload))
    return error


def _class_named(name: str, module: int) -> type[Rejected] | None:
    """Find a subclass of `Rejected` by name: in the same module, or else the only one so named."""
    classes = [Rejected]
    for cls in classes:
        classes += cls.__subclasses__()
    named = [cls for cls in dict.fromkeys(classes) if cls.__qualname__ == name]
    in_module = [cls for cls in named if _identity(cls) == (name, module)]
    if in_module:
        return in_module[-1]
    return named[0] if len(named) == 1 else None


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

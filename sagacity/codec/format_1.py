"""Computes the shape ids of store format 1, which Sagacity 0.1.0 wrote.

That format stored no descriptions of types. If a class still has the id that an old payload
carries, the class's description can be recorded for that payload.
"""

import hashlib
from typing import Any

from msgspec import inspect as info

from sagacity.codec.sameness import is_model

_RECORDS = (info.DataclassType, info.StructType, info.TypedDictType, info.NamedTupleType)


def wrote(shape: int) -> bool:
    """Whether a shape id is from format 1, whose ids have 32 bits. Later ids are larger."""
    return shape < 2**32


def shape_of(annotation: Any, name: str) -> int | None:
    """Return the id that format 1 gave to a type, or None if it could not store the type."""
    try:
        text = name + _Text().of(annotation)
    except (TypeError, NameError, RecursionError):
        return None
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest())


class _Text:
    """Builds the text form of a type that format 1 hashed to get the shape id."""

    def __init__(self) -> None:
        self._open: list[type] = []
        self._models = 0

    def of(self, annotation: Any) -> str:
        try:
            node = info.type_info(annotation)
        except (TypeError, NameError):
            if self._models:
                return "model field"
            raise
        return self._describe(node)

    def _describe(self, node: info.Type) -> str:
        match node:
            case info.Metadata():
                return self._describe(node.type)
            case info.CustomType():
                return self._record(node)
            case _ if isinstance(node, _RECORDS):
                return self._record(node)
            case info.EnumType():
                parts = sorted(repr(member.value) for member in node.cls)
            case info.LiteralType():
                parts = sorted(map(repr, node.values))
            case info.UnionType():
                parts = sorted(self._describe(each) for each in node.types)
            case info.TupleType():
                parts = [self._describe(each) for each in node.item_types]
            case info.DictType():
                parts = [self._describe(each) for each in (node.key_type, node.value_type)]
            case info.CollectionType():
                parts = [self._describe(node.item_type)]
            case _:
                parts = []
        return f"{type(node).__name__}[{','.join(parts)}]"

    def _record(self, node: Any) -> str:
        cls = node.cls
        if cls in self._open:
            return f"^{self._open.index(cls)}"
        self._open.append(cls)
        if isinstance(node, info.CustomType):
            fields = self._model_fields(cls)
        else:
            fields = [f"{f.name}:{self._describe(f.type)}" for f in node.fields]
        self._open.pop()
        ordered = fields if isinstance(node, info.NamedTupleType) else sorted(fields)
        return f"({','.join(ordered)})"

    def _model_fields(self, cls: Any) -> list[str]:
        if not is_model(cls):
            if (
                self._models
            ):  # Inside a model, pydantic serialized the types that msgspec could not.
                return []
            raise TypeError
        self._models += 1
        fields = [f"{name}:{self.of(f.annotation)}" for name, f in cls.model_fields.items()]
        self._models -= 1
        return fields

"""What an annotation says about the values that it allows."""

import hashlib
from typing import Any

from msgspec import inspect as info

from sagacity.errors import DefinitionError

_RECORDS = (info.DataclassType, info.StructType, info.TypedDictType, info.NamedTupleType)
_MUTABLE = (
    info.AnyType,
    info.ByteArrayType,
    info.CustomType,
    info.DictType,
    info.ListType,
    info.SetType,
    info.StructType,
    info.TypedDictType,
)
_PLAIN = (
    info.BoolType,
    info.BytesType,
    info.DataclassType,
    info.DecimalType,
    info.DictType,
    info.EnumType,
    info.FloatType,
    info.IntType,
    info.ListType,
    info.LiteralType,
    info.NoneType,
    info.StrType,
    info.UnionType,
)


def is_model(cls: object) -> bool:
    """Whether `cls` is a pydantic model, decided without importing pydantic."""
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


class Shape:
    """The structure of a type: its field names and their types, at every depth.

    Each payload stores its shape's `id`. A reader with the same id knows every field, and skips
    the search for unknown ones; a reader with another id knows that an upcaster is due.
    """

    def __init__(self, annotation: Any, name: str) -> None:
        self.mutable = False
        self.untyped = False
        self.plain = True
        """Whether msgspec alone writes and reads its values as `packing` would."""
        self._open: list[type] = []
        self._models = 0
        text = name + self._of(annotation, name)
        self.id = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest())

    def _of(self, annotation: Any, path: str) -> str:
        try:
            node = info.type_info(annotation)
        except (TypeError, NameError) as error:
            if self._models:
                return "model field"
            raise DefinitionError(f"{path} cannot be stored: {error}") from error
        return self._describe(node, path)

    def _describe(self, node: info.Type, path: str) -> str:
        self.mutable |= isinstance(node, _MUTABLE)
        self.untyped |= isinstance(node, info.AnyType)
        self.plain &= isinstance(node, _PLAIN)
        match node:
            case info.Metadata():
                return self._describe(node.type, path)
            case info.CustomType():
                return self._record(node, path)
            case _ if isinstance(node, _RECORDS):
                return self._record(node, path)
            case info.EnumType():
                parts = sorted(repr(member.value) for member in node.cls)
            case info.LiteralType():
                parts = sorted(map(repr, node.values))
            case info.UnionType():
                parts = sorted(self._describe(each, path) for each in node.types)
            case info.TupleType():
                parts = [self._describe(each, path) for each in node.item_types]
            case info.DictType():
                parts = [self._describe(each, path) for each in (node.key_type, node.value_type)]
            case info.CollectionType():
                parts = [self._describe(node.item_type, path)]
            case _:
                parts = []
        return f"{type(node).__name__}[{','.join(parts)}]"

    def _record(self, node: Any, path: str) -> str:
        cls = node.cls
        if cls in self._open:
            return f"^{self._open.index(cls)}"
        self._open.append(cls)
        if isinstance(node, info.CustomType):
            fields = self._model_fields(cls, path)
        else:
            if isinstance(node, info.DataclassType):
                options = getattr(cls, "__dataclass_params__", None)
                self.mutable |= options is None or not options.frozen
            fields = [f"{f.name}:{self._describe(f.type, f'{path}.{f.name}')}" for f in node.fields]
        self._open.pop()
        ordered = fields if isinstance(node, info.NamedTupleType) else sorted(fields)
        return f"({','.join(ordered)})"

    def _model_fields(self, cls: Any, path: str) -> list[str]:
        if not is_model(cls):
            if self._models:  # Pydantic stores its own field types.
                return []
            raise DefinitionError(
                f"{path} is a {getattr(cls, '__name__', cls)}, which cannot be stored; "
                "use a dataclass, a pydantic model, an enum or a standard value type"
            )
        self._models += 1
        fields = [f"{name}:{self._of(f.annotation, path)}" for name, f in cls.model_fields.items()]
        self._models -= 1
        return fields

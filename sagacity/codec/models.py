"""The nodes of pydantic models. A model is stored field by field, as a dataclass is."""

import enum
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import msgspec

from sagacity.codec.descriptions import EXTRA, UNSET, enums, stripped
from sagacity.codec.nodes import PLAINLY, Description, Misfit, Node, Notes, Reading, Refusal
from sagacity.codec.records import Field, Record
from sagacity.codec.sameness import difference
from sagacity.codec.scalars import Anything, Choice
from sagacity.interrupts import ignore_errors, is_from_signal

_ANYTHING = Anything()


def default_of(info: Any) -> Callable[[], Any] | None:
    return None if info.is_required() else partial(info.get_default, call_default_factory=True)


class Model(Record):
    """The node of a pydantic model. It also stores which fields were unset, and extra fields."""

    is_native = False

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        fields = cls.model_fields.items()
        self._excluded = [Field(n, _ANYTHING, default_of(f)) for n, f in fields if f.exclude]
        self._allows_extra = cls.model_config.get("extra") == "allow"
        self._has_privates = bool(cls.__pydantic_post_init__)

    def write(self, value: Any, notes: Notes) -> Any:
        data = super().write(value, notes)
        if unset := data.keys() - value.__pydantic_fields_set__:
            data[UNSET] = sorted(unset)
        for field in self._excluded:
            if difference(getattr(value, field.name), field.steady_default()):
                misfit = Misfit("it is excluded, so its value would be lost; leave it unset")
                raise misfit.at(f".{field.name}")
        if self._allows_extra:
            data[EXTRA] = _ANYTHING.write(value.__pydantic_extra__, notes)
        if self._has_privates or self._excluded:
            self._check_attributes(value)
            notes.append(None)
        return data

    def attributes(self, value: Any) -> dict[str, Any]:
        return super().attributes(value) | (value.__pydantic_private__ or {})

    def read(self, data: Any, how: Reading) -> Any:
        if how is PLAINLY and not self._allows_extra:
            value = self.build(self.read_fields(data, how, UNSET))
            value.__pydantic_fields_set__.difference_update(data.get(UNSET, ()))
            return value
        if how.is_format_1 and not how.in_json:
            return self._read_format_1(data, how)
        has_root = isinstance(data, dict) and "root" in data and not how.is_format_1
        if self.cls.__pydantic_root_model__ and not has_root:
            data = {"root": data}
        if self._allows_extra and isinstance(data, dict):
            loose = {
                name: data[name] for name in data if name not in self.fields and name[:2] != "__"
            }
            extra = _ANYTHING.read({**(data.get(EXTRA) or {}), **loose}, how)
            value = self.build(self.read_fields(data, how, UNSET, EXTRA, *loose))
            object.__setattr__(value, "__pydantic_extra__", extra)
            value.__pydantic_fields_set__.update(extra)
        else:
            value = self.build(self.read_fields(data, how, UNSET))
        unset = {*data.get(UNSET, ()), *self.fields.keys() - data.keys()}
        value.__pydantic_fields_set__.difference_update(unset)
        return value

    def _read_format_1(self, data: Any, how: Reading) -> Any:
        """Read a model that Sagacity 0.1.0 stored in pydantic's JSON form.

        Try pydantic's validation first, as 0.1.0 did. If that refuses the data or drops a field,
        read it with the fields' nodes.
        """
        plain = stripped(data)
        if how.may_validate:
            with ignore_errors():
                text = msgspec.json.encode(plain)
                value = self.cls.model_validate_json(text, by_name=True, by_alias=False)
                if not _differs(plain, _json_of(value), only_keys=True):
                    self._keep_first_defaults(value, plain, how)
                    return value
        value = self.read(data, replace(how, in_json=True))
        # The nodes would misread a custom serialization, such as a Decimal stored as cents. So
        # check that the value serializes back to what is stored, apart from renumbered enums.
        renumbered = {n for n, field in self.fields.items() if any(enums(field.node.describe()))}
        if isinstance(plain, dict) and not how.may_validate:
            plain = {name: each for name, each in plain.items() if name not in renumbered}
        if not how.is_upcast and _differs(plain, _json_of(value)):
            raise Misfit(f"0.1.0 stored it in a form of {self.label}'s own, which that now refuses")
        return value

    def _keep_first_defaults(self, value: Any, data: Any, how: Reading) -> None:
        """Give each field that the data lacks its first default, at any depth.

        Pydantic's validation has filled in today's defaults, which may have changed since.
        """
        record = next((n for n in self._records if n.cls is type(value)), None)
        pairs: Iterable[tuple[Any, Any]] = ()
        if record is not None and isinstance(data, dict):
            for name, field in record.fields.items():
                if name not in data and field.default and data.keys() <= record.fields.keys():
                    first = record.default(field, how)
                    if not difference(getattr(value, name), field.default()):
                        object.__setattr__(value, name, first)
            pairs = [(getattr(value, name), data[name]) for name in record.fields.keys() & data]
        elif isinstance(value, dict) and isinstance(data, dict):
            pairs = zip(value.values(), data.values(), strict=False)
        elif isinstance(value, list | tuple) and isinstance(data, list):
            pairs = zip(value, data, strict=False)
        for part, stored in pairs:
            self._keep_first_defaults(part, stored, how)

    @cached_property
    def _records(self) -> list[Record]:
        return [node for node in self.walk() if isinstance(node, Record)]

    def build(self, values: dict[str, Any]) -> Any:
        value, given, put = object.__new__(self.cls), set(values), object.__setattr__
        for field in self._excluded:
            values[field.name] = field.steady_default()
        put(value, "__dict__", dict(values))
        put(value, "__pydantic_fields_set__", given)
        put(value, "__pydantic_extra__", {} if self._allows_extra else None)
        put(value, "__pydantic_private__", None)
        if self._has_privates:
            validators = self.cls.__pydantic_decorators__.model_validators.values()
            after = [each.func for each in validators if each.info.mode == "after"]
            for finish in (lambda model: model.model_post_init(None), *after):
                # A stored value must stay readable, even if today's validation would refuse it.
                with ignore_errors():
                    finish(value)
            vars(value).update(values)
        return value

    def copy(self, value: Any) -> Any:
        duplicate = self.build(self.copied_fields(value))
        duplicate.__pydantic_fields_set__.intersection_update(value.__pydantic_fields_set__)
        return duplicate


def _json_of(model: Any) -> Any:
    with ignore_errors():
        return model.model_dump(mode="json", round_trip=True, by_alias=False, warnings=False)


def _differs(stored: Any, now: Any, *, only_keys: bool = False) -> bool:
    """Whether `stored` has, at any depth, a key that `now` lacks or a value that differs."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return any(k not in now or _differs(stored[k], now[k], only_keys=only_keys) for k in stored)
    if isinstance(stored, list) and isinstance(now, list):
        if sorted(map(repr, stored)) == sorted(map(repr, now)):  # It may be a set, in any order.
            return False
        return any(_differs(*pair, only_keys=only_keys) for pair in zip(stored, now, strict=False))
    return not only_keys and bool(stored != now)


def _enums_in(annotation: Any) -> list[Description]:
    if isinstance(annotation, enum.EnumType):
        return [Choice(annotation).describe()]  # type: ignore[arg-type]
    return [found for each in typing.get_args(annotation) for found in _enums_in(each)]


class Foreign(Node):
    """The node of a model's field whose type only pydantic can serialize, such as a URL.

    The value is stored in pydantic's JSON form.
    """

    label = "json"
    holds_changes, is_native = True, False

    def __init__(self, model: Any, name: str) -> None:
        self._model, self._name = model, name
        self._enums = _enums_in(model.model_fields[name].annotation)

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        return ["json", self._enums]

    @cached_property
    def _adapter(self) -> Any:
        """Pydantic's adapter for the field's type, or None if only the model can validate it."""
        import pydantic

        annotation = self._model.model_fields[self._name].rebuild_annotation()
        by_value = self._enums and self._model.model_config.get("use_enum_values")
        config = pydantic.ConfigDict(use_enum_values=True)
        with suppress(pydantic.PydanticUserError):
            return pydantic.TypeAdapter(annotation, config=config if by_value else None)

    def write(self, value: Any, notes: Notes) -> Any:
        notes.append(None)
        try:
            data = self._dumped(value)
            is_kept = not difference(value, self.read(data, Reading()))
        except Exception as error:
            if is_from_signal(error):
                raise
            is_kept = False
        if not is_kept:
            raise Misfit(
                f"a {type(value).__name__} does not come back from pydantic's JSON; "
                "use a plainer type"
            )
        return data

    def _dumped(self, value: Any) -> Any:
        if self._adapter:
            return self._adapter.dump_python(value, mode="json", round_trip=True, warnings="error")
        holder = self._model.model_construct(**{self._name: value})
        return holder.model_dump(mode="json", round_trip=True, include={self._name})[self._name]

    def read(self, data: Any, how: Reading) -> Any:
        now = [member for *_, members in self._enums for member in members]
        for _, label, members in data.members if getattr(data, "kind", "") == "json" else ():
            if any(member not in now for member in members):
                raise Misfit(f"pydantic stored {label} by its values, and those have changed")
        try:
            if self._adapter:
                return self._adapter.validate_json(msgspec.json.encode(stripped(data)))
            holder = self._model.model_construct()
            self._model.__pydantic_validator__.validate_assignment(
                holder, self._name, stripped(data)
            )
            return getattr(holder, self._name)
        except Exception as error:
            raise Refusal(
                f"pydantic refuses what is stored, with {type(error).__name__}"
            ) from error

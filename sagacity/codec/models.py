"""The nodes of pydantic models. A model is stored field by field, as a dataclass is."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import msgspec

from sagacity.codec.descriptions import EXTRA, UNSET, unmarked
from sagacity.codec.nodes import PLAINLY, Misfit, Node, Notes, Reading, Refusal
from sagacity.codec.records import Field, Record
from sagacity.codec.sameness import difference
from sagacity.codec.scalars import Anything

_ANYTHING = Anything()


def default_of(info: Any) -> Callable[[], Any] | None:
    return None if info.is_required() else partial(info.get_default, call_default_factory=True)


class Model(Record):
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
        if how.is_format_1 and (value := self._validated(data, how)) is not None:
            return value
        if how.is_format_1:
            how = replace(how, in_json=True)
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

    def _validated(self, data: Any, how: Reading) -> Any:
        """As 0.1.0 read it, unless that would drop a field or make up a default."""
        decorators = self.cls.__pydantic_decorators__
        has_own_form = decorators.field_serializers or decorators.model_serializers
        is_whole = self.cls.__pydantic_root_model__ or (
            isinstance(data, dict) and data.keys() == self.fields.keys()
        )
        if how.may_validate and (is_whole or has_own_form):
            with suppress(Exception):
                text = msgspec.json.encode(unmarked(data))
                value = self.cls.model_validate_json(text, by_name=True, by_alias=False)
                kept = value.model_dump(mode="json", round_trip=True, by_alias=False)
                if not _dropped(unmarked(data), kept):
                    return value
        if has_own_form:
            raise Misfit(
                f"0.1.0 stored it in a form of {self.label}'s own, which that no longer takes"
            )
        return None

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
                with suppress(Exception):  # It was accepted once, whatever the rules say now.
                    finish(value)
            vars(value).update(values)
        return value

    def copy(self, value: Any) -> Any:
        twin = self.build(self.copied_fields(value))
        twin.__pydantic_fields_set__.intersection_update(value.__pydantic_fields_set__)
        return twin


def _dropped(stored: Any, kept: Any) -> bool:
    """Whether the two have other keys at some depth."""
    if isinstance(stored, dict) and isinstance(kept, dict):
        return stored.keys() != kept.keys() or any(
            _dropped(stored[key], kept[key]) for key in stored
        )
    return isinstance(stored, list) and isinstance(kept, list) and any(map(_dropped, stored, kept))


class Foreign(Node):
    """A model's field of a type that only pydantic knows, such as a URL. It is in its JSON form."""

    label = "json"
    holds_changes, is_native = True, False

    def __init__(self, model: Any, name: str) -> None:
        self._model, self._name = model, name

    @cached_property
    def _adapter(self) -> Any:
        import pydantic

        with suppress(pydantic.PydanticUserError):  # Only the model's own validators can make it.
            return pydantic.TypeAdapter(self._model.model_fields[self._name].rebuild_annotation())

    def write(self, value: Any, notes: Notes) -> Any:
        notes.append(None)
        try:
            data = self._dumped(value)
            is_kept = not difference(value, self.read(data, Reading()))
        except Exception:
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
        try:
            if self._adapter:
                return self._adapter.validate_json(msgspec.json.encode(unmarked(data)))
            holder = self._model.model_construct()
            self._model.__pydantic_validator__.validate_assignment(
                holder, self._name, unmarked(data)
            )
            return getattr(holder, self._name)
        except Exception as error:
            raise Refusal(
                f"pydantic refuses what is stored, with {type(error).__name__}"
            ) from error

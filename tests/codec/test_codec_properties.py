"""Over generated types and values: each value comes back the same, or is refused."""

import copy
import dataclasses
import enum
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from sagacity import (
    Aggregate,
    CorruptRecord,
    DefinitionError,
    LimitExceeded,
    UnknownShape,
    UnstorableValue,
    applies,
)
from sagacity.codec.codec import Codec
from sagacity.components.state import Evolver
from tests.testing.search import examples, quick

REFUSALS = (UnstorableValue, LimitExceeded)
EXAMPLES = examples(50)


class Suit(enum.Enum):
    HEARTS = "hearts"
    SPADES = "spades"


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Point(NamedTuple):
    x: int
    y: str


class Label(str):
    pass


class Access(enum.Flag):
    READ, WRITE, ADMIN = 1, 2, 4


T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Box(Generic[T]):
    item: T


Json = TypeAliasType("Json", "int | list[Json] | dict[str, Json] | None")


def nested_json(inner):
    return st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)


class Kind(NamedTuple):
    """An annotation, and a strategy for values of that type."""

    annotation: Any
    values: st.SearchStrategy


offsets = st.integers(-23 * 60, 23 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
zones = st.sampled_from([ZoneInfo("Europe/London"), ZoneInfo("Australia/Lord_Howe")])
moments = st.datetimes(timezones=st.none() | st.just(UTC) | offsets | zones)
# `fold` has a meaning only in a `ZoneInfo` zone, where a local time can occur twice.
moments = moments.map(lambda at: at if isinstance(at.tzinfo, ZoneInfo) else at.replace(fold=0))

KEYS = [
    Kind(str, st.text(max_size=5)),
    Kind(int, st.integers() | st.integers(-(2**80), 2**80)),
    Kind(UUID, st.uuids()),
    Kind(date, st.dates()),
    Kind(Suit, st.sampled_from(Suit)),
    Kind(Rank, st.sampled_from(Rank)),
]
SCALARS = [
    *KEYS,
    Kind(bool, st.booleans()),
    Kind(float, st.floats()),
    Kind(bytes, st.binary(max_size=5)),
    Kind(Decimal, st.decimals()),
    Kind(datetime, moments),
    Kind(time, st.times().map(lambda at: at.replace(fold=0))),
    Kind(timedelta, st.timedeltas()),
    Kind(Label, st.text(max_size=2).map(Label)),
    Kind(Access, st.integers(0, 7).map(Access)),
    Kind(Literal["a", 1, None], st.sampled_from(["a", 1, None])),
    Kind(Json, st.recursive(st.integers() | st.none(), nested_json, max_leaves=3)),
    Kind(Point, st.builds(Point, st.integers(), st.text(max_size=2))),
]


def record(fields, frozen=True):
    names = [f"field{index}" for index in range(len(fields))]
    annotated = [(name, each.annotation) for name, each in zip(names, fields, strict=True)]
    cls = dataclasses.make_dataclass("Record", annotated, frozen=frozen)
    return Kind(cls, st.builds(cls, *(each.values for each in fields)))


def model(kind):
    cls = pydantic.create_model(
        "Model",
        __config__={"arbitrary_types_allowed": True},
        __module__=__name__,
        given=(kind.annotation, ...),
        unset=(int, 0),
    )
    return Kind(cls, kind.values.map(lambda value: cls.model_construct(given=value)))


def few(kind):
    return st.lists(kind.values, max_size=3)


def containers(inner):
    keys = st.sampled_from(KEYS)
    return st.one_of(
        inner.map(lambda k: Kind(list[k.annotation], few(k))),
        inner.map(lambda k: Kind(tuple[k.annotation, ...], few(k).map(tuple))),
        inner.map(lambda k: Kind(k.annotation | None, st.none() | k.values)),
        keys.map(lambda k: Kind(set[k.annotation], few(k).map(set))),
        keys.map(lambda k: Kind(frozenset[k.annotation], few(k).map(frozenset))),
        st.builds(
            lambda k, v: Kind(
                dict[k.annotation, v.annotation], st.dictionaries(k.values, v.values, max_size=3)
            ),
            keys,
            inner,
        ),
        st.builds(
            lambda a, b: Kind(tuple[a.annotation, b.annotation], st.tuples(a.values, b.values)),
            inner,
            inner,
        ),
        st.builds(record, st.lists(inner, max_size=3), st.booleans()),
        inner.map(lambda k: Kind(Box[k.annotation], k.values.map(Box))),
        inner.map(lambda k: Kind(TypeAliasType("Alias", k.annotation), k.values)),
        inner.map(model),
    )


kinds = st.recursive(st.sampled_from(SCALARS), containers, max_leaves=4)
lookalikes = st.sampled_from(
    [
        *(True, 1, 1.0, 1.5, "1", b"1", bytearray(b"1"), Decimal("1.0"), Rank.LOW, 2**53 + 1),
        *(Label("1"), "\ud800", "hearts", "2030-01-01", datetime(2030, 1, 1), None, object()),
        *([1], (1,), {1}, {1: 1}, {"1": 1}, {(1, 2): 1}, Point(1, "1"), [1, "1"], 1j),
        time(1, tzinfo=ZoneInfo("Europe/London")),
        datetime(2030, 1, 1, tzinfo=timezone(timedelta(seconds=1, microseconds=1))),
    ]
)
anything = lookalikes | kinds.flatmap(lambda kind: kind.values)


def assert_same(sent, back, may_drop_class=False):
    """Assert equal types and contents, without the codec's own comparison, which is under test."""
    is_widened = type(sent) is int and type(back) in (float, Decimal)
    if is_widened or (may_drop_class and (type(sent), type(back)) in ((Label, str), (Rank, int))):
        assert sent == back
        return
    assert type(sent) is type(back)
    if dataclasses.is_dataclass(sent):
        assert_same(vars(sent), vars(back), may_drop_class)
    elif isinstance(sent, pydantic.BaseModel):
        assert_same([vars(sent), sent.model_fields_set], [vars(back), back.model_fields_set])
    elif isinstance(sent, dict):
        assert_same(list(sent.items()), list(back.items()), may_drop_class)
    elif isinstance(sent, set | frozenset):
        order = lambda each: repr(int(each) if type(each) is Rank else each)  # noqa: E731
        assert_same(sorted(sent, key=order), sorted(back, key=order), may_drop_class)
    elif isinstance(sent, list | tuple):
        for pair in zip(sent, back, strict=True):
            assert_same(*pair, may_drop_class)
    else:
        assert repr(sent) == repr(back)


def assert_kept(event, may_drop_class=False):
    """Assert that an event is unchanged when it is recorded, decoded alone, and replayed."""
    applied = []

    class Holder(Aggregate, domain="holder"):
        @applies
        def hold(self, event: type(event)) -> None:
            applied.append(event)

    evolver, before = Evolver(Holder, ()), copy.copy(event)
    name, payload = evolver.record(Holder(), event)
    evolver.replay(Holder(), [name, name], payload * 2)
    assert len(applied) == 3
    for back in (*applied, Codec(type(event), name).decode(payload)):
        assert_same(before, back, may_drop_class)


@quick(EXAMPLES)
@given(st.lists(kinds, min_size=1, max_size=3).flatmap(lambda fields: record(fields).values))
def test_a_value_of_its_annotated_type_comes_back_the_same(event):
    assert_kept(event)


@quick(2 * EXAMPLES)
@given(kinds.map(lambda kind: kind.annotation) | st.just(Any), anything)
def test_any_value_in_any_field_comes_back_the_same_or_is_refused_by_name(annotation, value):
    event = record([Kind(annotation, st.none())]).annotation(value)
    try:
        assert_kept(event, may_drop_class=True)
    except REFUSALS as refusal:
        assert "Record.field0" in str(refusal)  # noqa: PT017


@quick(EXAMPLES)
@given(kinds, kinds, st.data())
def test_a_union_keeps_its_values_apart(first, second, data):
    kind = record([Kind(first.annotation | second.annotation, first.values | second.values)])
    try:
        assert_kept(data.draw(kind.values))
    except DefinitionError as refusal:
        assert "two types named" in str(refusal)  # noqa: PT017


@quick(EXAMPLES // 2)
@given(st.lists(kinds, min_size=1, max_size=3), st.data())
def test_a_stored_field_that_the_class_lacks_is_never_dropped(fields, data):
    new, old = record(fields), record(fields[:-1])
    payload, _ = Codec(new.annotation, "Record").encode(data.draw(new.values))
    with pytest.raises(UnknownShape, match=f"field{len(fields) - 1}"):
        Codec(old.annotation, "Record").decode(payload)


@quick(EXAMPLES)
@given(kinds, st.data())
def test_a_damaged_payload_gives_a_value_or_a_named_error(kind, data):
    event = record([kind])
    codec = Codec(event.annotation, "Record")
    payload, _ = codec.encode(data.draw(event.values))
    at = data.draw(st.integers(0, len(payload) - 1))
    with pytest.raises(CorruptRecord):
        codec.decode(payload[:at])
    try:
        value = codec.decode(payload[:at] + data.draw(st.binary(max_size=2)) + payload[at + 1 :])
    except (CorruptRecord, UnknownShape):
        return
    assert type(value) is event.annotation

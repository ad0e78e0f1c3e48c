"""A value comes back with the same types and contents, or is refused, naming the field."""

import enum
import random
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import (
    Annotated,
    Any,
    Final,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    TypedDict,
    TypeVar,
    Union,
)
from uuid import UUID
from zoneinfo import ZoneInfo

import freezegun
import pydantic
import pytest
from typing_extensions import TypeAliasType

from sagacity import CorruptRecord, DefinitionError, SagacityError, UnknownShape, UnstorableValue
from sagacity.codec.codec import Codec

ID = UUID(int=7)
AMBIGUOUS = datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))


class Point(NamedTuple):
    x: int
    y: Decimal


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


class Row(TypedDict):
    on: date


@dataclass(frozen=True)
class Line:
    price: Decimal


@dataclass(frozen=True)
class TaxedLine(Line):
    tax: Decimal


@dataclass
class Tree:
    branches: list["Tree"] = field(default_factory=list)


class Model(pydantic.BaseModel):
    price: Decimal
    at: datetime
    label: str = pydantic.Field(alias="Label")


class Text(str):
    pass


class Cents(int):
    """An int subclass whose constructor changes the value, so that it cannot be rebuilt."""

    def __new__(cls, value):
        assert value > 0
        return super().__new__(cls, value * 100)


class Access(enum.Flag):
    READ = enum.auto()
    WRITE = enum.auto()


@dataclass(frozen=True)
class Cost:
    price: Decimal


T = TypeVar("T")


@dataclass(frozen=True)
class Box(Generic[T]):
    item: T


@dataclass(frozen=True)
class LineBox(Box[Line]):
    pass


Json = Union[int, str, None, list["Json"], dict[str, "Json"]]  # noqa: UP007
Lines = TypeAliasType("Lines", list[Line])
Order = TypeAliasType("Order", Lines)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


def holder(annotation):
    cls = make_dataclass("Holder", [("value", annotation)], frozen=True)
    cls.__module__ = __name__
    return cls, Codec(cls, "Holder")


KEPT = [
    (int, -(2**200)),
    (int, 2**64),
    (float, float("nan")),
    (float, -0.0),
    (bool, True),
    (str, "a\0b \N{GRINNING FACE}"),
    (bytes, b"\0\xff"),
    (Decimal, Decimal("1.10")),
    (Decimal, Decimal("1234567890123456789012345678901234567890E-7")),
    (Decimal | None, None),
    (int | str, "1"),
    (Literal["a", "b"], "b"),
    (UUID, ID),
    (datetime, datetime(2025, 1, 2, 3, 4, 5, 6, UTC)),
    (datetime, datetime(2025, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30)))),
    (datetime, datetime(2025, 1, 2)),
    (datetime, AMBIGUOUS),
    (date, date(1, 1, 1)),
    (time, time(1, 2, 3, 4)),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (Colour, Colour.RED),
    (Level, Level.HIGH),
    (tuple[int, str], (1, "a")),
    (tuple[Decimal, ...], (Decimal(1), Decimal("2.0"))),
    (Point, Point(1, Decimal(2))),
    (set[int], {1, 2}),
    (frozenset[tuple[int, int]], frozenset({(1, 2)})),
    (dict[int, str], {2: "b", 1: "a"}),
    (dict[tuple[int, str], int], {(1, "a"): 2}),
    (dict[UUID, Decimal], {ID: Decimal(1)}),
    (dict[Colour, list[Line]], {Colour.RED: [Line(Decimal(1))]}),
    (dict[date, int], {date(2025, 1, 2): 1}),
    (Row, {"on": date(2025, 1, 2)}),
    (Tree, Tree([Tree([Tree()])])),
    (Model, Model(price=Decimal("1.10"), at=datetime(2025, 1, 2), Label="x")),
    (Any, {"a": [1, 2.5, None, b"x", Decimal("1.10"), ID, AMBIGUOUS, date(2025, 1, 2)]}),
    (dict[str, Any], {"span": timedelta(1), "time": time(1), "text": "1.10"}),
    (Line | Cost, Cost(Decimal(1))),
    (list[Line | Cost | None], [Line(Decimal(1)), None, Cost(Decimal(1))]),
    (Line | Model | dict[str, str], {"price": "1"}),
    (list[str | Decimal | UUID], ["1", Decimal(1), ID, str(ID)]),
    (list[int | Level | bool | float], [2, Level.HIGH, True, 2.0]),
    (list[int] | tuple[int, ...], (1,)),
    (Box[Line], Box(Line(Decimal(1)))),
    (Box[Box[Decimal]], Box(Box(Decimal(1)))),
    (LineBox, LineBox(Line(Decimal(1)))),
    (Cents, Cents(2)),
    (Final[Decimal], Decimal(1)),
    (NewType("Sum", Decimal), Decimal(1)),
    (Annotated[Decimal, "money"], Decimal(1)),
    (Order, [Line(Decimal(1))]),
    (Pair[Decimal], (Decimal(1), Decimal(2))),
    (Json, {"a": [1, "b", None, {"c": []}]}),
    (Access, Access.READ | Access.WRITE),
    (Access, Access(0)),
]


@pytest.mark.parametrize(("annotation", "value"), KEPT, ids=lambda each: repr(each)[:30])
def test_the_same_types_and_values_come_back(annotation, value):
    cls, codec = holder(annotation)
    payload, copy = codec.encode(cls(value))
    assert repr(codec.decode(payload).value) == repr(copy.value) == repr(value)


REFUSED = [
    (int, 1.5),
    (int, True),
    (int, "1"),
    (float, Level.HIGH),
    (str, None),
    (str, Colour.RED),
    (str, "\ud800"),
    (str, Decimal(1)),
    (bytes, "eA=="),
    (float, 2**53 + 1),
    (Decimal, 0.1),
    (Decimal, "1.10"),
    (UUID, str(ID)),
    (date, datetime(2025, 1, 2)),
    (Colour, "red"),
    (Literal["a"], "b"),
    (list[int], (1, 2)),
    (tuple[int, ...], [1, 2]),
    (Point, (1, Decimal(2))),
    (dict[int, int], {"1": 1}),
    (dict[str, int], OrderedDict(a=1)),
    (dict[str, int], defaultdict(int)),
    (Line, TaxedLine(Decimal(1), Decimal(2))),
    (Line, {"price": Decimal(1)}),
    (list[Line], [Line(Decimal(1)), Line(0.5)]),
    (Any, (1, 2)),
    (Any, {1}),
    (Any, Colour.RED),
    (Any, Line(Decimal(1))),
    (Any, object),
    (Box[int], Box("1")),
    (Line | Cost, TaxedLine(Decimal(1), Decimal(2))),
    (Json, [1.5]),
    (Cents, 1),
]


@pytest.mark.parametrize(("annotation", "value"), REFUSED, ids=lambda each: ascii(each)[:30])
def test_a_value_that_would_change_is_refused_by_its_field(annotation, value):
    cls, codec = holder(annotation)
    with pytest.raises(UnstorableValue, match=r"Holder\.value"):
        codec.encode(cls(value))


@pytest.mark.parametrize("annotation", [Decimal, float])
def test_a_whole_number_is_widened_in_the_copy_as_in_the_store(annotation):
    cls, codec = holder(annotation)
    payload, copy = codec.encode(cls(5))
    assert repr(copy.value) == repr(codec.decode(payload).value) == repr(annotation(5))


def test_a_class_that_changes_its_value_as_it_is_built_does_so_only_once():
    @dataclass
    class Doubling:
        count: int

        def __post_init__(self):
            self.count *= 2

    codec = Codec(Doubling, "Doubling")
    payload, copy = codec.encode(Doubling(1))
    assert (copy.count, codec.decode(payload).count) == (2, 2)


def test_an_attribute_that_is_no_field_is_worked_out_again_or_refused():
    @dataclass
    class Priced:
        net: int

        def __post_init__(self):
            self.gross = self.net * 2

    codec, changed = Codec(Priced, "Priced"), Priced(1)
    changed.gross = 5
    assert codec.decode(codec.encode(Priced(4))[0]).gross == 8
    with pytest.raises(UnstorableValue, match=r"Priced\.gross"):
        codec.encode(changed)


def test_an_attribute_that_only_a_constructor_sets_is_refused():
    class Explained(Line):
        def __init__(self, price):
            super().__init__(price)
            vars(self)["why"] = "sale"

    with pytest.raises(UnstorableValue, match=r"Explained\.why"):
        Codec(Explained, "Explained").encode(Explained(Decimal(1)))


def test_a_copy_shares_nothing_that_can_change():
    cls, codec = holder(dict[str, list[Tree]])
    sent = cls({"a": [Tree()]})
    _, copy = codec.encode(sent)
    sent.value["a"][0].branches.append(Tree())
    assert copy == cls({"a": [Tree()]})


def test_the_times_that_freezegun_makes_are_stored_as_real_ones():
    cls, codec = holder(tuple[datetime, datetime, date, Any])
    with freezegun.freeze_time("2030-01-02 03:04:05"):
        now = sys.modules["datetime"].datetime.now
        payload, _ = codec.encode(cls((now(UTC), now(), now().date(), now(UTC))))
        inside = codec.decode(payload)
    at = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
    expected = cls((at, at.replace(tzinfo=None), at.date(), at))
    assert (repr(codec.decode(payload)), inside) == (repr(expected), expected)


def test_a_subclass_of_datetime_passes_for_one_only_if_it_adds_nothing():
    class Frozen(datetime):
        pass

    class Fiscal(datetime):
        def quarter(self): ...

    cls, codec = holder(datetime)
    assert type(codec.encode(cls(Frozen(2030, 1, 1)))[1].value) is datetime
    with pytest.raises(UnstorableValue, match="a Fiscal"):
        codec.encode(cls(Fiscal(2030, 1, 1)))


def test_a_zone_whose_rules_cannot_be_stored_is_refused():
    class Summery(tzinfo):
        def utcoffset(self, at):
            return at and timedelta(hours=at.month == 7)

    cls, codec = holder(datetime)
    with pytest.raises(UnstorableValue, match=r"Holder\.value.*give it a ZoneInfo"):
        codec.encode(cls(datetime(2030, 7, 1, tzinfo=Summery())))


@pytest.mark.parametrize(
    "annotation",
    [complex, type[int], Callable[[], int], Iterator[int], list["Missing"], deque[int], 3],  # noqa: F821
    ids=str,
)
def test_an_annotation_that_cannot_be_stored_names_its_class_and_a_remedy(annotation):
    with pytest.raises(DefinitionError, match=r"Holder.* cannot be stored: .*; (use|define)"):
        holder(annotation)


def test_a_stored_field_that_the_class_lacks_is_not_dropped():
    payload, _ = Codec(TaxedLine, "Line").encode(TaxedLine(Decimal(1), Decimal(2)))
    with pytest.raises(UnknownShape, match=r"Line\.tax"):
        Codec(Line, "Line").decode(payload)


def test_damaged_bytes_give_a_value_or_one_of_sagacitys_errors():
    cls, codec = holder(tuple[Decimal, datetime, dict[tuple[int, int], Any], Colour, Line])
    value = Decimal(1), AMBIGUOUS, {(1, 2): [ID, timedelta(1), 2**70]}, Colour.RED, Line(Decimal(1))
    payload, chance, errors = codec.encode(cls(value))[0], random.Random(1), set()
    for _ in range(2_000):
        damaged = bytearray(payload)
        damaged[chance.randrange(len(payload))] = chance.randrange(256)
        try:
            codec.decode(bytes(damaged))
        except SagacityError as error:
            errors.add(type(error))
    assert errors - {UnknownShape} == {CorruptRecord}

"""JSON that an operator types becomes the value that was meant, or is refused with its cause."""

import enum
import re
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest

from sagacity.codec.json_input import from_json

ID = UUID(int=7)


@dataclass(frozen=True, slots=True)
class Line:
    quantity: int = 1
    id: UUID = field(default_factory=uuid4, compare=False, repr=False)

    def __post_init__(self):
        if self.quantity < 1:
            raise ValueError("order at least one")


@dataclass(frozen=True)
class Card:
    last4: str


@dataclass(frozen=True)
class Voucher:
    last4: str


class Bank(pydantic.BaseModel):
    iban: str = pydantic.Field(alias="IBAN")


class Row(NamedTuple):
    line: Line
    on: date | None = None


class Page(TypedDict):
    line: Line


class Crate(msgspec.Struct):
    count: int = 0


class Level(enum.IntEnum):
    HIGH = 2


class Sku(str):
    pass


class Order(pydantic.BaseModel, strict=True):
    total: Decimal | None = pydantic.Field(None, gt=0)
    at: datetime | None = None
    tags: Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split(","))] = []
    lines: dict[int, Line] = {}
    method: Card | Voucher | Bank | None = None
    site: pydantic.HttpUrl | None = None


class Lines(pydantic.RootModel[list[Line]]):
    pass


class Open(pydantic.BaseModel, extra="allow"):
    city: str = pydantic.Field(validation_alias=pydantic.AliasPath("address", "city"))


def parsed(annotation, text):
    holder = make_dataclass("Holder", [("value", annotation)])
    return from_json(f'{{"value": {text}}}', holder).value


EXACT = "12345678901234567.80"
MEANT = [
    (Decimal, EXACT, Decimal(EXACT)),
    (Sku, '"tea"', Sku("tea")),
    (Any, '{"a": [1.5, null]}', {"a": [1.5, None]}),
    (dict[UUID, Line], f'{{"{ID}": {{}}}}', {ID: Line()}),
    (dict[tuple[int, Level], set[int]], '{"[1, 2]": [3]}', {(1, Level.HIGH): {3}}),
    (Row, '[{"quantity": 2}]', Row(Line(2))),
    (Page | Crate, '{"count": 2}', Crate(2)),
    (Page | Crate, "{}", Crate()),
    (Card | Bank, '{"IBAN": "NO93"}', Bank(IBAN="NO93")),
    (Card | Bank | None, "null", None),
    (list[Card | Voucher], '[{"__type__": "Voucher", "last4": "1"}]', [Voucher("1")]),
    (float | int, "1", 1),
    (str | Decimal, '{"__type__": "Decimal", "__value__": 1.50}', Decimal("1.50")),
    (Literal["a", 1], "1", 1),
    (Lines, '[{"quantity": 2}]', Lines([Line(2)])),
    (Open, '{"address": {"city": "Oslo"}, "x": 1}', Open(address={"city": "Oslo"}, x=1)),
    (
        Order,
        f'{{"total": {EXACT}, "at": "2031-01-01T00:00:00Z", "tags": "a,b", "lines": {{"1": {{}}}},'
        '"method": {"__type__": "Voucher", "last4": "1"}, "site": "https://example.com"}',
        Order(
            total=Decimal(EXACT),
            at=datetime(2031, 1, 1, tzinfo=UTC),
            tags="a,b",
            lines={1: Line()},
            method=Voucher("1"),
            site="https://example.com",
        ),
    ),
]


@pytest.mark.parametrize(("annotation", "text", "expected"), MEANT, ids=range(len(MEANT)))
def test_json_becomes_a_value_of_the_annotated_type(annotation, text, expected):
    value = parsed(annotation, text)

    assert (type(value), value) == (type(expected), expected)


TYPO = '{"quantiy": 5}'
REFUSED = [
    (dict[str, Line], f'{{"tea": {TYPO}}}', "Holder.value['tea'], Line has no field 'quantiy'"),
    (frozenset[Line] | None, f"[{TYPO}]", "value[0], Line has no field"),
    (Row, f"[{TYPO}]", "value.line, Line has no field"),
    (Page, f'{{"line": {TYPO}}}', "value.line, Line has no field"),
    (Crate, '{"cuont": 1}', "Crate has no field 'cuont' (it has count)"),
    (Line | Card, TYPO, "as Line, Line has no field 'quantiy'"),
    (Lines, f"[{TYPO}]", "Line has no field"),
    (Order, f'{{"lines": {{"1": {TYPO}}}}}', "value.lines['1'], Line has no field"),
    (Order, '{"method": {"IBAN": "NO93", "bic": ""}}', "Bank has no field 'bic'"),
    (Order, '{"total": -1}', "greater than 0"),
    (Line, '{"quantity": 0}', "order at least one"),
    (Line, '{"quantity": "2"}', "value.quantity, Expected `int`, got `str`"),
    (Card, "{}", "last4"),
    (Card, '{"__type__": "Voucher", "last4": "1"}', "the annotation says Card"),
    (Card | Voucher, '{"last4": "1"}', 'could be Card or Voucher; name one under "__type__"'),
    (Card | Voucher, '{"__type__": "Cash"}', "'Cash', which is not in Card | Voucher"),
    (str | Decimal, '"1.50"', "could be str or Decimal"),
    (tuple[int, int], "[1]", "has 2 items, not 1"),
    (dict[int, int], '{"a": 1}', "value['a'], Expected `int`"),
    (Literal["a"], '"b"', "none of 'a'"),
    (Level, "3", "Level has no member"),
    (int, "{", "truncated"),
]


@pytest.mark.parametrize(("annotation", "text", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_mistake_is_refused_with_its_place_and_cause(annotation, text, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        parsed(annotation, text)

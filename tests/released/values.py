"""An application with values of every kind, which runs under 0.1.0 too.

As a script it writes its first or second set of events, and prints what it then reads.
"""

import enum
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic

from sagacity import Aggregate, Runtime, applies, handles, upcasts

ID, AT = UUID(int=7), datetime(2025, 1, 2, 3, 4, 5, 6, UTC)
ZONED = datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
Status = enum.Enum("Status", "NEW PAID")
Colour = enum.StrEnum("Colour", "RED")
Access = enum.Flag("Access", "READ WRITE")


class Point(NamedTuple):
    x: int
    y: Decimal


class Row(TypedDict):
    on: date


class Renamed(msgspec.Struct, rename="camel"):
    unit_price: Decimal


@dataclass
class Tree:
    branches: list["Tree"] = field(default_factory=list)


class Card(pydantic.BaseModel):
    kind: Literal["card"] = "card"


class Cash(pydantic.BaseModel):
    kind: Literal["cash"] = "cash"


class Order(pydantic.BaseModel):
    label: str = pydantic.Field(alias="Label")
    price: Decimal
    at: datetime
    span: timedelta
    raw: bytes
    status: Status
    stock: dict[int, set[UUID]]
    paid_by: Card | Cash
    page: pydantic.HttpUrl
    tree: Tree
    note: str | None = None


ORDER = Order(
    Label="x",
    price="1.10",
    at=AT,
    span=timedelta(hours=1),
    raw=b"raw",
    status=Status.PAID,
    stock={1: {ID}},
    paid_by=Cash(),
    page="https://example.org/",
    tree=Tree([Tree()]),
)
VALUES = [
    (
        tuple[int, float, bool, str, bytes, None],
        (-(2**200), float("nan"), True, "é", b"\xff", None),
    ),
    (tuple[Decimal, UUID, date, time], (Decimal("1.10"), ID, date(1, 1, 1), time(1, 2, 3, 4))),
    (list[timedelta], [timedelta(days=-1, microseconds=1)]),
    (
        list[datetime],
        [AT, ZONED, AT.replace(tzinfo=None), AT.astimezone(timezone(timedelta(0, 60)))],
    ),
    (tuple[Status, Colour, Access], (Status.PAID, Colour.RED, Access.READ | Access.WRITE)),
    (list[int | str | Tree | None], [1, "1", Tree([Tree()]), None]),
    (list[Decimal | int | list[int]], [Decimal(1), 1, [1]]),
    (list[float | int | Literal["a"]], [1.0, 1, "a"]),
    (dict[tuple[int, str], frozenset[int]], {(1, "a"): frozenset({2})}),
    (dict[UUID, dict[Status, Point]], {ID: {Status.NEW: Point(1, Decimal(2))}}),
    (tuple[Row, Renamed], ({"on": date(2025, 1, 2)}, Renamed(Decimal(1)))),
    (Any, {"a": [1, 2.5, None, b"x", Decimal("1.10"), ID, ZONED, AT, timedelta(1)]}),
    (tuple[Any, Decimal, UUID, Status, time], ("1", Decimal(1), ID, Status.NEW, time(1))),
    (list[Order | None], [ORDER, None]),
]
KINDS = [make_dataclass(f"Held{n}", [("value", kind)]) for n, (kind, _) in enumerate(VALUES)]


Cents = Annotated[
    Decimal,
    pydantic.PlainSerializer(lambda price: int(price * 100), when_used="json"),
    pydantic.BeforeValidator(lambda given: Decimal(given) / 100 if type(given) is int else given),
]


def read(store, release, write=False):
    """The second release has added fields and changed a unit. A third has renumbered an enum."""
    is_second = release != "first"
    level = enum.Enum("Level", "LOW MID HIGH" if release == "third" else "LOW HIGH")
    added = {"note": (str, "none")} if is_second else {}
    priced = pydantic.create_model("Priced", price=(Cents, ...), by=(Card | Cash, ...), **added)
    noted = make_dataclass("Noted", [("level", level), *[("note", str, "none")] * is_second])
    paid = make_dataclass("Paid", [("cents" if is_second else "dollars", int)])
    in_cents = upcasts("Paid", to=paid)(lambda data: {"cents": data["dollars"] * 100})
    kinds, applied = Order | noted | paid | priced, []
    for kind in KINDS:
        kinds |= kind

    class Shelf(Aggregate, domain="shelf"):
        @handles
        def put(self, command: kinds):
            return command

        @applies
        def held(self, event: kinds) -> None:
            applied.append(repr(event))

    with Runtime([Shelf, *[in_cents] * is_second], store=store) as runtime:
        events = [kind(value) for kind, (_, value) in zip(KINDS, VALUES, strict=True)]
        for event in [
            *events,
            ORDER,
            noted(level.HIGH),
            paid(7),
            priced(price="1.25", by=Cash()),
        ] * write:
            runtime.ref(Shelf, "a").ask(event)
        applied.clear()
        runtime.ref(Shelf, "a").state()
    return applied


if __name__ == "__main__":
    print(*read(*sys.argv[1:], write=True), sep="\n")

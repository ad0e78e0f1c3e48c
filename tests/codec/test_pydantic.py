"""Pydantic models as commands, events, state, and the inputs and results of steps."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Generic, Literal, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from sagacity import (
    Aggregate,
    CommandIdConflict,
    Config,
    DeadLettered,
    Retry,
    Runtime,
    StepContext,
    UnknownShape,
    UnstorableValue,
    applies,
    handles,
    step,
    upcasts,
    workflow,
)
from sagacity.testing import Simulation

pydantic = pytest.importorskip("pydantic")
Model, Field = pydantic.BaseModel, pydantic.Field


class Size(Enum):
    LARGE = "l"


class Card(Model):
    kind: Literal["card"] = "card"


class Cash(Model):
    kind: Literal["cash"] = "cash"


class Line(Model):
    sku: str = Field(alias="SKU")
    price: Decimal
    size: Size = Size.LARGE
    id: UUID = UUID(int=7)
    at: datetime = datetime(2030, 1, 1, tzinfo=UTC)
    box: tuple[int, int] = (1, 2)
    stock: dict[int, str] = {1: "one"}
    paid_by: Card | Cash = Field(Cash(), discriminator="kind")


class AddLine(Model):
    line: Line


class LineAdded(Model):
    line: Line


class Basket(Aggregate, domain="basket"):
    """An aggregate that keeps models in its state.

    The SKU "meddle" makes its handler mutate one.
    """

    lines: list[Line] = []

    @handles
    def add(self, command: AddLine) -> LineAdded:
        if command.line.sku == "meddle":
            self.lines[0].price = Decimal(0)
        return LineAdded(line=command.line)

    @applies
    def added(self, event: LineAdded) -> None:
        self.lines.append(event.line)


TEA = Line(SKU="tea", price=Decimal("1.50"))


def test_models_are_commands_events_and_state_across_a_restart(store):
    with Runtime([Basket], store=store, config=Config(snapshot_every=2)) as runtime:
        for id in "abc":
            receipt = runtime.ref(Basket, "b").ask(AddLine(line=TEA), command_id=id)
        assert receipt.events[0].data == LineAdded(line=TEA)
    with Runtime([Basket], store=store) as runtime:
        basket = runtime.ref(Basket, "b")
        assert basket.ask(AddLine(line=TEA), command_id="a").next_sequence == 1
        with pytest.raises(CommandIdConflict):
            basket.ask(AddLine(line=Line(SKU="jam", price=1)), command_id="a")
        assert basket.state().lines == [TEA] * 3


def test_a_handler_that_changes_a_model_in_its_state_fails():
    with Runtime([Basket], store=":memory:", retry=Retry(attempts=1)) as runtime:
        basket = runtime.ref(Basket, "b")
        basket.ask(AddLine(line=TEA))
        with pytest.raises(DeadLettered, match="changed state"):
            basket.ask(AddLine(line=Line(SKU="meddle", price=1)))
        assert basket.state().lines == [TEA]


@dataclass(frozen=True)
class Invoice:
    lines: list[Line]


def test_models_are_the_inputs_and_results_of_steps():
    def pick(context: StepContext[AddLine]) -> Line:
        return context.input.line

    def bill(context) -> Invoice:
        return Invoice([context.results["pick"]])

    flow = workflow("w", [step("pick", pick), step("bill", bill)])
    with Simulation([flow]) as sim:
        results = sim.start(flow, AddLine(line=TEA)).result().results
    assert results == {"pick": TEA, "bill": Invoice([TEA])}


def holder(kind):
    class Holder(Aggregate, domain="holder"):
        @handles
        def take(self, command: kind):
            return command

        @applies
        def taken(self, event: kind) -> None: ...

    return Holder


class Secret(Model):
    token: pydantic.SecretStr


class Hidden(Model):
    note: str = Field("", exclude=True)


class Loose(Model):
    value: Any


class Doubling(Model):
    """A model whose validator changes the value each time that it runs."""

    n: int

    @pydantic.field_validator("n")
    @classmethod
    def double(cls, n):
        return n * 2


class Special(Line):
    discount: int = 5


@pytest.mark.parametrize(
    "value",
    [
        Secret(token="hunter2"),
        Hidden(note="lost"),
        Loose(value=object()),
        AddLine(line=Special(SKU="tea", price=1)),
    ],
    ids=["secret", "excluded", "unknown", "subclass"],
)
def test_a_model_that_would_come_back_different_is_refused(value):
    kind = holder(type(value))
    with Simulation([kind]) as sim:
        with pytest.raises(UnstorableValue, match=type(value).__name__):
            sim.ref(kind, "h").ask(value)
        assert list(sim.events()) == []


class Patch(Model):
    name: str | None = None
    email: str | None = None


class Unusual(Model):
    ratio: float
    raw: bytes
    at: pydantic.AwareDatetime
    page: pydantic.HttpUrl
    by: Card | Cash | Patch


class Open(Model, extra="allow"):
    _cache: list[int] = pydantic.PrivateAttr(default_factory=list)


Item = TypeVar("Item")


class Wrapped(Model, Generic[Item]):
    item: Item


@pytest.mark.parametrize(
    "value",
    [
        Loose(value=Decimal(1)),
        Doubling(n=1),
        Patch(name=None),
        Wrapped[Patch](item=Patch(email="a")),
        Open(anything=UUID(int=1)),
        pydantic.RootModel[list[Decimal]](["1.10"]),
        Unusual(
            ratio=float("nan"),
            raw=b"\xff",
            at=datetime(2030, 7, 1, tzinfo=ZoneInfo("Europe/Oslo")),
            page="https://example.org/",
            by=Cash(),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_model_comes_back_the_same_and_knows_which_fields_were_set(value):
    kind = holder(type(value))
    with Simulation([kind]) as sim:
        sim.ref(kind, "h").tell(value)
        sim.drain()
        (event,) = sim.events()
    assert repr(event.data) == repr(value)
    assert repr(event.data.model_dump(exclude_unset=True)) == repr(
        value.model_dump(exclude_unset=True)
    )


def test_what_was_accepted_stays_readable_under_a_tighter_rule(sqlite_store):
    loose, tight = (
        pydantic.create_model("Note", text=(str, Field(max_length=most))) for most in (9, 1)
    )
    with Runtime([old := holder(loose)], store=sqlite_store) as runtime:
        runtime.ref(old, "h").ask(loose(text="long"))
    with Runtime([new := holder(tight)], store=sqlite_store) as runtime:
        assert runtime.ref(new, "h").ask(tight(text="x")).next_sequence == 2
        assert [event.data.text for event in runtime.events()] == ["long", "x"]


def test_a_model_that_state_holds_in_two_places_gets_no_snapshot():
    class Shop(Aggregate, domain="shop"):
        carts: list[Doubling] = []
        current: Doubling | None = None

        @handles
        def add(self, command: Cash) -> Cash:
            return command

        @applies
        def added(self, event: Cash) -> None:
            if self.current is None:
                self.carts.append(current := Doubling(n=0))
                self.current = current
            self.current.n += 1

    with Simulation([Shop]) as sim:
        for _ in range(5):
            sim.ref(Shop, "s").ask(Cash())
            sim.drain()
        assert sim.ref(Shop, "s").state().carts[0].n == 5


def test_a_stored_field_that_a_model_lacks_is_not_dropped_until_an_upcaster_does(sqlite_store):
    wide = pydantic.create_model("Note", text=(str, ...), colour=(str, ...))
    narrow = pydantic.create_model("Note", text=(str, ...))
    old, new = holder(wide), holder(narrow)
    with Runtime([old], store=sqlite_store) as runtime:
        runtime.ref(old, "h").ask(wide(text="hi", colour="red"))
    with Runtime([new], store=sqlite_store) as runtime, pytest.raises(UnknownShape, match="colour"):
        runtime.ref(new, "h").state()
    upcaster = upcasts("Note", to=narrow)(lambda data: {"text": data["text"]})
    with Runtime([new, upcaster], store=sqlite_store) as runtime:
        assert [event.data for event in runtime.events()] == [narrow(text="hi")]

"""A workflow's stored values are read only as their own classes, or through upcasters."""

from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import NamedTuple

import pydantic
import pytest

from sagacity import RunContext, Runtime, StepContext, step, upcasts, workflow
from tests.logbook import PATIENCE


@dataclass(frozen=True)
class Dollars:
    amount: int


@dataclass(frozen=True)
class Cents:
    amount: int


@dataclass(frozen=True)
class Free:
    amount: int


in_cents = upcasts("Dollars", to=Cents)(lambda data: {**data, "amount": data["amount"] * 100})


def reread(store, old, value, new, *upcasters):
    """Store `value` as a step's result of the type `old`, and read it as the type `new`.

    A result that the code cannot read is given as plain data.
    """

    def flow(kind):
        def quote(ctx: StepContext) -> kind:
            return value

        return workflow("flow", [step("quote", quote)])

    with Runtime([first := flow(old)], store=store) as runtime:
        runtime.start(first, None, id="r").result(PATIENCE)
    with Runtime([flow(new), *upcasters], store=store) as runtime:
        return runtime.run("r").result(PATIENCE).results["quote"]


@cache
def order_of(kind):
    return make_dataclass("Order", [("price", kind)], frozen=True)


@cache
def model_of(kind):
    return pydantic.create_model("Cart", orders=(list[order_of(kind | None)], ...))


@cache
def row_of(kind):
    return NamedTuple("Row", [("prices", dict[str, kind])])


FORMS = {
    "in a field": (order_of, order_of, lambda v: order_of(type(v))(v)),
    "in a union in a field": (lambda c: order_of(c | Free),) * 2
    + (lambda v: order_of(type(v) | Free)(v),),
    "in a named tuple": (row_of, row_of, lambda v: row_of(type(v))({"a": v})),
    "deep in a model": (model_of,) * 2
    + (lambda v: model_of(type(v))(orders=[order_of(type(v) | None)(v)]),),
    "alone": (lambda c: c, lambda c: c, lambda v: v),
    "made optional": (lambda c: c, lambda c: c | None, lambda v: v),
    "made required": (lambda c: c | None, lambda c: c, lambda v: v),
    "optional": (lambda c: c | None, lambda c: c | None, lambda v: v),
    "union": (lambda c: c | Free, lambda c: c | Free, lambda v: v),
    "put in a union": (lambda c: c, lambda c: c | Free, lambda v: v),
    "list": (lambda c: list[c], lambda c: list[c] | None, lambda v: [v]),
    "tuple": (lambda c: tuple[Free, c], lambda c: tuple[Free, c], lambda v: (Free(1), v)),
    "deep": (lambda c: dict[str, list[c | None]],) * 2 + (lambda v: {"a": [None, v]},),
}
forms = pytest.mark.parametrize(("old", "new", "holding"), FORMS.values(), ids=FORMS)


@forms
def test_a_result_is_not_read_as_another_class(sqlite_store, old, new, holding):
    read = reread(sqlite_store, old(Dollars), holding(Dollars(5)), new(Cents))

    assert "'amount': 5" in repr(read)


@forms
def test_an_upcaster_converts_a_result_to_another_class(sqlite_store, old, new, holding):
    read = reread(sqlite_store, old(Dollars), holding(Dollars(5)), new(Cents), in_cents)

    assert read == holding(Cents(500))


@forms
def test_a_result_that_keeps_its_class_needs_no_upcaster(sqlite_store, old, new, holding):
    wider = make_dataclass("Dollars", [("amount", int), ("note", str, "")], frozen=True)

    assert reread(sqlite_store, old(Dollars), holding(Dollars(5)), new(wider)) == holding(wider(5))


@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"deep in a model"}))
def test_a_subclass_of_a_scalar_is_converted_by_its_upcaster(sqlite_store, form):
    old, new, holding = FORMS[form]
    dollars, cents = type("Dollars", (int,), {}), type("Cents", (int,), {})
    times_100 = upcasts("Dollars", to=cents)(lambda amount: amount * 100)

    read = reread(sqlite_store, old(dollars), holding(dollars(5)), new(cents), times_100)

    assert read == holding(cents(500))


@pytest.mark.parametrize("name", ["Dollars", "Cents"])
@pytest.mark.parametrize(
    ("base", "parts"),
    [
        (int, [5]),
        (float, [5]),
        (str, "5"),
        (bytes, [b"5"]),
        (Decimal, "5"),
        (datetime, [2030, 1, 2, 3, 4, 5, 6, UTC]),
    ],
)
def test_a_subclass_of_a_scalar_in_a_field_is_read_only_as_itself(sqlite_store, base, parts, name):
    old, new = type("Dollars", (base,), {}), type(name, (base,), {})
    wider = make_dataclass("Order", [("price", new), ("note", str, "")], frozen=True)

    read = reread(sqlite_store, order_of(old), order_of(old)(old(*parts)), wider)

    if name == "Dollars":
        assert (read, type(read.price)) == (wider(new(*parts)), new)
    else:
        assert type(read) is dict


def test_two_classes_cannot_change_places(sqlite_store):
    both = Dollars(1), Cents(2)
    read = reread(sqlite_store, tuple[Dollars, Cents], both, tuple[Cents, Dollars])

    assert list(read) == [{"amount": 1}, {"amount": 2}]


@pytest.mark.parametrize(
    ("make", "create"),
    [
        (lambda name: pydantic.create_model(name, amount=(int, ...)), lambda cls: cls(amount=5)),
        (lambda name: NamedTuple(name, [("amount", int)]), lambda cls: cls(5)),
        (lambda name: Enum(name, ["FIVE"]), lambda cls: cls.FIVE),
        (lambda name: type(name, (int,), {}), lambda cls: cls(5)),
    ],
    ids=["model", "named tuple", "enum", "subclass of int"],
)
def test_no_kind_of_class_is_read_as_another(sqlite_store, make, create):
    read = reread(sqlite_store, old := make("Dollars"), create(old), make("Cents"))

    assert type(read) in (dict, list, tuple, int)


@pytest.mark.parametrize("holder", [lambda c: c, lambda c: list[c]], ids=["alone", "in a list"])
@pytest.mark.parametrize("converter", ["nothing", "the outer class", "the inner class"])
def test_an_upcaster_of_the_outer_class_answers_only_for_the_fields_that_it_converts(
    sqlite_store, holder, converter
):
    def held(value):
        return value if holder(int) is int else [value]

    new = make_dataclass("Order", [("total", holder(Cents))], namespace={"__version__": 2})

    @upcasts("Order", to=new)
    def renamed(data):
        return {"total": held({"amount": 500}) if converter == "the outer class" else data["price"]}

    old, upcasters = order_of(holder(Dollars)), [in_cents] * (converter != "nothing")
    read = reread(sqlite_store, old, old(held(Dollars(5))), new, renamed, *upcasters)

    as_stored = {"price": held({"amount": 5})}
    assert read == (as_stored if converter == "nothing" else new(held(Cents(500))))


def test_the_first_default_of_an_added_field_is_converted_with_its_class(sqlite_store):
    def order(*fields):
        return make_dataclass("Order", fields, frozen=True)

    def flow(kind):
        def quote(ctx: StepContext) -> kind:
            return kind()

        return workflow("flow", [step("quote", quote)])

    with Runtime([first := flow(order())], store=sqlite_store) as runtime:
        runtime.start(first, None, id="r").result(PATIENCE)
    Runtime([flow(order(("fee", Dollars, Dollars(5))))], store=sqlite_store).close()
    with Runtime([flow(order(("fee", Cents, Cents(0)))), in_cents], store=sqlite_store) as runtime:
        assert runtime.run("r").result(PATIENCE).results["quote"].fee == Cents(500)


def test_a_nested_class_is_upcast_before_the_class_in_its_field(sqlite_store):
    old = order_of(Dollars)
    new = make_dataclass("Order", [("total", Cents)], namespace={"__version__": 2})
    renamed = upcasts("Order", to=new)(lambda data: {"total": data["price"]})
    read = reread(sqlite_store, list[old], [old(Dollars(5))], list[new], renamed, in_cents)

    assert read == [new(Cents(500))]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("part", ["input", "argument", "result", "message"])
def test_an_open_run_waits_for_the_upcaster_of_a_replaced_class(sqlite_store, part, is_nested):
    def amount(value):
        return getattr(value, "price", value).amount

    def flow(money):
        money = order_of(type(money))(money) if is_nested or part == "message" else money
        values = dict.fromkeys(["input", "argument", "result", "message"], Free(0)) | {part: money}
        takes, argument, result, message = map(type, values.values())

        def quote(ctx: StepContext, price: argument) -> result:
            return values["result"]

        @workflow("invoice")
        async def invoice(run: RunContext, given: takes) -> int:
            price = await run.step(quote, values["argument"])
            sent = await run.receive(message)
            await run.receive(str)
            return sum(map(amount, (given, values["argument"], price, sent)))

        return invoice, values

    (old, values), (new, _) = flow(Dollars(5)), flow(Cents(500))
    with Runtime([old], store=sqlite_store) as runtime:
        runtime.start(old, values["input"], id="r").send(values["message"])
        runtime.drain(PATIENCE)
    with Runtime([new], store=sqlite_store) as runtime:
        runtime.run("r").send("go", block=False)
        runtime.drain(PATIENCE)
        assert runtime.status().components["invoice"].waiting_for_code
    with Runtime([new, in_cents], store=sqlite_store) as runtime:
        assert runtime.run("r").result(PATIENCE).value == 500


def test_a_step_with_a_new_function_keeps_its_result_under_its_name(sqlite_store):
    def quote(ctx: StepContext) -> list[Dollars]:
        return [Dollars(5)]

    def estimate(ctx: StepContext) -> list[Dollars]:
        return []

    def flow(action):
        @workflow("invoice")
        async def invoice(run: RunContext, _: None) -> list[Dollars]:
            prices = await run.step(action, name="quote")
            await run.receive(str)
            return prices

        return invoice

    with Runtime([old := flow(quote)], store=sqlite_store) as runtime:
        runtime.start(old, None, id="r")
        runtime.drain(PATIENCE)
    with Runtime([flow(estimate)], store=sqlite_store) as runtime:
        runtime.run("r").send("go")
        assert runtime.run("r").result(PATIENCE).value == [Dollars(5)]


class Ledger:
    @dataclass(frozen=True)
    class Signed:
        entry: int


@dataclass(frozen=True)
class Signed:
    by: str


class Desk:
    async def signature(self, run: RunContext) -> str:
        return (await run.receive(Signed)).by


@workflow("approval")
async def approval(run: RunContext, _: None) -> str:
    return f"{Ledger.Signed(1).entry} {await Desk().signature(run)}"


def test_a_message_that_a_method_receives_is_not_taken_for_a_class_of_the_same_name(sqlite_store):
    with Runtime([approval], store=sqlite_store, background=False) as web:
        web.start(approval, None, id="r").send(Signed("Cy"), block=False)
    with Runtime([approval], store=sqlite_store) as worker:
        assert worker.run("r").result(PATIENCE).value == "1 Cy"

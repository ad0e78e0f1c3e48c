"""A resent command raises the same refusal as the first time that it was sent."""

import asyncio
import enum
import pickle
from contextlib import contextmanager
from dataclasses import FrozenInstanceError, dataclass
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

from sagacity import (
    BY_ROOT,
    Aggregate,
    DeadLettered,
    EventRouter,
    ProcessManager,
    Projector,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    StepContext,
    StepFailed,
    applies,
    handles,
    workflow,
)
from sagacity.domains.bank import Account, OpenAccount, Withdraw
from sagacity.testing import Scenario, Simulation
from tests.logbook import Fault, Write, Written, logbook, running


@dataclass(frozen=True)
class Money:
    amount: Decimal


class Refused(Rejected):
    pass


class NoFunds(Refused):
    """A refusal with its own constructor and attributes, one of which cannot be stored."""

    code = "no_funds"

    def __init__(self, missing: Money):
        super().__init__(f"{missing.amount} is missing")
        self.missing, self.tries, self.session = missing, [Decimal("1.0")], object()


def refusal(store, error):
    Log = logbook(x=Fault(error=error))
    with running(store, Log) as runtime, pytest.raises(Rejected) as raised:
        runtime.ref(Log, "a").ask(Write("x"), command_id="once")
    return raised.value


def test_it_has_the_same_class_and_the_attributes_that_can_be_stored(store):
    first, again = refusal(store, NoFunds(Money(Decimal(5)))), refusal(store, None)

    assert (type(again), str(again), again.code) == (NoFunds, str(first), "no_funds")
    assert (again.missing, again.tries) == (Money(Decimal(5)), [Decimal("1.0")])
    assert not hasattr(again, "session")


def test_a_class_is_told_from_its_namesake_in_another_module(sqlite_store):
    ours, theirs = (type("Closed", (Rejected,), {"__module__": name}) for name in "ab")
    refusal(sqlite_store, ours("closed"))

    assert type(refusal(sqlite_store, theirs("closed"))) is ours


def test_a_class_that_is_gone_gives_way_to_its_base(sqlite_store):
    gone = type("Gone", (Refused,), {})
    refusal(sqlite_store, gone("no", "gone"))
    gone.__qualname__ = "Renamed"
    again = refusal(sqlite_store, None)

    assert (type(again), again.code, again.reason) == (Refused, "gone", "no")


def test_a_class_may_be_one_of_pythons_errors_too(sqlite_store):
    class Denied(Rejected, PermissionError): ...

    assert [type(refusal(sqlite_store, Denied("no"))) for _ in range(2)] == [Denied, Denied]


class Card:
    """A value that cannot be stored."""

    last4 = "4242"


class Code(str, enum.Enum):  # noqa: UP042
    CLOSED = "closed"


@dataclass(frozen=True)
class SoldOut(Refused):
    left: int


@dataclass(frozen=True, slots=True)
class Taken(Refused):
    by: UUID


@pydantic.dataclasses.dataclass(frozen=True)
class TooMany(Rejected):
    most: int

    def __post_init__(self):
        Rejected.__init__(self, f"at most {self.most}", "too_many")


@dataclass(frozen=True)
class Declined(Rejected):
    card: Card

    def __str__(self):
        return f"card {self.card.last4} is declined"


class Computed(Rejected):
    __slots__ = ("card", "tries")

    def __new__(cls, *, card):
        return super().__new__(cls)

    def __init__(self, *, card):
        super().__init__("unused", "unused")
        self.card, self.tries = card, 3

    def __init_subclass__(cls, *, status):
        cls.status = status

    reason = property(lambda self: f"{self.card.last4} has expired")
    code = property(lambda self: f"expired_{self.card.last4}")


class Unprintable(Rejected):
    code = property(lambda self: 1 / 0)

    def __str__(self):
        raise ZeroDivisionError


@dataclass
class Status(Rejected):
    code: int


class Denied(Rejected, PermissionError): ...


ODD = [
    (lambda: SoldOut(1), {"left": 1}, "1"),
    (lambda: Taken(by=UUID(int=7)), {"by": UUID(int=7)}, ""),
    (lambda: TooMany(4), {"most": 4, "code": "too_many"}, "at most 4"),
    (lambda: Declined(Card()), {}, "card 4242 is declined"),
    (
        lambda: Computed(card=Card()),
        {"tries": 3, "reason": "4242 has expired", "code": "expired_4242"},
        "unused",
    ),
    (lambda: Unprintable("no"), {"reason": "no", "code": "rejected"}, "no"),
    (lambda: Status(404), {"code": 404}, "404"),
    (lambda: Denied("no", code=Code.CLOSED), {"code": "closed", "errno": None}, "no"),
]
odd_refusals = pytest.mark.parametrize(("make", "attributes", "text"), ODD)


@contextmanager
def passing_through():
    yield


def summary(error, attributes):
    return type(error).__name__, str(error), {name: getattr(error, name) for name in attributes}


def test_an_odd_class_keeps_its_text_and_attributes_at_a_resend(store):
    for index, (make, attributes, text) in enumerate(ODD):
        Log = logbook(x=Fault(error=make()))
        with running(store, Log) as runtime:
            for _ in range(2):
                with pytest.raises(type(make())) as raised, passing_through():
                    runtime.ref(Log, index).ask(Write("x"), command_id="once", timeout=5)
        assert summary(raised.value, attributes) == (type(make()).__name__, text, attributes)
        assert type(make()).__name__ in repr(raised.value)


@odd_refusals
def test_an_odd_class_passes_from_a_step_through_a_body_to_the_caller(make, attributes, text):
    def refuse(ctx: StepContext) -> None:
        with passing_through():
            raise make()

    @workflow("flow")
    async def flow(run: RunContext, _: None) -> None:
        with passing_through():
            await run.step(refuse)

    with Simulation([flow]) as sim:
        result = sim.start(flow, None).result()

    assert isinstance(result.refusal, type(make()))
    assert text in result.error
    assert summary(result.refusal, attributes)[1:] == (text, attributes)


def test_a_frozen_refusal_takes_a_note_and_its_fields_stay_frozen():
    error = SoldOut(1)
    error.add_note("at the gala")

    assert error.__notes__ == ["at the gala"]
    with pytest.raises(FrozenInstanceError):
        error.left = 2


def test_a_refusal_that_has_lost_an_attribute_can_be_pickled(sqlite_store):
    refusal(sqlite_store, Declined(Card()))
    copy = pickle.loads(pickle.dumps(refusal(sqlite_store, None)))

    assert isinstance(copy, Declined)
    assert str(copy) == "card 4242 is declined"


def group(*members):
    return ExceptionGroup("checks", members)


@pytest.mark.parametrize(
    ("error", "kind", "code", "reason"),
    [
        (group(group(Refused("late", "late"))), Refused, "late", "late"),
        (group(Refused("a", "x"), group(Refused("b", "x"))), Refused, "x", "a; b"),
        (group(Refused("a", "x"), Rejected("b", "y")), Rejected, "rejected", "a; b"),
        (group(SoldOut(1), SoldOut(2)), SoldOut, "rejected", "SoldOut: 1; SoldOut: 2"),
    ],
)
def test_a_group_of_refusals_is_a_refusal_of_the_class_that_they_share(
    sqlite_store, error, kind, code, reason
):
    for raised in (refusal(sqlite_store, error), refusal(sqlite_store, None)):
        assert (type(raised), raised.code, raised.reason, str(raised)) == (
            kind,
            code,
            *[reason] * 2,
        )


@dataclass(frozen=True)
class Check:
    fails_in: str


class Form(Aggregate, domain="form", retry=Retry(attempts=1)):
    @handles
    def check(self, command: Check) -> Check:
        if command.fails_in == "rules":
            raise group(Rejected("no name"), Rejected("no age"))
        if command.fails_in == "code":
            raise group(Rejected("no name"), group(KeyError("age")))
        return command

    @applies
    def checked(self, event: Check) -> None:
        raise group(Rejected("too late"))


def test_a_scenario_takes_a_group_of_refusals_for_a_refusal():
    Scenario(Form).when(Check("rules")).then_rejected(reason="no name; no age")


@pytest.mark.parametrize(
    ("fails_in", "named"),
    [("code", r"Rejected \(rejected\): no name; KeyError: 'age'"), ("applies", "only a handler")],
)
def test_any_other_group_is_a_failure_that_says_why(fails_in, named):
    with running(":memory:", Form) as runtime, pytest.raises(DeadLettered, match=named):
        runtime.ref(Form, "a").ask(Check(fails_in))


def subscribers(source, fail):
    class Manager(ProcessManager, name="manager", sources=[source], key=BY_ROOT):
        @handles
        def written(self, event: Written) -> None:
            fail()

    class View(Projector, name="view", sources=[source]):
        @handles
        def written(self, event: Written) -> None:
            fail()

    saga = EventRouter("saga", source=source).on(Written, lambda event: fail())
    return {"saga": saga, "process manager": Manager, "projector": View}


@pytest.mark.parametrize("kind", ["saga", "process manager", "projector"])
@pytest.mark.parametrize(("other", "attempts"), [(Rejected("b"), 1), (KeyError("b"), 3)])
def test_a_subscribers_group_of_refusals_is_not_retried(kind, other, attempts):
    def fail():
        raise group(Rejected("a"), other)

    with Simulation([log := logbook(), subscribers(log, fail)[kind]], retry=Retry(3)) as sim:
        sim.ref(log, "a").ask(Write("x"))
        sim.advance(3600)

        assert [letter.attempts for letter in sim.dead_letters.list()] == [attempts]


@pytest.mark.parametrize(("opens", "caught"), [(False, "Rejected"), (True, "StepFailed")])
def test_a_steps_group_of_refusals_is_in_doubt_only_if_a_command_was_accepted(
    sqlite_store, opens, caught
):
    async def withdraw(ctx, name):
        await ctx.ask(Account, name, Withdraw(5), block=False)

    async def pay(ctx: StepContext) -> None:
        if opens:
            await ctx.ask(Account, "bob", OpenAccount("Bob"), block=False)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(withdraw(ctx, "ann"))

    @workflow("flow")
    async def flow(run: RunContext, _: None) -> str:
        try:
            await run.step(pay)
        except (Rejected, StepFailed) as error:
            return "Rejected" if isinstance(error, Rejected) else "StepFailed"
        return "nothing"

    with Runtime([flow, Account], store=sqlite_store) as runtime:
        assert runtime.start(flow, None).result(timeout=10).value == caught

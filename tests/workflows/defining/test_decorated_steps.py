"""Steps and compensations work behind decorators, and as mocks."""

from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING
from unittest import mock

import pytest

from sagacity import (
    DeadLettered,
    DefinitionError,
    Rejected,
    RunContext,
    Runtime,
    SagaState,
    StepContext,
    step,
    workflow,
)
from tests.logbook import PATIENCE

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


@dataclass(frozen=True)
class Price:
    cents: int


def plain(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def awaiting(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        result = function(*arguments)
        return await result if asyncio.iscoroutine(result) else result

    return wrapper


def blocking(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return asyncio.run(awaiting(function)(*arguments))

    return wrapper


class Timed:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *arguments):
        return self.__wrapped__(*arguments)


class Awaiting(Timed):
    def __init__(self, function):
        super().__init__(function)
        self.func = function

    async def __call__(self, *arguments):
        return await awaiting(self.func)(*arguments)


class Holding:
    def __init__(self, func):
        self.func = func

    def __call__(self, *arguments):
        return self.func(*arguments)


DECORATORS = {
    "holding": Holding,
    "plain": plain,
    "awaiting": awaiting,
    "blocking": blocking,
    "class": Timed,
    "async class": Awaiting,
    "stacked": lambda function: plain(Timed(functools.partial(function))),
    "autospec": lambda function: mock.create_autospec(function, side_effect=function),
}
decorators = pytest.mark.parametrize("decorate", DECORATORS.values(), ids=DECORATORS)
kinds = pytest.mark.parametrize("is_async", [False, True])


def refuse(ctx: StepContext) -> None:
    raise Rejected("no")


def result_of(flow, input):
    with Runtime([flow], store=":memory:") as runtime:
        return runtime.start(flow, input).result(PATIENCE)


def calling(action, *arguments):
    @workflow("calling")
    async def flow(run: RunContext, _: None) -> Price:
        return await run.step(action, *arguments, name="act")

    return flow


@kinds
@decorators
def test_a_function_workflow_runs_and_undoes_a_decorated_step(decorate, is_async):
    undone = []

    def double(ctx: StepContext, price: Price) -> Price:
        return Price(price.cents * 2)

    def undo(ctx: StepContext, result: Price | None, price: Price) -> None:
        undone.append((result, price))

    action, compensate = (decorate(awaiting(f) if is_async else f) for f in (double, undo))

    @workflow("doubling")
    async def doubling(run: RunContext, price: Price) -> None:
        await run.step(action, price, compensate=compensate, name="double")
        await run.step(refuse)

    assert result_of(doubling, Price(21)).state is SagaState.FAILED
    assert undone == [(Price(42), Price(21))]


@kinds
@decorators
def test_a_list_workflow_runs_and_undoes_a_decorated_step(decorate, is_async):
    undone = []

    def double(ctx: StepContext[Price]) -> Price:
        return Price(ctx.input.cents * 2)

    def undo(ctx: StepContext[Price], result: Price | None) -> None:
        undone.append(result)

    action, compensate = (decorate(awaiting(f) if is_async else f) for f in (double, undo))
    flow = workflow("doubling", [step("double", action, compensate), step("refuse", refuse)])

    assert result_of(flow, Price(21)).state is SagaState.FAILED
    assert undone == [Price(42)]


def supplying(call):
    return lambda function: functools.wraps(function)(lambda *given: call(function, *given))


@supplying(lambda function, *given: function(*given, session="s"))
def by_keyword(ctx: StepContext, cents: int, *, session: Session) -> Price:
    return Price(cents)


@supplying(lambda function, *given: function(*given, "s"))
def last(ctx: StepContext, cents: int, session: str) -> Price:
    return Price(cents)


@supplying(lambda function, *given: function("s", *given))
def first(session: str, context: StepContext, cents: int) -> Price:
    return Price(cents)


@supplying(lambda function, ctx, *given: function(ctx, "s", *given))
def after_the_context(ctx: StepContext, session: Session, cents: int) -> Price:
    return Price(cents)


@supplying(lambda function, *given: function(*given, session="s"))
async def awaited(ctx: StepContext, cents: int, session) -> Price:
    return Price(cents)


@pytest.mark.parametrize("action", [by_keyword, last, first, after_the_context, awaited])
def test_a_decorator_may_supply_an_argument(action):
    assert result_of(calling(action, 5), None).value == Price(5)


class Gateway:
    async def charge(self, ctx: StepContext, cents: int) -> Price:
        raise AssertionError("the mock stands in for this")


def test_a_method_of_a_mocked_class_is_a_step():
    gateway = mock.create_autospec(Gateway, instance=True)
    gateway.charge.return_value = Price(7)

    assert result_of(calling(gateway.charge, 5), None).value == Price(7)


def bare(ctx, cents) -> Price: ...


def hiding(function):
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@pytest.mark.parametrize(
    ("action", "arguments", "complaint"),
    [
        (Timed(bare), [5], "step bare has no annotation for cents"),
        (hiding(last), [5], r"no annotation for \*arguments.* functools.wraps"),
        (by_keyword, [5, 6], "by_keyword must take"),
    ],
)
def test_the_error_names_what_a_decorated_step_really_lacks(action, arguments, complaint):
    with pytest.raises(DeadLettered, match=complaint):
        result_of(calling(action, *arguments), None)


def test_a_decorated_compensation_that_takes_too_little_is_refused_at_open():
    flow = workflow("flow", [step("a", refuse, Timed(refuse))])
    with pytest.raises(DefinitionError, match=r"must take \(context, result\)"):
        Runtime([flow], store=":memory:")

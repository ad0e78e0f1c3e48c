"""Replaying a run after its code has changed, or with a body that is not deterministic."""

import asyncio
import decimal
import gc
import random
import re
import sys
import warnings
from contextlib import aclosing, nullcontext, suppress
from dataclasses import make_dataclass
from datetime import datetime
from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import given

from sagacity import (
    DeadLettered,
    DefinitionError,
    Limit,
    Rejected,
    RunContext,
    SagaState,
    StepContext,
    upcasts,
    workflow,
)
from sagacity.testing import Plan, Simulation, SimulationFailure, schedules
from tests.logbook import PATIENCE, Write, eventually, logbook, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, do, flow, started, undoable
from tests.workflows.scripted import Script, opened


def paused(store, body):
    """Start the run "r" with this body, and leave it waiting for a message."""
    with opened(store, definition := flow(body), Script()) as runtime:
        runtime.start(definition, None, id="r")
        runtime.drain(PATIENCE)


def resumed(store, body):
    """Resume "r" with another body. Return the steps called, and the dead letters' errors."""
    with opened(store, flow(body), script := Script()) as runtime:
        runtime.run("r").send(Yes(), block=False)
        eventually(lambda: runtime.run("r").state.is_terminal or runtime.dead_letters.list())
        return script.calls, [letter.error for letter in runtime.dead_letters.list()]


async def original(run):
    await undoable(run, "a")
    await run.receive(Yes)
    await undoable(run, "b")


async def other_argument(run):
    await undoable(run, "a", 1)


async def other_step(run):
    await undoable(run, "z")


async def inserted(run):
    await undoable(run, "a")
    await undoable(run, "z")
    await run.receive(Yes)


async def shortened(run):
    await undoable(run, "a")


async def catching(run):
    try:
        await undoable(run, "z")
    except BaseException:
        await undoable(run, "y")


@pytest.mark.parametrize(
    ("body", "recorded", "asked"),
    [
        (other_argument, "a('a', 0)", "a('a', 1)"),
        (other_step, "a('a', 0)", "z('z', 0)"),
        (catching, "a('a', 0)", "z('z', 0)"),
        (inserted, "receive(['Yes'], None)", "z('z', 0)"),
        (shortened, "receive(['Yes'], None)", "nothing"),
    ],
)
def test_a_mismatch_runs_nothing_and_names_both(sqlite_store, body, recorded, asked):
    paused(sqlite_store, original)
    calls, (error,) = resumed(sqlite_store, body)

    assert calls == []
    assert f"recorded {recorded}, where its code now asks for {asked}." in error


def test_a_mismatched_run_goes_on_once_its_code_is_back(store):
    paused(store, original)
    resumed(store, other_step)
    with opened(store, flow(original), script := Script(), claim_time=0.2) as runtime:
        runtime.dead_letters.replay()

        assert runtime.run("r").result(PATIENCE).state is SagaState.COMPLETED
        assert script.calls == ["b"]


def test_what_comes_after_the_recorded_operations_may_change(store):
    async def changed(run):
        await undoable(run, "a", timeout=5)
        await run.receive(Yes)
        await undoable(run, "z")

    paused(store, original)

    assert resumed(store, changed) == (["z"], [])


def test_a_patch_is_false_only_for_a_run_that_passed_it_under_older_code(store):
    async def changed(run):
        if run.patched("passed"):
            await undoable(run, "x")
        await undoable(run, "a")
        await run.receive(Yes)
        if run.patched("ahead"):
            await undoable(run, "y")

    paused(store, original)
    assert resumed(store, changed) == (["y"], [])

    with opened(store, definition := flow(changed), script := Script()) as runtime:
        runtime.start(definition, None, id="new")
        runtime.drain(PATIENCE)
    with opened(store, definition, script) as runtime:
        runtime.run("new").send(Yes())
        runtime.drain(PATIENCE)
    assert script.calls == ["x", "a", "y"]


def test_the_types_of_steps_evolve_as_events_do(store):
    def version(cls, make):
        def quote(ctx: StepContext, price: cls) -> cls:
            return price

        async def body(run):
            price = await run.step(quote, make())
            await run.receive(Yes)
            return repr(price)

        return flow(body)

    Old = make_dataclass("Price", [("units", int)])
    New = make_dataclass("Price", [("cents", int), ("note", str, "")])
    with running(store, old := version(Old, lambda: Old(7))) as runtime:
        runtime.start(old, None, id="r")
        runtime.drain(PATIENCE)
    to_cents = upcasts("Price", to=New)(lambda data: {"cents": data["units"] * 100})
    with running(store, version(New, lambda: New(700)), to_cents) as runtime:
        runtime.run("r").send(Yes())

        assert runtime.run("r").result(PATIENCE).value == "Price(cents=700, note='')"


@workflow("deployed")
async def older(run: RunContext, input: None) -> str:
    return await run.step(do, "a")


@workflow("deployed")
async def newer(run: RunContext, input: None) -> str:
    return await run.step(do, "a") + await run.step(do, "b")


@quick(examples(60))
@given(schedules(crashes=False, slow_steps=False))
def test_older_code_leaves_alone_the_runs_that_newer_code_has_started(schedule):
    plan = Plan(**{**vars(schedule), "faults": [*schedule.faults, ("old_code", 0)]})
    with Simulation([newer], plan, previous=[older], services=[Script()]) as sim:
        runs = [sim.start(newer, None) for _ in range(3)]

        assert [run.result().value for run in runs] == ["AB"] * 3


async def passes_the_time(run):
    await run.step(do, str(datetime.now()))


async def returns_a_random_number(run):
    await run.step(do, "a")
    return random.getrandbits(60)


@pytest.mark.parametrize("body", [passes_the_time, returns_a_random_number])
def test_the_simulation_finds_a_body_that_does_not_do_the_same_twice(body):
    with pytest.raises(SimulationFailure, match="replay"), started(flow(body)):
        pass


Log = logbook()


def unannotated(ctx, amount):
    pass


def no_result(ctx, amount: int):
    pass


async def hiding(awaitable):
    try:
        await awaitable()
    except BaseException:
        return


async def forgets_then_goes_on(run):
    run.step(do, "a")
    await run.step(do, "b")


async def forgets_at_the_end(run):
    run.sleep(1)


async def awaits_twice(run):
    await (operation := run.sleep(0))
    await operation


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda run: asyncio.sleep(1), r"run\.sleep"),
        (lambda run: asyncio.sleep(0), r"run\.sleep"),
        (lambda run: hiding(lambda: asyncio.sleep(1)), r"run\.sleep"),
        (lambda run: hiding(lambda: asyncio.gather(run.sleep(1))), r"run\.gather"),
        (lambda run: hiding(lambda: asyncio.wait_for(run.sleep(1), 1)), r"run\.sleep"),
        (lambda run: hiding(lambda: asyncio.to_thread(print)), r"run\.step"),
        (forgets_then_goes_on, "do was never awaited"),
        (forgets_at_the_end, "sleep was never awaited"),
        (awaits_twice, "awaited twice"),
        (lambda run: run.step(unannotated, 1), "no annotation for amount"),
        (lambda run: run.step(no_result, 1), r"def no_result\(ctx: StepContext, amount: ...\) ->"),
        (lambda run: run.step(do(None, "a")), r"run\.step\(action, argument\)"),
        (lambda run: run.step(do), r"do must take"),
        (lambda run: run.step(do, "a", compensate=lambda ctx: 0), r"must take \(ctx, result"),
        (lambda run: run.step(do, 1), "str"),
        (lambda run: run.step(do, "a", limit=Limit("x", concurrency=1)), "components"),
        (lambda run: run.gather([run.sleep(1)]), r"run\.gather\(\*branches\)"),
        (lambda run: run.receive(Yes()), "takes a class"),
        (lambda run: run.sleep(datetime(2030, 1, 1)), "zone"),
        (lambda run: run.ask(Log, "a", Yes()), "Write"),
    ],
)
def test_a_mistake_in_a_body_gets_an_error_that_shows_the_right_call(body, advice):
    definition = flow(body)
    with running(":memory:", Log, definition) as runtime, warnings.catch_warnings(action="ignore"):
        with suppress(DeadLettered):
            runtime.start(definition, None)
        (letter,) = eventually(runtime.dead_letters.list)
        gc.collect()

        assert re.search(advice, letter.error), letter.error
        assert list(runtime.events(type="StepStarted")) == []


def test_a_call_to_the_runtime_in_a_body_names_the_call_to_use():
    async def body(run):
        runtime.ref(Log, "a").ask(Write("x"))

    with running(":memory:", Log, definition := flow(body)) as runtime:
        with pytest.raises(DeadLettered, match=r"await run\.ask"):
            runtime.start(definition, None)
        assert list(runtime.events(domain="log")) == []


def test_a_run_cannot_be_used_from_a_step():
    async def body(run):
        def sneak(ctx: StepContext) -> None:
            run.sleep(1)

        await run.step(sneak)

    with started(flow(body)) as (_, run):
        assert "only in the workflow's body" in run.result().error


def test_a_definition_that_cannot_work_is_refused_with_its_right_form():
    async def bare(run, input):
        raise Rejected("no")

    with pytest.raises(DefinitionError, match=r'@workflow\("name"\)'):
        workflow(bare)
    with pytest.raises(DefinitionError, match="must be async"):
        workflow("plain")(lambda run, input: None)
    with pytest.raises(DefinitionError, match=r"async def bare\(run: RunContext, input: ...\)"):
        Simulation([workflow("bare")(bare)])


def test_a_body_and_each_branch_have_a_decimal_context_of_their_own():
    async def body(run):
        async def third(digits):
            decimal.getcontext().prec = digits
            await run.sleep(1)
            return str(decimal.Decimal(1) / 3)

        with decimal.localcontext(prec=4):
            thirds = await run.gather(third(1), third(2))
            await run.receive(Yes)
            return [*thirds, str(decimal.Decimal(1) / 3)]

    with decimal.localcontext(prec=9), started(flow(body)) as (sim, run):
        sim.advance(1)
        sim.crash()
        gc.collect()
        assert decimal.getcontext().prec == 9
        run.send(Yes())

        assert run.result().value == ["0.3", "0.33", "0.3333"]


@pytest.fixture
def unclosable():
    """Silence Python's complaint about a coroutine that catches `GeneratorExit`."""
    with patch("sys.unraisablehook", lambda _: None):
        yield
        gc.collect()


def test_a_body_that_catches_everything_can_still_be_evicted(unclosable):
    async def body(run):
        while True:
            try:
                return (await run.receive(Yes)).by
            except BaseException:
                continue

    with started(flow(body)) as (sim, run):
        sim.crash()
        gc.collect()
        run.send(Yes("cfo"))

        assert run.result().value == "cfo"


@pytest.mark.parametrize(
    ("mistake", "caught", "cause"),
    [
        (lambda run: run.step(do, name="a", seconds=1), BaseException, "must take"),
        (lambda run: run.step(do, "a", seconds=1), BaseException, "by position"),
        (lambda run: run.step(lambda ctx: None), BaseException, "a lambda lacks"),
        (lambda run: asyncio.sleep(1), Exception, "asyncio"),
    ],
)
def test_a_body_that_retries_a_mistake_for_ever_is_stopped(mistake, caught, cause, unclosable):
    async def body(run):
        while True:
            with suppress(caught):
                await mistake(run)

    with pytest.raises(SimulationFailure, match=cause), started(flow(body)):
        pass


@pytest.mark.parametrize("closes", [True, False])
def test_the_operations_in_the_finally_of_an_async_generator_are_never_skipped(closes):
    async def pages(run):
        try:
            yield await run.step(do, "open")
        finally:
            await run.step(do, "close")

    async def body(run):
        if closes:
            async with aclosing(pages(run)) as opened:
                return await anext(opened)
        async for page in pages(run):
            return page

    refusal = nullcontext() if closes else pytest.raises(SimulationFailure, match="aclosing")
    with refusal, started(flow(body), script := Script()):
        pass

    assert script.calls == ["open", "close"][: 1 + closes]


def pay(ctx: StepContext, *, payee: str, client: object) -> None:
    pass


def test_what_a_body_binds_with_partial_is_compared_as_an_argument_is():
    payees = ["ann", "bo"]

    @workflow("paying")
    async def paying(run: RunContext, input: None) -> None:
        await run.step(partial(pay, payee=payees[0], client=sys))
        await run.receive(Yes)

    with Simulation([paying]) as sim:
        run = sim.start(paying, None)
        sim.drain()
        payees.reverse()
        sim.crash()

        with pytest.raises(SimulationFailure, match=r"pay\('ann'\).*pay\('bo'\)"):
            run.send(Yes())

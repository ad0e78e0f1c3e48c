"""A permit that waits for a worker is neither lost, nor used twice, nor waited for in vain."""

import asyncio
import threading

import pytest

from sagacity import (
    Config,
    Limit,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    SagaState,
    StepContext,
    workflow,
)
from sagacity.model import SECOND
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, eventually
from tests.workflows.bodies import undoable
from tests.workflows.leftovers import leftovers
from tests.workflows.scripted import Script

single = Limit("single", concurrency=1)
hourly = Limit("hourly", rate=1, per=3600)
each_second = Limit("each_second", rate=1, per=1)


class Calls:
    running = most = 0


async def occupy(ctx: StepContext) -> None:
    await asyncio.sleep(25)


async def call(ctx: StepContext) -> None:
    calls = ctx.resolve(Calls)
    calls.running += 1
    calls.most = max(calls.most, calls.running)
    await asyncio.sleep(20)
    calls.running -= 1


@workflow("busy")
async def busy(run: RunContext, is_limited: bool) -> None:
    await (run.step(call, limit=single) if is_limited else run.step(occupy))


@workflow("other")
async def other(run: RunContext, _: int) -> None:
    await run.step(call, limit=single)


def test_a_limit_holds_when_the_clock_steps_back_while_a_permit_waits_for_a_worker():
    calls = Calls()
    with Simulation([single, busy, other], config=Config(async_jobs=2), services=[calls]) as sim:
        sim.start(busy, False), sim.start(busy, False)
        sim.advance(1)
        sim.start(busy, True)  # This run gets the permit, but no worker.
        sim.advance(0.5)
        sim.start(other, 0)  # This run has a worker as soon as it gets the permit.
        sim.advance(0.5)
        sim._world.ahead -= 60 * SECOND
        sim.advance(200)
    assert calls.most == 1


def test_erasing_a_run_that_waits_for_a_worker_gives_its_permit_back():
    with Simulation([single, busy], config=Config(async_jobs=1), services=[Calls()]) as sim:
        sim.start(busy, False)
        sim.start(busy, True, id="erased")
        sim.advance(1)
        assert sim.status().limits["single"].in_use == 1
        sim.erase(busy, "erased", reason="asked", force=True)
        sim.advance(1)
        assert sim.status().limits["single"].in_use == 0


class Deployed:
    amount = 1


def pay(ctx: StepContext, amount: int) -> None:
    ctx.resolve("paid").append(ctx.run_id)


@workflow("paying", retry=Retry(attempts=1))
async def paying(run: RunContext, _: int) -> None:
    await run.step(pay, Deployed.amount, limit=each_second)


@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_discarding_the_dead_letter_of_a_grant_cancels_the_run_and_runs_no_step(
    tmp_path, monkeypatch, is_rolled_back
):
    paid = []

    def opened():
        return Runtime([each_second, paying], store=tmp_path / "store.db", services={"paid": paid})

    with opened() as runtime:
        runtime.start(paying, 0, id="first").result()
        runtime.start(paying, 0, id="second")
    monkeypatch.setattr(Deployed, "amount", 2)
    with opened() as runtime:
        runtime.drain(10)
        (letter,) = runtime.dead_letters.list()
        assert letter.event_type == "PermitGranted"
    if is_rolled_back:
        monkeypatch.undo()
    with opened() as runtime:
        runtime.dead_letters.discard(letter.id)
        runtime.drain(10)
        assert runtime.run("second").state is SagaState.FAILED
        assert (paid, runtime.dead_letters.list()) == (["first"], [])


def work(ctx: StepContext) -> None: ...


@workflow("job")
async def stable(run: RunContext, _: int) -> None:
    await run.step(work)


@workflow("job")
async def canary(run: RunContext, _: int) -> None:
    await run.step(work, limit=hourly)


def test_runs_that_wait_for_a_limit_go_on_once_it_is_retired(store):
    options = {"store": store, "config": Config(claim_time=1, poll_interval=0.05)}
    with Runtime([stable], **options) as old:
        with Runtime([canary, hourly], **options) as new:
            new.start(canary, 0).result(timeout=20)
            new.start(canary, 0, id="waiting")
        old.retire("hourly", force=True)
        assert old.run("waiting").result(timeout=20).state is SagaState.COMPLETED


def test_erasing_an_ended_run_gives_back_the_permit_of_its_waiting_compensation(sqlite_store):
    gate, one = threading.Event(), Limit("one", concurrency=1)
    script = Script(undo_pay=[Rejected("no")], undo_block=[lambda: gate.wait(PATIENCE)])

    @workflow("failing")
    async def failing(run: RunContext, name: str) -> None:
        await undoable(run, name, limit=one if name == "pay" else None)
        raise Rejected("no")

    options = {"services": [script], "config": Config(workers=1)}
    with Runtime([failing, one], store=sqlite_store, **options) as runtime:
        runtime.start(failing, "pay", id="r").result(PATIENCE)
        runtime.start(failing, "block")
        eventually(lambda: "undo_block" in script.calls)
        runtime.dead_letters.replay(runtime.dead_letters.list()[0].id)
        eventually(lambda: [wait.kind for wait in runtime.run("r").waits()] == ["step"])
        runtime.erase(failing, "r", reason="asked", force=True)
        gate.set()
        runtime.drain(PATIENCE)

        assert leftovers(runtime) == {}


def test_a_step_with_no_limit_is_not_overtaken_by_every_later_step_that_has_one(sqlite_store):
    wide, order, gate = Limit("wide", concurrency=4), [], threading.Event()

    def note(ctx: StepContext, is_limited: bool) -> None:
        gate.wait(PATIENCE)
        ctx.resolve("order").append(is_limited)

    @workflow("mixed")
    async def mixed(run: RunContext, is_limited: bool) -> None:
        await run.step(note, is_limited, limit=wide if is_limited else None)

    options = {"services": {"order": order}, "config": Config(workers=2)}
    with Runtime([mixed, wide], store=sqlite_store, **options) as runtime:
        for number in range(100):
            runtime.start(mixed, number != 5)
        gate.set()
        runtime.drain(PATIENCE)

    assert order.index(False) < 50

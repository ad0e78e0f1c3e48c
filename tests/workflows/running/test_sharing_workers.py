"""Runs that wait for a worker get one in their order, and from a process with the right code."""

import asyncio
import threading
import time

import pytest

from sagacity import Config, Limit, RunContext, Runtime, SagaState, StepContext, step, workflow
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.journal import inbox
from sagacity.testing import Plan, Simulation
from tests.integrations.conftest import memory_engine
from tests.logbook import PATIENCE, Gate, eventually, running
from tests.workflows.leftovers import leftovers

provider = Limit("provider", concurrency=5)


def note(ctx: StepContext) -> None:
    ctx.resolve("order").append(ctx.run_id)


async def note_slowly(ctx: StepContext) -> None:
    note(ctx)
    await asyncio.sleep(12)


@workflow("calling")
async def calling(run: RunContext, is_limited: bool) -> None:
    await run.step(note_slowly, limit=provider if is_limited else None)


@workflow("writing")
async def writing(run: RunContext, is_transactional: bool) -> None:
    await run.step(note, transactional=is_transactional)


IDS = ["early0", "early1", "special", *(f"later{number}" for number in range(30))]


def test_a_step_with_a_permit_is_not_overtaken_for_ever_by_later_steps_that_are_slow():
    order = []
    options = {"config": Config(async_jobs=2), "services": {"order": order}}
    with Simulation([calling, provider], **options) as sim:
        for id in IDS:
            sim.start(calling, id == "special", id=id)
        sim.drain()
    assert order.index("special") < 8


def test_a_transactional_step_is_not_overtaken_by_later_plain_steps():
    order = []
    with memory_engine() as engine:
        metadata.create_all(engine)
        options = {"config": Config(workers=2), "services": {"order": order}}
        with Simulation([writing], database=Database(engine), **options) as sim:
            for id in IDS:
                sim.start(writing, id == "special", id=id, block=False)
            sim.drain()
    assert order.index("special") < 8


@workflow("mixed")
async def mixed(run: RunContext, is_long: bool) -> None:
    for _ in range(30 if is_long else 1):
        await run.step(note, transactional=not is_long)


def test_a_long_run_of_plain_steps_gives_its_worker_up_to_a_transactional_step(monkeypatch):
    # A plain step takes no virtual time, so the time for which a run keeps its worker never ends.
    monkeypatch.setattr("sagacity.engine.attempts.attempts._SLICE", 0)
    order = []
    with memory_engine() as engine:
        metadata.create_all(engine)
        options = {"config": Config(workers=1), "services": {"order": order}}
        with Simulation([mixed], database=Database(engine), **options) as sim:
            sim.start(mixed, True, id="long", block=False)
            sim.start(mixed, False, id="transactional", block=False)
            sim.drain()
    assert order.index("transactional") < 5


@workflow("pair")
async def pair(run: RunContext, _: int) -> None:
    await run.gather(run.step(note_slowly), run.step(note_slowly))


def test_queued_runs_whose_turns_are_put_off_do_not_take_a_slot_from_each_other_for_ever():
    options = {"config": Config(async_jobs=2), "services": {"order": []}}
    with Simulation([pair], Plan(order=1), **options) as sim:
        for number in range(6):
            sim.start(pair, number, block=False)
        sim.drain()
        assert sim.status().runs["pair"] == {"completed": 6}


def wait_at_gate(ctx: StepContext) -> None:
    assert ctx.resolve(threading.Event).wait(20)


@workflow("job")
async def old(run: RunContext, _: int) -> None:
    await run.step(wait_at_gate, timeout=25)


@workflow("job")
async def new(run: RunContext, _: int) -> None:
    await run.step(wait_at_gate)
    await run.sleep(0)


def test_older_code_leaves_the_queued_runs_of_newer_code_in_their_queue(store, monkeypatch):
    held, has_held, hold = [], threading.Event(), inbox.hold_for_code

    def counting(row, *args):
        held.append(row.key)
        has_held.set()
        hold(row, *args)

    monkeypatch.setattr(inbox, "hold_for_code", counting)
    gate, config = threading.Event(), Config(workers=2, poll_interval=0.05)
    options = {"store": store, "config": config, "services": [gate]}
    with Runtime([old], **options), Runtime([new], **options) as newer:
        runs = [newer.start(new, number) for number in range(30)]
        assert has_held.wait(20)
        gate.set()
        assert {run.result(timeout=30).state for run in runs} == {SagaState.COMPLETED}
    assert len(set(held)) < 10


def test_older_code_takes_the_queued_runs_of_newer_code_that_has_gone(store):
    gate, config = threading.Event(), Config(workers=1, poll_interval=0.05, claim_time=1)
    gate.set()
    options = {"store": store, "config": config, "services": [gate]}
    with Runtime([old], **options) as older:
        with Runtime([new], background=False, **options) as newer:
            ids = [newer.start(new, number).id for number in range(10)]
        assert {older.run(id).result(timeout=20).state for id in ids} == {SagaState.COMPLETED}
        older.drain(20)
        assert leftovers(older) == {}


@workflow("call")
async def old_call(run: RunContext, _: int) -> None:
    await run.step(note_slowly)


@workflow("call")
async def new_call(run: RunContext, _: int) -> None:
    await run.step(note_slowly)
    await run.sleep(0)


def test_runs_keep_their_places_in_the_queue_while_older_code_is_up():
    order, ids = [], [f"{number:02}" for number in range(12)]
    options = {"config": Config(async_jobs=2), "services": {"order": order}}
    plan = Plan(faults=[("old_code", 0)])
    with Simulation([new_call], plan, previous=[old_call], **options) as sim:
        for id in ids:
            sim.start(new_call, 0, id=id)
        sim.drain()
        assert leftovers(sim) == {}
    assert order == ids


def test_a_queued_run_is_listed_with_the_newest_revision_that_has_touched_it(store):
    @workflow("job")
    async def old(run: RunContext, _: int) -> None:
        await run.gather(run.step(wait_at_gate), run.receive(int))

    @workflow("job")
    async def new(run: RunContext, _: int) -> None:
        await run.gather(run.step(wait_at_gate), run.receive(int))
        await run.sleep(0)

    with Runtime([old], store=store, background=False) as older:
        older.start(old, 0, id="r")
    with Runtime([new], store=store, background=False) as newer:
        newer.run("r").send(1)
        with newer._store.read() as session:
            assert session.sql.fetch(int, "SELECT revision FROM queued_runs") == [1]


@pytest.mark.parametrize(("lead", "expected"), [(0, ["own", "other"]), (1.1, ["other", "own"])])
def test_a_process_gives_the_runs_that_it_queued_a_second_of_head_start(store, lead, expected):
    def visit(ctx: StepContext) -> None:
        gate() if ctx.run_id == "first" else order.append(ctx.run_id)

    gate, order, flow = Gate(), [], workflow("visits", [step("visit", visit)])
    with running(store, flow, background=False) as web, running(store, flow, workers=1) as worker:
        worker.start(flow, None, id="first")
        web.start(flow, None, id="other")
        queued = time.monotonic()
        eventually(lambda: time.monotonic() >= queued + lead)
        worker.start(flow, None, id="own")
        gate.open()
        worker.drain(PATIENCE)

    assert order == expected

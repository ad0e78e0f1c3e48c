"""The items that steps emit, and the streams that give them to readers."""

import asyncio
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given

from sagacity import (
    Config,
    Item,
    LimitExceeded,
    Overloaded,
    Rejected,
    Retry,
    RunContext,
    RunRemoved,
    Runtime,
    SagaState,
    StepContext,
    UnstorableValue,
    UsageError,
    WaitTimeout,
    step,
    workflow,
)
from sagacity.journal import items
from sagacity.journal.maintenance.copy_store import copy_store
from sagacity.testing import Plan, Simulation, schedules, step_context
from tests.logbook import PATIENCE
from tests.testing.search import examples, quick
from tests.workflows.bodies import flow, started
from tests.workflows.scripted import Script


async def count_slowly(ctx: StepContext, count: int) -> int:
    for number in range(count):
        ctx.emit(number)
        await asyncio.sleep(number % 2)
    return ctx.attempt


def count_quickly(ctx: StepContext, count: int) -> int:
    for number in range(count):
        ctx.emit(number)
    return ctx.attempt


@workflow("counting", keep=3600)
async def counting(run: RunContext, count: int) -> None:
    options = {"idempotent": True, "retry": Retry(attempts=50, delay=0.1)}
    await run.gather(
        run.step(count_slowly, count, **options), run.step(count_quickly, count, **options)
    )


@workflow("talk")
async def talk(run: RunContext, _: None) -> None:
    while count := await run.receive(int):
        await run.step(count_quickly, count)


def values(stream):
    return [item.value for item in stream]


def stored(runtime):
    with runtime._host.store.read() as session:
        sql = "SELECT count(*) FROM items UNION ALL SELECT count(*) FROM item_heads"
        return sum(session.sql.fetch(int, sql))


def test_readers_in_another_runtime_get_items_while_the_step_runs_and_then_the_end(store):
    was_read = threading.Semaphore(0)

    def speak(ctx: StepContext) -> None:
        for value in "a", {"price": Decimal("1.5")}, b"x" * 20_000:
            ctx.emit(value)
            assert all(was_read.acquire(timeout=PATIENCE) for _ in range(2))

    def read(run):
        return [was_read.release() or item for item in run.stream(timeout=PATIENCE)]

    async def read_on_loop(run):
        return [was_read.release() or item async for item in run.stream(timeout=PATIENCE)]

    flow = workflow("speech", [step("speak", speak)])
    with Runtime([flow], store=store) as worker, Runtime([], store=store) as reader:
        run = reader.run(worker.start(flow, None).id)
        with ThreadPoolExecutor() as pool:
            first, second = pool.submit(read, run), asyncio.run(read_on_loop(run))
        assert first.result() == second
        assert second == [
            Item(1, "speak", 1, "a"),
            Item(2, "speak", 1, {"price": Decimal("1.5")}),
            Item(3, "speak", 1, b"x" * 20_000),
        ]
        assert first.result()[1].value is not second[1].value
        assert (list(run.stream(after=2)), list(run.stream(after=9))) == (second[2:], [])


def test_a_thread_that_outruns_the_store_loses_no_item_and_a_copy_keeps_all(store, tmp_path):
    with Runtime([talk], store=store) as runtime:
        run = runtime.start(talk, None, id="long")
        run.send(12_000)
        run.send(0)
        assert values(run.stream(timeout=PATIENCE)) == [*range(12_000)]
        runtime.drain(PATIENCE)
    copy = str(tmp_path / "copy.db")
    assert copy_store(store, copy)["items"] == 12_000
    with Runtime([talk], store=copy) as runtime:
        assert values(runtime.run("long").stream(after=11_998)) == [11_998, 11_999]


def test_erasing_a_run_deletes_its_items_and_tells_a_waiting_reader(store):
    with Runtime([talk], store=store) as runtime, ThreadPoolExecutor() as pool:
        (run := runtime.start(talk, None)).send(2)
        stream = iter(run.stream(timeout=PATIENCE))
        assert values(islice(stream, 2)) == [0, 1]
        waiting = pool.submit(next, stream)
        runtime.erase(talk, run.id, reason="asked to", force=True)
        with pytest.raises(RunRemoved, match="was erased"):
            waiting.result()
        assert stored(runtime) == 0


def test_the_step_of_an_erased_run_stores_no_more_items():
    with Simulation([counting]) as sim:
        run = sim.start(counting, 20)
        sim.advance(3)
        sim.erase(counting, run.id, reason="asked to", force=True)
        sim.advance(20)
        assert stored(sim) == 0


def test_items_expire_with_their_run():
    with Simulation([counting]) as sim:
        run = sim.start(counting, 3)
        assert len(values(run.stream())) == 6
        sim.advance(7200)
        with pytest.raises(RunRemoved, match="has expired") as raised:
            list(run.stream())
        assert (raised.value.state, stored(sim)) == (SagaState.COMPLETED, 0)


def test_the_readers_of_quiet_runs_cause_no_read_of_those_runs(store, monkeypatch):
    asked, standings = [], items.standings

    def note(session, runs):
        asked.extend(run.key for run in runs)
        return standings(session, runs)

    async def follow(worker, reader):
        ids = [worker.start(talk, None).id for _ in range(20)]
        quiet = [aiter(reader.run(id).stream()) for id in ids]
        waits = [asyncio.ensure_future(anext(each)) for each in quiet]
        run = worker.start(talk, None, id="busy")
        stream = aiter(reader.run("busy").stream(timeout=PATIENCE))
        for round in range(5):
            waiting = asyncio.ensure_future(anext(stream, None))
            await asyncio.sleep(0)
            if round == 2:
                asked.clear()
            await run.send(int(round < 4), block=False)
            assert (await waiting is None) == (round == 4)
        assert not any(each.done() for each in waits)
        assert set(asked) == {"busy"}

    monkeypatch.setattr(items, "standings", note)
    with Runtime([talk], store=store) as worker, Runtime([], store=store) as reader:
        asyncio.run(follow(worker, reader))


def test_a_reader_is_told_of_a_timeout_a_bad_argument_and_a_close(sqlite_store):
    with ThreadPoolExecutor() as pool, Runtime([talk], store=sqlite_store) as runtime:
        run = runtime.start(talk, None)
        waiting = pool.submit(list, run.stream())
        with pytest.raises(WaitTimeout, match="has no item after 0"):
            list(run.stream(timeout=0.02))
        for options in {"after": -1}, {"after": "3"}, {"timeout": 0}:
            with pytest.raises(ValueError, match=f"{next(iter(options))}= "):
                run.stream(**options)
    assert isinstance(waiting.exception(), UsageError)


def test_a_step_can_neither_read_its_own_stream_nor_emit_after_its_end():
    contexts = []

    def peek(ctx: StepContext) -> None:
        contexts.append(ctx)
        list(sim.run(ctx.run_id).stream())

    with Simulation([flow := workflow("peeking", [step("peek", peek)])]) as sim:
        assert "cannot read its own run's stream" in sim.start(flow, None).result().error
        with pytest.raises(UsageError, match="has ended"):
            contexts[0].emit("late")


def test_emit_on_an_event_loop_refuses_what_memory_cannot_hold():
    async def flood(ctx: StepContext) -> int:
        for count in range(100):
            try:
                ctx.emit(bytes(1_000_000))
            except Overloaded:
                return count
        return 0

    with Simulation([flow := workflow("flood", [step("flood", flood)])]) as sim:
        run = sim.start(flow, None)
        assert run.result().results["flood"] == sum(1 for _ in run.stream()) == 34


def test_a_value_that_cannot_be_stored_raises_at_the_call():
    ctx = step_context(on_emit=(emitted := []).append)
    ctx.emit(value := {"words": ["a"]})
    value["words"].append("b")
    for bad in object(), {"inner": print}:
        with pytest.raises(UnstorableValue, match="emit takes a dataclass"):
            ctx.emit(bad)
    with pytest.raises(LimitExceeded):
        ctx.emit("x" * 20_000_000)
    assert emitted == [{"words": ["a"]}]


def check_stream(schedule):
    """Each attempt's items come once and in order, and a step that succeeded has them all."""
    with Simulation([counting], schedule) as sim:
        run, found = sim.start(counting, 5), []
        while not run.state.is_terminal or not found:
            try:
                for item in run.stream(found[-1].position if found else 0, timeout=60):
                    found.append(item)
            except WaitTimeout:
                continue
        results = run.result().results
        whole = list(run.stream())
        assert found == whole[: len(found)]
        assert [item.position for item in whole] == [*range(1, len(whole) + 1)]
        by_attempt = defaultdict(list)
        for item in found:
            by_attempt[item.step, item.attempt].append(item.value)
        assert all(some == [*range(len(some))] for some in by_attempt.values())
        assert [len(by_attempt[each]) for each in results.items()] == [5, 5]


@quick(examples(25))
@given(schedule=schedules())
def test_under_any_schedule_items_come_once_in_order_and_before_their_result(schedule):
    check_stream(schedule)


@pytest.mark.parametrize("first", range(1, 6))
@pytest.mark.parametrize("fault", ["unknown_commit", "write_error"])
def test_items_are_stored_once_when_commits_fail_in_a_row(first, fault):
    check_stream(Plan(faults=[("unknown_commit", first), (fault, first + 1)]))


async def dictate(ctx: StepContext) -> None:
    for number in range(1_000_000 if ctx.attempt == 1 else 3):
        ctx.emit(number)
        ctx.heartbeat()
        await asyncio.sleep(0.002)


dictation = workflow(
    "dictation", [step("dictate", dictate, idempotent=True, timeout=0.6, retry=Retry(delay=0.01))]
)
VICTIM = """
import sys
from sagacity import Config, Runtime
from tests.workflows.running.test_streams import dictation
runtime = Runtime([dictation], store=sys.argv[1], config=Config(claim_time=0.6))
runtime.run("letter").result(60)
"""


def test_a_stream_goes_on_after_its_process_is_killed_while_it_emits_and_heartbeats(store):
    with Runtime([dictation], store=store, background=False) as reader:
        stream = iter(reader.start(dictation, None, id="letter").stream(timeout=PATIENCE))
        command = [sys.executable, "-c", VICTIM, store]
        with subprocess.Popen(command, cwd=Path(__file__).parents[3]) as victim:
            try:
                found = list(islice(stream, 350))  # These take longer than the step's timeout.
            finally:
                victim.kill()
        assert victim.returncode == -signal.SIGKILL
        with Runtime([dictation], store=store, config=Config(claim_time=0.6)) as heir:
            found += stream
            assert heir.run("letter").result(PATIENCE).state is SagaState.COMPLETED
    before = len(found) - 3
    assert before >= 350
    assert [(item.position, item.attempt, item.value) for item in found] == [
        *((number + 1, 1, number) for number in range(before)),
        *((before + number + 1, 2, number) for number in range(3)),
    ]


def tokens(ctx: StepContext) -> None:
    ctx.emit("token")
    ctx.resolve(Script).play("tokens", ctx)


def test_the_items_of_a_replayed_step_have_a_higher_attempt():
    async def body(run):
        await run.step(tokens, idempotent=True, on_failure="dead_letter")

    with started(flow(body), Script(tokens=[OSError(), OSError()])) as (sim, run):
        sim.advance(60)
        sim.dead_letters.replay(sim.dead_letters.list()[0].id)

        assert [item.attempt for item in run.stream()] == [1, 2, 3]


def test_a_compensations_items_are_marked_and_a_record_comes_as_a_dict():
    @dataclass(frozen=True)
    class Progress:
        done: list[int]

    def act(ctx: StepContext) -> None:
        ctx.emit(Progress([1]))

    async def body(run):
        await run.step(act, compensate=lambda ctx, result: ctx.emit("undone"))
        raise Rejected("no")

    with started(flow(body)) as (_, run):
        found = [(item.attempt, item.is_undo, item.value) for item in run.stream()]

    assert found == [(1, False, {"done": [1]}), (1, True, "undone")]


@workflow("narrated")
async def narrated(run: RunContext, _: None) -> None:
    run.emit("begun")
    await run.step(count_quickly, 1, idempotent=True, retry=Retry(attempts=50, delay=0.1))
    run.emit("asking")
    run.emit({"said": await run.receive(int)})


@quick(examples(25))
@given(schedules())
def test_a_bodys_items_are_stored_once_and_in_order_with_those_of_its_steps(schedule):
    with Simulation([narrated], schedule) as sim:
        run = sim.start(narrated, None, id="r")
        run.send(7, command_id="once")
        items = [*run.stream()]

    own = [(item.value, item.attempt) for item in items if not item.step]
    assert own == [("begun", 0), ("asking", 0), ({"said": 7}, 0)]
    assert [item.position for item in items] == [*range(1, len(items) + 1)]
    assert (items[0].value, items[1].value) == ("begun", 0)


def test_a_bodys_item_reaches_a_reader_in_another_process(store):
    with Runtime([], store=store) as web, Runtime([narrated], store=store) as worker:
        worker.start(narrated, None, id="r")
        stream = (item.value for item in web.run("r").stream(timeout=PATIENCE))
        assert [*islice(stream, 3)] == ["begun", 0, "asking"]
        web.run("r").send(7)
        assert [*stream] == [{"said": 7}]

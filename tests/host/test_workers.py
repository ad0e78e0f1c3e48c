"""Jobs share a process's workers, and no job waits for something that can never happen."""

import asyncio
import threading

import pytest

from sagacity import Projector, Runtime, SagaState, UsageError, handles, step, workflow
from sagacity.testing import Simulation
from tests.logbook import (
    PATIENCE,
    Write,
    Written,
    answers,
    eventually,
    logbook,
    run_script,
    running,
)

Log = logbook()
QUICK = workflow("quick", [step("a", lambda context: None)])


class View(Projector, name="view", sources=[Log]):
    """A projector that does nothing."""

    @handles
    def written(self, event: Written) -> None: ...


def test_a_backlog_that_fills_every_worker_keeps_no_other_component_waiting():
    released = threading.Event()
    bulk = workflow("bulk", [step("a", lambda context: released.wait(PATIENCE))])
    with running(":memory:", Log, View, bulk, QUICK, workers=4) as runtime:
        answers([runtime.start(bulk, number, block=False) for number in range(50)])

        runtime.wait_for(View, runtime.ref(Log, "a").ask(Write("x")).position, PATIENCE / 2)
        assert runtime.start(QUICK, None).result(PATIENCE / 2).state is SagaState.COMPLETED
        released.set()


def test_two_backlogs_come_to_share_the_workers_evenly():
    busy, permits = [], threading.Semaphore(0)

    def call(context):
        busy.append(context.input)
        permits.acquire(timeout=PATIENCE)
        busy.remove(context.input)

    flows = {name: workflow(name, [step("a", call)]) for name in "ab"}
    with running(":memory:", *flows.values(), workers=6) as runtime:
        for name, flow in flows.items():
            answers([runtime.start(flow, name, block=False) for _ in range(40)])
        eventually(lambda: len(busy) == 7)
        for ended in range(1, 10):
            permits.release()
            eventually(lambda n=ended: ended_runs(runtime) == n and len(busy) >= 6)

        assert sorted(busy) == list("aaabbb")
        permits.release(99)


def ended_runs(runtime):
    return sum(each.get("completed", 0) for each in runtime.status().runs.values())


def test_calls_that_hang_stop_only_their_own_kind_and_are_named(caplog):
    released, undone = threading.Event(), []
    hanging = step(
        "call", lambda _: released.wait(PATIENCE), lambda *_: undone.append(1), timeout=0.05
    )
    flow = workflow("bad", [hanging])
    with running(":memory:", flow, workers=2, late_result_wait=0.01, claim_time=0.5) as runtime:
        answers([runtime.start(flow, number, block=False) for number in range(6)])

        reason = eventually(lambda: runtime.status().components["bad/steps"].reason)
        assert reason.startswith("4 calls of call have not returned")
        eventually(lambda: len(undone) == 4 and "workers_exhausted" in caplog.text)
        released.set()
        runtime.drain(PATIENCE)


def test_thousands_of_async_steps_wait_at_once_on_no_thread(sqlite_store):
    async def main():
        waiting, everyone = [], asyncio.Event()

        async def wait(context):
            waiting.append(threading.active_count())
            if len(waiting) == 2_000:
                everyone.set()
            await everyone.wait()

        flow = workflow("flow", [step("a", wait)])
        async with Runtime([flow], store=sqlite_store) as runtime:
            await asyncio.gather(*(runtime.start(flow, n, block=False) for n in range(2_000)))
            await runtime.drain(PATIENCE, block=False)
            assert runtime.status().runs == {"flow": {"completed": 2_000}}
        assert max(waiting) <= min(waiting) + 2

    asyncio.run(main())


def test_a_step_that_waits_for_another_run_gives_up_its_place():
    def delegate(context) -> int:
        if context.input:
            runtime.start(flow, context.input - 1).result(PATIENCE)
        return context.input

    flow = workflow("flow", [step("a", delegate)])
    with running(":memory:", flow, workers=2) as runtime:
        assert runtime.start(flow, 3).result(PATIENCE).results == {"a": 3}


@pytest.mark.parametrize("kind", [Simulation, lambda parts: running(":memory:", *parts)])
@pytest.mark.parametrize("wait", [lambda r: r.drain(), lambda r: r.run("r").result()])
def test_a_step_that_waits_for_its_own_end_gets_an_error(kind, wait):
    flow = workflow("flow", [step("a", lambda context: wait(runtime))])
    with kind([flow]) as runtime:
        result = runtime.start(flow, None, id="r").result(PATIENCE / 2)

    assert "cannot wait for its own end" in result.error


def test_a_wait_that_blocks_the_loop_fails_only_if_it_needs_that_loop():
    async def act(context): ...

    flow = workflow("flow", [step("a", act)])

    async def main():
        async with Runtime([flow, QUICK], store=":memory:") as runtime:
            run = runtime.start(flow, None)
            with pytest.raises(UsageError, match="Pass block=False"):
                run.result(PATIENCE)
            assert runtime.start(QUICK, None).result(PATIENCE).state is SagaState.COMPLETED
            assert (await run.result(PATIENCE, block=False)).state is SagaState.COMPLETED

    asyncio.run(main())


def test_an_async_step_runs_in_a_simulation_inside_an_async_test():
    async def act(context) -> int:
        await asyncio.sleep(1)
        return 1

    async def main():
        with Simulation([flow := workflow("flow", [step("a", act)])]) as sim:
            task = asyncio.current_task()
            assert (await sim.start(flow, None).result(block=False)).results == {"a": 1}
            assert asyncio.current_task() is task

    asyncio.run(main())


def test_under_gevent_an_async_step_leaves_no_loop_to_later_requests(sqlite_store):
    program = f"""
import gevent.monkey; gevent.monkey.patch_all()
import asyncio
from sagacity import *

async def act(context) -> int:
    await asyncio.sleep(0.01)
    await context.ask(Log, "a", Write("x"), block=False)
    return 1

from tests.logbook import Write, logbook
Log, flow = logbook(), workflow("flow", [step("a", act), step("b", lambda context: 2)])
with Runtime([Log, flow], store={sqlite_store!r}) as runtime:
    for number in range(5):
        assert runtime.start(flow, number).result(10).results == {{"a": 1, "b": 2}}
        assert gevent.spawn(asyncio._get_running_loop).get() is None
"""
    result = run_script("os.execv(sys.executable, [sys.executable, '-c', sys.argv[1]])", program)
    assert (result.returncode, result.stderr) == (0, "")

"""Retention leaves a run alone while an attempt of it is running, or waits in a queue."""

import asyncio

from sagacity import Config, Limit, RunContext, SagaState, StepContext, step, workflow
from sagacity.testing import Plan, Simulation
from tests.workflows.leftovers import leftovers


def ids(runtime):
    return sorted(run.id for run in runtime.runs())


def test_runs_that_are_held_or_queued_for_longer_than_keep_stay():
    limit = Limit("provider", concurrency=1)

    async def call(ctx: StepContext, seconds: int) -> None:
        await asyncio.sleep(seconds)

    @workflow("flow", keep=5)
    async def flow(run: RunContext, seconds: int) -> None:
        await run.step(call, seconds, limit=limit if "permit" in run.id else None, timeout=100)

    with Simulation([limit, flow], config=Config(async_jobs=1)) as sim:
        sim.start(flow, 0, id="ended").result()
        runs = [sim.start(flow, 60, id="has a permit")]
        sim.advance(1)
        runs += [sim.start(flow, 0, id=id) for id in ("needs a permit", "needs a worker")]
        sim.advance(50)
        assert ids(sim) == [run.id for run in runs]
        assert leftovers(sim) == {"holds": 2, "queued runs": 2, "permits": 2}

        assert {run.result().state for run in runs} == {SagaState.COMPLETED}
        sim.advance(6)
        assert (ids(sim), leftovers(sim)) == ([], {})


def test_a_failed_run_stays_while_a_function_that_timed_out_holds_a_permit():
    limit, calls = Limit("provider", concurrency=1), []
    flow = workflow("flow", [step("a", lambda ctx: calls.append(ctx.run_id), limit=limit)], keep=1)
    with Simulation([limit, flow], Plan(faults=[("very_slow_step", 0)])) as sim:
        slow, waiting = sim.start(flow, None, id="slow"), sim.start(flow, None, id="waiting")
        assert slow.result().state is SagaState.COMPENSATION_FAILED

        assert waiting.result().state is SagaState.COMPLETED
        assert (ids(sim), calls) == (["slow", "waiting"], ["slow", "waiting"])
        [letter] = sim.dead_letters.list()
        assert (letter.root, letter.event_type) == ("slow", "LateSuccess")

        sim.dead_letters.discard(letter.id)
        sim.advance(10)
        assert (ids(sim), leftovers(sim)) == ([], {})


def test_a_step_that_succeeds_after_its_run_has_expired_becomes_a_dead_letter():
    flow = workflow("flow", [step("a", lambda ctx: "done", idempotent=True)], keep=1)
    with Simulation([flow], Plan(faults=[("very_slow_step", 0)])) as sim:
        assert sim.start(flow, None, id="slow").result().state is SagaState.COMPLETED
        sim.advance(60)
        [letter] = sim.dead_letters.list()
        assert "a succeeded after the run 'slow' of flow had expired" in letter.error

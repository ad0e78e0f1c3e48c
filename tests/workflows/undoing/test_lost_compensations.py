"""A run does not go on, or call itself FAILED, while one of its attempts may still be running."""

import asyncio
from contextlib import suppress

import pytest

from sagacity import (
    Config,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    SagaState,
    StepContext,
    StepFailed,
    workflow,
)
from sagacity.inspection.runs import run_detail
from tests.logbook import PATIENCE, Gate, eventually
from tests.workflows.bodies import do, flow, letters, started, undoable
from tests.workflows.scripted import ROME, Script, opened, trip


@pytest.mark.parametrize(
    ("attempts", "outcome", "calls", "end"),
    [
        (3, None, ["undo_b", "undo_a"], SagaState.FAILED),
        (1, None, ["undo_b", "undo_a"], SagaState.FAILED),
        (3, OSError(), ["undo_b", "undo_b", "undo_a"], SagaState.FAILED),
        (1, OSError(), ["undo_b", "undo_a"], SagaState.COMPENSATION_FAILED),
    ],
)
def test_undoing_waits_for_a_compensation_that_has_timed_out(attempts, outcome, calls, end):
    async def slowly(ctx: StepContext, result: str | None, name: str) -> None:
        await asyncio.sleep(8 if ctx.attempt == 1 else 0)
        ctx.resolve(Script).play("undo_b", ctx)

    async def body(run):
        await undoable(run, "a")
        retry = Retry(attempts=attempts, delay=0.1)
        await run.step(do, "b", compensate=slowly, timeout=1, retry=retry)
        raise Rejected("no")

    with started(flow(body), script := Script(undo_b=[outcome])) as (sim, run):
        assert (run.result().state, script.calls[2:]) == (end, calls)
        actions = [
            each
            for each in run_detail(sim._reader, run.workflow, run.id).steps
            if each.phase == "action"
        ]
        assert [each.result for each in actions] == ["A", "B"]
    assert script.contexts["undo_b"][0].attempt == 1


def hung(store, script, **options):
    definition = trip(b={"timeout": 0.05, **options})
    runtime = opened(store, definition, script, late_result_wait=0.01)
    return runtime, runtime.start(definition, ROME)


def test_a_compensation_that_outlasts_its_run_is_a_letter_until_it_ends(store):
    runtime, run = hung(store, Script(c=[Rejected("no")], undo_b=[gate := Gate()]))
    with runtime:
        result = run.result(PATIENCE)
        assert (result.state, letters(runtime)) == (SagaState.COMPENSATION_FAILED, ["StillRunning"])
        assert "still running" in result.compensation_errors["b"]
        gate.open()

        eventually(lambda: run.state is SagaState.FAILED)
        assert (run.result().compensation_errors, letters(runtime)) == ({}, [])


def test_a_run_is_not_failed_until_the_late_effect_of_a_hung_step_is_undone(store):
    runtime, run = hung(store, script := Script(b=[gate := Gate()]))
    with runtime:
        assert run.result(PATIENCE).state is SagaState.COMPENSATION_FAILED
        assert letters(runtime) == ["StillRunning"]
        gate.open()
        eventually(lambda: letters(runtime) == ["LateSuccess"])
        assert run.state is SagaState.COMPENSATION_FAILED
        runtime.dead_letters.replay()

        assert run.result(PATIENCE).state is SagaState.FAILED
        assert script.undone == [("b", None), ("a", "A"), ("b", "B")]


def test_replaying_the_letter_of_a_hung_step_undoes_the_step_again(store):
    runtime, run = hung(store, script := Script(b=[gate := Gate()]))
    with runtime:
        run.result(PATIENCE)
        runtime.dead_letters.replay()

        assert (run.result(PATIENCE).state, letters(runtime)) == (SagaState.FAILED, [])
        assert len(set(script.keys("undo_b"))) == 2
        gate.open()


def test_a_parent_is_not_failed_while_a_step_of_its_completed_child_still_runs(sqlite_store):
    def hang(ctx: StepContext) -> None:
        gate()

    @workflow("child")
    async def child(run: RunContext, _: None) -> None:
        with suppress(StepFailed):
            await run.step(hang, timeout=1)  # Time enough for a busy machine to begin it.

    async def body(run):
        await run.child(child, None)
        raise Rejected("no")

    gate, parent, config = Gate(), flow(body), Config(late_result_wait=0.01)
    with Runtime([parent, child], store=sqlite_store, config=config) as runtime:
        result = runtime.start(parent, None).result(PATIENCE)
        gate.open()

    assert result.state is SagaState.COMPENSATION_FAILED
    assert "still running" in result.compensation_errors["child"]

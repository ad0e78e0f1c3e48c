"""A forced erasure of an open run whose history is damaged leaves nothing waiting for the run."""

from datetime import datetime

import pytest

from sagacity import Cron, Limit, Rejected, RunContext, SagaState, StepContext, workflow
from sagacity.journal.records import PermitRow
from sagacity.workflows.history.events import RunAwaited
from tests.logbook import PATIENCE, Gate, eventually, running

jobs = Limit("jobs", concurrency=1)


@workflow("job")
async def job(run: RunContext, _: None) -> str:
    return await run.receive(str)


@workflow("parent")
async def parent(run: RunContext, _: None) -> str:
    return await run.child(job, None, id="child")


def damage(runtime, id, type="RunStarted"):
    with runtime._store.transaction() as tx:
        sql = "UPDATE stored_events SET checksum = checksum / 2 WHERE key = $1 AND type = $2"
        tx.session.sql.run(sql, [id, type])
        tx.wrote = True


def permits(runtime):
    with runtime._store.read() as session:
        return sorted(row.job_key for page in session.sql.pages(PermitRow) for row in page)


@pytest.mark.parametrize("erased", ["a", "a/1"])
@pytest.mark.parametrize("type", ["RunStarted", "RunQueued"])
def test_a_damaged_run_gives_up_its_permit_or_its_place_and_no_other_runs(store, erased, type):
    with running(store, job, jobs) as runtime:
        for id in "a", "a/1", "c":
            runtime.start(job, None, id=id, limit=jobs)
            runtime.drain(PATIENCE)
        damage(runtime, erased, type)

    with running(store, job, jobs) as runtime:
        with pytest.raises(Rejected, match="unfinished work"):
            runtime.erase(job, erased, reason="asked")
        runtime.erase(job, erased, reason="asked", force=True)
        runtime.drain(PATIENCE)

        (kept,) = {"a", "a/1"} - {erased}
        assert [run.id for run in runtime.runs(state=SagaState.RUNNING)] == [kept]
        assert [name.rpartition("/")[0] for name in permits(runtime)] == [kept, "c"]


def test_a_damaged_runs_running_step_keeps_its_permit_until_it_returns(store):
    gate = Gate()

    def slow(ctx: StepContext) -> None:
        gate()

    @workflow("limited")
    async def limited(run: RunContext, _: None) -> None:
        await run.step(slow, limit=jobs)

    with running(store, limited, jobs) as runtime:
        runtime.start(limited, None, id="a")
        gate.wait_until_reached()
        (held,) = permits(runtime)
        damage(runtime, "a")
        try:
            runtime.erase(limited, "a", reason="asked", force=True)
            runtime.start(limited, None, id="b")
            eventually(lambda: any(name.startswith("b/") for name in permits(runtime)))
            assert held in permits(runtime)
        finally:
            gate.open()

        assert runtime.run("b").result(timeout=PATIENCE).state is SagaState.COMPLETED


def test_a_waiting_parent_is_told_that_its_damaged_child_was_erased(store):
    with running(store, parent, job) as runtime:
        run = runtime.start(parent, None)
        runtime.drain(PATIENCE)
        damage(runtime, "child")

        runtime.erase(job, "child", reason="asked", force=True)

        assert "it was erased" in run.result(timeout=PATIENCE).error


def test_a_run_is_erased_even_if_the_event_that_names_its_parent_is_damaged(store):
    with running(store, parent, job) as runtime:
        run = runtime.start(parent, None)
        runtime.drain(PATIENCE)
        damage(runtime, "child", RunAwaited.__name__)

        runtime.erase(job, "child", reason="asked", force=True)
        runtime.drain(PATIENCE)
        assert run.state is SagaState.RUNNING

        runtime.erase(parent, run.id, reason="asked", force=True)
        assert list(runtime.runs()) == []


@pytest.mark.parametrize("type", ["RunStarted", RunAwaited.__name__])
def test_a_cron_goes_on_once_its_damaged_run_is_erased(store, type):
    @workflow("tick")
    async def tick(run: RunContext, _: datetime) -> str:
        return await run.receive(str)

    with running(store, tick, cron := Cron("leap-day", "0 0 29 2 *", tick)) as runtime:
        first = runtime.cron(cron).trigger()
        runtime.drain(PATIENCE)
        damage(runtime, first, type)

        runtime.erase(tick, first, reason="asked", force=True)
        second = runtime.cron(cron).trigger()
        runtime.drain(PATIENCE)

        assert [run.id for run in runtime.runs()] == [second]

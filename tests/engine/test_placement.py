"""With `background=[...]` a process does the stored work of only some of its components."""

from datetime import datetime

import pytest

from sagacity import (
    Cron,
    DefinitionError,
    Limit,
    Retry,
    RunContext,
    Runtime,
    SagaState,
    StepContext,
    WaitTimeout,
    workflow,
)
from sagacity.config import Config
from tests.logbook import PATIENCE, Fault, Write, copier, eventually, logbook, running

pytestmark = pytest.mark.lone_only

gpus = Limit("gpus", concurrency=1)


def where(ctx: StepContext) -> str:
    return ctx.resolve("machine")


@workflow("render", keep=3600)
async def render(run: RunContext, _: None) -> list[str]:
    return [await run.step(where), await run.step(where, limit=gpus)]


@workflow("film")
async def film(run: RunContext, _: None) -> list[str]:
    return [await run.step(where), *await run.child(render, None), await run.step(where)]


def machine(store, name, background):
    config, services = Config(poll_interval=0.01), {"machine": name}
    return Runtime(
        [film, render, gpus], store=store, services=services, config=config, background=background
    )


def test_a_workflow_runs_only_where_it_is_listed(store):
    with machine(store, "web", [film]) as web:
        parent, direct = web.start(film, None), web.start(render, None)
        eventually(lambda: web.status().components["render"].backlog)
        with pytest.raises(WaitTimeout, match="render has 1 left"):
            web.drain(0.1)

        with machine(store, "gpu", ["render"]) as gpu:
            from_gpu = gpu.start(film, None)
            web.drain(PATIENCE)

            assert direct.progress().value == ["gpu", "gpu"]
            assert parent.progress().value == ["web", "gpu", "gpu", "web"]
            assert from_gpu.progress().value == ["web", "gpu", "gpu", "web"]


def test_drain_waits_for_a_step_that_is_left_to_others(sqlite_store):
    with machine(sqlite_store, "web", [gpus]) as web:
        run = web.start(render, None)
        with pytest.raises(WaitTimeout, match="render/steps"):
            web.drain(0.1)
        assert run.state is SagaState.RUNNING


def test_subscribers_and_crons_that_are_left_out_wait_and_miss_nothing(store):
    @workflow("report")
    async def report(run: RunContext, tick: datetime) -> None: ...

    Log, Copy = logbook(), logbook("copy")
    components = Log, Copy, copier(Log, Copy), report, Cron("c", "@yearly", report)
    with running(store, *components, background=[Log, Copy, report]) as here:
        here.cron("c").trigger()
        here.ref(Log, "a").tell(Write("x"))
        eventually(lambda: here.ref(Log, "a").state().lines)
        status = here.status().components
        assert (status["copier"].lag, status["c"].backlog) == (1, 1)

        with running(store, *components, background=["copier", "c"]):
            here.drain(PATIENCE)

        assert here.ref(Copy, "a").state().lines == ["x"]
        assert [run.state for run in here.runs()] == [SagaState.COMPLETED]


def test_an_ask_to_an_aggregate_that_is_left_out_is_retried_by_its_caller(store):
    Log, Other = logbook(retry=Retry(delay=0.01), flaky=Fault(2)), logbook("other")
    with running(store, Log, Other, background=[Other]) as runtime:
        assert runtime.ref(Log, "a").ask(Write("flaky"), timeout=PATIENCE).next_sequence == 1


def test_newer_code_shows_no_life_for_a_workflow_that_it_leaves_out(sqlite_store):
    @workflow("film")
    async def newer(run: RunContext, _: None) -> list[str]:
        return [await run.step(where)]

    config, services = Config(poll_interval=0.01, claim_time=0.4), {"machine": "old"}
    with (
        Runtime([film, render, gpus], store=sqlite_store, services=services, config=config),
        running(sqlite_store, newer, render, gpus, background=[gpus], claim_time=0.4) as new,
    ):
        assert new.start(newer, None).result(PATIENCE).value[0] == "old"


@pytest.mark.parametrize(
    ("background", "message"),
    [
        (["rendr"], "'rendr' is not among the components, which are: film, gpus, render"),
        ([logbook()], "Log is not among the components"),
        ("render", "takes True, False, or a list"),
        (render, "takes True, False, or a list"),
    ],
)
def test_a_wrong_list_is_refused_before_a_store_is_made(tmp_path, background, message):
    with pytest.raises(DefinitionError, match=message):
        machine(tmp_path / "store.db", "web", background)

    assert list(tmp_path.iterdir()) == []

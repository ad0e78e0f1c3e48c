"""Cancels, timeouts and heartbeats, as a running step meets them."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import timedelta
from itertools import islice

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from sagacity import (
    DefinitionError,
    Rejected,
    RunContext,
    Runtime,
    SagaState,
    StepContext,
    step,
    workflow,
)
from sagacity.integrations.sqlalchemy import Database
from sagacity.testing import Plan, Simulation, schedules, step_context
from tests.logbook import abandon_steps
from tests.testing.search import examples, quick
from tests.workflows.leftovers import leftovers

PATIENCE = 30


class Studio:
    """The outside service of the steps. It notes when each thing happened."""

    def __init__(self):
        self.sim, self.times, self.undone = None, {}, []

    def note(self, what):
        self.times[what] = self.sim.now if self.sim else None

    def seconds(self, first, then):
        return (self.times[then] - self.times[first]) / timedelta(seconds=1)


async def render(ctx: StepContext, seconds: int, beats: int = 0) -> str:
    (studio := ctx.resolve(Studio)).note("begun")
    ctx.emit("begun")
    try:
        for _ in range(beats):
            await asyncio.sleep(4)
            ctx.heartbeat()
            ctx.emit("beat")
        await asyncio.sleep(seconds)
    finally:
        studio.note("ended")
    return "film"


async def render_stubbornly(ctx: StepContext, seconds: int) -> str:
    with suppress(asyncio.CancelledError):
        await render(ctx, seconds)
    return "half a film"


def render_plainly(ctx: StepContext, seconds: int) -> str:
    ctx.emit("begun")
    while not ctx.is_cancelled:
        threading.Event().wait(0.005)
    return "half a film"


def delete(ctx: StepContext, result: str | None, *arguments: int) -> None:
    (studio := ctx.resolve(Studio)).note("undone")
    studio.undone.append(result)


def flow_of(action, *arguments, **options):
    @workflow("film")
    async def film(run: RunContext, _: None) -> str:
        return await run.step(action, *arguments, compensate=delete, **options)

    return film


def simulate(flow, plan=None):
    studio = Studio()
    studio.sim = Simulation([flow], plan, services=[studio])
    return studio.sim, studio


@pytest.mark.parametrize("action", [render, render_plainly])
def test_a_cancel_from_another_runtime_stops_a_step_and_undoes_it(store, action):
    film, studio = flow_of(action, 600, cancellable=True, timeout=900), Studio()
    with Runtime([film], store=store, services=[studio]) as worker:
        run = worker.start(film, None)
        next(iter(run.stream(timeout=PATIENCE)))
        with Runtime([film], store=store, services=[studio]) as caller:
            caller.run(run.id).cancel()
        result = run.result(PATIENCE)
        assert (result.state, result.error, studio.undone) == (
            SagaState.FAILED,
            "cancelled",
            [None],
        )


@pytest.mark.parametrize("action", [render, render_stubbornly])
@pytest.mark.parametrize("order", range(6))
def test_a_cancel_reaches_a_cancellable_step_within_a_second_and_drops_its_value(action, order):
    film = flow_of(action, 600, cancellable=True, timeout=900)
    sim, studio = simulate(film, Plan(order=order, processes=3))
    with sim:
        run = sim.start(film, None)
        next(iter(run.stream()))
        studio.note("cancelled")
        run.cancel()
        assert (run.result().error, studio.undone) == ("cancelled", [None])
        assert studio.seconds("cancelled", "ended") < 1


def test_a_transactional_step_that_returns_because_it_is_cancelled_is_rolled_back(
    sqlite_store, tmp_path
):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/app.db")
    (database := Database(engine)).create_tables()
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE frames (number INTEGER)"))

    def record(ctx: StepContext, seconds: int) -> str:
        ctx.transaction.execute(sa.text("INSERT INTO frames VALUES (1)"))
        return render_plainly(ctx, seconds)

    film = flow_of(record, 600, transactional=True)
    with Runtime([film], store=sqlite_store, services=[Studio()], database=database) as runtime:
        next(iter((run := runtime.start(film, None)).stream(timeout=PATIENCE)))
        run.cancel()
        assert run.result(PATIENCE).error == "cancelled"
    with engine.begin() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM frames")) == 0
    engine.dispose()


def test_a_cancel_lets_a_step_that_is_not_cancellable_finish():
    sim, studio = simulate(film := flow_of(render, 600, timeout=900))
    with sim:
        run = sim.start(film, None)
        sim.advance(5)
        run.cancel()
        assert (run.result().error, studio.undone) == ("cancelled", ["film"])


def test_a_failed_gather_stops_its_other_branch_but_not_clean_up():
    async def refuse(ctx: StepContext) -> None:
        await asyncio.sleep(5)
        raise Rejected("no", "refused")

    async def tidy(ctx: StepContext) -> None:
        await asyncio.sleep(20)
        ctx.resolve(Studio).note(f"tidied, cancelled: {ctx.is_cancelled}")

    @workflow("film")
    async def film(run: RunContext, _: None) -> None:
        async def branch() -> None:
            try:
                await run.step(render, 600, cancellable=True, timeout=900)
            finally:
                await run.step(tidy, cancellable=True)

        await run.gather(branch(), run.step(refuse))

    sim, studio = simulate(film)
    with sim:
        assert sim.start(film, None).result().refusal.code == "refused"
        assert studio.seconds("begun", "ended") == 5
        assert "tidied, cancelled: False" in studio.times


def test_a_cancellable_step_is_cancelled_one_timeout_after_its_last_heartbeat():
    sim, studio = simulate(film := flow_of(render, 600, 10, cancellable=True, timeout=5))
    with sim:
        result = sim.start(film, None).result()
        assert (result.state, studio.undone) == (SagaState.FAILED, [None])
        assert "timed out" in result.error
        assert studio.seconds("begun", "ended") == 45


def test_heartbeats_keep_a_step_going_past_its_timeout_and_the_wait_for_late_results():
    sim, _ = simulate(film := flow_of(render, 1, 50, timeout=5))
    with sim:
        assert sim.start(film, None).result().value == "film"


@pytest.mark.parametrize(("beats", "waits"), [(100, True), (0, False)])
def test_after_a_takeover_undoing_waits_for_the_deadline_that_heartbeats_moved(beats, waits):
    sim, studio = simulate(film := flow_of(render, 600, beats, timeout=120))
    with sim:
        run = sim.start(film, None)
        sim.advance(110)
        studio.note("crash")
        sim.crash()
        assert run.result().state is SagaState.FAILED
        assert (studio.seconds("crash", "undone") >= 120) is waits


def test_after_a_close_the_run_has_the_deadline_that_heartbeats_moved(sqlite_store):
    began, has_beaten, may_end = [], threading.Event(), threading.Event()

    def work(ctx: StepContext) -> None:
        threading.Event().wait(0.1)  # The heartbeat must come measurably after the start.
        began.append(time.time())
        ctx.heartbeat()
        has_beaten.set()
        may_end.wait(PATIENCE)

    flow = workflow("flow", [step("work", work, lambda ctx, result: None, timeout=3600)])
    runtime = Runtime([flow], store=sqlite_store)
    runtime.start(flow, None)
    assert has_beaten.wait(PATIENCE)
    abandon_steps(runtime)
    with Runtime([flow], store=sqlite_store) as other:
        events = other.events(follow=True)
        failed = next(each.data for each in events if each.type == "StepFailed")
        may_end.set()
    assert failed.deadline / 1e6 >= began[0] + 3600 - 0.02


@quick(examples(25))
@given(schedule=schedules(), beats=st.sampled_from([0, 1, 15]))
def test_under_any_schedule_a_cancelled_step_stops_before_it_is_undone(schedule, beats):
    film = flow_of(render, 100_000, 20, cancellable=True, timeout=50)
    sim, studio = simulate(film, schedule)
    with sim:
        run = sim.start(film, None)
        next(islice(run.stream(), beats, None), None)
        run.cancel()
        sim.drain()
        sim.advance(300)
        while sim.dead_letters.replay():
            sim.advance(300)
        assert (run.result().state, leftovers(sim)) == (SagaState.FAILED, {})
        if "begun" in studio.times:
            assert set(studio.undone) == {None}
            assert studio.seconds("ended", "undone") >= 0
            assert studio.seconds("begun", "ended") < 600


def test_cancellable_takes_only_a_bool():
    with pytest.raises(DefinitionError, match="cancellable= of step a is True or False"):
        step("a", render, cancellable="no")


def test_a_step_on_its_own_can_be_cancelled_after_some_heartbeats():
    def work(ctx: StepContext) -> None:
        while not ctx.is_cancelled:
            ctx.heartbeat()

    beats = []
    work(step_context(is_cancelled=lambda: len(beats) == 3, on_heartbeat=lambda: beats.append(1)))
    assert len(beats) == 3
    assert step_context(is_cancelled=True).is_cancelled
    assert not step_context().is_cancelled
    with pytest.raises(TypeError, match="on_heartbeat= takes a function"):
        step_context(on_heartbeat=[])

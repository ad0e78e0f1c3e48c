"""Runs that wait for a permit of their own, and runs that have a deadline."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given

from sagacity import (
    DefinitionError,
    EventRouter,
    Limit,
    Rejected,
    Retry,
    RunContext,
    RunEnded,
    SagaState,
    Start,
    StepFailed,
    UsageError,
    workflow,
)
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, eventually, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, do, flow, letters, started, undoable
from tests.workflows.leftovers import leftovers
from tests.workflows.running.test_cancelling import in_finally
from tests.workflows.scripted import Script

jobs = Limit("jobs", concurrency=1)


@workflow("job")
async def job(run: RunContext, _: None) -> str:
    await run.receive(Yes)
    return str(run.now)


def running_ids(runtime):
    return [run.id for run in runtime.runs(state=SagaState.RUNNING)]


PRIORITIES = {"first": 0, "old": 0, "low": -3, "high": 5, "new": 0, "higher": 9, "also high": 5}
ORDER = ["first", "higher", "high", "also high", "old", "new", "low"]


def test_runs_begin_by_priority_and_then_by_age_and_a_full_key_delays_no_other(store):
    with running(store, job, jobs) as one, running(store, job, jobs) as two:
        for number, (id, priority) in enumerate(PRIORITIES.items()):
            (one, two)[number % 2].start(job, None, id=id, limit=jobs.key("a"), priority=priority)
            one.drain(PATIENCE)
        other = one.start(job, None, id="other", limit=jobs.key("b"))
        other.send(Yes())
        assert other.result(PATIENCE).state is SagaState.COMPLETED
        assert [(each.kind, each.detail) for each in one.run("low").waits()] == [("limit", "jobs")]
        for id in ORDER:
            assert eventually(lambda: running_ids(one)) == [id]
            two.run(id).send(Yes())
            two.run(id).result(PATIENCE)
        one.drain(PATIENCE)

        assert leftovers(one) == {}


@quick(examples(40))
@given(schedules())
def test_no_more_runs_are_open_than_their_limit_allows(schedule):
    @workflow("brief")
    async def brief(run: RunContext, _: None) -> None:
        await run.sleep(30)

    with Simulation([brief, two := Limit("two", concurrency=2)], schedule) as sim:
        runs = [sim.start(brief, None, limit=two) for _ in range(6)]
        runs[1].cancel()
        runs[4].cancel()
        for _ in range(40):
            assert len(running_ids(sim)) <= 2
            sim.advance(15)

        assert {run.result().state for run in runs[::3]} == {SagaState.COMPLETED}
        assert all(run.state.is_terminal for run in runs)
        assert leftovers(sim) == {}


def test_a_run_keeps_its_permit_and_its_place_through_a_long_stop(sqlite_store):
    with running(sqlite_store, job, jobs, claim_time=0.1) as runtime:
        for id in "abc":
            runtime.start(job, None, id=id, limit=jobs)
        runtime.drain(PATIENCE)
    with running(sqlite_store, jobs, claim_time=0.1) as only_the_limit:
        with running(sqlite_store, job, background=False) as web:
            web.run("a").send(Yes())
        only_the_limit.drain(PATIENCE)
        now = only_the_limit._host.store.now
        granted = now()
        eventually(lambda: now() > granted + 110_000)
    with running(sqlite_store, job, jobs, claim_time=0.1) as runtime:
        assert eventually(lambda: running_ids(runtime)) == ["b"]


def test_a_child_and_a_sagas_run_wait_for_their_limit_too():
    async def body(run):
        await run.gather(*(run.child(job, None, id=n, limit=jobs, priority=n) for n in (1, 2)))

    after = EventRouter("after", source=(parent := flow(body)))
    after = after.on(RunEnded, lambda _: Start(job, None, id="last", limit=jobs, priority=1))
    with Simulation([parent, job, jobs, after]) as sim:
        sim.start(job, None, id="holder", limit=jobs)
        run = sim.start(parent, None, id="parent")
        sim.drain()
        sim.run("holder").send(Yes())
        sim.drain()
        assert running_ids(sim) == ["2", "parent"]
        sim.start(job, None, id="between", limit=jobs, priority=2)
        run.cancel()

        assert run.result().state is sim.run("1").state is SagaState.FAILED
        sim.drain()
        assert (running_ids(sim), sim.run("last").state) == (["between"], SagaState.PENDING)


def test_queued_runs_wait_for_a_limit_that_a_process_lacks_until_it_is_retired(sqlite_store):
    with running(sqlite_store, job, jobs) as runtime:
        for id in "ab":
            runtime.start(job, None, id=id, limit=jobs)
        runtime.drain(PATIENCE)
    with running(sqlite_store, job, claim_time=0.1) as runtime:
        runtime.drain(PATIENCE)
        assert running_ids(runtime) == ["a"]

        runtime.retire("jobs", force=True)
        eventually(lambda: running_ids(runtime) == ["a", "b"])


@pytest.mark.parametrize("erased", ["a", "b"])
def test_an_erased_run_gives_up_its_permit_or_its_place(erased):
    with Simulation([job, jobs]) as sim:
        for id in "abc":
            sim.start(job, None, id=id, limit=jobs)
        sim.drain()
        sim.erase(job, erased, reason="asked", force=True)
        sim.run("ab".replace(erased, "")).send(Yes())
        sim.drain()

        assert running_ids(sim) == ["c"]


def test_a_step_that_needs_its_runs_own_permit_is_refused():
    async def body(run):
        await run.step(do, "a", limit=jobs)

    with Simulation([definition := flow(body), jobs], services=[Script()]) as sim:
        assert "use two limits" in sim.start(definition, None, limit=jobs).result().error


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"deadline": datetime(2001, 1, 1, tzinfo=UTC)}, ValueError, "in the future"),
        ({"deadline": -1}, ValueError, "in the future"),
        ({"deadline": float("nan")}, ValueError, "in the future"),
        ({"priority": 1}, ValueError, "give limit= too"),
        ({"limit": jobs, "priority": 1.5}, ValueError, "whole number"),
        ({"limit": jobs, "priority": 10**6}, ValueError, "whole number"),
        ({"limit": job}, TypeError, "no Limit"),
        ({"limit": jobs.key(str)}, TypeError, "cannot be a function"),
        ({"limit": Limit("other", rate=1)}, DefinitionError, "not among the components"),
    ],
)
def test_a_wrong_option_is_refused_and_stores_nothing(options, error, text):
    with Simulation([job, jobs]) as sim:
        with pytest.raises(error, match=text):
            sim.start(job, None, **options)
        assert list(sim.events()) == []


@quick(examples(25))
@given(schedules(crashes=False, slow_steps=False))
def test_a_run_is_cancelled_at_its_deadline_and_cleans_up(schedule):
    async def body(run):
        await undoable(run, "a")
        await in_finally(run, lambda: run.receive(Yes))

    with Simulation([definition := flow(body)], schedule, services=[script := Script()]) as sim:
        run = sim.start(definition, None, deadline=timedelta(hours=2))
        sim.advance(timedelta(minutes=30))
        assert run.state is SagaState.RUNNING
        sim.advance(timedelta(hours=4))

        assert run.result().error == "cancelled at its deadline"
        assert script.calls == ["a", "take", "release", "confirm", "undo_a"]


@pytest.mark.parametrize("waits_for", ["step", "message", "timer"])
def test_a_deadline_ends_a_run_that_a_bug_holds_and_a_letter_names_the_bug(waits_for):
    async def body(run):
        await undoable(run, "a")
        if waits_for != "step":
            await (run.receive(Yes) if waits_for == "message" else run.sleep(5))
        raise KeyError("the bug")

    with Simulation([definition := flow(body), jobs], services=[script := Script()]) as sim:
        run = sim.start(definition, None, deadline=3600, limit=jobs)
        if waits_for == "message":
            run.send(Yes(), block=False)
        sim.advance(3000)
        assert (run.state, len(letters(sim))) == (SagaState.RUNNING, 1)
        sim.advance(1000)

        assert (run.result().is_cancelled, script.calls) == (True, ["a", "undo_a"])
        errors = {each.event_type: each.error for each in sim.dead_letters.list()}
        assert "the bug" in errors["FailedCleanUp"]
        assert (len(letters(sim)), "RunMessage" in errors) == (
            (2, True) if waits_for == "message" else (1, False)
        )
        sim.dead_letters.discard(domain="flow")
        sim.drain()
        assert leftovers(sim) == {}


def test_a_parents_deadline_ends_a_child_that_a_bug_holds_but_not_a_child_of_its_clean_up():
    @workflow("child")
    async def child(run: RunContext, is_broken: bool) -> None:
        await run.sleep(10)
        assert not is_broken

    async def body(run):
        try:
            await run.child(child, True, id="broken")
        finally:
            await run.child(child, False, id="tidy")

    with Simulation([definition := flow(body), child]) as sim:
        run = sim.start(definition, None, deadline=500)
        sim.advance(600)

        assert (run.result().is_cancelled, sim.run("broken").result().is_cancelled) == (True, True)
        assert sim.run("tidy").state is SagaState.COMPLETED
        assert [each.root for each in sim.dead_letters.list()] == ["broken"]


def test_a_deadline_ends_a_child_whose_start_a_bug_holds(store):
    @workflow("broken")
    async def broken(run: RunContext, _: None) -> None:
        raise KeyError("the bug")

    async def body(run):
        await run.child(broken, None, deadline=1)

    with running(store, definition := flow(body), broken, retry=Retry(attempts=1)) as runtime:
        assert "deadline" in runtime.start(definition, None).result(PATIENCE).error


def test_a_deadline_ends_a_queued_run_and_goes_with_a_run_that_ends_in_time():
    with Simulation([job, jobs]) as sim:
        holder = sim.start(job, None, limit=jobs, deadline=3600)
        queued = sim.start(job, None, limit=jobs, deadline=sim.now + timedelta(seconds=60))
        sim.advance(61)
        holder.send(Yes())
        sim.drain()

        assert (holder.state, queued.result().is_cancelled) == (SagaState.COMPLETED, True)
        assert (sim.status().components["job"].timers, leftovers(sim)) == (0, {})


def test_a_parent_catches_the_deadline_of_its_child():
    async def body(run):
        try:
            await run.child(job, None, deadline=60)
        except StepFailed as failure:
            return failure.error

    with started(flow(body), None, job) as (sim, run):
        sim.advance(61)

        assert (run.result().value, letters(sim)) == ("cancelled at its deadline", [])


def test_a_message_after_the_deadline_completes_no_run_while_the_workers_are_down(sqlite_store):
    with running(sqlite_store, job, background=False) as web:
        run, now = web.start(job, None, deadline=0.05), web._host.store.now
        started_at = now()
        eventually(lambda: now() > started_at + 60_000)
        with pytest.raises(Rejected, match="at its deadline"):
            run.send(Yes())

        with running(sqlite_store, job):
            assert run.result(PATIENCE).is_cancelled


def test_a_child_that_needs_its_parents_only_permit_does_not_wait_for_ever():
    async def body(run):
        await run.child(job, None, limit=jobs)

    with Simulation([definition := flow(body), job, jobs], services=[Script()]) as sim:
        run = sim.start(definition, None, limit=jobs)
        sim.advance(3600)

        assert "its run holds a permit of jobs" in run.result().error


def test_a_repeated_start_gives_its_run_after_the_deadline_too():
    with Simulation([job]) as sim:
        deadline = sim.now.replace(hour=1)
        run = sim.start(job, None, id="r", deadline=deadline)
        run.send(Yes())
        sim.advance(7200)

        assert sim.start(job, None, id="r", deadline=deadline) == run


@workflow("waiting parent")
async def waiting_parent(run: RunContext, _: None) -> None:
    await run.child(job, None, limit=jobs)


def queue_a_child(store):
    with running(store, jobs, job, waiting_parent) as runtime:
        runtime.start(job, None, limit=jobs)
        runtime.drain(PATIENCE)
        runtime.start(waiting_parent, None, id="p")
        runtime.drain(PATIENCE)


def test_a_workflow_with_queued_runs_is_not_retired_without_force(store):
    queue_a_child(store)
    with running(store) as operator, pytest.raises(UsageError, match="would be lost"):
        operator.retire("job")


def test_a_parent_is_told_that_its_queued_childs_workflow_was_retired(store):
    queue_a_child(store)
    with running(store) as operator:
        operator.retire("job", force=True)
    with running(store, jobs, job, waiting_parent) as runtime:
        assert "retired" in runtime.run("p").result(PATIENCE).error

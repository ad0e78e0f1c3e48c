"""Branches that run side by side, and children."""

import pytest
from hypothesis import given

from sagacity import Limit, Rejected, RunContext, SagaState, StepContext, StepFailed, workflow
from sagacity.testing import Simulation, schedules
from tests.logbook import Fault
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, do, flow, letters, started, undoable
from tests.workflows.scripted import Script


def test_branches_run_at_once_and_give_their_results_in_order():
    async def body(run):
        async def two(name):
            return await run.step(do, name, 4) + await run.step(do, name, 4)

        began = run.now
        results = await run.gather(run.step(do, "a", 10), two("b"), run.gather(), two("c"))
        return [*map(str, results), str((run.now - began).seconds)]

    with started(flow(body)) as (_, run):
        assert run.result().value == ["A", "BB", "()", "CC", "10"]


@quick(examples(40))
@given(schedules(crashes=False, slow_steps=False))
def test_branches_hear_of_their_results_in_the_same_order_at_every_replay(schedule):
    async def body(run):
        order = []

        async def one(name):
            order.append(await run.step(do, name))
            await run.step(do, "".join(order))

        await run.gather(*map(one, "abcd"))
        return order

    with started(flow(body), plan=schedule) as (_, run):
        assert sorted(run.result().value) == list("ABCD")


def test_the_first_failure_stops_settles_and_undoes_every_branch_before_it_is_raised():
    async def body(run):
        async def goes_on():
            await undoable(run, "done")
            await undoable(run, "running", 10)
            await undoable(run, "never")

        await undoable(run, "outside")
        try:
            await run.gather(goes_on(), undoable(run, "bad", 5), run.receive(Yes), run.sleep(99))
        except Rejected as error:
            await run.step(do, "after")
            return [error.code, (await run.receive(Yes)).by]

    with started(flow(body), script := Script(bad=[Rejected("no", "first")])) as (sim, run):
        run.send(Yes("unread"))

        assert run.result().value == ["first", "unread"]
        assert script.calls[2:] == ["bad", "running", "undo_running", "undo_done", "after"]
        assert sim.status().components["flow"].timers == 0


def test_a_branch_that_catches_its_own_failure_goes_on():
    async def body(run):
        async def careful():
            try:
                return await undoable(run, "bad")
            except StepFailed:
                return await undoable(run, "instead")

        return list(await run.gather(careful(), undoable(run, "other", 5)))

    with started(flow(body), script := Script(bad=[OSError()])) as (_, run):
        assert (run.result().value, script.undone) == (["INSTEAD", "OTHER"], [("bad", None)])


def test_steps_that_wait_for_a_limit_never_begin_after_a_failure():
    async def body(run):
        await run.gather(*(undoable(run, name, 1, limit=one) for name in "abcdef"))

    one = Limit("one", concurrency=1)
    with started(flow(body), script := Script(b=[Rejected("no")]), one) as (sim, run):
        assert run.result().state is SagaState.FAILED
        done = {name for name in script.calls if len(name) == 1} - {"b"}
        assert done <= {"a", "c"}
        assert {name for name, _ in script.undone} == done
        assert sim.status().limits["one"].in_use == 0


@quick(examples(100))
@given(schedules())
def test_nested_gathers_leave_just_what_the_body_believes_to_be_done(schedule):
    def act(ctx: StepContext, name: str) -> None:
        if name == "bad" or ctx.idempotency_key in voided:
            raise Rejected("no")
        effects[ctx.idempotency_key] = name

    def void(ctx: StepContext, result: None, name: str) -> None:
        voided.add(ctx.action_key)
        effects.pop(ctx.action_key, None)

    async def body(run):
        async def both(*names):
            try:
                await run.gather(*(run.step(act, name, compensate=void) for name in names))
            except (Rejected, StepFailed):
                return []
            return names

        groups = await run.gather(both("a", "b"), both("c", "bad", "d"), both("e"))
        return [name for group in groups for name in group]

    effects, voided, definition = {}, set(), flow(body)
    with Simulation([definition], schedule) as sim:
        run = sim.start(definition, None)
        sim.drain()

        assert sorted(effects.values()) == run.result().value


@workflow("part")
async def part(run: RunContext, name: str) -> str:
    await undoable(run, name)
    if name == "waits":
        await run.receive(Yes)
    if name == "refuses":
        raise Rejected("no", "refused")
    return name * 2


def dismantle(ctx: StepContext, value: str, name: str) -> None:
    ctx.resolve(Script).undone.append((name, value))


@quick(examples(40))
@given(schedules(crashes=False, slow_steps=False))
def test_each_child_runs_once_and_gives_its_value(schedule):
    async def body(run):
        return list(await run.gather(run.child(part, "a"), run.child(part, "b", id="named")))

    with started(flow(body), script := Script(), part, plan=schedule) as (sim, run):
        assert (run.result().value, sorted(script.calls)) == (["aa", "bb"], ["a", "b"])
        assert sim.run("named").result().value == "bb"


def test_a_child_that_fails_has_undone_itself_and_one_that_completed_is_compensated():
    async def body(run):
        await run.child(part, "a", compensate=dismantle)
        await run.child(part, "refuses", compensate=dismantle)

    with started(flow(body), script := Script(), part) as (_, run):
        assert "refused" in run.result().error
        assert script.undone == [("refuses", "REFUSES"), ("a", "aa")]


def test_cancelling_a_run_cancels_its_child_and_waits_for_it():
    async def body(run):
        await undoable(run, "own")
        await run.child(part, "waits", id="c")

    with started(flow(body), script := Script(), part) as (sim, run):
        assert [(wait.kind, wait.detail) for wait in run.waits()] == [("child", "part/c")]
        run.cancel()

        assert run.result().state is sim.run("c").state is SagaState.FAILED
        assert script.calls[2:] == ["undo_waits", "undo_own"]


@pytest.mark.parametrize(("input", "value"), [("a", "aa"), ("b", "other_input")])
def test_a_child_whose_id_exists_gives_that_run_only_for_the_same_input(input, value):
    async def body(run):
        await run.child(part, "a", id="c")
        try:
            return await run.child(part, input, id="c")
        except Rejected as error:
            return error.code

    with started(flow(body), script := Script(), part) as (_, run):
        assert (run.result().value, script.calls) == (value, ["a"])


def test_a_parent_hears_when_the_start_of_its_child_is_discarded():
    @workflow("buggy")
    async def buggy(run: RunContext, input: None) -> None:
        Fault()()

    async def body(run):
        await run.child(buggy, None)

    with started(flow(body), None, buggy) as (sim, run):
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)

        assert (run.result().state, letters(sim)) == (SagaState.FAILED, [])

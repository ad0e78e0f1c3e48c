"""Workflows that run other workflows."""

import pytest
from hypothesis import given

from sagacity import (
    EventRouter,
    Rejected,
    RunContext,
    RunEnded,
    SagaState,
    Send,
    StepContext,
    StepFailed,
    limits,
    workflow,
)
from sagacity.inspection.fit import fit_of_open_runs
from sagacity.testing import schedules
from tests.logbook import Fault
from tests.testing.search import examples, quick
from tests.workflows.bodies import No, Yes, do, flow, letters, started, undoable
from tests.workflows.scripted import Script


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


@pytest.mark.parametrize("input", ["a", "b"])
def test_a_child_whose_id_exists_is_refused(input):
    async def body(run):
        await run.child(part, "a", id="c")
        try:
            return await run.child(part, input, id="c")
        except Rejected as error:
            return error.code

    with started(flow(body), script := Script(), part) as (_, run):
        assert (run.result().value, script.calls) == ("run_exists", ["a"])


def test_a_parent_cancels_no_run_that_another_started():
    async def body(run):
        async def refuse():
            await run.receive(Yes)
            raise Rejected("no")

        await run.receive(No)
        await run.gather(run.child(part, "waits", id="c"), refuse())

    with started(flow(body), None, part) as (sim, run):
        other = sim.start(part, "waits", id="c")
        run.send(Yes())
        run.send(No())
        sim.drain()

        assert (run.state, other.state) == (SagaState.FAILED, SagaState.RUNNING)


@workflow("doubtful")
async def doubtful(run: RunContext, input: None) -> None:
    await run.step(do, "pay")


@pytest.mark.parametrize(
    "operation",
    [
        lambda run: run.child(doubtful, None),
        lambda run: run.child(part, "refuses"),
        lambda run: run.gather(run.child(part, "waits"), undoable(run, "ship", 5)),
    ],
)
def test_a_child_that_may_have_left_an_effect_is_in_doubt(operation):
    async def body(run):
        try:
            await operation(run)
        except StepFailed as failure:
            return f"in doubt: {failure.in_doubt}"

    refusals = {name: [Rejected("no")] for name in ("ship", "undo_waits", "undo_refuses")}
    with started(flow(body), Script(pay=[OSError()], **refusals), part, doubtful) as (_, run):
        assert run.result().value == "in doubt: True"


def test_a_parent_hears_when_the_start_of_its_child_is_discarded():
    @workflow("buggy")
    async def buggy(run: RunContext, input: None) -> None:
        Fault()()

    async def body(run):
        await run.child(buggy, None)

    with started(flow(body), None, buggy) as (sim, run):
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)

        assert (run.result().state, letters(sim)) == (SagaState.FAILED, [])


@workflow("whole")
async def whole(run: RunContext, name: str) -> None:
    await undoable(run, f"own_{name}")
    await run.child(part, name, id=name)


@quick(examples(30))
@given(schedules(crashes=False, slow_steps=False))
def test_a_completed_child_and_its_children_undo_themselves(schedule):
    async def body(run):
        await undoable(run, "first")
        await run.child(whole, "a", id="child")
        await undoable(run, "last")
        raise Rejected("no")

    with started(flow(body), script := Script(), whole, part, plan=schedule) as (sim, run):
        assert run.result().state is SagaState.FAILED
        assert [name for name, _ in script.undone] == ["last", "a", "own_a", "first"]
        child = sim.run("child").result()
        assert (child.state, child.error) == (SagaState.FAILED, "its parent run was undone")
        assert sim.run("a").result().value is None


def test_a_completed_child_with_nothing_to_undo_stays_completed():
    async def body(run):
        await run.child(doubtful, None, id="child")
        raise Rejected("no")

    with started(flow(body), None, doubtful) as (sim, run):
        assert run.result().state is SagaState.FAILED
        assert sim.run("child").state is SagaState.COMPLETED


def test_a_parent_is_not_failed_until_its_completed_child_is_undone():
    async def body(run):
        await run.child(part, "a", id="child")
        raise Rejected("no")

    with started(flow(body), Script(undo_a=[Rejected("not now")]), part) as (sim, run):
        assert run.result().state is SagaState.COMPENSATION_FAILED
        assert "part/child is not wholly undone" in run.result().compensation_errors["child"]
        sim.dead_letters.replay(domain="part")
        sim.dead_letters.replay(domain="flow")

        assert run.result().state is sim.run("child").state is SagaState.FAILED


def test_an_erased_child_is_a_dead_letter_of_its_parent():
    async def body(run):
        await run.child(part, "a", id="child")
        await run.receive(Yes)

    with started(flow(body), None, part) as (sim, run):
        sim.erase(part, "child", reason="asked", force=True)
        run.cancel()

        assert run.result().state is SagaState.COMPENSATION_FAILED
        assert "erased" in sim.dead_letters.list()[0].error


@pytest.mark.parametrize("end", ["completes", "is cancelled"])
def test_a_child_is_kept_until_its_parents_have_ended(end):
    @workflow("brief", keep=10)
    async def brief(run: RunContext, depth: int) -> None:
        await (run.child(brief, depth - 1) if depth else undoable(run, "a"))

    async def body(run):
        await run.child(brief, 1)
        await run.receive(Yes)

    with started(flow(body), script := Script(), brief) as (sim, run):
        sim.advance(600)
        assert len(sim.runs(workflow=brief)) == 2
        run.send(Yes()) if end == "completes" else run.cancel()
        sim.advance(3600)

        assert ("undo_a" in script.calls) == (end == "is cancelled")
        assert (sim.runs(workflow=brief), letters(sim)) == ([], [])


def test_a_child_that_got_a_message_before_its_start_is_kept_too():
    @workflow("brief", keep=10)
    async def brief(run: RunContext, _: None) -> None:
        await undoable(run, (await run.receive(Yes)).by)

    async def body(run):
        await run.child(part, "a")
        await run.sleep(1)
        await run.child(brief, None, id="c")
        await run.receive(No)

    early = EventRouter("early", source=part).on(RunEnded, lambda _: Send(brief, "c", Yes("b")))
    with started(flow(body), script := Script(), brief, part, early) as (sim, run):
        sim.advance(600)
        run.cancel()

        assert run.result().state is SagaState.FAILED
        assert script.calls == ["a", "b", "undo_b", "undo_a"]


def test_a_chain_of_children_is_undone_however_long_it_is(monkeypatch):
    @workflow("chain")
    async def chain(run: RunContext, left: int) -> None:
        await run.sleep(1)
        await (run.child(chain, left - 1) if left else undoable(run, "a"))

    async def body(run):
        await run.child(chain, 30)
        raise Rejected("no")

    monkeypatch.setattr(limits, "HOPS", 20)
    with started(flow(body), script := Script(), chain) as (sim, run):
        sim.advance(60)

        assert (run.state, script.calls) == (SagaState.FAILED, ["a", "undo_a"])


@pytest.mark.parametrize("added", ["before", "after"])
def test_the_check_of_runs_names_a_completed_child_that_could_not_be_undone(added):
    async def body(run):
        await run.child(parts[-1], "a", id="c")
        await run.receive(Yes)

    @workflow("part")
    async def changed(run: RunContext, name: str) -> str:
        for each in ("new", name) if added == "before" else (name, "new"):
            await undoable(run, each)
        return name

    parts = [part]
    with started(parent := flow(body), None, part) as (sim, _), sim._reader.reports() as reports:
        parts.append(changed)
        fits = list(fit_of_open_runs(reports.session, [parent, changed]))
        parts.pop()

    assert [each.id for each in fits if each.problem] == ["c"] * (added == "before")

"""`run.gather`: branches that run side by side, and how a failure undoes them."""

import sys
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given

from sagacity import Config, Limit, Rejected, Runtime, SagaState, StepContext, StepFailed
from sagacity.domains.bank import Account, Deposit
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE
from tests.testing.search import examples, quick
from tests.workflows.bodies import No, Yes, do, flow, started, undoable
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


def test_a_gather_is_in_doubt_if_an_operator_gave_up_on_undoing_a_branch():
    async def body(run):
        try:
            await run.gather(undoable(run, "pay"), undoable(run, "ship", 5))
        except StepFailed as failure:
            return f"in doubt: {failure.in_doubt}"

    script = Script(ship=[Rejected("no")], undo_pay=[Rejected("cannot")])
    with started(flow(body), script) as (sim, run):
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)

        assert run.result().value == "in doubt: True"


def test_a_failing_gather_takes_no_message_that_its_branch_will_not_see():
    async def body(run):
        async def veto():
            await run.receive(No)
            raise Rejected("vetoed")

        await run.sleep(10)
        with suppress(Rejected):
            await run.gather(veto(), run.receive(Yes))
        return (await run.receive(Yes)).by

    with started(flow(body)) as (sim, run):
        run.send(No())
        run.send(Yes("cfo"))
        sim.advance(10)

        assert run.result().value == "cfo"


def test_each_branch_that_waits_for_an_operator_shows_until_its_letter_is_resolved():
    async def body(run):
        await run.gather(*(undoable(run, name, on_failure="dead_letter") for name in "ab"))

    with started(flow(body), Script(a=[OSError()], b=[OSError()])) as (sim, run):
        for waiting in ["gather.1/b"], []:
            sim.dead_letters.replay(sim.dead_letters.list()[0].id)
            sim.drain()
            assert [wait.step for wait in run.waits()] == waiting

        assert (run.result().state, run.result().error) == (SagaState.COMPLETED, None)


def test_a_step_does_not_begin_if_its_gather_fails_in_the_commit_that_claims_it(sqlite_store):
    definition = flow(
        lambda run: run.gather(run.ask(Account, "none", Deposit(1)), undoable(run, "a"))
    )
    with Runtime(
        [definition, Account], store=sqlite_store, services=[script := Script()]
    ) as runtime:
        result = runtime.start(definition, None).result(PATIENCE)

    assert (result.state, script.calls) == (SagaState.FAILED, [])


def refuse(ctx: StepContext) -> None:
    raise Rejected("no")


async def caught(operation):
    with suppress(Rejected):
        await operation()


async def many_caught_branches(run, count):
    await run.gather(*(caught(lambda: run.step(refuse)) for _ in range(count)))


async def many_failed_gathers(run, count):
    for _ in range(count):
        await caught(lambda: run.gather(undoable(run, "a"), run.step(refuse)))


async def many_unread_messages(run, count):
    await run.sleep(1)
    await run.gather(*(run.receive(Yes) for _ in range(count)))


@pytest.mark.parametrize("body", [many_caught_branches, many_failed_gathers, many_unread_messages])
def test_cost_grows_with_the_length_of_a_run_and_no_faster(body):
    def calls(count):
        counted = Counter()

        def note(frame, event, _):
            counted[event] += "sagacity/workflows" in frame.f_code.co_filename

        with Simulation(
            [definition := flow(lambda run: body(run, count))],
            services=[Script()],
            config=Config(workers=8),
        ) as sim:
            sys.setprofile(note)
            try:
                run = sim.start(definition, None)
                for message in (
                    [No()] * count + [Yes()] * count if body is many_unread_messages else ()
                ):
                    run.send(message)
                sim.advance(1)
            finally:
                sys.setprofile(None)
            assert run.state is SagaState.COMPLETED
        return counted["call"]

    assert calls(120) < 2.3 * calls(60)

"""`run.first` gives the result of the branch that ends first, and undoes the others meanwhile."""

from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given

from sagacity import Rejected, SagaState
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, eventually, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import No, Yes, do, flow, letters, started, undoable
from tests.workflows.running.test_cancelling import in_finally, plain
from tests.workflows.scripted import Script


def begun(body, script):
    sim = Simulation([definition := flow(body)], services=[script])
    return sim, sim.start(definition, None, id="r")


@quick(examples(25))
@given(schedules(crashes=False, slow_steps=False))
def test_the_body_goes_on_with_the_winner_while_the_loser_is_undone(schedule):
    async def slow(run):
        await undoable(run, "part")
        return await undoable(run, "slow", 20)

    async def body(run):
        won = await run.first(slow(run), undoable(run, "quick", 1))
        return [won, await plain(run, "next")]

    with started(flow(body), script := Script(), plan=schedule) as (_, run):
        assert run.result().value in (["QUICK", "NEXT"], ["SLOW", "NEXT"])
        undone = [name for name, _ in script.undone]
        won = run.result().value[0].lower()
        assert sorted({"part", "slow", "quick"}.intersection(script.calls) - {*undone}) == (
            ["quick"] if won == "quick" else ["part", "slow"]
        )


def test_a_run_ends_only_once_its_losers_are_undone():
    async def body(run):
        await run.first(undoable(run, "slow", 20), run.sleep(1))
        await plain(run, "next")

    sim, run = begun(body, script := Script())
    with sim:
        sim.advance(2, settle=False)
        assert (run.state, script.calls) == (SagaState.RUNNING, ["next"])
        sim.crash()
        sim.advance(120)

        assert (run.state, script.calls) == (SagaState.COMPLETED, ["next", "undo_slow"])


def test_a_run_does_not_wait_for_a_loser_that_has_nothing_to_undo():
    async def body(run):
        return await run.first(plain(run, "slow", 20), run.sleep(1)) or "late"

    sim, run = begun(body, script := Script())
    with sim:
        start = sim.now
        assert (run.result(timeout=5).value, sim.now - start) == ("late", timedelta(seconds=1))
        sim.drain()
        assert (script.calls, run.state, letters(sim)) == (["slow"], SagaState.COMPLETED, [])


@pytest.mark.parametrize("after", [1, 3])
def test_a_loser_does_its_clean_up(after):
    async def body(run):
        await run.first(in_finally(run, lambda: run.receive(Yes)), run.sleep(after))

    with started(flow(body), script := Script()) as (sim, run):
        sim.advance(60)

        assert (run.state, script.calls) == (SagaState.COMPLETED, ["take", "release", "confirm"])


def test_the_failed_clean_up_of_a_loser_is_a_dead_letter():
    async def body(run):
        await run.first(in_finally(run, lambda: run.receive(Yes)), run.receive(No))

    with started(flow(body), Script(release=[OSError("no route")])) as (sim, run):
        run.send(No())

        assert (run.result().state, letters(sim)) == (SagaState.COMPLETED, ["FailedCleanUp"])
        sim.dead_letters.replay()
        sim.drain()
        assert letters(sim) == []


def test_the_failure_of_the_first_branch_is_raised_and_the_run_waits_for_the_others():
    async def body(run):
        await undoable(run, "before")
        await run.first(undoable(run, "slow", 5), undoable(run, "refused"))

    with started(flow(body), script := Script(refused=[Rejected("no")])) as (_, run):
        assert run.result().refusal.reason == "no"
        assert script.calls == ["before", "refused", "slow", "undo_slow", "undo_before"]


def test_a_losers_message_is_unread_again_and_the_winners_is_not():
    async def both(run):
        await run.receive(Yes)
        await run.receive(Yes)

    async def body(run):
        await run.first(both(run), run.receive(No))
        return (await run.receive(Yes)).by

    with started(flow(body)) as (sim, run):
        run.send(Yes("Cy"))
        run.send(No())

        assert (run.result().value, letters(sim)) == ("Cy", [])


@pytest.mark.parametrize("force", [False, True])
def test_a_cancel_undoes_the_winner_and_the_losers_of_a_run_that_has_returned(force):
    async def body(run):
        await run.first(undoable(run, "slow", 20), undoable(run, "quick", 1))

    sim, run = begun(body, script := Script())
    with sim:
        sim.advance(2, settle=False)
        run.cancel(force=force)

        assert (run.result().state, run.result().is_cancelled) == (SagaState.FAILED, True)
        assert sorted(name for name, _ in script.undone) == ["quick", "slow"]


def test_a_failed_gather_waits_for_the_losers_of_a_race_inside_it():
    async def racing(run):
        await run.first(undoable(run, "slow", 20), undoable(run, "quick", 1))
        raise Rejected("no")

    async def body(run):
        with suppress(Rejected):
            await run.gather(racing(run))
        await run.step(do, "next")

    with started(flow(body), script := Script()) as (_, run):
        assert run.result().state is SagaState.COMPLETED
        assert script.calls == ["quick", "slow", "undo_slow", "undo_quick", "next"]


def test_a_loser_starts_no_step_while_the_body_is_in_a_finally_block():
    async def slow_route(run):
        await plain(run, "quote", 20)
        await plain(run, "wire_money")

    async def body(run):
        try:
            await run.first(slow_route(run), run.sleep(10))
        finally:
            await plain(run, "release", 25)

    with started(flow(body), script := Script()) as (sim, run):
        sim.advance(600)

        assert (run.state, script.calls) == (SagaState.COMPLETED, ["quote", "release"])


def test_a_race_in_a_finally_block_cancels_its_loser():
    async def body(run):
        try:
            await plain(run, "work")
        finally:
            await run.first(run.receive(Yes), run.sleep(10))

    with started(flow(body)) as (sim, run):
        sim.advance(86_400)

        assert (run.state, run.waits()) == (SagaState.COMPLETED, [])


def test_a_message_that_came_after_the_sleep_ended_loses_the_race(sqlite_store):
    async def body(run):
        return "in time" if await run.first(run.receive(Yes), run.sleep(0.05)) else "too late"

    with running(sqlite_store, definition := flow(body), background=False) as web:
        run = web.start(definition, None)
        now = web._host.store.now
        began = now()
        eventually(lambda: now() > began + 60000)
        with pytest.raises(Rejected, match="ended"):
            run.send(Yes())
        with running(sqlite_store, definition):
            assert run.result(PATIENCE).value == "too late"


def test_a_failed_run_is_undone_although_a_losers_compensation_is_a_dead_letter():
    async def loser(run):
        await undoable(run, "hold")
        await run.sleep(100)

    async def body(run):
        await run.first(loser(run), run.sleep(1))
        await undoable(run, "pay")
        raise Rejected("no")

    with started(flow(body), script := Script(undo_hold=[Rejected("no")])) as (sim, run):
        sim.advance(86_400)

        assert (run.state, script.calls[-1]) == (SagaState.COMPENSATION_FAILED, "undo_pay")


def test_a_loser_with_nothing_to_undo_holds_up_neither_the_other_losers_nor_the_run():
    async def booking(run):
        await undoable(run, "hold")
        await run.sleep(100)

    async def body(run):
        await run.first(run.sleep(1), booking(run), run.step(do, "think", 1200, timeout=3600))

    with Simulation([definition := flow(body)], services=[script := Script()]) as sim:
        run = sim.start(definition, None)
        sim.advance(60, settle=False)

        assert (script.calls, run.state) == (["hold", "undo_hold"], SagaState.COMPLETED)


def test_each_wait_for_a_completed_run_returns_while_a_loser_is_still_running():
    async def body(run):
        await run.first(run.sleep(1), run.step(do, "think", 1200, timeout=3600))

    with Simulation([definition := flow(body)], services=[Script()]) as sim:
        run = sim.start(definition, None)

        assert run.result(timeout=60).state is SagaState.COMPLETED
        assert run.result(timeout=60).state is SagaState.COMPLETED


def test_a_run_that_fails_waits_for_a_loser_with_nothing_to_undo():
    async def body(run):
        await undoable(run, "pay")
        await run.first(run.sleep(1), run.step(do, "think", 20))
        raise Rejected("no")

    with Simulation([definition := flow(body)], services=[script := Script()]) as sim:
        run = sim.start(definition, None)

        assert (run.result().state, script.calls) == ("failed", ["pay", "think", "undo_pay"])

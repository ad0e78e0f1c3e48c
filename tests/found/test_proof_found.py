"""Faults that the proof of the calls which control a run has found. Each test fails."""

from sagacity import SagaState
from sagacity.testing import Simulation
from tests.workflows.bodies import do, flow, undoable
from tests.workflows.scripted import Script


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

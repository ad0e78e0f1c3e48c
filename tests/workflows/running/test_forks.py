"""A fork runs an ended run's input again, and reuses its first results."""

import pytest
from hypothesis import given

from sagacity import Rejected, SagaState, UsageError
from sagacity.testing import schedules
from tests.logbook import PATIENCE, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, do, flow, letters, started, undoable
from tests.workflows.running.test_cancelling import plain
from tests.workflows.scripted import ROME, Script, opened, trip


async def body(run):
    first = await run.step(do, run.new_id(), name="think")
    await run.sleep(60)
    by = (await run.receive(Yes)).by
    both = await run.gather(plain(run, "a"), plain(run, "b"))
    return [first, by, *both, await undoable(run, "pay"), await plain(run, "last")]


def ended(sim, run):
    run.send(Yes("Cy"))
    sim.advance(600)
    return run.result()


@quick(examples(25))
@given(schedules(crashes=False, slow_steps=False))
def test_a_fork_goes_on_from_the_last_step_that_was_not_undone(schedule):
    with started(flow(body), script := Script(last=[Rejected("no")]), plan=schedule) as (sim, run):
        think = ended(sim, run).results["think"]
        script.calls.clear()
        fork = run.fork(id="again")

        assert fork.result().value == [think, "Cy", "A", "B", "PAY", "LAST"]
        assert (script.calls, run.state) == (["pay", "last"], SagaState.FAILED)
        assert len(set(script.keys("pay"))) == 2


@pytest.mark.parametrize(
    ("at", "calls"), [("last", ["last"]), ("gather.1/b", ["b", "pay", "last", "undo_pay"])]
)
def test_a_fork_runs_again_from_a_key_and_never_undoes_what_it_reused(at, calls):
    with started(flow(body), script := Script(last=[None, Rejected("no")])) as (sim, run):
        ended(sim, run)
        script.calls.clear()
        fork = run.fork(at)

        assert (fork.result().state, script.calls, letters(sim)) == (SagaState.FAILED, calls, [])


def test_a_list_of_steps_is_forked_by_a_process_without_its_code(store):
    script = Script(c=[None, Rejected("no")])
    with opened(store, definition := trip(), script) as worker, running(store) as operator:
        worker.start(definition, ROME, id="t", metadata={"user": "Ann"}).result(PATIENCE)
        fork = operator.run("t").fork("b")

        assert fork.result(PATIENCE).state is SagaState.FAILED
        assert script.calls[3:] == ["b", "c", "undo_b"]
        assert script.contexts["c"][1].metadata == {"user": "Ann"}
        assert script.contexts["c"][1].results == {"a": "A", "b": "B"}


def test_a_wrong_fork_is_refused_and_stores_nothing():
    with started(flow(body)) as (sim, run):
        with pytest.raises(UsageError, match="has ended"):
            run.fork()
        ended(sim, run)
        with pytest.raises(LookupError, match=r"no operation .pai.*pay"):
            run.fork("pai")
        with pytest.raises(ValueError, match="another id"):
            run.fork(id="r")

        assert sim.runs() == [run]

"""Steps that outlive their timeout."""

import asyncio
from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from sagacity import Rejected, Retry, SagaState, step, workflow
from sagacity.testing import Simulation, schedules
from tests.testing.search import examples, quick
from tests.workflows.scripted import ROME, Script, history, simulated, trip

# These faults make the second job, step b, outlast its timeout. With LATE it ends while the run
# still waits for a late result, and with TOO_LATE after that wait.
LATE = "slow_step", 1
TOO_LATE = "very_slow_step", 1


def test_a_charge_that_succeeds_just_after_its_timeout_is_refunded_once_afterwards():
    flow, script = trip(), Script()
    with simulated(flow, script, LATE) as sim:
        result = sim.start(flow, ROME).result()
        assert (result.state, result.error) == (SagaState.FAILED, "b: it timed out")
        assert sim.status().components["trip"].timers == 0
        sim.drain()
        assert script.calls == ["a", "b", "undo_b", "undo_a"]
        assert script.undone == [("b", "B"), ("a", "A")]
        assert sim.dead_letters.list() == []


def test_a_late_refusal_shows_that_there_is_nothing_to_undo():
    flow, script = trip(), Script(b=[Rejected("declined")])
    with simulated(flow, script, LATE) as sim:
        assert sim.start(flow, ROME).result().state is SagaState.FAILED
    assert script.undone == [("a", "A")]


def test_a_success_after_the_wait_is_a_dead_letter_whose_replay_undoes_it():
    flow, script = trip(), Script()
    with simulated(flow, script, TOO_LATE) as sim:
        run = sim.start(flow, ROME)
        sim.drain()
        assert script.undone == [("b", None), ("a", "A")]
        assert [letter.event_type for letter in sim.dead_letters.list()] == ["LateSuccess"]
        sim.dead_letters.replay()
        assert run.result().state is SagaState.FAILED
    assert script.undone[2:] == [("b", "B")]
    assert len(set(script.keys("undo_b"))) == 2


def test_a_late_success_between_two_attempts_of_a_compensation_does_not_change_its_key():
    flow = trip(b={"retry": Retry(attempts=3, delay=3600, max_delay=3600)})
    script = Script(undo_b=[OSError("the refund's answer was lost")] * 2)
    with simulated(flow, script, TOO_LATE) as sim:
        run = sim.start(flow, ROME)
        sim.drain()
        late, retry = "StepEndedLate", "CompensationSucceeded"
        assert history(sim, run).index(late) < history(sim, run).index(retry)
        first, second, third = script.keys("undo_b")
        assert first == second == third

        # The replay needs a new key: under the old one, a provider would only repeat its answer to
        # the first attempt, which came before the late success.
        assert sim.dead_letters.replay() == 1
        assert run.result().state is SagaState.FAILED
    assert script.keys("undo_b")[3] != first


def test_a_late_success_with_two_dead_letters_is_undone_once():
    flow, script = trip(), Script(undo_b=[Rejected("no such charge")])
    with simulated(flow, script, TOO_LATE) as sim:
        run = sim.start(flow, ROME)
        sim.drain()
        assert sim.dead_letters.replay() == 2
        assert run.result().state is SagaState.FAILED
    assert script.undone == [("a", "A"), ("b", "B")]


def test_replaying_a_step_that_has_since_succeeded_does_not_run_it_again():
    flow, script = trip(b={"on_failure": "dead_letter"}), Script()
    with simulated(flow, script, LATE) as sim:
        run = sim.start(flow, ROME)
        sim.drain()
        assert sim.dead_letters.replay() == 1
        assert run.result().results == {"a": "A", "b": "B", "c": "C"}
    assert script.calls == ["a", "b", "c"]


def test_a_retry_that_overtakes_a_slow_attempt_completes_the_run():
    flow, script = trip(b={"idempotent": True}), Script()
    with simulated(flow, script, LATE) as sim:
        run = sim.start(flow, ROME)
        sim.drain()
        assert history(sim, run)[-2:] == ["RunEnded", "StepEndedLate"]
        assert (run.state, sim.dead_letters.list(), script.undone) == (SagaState.COMPLETED, [], [])


def test_a_compensation_that_succeeds_soon_after_its_timeout_is_not_tried_again():
    flow, script = trip(a={"retry": Retry(attempts=2)}), Script(b=[Rejected("no")])
    with simulated(flow, script, ("slow_step", 2)) as sim:
        assert sim.start(flow, ROME).result().state is SagaState.FAILED
    assert [context.attempt for context in script.contexts["undo_a"]] == [1]


@quick(examples(25))
@given(schedules(max_faults=24), st.sampled_from([None, Rejected("no"), OSError()]))
def test_under_any_schedule_a_step_runs_at_most_once_and_is_undone_after_it(schedule, last_act):
    flow, script = trip(), Script(c=[last_act])
    with Simulation([flow], schedule, services=[script]) as sim:
        run = sim.start(flow, ROME)
        sim.drain()
        while sim.dead_letters.replay():
            sim.drain()
        state = run.result().state
        succeeded = {e.data.step for e in sim.events() if getattr(e.data, "result", None)}
    if state is SagaState.COMPLETED:
        assert script.calls == ["a", "b", "c"]
        return
    assert state is SagaState.FAILED
    for name in {*script.calls} & {*("ab" if isinstance(last_act, Rejected) else "abc")}:
        assert script.calls.count(name) == 1
        # The compensation must follow the action only if the action reported a success. A failed
        # attempt that outlasts the wait for it may run after its compensation.
        since = script.calls.index(name) if name in succeeded else 0
        assert f"undo_{name}" in script.calls[since:]


def test_a_step_times_out_after_an_hour_and_no_sooner():
    async def wait_for_approval(context):
        await asyncio.Event().wait()

    flow = workflow("w", [step("approval", wait_for_approval, timeout=timedelta(hours=1))])
    with simulated(flow, Script()) as sim:
        run = sim.start(flow, None)
        sim.advance(timedelta(minutes=59, seconds=59))
        assert run.state is SagaState.RUNNING
        sim.advance(timedelta(seconds=1))
        assert run.progress().error == "approval: it timed out"

"""Steps that outlive their timeout."""

from sagacity import Rejected, SagaState
from tests.sagas.scripted import PATIENCE, ROME, Gate, Script, history, opened, trip, until

SLOW = {"timeout": 0.3}


def has(runtime, run, event):
    until(lambda: event in history(runtime, run))


def test_a_charge_that_succeeds_just_after_its_timeout_is_refunded_once_afterwards(store):
    flow, gate = trip(b=SLOW), Gate()
    script = Script(b=[gate])
    with opened(store, flow, script, late_result_wait=PATIENCE) as runtime:
        run = runtime.start(flow, ROME)
        has(runtime, run, "WaitStarted")
        assert (run.state, script.undone) == (SagaState.COMPENSATING, [])
        gate.open()
        result = run.result(PATIENCE)
        assert (result.state, result.error) == (SagaState.FAILED, "b: it timed out")
        assert script.undone == [("b", "B"), ("a", "A")]
        assert runtime.dead_letters.list() == []
        assert runtime.status().components["trip"].timers == 0


def test_a_late_refusal_shows_that_there_is_nothing_to_undo(store):
    flow, gate = trip(b=SLOW), Gate(then=Rejected("declined"))
    script = Script(b=[gate])
    with opened(store, flow, script, late_result_wait=PATIENCE) as runtime:
        run = runtime.start(flow, ROME)
        has(runtime, run, "WaitStarted")
        gate.open()
        assert run.result(PATIENCE).state is SagaState.FAILED
    assert script.undone == [("a", "A")]


def test_a_success_after_the_wait_is_a_dead_letter_whose_replay_undoes_it(store):
    flow, gate = trip(b=SLOW), Gate()
    script = Script(b=[gate])
    with opened(store, flow, script, late_result_wait=0.01) as runtime:
        run = runtime.start(flow, ROME)
        assert run.result(PATIENCE).state is SagaState.FAILED
        assert script.undone == [("b", None), ("a", "A")]
        gate.open()
        (letter,) = until(runtime.dead_letters.list)
        assert letter.event_type == "LateSuccess"
        runtime.dead_letters.replay()
        assert run.result(PATIENCE).state is SagaState.FAILED
    assert script.undone[2:] == [("b", "B")]
    assert len(set(script.keys("undo_b"))) == 2


def test_a_late_success_is_undone_once_whichever_of_its_letters_is_replayed_first(store):
    flow, gate = trip(b=SLOW), Gate()
    script = Script(b=[gate], undo_b=[Rejected("no such charge")])
    with opened(store, flow, script, late_result_wait=0.01) as runtime:
        run = runtime.start(flow, ROME)
        assert run.result(PATIENCE).state is SagaState.COMPENSATION_FAILED
        gate.open()
        has(runtime, run, "StepEndedLate")
        assert runtime.dead_letters.replay() == 2
        assert run.result(PATIENCE).state is SagaState.FAILED
    assert script.undone == [("a", "A"), ("b", "B")]


def test_replaying_a_step_that_has_since_succeeded_does_not_run_it_again(store):
    flow, gate = trip(b={**SLOW, "on_failure": "dead_letter"}), Gate()
    script = Script(b=[gate])
    with opened(store, flow, script) as runtime:
        run = runtime.start(flow, ROME)
        until(runtime.dead_letters.list)
        gate.open()
        has(runtime, run, "StepEndedLate")
        runtime.dead_letters.replay()
        assert run.result(PATIENCE).results == {"a": "A", "b": "B", "c": "C"}
    assert script.calls == ["a", "b", "c"]


def test_a_retry_that_overtakes_a_slow_attempt_completes_the_run(store):
    flow, gate = trip(b={**SLOW, "idempotent": True}), Gate()
    script = Script(b=[gate])
    with opened(store, flow, script) as runtime:
        run = runtime.start(flow, ROME)
        assert run.result(PATIENCE).state is SagaState.COMPLETED
        gate.open()
        has(runtime, run, "StepEndedLate")
        assert (runtime.dead_letters.list(), script.undone) == ([], [])

"""List workflows: the order of their steps, retries, compensations and cancels."""

import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest

from sagacity import (
    CommandIdConflict,
    DefinitionError,
    Rejected,
    Retry,
    RunResult,
    Runtime,
    SagaState,
    StepContext,
    UnstorableValue,
    UsageError,
    WaitTimeout,
    step,
    workflow,
)
from tests.logbook import PATIENCE, Gate
from tests.workflows.scripted import ROME, Script, Trip, history, opened, simulated, trip


def finish(flow, script):
    with simulated(flow, script) as runtime:
        return runtime.start(flow, ROME).result(PATIENCE)


def test_steps_run_in_order_and_see_the_results_before_them():
    script = Script()
    result = finish(trip(), script)
    assert result == RunResult(SagaState.COMPLETED, {"a": "A", "b": "B", "c": "C"}, None, {})
    assert script.calls == ["a", "b", "c"]
    (last,) = script.contexts["c"]
    assert (last.input, last.results) == (ROME, {"a": "A", "b": "B"})


def test_an_attempt_is_recorded_before_it_starts(store):
    flow, gate = trip(), Gate()
    with opened(store, flow, Script(b=[gate])) as runtime:
        run = runtime.start(flow, ROME)
        gate.wait_until_reached()
        assert history(runtime, run)[-2:] == ["StepSucceeded", "StepStarted"]
        assert run.progress() == RunResult(SagaState.RUNNING, {"a": "A"}, None, {})
        with pytest.raises(WaitTimeout):
            run.result(0.01)
        gate.open()


def test_a_rejected_step_had_no_effect_so_only_those_before_it_are_undone():
    script = Script(c=[Rejected("sold out")])
    result = finish(trip(c={"idempotent": True}), script)
    assert (result.state, result.compensation_errors) == (SagaState.FAILED, {})
    assert "sold out" in result.error
    assert script.calls == ["a", "b", "c", "undo_b", "undo_a"]
    assert script.undone == [("b", "B"), ("a", "A")]


@pytest.mark.parametrize("error", [OSError("reset"), SystemExit(1)], ids=repr)
def test_a_step_in_doubt_is_not_run_again_and_is_itself_undone(error):
    script = Script(b=[error])
    assert finish(trip(), script).state is SagaState.FAILED
    assert script.calls == ["a", "b", "undo_b", "undo_a"]
    assert script.undone == [("b", None), ("a", "A")]


def test_an_idempotent_step_is_tried_again_under_the_same_key():
    script = Script(b=[OSError(), OSError()])
    assert finish(trip(b={"idempotent": True}), script).state is SagaState.COMPLETED
    assert [context.attempt for context in script.contexts["b"]] == [1, 2, 3]
    assert len(set(script.keys("b"))) == 1


def test_a_refusal_does_not_clear_the_doubt_of_an_earlier_attempt():
    script = Script(b=[OSError(), Rejected("duplicate")])
    finish(trip(b={"idempotent": True}), script)
    assert script.undone == [("b", None), ("a", "A")]


def test_keys_differ_between_runs_steps_and_compensations():
    flow, script = trip(), Script(c=[Rejected("no"), Rejected("no")])
    with simulated(flow, script) as runtime:
        for _ in range(2):
            runtime.start(flow, ROME).result(PATIENCE)
    keys = [key for name in script.contexts for key in script.keys(name)]
    assert len(set(keys)) == len(keys) == 10
    assert [context.action_key for context in script.contexts["undo_b"]] == script.keys("b")


def test_a_compensation_has_its_own_attempts():
    script = Script(b=[OSError()] * 2, undo_b=[OSError()], undo_a=[OSError()] * 2)
    flow = trip(b={"idempotent": True, "retry": Retry(attempts=2, delay=0)})
    assert finish(flow, script).state is SagaState.FAILED
    assert script.calls == ["a", "b", "b", "undo_b", "undo_b", "undo_a", "undo_a", "undo_a"]


def test_a_step_without_a_compensation_is_passed_over():
    script = Script(c=[Rejected("no")])
    assert finish(trip(b={"compensate": None}), script).state is SagaState.FAILED
    assert script.undone == [("a", "A")]


def test_a_failed_compensation_is_a_dead_letter_and_its_replay_ends_the_run(store):
    flow, script = trip(), Script(c=[Rejected("no")], undo_b=[OSError("down")] * 6)
    with opened(store, flow, script) as runtime:
        run = runtime.start(flow, ROME, correlation_id="visit")
        for _ in range(2):
            result = run.result(PATIENCE)
            assert result.state is SagaState.COMPENSATION_FAILED
            assert result.compensation_errors == {"b": "OSError: down"}
            assert script.undone == [("a", "A")]
            (letter,) = runtime.dead_letters.list(domain="trip")
            assert (letter.root, letter.correlation_id, letter.attempts) == (run.id, "visit", 3)
            assert "OSError: down" in letter.traceback
            assert runtime.dead_letters.replay(letter.id) == 1
        result = run.result(PATIENCE)
        assert (result.state, result.compensation_errors) == (SagaState.FAILED, {})
        assert script.undone == [("a", "A"), ("b", "B")]
        assert len(set(script.keys("undo_b"))) == 1
        assert runtime.dead_letters.list() == []


def test_a_run_needs_a_person_until_every_dead_compensation_is_replayed():
    no = Rejected("no")
    flow, script = trip(), Script(c=[no], undo_b=[no], undo_a=[no])
    with simulated(flow, script) as runtime:
        run = runtime.start(flow, ROME)
        run.result(PATIENCE)
        first, second = runtime.dead_letters.list()
        runtime.dead_letters.replay(first.id)
        assert list(run.result(PATIENCE).compensation_errors) == ["a"]
        runtime.dead_letters.discard(second.id)
        assert run.result(PATIENCE).state is SagaState.COMPENSATION_FAILED
        assert script.undone == [("b", "B")]


@pytest.mark.parametrize(
    ("verdict", "state", "calls"),
    [
        ("replay", SagaState.COMPLETED, ["b", "c"]),
        ("discard", SagaState.FAILED, ["undo_b", "undo_a"]),
        ("cancel", SagaState.FAILED, ["undo_b", "undo_a"]),
    ],
)
def test_a_step_can_wait_for_an_operator_instead_of_undoing(verdict, state, calls):
    flow, script = trip(b={"on_failure": "dead_letter"}), Script(b=[OSError("down")])
    with simulated(flow, script) as runtime:
        run = runtime.start(flow, ROME)
        runtime.drain(PATIENCE)
        (letter,) = runtime.dead_letters.list()
        assert (run.state, letter.error) == (SagaState.RUNNING, "b: OSError: down")
        run.cancel() if verdict == "cancel" else getattr(runtime.dead_letters, verdict)(letter.id)
        assert run.result(PATIENCE).state is state
        runtime.dead_letters.replay()
        runtime.drain(PATIENCE)
        assert script.calls == ["a", "b", *calls]


def test_a_run_cancelled_after_two_steps_undoes_both_in_reverse(store):
    flow, gate = trip(), Gate()
    script = Script(b=[gate])
    with opened(store, flow, script) as runtime:
        run = runtime.start(flow, ROME)
        gate.wait_until_reached()
        run.cancel()
        run.cancel()
        gate.open()
        result = run.result(PATIENCE)
    assert (result.state, result.error) == (SagaState.FAILED, "cancelled")
    assert script.calls == ["a", "b", "undo_b", "undo_a"]
    with pytest.raises(UsageError, match="closed"):
        run.cancel()


def test_an_ended_run_ignores_a_cancel_and_a_repeated_id():
    flow, script = trip(), Script()
    with simulated(flow, script) as runtime:
        run = runtime.start(flow, ROME, id="t-1")
        result = run.result(PATIENCE)
        run.cancel()
        assert runtime.start(flow, ROME, id="t-1") == run == runtime.run("t-1")
        with pytest.raises(CommandIdConflict, match="started with another input"):
            runtime.start(flow, Trip("Oslo"), id="t-1")
        runtime.drain(PATIENCE)
        assert run.result(PATIENCE) == result
        assert script.calls == ["a", "b", "c"]


def test_runs_are_listed_by_state_also_without_their_code(store):
    flow = trip()
    with opened(store, flow, Script(b=[Rejected("no")])) as runtime:
        for id in ("bad", "good"):
            runtime.start(flow, ROME, id=id).result(PATIENCE)
    with Runtime([], store=store, background=False) as runtime:
        assert [run.id for run in runtime.runs(state=SagaState.FAILED)] == ["bad"]
        assert runtime.run("good").result(PATIENCE).results == {"a": "A", "b": "B", "c": "C"}
        assert runtime.status().runs == {"trip": {"completed": 1, "failed": 1}}
        with pytest.raises(LookupError, match="no run 'ugly'"):
            runtime.run("ugly")
        with pytest.raises(ValueError, match="there are pending, running"):
            runtime.runs(state="RUNNING")


def test_waiting_runs_hold_no_threads(sqlite_store):
    flow, gate = trip("a"), Gate()
    script = Script(a=[gate, gate])
    with opened(sqlite_store, flow, script, workers=2) as runtime:
        before = threading.active_count()
        runs = [each.get() for each in [runtime.start(flow, ROME, block=False) for _ in range(60)]]
        gate.wait_until_reached()
        assert threading.active_count() <= before + 3  # Two workers, and the pool's idle spare.
        gate.open()
        assert {run.result(PATIENCE).state for run in runs} == {SagaState.COMPLETED}
    assert len(script.calls) == 60


def test_only_the_listed_transitions_are_allowed():
    allowed = {(a.name, b.name) for a in SagaState for b in SagaState if a.can_become(b)}
    assert allowed == {
        ("PENDING", "RUNNING"),
        ("PENDING", "COMPENSATING"),
        ("COMPLETED", "COMPENSATING"),
        ("RUNNING", "COMPLETED"),
        ("RUNNING", "COMPENSATING"),
        ("COMPENSATING", "FAILED"),
        ("COMPENSATING", "COMPENSATION_FAILED"),
        ("COMPENSATION_FAILED", "FAILED"),
    }
    terminal = {state.name for state in SagaState if state.is_terminal}
    assert terminal == {"COMPLETED", "FAILED", "COMPENSATION_FAILED"}


@dataclass
class Quote:
    """A mutable result, to show that later steps get decoded copies of it."""

    price: Decimal
    legs: list[tuple[str, int]]


def test_results_are_decoded_copies_on_the_first_run_too():
    original, seen = Quote(Decimal("9.50"), [("out", 1)]), []

    def quote(context: StepContext[Trip]) -> Quote:
        return original

    def spoil(context):
        seen.append(context.results["quote"] == original)
        context.results["quote"].legs.clear()

    result = finish(workflow("q", [step("quote", quote), step("spoil", spoil)]), Script())
    assert seen == [True]
    assert result.results["quote"] == original == Quote(Decimal("9.50"), [("out", 1)])


@pytest.mark.parametrize("value", [object(), ROME, "x" * 2**24], ids=["object", "untyped", "huge"])
def test_a_result_that_cannot_be_stored_leaves_its_step_in_doubt(value):
    undone = []

    def undo(context: StepContext[Trip], result):
        undone.append(result)

    flow = workflow("q", [step("a", lambda _: value, undo)])
    result = finish(flow, Script())
    assert (result.state, undone) == (SagaState.FAILED, [None])
    assert "the result of a" in result.error


def test_an_input_of_the_wrong_type_is_refused_and_starts_nothing():
    flow = trip()
    with simulated(flow, Script()) as runtime:
        with pytest.raises(UnstorableValue, match="Trip"):
            runtime.start(flow, "Rome")
        assert runtime.runs() == []


def test_an_input_that_no_step_declares_is_refused_with_the_annotation_to_add():
    flow = workflow("q", [step("a", lambda _: None)])
    with pytest.raises(UnstorableValue, match=r"StepContext\[Trip\]"):
        finish(flow, Script())


def by_trip(context: StepContext[Trip]): ...
def by_quote(context: StepContext[Quote]): ...


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        (lambda: [], "distinct names"),
        (lambda: [step("a", by_trip), step("a", by_trip)], "distinct names"),
        (lambda: [step("a", by_trip), step("b", by_quote)], "disagree on its input"),
        (lambda: [step("a", lambda: None)], r"must take \(context\)"),
        (lambda: [step("a", by_trip, by_trip)], r"must take \(context, result\)"),
        (lambda: [step("a", by_trip, timeout=0)], "timeout="),
        (lambda: [step("a", by_trip, on_failure="ignore")], "on_failure="),
    ],
)
def test_a_mistake_in_a_workflow_is_an_error_at_open(steps, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Runtime([workflow("w", steps())], store=":memory:")

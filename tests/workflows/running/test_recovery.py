"""Runs that outlive their process, or their code."""

import subprocess
import sys
from pathlib import Path

import pytest

from sagacity import Rejected, SagaState
from tests.logbook import PATIENCE, Gate, abandon_steps
from tests.workflows.scripted import ROME, Script, opened, trip


def test_a_run_started_by_a_script_goes_on_at_the_next_open(store):
    flow, script = trip(), Script()
    with opened(store, flow, script, background=False) as runtime:
        runtime.start(flow, ROME, id="t")
    assert script.calls == []
    with opened(store, flow, script) as runtime:
        assert runtime.run("t").result(PATIENCE).state is SagaState.COMPLETED


def interrupt(store, flow, at, **acts):
    """Close a runtime while the run "t" hangs in the call `at`."""
    gate = Gate()
    script = Script(**{at: [gate]}, **acts)
    with opened(store, flow, script, claim_time=1) as runtime:
        runtime.start(flow, ROME, id="t")
        gate.wait_until_reached()
        abandon_steps(runtime)
    gate.open()
    return script


@pytest.mark.parametrize(
    ("idempotent", "state", "calls"),
    [(True, SagaState.COMPLETED, ["b", "c"]), (False, SagaState.FAILED, ["undo_b", "undo_a"])],
)
def test_a_step_that_hung_at_close_is_in_doubt_at_the_next_open(store, idempotent, state, calls):
    flow, script = trip(b={"idempotent": idempotent}), Script()
    first = interrupt(store, flow, "b")
    with opened(store, flow, script, late_result_wait=0.01) as runtime:
        assert runtime.run("t").result(PATIENCE).state is state
    assert script.calls == calls
    assert script.contexts[calls[0]][0].action_key == first.keys("b")[0]


def test_a_compensation_that_ends_after_its_runtime_closed_counts(store):
    flow, script = trip(), Script()
    first = interrupt(store, flow, "undo_b", c=[Rejected("no")])
    with opened(store, flow, script) as runtime:
        assert runtime.run("t").result(PATIENCE).state is SagaState.FAILED
    assert first.undone + script.undone == [("b", "B"), ("a", "A")]


HUNG = """
import sys, threading
from tests.workflows.scripted import *
flow, reached = trip(), threading.Event()
hang = lambda: reached.set() or threading.Event().wait()
runtime = opened(sys.argv[1], flow, Script(b=[hang]))
runtime.start(flow, ROME)
reached.wait()
runtime.close(0.1)
"""


def test_a_step_that_never_returns_does_not_hold_up_exit(sqlite_store):
    root = Path(__file__).parents[3]
    subprocess.run(
        [sys.executable, "-c", HUNG, sqlite_store], cwd=root, check=True, timeout=PATIENCE
    )


AGAIN = {"idempotent": True}


@pytest.mark.parametrize("names", ["abxc", "abcx", "abx", "ab"])
def test_a_waiting_run_follows_changes_to_the_steps_ahead_of_it(sqlite_store, names):
    interrupt(sqlite_store, trip(b=AGAIN), "b")
    script = Script()
    with opened(sqlite_store, trip(names, b=AGAIN), script) as runtime:
        assert runtime.run("t").result(PATIENCE).state is SagaState.COMPLETED
    assert script.calls == list(names[1:])


@pytest.mark.parametrize("names", ["axbc", "axc", "xbc", "bac", "a"])
def test_a_run_that_no_longer_fits_is_a_dead_letter_until_its_code_is_back(sqlite_store, names):
    interrupt(sqlite_store, trip(b=AGAIN), "b")
    script = Script()
    with opened(sqlite_store, trip(names, b=AGAIN), script) as runtime:
        runtime.drain(PATIENCE)
        (letter,) = runtime.dead_letters.list(domain="trip")
        assert (letter.root, runtime.run("t").state) == ("t", SagaState.RUNNING)
        assert "the run has reached the step" in letter.error
    with opened(sqlite_store, trip(b=AGAIN), script) as runtime:
        runtime.dead_letters.replay()
        assert runtime.run("t").result(PATIENCE).state is SagaState.COMPLETED
    assert script.calls == ["b", "c"]


def test_discarding_a_run_that_no_longer_fits_undoes_the_steps_that_are_left(store):
    interrupt(store, trip(c=AGAIN), "c")
    script = Script()
    with opened(store, trip("axc", c=AGAIN), script, late_result_wait=0.01) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.dead_letters.discard(domain="trip") == 1
        result = runtime.run("t").result(PATIENCE)
        assert result.compensation_errors == {"b": "trip no longer has this step"}
        assert script.undone == [("c", "C"), ("a", "A")]
    with opened(store, trip(), script, claim_time=1) as runtime:
        assert runtime.dead_letters.replay() == 1
        assert runtime.run("t").result(PATIENCE).state is SagaState.FAILED
    assert script.undone[2:] == [("b", "B")]


def test_two_runtimes_share_the_runs_and_each_step_runs_once(store):
    flow, script = trip(), Script()
    with opened(store, flow, script) as one, opened(store, flow, script) as other:
        for number in range(20):
            for runtime in (one, other):
                runtime.start(flow, ROME, id=f"t-{number}")
        one.drain(PATIENCE)
        assert len(other.runs(state=SagaState.COMPLETED)) == 20
    assert sorted(script.calls) == sorted("abc" * 20)

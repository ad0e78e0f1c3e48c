"""Runs that 0.2.0 left in every kind of wait, some of them mid-attempt, go on after the upgrade."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from sagacity import SagaState
from sagacity.journal.causes import group_of
from sagacity.journal.records import LetterRow
from tests.logbook import PATIENCE, eventually
from tests.released import waiting_runs
from tests.workflows.leftovers import leftovers

COMPLETED, FAILED = SagaState.COMPLETED, SagaState.FAILED
UNDO_FIRST = "undo first=FIRST"

# For each run: the calls under 0.2.0, the calls after the upgrade, and the run's value or state.
EXPECTED = {
    "worker": (["first"], ["a", "last"], "A"),
    "retry": (["first", "a"], ["a", "last"], "A"),
    "distant retry": (["first", "a"], ["undo a=None", UNDO_FIRST], FAILED),
    "mid-attempt": (["first", "a"], ["a", "last"], "A"),
    "mid-attempt, async": (["first", "a"], ["a", "last"], "A"),
    "mid-attempt, not idempotent": (["first", "a"], ["undo a=None", UNDO_FIRST], FAILED),
    "holds a permit": (["first", "a"], ["a", "last"], "A"),
    "permit": (["first"], ["a", "last"], "A"),
    "granted, with no worker": (["first"], ["a", "last"], "A"),
    "used the hourly rate": (["first", "a", "last"], [], "A"),
    "hourly rate": (["first"], ["a", "last"], "A"),
    "used the yearly rate": (["first", "a", "last"], [], "A"),
    "yearly rate": (["first"], [UNDO_FIRST], FAILED),
    "sleep": (["first"], ["last"], "None"),
    "receive": (["first"], ["last"], "hello"),
    "receive in time": (["first"], ["last"], "hello"),
    "receive that times out": (["first"], ["last"], "None"),
    "ask": (["first"], ["last"], "1"),
    "child": (["first"], ["last"], "A"),
    "the child": (["first", "a"], ["a", "last"], "A"),
    "gather": (["a", "b", "c", "first"], ["b", "c", "d", "last"], "('A', 'B', 'C', 'D', None)"),
    "parked": (["first", "a"], ["a", "last"], "A"),
    "transaction committed": (["first", "book"], ["last"], "BOOKED"),
    "transaction open": (["first", "book"], ["book", "last"], "BOOKED"),
    "transaction queued": (["first"], ["book", "last"], "BOOKED"),
    "compensation queued": (["first"], [UNDO_FIRST], FAILED),
    "compensation hangs": (["first", "a", "undo a=A"], ["undo a=A", UNDO_FIRST], FAILED),
    "compensation raises": (["first", "a", "undo a=A"], ["undo a=A", UNDO_FIRST], FAILED),
    "compensation refuses": (["first", "a", "undo a=A", UNDO_FIRST], ["undo a=A"], FAILED),
    "list: worker": ([], ["a", "b", "c"], COMPLETED),
    "list: retry": (["a"], ["a", "b", "c"], COMPLETED),
    "list: mid-attempt": (["a"], ["a", "b", "c"], COMPLETED),
    "list: holds a permit": (["a", "b"], ["b", "c"], COMPLETED),
    "list: permit": (["a"], ["b", "c"], COMPLETED),
    "list: parked": (["a", "b"], ["b", "c"], COMPLETED),
    "list: compensation hangs": (["a", "b", "undo b=B", "undo a=A"], ["undo a=A"], FAILED),
    "list: compensation raises": (["a", "b", "undo b=B"], ["undo b=B", "undo a=A"], FAILED),
    "list: compensation refuses": (["a", "b", "undo b=B", "undo a=A"], ["undo b=B"], FAILED),
}
STILL_WAITING = {
    "distant retry": ["retry"],
    "yearly rate": ["limit"],
    "receive": ["message"],
    "receive in time": ["message"],
    "parked": ["dead letter"],
    "compensation refuses": ["dead letter"],
    "list: parked": ["dead letter"],
    "list: compensation refuses": ["dead letter"],
}
"""The waits that neither the upgrade nor the passing of a day may end."""


def leave_runs_waiting(code, store, folder):
    """Run the application on the released code until it kills itself. Return its runs' ids."""
    killed = subprocess.run(
        [sys.executable, waiting_runs.__file__, store, folder],
        env={**os.environ, "PYTHONPATH": str(code)},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    library, ids = json.loads(killed.stdout)
    assert Path(library).is_relative_to(code)
    return ids


def waits(runs):
    return {id: kinds for id, run in runs.items() if (kinds := [w.kind for w in run.waits()])}


def test_every_run_finishes_under_the_same_idempotency_keys(code_of, store, tmp_path):
    ids = leave_runs_waiting(code_of("0.2.0"), store, tmp_path)

    runtime, _ = waiting_runs.open_runtime(store, tmp_path, late_result_wait=0.05)
    with runtime:
        runs = {id: runtime.run(id) for id in ids}
        for id in runs.keys() - STILL_WAITING.keys():
            runs[id].result(PATIENCE)
        eventually(lambda: waits(runs) == STILL_WAITING)

        with runtime._store.read() as session:
            letters = [letter for page in session.rows(LetterRow) for letter in page]
        assert [each.group_id for each in letters] == [*map(group_of, letters)]
        assert runtime.dead_letters.replay() == 4
        for id in "receive", "receive in time":
            runs[id].send("hello")
        for id in "distant retry", "yearly rate":
            runs[id].cancel()
        results = {id: run.result(PATIENCE) for id, run in runs.items()}
        runtime.drain(PATIENCE)
        assert runtime.dead_letters.list() == []
        assert runtime.ref(waiting_runs.Tally, "t").state().total == 1
        assert leftovers(runtime) == {}

    calls, keys, action_keys = defaultdict(list), defaultdict(set), defaultdict(set)
    for is_old, id, name, key, action_key in waiting_runs.calls_in(tmp_path):
        calls[id, is_old].append(name)
        keys[id, name].add(key)
        action_keys[id, name.removeprefix("undo ").partition("=")[0]].add(action_key)
    for is_old in True, False:
        calls["gather", is_old].sort()
    found = {
        id: (calls[id, True], calls[id, False], result.value or result.state)
        for id, result in results.items()
    }
    assert found == EXPECTED
    assert [call for call, seen in keys.items() if len(seen) > 1] == []
    assert [step for step, seen in action_keys.items() if len(seen) > 1] == []
    with closing(sqlite3.connect(tmp_path / "application.db")) as database:
        booked = [run for (run,) in database.execute("SELECT run FROM bookings ORDER BY run")]
        assert booked == ["transaction committed", "transaction open", "transaction queued"]
        assert database.execute("SELECT * FROM sagacity_steps").fetchall() == []

"""Each benchmark runs and ends in the right state. Speed is not asserted."""

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import (
    controls,
    generations,
    listings,
    long_runs,
    other_process,
    outbox,
    retention,
    scale,
    slices,
)
from benchmarks.measure import Task, expect
from benchmarks.trial import call, in_new_process
from benchmarks.works import WORKS
from tests.pgbouncer import pgbouncer

ROOT = Path(__file__).parents[2]
# These benchmarks need a process of their own: one takes over standard error, and the other leaves
# DBOS's threads behind.
OWN_PROCESS = ("ours.deposits_logged", "peer_dbos.workflows")
DISTINCT = {
    (side.function, repr(side.options), work.on_postgres, work.history): (work, side)
    for work in reversed(WORKS)
    for side in (*work.ours, *work.peers[:2], *work.others)
    if work.key != "postgres-workflows-ways"
}
SIDES = {f"{work.key}: {side.name}": (work, side) for work, side in DISTINCT.values()}


def run(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def serve_a_slice(side, task, request):
    with ExitStack() as stack:
        if side.function.endswith("pgbouncer"):
            pooler = stack.enter_context(pgbouncer(request.getfixturevalue("postgres_server")))
            task = replace(task, pgbouncer=pooler)
        server = stack.enter_context(call(side.function, task, **side.options))

        assert server.load(range(20)).count == server.count_stored() == 20


@pytest.mark.parametrize(("work", "side"), SIDES.values(), ids=SIDES)
def test_a_side_does_its_work_and_ends_in_the_right_state(work, side, tmp_path, request):
    url = request.getfixturevalue("postgres_server").url if work.on_postgres else None
    folder = tmp_path / f"t{abs(hash(side.name + work.key))}"
    folder.mkdir()
    task = Task(20, min(work.accounts, 20), folder, min(work.history, 100), tmp_path, url)
    if not work.is_sliced:
        trial = in_new_process if side.function in OWN_PROCESS else call
        assert trial(side.function, task, **side.options)["rate"] > 0
    elif side.function in OWN_PROCESS:
        assert slices.compare([side], replace(task, count=1), seconds=0.02)[side.name]["rate"] > 0
    else:
        serve_a_slice(side, task, request)


def test_a_comparison_writes_json_and_a_chart(tmp_path):
    printed = run("benchmarks", "--tiny", "--repeats=1", "--only=replay", "--out", tmp_path)

    ours, peer = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert ours["ratio"] == pytest.approx(ours["rate"] / peer["rate"])
    assert "p99" in printed
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_sides_take_turns_in_slices_and_their_processes_lose_no_request(tmp_path):
    work = next(each for each in WORKS if each.key == "requests-4")
    sides = [replace(side, processes=2) for side in (*work.ours, work.peers[0])]

    figures = slices.compare(sides, Task(2, 3, tmp_path), seconds=0.02)

    assert all(figures[side.name]["rate"] > 0 for side in sides)


@pytest.mark.parametrize("case", ["ids", "history", "backlog", "timers", "letters"])
def test_a_scale_case_runs(case, tmp_path):
    scale.fill(case, 10, tmp_path / "store.db")

    assert scale.use(case, 10, tmp_path / "store.db")["each"] > 0


def test_the_cases_of_long_and_waiting_runs_run(tmp_path):
    assert long_runs.cost_of_a_step(5, "sequence", tmp_path / "a.db") > 0
    assert long_runs.cost_of_a_step(5, "gather", tmp_path / "b.db") > 0
    assert long_runs.waiting(5, 2000, 0.1, tmp_path / "c.db")["threads"] > 0


def test_the_case_of_the_outbox_runs(tmp_path):
    assert len(outbox.delays(f"sqlite:///{tmp_path}/app.db", f"{tmp_path}/store.db", 3, 0)) == 3


def test_the_case_of_another_process_runs(tmp_path):
    assert len(other_process.delays(f"{tmp_path}/store.db", 3, 0)) == 3


def test_the_soak_of_retention_runs(tmp_path):
    assert retention.soak(5, tmp_path / "store.db", keep=0.05)["longest"] > 0


def test_the_cases_of_generations_listings_and_controls_run(tmp_path, capsys):
    generations.measure(10, tmp_path)
    listings.measure(2_000, str(tmp_path / "listings.db"))
    controls.measure(str(tmp_path / "controls.db"), 1)

    printed = capsys.readouterr().out
    assert all(line in printed for line in ("10 generations", "one tenant", "in a race"))


def test_a_wrong_final_state_fails_the_trial():
    with pytest.raises(AssertionError, match="a balance is wrong"):
        expect("a balance", [1], [2])

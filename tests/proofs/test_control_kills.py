"""Each call that controls a run has its stated outcome while two workers are killed at random.

The stories of `controls.py` are played side by side, again and again, until the last kill.
`make proof-kills` makes it 1,000 kills on each store.
"""

import json
import multiprocessing
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
import sqlalchemy as sa

from sagacity import Runtime
from sagacity.integrations.sqlalchemy import Database
from tests.forks import FORKS
from tests.logbook import eventually
from tests.proofs import controls

KILLS = int(os.environ.get("SAGACITY_KILLS", "3"))
STORIES = {
    controls.a_race_has_one_winner_and_its_losers_are_undone: 0.2,
    controls.a_cancel_stops_a_running_step: 0.2,
    controls.an_attempt_times_out_only_when_its_heartbeats_stop: 0.2,
    controls.a_deadline_cancels_a_run_whatever_it_waits_for: 0.2,
    controls.queued_runs_begin_by_priority_and_age_within_their_limit: 0.2,
    controls.steps_run_only_where_their_workflow_is_listed: 0.2,
    controls.an_ask_has_one_answer_however_often_it_is_repeated: 0.2,
    controls.messages_and_the_permit_carry_over_to_each_generation: 0.2,
    controls.a_message_sent_within_a_transaction_arrives_once_if_it_commits: 0.5,
    controls.a_fork_neither_repeats_nor_undoes_what_it_reused: 0.2,
    controls.listings_and_results_tell_how_each_run_ended: 0.5,
    controls.a_replay_logs_nothing_again: 0.5,
    controls.a_value_of_several_mebibytes_comes_back_whole: 10,
    controls.a_reader_that_resumes_gets_each_item_once_and_in_order: 0.2,
    controls.a_paused_cron_runs_only_what_is_triggered: 1,
}
"""Each story, and the seconds between two plays of it."""


class SharedOutside(controls.Outside):
    """An effects log in a file, which all processes append to and read."""

    def __init__(self, path, machine):
        super().__init__()
        self.engine = sa.create_engine(f"sqlite:///{path}.db", poolclass=sa.NullPool)
        self.machine, self._path, self._read, self._lock = machine, path, 0, threading.Lock()

    def _append(self, effect):
        # A kill may cut a write short, so each line also starts with a line break.
        with open(self._path, "ab", buffering=0) as file:
            file.write(f"\n{json.dumps(effect)}\n".encode())

    def of(self, run, *verbs):
        with self._lock, open(self._path, "rb") as file:
            file.seek(self._read)
            lines = file.read().rpartition(b"\n")[0]
            self._read += len(lines)
            for line in lines.splitlines():
                if line.endswith(b"]"):
                    super()._append(controls.Effect(*json.loads(line)))
            return super().of(run, *verbs)


@contextmanager
def opened(store, outside, background):
    options = {"services": [outside], "retry": controls.RETRY, "config": controls.CONFIG}
    options["database"] = Database(outside.engine)
    with (
        outside.noting_logs(),
        Runtime(controls.COMPONENTS, store=store, background=background, **options) as runtime,
    ):
        yield runtime


def work(store, log, machine):
    """Do a machine's stored work until this process is killed, or the test's process is gone."""
    with opened(store, outside := SharedOutside(log, machine), controls.MACHINES[machine]):
        outside.note(str(os.getpid()), "opened")
        multiprocessing.parent_process().join()


class Workers:
    """One worker process for each machine, which is replaced when it is killed."""

    def __init__(self, store, log):
        self._store, self._log, self._outside = store, log, SharedOutside(log, "test")
        self._processes = {each: self._start(each) for each in controls.MACHINES}

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        for each in self._processes.values():
            each.kill()
            each.join()

    def _start(self, machine):
        process = FORKS.Process(target=work, args=(self._store, self._log, machine))
        process.start()
        return process

    def wait_until_open(self, machine):
        eventually(lambda: self._outside.of(str(self._processes[machine].pid), "opened"))

    def kill(self, machine):
        (process := self._processes[machine]).kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        self._processes[machine] = self._start(machine)


def torment(workers, chance):
    """Kill a worker at each of some random moments. A few die while they open their runtimes."""
    for kill in range(KILLS):
        machine = chance.choice([*controls.MACHINES])
        if chance.random() < 0.9:
            workers.wait_until_open(machine)
        # A longer pause now and then lets the slowest steps end.
        time.sleep(1.5 if kill % 8 == 7 else chance.uniform(0.05, 0.5))
        workers.kill(machine)


def repeat(story, stage, is_over):
    """Play a story up to its checks, until the kills are over. Return the plays by their ids."""
    plays = {}
    for number in count():
        id = f"{story.__name__}-{number}"
        next(plays.setdefault(id, story(stage, id, random.Random(id))))
        if is_over.wait(STORIES[story]):
            return plays


@pytest.mark.timeout(180 + 2 * KILLS)
def test_each_call_has_its_stated_outcome_while_workers_are_killed(store, tmp_path, caplog):
    (log := tmp_path / "effects").touch()
    outside, is_over = SharedOutside(log, "test"), threading.Event()
    Database(outside.engine).create_tables()
    with (
        opened(store, outside, background=False) as runtime,
        Runtime([], store=store, background=False) as stranger,
        Workers(store, log) as workers,
        ThreadPoolExecutor(len(STORIES)) as threads,
    ):
        stage = controls.Stage(runtime, stranger, outside, time.sleep, patience=60)
        stage.engine = outside.engine
        for machine in controls.MACHINES:
            workers.wait_until_open(machine)
        players = {each: threads.submit(repeat, each, stage, is_over) for each in STORIES}
        try:
            torment(workers, random.Random(34))
        finally:
            is_over.set()
        plays = {story: player.result() for story, player in players.items()}
        runtime.cron("clock").pause()
        stage.until(lambda: is_paused_again(runtime))
        stage.come_to_rest()

        for each in plays.values():
            for id, play in each.items():
                try:
                    next(play, None)
                except AssertionError as error:
                    error.add_note(f"The story's run id is {id}, and its effects are in {log}")
                    raise

        assert "batch_failed" not in caplog.text
        lost = [e for e in runtime.events(type="StepFailed") if "process stopped" in e.data.error]
        print(f"{KILLS} kills, {len(runtime.runs())} runs, {len(lost)} attempts lost")
        print(dict(stage.figures), f"slowest cancel: {max(stage.cancel_delays, default=0):.2f} s")
        print(*(f"{len(each):5} {story.__name__}" for story, each in plays.items()), sep="\n")


def is_paused_again(runtime):
    """Whether the cron has handled its last pause, and its last run has ended."""
    types = [each.type for each in runtime.events(domain="clock")]
    asked = types.count("TickStarted") + types.count("Triggered")
    return types.count("Paused") > types.count("Resumed") and types.count("TickEnded") == asked

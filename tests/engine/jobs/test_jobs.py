"""Claims on jobs, with real threads and the real clock."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from sagacity import Config, SagaState, step, workflow
from sagacity.testing import Plan, Simulation
from tests.logbook import PATIENCE, Gate, eventually
from tests.workflows.scripted import ROME, Script, history, opened, trip

FROZEN = """
import os, signal, sys
from sagacity import step, workflow
from tests.logbook import eventually
from tests.workflows.scripted import *

def freeze(context: StepContext[Trip]) -> str:
    # Freeze between batches. Inside a batch, the process would keep SQLite's only lock.
    with runtime._host._dispatching:
        signal.raise_signal(signal.SIGSTOP)
    return "from the frozen process"

flow = workflow("trip", [step("a", freeze, idempotent=True), *trip("b").steps])
with opened(sys.argv[1], flow, Script(), claim_time=0.3) as runtime:
    run = runtime.start(flow, ROME, id="t")
    eventually(lambda: "StepEndedLate" in history(runtime, run))
"""


def test_a_frozen_holder_is_taken_over_and_its_late_result_changes_nothing(store):
    holder = subprocess.Popen([sys.executable, "-c", FROZEN, store], cwd=Path(__file__).parents[3])
    try:
        assert os.WIFSTOPPED(os.waitpid(holder.pid, os.WUNTRACED)[1])
        script = Script()
        with opened(store, trip("ab", a={"idempotent": True}), script) as runtime:
            result = runtime.run("t").result(PATIENCE)
            assert (result.state, result.results) == (SagaState.COMPLETED, {"a": "A", "b": "B"})
            holder.send_signal(signal.SIGCONT)
            assert holder.wait(PATIENCE) == 0
            runtime.drain(PATIENCE)
            assert runtime.run("t").result(PATIENCE) == result
            assert history(runtime, runtime.run("t")).count("StepStarted") == 3
        assert script.calls == ["a", "b"]
    finally:
        holder.kill()
        holder.wait()


def test_a_step_that_hangs_past_its_timeout_gives_up_its_worker(store):
    flow, gate = trip("a", a={"timeout": 0.2, "compensate": None}), Gate()
    script = Script(a=[gate])
    with opened(store, flow, script, workers=1, late_result_wait=0.1) as runtime:
        hung = runtime.start(flow, ROME)
        gate.wait_until_reached()
        runtime.start(flow, ROME)
        eventually(lambda: len(script.calls) == 2)
        assert hung.result(PATIENCE).error == "a: it timed out"
        gate.open()
        eventually(lambda: hung.id in [letter.root for letter in runtime.dead_letters.list()])


def test_a_claim_is_renewed_for_as_long_as_its_job_runs():
    async def dawdle(context):
        await asyncio.sleep(100)

    flow = workflow("w", [step("dawdle", dawdle, timeout=200)])
    with Simulation([flow], Plan(processes=2), config=Config(claim_time=10)) as sim:
        assert sim.start(flow, None).result().state is SagaState.COMPLETED


def test_closing_lets_a_running_step_finish_and_starts_no_other(store):
    flow, gate = trip("ab"), Gate()
    script = Script(a=[gate])
    with opened(store, flow, script) as runtime:
        runtime.start(flow, ROME, id="t")
        gate.wait_until_reached()
        closing = threading.Thread(target=runtime.close)
        closing.start()
        eventually(lambda: not runtime._host._dispatcher._runs_stored_work)
        gate.open()
        closing.join()
    assert script.calls == ["a"]
    with opened(store, flow, script) as runtime:
        assert runtime.run("t").result(PATIENCE).state is SagaState.COMPLETED
    assert script.calls == ["a", "b"]

"""`sagacity worker` logs as JSON, and stops cleanly on a signal."""

import json
import logging
import os
import signal
from pathlib import Path

import pytest

from sagacity import Projector, Runtime, SagaState, StepContext, handles, step, workflow
from tests.inspection.shop import Pad, Print, Write, Written, open_shop
from tests.logbook import Write as WriteLine
from tests.logbook import eventually, logbook


def hold(ctx: StepContext[str]) -> None:
    """A step that creates a file, and then blocks until the test removes the file."""
    marker = Path(ctx.input)
    marker.touch()
    eventually(lambda: not marker.exists())


COMPONENTS = [workflow("holding", [step("hold", hold, timeout=100)])]


class Grumbler(Projector, name="grumbler", sources=[Pad], durable=False):
    """An in-memory projector that logs a warning for each line."""

    @handles
    def grumble(self, event: Written) -> None:
        logging.getLogger("app").warning(event.value)


GRUMBLING = [Pad, Grumbler]


def test_on_sigterm_a_worker_lets_the_step_in_hand_finish(new_shell, sqlite_store, tmp_path):
    sagacity, marker = new_shell(sqlite_store), tmp_path / "running"
    with Runtime(COMPONENTS, store=sqlite_store, background=False) as client:
        run = client.start(COMPONENTS[0], str(marker))
        worker = sagacity.start("worker", "--app", "tests.cli.test_worker:COMPONENTS")
        eventually(marker.exists)
        worker.send_signal(signal.SIGTERM)
        assert "Working on" in worker.lines.get(timeout=60)
        assert "Stopping" in worker.lines.get(timeout=60)
        marker.unlink()
        assert worker.wait(60) == 0
    with Runtime(COMPONENTS, store=sqlite_store) as runtime:
        assert runtime.run(run.id).result(10).state is SagaState.COMPLETED
    assert not marker.exists()


def test_a_worker_logs_as_json_what_happens_while_it_opens(new_shell, sqlite_store):
    with Runtime([Pad], store=sqlite_store) as runtime:
        runtime.ref(Pad, "p").ask(Write("early"))
    worker = new_shell(sqlite_store).start("worker", "--app", "tests.cli.test_worker:GRUMBLING")
    assert json.loads(worker.lines.get(timeout=60))["message"] == "early"


def test_a_worker_made_by_a_function_logs_its_failures(new_shell, sqlite_store, fault):
    sagacity = new_shell(sqlite_store)
    with open_shop(sqlite_store) as runtime:
        runtime.ref(Pad, "p").tell(Print("x"))
        runtime.drain(10)
    worker = sagacity.start("worker", "--app", "tests.inspection.shop:open_shop")
    assert "Working on" in worker.lines.get(timeout=60)
    sagacity("dlq", "replay", "--all")
    assert json.loads(worker.lines.get(timeout=60))["event"] == "dead_lettered"
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == 0


First, Second = logbook("first"), logbook("second")
LOGS = [First, Second]


def open_logs():
    return Runtime(LOGS, store=os.environ["SAGACITY_STORE"], background=False)


@pytest.mark.parametrize("app", ["LOGS", "open_logs"])
def test_a_worker_does_the_work_of_only_the_named_components(new_shell, sqlite_store, app):
    sagacity, app = new_shell(sqlite_store), f"--app=tests.cli.test_worker:{app}"
    with Runtime(LOGS, store=sqlite_store, background=False) as client:
        for log in LOGS:
            client.ref(log, "a").tell(WriteLine("x"))
        worker = sagacity.start("worker", app, "--only=second")
        eventually(lambda: client.ref(Second, "a").state().lines)
        worker.terminate()
        assert worker.wait(60) == 0
        assert client.ref(First, "a").state().lines == []

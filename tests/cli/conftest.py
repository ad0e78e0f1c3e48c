"""Fixtures that run the `sagacity` command on a test's store."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sagacity.cli import app
from tests.inspection.conftest import fault, shop  # noqa: F401

ROOT = Path(__file__).parents[2]

# Marks a test that does not depend on the kind of store, so that it runs only on SQLite.
on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


class Shell:
    """Runs `sagacity` commands on one store: in this process, or with `start` in a new process."""

    def __init__(self, store):
        self.store = store
        self.started = []

    def __call__(self, *arguments, status=0, input=None, **env):
        env = {"SAGACITY_STORE": self.store, "SAGACITY_APP": None, **env}
        result = CliRunner().invoke(
            app, list(map(str, arguments)), input, env, catch_exceptions=False, color=True
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        lines = self(*arguments, "--output=json", **options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def start(self, *arguments):
        """Start a command in a new process. The process's `lines` is a queue of its output."""
        process = subprocess.Popen(
            [sys.executable, "-m", "sagacity", *arguments],
            env={**os.environ, "SAGACITY_STORE": self.store, "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.started.append(process)
        process.lines = queue.SimpleQueue()

        def read():
            with process.stdout:
                for line in process.stdout:
                    process.lines.put(line)

        threading.Thread(target=read, daemon=True).start()
        return process


@pytest.fixture
def new_shell(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    shells = []

    def make(store):
        shells.append(Shell(store))
        return shells[-1]

    yield make
    for shell in shells:
        for process in shell.started:
            process.kill()
            process.wait()


@pytest.fixture
def sagacity(new_shell, store):
    return new_shell(store)

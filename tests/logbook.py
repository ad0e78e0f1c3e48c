"""A small domain whose handlers do what a test tells them to, and ways to break its store."""

import os
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from sagacity import (
    Aggregate,
    Config,
    EventRouter,
    Rejected,
    Retry,
    Runtime,
    Send,
    StoreUnavailable,
    applies,
    handles,
)

PATIENCE = 30
"""The seconds after which a test treats a wait as a hang."""


@dataclass(frozen=True)
class Write:
    text: str


@dataclass(frozen=True)
class Written:
    text: str


def logbook(domain="log", retry=None, **hooks):
    """Make an aggregate that keeps lines. Writing a line first calls any hook of that name."""

    class Log(Aggregate, domain=domain, retry=retry):
        lines: list[str] = []

        @handles
        def write(self, command: Write) -> Written:
            hooks.get(command.text, lambda: None)()
            return Written(command.text)

        @applies
        def written(self, event: Written) -> None:
            self.lines.append(event.text)

    return Log


def copier(source, target, **hooks):
    """A saga that copies each line to the same root of `target`, after calling its hook."""

    def copy(event, context):
        hooks.get(event.text, lambda: None)()
        return Send(target, context.source.root, Write(event.text))

    return EventRouter("copier", source=source).on(Written, copy)


def refuse():
    raise Rejected("not today", code="closed")


class Fault:
    """A hook that raises `times` times, or until it is mended."""

    def __init__(self, times=float("inf"), error=None):
        self.times, self.error, self.calls = times, error, 0

    def __call__(self):
        self.calls += 1
        if self.calls <= self.times:
            raise self.error or RuntimeError("broken")

    def mend(self):
        self.times = 0


class Gate:
    """A callable that blocks its caller, such as a handler or a step, until the test opens it.

    Blocking a handler blocks the dispatcher, so the messages sent meanwhile form the next batch.
    """

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        assert self.opened.wait(PATIENCE)

    def wait_until_reached(self):
        assert self.reached.wait(PATIENCE)

    def open(self):
        self.opened.set()

    @contextmanager
    def holding(self, ref):
        """Block the dispatcher in a turn of `ref`, a logbook made with `gate=self`."""
        with in_batches(ref):
            answer = ref.ask(Write("gate"), block=False)
            self.wait_until_reached()
            try:
                yield answer
            finally:
                self.open()


def in_batches(runtime_or_ref):
    """Inside this block the dispatcher runs every command, and none takes the short path."""
    return patch.object(runtime_or_ref._host._dispatcher, "takes_lone_commands", lambda: False)


QUICKLY = Retry(delay=0.001)


def running(store, *components, retry=QUICKLY, background=True, **settings):
    config = Config(**{"poll_interval": 0.01, **settings})
    return Runtime(components, store=store, retry=retry, config=config, background=background)


def answers(futures):
    return [future.get(timeout=PATIENCE) for future in futures]


def eventually(condition, patience=PATIENCE):
    """Call `condition` until its result is true, and return it. Fail after `patience` seconds."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < patience, "the condition never came true"
        # Many conditions query the store, and would take the processor from the awaited work.
        time.sleep(min(0.005 + waited / 8, 0.05))
    return value


def abandon_steps(runtime):
    """Close a runtime whose steps hang, and wait until it has stored their attempts as lost.

    `close` returns at its timeout, even if the loss is not stored yet. A step that ended just then
    would count as an ordinary success.
    """
    runtime.close(0.1)
    host = runtime._host

    def are_lost():
        with host._dispatching:
            return host._dispatcher._attempts.are_released()

    eventually(are_lost)


def break_commits(runtime, fault, *, after=False):
    """Call `fault` just before, or just after, each commit that has something to write."""
    store = runtime._store
    intact = store.transaction

    @contextmanager
    def transaction(*partitions):
        with intact(*partitions) as tx:
            yield tx
            if tx.wrote and not after:
                fault()
        if tx.wrote and after:
            fault()

    def append(guards, changes, intact=store.append):
        if changes and not after:
            fault()
        news = intact(guards, changes)
        if changes and after and news is None:
            fault()
        return news

    store.transaction, store.append = transaction, append


def outage(times=float("inf")):
    return Fault(times, StoreUnavailable("the store is down"))


def whole_script(source):
    """Return a program that runs `source`, with Sagacity's names and this module's imported."""
    prelude = "import os, sys\nfrom sagacity import *\nfrom tests.logbook import *\n"
    return prelude + textwrap.dedent(source)


def run_script(source, *arguments):
    """Run `whole_script(source)` in a new process."""
    return subprocess.run(
        [sys.executable, "-c", whole_script(source), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )

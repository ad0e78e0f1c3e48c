"""Comparing sides that take turns, which cancels the drift in a machine's speed.

Each side is a new process on a new store. While one side has its turn, the others are stopped, so
that their background threads cost the running side nothing.
"""

import gc
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.features.trials import Place, Trial

TURNS = 4
PATIENCE = 120
"""The seconds after which a side that has not answered fails the benchmark."""


class Side(NamedTuple):
    """One way to do a feature's work: through one of Sagacity's interfaces, or with a peer."""

    name: str
    work: Callable[[Trial], None]
    size: int
    is_peer: bool = False


def _serve(side: Side, place: Place, turns: int, pipe: Connection) -> None:
    def wait_for_turn() -> None:
        pipe.send(None)
        pipe.recv()

    gc.freeze()  # The other sides' libraries are loaded too, and must not lengthen collections.
    side.work(trial := Trial(place, side.size, turns, wait_for_turn))
    pipe.send(trial.measured.summary()["rate"])


class _Player:
    """The process of one side."""

    def __init__(self, side: Side, place: Place, turns: int, stack: ExitStack) -> None:
        # A fork starts far sooner than a new interpreter. The parent must have no other threads.
        context = multiprocessing.get_context("fork")
        self._name = side.name
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(side, place, turns, theirs))
        self._process.start()
        stack.callback(self._process.join)
        stack.callback(self._process.kill)
        theirs.close()

    def answer(self) -> Any:
        if not self._pipe.poll(PATIENCE):
            raise TimeoutError(f"the side {self._name!r} is stuck")
        try:
            return self._pipe.recv()
        except EOFError:
            raise RuntimeError(f"the side {self._name!r} failed; see its traceback") from None

    def stop(self) -> None:
        os.kill(self._process.pid, signal.SIGSTOP)

    def go_on(self) -> None:
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(None)


def compare(
    sides: Sequence[Side], folder: Path, postgres: str | None, turns: int = TURNS
) -> list[float]:
    """Return each side's operations a second. The sides set up and check their results at once."""
    with ExitStack() as stack:
        parent = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        players = [_Player(side, Place.make(parent, postgres), turns, stack) for side in sides]
        for player in players:
            player.answer()
        for player in players:
            player.stop()
        for player in players * turns:
            player.go_on()
            player.answer()
            player.stop()
        for player in players:
            player.go_on()
        return [player.answer() for player in players]

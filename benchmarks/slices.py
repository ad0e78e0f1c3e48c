"""Comparing sides that take turns in short slices of time, which cancels the machine's drift.

Each side is a few long-lived processes on a store of its own. While one side runs, the processes
of all other sides are stopped, so that their background threads cost the running side nothing.
"""

import multiprocessing
import os
import random
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

from benchmarks.measure import Measured, Task, expect
from benchmarks.trial import call
from benchmarks.works import Side

SLICE = 0.2


class Server(NamedTuple):
    """What a sliced side gives, as a context manager, in each of its processes."""

    load: Callable[[Iterable[int]], Measured]
    """Serves one request for each root's number."""
    count_stored: Callable[[], int]
    """How many requests the store shows, from all processes."""


def _picks(choose: Callable[[int], int], roots: int, seconds: float) -> Iterator[int]:
    end = time.perf_counter() + seconds
    yield choose(roots)
    while time.perf_counter() < end:
        yield choose(roots)


def _serve(side: Side, task: Task, seed: int, pipe: Connection) -> None:
    choose = random.Random(seed).randrange
    with call(side.function, task, **side.options) as server:
        pipe.send(server.load(range(task.accounts)))  # Each process has seen every root.
        while seconds := pipe.recv():
            pipe.send(server.load(_picks(choose, task.accounts, seconds)))
        pipe.send(server.count_stored())


class _Team:
    """The processes of one side."""

    def __init__(self, side: Side, task: Task, stack: ExitStack) -> None:
        self._pipes: list[Connection] = []
        self._processes = []
        self._served = 0
        context = multiprocessing.get_context("spawn")
        for seed in range(side.processes):
            pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(side, task, seed, theirs))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            self._served += pipe.recv().count
            self._pipes.append(pipe)
            self._processes.append(process)
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            os.kill(process.pid, number)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        yield
        self._signal(signal.SIGSTOP)

    def run(self, seconds: float) -> Measured:
        with self._running():
            for pipe in self._pipes:
                pipe.send(seconds)
            shares = [pipe.recv() for pipe in self._pipes]
        self._served += (count := sum(each.count for each in shares))
        latencies = [latency for each in shares for latency in each.latencies]
        return Measured(count, max(each.seconds for each in shares), latencies)

    def finish(self) -> None:
        self._signal(signal.SIGCONT)
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.send(0)
            expect("the number of stored requests", pipe.recv(), self._served)
            process.join()


def compare(sides: list[Side], task: Task, seconds: float = SLICE) -> dict[str, dict[str, float]]:
    """Give each side `task.count` slices, after a tenth as many untimed, and sum them up."""
    with ExitStack() as stack:
        teams = {}
        for number, side in enumerate(sides):
            (folder := task.folder / f"{task.folder.name}_{number}").mkdir()
            teams[side.name] = _Team(side, replace(task, folder=folder), stack)
        totals = {name: Measured(0, 0) for name in teams}
        for number in range(-(task.count // 10), task.count):
            for name, team in teams.items():
                measured, total = team.run(seconds), totals[name]
                if number >= 0:
                    total.count += measured.count
                    total.seconds += measured.seconds
                    total.latencies += measured.latencies
        for team in teams.values():
            team.finish()
    return {name: total.summary() for name, total in totals.items()}

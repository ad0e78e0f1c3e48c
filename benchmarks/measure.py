"""Ways to apply a load, which every side of a comparison shares."""

import asyncio
import random
import statistics
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    """One trial's work. Each side first does a tenth as much again, untimed."""

    count: int
    accounts: int
    folder: Path
    history: int = 0
    seeds: Path = Path()
    """Where a large store is kept between trials."""
    postgres: str | None = None
    pgbouncer: str | None = None
    """The URL of a pooler in front of `postgres`."""

    def picks(self) -> tuple[list[int], list[int]]:
        """The accounts of the warm-up and of the timed part: the same for every side."""
        choose = random.Random(1).randrange
        warm_up = self.count // 10
        picks = [choose(self.accounts) for _ in range(warm_up + self.count)]
        return picks[:warm_up], picks[warm_up:]


@dataclass
class Measured:
    count: int
    seconds: float
    latencies: list[float] = field(default_factory=list)
    bytes_each: float = 0

    def summary(self) -> dict[str, float]:
        figures = {"rate": self.count / self.seconds}
        if self.bytes_each:
            figures["bytes"] = self.bytes_each
        if len(self.latencies) > 1:
            cuts = statistics.quantiles(self.latencies, n=100, method="inclusive")
            figures |= {"p50_ms": cuts[49] * 1000, "p99_ms": cuts[98] * 1000}
        return figures


Load = Callable[[Sequence[int]], Measured]


def warmed(task: Task, load: Load) -> Measured:
    warm_up, timed = task.picks()
    load(warm_up)
    return load(timed)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what} is wrong: {str(found)[:200]}, not {str(wanted)[:200]}")


def tally(task: Task, start: int = 0) -> list[int]:
    """Each account's balance after one unit was added for each pick."""
    balances = [start] * task.accounts
    for picks in task.picks():
        for pick in picks:
            balances[pick] += 1
    return balances


def in_threads(call: Callable[[int], object], threads: int) -> Load:
    """Blocking callers. Each has its own accounts, so that no side meets a conflict."""

    def load(picks: Sequence[int]) -> Measured:
        latencies: list[float] = []

        def work(share: Sequence[int]) -> None:
            for pick in share:
                sent = time.perf_counter()
                call(pick)
                latencies.append(time.perf_counter() - sent)

        shares = [[pick for pick in picks if pick % threads == n] for n in range(threads)]
        workers = [threading.Thread(target=work, args=[share]) for share in shares]
        started = time.perf_counter()
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        expect("the number of calls that returned", len(latencies), len(picks))
        return Measured(len(picks), time.perf_counter() - started, latencies)

    return load


def on_main_thread(call: Callable[[int], object]) -> Callable[[Iterable[int]], Measured]:
    return after(None, call)


def after(
    prepare: Callable[[int], object] | None, call: Callable[[int], object]
) -> Callable[[Iterable[int]], Measured]:
    """One blocking caller, who calls `prepare`, untimed, before each `call`."""

    def load(picks: Iterable[int]) -> Measured:
        latencies = []
        for pick in picks:
            if prepare:
                prepare(pick)
            sent = time.perf_counter()
            call(pick)
            latencies.append(time.perf_counter() - sent)
        return Measured(len(latencies), sum(latencies), latencies)

    return load


def in_flight(
    send: Callable[[int], Any], window: int = 1000, finish: Callable[[], object] = lambda: None
) -> Load:
    """One caller that keeps `window` futures open."""

    def load(picks: Sequence[int]) -> Measured:
        latencies = []
        pending: deque[tuple[Any, float]] = deque()
        clock = time.perf_counter

        def collect(leave: int) -> None:
            while len(pending) > leave:
                future, sent = pending.popleft()
                future.get()
                latencies.append(clock() - sent)

        started = clock()
        for pick in picks:
            if len(pending) == window:
                collect(window - 1)
            sent = clock()
            pending.append((send(pick), sent))
        collect(0)
        finish()
        return Measured(len(picks), clock() - started, latencies)

    return load


def in_rounds(run: Callable[[Sequence[int]], object], size: int) -> Callable[..., Measured]:
    """Give `run` the first `size` picks at once, however long that takes."""

    def load(picks: Iterable[int]) -> Measured:
        taken = list(islice(picks, size))
        started = time.perf_counter()
        run(taken)
        return Measured(len(taken), time.perf_counter() - started)

    return load


def in_tasks(call: Callable[[int], Awaitable[object]], tasks: int) -> Load:
    def load(picks: Sequence[int]) -> Measured:
        latencies = []

        async def work(share: Sequence[int]) -> None:
            for pick in share:
                sent = time.perf_counter()
                await call(pick)
                latencies.append(time.perf_counter() - sent)

        async def run() -> float:
            started = time.perf_counter()
            await asyncio.gather(*(work(picks[n::tasks]) for n in range(tasks)))
            return time.perf_counter() - started

        return Measured(len(picks), asyncio.run(run()), latencies)

    return load


@contextmanager
def busy_thread() -> Iterator[None]:
    """A thread that runs Python and never waits, as a host's own work may."""
    stop = False

    def spin() -> None:
        while not stop:
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        stop = True
        thread.join()


def resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) * 1024

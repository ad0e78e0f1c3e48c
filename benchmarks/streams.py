"""How soon readers get the items that one process emits at a steady rate."""

import argparse
import asyncio
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measure import expect
from sagacity import Run, RunContext, Runtime, StepContext, workflow
from tests.postgres_server import PostgresServer

_SAMPLE = 97
"""A reader notes the delay of one item in this many."""


async def speak(ctx: StepContext, rate: float, count: int) -> None:
    """Emit `count` readings of the clock, at `rate` a second."""
    began, sent = time.time(), 0
    while sent < count:
        await asyncio.sleep(max(1 / rate, 0.002))
        due = min(int((time.time() - began) * rate), count)
        for _ in range(sent, due):
            ctx.emit(time.time())
        sent = due


@workflow("speech")
async def speech(run: RunContext, plan: tuple[float, int]) -> None:
    await run.step(speak, *plan, timeout=3600)


def emit(store: str) -> None:
    with Runtime([speech], store=store) as runtime:
        for run in runtime.runs():
            run.result().raise_for_failure()


async def read(run: Run[None], count: int) -> list[float]:
    """Read a whole stream, and return the delays of some of its items, in seconds."""
    delays, seen = [], 0
    async for item in run.stream(timeout=60):
        seen += 1
        if seen % _SAMPLE == 1:
            delays.append(time.time() - item.value)
    expect("the number of items", seen, count)
    return delays


async def measure(store: str, runs: int, readers: int, rate: int, seconds: float) -> list[float]:
    """Emit in another process, and read in this process."""
    count = int(rate * seconds / runs)
    async with Runtime([speech], store=store, background=False) as runtime:
        started = [
            await runtime.start(speech, (rate / runs, count), block=False) for _ in range(runs)
        ]
        emitter = multiprocessing.get_context("spawn").Process(target=emit, args=[store])
        emitter.start()
        reads = (read(started[each % runs], count) for each in range(readers))
        found = await asyncio.gather(*reads)
        emitter.join()
    return [delay for some in found for delay in some]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.streams", description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path())
    parser.add_argument("--readers", type=int, default=200)
    parser.add_argument("--rate", type=int, default=10_000, help="items a second, of all runs")
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=given.dir) as folder,
        PostgresServer(fsync=True, tcp=True) as server,
    ):
        for kind in "SQLite", "PostgreSQL":
            for runs in 1, given.readers:
                store = f"{folder}/{runs}.db" if kind == "SQLite" else server.store()
                delays = asyncio.run(measure(store, runs, given.readers, given.rate, given.seconds))
                found = [1e3 * each for each in delays]
                print(
                    f"{kind}, {given.rate:,} items a second, runs {runs}, "
                    f"readers {given.readers}: median {statistics.median(found):.0f} ms, "
                    f"p99 {statistics.quantiles(found, n=100)[-1]:.0f}, most {max(found):.0f}"
                )


if __name__ == "__main__":
    main()

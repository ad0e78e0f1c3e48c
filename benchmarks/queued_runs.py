"""What a run costs in a long queue, and whether queued runs begin in the order of their starts."""

import argparse
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import expect, in_flight, resident_bytes
from sagacity import Limit, RunContext, Runtime, workflow

PERMITS, PARTS = 100, 10
jobs = Limit("jobs", concurrency=PERMITS)


@workflow("holder")
async def holder(run: RunContext, nothing: None) -> None:
    await run.receive(str)


@workflow("job")
async def job(run: RunContext, number: int) -> int:
    return number


def summary(costs: list[float]) -> str:
    first, median, last = (1e6 * each for each in (costs[0], statistics.median(costs), costs[-1]))
    return f"{first:,.0f} us in the first tenth, {last:,.0f} in the last, median {median:,.0f}"


def measure(count: int, store: Path) -> None:
    """Queue `count` runs while other runs hold every permit, and then let the holders end."""
    size = count // PARTS
    with Runtime([jobs, holder, job], store=store) as runtime:
        holders = [runtime.start(holder, None, limit=jobs) for _ in range(PERMITS)]
        start = in_flight(lambda n: runtime.start(job, n, id=str(n), limit=jobs, block=False))
        marks = [time.perf_counter()]
        for part in range(PARTS):
            start(range(part * size, (part + 1) * size))
            runtime.drain()
            marks.append(time.perf_counter())
        print("Queueing a run:", summary([(b - a) / size for a, b in pairwise(marks)]), flush=True)
        print(f"{size * PARTS:,} queued runs: {resident_bytes() / 1e6:,.0f} MB", flush=True)

        marks = [time.perf_counter()]
        for each in holders:
            each.send("end")
        for part in range(1, PARTS + 1):
            runtime.run(str(part * size - 1)).result()
            marks.append(time.perf_counter())
        print("Running it:", summary([(b - a) / size for a, b in pairwise(marks)]), flush=True)

        runtime.drain()
        order = [int(each.root) for each in runtime.events(domain=job, type="RunAdmitted")]
    expect("the runs that began", len(order), size * PARTS)
    furthest = max(abs(number - place) for place, number in enumerate(order))
    print(f"No run began more than {furthest:,} places from its turn, with {PERMITS} permits.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.queued_runs", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--dir", type=Path, default=Path())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        measure(options.runs, Path(folder, "queue.db"))


if __name__ == "__main__":
    main()

"""How long each filter of `runtime.runs` takes to give its first page, among many runs."""

import argparse
import statistics
import tempfile
import time
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from benchmarks.measure import expect, in_flight
from sagacity import RunContext, Runtime, SagaState, workflow

TENANTS, PAGE = 1_000, 1_000


@workflow("job")
async def job(run: RunContext, waits: bool) -> None:
    if waits:
        await run.receive(str)


def fill(runtime: Runtime, count: int) -> datetime:
    """Start `count` runs, of which one in 10,000 is cancelled. Return the time at halfway."""

    def start(number: int) -> object:
        metadata = {"region": "eu", "tenant": number % TENANTS, "order": number}
        return runtime.start(job, number % 10_000 == 0, metadata=metadata, block=False)

    in_flight(start)(range(count // 2))
    halfway = datetime.now(UTC)
    in_flight(start)(range(count // 2, count))
    for run in runtime.runs(state=SagaState.RUNNING):
        run.cancel()
    runtime.drain()
    return halfway


def measure(count: int, store: str) -> None:
    with Runtime([job], store=store) as runtime:
        later, cancelled = (fill(runtime, count), None), -(-count // 10_000)
        for name, filters, matches in [
            ("one order", {"metadata": {"order": count // 3}}, 1),
            ("one tenant", {"metadata": {"tenant": 7}}, count // TENANTS),
            ("a label of every run", {"metadata": {"region": "eu"}}, count),
            ("that label and one order", {"metadata": {"region": "eu", "order": 7}}, 1),
            ("a tenant's failed runs", {"metadata": {"tenant": 0}, "state": "failed"}, cancelled),
            ("started since halfway", {"started": later}, count // 2),
            ("ended since halfway", {"ended": later}, count // 2),
            ("cancelled", {"cancelled": True}, cancelled),
        ]:
            times = []
            for _ in range(9):
                began = time.perf_counter()
                found = [each.summary for each in islice(runtime.runs(**filters), PAGE)]
                times.append(1e3 * (time.perf_counter() - began))
                expect(name, len(found), min(matches, PAGE))
            median, worst = statistics.median(times), max(times)
            print(f"{name:<26} {len(found):>5,} runs in {median:5.1f} ms; at worst {worst:5.1f}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.listings", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="a multiple of 2,000")
    parser.add_argument("--dir", type=Path, default=Path())
    parser.add_argument("--store", help="the URL of an empty PostgreSQL store, in place of SQLite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        measure(options.runs, options.store or str(Path(folder, "runs.db")))


if __name__ == "__main__":
    main()

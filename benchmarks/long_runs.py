"""What runs cost while they wait, how soon they wake, and what a step costs in a long run."""

import argparse
import statistics
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.measure import expect, in_flight, resident_bytes
from benchmarks.trial import in_new_process
from sagacity import RunContext, Runtime, StepContext, workflow


@workflow("sleeper")
async def sleeper(run: RunContext, until: datetime) -> float:
    await run.sleep(until)
    return (run.now - until).total_seconds()


def echo(ctx: StepContext, number: int) -> int:
    return number


@workflow("sequence")
async def sequence(run: RunContext, steps: int) -> int:
    return sum([await run.step(echo, number) for number in range(steps)])


@workflow("gather")
async def gather(run: RunContext, steps: int) -> int:
    return sum(await run.gather(*(run.step(echo, number) for number in range(steps))))


def waiting(count: int, rate: int, idle: float, store: Path) -> dict[str, float]:
    """Runs sleep. After `idle` seconds in which all do, they come due at `rate` a second."""
    with Runtime([sleeper], store=store) as runtime:
        runtime.start(sleeper, datetime.now(UTC), id="warm-up").result()
        threads = threading.active_count()
        first = datetime.now(UTC) + timedelta(seconds=count / 2_000 + idle + 1)

        def start(number: int) -> object:
            until = first + timedelta(seconds=number / rate)
            return runtime.start(sleeper, until, id=str(number), block=False)

        in_flight(start)(range(count))
        used = time.process_time()
        time.sleep(idle)
        figures = {
            "cpu": (time.process_time() - used) / idle,
            "threads": threading.active_count(),
            "threads before": threads,
            "memory": resident_bytes(),
        }
        expect("the runs that wait", runtime.status().waiting["sleeper"]["timer"].runs, count)
        runtime.run(str(count - 1)).result()
        late = sorted(runtime.run(str(number)).result().value for number in range(count))
    expect("that none woke early", late[0] >= 0, True)
    return {**figures, "median": statistics.median(late), "latest": late[-1]}


def cost_of_a_step(steps: int, shape: str, store: Path, total: int = 0) -> float:
    """In seconds, over runs that go one at a time and have `total` steps between them."""
    flow, runs = {"sequence": sequence, "gather": gather}[shape], max(total // steps, 1)
    with Runtime([flow], store=store) as runtime:
        runtime.start(flow, 5).result()
        began = time.perf_counter()
        for _ in range(runs):
            expect("a value", runtime.start(flow, steps).result().value, sum(range(steps)))
        return (time.perf_counter() - began) / (runs * steps)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.long_runs", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--dir", type=Path, default=Path())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        for shape in "sequence", "gather":
            for steps in 100, 10_000:
                store = Path(folder, f"{shape}-{steps}.db")
                cost = in_new_process("long_runs.cost_of_a_step", steps, shape, store, 10_000)
                print(f"A step in a {shape} of {steps:,}: {cost * 1e6:,.0f} us", flush=True)
        found = in_new_process("long_runs.waiting", options.runs, 1_000, 20, Path(folder, "w.db"))
    print(
        f"{options.runs:,} waiting runs: {found['threads']} threads ({found['threads before']} "
        f"before), {found['cpu']:.2%} of a core, {found['memory'] / 1e6:,.0f} MB. They woke "
        f"{found['median'] * 1e3:,.1f} ms late at the median, and {found['latest'] * 1e3:,.0f} "
        "at most."
    )


if __name__ == "__main__":
    main()

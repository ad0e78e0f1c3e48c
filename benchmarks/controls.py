"""What each call that controls runs costs one caller, with small and with large values."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import expect
from sagacity import Cron, Limit, RunContext, Runtime, StepContext, workflow

jobs = Limit("jobs", concurrency=10)


@dataclass(frozen=True)
class Question:
    text: str


def echo(ctx: StepContext, text: str) -> str:
    return text


def length(question: Question) -> int:
    return len(question.text)


def until_cancelled(ctx: StepContext) -> None:
    ctx.emit("begun")
    while not ctx.is_cancelled:
        ctx.heartbeat()
        time.sleep(0.001)


@workflow("plain")
async def plain(run: RunContext, text: str) -> str:
    return await run.step(echo, text)


@workflow("race")
async def race(run: RunContext, text: str) -> str | None:
    return await run.first(run.step(echo, text), run.sleep(600))


@workflow("again")
async def again(run: RunContext, place: tuple[str, bool]) -> str:
    text, is_first = place
    return run.continue_as_new((text, False)) if is_first else await run.step(echo, text)


@workflow("oracle")
async def oracle(run: RunContext, nothing: None) -> None:
    while True:
        await run.answer(Question, length)


@workflow("stoppable")
async def stoppable(run: RunContext, nothing: None) -> None:
    await run.step(until_cancelled, cancellable=True)


@workflow("tick")
async def tick(run: RunContext, at: Any) -> None: ...


yearly = Cron("yearly", "@yearly", tick)


def calls(runtime: Runtime, text: str) -> dict[str, Callable[[], object]]:
    def ran(flow: Any, input: object, **options: Any) -> None:
        expect("a run's value", runtime.start(flow, input, **options).result().value, text)

    def stop() -> None:
        run = runtime.start(stoppable, None)
        next(iter(run.stream()))
        run.cancel()
        expect("is_cancelled", run.result().is_cancelled, True)

    asked, original = runtime.start(oracle, None), runtime.start(plain, text)
    original.result()
    question, cron = Question(text[:500_000]), runtime.cron(yearly)
    return {
        "a run of one step": lambda: ran(plain, text),
        "  with a deadline": lambda: ran(plain, text, deadline=600),
        "  with a limit": lambda: ran(plain, text, limit=jobs, priority=1),
        "  in a race": lambda: ran(race, text),
        "  after continue_as_new": lambda: ran(again, (text, True)),
        "  as a fork that reuses it": lambda: expect(
            "a fork", original.fork().result().value, text
        ),
        "an ask": lambda: expect("a reply", asked.ask(question), len(question.text)),
        "start, first item, cancel, end": stop,
        "a cron's pause and resume": lambda: (cron.pause(), cron.resume()),
    }


def measure(store: str, rounds: int) -> None:
    components = [jobs, plain, race, again, oracle, stoppable, tick, yearly]
    for size, count in (20, rounds), (1_000_000, max(rounds // 25, 2)):
        with Runtime(components, store=store) as runtime:
            timed = calls(runtime, "x" * size)
            times: dict[str, list[float]] = {name: [] for name in timed}
            for number in range(count):
                # In a fixed order, periodic work of the store would always fall on the same calls.
                for name, call in random.Random(number).sample([*timed.items()], len(timed)):
                    runtime.drain()  # So that the previous call's background work is not timed.
                    began = time.perf_counter()
                    call()
                    times[name].append(1e3 * (time.perf_counter() - began))
        print(f"Values of {size:,} bytes, in ms: the median of {count}, and of the last tenth")
        for name, some in times.items():
            last = statistics.median(some[-max(count // 10, 1) :])
            print(f"{name:<32} {statistics.median(some):7.1f} {last:7.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.controls", description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--dir", type=Path, default=Path())
    parser.add_argument("--store", help="the URL of an empty PostgreSQL store, in place of SQLite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        measure(options.store or str(Path(folder, "controls.db")), options.rounds)


if __name__ == "__main__":
    main()

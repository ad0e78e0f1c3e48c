"""Whether a run that keeps continuing as new stays flat in time, memory and disk."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.measure import expect, resident_bytes
from sagacity import RunContext, Runtime, StepContext, workflow

PARTS = 10


def tick(ctx: StepContext, number: int, count: int) -> int:
    if number % (count // PARTS) == 0:
        ctx.resolve("note")(number)
    return number + 1


@workflow("ticker")
async def ticker(run: RunContext, place: tuple[int, int]) -> int:
    number, count = place
    following = await run.step(tick, number, count)
    return run.continue_as_new((following, count)) if number < count else number


def measure(count: int, folder: Path) -> None:
    times = [time.perf_counter()]

    def note(number: int) -> None:
        times.append(time.perf_counter())
        each = (times[-1] - times[-2]) / (count // PARTS)
        disk = sum(file.stat().st_size for file in folder.iterdir())
        print(
            f"{number:>9,} generations: {each * 1e6:5,.0f} us each, "
            f"{resident_bytes() / 1e6:,.0f} MB of memory, {disk / 1e6:,.1f} MB on disk",
            flush=True,
        )

    with Runtime([ticker], store=folder / "ticker.db", services={"note": note}) as runtime:
        expect("the last generation", runtime.start(ticker, (1, count)).result().value, count)
        print(f"{len([*runtime.events()])} events are left.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.generations", description=__doc__)
    parser.add_argument("--generations", type=int, default=100_000)
    parser.add_argument("--dir", type=Path, default=Path())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        measure(options.generations, Path(folder))


if __name__ == "__main__":
    main()

"""What a run leaves once it has expired, and for how long its removal holds the store's lock."""

import argparse
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.measure import expect, in_flight, resident_bytes
from benchmarks.workflows import listed
from sagacity import Config, Runtime

KEEP = 5.0


def soak(runs: int, store: Path, keep: float = KEEP) -> dict[str, float]:
    """Four-step runs, 1,000 in flight. The file is not compacted."""
    flow, holds = replace(listed, keep=keep), defaultdict(list)
    with Runtime([flow], store=store, config=Config(keep_commands=keep)) as runtime:
        intact = runtime._store.transaction

        @contextmanager
        def timed(*wanted: Any) -> Iterator[Any]:
            with intact(*wanted) as transaction:
                began = time.perf_counter()
                yield transaction
            holds[threading.current_thread().name].append(time.perf_counter() - began)

        runtime._store.transaction = timed
        began = time.perf_counter()
        for first in range(0, runs, 1_000):
            numbers = range(first, min(first + 1_000, runs))
            in_flight(lambda number: runtime.start(flow, number, block=False))(numbers)
            runtime.drain()
        seconds = time.perf_counter() - began
        while runtime.runs(limit=1):
            time.sleep(keep / 10)
        expect("what is left", (list(runtime.events()), runtime.dead_letters.list()), ([], []))
        memory = resident_bytes()
    return {
        "bytes": store.stat().st_size / runs,
        "rate": runs / seconds,
        "memory": memory,
        "median": statistics.median(holds["sagacity-worker"]),
        "longest": max(holds["sagacity-worker"]),
        "batch": max(holds["sagacity-dispatcher"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.retention", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--dir", type=Path, default=Path())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        found = soak(options.runs, Path(folder, "store.db"))
    print(
        f"{options.runs:,} runs at {found['rate']:,.0f} a second left {found['bytes']:,.0f} bytes "
        f"each, in {found['memory'] / 1e6:,.0f} MB of memory. A removal held the lock for "
        f"{found['median'] * 1e3:,.0f} ms at the median, and {found['longest'] * 1e3:,.0f} at "
        f"most. The longest batch held it for {found['batch'] * 1e3:,.0f}."
    )


if __name__ == "__main__":
    main()

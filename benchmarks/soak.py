"""Run a mixed load for a long time, and print what must not grow: memory, threads and the WAL."""

import argparse
import itertools
import random
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.measure import expect, in_flight, resident_bytes
from benchmarks.ours import ONE, accounts, open_all
from benchmarks.workflows import listed
from sagacity import Runtime
from sagacity.domains.bank import Account, SendMoney, Transfer


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--dir", type=Path, default=Path())
    options = parser.parse_args()
    choose, rounds = random.Random(1).randrange, itertools.count(1)
    with (
        tempfile.TemporaryDirectory(dir=options.dir) as folder,
        Runtime([Account, Transfer, listed], store=Path(folder, "store.db")) as runtime,
    ):
        refs = accounts(runtime, 1_000)
        open_all(refs, 10**6)

        def send(n: int) -> object:
            to = refs[choose(1_000)].root if n % 50 else "nobody"  # Some are refunded.
            return refs[n].ask(SendMoney(to, ONE), block=False)

        print("seconds  transfers  memory MB  threads  WAL MB")
        started = time.monotonic()
        for tenth in range(1, 11):
            done = 0
            while not done or time.monotonic() < started + options.seconds * tenth / 10:
                runs = [runtime.start(listed, n, block=False) for n in range(20)]
                in_flight(send)(range(1_000))
                for run in runs:
                    run.get().result()
                refs[choose(1_000)].state()
                done = next(rounds) * 1_000
            log = Path(folder, "store.db-wal").stat().st_size
            print(
                f"{time.monotonic() - started:7.0f}  {done:9,}  {resident_bytes() / 1e6:9.0f}  "
                f"{threading.active_count():7}  {log / 1e6:6.0f}",
                flush=True,
            )
        runtime.drain()
        expect("the total", sum(ref.state().balance for ref in refs), 10**9)


if __name__ == "__main__":
    main()

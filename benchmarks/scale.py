"""Check that cost grows no faster than the job: each case at a size, and at ten times that."""

import argparse
import gc
import logging
import random
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.measure import expect, in_flight, resident_bytes
from benchmarks.ours import ONE, accounts, depositing, open_all
from benchmarks.trial import in_new_process
from sagacity import Aggregate, Runtime, Schedule, handles
from sagacity.domains.bank import Account, Deposit, OpenAccount

_SILENCE = logging.NullHandler()
Figures = dict[str, float]
SIZES = {"ids": 100_000, "history": 100_000, "backlog": 20_000, "timers": 20_000, "letters": 10_000}


@dataclass(frozen=True)
class SetAlarm:
    pass


class Alarm(Aggregate, domain="alarm"):
    @handles
    def set(self, command: SetAlarm) -> Schedule:
        return Schedule("ring", command, after=timedelta(days=1))


COMPONENTS = [Account, Alarm]


def fill(case: str, size: int, store: Path) -> None:
    # With a handler, the line for each dead letter stays off the terminal.
    logging.getLogger("sagacity").addHandler(_SILENCE)
    try:
        _fill(case, size, store)
    finally:
        logging.getLogger("sagacity").removeHandler(_SILENCE)


def _fill(case: str, size: int, store: Path) -> None:
    with Runtime(COMPONENTS, store=store, background=case != "backlog") as runtime:
        refs = accounts(runtime, 1_000)
        open_all(refs)
        senders: dict[str, Callable[[int], object]] = {
            "ids": lambda n: runtime.ref(Account, f"id-{n}").ask(OpenAccount("o"), block=False),
            "history": lambda n: refs[0].ask(Deposit(ONE), block=False),
            "backlog": lambda n: runtime.ref(Account, f"id-{n}").tell(
                OpenAccount("o"), block=False
            ),
            "timers": lambda n: runtime.ref(Alarm, str(n)).ask(SetAlarm(), block=False),
            "letters": lambda n: runtime.ref(Account, f"no-{n}").tell(Deposit(ONE), block=False),
        }
        in_flight(senders[case])(range(size))
        if case == "backlog":
            expect("the backlog", runtime.status().components["account"].backlog, size)
        if case == "letters":
            runtime.drain()
            expect("the dead letters", runtime.status().dead_letters, {"account": size})


def use(case: str, size: int, store: Path) -> Figures:
    """Time the operations that the case could slow."""
    with Runtime(COMPONENTS, store=store) as runtime:
        opened = time.perf_counter()
        if case == "backlog":
            runtime.drain()
            count = size
        elif case == "ids":
            # Every id once, in no order: each command finds its actor cold.
            count, order = size, random.Random(1).sample(range(size), size)
            opened = time.perf_counter()
            in_flight(lambda n: runtime.ref(Account, f"id-{n}").ask(Deposit(ONE), block=False))(
                order
            )
        else:
            count = min(size, 20_000)
            picks = [0 if case == "history" else n % 1_000 for n in range(count)]
            depositing(accounts(runtime, 1_000))(picks)
        seconds = time.perf_counter() - opened
        expect("the backlog", runtime.status().components["account"].backlog, 0)
        return {"each": seconds / count, "memory": resident_bytes()}


def time_to_open(case: str, store: Path) -> float:
    """Until the state of the account with the longest history has been read."""
    started = time.perf_counter()
    with Runtime(COMPONENTS, store=store, background=case != "backlog") as runtime:
        runtime.ref(Account, "account-0").state()
        return time.perf_counter() - started


def bytes_per_account(count: int, store: Path) -> float:
    """Growth of the process as accounts become resident, SQLite's page cache included."""
    with Runtime([Account], store=store) as runtime:

        def touch(numbers: range) -> int:
            opening = OpenAccount("owner", ONE)
            in_flight(lambda n: runtime.ref(Account, f"id-{n}").ask(opening, block=False))(numbers)
            gc.collect()
            return resident_bytes()

        before = touch(range(count // 10))
        return (touch(range(count // 10, count)) - before) / (count - count // 10)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--divide", type=int, default=1, help="make every size this much smaller")
    parser.add_argument("--only", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--dir", type=Path, default=Path())
    options = parser.parse_args()
    table = Table("Case", "Size", "Open, ms", "Operation, us", "Memory, MB")
    for case in options.only:
        for size in (SIZES[case] // options.divide * times for times in (1, 10)):
            with tempfile.TemporaryDirectory(dir=options.dir) as folder:
                store = Path(folder, "store.db")
                in_new_process("scale.fill", case, size, store)
                opening = in_new_process("scale.time_to_open", case, store)
                used = in_new_process("scale.use", case, size, store)
            figures = opening * 1e3, used["each"] * 1e6, used["memory"] / 1e6
            table.add_row(case, f"{size:,}", *(f"{figure:,.0f}" for figure in figures))
    Console().print(table)
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        store = Path(folder, "store.db")
        each = in_new_process("scale.bytes_per_account", 100_000 // options.divide, store)
    print(f"A resident account: {each:,.0f} bytes")


if __name__ == "__main__":
    main()

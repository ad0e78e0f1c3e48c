"""The wall time of the command line's usual commands, and of importing each library."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from benchmarks.features import domain
from benchmarks.features.domain import Dispute, Meter, Reading, Record, new
from benchmarks.features.trials import Place
from benchmarks.measure import expect
from sagacity import Runtime

SIZE = 1_000
APP = f"--app={domain.__name__}:COMPONENTS"

STARTS = {
    "Python alone": ["-c", "pass"],
    "`import sagacity`": ["-c", "import sagacity"],
    "`from sagacity import Aggregate, Runtime`": ["-c", "from sagacity import Aggregate, Runtime"],
    # The package's own `__init__` is empty.
    "`import eventsourcing.system, eventsourcing.sqlite`": [
        "-c",
        "import eventsourcing.system, eventsourcing.sqlite",
    ],
    "`import dbos`": ["-c", "import dbos"],
    "`sagacity --help`": ["-m", "sagacity", "--help"],
    "`sagacity status --help`": ["-m", "sagacity", "status", "--help"],
}
"""Python's arguments for each start that is timed."""


def python(arguments: Sequence[str]) -> str:
    """Run Python and return its output. It may cache bytecode, as an installed package has."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command, root = [sys.executable, *arguments], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def start_times(names: Sequence[str], rounds: int = 5) -> dict[str, float]:
    """Return the median seconds of each start. The starts take turns."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for name in list(names) * rounds:
        began = time.perf_counter()
        python(STARTS[name])
        times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


class Filled:
    """A store of `size` commands that a saga has passed on, with some runs and dead letters."""

    def __init__(self, place: Place, size: int) -> None:
        self.place, self.runs, self.dead_letters = place, size // 10, 1 + size // 100
        readings = [new(Record) for _ in range(size)]
        self.sample = readings[size // 2]
        self.of_one_meter = [each for each in readings if each.meter == self.sample.meter]
        # Each dead letter is logged to standard error.
        with redirect_stderr(StringIO()), Runtime(domain.COMPONENTS, store=place.store) as runtime:
            for each in readings:
                runtime.ref(Meter, each.meter).ask(each, block=False, correlation_id=each.id)
            for _ in range(self.runs):
                runtime.start(domain.child, new(Reading), block=False)
            for number in range(self.dead_letters):
                runtime.ref(Meter, f"disputed-{number}").tell(new(Dispute), block=False)
            runtime.drain()
        self.readings = size
        self.events = 2 * size + 3 * self.runs


class Command(NamedTuple):
    """A command's arguments, and a pattern that its output must have so many times."""

    arguments: list[str]
    pattern: str
    times: int = 1


def commands(filled: Filled) -> dict[str, Command]:
    """The commands for one store. Each call gives `backup` and `copy` a new target."""
    store, target = filled.place.store, Place.make(filled.place.folder, filled.place.postgres)
    root = ["--domain=meter", f"--root={filled.sample.meter}"]
    total = sum(each.amount for each in filled.of_one_meter)
    every_event = rf"events +{filled.events}\n"
    reading = {
        "`status`": Command(["status"], rf"completed {filled.runs}\n"),
        "`events`, all": Command(["events"], " Recorded ", 2 * filled.readings),
        "`events`, of one root": Command(["events", *root], " Recorded ", len(filled.of_one_meter)),
        "`trace`": Command(["trace", str(filled.sample.id)], "event Recorded", 2),
        "`runs list`": Command(["runs", "list"], " completed ", filled.runs),
        "`dlq list`": Command(["dlq", "list"], " Dispute ", filled.dead_letters),
        "`replay`, of one root": Command(["replay", *root, APP], f'total +"{total}"'),
        "`check`": Command(["check", APP], every_event),
        "`verify`": Command(["verify", APP], every_event),
        "`backup`": Command(["backup", str(target.folder / "backup.db")], "Wrote "),
    }
    for command in reading.values():
        command.arguments.append(f"--store={store}")
    copy = Command(["copy", store, target.store], rf"stored_{every_event}")
    return reading | {"`copy`, to the same kind of store": copy}


def in_new_process(arguments: Sequence[str]) -> str:
    return python(["-m", "sagacity", *arguments])


def seconds(command: Command, run: Callable[[Sequence[str]], str] = in_new_process) -> float:
    began = time.perf_counter()
    output = run(command.arguments)
    elapsed = time.perf_counter() - began
    found = len(re.findall(command.pattern, re.sub(r"(?<=\d),(?=\d{3})", "", output)))
    expect(f"the count of {command.pattern!r} in {output[:200]!r}", found, command.times)
    return elapsed

"""Compare Sagacity with its peers. The sides take turns, each trial in a new process and store."""

import argparse
import json
import os
import platform
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from benchmarks import report, slices
from benchmarks.measure import Task
from benchmarks.trial import in_new_process
from benchmarks.works import WORKS, Work
from tests.pgbouncer import pgbouncer
from tests.postgres_server import PostgresServer, binaries


def run(work: Work, options: argparse.Namespace, scratch: Path, **urls: str) -> list[report.Row]:
    count, accounts, history = work.count, work.accounts, work.history
    if options.tiny:
        count, accounts, history = 1 if work.is_sliced else 20, min(accounts, 20), min(history, 100)
    trials = defaultdict(list)
    for _ in range(options.repeats):
        sides = [*work.ours, *work.peers, *work.others]
        for group in [sides] if work.is_sliced else [[side] for side in sides]:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                task, side = Task(count, accounts, Path(folder), history, scratch, **urls), group[0]
                if work.is_sliced:
                    found = slices.compare(group, task)
                else:
                    found = {side.name: in_new_process(side.function, task, **side.options)}
            for name, figures in found.items():
                trials[name].append(figures)
    return report.summarise(work, trials)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[work.key for work in WORKS])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="check that it runs; measure nothing")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("benchmarks/results"),
        help="also holds the stores, so it must be on a real disk",
    )
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows, urls = [], {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.out)))
        for work in WORKS:
            if options.only and work.key not in options.only:
                continue
            if work.on_postgres and not (urls := urls or _servers(stack)):
                print(
                    f"{work.title}: skipped, as it needs PostgreSQL and PgBouncer", file=sys.stderr
                )
                continue
            found = run(work, options, scratch.resolve(), **(urls if work.on_postgres else {}))
            report.show(found)
            rows += found
    machine = {
        "python": platform.python_version(),
        "system": platform.platform(),
        "cores": os.cpu_count(),
    }
    versions = {name: version(name) for name in ("eventsourcing", "dbos", "apsw")}
    results = {**machine, **versions, "repeats": options.repeats, "rows": rows}
    (options.out / "results.json").write_text(json.dumps(results, indent=2))
    report.chart(rows, options.out / "results.png")


def _servers(stack: ExitStack) -> dict[str, str]:
    """The URLs of a throwaway PostgreSQL, with fsync on as by default, and of its pooler."""
    if not (binaries() and shutil.which("pgbouncer")):
        return {}
    server = stack.enter_context(PostgresServer(fsync=True, tcp=True))
    return {"postgres": server.url, "pgbouncer": stack.enter_context(pgbouncer(server))}


if __name__ == "__main__":
    main()

"""DBOS. A SQLite file is put in WAL mode first, which is as durable and faster."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from dbos import DBOS

from benchmarks import measure
from benchmarks.measure import Task, expect
from benchmarks.slices import Server


@DBOS.step()
def add(customer: str, amount: int) -> int:
    return amount + 1


@DBOS.workflow()
def four_steps(first: int) -> int:
    return sum(add("customer", first + n) for n in range(4))


@contextmanager
def workflows(task: Task, threads: int) -> Iterator[Server]:
    """Each thread calls the workflow directly, and DBOS gives each run a random id."""
    path = task.folder / "dbos.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    url, schema = f"sqlite:///{path}", f"bench_{task.folder.name}"
    if task.postgres:  # SQLAlchemy takes the folder of a socket only as a parameter.
        server = urlsplit(task.postgres)
        host = server.netloc.partition("@")[2].rpartition(":")[0]
        url = f"postgresql://{server.username}@{server.path}?host={host}&port={server.port}"
    where = {
        "system_database_url": url,
        **({"dbos_system_schema": schema} if task.postgres else {}),
    }
    DBOS(config={"name": "bench", "log_level": "ERROR", **where})
    DBOS.launch()

    def run(pick: int) -> None:
        expect("a result", four_steps(pick), 4 * pick + 10)

    def count_stored() -> int:
        return len(DBOS.list_workflows(status="SUCCESS", load_input=False, load_output=False))

    in_threads = measure.in_rounds(measure.in_threads(run, threads), min(100, task.accounts))
    yield Server(measure.on_main_thread(run) if threads == 1 else in_threads, count_stored)
    DBOS.destroy()

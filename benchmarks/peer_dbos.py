"""DBOS on SQLite. Its file is put in WAL mode first, which is as durable and faster."""

import sqlite3
from contextlib import closing

from dbos import DBOS

from benchmarks import measure
from benchmarks.measure import Measured, Task, expect, warmed


@DBOS.step()
def add(value: int, amount: int) -> int:
    return value + amount


@DBOS.workflow()
def four_steps(value: int) -> int:
    return sum(add(value, amount) for amount in range(4))


def workflows(task: Task, threads: int) -> Measured:
    path = task.folder / "dbos.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    DBOS.launch()

    def run(pick: int) -> None:
        expect("a result", four_steps(pick), 4 * pick + 6)

    measured = warmed(task, measure.in_threads(run, threads))
    DBOS.destroy()
    return measured
